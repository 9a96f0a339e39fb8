package monitor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// The test oracle in this file restates docs/alerts.md, and calls none of the production alert
// rules. It uses true times, which no server clock step or device clock skew changes.

const (
	oracleAlertPauseDuration = 2 * time.Minute
	oracleAlertReminderDelay = 3 * time.Minute
	// maxMonitorTimerDelay is how long after a timer's deadline the oracle allows the monitor to
	// act on it.
	maxMonitorTimerDelay = 2 * time.Second
)

// oracleRulesByMeasure gives, for each measure, the high-priority limits, the change that counts as
// worsening, and how long a value stays fresh.
var oracleRulesByMeasure = map[string]struct {
	below, above, stepDown, stepUp float64
	freshFor                       time.Duration
}{
	vitals.HeartRate: {30, 160, 10, 20, 3 * time.Minute},
	vitals.Systolic:  {70, 1000, 15, 15, 45 * time.Minute},
	vitals.SpO2:      {80, 1000, 5, 5, 3 * time.Minute},
}

// An oracleValue is a value that a randomTimeline has sent, with the flags that say whether the
// monitor must alert on it.
type oracleValue struct {
	vitals.Value
	device            string
	measuredAt        vitals.Time
	storedAt          vitals.Time   // the arrival time, by the server's clock
	deviceClockSkew   time.Duration // the skew of the device's clock
	expectedPatientID string        // the admitted patient's id, or ""

	isAmendable                  bool
	isWithdrawn                  bool
	isStoredAtInFuture           bool // a backward step has put storedAt in the future
	hasClockReachedStoredAtAgain bool // the clock has reached storedAt again, so a backfill treats the value as current
	isExemptFromAlerting         bool // the value need not alert
	isAcknowledged               bool // an acknowledgement applies to the value
	isAlertDeferredUntilStored   bool // the value need not alert until the writers have caught up
	mayBeEvaluatedByBackfill     bool // the value may be read from the history, so a late_breach suffices once it is stale
}

// A silenceAction is an acknowledgement or a pause of an alert.
type silenceAction struct {
	alert              alerts.Alert // the alert as displayed when it was acknowledged or paused
	isPause            bool
	createdAt          vitals.Time
	expiresAt          vitals.Time
	worseningBaselines []float64 // the alert's value, and the newest breach from each device
}

func (v *oracleValue) isFresh() bool {
	return observations.IsManualDevice(v.device) || vitals.Now() < v.measuredAt.Add(oracleRulesByMeasure[v.Measure].freshFor-maxMonitorTimerDelay)
}

func (v *oracleValue) breachesHighPriorityLowerLimit() bool {
	return v.Number <= oracleRulesByMeasure[v.Measure].below
}

// isWorseThan reports whether v, a high-priority breach, is so much worse than baseline, the value
// of a silenced alert, that the alert must sound again.
func (v *oracleValue) isWorseThan(baseline float64) bool {
	if v.breachesHighPriorityLowerLimit() {
		return v.Number == 0 && baseline != 0 || v.Number <= baseline-oracleRulesByMeasure[v.Measure].stepDown
	}
	return v.Number >= baseline+oracleRulesByMeasure[v.Measure].stepUp
}

func (l *randomTimeline) isHighPriorityBreach(v *oracleValue) bool {
	above := oracleRulesByMeasure[v.Measure].above
	if v.Measure == vitals.HeartRate {
		above = cmp.Or(l.heartRateUpperLimitByPatientID[v.expectedPatientID], above)
	}
	return v.IsUsable() && (v.breachesHighPriorityLowerLimit() || v.Number >= above)
}

func (l *randomTimeline) formatValue(v *oracleValue) string {
	return fmt.Sprintf("{patient %d: %s %s %v of %v, null %t}", slices.Index(l.patientIDs, v.expectedPatientID), v.device, v.Measure, v.Number, v.measuredAt.Sub(l.startedAt), v.IsNull)
}

// findLinkedPatientID returns the id of the admitted patient who was linked to device at the true
// time at, or "". If the timeline has clock steps, it returns the currently linked patient, because
// stored link times then differ from true time.
func (l *randomTimeline) findLinkedPatientID(device string, at vitals.Time) string {
	if l.hasClockSteps {
		at = vitals.Forever - 1
	}
	for _, link := range must.Get(l.wardService.ListDeviceLinks(l.ctx, device, vitals.Span{From: at, To: at + 1})) {
		if slices.Contains(l.patientIDs, link.PatientID) {
			return link.PatientID
		}
	}
	return ""
}

