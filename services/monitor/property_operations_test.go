package monitor

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"testing/synctest"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// These are the clock skews that a timeline can give a device. The fractional seconds keep two
// values of one device from sharing a timestamp.
const (
	acceptedFastClockSkew = 30*time.Second + 250*time.Millisecond
	rejectedClockSkew     = time.Hour // a hub rejects an unset clock in the same way
	slowClockSkew         = -7*time.Minute - 125*time.Millisecond
)

var randomValueChoicesByMeasure = map[string][]float64{
	vitals.HeartRate: {70, 70, 70, 70, 140, 140, 165, 165, 175, 190, 215, 28, 28, 22, 15, 0},
	vitals.Systolic:  {120, 120, 120, 85, 68, 60, 45},
	vitals.SpO2:      {98, 98, 98, 88, 79, 76, 70},
}

func (l *randomTimeline) pickRandomValue() vitals.Value {
	measure := pickRandomItem(l, vitals.HeartRate, vitals.HeartRate, vitals.HeartRate, vitals.HeartRate, vitals.Systolic, vitals.SpO2)
	return vitals.Value{Measure: measure, Number: pickRandomItem(l, randomValueChoicesByMeasure[measure]...)}
}

func (l *randomTimeline) sendRandomValue() { l.sendValueFromRandomDevice(l.pickRandomValue(), false) }
func (l *randomTimeline) sendValueDroppedByQueue() {
	l.sendValueFromRandomDevice(l.pickRandomValue(), true)
}

func (l *randomTimeline) sendNullValue() {
	l.checkScoresAfterDataLoss(func() {
		l.sendValueFromRandomDevice(vitals.Value{Measure: l.pickRandomValue().Measure, IsNull: true}, false)
	})
}

// sendValueFromRandomDevice sends value from a random device, with that device's clock skew. If isDropped, the
// value is stored but does not reach the monitor.
func (l *randomTimeline) sendValueFromRandomDevice(value vitals.Value, isDropped bool) {
	device := pickRandomItem(l, l.deviceIDs...)
	skew := l.clockSkewByDevice[device]
	var age time.Duration
	switch {
	case skew == slowClockSkew: // a slow clock is detected at the third reading
		for range 2 {
			l.storeAndPublishValue(device, value, -skew, isDropped).isExemptFromAlerting = true
			l.advanceFakeTime(time.Second)
		}
	case skew == 0 && !l.hasClockSteps:
		age = pickRandomItem(l, 0, 0, 0, 0, 4*time.Second, 20*time.Second)
		if age != 0 {
			age += time.Duration(500+len(l.oracleValues)) * time.Millisecond
		}
	}
	l.storeAndPublishValue(device, value, age-skew, isDropped)
}

// storeAndPublishValue stores value with a timestamp of age ago, as a writer would, and publishes
// it with entries, as a hub would, unless isDropped. It returns the value as added to the model.
func (l *randomTimeline) storeAndPublishValue(device string, value vitals.Value, age time.Duration, isDropped bool, entries ...envelope.Entry) *oracleValue {
	r := newSingleValueReading(device, value.Measure, 0, age)
	r.Values[0] = value
	message := envelope.Envelope{BridgeID: "hub", PreviouslySentReadingCount: l.sentReadingCount, Entries: entries}
	if age == -rejectedClockSkew {
		reject := newInvalidTimestampReject(device)
		if value.IsUsable() {
			reject.InvalidTimeValues = r.Values
		}
		message.Rejects = []vitals.Reject{reject}
		must.PanicOnError(rejects.NewStore(l.db).Add(l.ctx, l.shiftEnvelopeToServerClock(message).Rejects))
	} else {
		message.Readings = []vitals.Reading{r}
		must.PanicOnError(history.New(l.db).Append(l.ctx, l.shiftReadingsToServerClock(message.Readings)))
	}
	l.sentReadingCount += int64(len(message.Readings))
	if isDropped {
		l.sentReadingCount++ // a queue drops consecutive messages, which always include a reading
		message = envelope.Envelope{BridgeID: "hub", PreviouslySentReadingCount: l.sentReadingCount}
	}
	l.publishEnvelope(message)
	v := l.addValueToModel(r, isDropped)
	l.logEvent("send", l.formatValue(v), "timestamp age", age, "dropped", isDropped)
	return v
}