func (l *randomTimeline) addValueToModel(r vitals.Reading, isDropped bool) *oracleValue {
	v := &oracleValue{Value: r.Values[0], device: r.Device, measuredAt: r.Time, storedAt: l.getServerTime(), isAlertDeferredUntilStored: isDropped}
	if skew := r.Time.Sub(r.ReceivedAt); skew > 0 || skew == slowClockSkew {
		v.deviceClockSkew = skew
		v.measuredAt = r.ReceivedAt
	}
	v.expectedPatientID = l.findLinkedPatientID(v.device, v.measuredAt)
	v.isAmendable = v.deviceClockSkew == 0 && v.IsUsable() && !observations.IsManualDevice(v.device)
	v.isExemptFromAlerting = !l.isHighPriorityBreach(v)
	v.mayBeEvaluatedByBackfill = isDropped || !v.isFresh()
	// A delayed value counts as acknowledged if it was measured before an acknowledgement that
	// covers its breach.
	v.isAcknowledged = slices.ContainsFunc(l.acknowledgements, func(s silenceAction) bool {
		return v.measuredAt < s.createdAt && isAlertForValue(s.alert, v) && s.suppressesAlertForValue(v)
	})
	l.hasUnevaluatedStoredValues = l.hasUnevaluatedStoredValues || isDropped
	l.oracleValues = append(l.oracleValues, v)
	return v
}

// deferExpectedAlertsUntilStored records that no value sent so far needs to alert until the writers
// have caught up. Call it after a correction, which may make the monitor read the history.
func (l *randomTimeline) deferExpectedAlertsUntilStored() {
	l.hasUnevaluatedStoredValues = true
	for _, v := range l.oracleValues {
		v.isAlertDeferredUntilStored = true
		v.mayBeEvaluatedByBackfill = true
	}
}

// updateExpectedPatients recomputes which patient each value belongs to after a change of links or
// stays.
func (l *randomTimeline) updateExpectedPatients() {
	l.deferExpectedAlertsUntilStored()
	for _, v := range l.oracleValues {
		owner := v.expectedPatientID
		if !l.hasClockSteps {
			owner = l.findLinkedPatientID(v.device, v.measuredAt)
		} else if !slices.Contains(l.patientIDs, owner) {
			owner = ""
		}
		// A value from a slow device clock need not alert for a new patient, because the history
		// attributes it by its wrong timestamp.
		v.isExemptFromAlerting = v.isExemptFromAlerting || owner != v.expectedPatientID && v.deviceClockSkew == slowClockSkew
		v.expectedPatientID = owner
		v.isExemptFromAlerting = v.isExemptFromAlerting || !l.isHighPriorityBreach(v)
	}
}

func (l *randomTimeline) mergePatientsInModel(survivor, merged string) {
	for _, v := range l.oracleValues {
		if v.expectedPatientID == merged {
			v.expectedPatientID = survivor
		}
	}
	if policy := must.Get(l.alertService.LoadStayPolicy(l.ctx, must.Get(l.wardService.GetPatient(l.ctx, survivor)))); policy.LimitOverrides[vitals.HeartRate].HighPriority.UpperLimit != nil {
		l.heartRateUpperLimitByPatientID[survivor] = *policy.LimitOverrides[vitals.HeartRate].HighPriority.UpperLimit
	}
}

// recordHeartRateLimit records limit as patientID's upper heart rate limit. The oracle expects an
// alert under the new limit for the newest heart rate, but not for earlier ones.
func (l *randomTimeline) recordHeartRateLimit(patientID string, limit float64) {
	newest := l.findNewestValue(patientID, vitals.HeartRate)
	wasHigh := newest != nil && l.isHighPriorityBreach(newest)
	l.heartRateUpperLimitByPatientID[patientID] = limit
	if newest != nil && !wasHigh && newest.deviceClockSkew == 0 && newest.isFresh() && l.findLinkedPatientID(newest.device, vitals.Now()) == patientID {
		newest.isExemptFromAlerting = false
	}
	for _, v := range l.oracleValues {
		v.isExemptFromAlerting = v.isExemptFromAlerting || !l.isHighPriorityBreach(v)
	}
}