// sendManualValue sends a random manually entered value for a random patient. It links a manual
// device as observations.Service does, but with times from the server's stepped clock.
func (l *randomTimeline) sendManualValue() {
	patient := l.patientIDs[l.random.IntN(len(l.deviceIDs))]
	device := fmt.Sprint(ward.ManualDevicePrefix, len(l.oracleValues))
	links := must.Get(l.wardService.ListPatientLinks(l.ctx, patient, vitals.Span{From: l.getServerTime(), To: l.getServerTime() + 1}))
	if index := slices.IndexFunc(links, func(link ward.Link) bool {
		return observations.IsManualDevice(link.DeviceID) && link.Span().To == vitals.Forever
	}); index >= 0 {
		device = links[index].DeviceID
	} else {
		l.linkDevice(patient, device, vitals.Now())
		l.waitForMonitorCacheSync()
	}
	l.storeAndPublishValue(device, l.pickRandomValue(), 0, false)
}

// amendRandomRecentValue corrects or withdraws one of the last four values, as HL7 result statuses
// C and W in OBX-11 do.
func (l *randomTimeline) amendRandomRecentValue() {
	if len(l.oracleValues) == 0 {
		return
	}
	v := pickRandomItem(l, l.oracleValues[max(0, len(l.oracleValues)-4):]...)
	if !v.isAmendable {
		return
	}
	replacement := vitals.Value{Measure: v.Measure, Number: pickRandomItem(l, randomValueChoicesByMeasure[v.Measure]...)}
	isWithdrawal := pickRandomItem(l, true, false) || replacement == v.Value
	change := amendment.Change{IsWithdrawal: isWithdrawal, StatedValue: &replacement.Number, SentAt: l.getServerTime(), ReceivedAt: l.getServerTime()}
	if isWithdrawal {
		change.StatedValue = &v.Number
	}
	a := amendment.Amendment{ValueKey: amendment.ValueKey{DeviceID: v.device, MeasuredAt: l.shiftTimeToServerClock(v.measuredAt), Measure: v.Measure}, Changes: []amendment.Change{change}}
	l.logEvent("amend", l.formatValue(v), "withdrawal", isWithdrawal)
	v.isWithdrawn = true
	v.isAmendable = false
	l.deferExpectedAlertsUntilStored()
	entry := envelope.NewEntry(amendment.QueueEntryKind, a)
	if isWithdrawal {
		l.publishEnvelope(envelope.Envelope{Entries: []envelope.Entry{entry}})
	} else {
		l.storeAndPublishValue(v.device, replacement, vitals.Now().Sub(v.measuredAt), false, entry).isAmendable = false
	}
	synctest.Wait()
	must.PanicOnError(amendment.Save(l.ctx, l.db, []amendment.Amendment{a}))
	l.waitForMonitorCacheSync()
}

func (l *randomTimeline) acknowledgeRandomAlert() {
	if open := slices.DeleteFunc(l.listOpenPhysiologicalAlerts(), func(a alerts.Alert) bool { return a.AcknowledgedAt != 0 }); len(open) > 0 {
		a := pickRandomItem(l, open...)
		l.logEvent("acknowledge", l.formatAlerts(a))
		l.recordAcknowledgementOrPause(a, false)
		must.Get(l.client.AcknowledgeAlert(l.ctx, a.ID, nurseActor))
	}
}

func (l *randomTimeline) pauseRandomAlert() {
	if open := slices.DeleteFunc(l.listOpenPhysiologicalAlerts(), func(a alerts.Alert) bool { return a.AcknowledgedAt != 0 }); len(open) > 0 {
		a := pickRandomItem(l, open...)
		l.logEvent("pause", l.formatAlerts(a))
		l.recordAcknowledgementOrPause(a, true)
		must.Get(l.client.PauseAlert(l.ctx, a.ID, nurseActor))
	}
}

func (l *randomTimeline) changeRandomHeartRateLimit() {
	index := l.random.IntN(len(l.deviceIDs))
	limit := pickRandomItem(l, 135.0, 160, 180)
	l.logEvent("set the high limit of patient", index, "to", limit)
	limits := alerts.Limits{vitals.HeartRate: {HighPriority: alerts.Thresholds{UpperLimit: &limit}}}
	must.Get(l.alertService.SetStaySetting(l.ctx, must.Get(l.wardService.GetPatient(l.ctx, l.patientIDs[index])), alerts.Setting{LimitOverrides: limits, UpdatedBy: nurseActor.DisplayName}))
	l.waitForMonitorCacheSync()
	l.recordHeartRateLimit(l.patientIDs[index], limit)
}

func (l *randomTimeline) changeRandomDeviceClockSkew() {
	device := pickRandomItem(l, l.deviceIDs...)
	l.clockSkewByDevice[device] = pickRandomItem(l, 0, 0, acceptedFastClockSkew, rejectedClockSkew, slowClockSkew)
	l.logEvent("set the clock skew of", device, "to", l.clockSkewByDevice[device])
}

// stepServerClock steps the server's clock back 10 minutes, or undoes the previous backward step.
func (l *randomTimeline) stepServerClock() {
	l.advanceWriterWatermark()
	offset := -10 * time.Minute
	if l.wallClockOffsetNanos.Load() != 0 {
		offset = -offset
	}
	l.checkScoresAfterDataLoss(func() {
		l.logEvent("step the server's clock by", offset)
		l.stepWallClock(offset)
		l.advanceFakeTime(2 * time.Second)
	})
	for _, v := range l.oracleValues {
		v.isAmendable = false
		v.isStoredAtInFuture = v.isStoredAtInFuture || offset < 0 && v.storedAt > l.getServerTime().Add(-5*time.Second)
	}
}

func (l *randomTimeline) advanceTimeRandomly() {
	duration := pickRandomItem(l, 15*time.Second, 35*time.Second, 35*time.Second, 100*time.Second, 170*time.Second)
	l.checkScoresAfterDataLoss(func() { l.advanceFakeTime(duration) })
}

func (l *randomTimeline) changeRandomLinkAndSync() {
	l.tryRandomLinkChange()
	l.waitForMonitorCacheSync()
}

// tryRandomLinkChange links, unlinks or reassigns a random device. If the ward service rejects the
// change, the error is only logged.
func (l *randomTimeline) tryRandomLinkChange() {
	now := l.getServerTime()
	patient := pickRandomItem(l, l.patientIDs...)
	device := pickRandomItem(l, l.deviceIDs...)
	span := vitals.Span{From: now, To: vitals.Forever}
	if !l.hasClockSteps {
		span.From = now.Add(-pickRandomItem(l, 0, 5*time.Second, 30*time.Second, 5*time.Minute))
		span.To = pickRandomItem(l, vitals.Forever, min(now, span.From.Add(20*time.Second)))
	}
	links := must.Get(l.wardService.ListDeviceLinks(l.ctx, device, span))
	if l.hasClockSteps { // changing a link that has ended would be backdating
		links = slices.DeleteFunc(links, func(link ward.Link) bool { return link.EndTime != 0 })
	}
	var err error
	if len(links) == 0 {
		_, err = l.wardService.LinkDevice(l.ctx, patient, device, span)
	} else {
		link := links[len(links)-1]
		patient = pickRandomItem(l, patient, patient, patient, "")
		err = l.correctLink(link.PatientID, link.ID, span, patient)
	}
	l.logEvent("give", device, "to patient", slices.Index(l.patientIDs, patient), "from", span.From.Sub(l.startedAt), "to", min(span.To, now).Sub(l.startedAt), err)
	l.updateExpectedPatients()
}