func (l *randomTimeline) findNewestValue(patient, measure string) (newest *oracleValue) {
	for _, v := range l.oracleValues {
		if v.expectedPatientID == patient && v.Measure == measure && !v.isWithdrawn && (newest == nil || v.measuredAt >= newest.measuredAt) {
			newest = v
		}
	}
	return newest
}

// isAlertForValue reports whether the alert a has the patient and condition, and the measure or
// device, of an alert that reports the breach v.
func isAlertForValue(a alerts.Alert, v *oracleValue) bool {
	if a.Condition == alerts.LateBreach {
		return a.PatientID == v.expectedPatientID && a.DeviceID == v.device && v.mayBeEvaluatedByBackfill && !v.isFresh()
	}
	return a.PatientID == v.expectedPatientID && a.Condition == alerts.Breach && a.Measure == v.Measure && a.Priority == alerts.PriorityHigh
}

func (l *randomTimeline) recordAcknowledgementOrPause(a alerts.Alert, isPause bool) {
	s := silenceAction{alert: a, isPause: isPause, createdAt: vitals.Now(), expiresAt: vitals.Now().Add(oracleAlertReminderDelay), worseningBaselines: []float64{*a.Value}}
	if isPause {
		s.expiresAt = s.createdAt.Add(oracleAlertPauseDuration)
	}
	newest := map[string]*oracleValue{}
	for _, v := range l.oracleValues {
		if !isAlertForValue(a, v) || !l.isHighPriorityBreach(v) {
			continue
		}
		v.isAcknowledged = v.isAcknowledged || !isPause
		if other := newest[v.device]; !v.isWithdrawn && (other == nil || v.measuredAt >= other.measuredAt) {
			newest[v.device] = v
		}
	}
	for _, v := range newest {
		s.worseningBaselines = append(s.worseningBaselines, v.Number)
	}
	l.silenceActionsByAlertID[a.ID] = s
	if !isPause {
		l.acknowledgements = append(l.acknowledgements, s)
	}
}

// suppressesAlertForValue reports whether v breaches the same limit as the alert that s silenced,
// and has not worsened enough to sound again.
func (s silenceAction) suppressesAlertForValue(v *oracleValue) bool {
	isSameSide := v.breachesHighPriorityLowerLimit() == (*s.alert.Value <= oracleRulesByMeasure[v.Measure].below)
	return isSameSide && slices.ContainsFunc(s.worseningBaselines, func(baseline float64) bool { return !v.isWorseThan(baseline) })
}

// isSounding reports whether a is neither acknowledged nor paused, which is when a board sounds it.
func (l *randomTimeline) isSounding(a alerts.Alert) bool {
	return a.AcknowledgedAt == 0 && a.PausedUntil <= l.getServerTime()
}

// isAlertSilencedForValue reports whether the alert a has an acknowledgement or an unexpired pause
// that also covers the value v.
func (l *randomTimeline) isAlertSilencedForValue(a alerts.Alert, v *oracleValue) bool {
	s, exists := l.silenceActionsByAlertID[a.ID]
	switch {
	case !exists, s.isPause && vitals.Now() > s.expiresAt.Add(maxMonitorTimerDelay):
		return false
	case v.measuredAt < s.createdAt && (s.isPause || v.mayBeEvaluatedByBackfill):
		return true
	}
	return s.suppressesAlertForValue(v)
}

// checkAlertInvariants requires that every high breach in the model is sounding or silenced, that
// each open alert shows its own patient's value, and that reminders are on time. It runs after
// every operation.
func (l *randomTimeline) checkAlertInvariants() {
	for _, v := range l.oracleValues {
		v.hasClockReachedStoredAtAgain = v.hasClockReachedStoredAtAgain || v.isStoredAtInFuture && v.storedAt <= l.getServerTime()
	}
	open := l.listOpenPhysiologicalAlerts()
	for _, a := range open {
		l.checkAlertValueBelongsToPatient(a)
		// A patient merge can leave two alerts for one measure. A reminder on either is enough, so
		// the check is skipped for such alerts.
		if !slices.ContainsFunc(open, func(other alerts.Alert) bool {
			return other.ID != a.ID && other.PatientID == a.PatientID && other.Measure == a.Measure
		}) {
			l.checkReminderHasSounded(a)
		}
	}
	for _, v := range l.oracleValues {
		if v.expectedPatientID == "" || v.isWithdrawn || v.isExemptFromAlerting || v.isAcknowledged {
			continue
		}
		isReported := false
		for _, a := range open {
			switch {
			case !isAlertForValue(a, v):
			case l.isSounding(a):
				isReported = true
			case l.isAlertSilencedForValue(a, v):
				isReported = true
				v.isAcknowledged = v.isAcknowledged || a.AcknowledgedAt != 0
			}
		}
		if !isReported && !v.isAlertDeferredUntilStored {
			l.t.Fatalf("no alert sounds for %s; the open alerts are %v", l.formatValue(v), l.formatAlerts(open...))
		}
	}
}

// checkAlertValueBelongsToPatient requires that a breach shows a value that belongs to its patient and has not been
// withdrawn.
func (l *randomTimeline) checkAlertValueBelongsToPatient(a alerts.Alert) {
	isSource := func(v *oracleValue) bool {
		if v.device != a.DeviceID || v.Measure != a.Measure || v.Number != *a.Value || v.isWithdrawn {
			return false // before findLinkedPatientID, which queries the store
		}
		isOwned := v.expectedPatientID == a.PatientID && (l.hasClockSteps || v.measuredAt == a.MeasuredAt)
		isOwnedByTimestamp := v.deviceClockSkew == slowClockSkew && (l.hasClockSteps || l.findLinkedPatientID(v.device, v.measuredAt.Add(v.deviceClockSkew)) == a.PatientID)
		return isOwned || isOwnedByTimestamp || v.hasClockReachedStoredAtAgain
	}
	if a.Condition != alerts.ScoreThreshold && !slices.ContainsFunc(l.oracleValues, isSource) {
		l.t.Fatalf("%v shows no value of that patient", l.formatAlerts(a))
	}
}

// checkReminderHasSounded fails the test if the alert a is still acknowledged after the reminder
// delay, although its high-priority breach continues.
func (l *randomTimeline) checkReminderHasSounded(a alerts.Alert) {
	s := l.silenceActionsByAlertID[a.ID]
	v := l.findNewestValue(a.PatientID, a.Measure)
	if a.AcknowledgedAt == 0 || v == nil || !isAlertForValue(a, v) || v.isExemptFromAlerting || v.mayBeEvaluatedByBackfill || !v.isFresh() {
		return
	}
	isNewEvidence := v.measuredAt > s.createdAt.Add(maxMonitorTimerDelay)
	if observations.IsManualDevice(v.device) {
		isNewEvidence = v.measuredAt > s.expiresAt
	}
	if isNewEvidence && vitals.Now() > s.expiresAt.Add(maxMonitorTimerDelay) {
		l.t.Fatalf("%v has not sounded again for %s", l.formatAlerts(a), l.formatValue(v))
	}
}

func (l *randomTimeline) getScoresByPatientID() map[string]*scores.Score {
	scores := map[string]*scores.Score{}
	for _, tile := range must.Get(l.client.GetSnapshot(l.ctx, icuWardID)).Beds {
		if tile.Patient != nil {
			scores[tile.Patient.ID] = tile.NEWS2
		}
	}
	return scores
}

// checkScoresAfterDataLoss calls loseData, which must add no usable value. It fails the test if a
// NEWS2 score then improves, or does not list a lost parameter as missing.
func (l *randomTimeline) checkScoresAfterDataLoss(loseData func()) {
	hadPendingInput := l.hasUnevaluatedStoredValues
	before := l.getScoresByPatientID()
	loseData()
	if hadPendingInput {
		return
	}
	l.advanceFakeTime(time.Second)
	for patient, after := range l.getScoresByPatientID() {
		was := before[patient]
		hidesLoss := after.TotalPoints < was.TotalPoints && len(after.MissingParameters) == len(after.UnobservedParameters)
		if after.LastKnownTotal < was.LastKnownTotal || len(after.UnobservedParameters) > len(was.UnobservedParameters) || hidesLoss {
			l.t.Fatalf("the score of patient %d improved from\n%+v\nto\n%+v", slices.Index(l.patientIDs, patient), was, after)
		}
	}
}