// changeRandomStay transfers, discharges or merges a patient. A new patient replaces one who was
// discharged or merged.
func (l *randomTimeline) changeRandomStay() {
	now := l.getServerTime()
	index := l.random.IntN(len(l.patientIDs))
	patient := l.patientIDs[index]
	var err error
	switch operation := pickRandomItem(l, "transfer", "discharge", "merge"); operation {
	case "transfer":
		_, err = l.wardService.Transfer(l.ctx, patient, ward.Location{WardID: icuWardID, Bed: pickRandomItem(l, "1", "2", "3")}, now)
		l.logEvent(operation, "patient", index, err)
		l.waitForMonitorCacheSync()
		return
	case "discharge":
		_, err = l.wardService.Discharge(l.ctx, patient, now)
		l.logEvent(operation, "patient", index, err)
	default:
		survivor := l.patientIDs[(index+1)%len(l.patientIDs)]
		_, err = l.wardService.MergePatients(l.ctx, survivor, patient, now)
		l.logEvent(operation, "patient", index, "into the next", err)
		if err == nil {
			l.mergePatientsInModel(survivor, patient)
		}
	}
	if err == nil {
		l.patientIDs[index] = must.Get(l.wardService.RegisterPatient(l.ctx, ward.Demographics{MRN: fmt.Sprint(int64(vitals.Now())), BirthDate: "1950-01-01"}, ward.Location{WardID: icuWardID}, now)).ID
	}
	l.updateExpectedPatients()
	l.waitForMonitorCacheSync()
}

// sendAndRelinkWhileMonitorStopped stops the monitor, sends a value, changes a link, and restarts
// the monitor.
func (l *randomTimeline) sendAndRelinkWhileMonitorStopped() {
	l.logEvent("stop the monitor")
	l.stopMonitor()
	device := pickRandomItem(l, l.deviceIDs...)
	if l.clockSkewByDevice[device] != slowClockSkew {
		l.storeAndPublishValue(device, l.pickRandomValue(), -l.clockSkewByDevice[device], pickRandomItem(l, true, false))
	}
	time.Sleep(time.Second)
	l.tryRandomLinkChange()
	l.restartMonitor()
}

func (l *randomTimeline) advanceWriterWatermark() {
	l.logEvent("the writers catch up")
	for range 2 { // a backfill may wait for the input to be current, or add another range
		l.advanceFakeTime(time.Second)
		l.broadcastWriterWatermark(vitals.Now())
		l.advanceFakeTime(2 * time.Second)
	}
	l.hasUnevaluatedStoredValues = false
	for _, v := range l.oracleValues {
		v.isAlertDeferredUntilStored = false
	}
}

// checkTakeoverPreservesAlerts restarts the monitor. It fails the test if the restart changes an
// alert, or if the following backfill sounds a high breach other than as a reminder.
func (l *randomTimeline) checkTakeoverPreservesAlerts() {
	l.advanceWriterWatermark()
	l.checkAlertInvariants()
	l.logEvent("takeover")
	l.checkScoresAfterDataLoss(func() {
		var before []alerts.Alert
		for isSaved := false; !isSaved; isSaved = reflect.DeepEqual(before, l.listOpenPhysiologicalAlerts()) {
			// An alert change that a timer has just made may not be in the journal yet.
			// SetPatientAway is called because it returns only after a checkpoint.
			before = l.listOpenPhysiologicalAlerts()
			must.PanicOnError(l.client.SetPatientAway(l.ctx, l.patientIDs[0], 0, nurseActor))
			synctest.Wait()
		}
		restartedAt := l.getServerTime()
		l.restartMonitor()
		synctest.Wait()
		if after := l.listOpenPhysiologicalAlerts(); !reflect.DeepEqual(before, after) {
			l.t.Fatalf("a takeover changed\n%v\nto\n%v", string(must.Get(json.Marshal(before))), string(must.Get(json.Marshal(after))))
		}
		l.advanceWriterWatermark()
		for _, a := range l.listOpenPhysiologicalAlerts() {
			s, wasSilenced := l.silenceActionsByAlertID[a.ID]
			isTimer := a.Priority == alerts.PriorityMedium || a.Condition == alerts.ScoreThreshold || wasSilenced && vitals.Now() >= s.expiresAt
			if a.RaisedAt >= restartedAt && !isTimer {
				l.t.Fatalf("a backfill sounded %v", l.formatAlerts(a))
			}
		}
	})
}
