package alerts

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	minInRangeDurationToRecover = 30 * time.Second
	alertPauseDuration          = 2 * time.Minute
	maxAwayDuration             = 12 * time.Hour

	// endedEpisodeRetention is how long an ended episode is kept, so that its readings raise no
	// second alert if a device resends them.
	endedEpisodeRetention = time.Hour
)

// A StayAlertState is the state of one stay's alerts. It can be encoded as JSON and restored, and
// is not safe for concurrent use. Each method that takes now may change alerts, and DrainRevisions
// returns those changes.
type StayAlertState struct {
	PatientID        string                `json:"patient"`
	StayID           string                `json:"stay"`
	WardID           string                `json:"ward"`
	Bed              string                `json:"bed,omitempty"`
	Away             *AwayStatus           `json:"away,omitempty"`
	RaisedAlertCount int                   `json:"serial"` // the number of alerts raised in this stay
	Episodes         []*Episode            `json:"episodes,omitempty"`
	DeviceLinks      []vitals.DevicePeriod `json:"links,omitempty"`
	BackfillRanges   []BackfillRange       `json:"claims,omitempty"`

	AlertedSpans []AlertedSpan `json:"alerted,omitempty"`
	ScoreState   ScoreState    `json:"score,omitzero"`

	UnmonitoredSince vitals.Time `json:"unmonitored_since,omitzero"` // when one of the patient's links was lost, or 0
	OrphanedDeviceID string      `json:"orphaned_device,omitempty"`  // a device with no patient; set instead of PatientID and StayID

	// IsUnassignedDevice is true if the device OrphanedDeviceID has no ward.OrphanedDevice record.
	IsUnassignedDevice bool `json:"unassigned,omitempty"`

	// RemovedSensors lists the sensors whose nulls raise no alert; see EndAlertsOfRemovedSensors.
	RemovedSensors []SensorKey `json:"removed_sensors,omitempty"`

	pendingRevisions  []Alert
	hasUnsavedChanges bool
}

// An Episode is an alert with the state that the rules need to update it. Its ID is empty while a
// breach awaits confirmation.
type Episode struct {
	Alert `json:"alert"`

	FirstObservation Observation `json:"first,omitzero"`
	WorstObservation Observation `json:"worst,omitzero"`
	LastObservation  Observation `json:"last,omitzero"`

	IsAboveLimit             bool        `json:"above,omitempty"`    // the breach is of an upper limit, not a lower one
	PeakPriority             Priority    `json:"peak,omitempty"`     // the highest priority that the alert has had
	LastHighPriorityBreachAt vitals.Time `json:"last_high,omitzero"` // the time of the newest value as severe as the high alert shows
	ConfirmationDeadline     vitals.Time `json:"overdue,omitzero"`   // when to raise an unconfirmed breach anyway
	InRangeSince             vitals.Time `json:"better,omitzero"`    // the time of the first value back in range
	RecoveryDeadline         vitals.Time `json:"clears,omitzero"`    // when the value will have been in range for minInRangeDurationToRecover
	InRangeValueStaleAt      vitals.Time `json:"fresh,omitzero"`     // when the in-range value goes stale; a later RecoveryDeadline is ignored

	LastMeasuredAtByBreachCategory map[string]vitals.Time `json:"newest,omitempty"`       // the newest measurement time of each breach category
	WorstAlert                     *Alert                 `json:"stepped_from,omitempty"` // the alert at its worst value, if that is worse than the one displayed

	WorseningBaseline       *float64 `json:"baseline,omitempty"` // the value that was acknowledged or paused
	HasManuallyEnteredValue bool     `json:"by_hand,omitempty"`  // one of its values was entered manually
	HasNoPatient            bool     `json:"orphaned,omitempty"` // its device has no patient

	reminderDueAt vitals.Time // when the acknowledged breach next sounds again, or 0

	// ClockAdjustedLastMeasuredAt is LastObservation.MeasuredAt as of the latest step of the
	// server's clock, plus that step's offset.
	ClockAdjustedLastMeasuredAt vitals.Time `json:"ShiftedLastAt,omitzero"`

	IncludesPulseProbeOff bool `json:"covers_pulse,omitempty"`  // a ProbeOff of SpO2 also stands for its device's null pulse
	IsPulseNull           bool `json:"pulse_is_null,omitempty"` // with IncludesPulseProbeOff: the newest pulse is null

	DeviceAlarm DeviceAlarmState `json:"device_alarm,omitzero"`
	Merge       MergeState       `json:"merge,omitzero"`
}

func (e *Episode) isOpen() bool { return e.ID != "" && e.EndedAt == 0 }

// isPublished reports whether e is open, and is not merged into a device alarm.
func (e *Episode) isPublished() bool { return e.isOpen() && !e.Merge.IsMerged }

// DrainRevisions returns the alert revisions made since the previous call, in order, and whether c
// has unsaved changes. It clears the pending revisions and the unsaved flag.
func (c *StayAlertState) DrainRevisions() (changes []Alert, dirty bool) {
	changes, dirty = c.pendingRevisions, c.hasUnsavedChanges
	c.pendingRevisions = nil
	c.hasUnsavedChanges = false
	return changes, dirty
}

// ListOpenAlerts returns the open alerts without their notes, most urgent first.
func (c *StayAlertState) ListOpenAlerts() []Alert {
	open := []Alert{}
	for _, e := range c.Episodes {
		if e.isPublished() {
			open = append(open, e.WithoutNotes())
		}
	}
	slices.SortFunc(open, CompareByUrgency)
	return open
}

// CompareByUrgency orders alerts by priority, highest first, and then oldest first.
func CompareByUrgency(a, b Alert) int {
	return cmp.Or(cmp.Compare(b.Priority.Rank(), a.Priority.Rank()), cmp.Compare(a.RaisedAt, b.RaisedAt), strings.Compare(a.ID, b.ID))
}

// UrgencySortKey returns a string that sorts as CompareByUrgency does.
func (a Alert) UrgencySortKey() string {
	return fmt.Sprintf("%d%019d%s", PriorityHigh.Rank()-a.Priority.Rank(), a.RaisedAt, a.ID)
}

// RunTimers expires the away status, and confirms, recovers and escalates the alerts that are due
// at now. Call it only after every received reading has been passed to Observe.
func (c *StayAlertState) RunTimers(now vitals.Time, delays EscalationDelays) {
	if c.Away != nil && now >= c.Away.ExpiresAt {
		c.Away = nil
		c.hasUnsavedChanges = true
	}
	for _, e := range c.Episodes {
		if e.ID == "" && now >= e.ConfirmationDeadline {
			c.raiseAlert(e, now)
		}
		if e.isOpen() && e.RecoveryDeadline != 0 && now >= e.RecoveryDeadline && e.RecoveryDeadline <= e.InRangeValueStaleAt {
			c.completeRecovery(e, now)
		}
		c.escalateIfDue(e, now, delays)
	}
}

// PruneEndedEpisodes deletes the episodes that ended at least endedEpisodeRetention before a
// cutoff. The cutoff is evaluatedUntil, or the start of a pending backfill of lost monitor input if
// that is earlier, because readings after those times may be evaluated again.
func (c *StayAlertState) PruneEndedEpisodes(evaluatedUntil vitals.Time) {
	for _, backfill := range c.BackfillRanges {
		evaluatedUntil = min(evaluatedUntil, cmp.Or(backfill.MinHubReceiptTime, evaluatedUntil))
	}
	c.deleteEpisodes(func(e *Episode) bool {
		return e.EndedAt != 0 && evaluatedUntil >= e.EndedAt.Add(endedEpisodeRetention)+vitals.Time(e.ClockLagSeconds*1000)
	})
}

// Acknowledge records that actor has acknowledged the open alert alertID, and returns the updated
// alert. An alert that was waiting only for acknowledgement ends. The call is idempotent.
func (c *StayAlertState) Acknowledge(alertID, actor string, now vitals.Time) (Alert, error) {
	e := c.findEpisodeByID(alertID)
	switch {
	case e != nil && e.AcknowledgedAt != 0:
		return e.Alert, nil
	case e == nil || !e.isOpen():
		return Alert{}, ErrAlertNotOpen
	}
	e.AcknowledgedAt = now
	e.AcknowledgedBy = actor
	e.recordAnswer(now)
	e.setWorseningBaseline()
	if e.RecoveredAt != 0 || conditionRules[e.Condition].endsOnAcknowledgement {
		c.endAlert(e, EndReasonResolved, now)
	} else {
		c.recordRevision(e)
	}
	return e.Alert, nil
}

// PauseAlert silences the open alert alertID for alertPauseDuration on behalf of actor, and returns
// the updated alert. A pause does not delay escalation.
func (c *StayAlertState) PauseAlert(alertID, actor string, now vitals.Time) (Alert, error) {
	e := c.findEpisodeByID(alertID)
	if e == nil || !e.isOpen() {
		return Alert{}, ErrAlertNotOpen
	}
	e.PausedUntil = now.Add(alertPauseDuration)
	e.PausedBy = actor
	e.setWorseningBaseline()
	c.recordRevision(e)
	return e.Alert, nil
}

// SetAway marks the patient as away for duration, on behalf of actor; a duration of 0 clears the
// status. Technical alerts about the patient's devices end, and are suppressed while the patient is
// away. Limit breaches still alert.
func (c *StayAlertState) SetAway(duration time.Duration, actor string, now vitals.Time) error {
	if duration < 0 || duration > maxAwayDuration {
		return apperr.Invalid.New("away_too_long", "a patient can be away for up to 12 hours")
	}
	c.Away = nil
	c.hasUnsavedChanges = true
	if duration == 0 {
		return nil
	}
	c.Away = &AwayStatus{ExpiresAt: now.Add(duration), MarkedAwayBy: actor}
	c.endMatchingAlerts(EndReasonPatientAway, now, (*Episode).isLinkedDeviceAlert)
	return nil
}

// SetLocation sets the patient's ward and bed, and revises each open alert to match.
func (c *StayAlertState) SetLocation(ward, bed string) {
	if c.WardID == ward && c.Bed == bed {
		return
	}
	c.WardID = ward
	c.Bed = bed
	for _, e := range c.Episodes {
		if e.isOpen() {
			c.recordRevision(e)
		}
	}
}

// MergeFrom moves the episodes, device links and backfill ranges of other into c, and removes them
// from other. other is the state of a stay that was merged into c's stay.
func (c *StayAlertState) MergeFrom(other *StayAlertState) {
	for _, e := range other.Episodes {
		e.PatientID = c.PatientID
		e.StayID = c.StayID
		if e.isOpen() {
			c.recordRevision(e)
		}
	}
	c.Episodes, c.BackfillRanges = append(c.Episodes, other.Episodes...), append(c.BackfillRanges, other.BackfillRanges...)
	c.DeviceLinks = slices.Concat(c.DeviceLinks, other.DeviceLinks)
	c.hasUnsavedChanges = true
	c.AlertedSpans = append(c.AlertedSpans, other.AlertedSpans...)
	other.Episodes = nil
	other.BackfillRanges = nil
	other.DeviceLinks = nil
	other.hasUnsavedChanges = true
}

// EndAlertsOnDischarge ends every open alert with EndReasonDischarged, and clears the away status.
func (c *StayAlertState) EndAlertsOnDischarge(now vitals.Time) {
	c.EndAllAlerts(EndReasonDischarged, now)
	c.Away = nil
}

// HasAlert reports whether c holds the alert alertID, either open or recently ended.
func (c *StayAlertState) HasAlert(alertID string) bool { return c.findEpisodeByID(alertID) != nil }

// WasRaisedAgainSince reports whether the alert alertID has been raised again since it was raised
// at raisedAt.
func (c *StayAlertState) WasRaisedAgainSince(alertID string, raisedAt vitals.Time) bool {
	e := c.findEpisodeByID(alertID)
	return e != nil && e.RaisedAt != raisedAt
}

func (c *StayAlertState) findEpisodeByID(id string) *Episode {
	for _, e := range c.Episodes {
		if e.ID == id && id != "" {
			return e
		}
	}
	return nil
}

// ErrAlertNotOpen means that an alert id is unknown, or that the alert has ended.
var ErrAlertNotOpen = apperr.NotFound.New("alert_not_open", "there is no open alert with that id")

// findActiveEpisode returns the open or unconfirmed episode with that condition, measure and
// device, or nil. An empty measure or device matches any.
func (c *StayAlertState) findActiveEpisode(condition Condition, measure, device string) *Episode {
	for _, e := range c.Episodes {
		if e.EndedAt == 0 && e.Condition == condition && (measure == "" || e.Measure == measure) && (device == "" || e.DeviceID == device) {
			return e
		}
	}
	return nil
}

// addEpisode appends a new episode for alert a to c, and returns the episode. Its kind, priority
// and, unless a has one, message come from conditionRules.
func (c *StayAlertState) addEpisode(a Alert) *Episode {
	rule := conditionRules[a.Condition]
	a.Kind = rule.kind
	a.Priority = rule.priority
	if rule.messageTemplate != "" && a.Code == "" {
		a.Description = newDescription(MessageCode(a.Condition), a.Measure)
	}
	e := &Episode{Alert: a}
	c.Episodes = append(c.Episodes, e)
	c.hasUnsavedChanges = true
	return e
}

// raiseAlert opens e's alert at now or, if the alert is already open, makes it sound again by
// clearing its acknowledgement and pause.
func (c *StayAlertState) raiseAlert(e *Episode, now vitals.Time) {
	if e.ID == "" {
		// The alert id is deterministic, so a monitor that replays the same readings derives the
		// same id. The links are hashed too, so that the ids of a stay before and after a cancelled
		// discharge differ.
		c.RaisedAlertCount++
		sum := sha256.Sum256(fmt.Appendln(nil, c.PatientID, c.StayID, c.RaisedAlertCount, formatLinksForAlertID(c.DeviceLinks), e.Condition, e.Measure, e.DeviceID, e.ConditionStartTime))
		e.ID = fmt.Sprintf("%x", sum[:12])
		e.PatientID = c.PatientID
		e.StayID = c.StayID
	}
	e.RaisedAt = now
	e.recordRaise(now)
	e.EscalatedAt = 0
	e.ConfirmationDeadline = 0
	e.AcknowledgedAt = 0
	e.AcknowledgedBy = ""
	e.PausedUntil = 0
	e.PausedBy = ""
	e.WorseningBaseline = nil
	e.reminderDueAt = 0
	c.recordRevision(e)
}

// startRecoveryTimer records an in-range value measured at inRangeSince. Episode e recovers after
// minInRangeDurationToRecover, unless the value goes stale (at staleAt) before then.
func (c *StayAlertState) startRecoveryTimer(e *Episode, inRangeSince, staleAt, now vitals.Time) {
	if e == nil || e.RecoveredAt != 0 {
		return
	}
	if e.RecoveryDeadline == 0 || inRangeSince > e.InRangeValueStaleAt {
		e.InRangeSince = inRangeSince
		e.RecoveryDeadline = now.Add(minInRangeDurationToRecover)
	}
	e.InRangeValueStaleAt = staleAt
	c.hasUnsavedChanges = true
}

func (c *StayAlertState) completeRecovery(e *Episode, now vitals.Time) {
	e.RecoveryDeadline = 0
	if (e.Priority == PriorityHigh || e.HasManuallyEnteredValue) && e.AcknowledgedAt == 0 {
		e.RecoveredAt = now
		c.recordRevision(e)
		return
	}
	c.endAlert(e, EndReasonResolved, now)
}

func (c *StayAlertState) endAlert(e *Episode, reason EndReason, now vitals.Time) {
	e.Alert = e.getWorstAlert() // the history keeps the worst value
	e.recordFirstAndLastValues()
	e.EndedAt = now
	e.EndReason = reason
	c.recordRevision(e)
}

// endMatchingAlerts ends each open alert for which match returns true, with the end reason reason.
func (c *StayAlertState) endMatchingAlerts(reason EndReason, now vitals.Time, match func(*Episode) bool) {
	for _, e := range c.Episodes {
		if e.isOpen() && match(e) {
			c.endAlert(e, reason, now)
		}
	}
}

func (c *StayAlertState) recordRevision(e *Episode) {
	e.Revision++
	e.WardID = c.WardID
	e.Bed = c.Bed
	if !e.Merge.IsMerged {
		c.pendingRevisions = append(c.pendingRevisions, e.Alert)
	}
	c.hasUnsavedChanges = true
}

func (c *StayAlertState) deleteEpisodes(shouldDelete func(*Episode) bool) {
	before := len(c.Episodes)
	c.Episodes = slices.DeleteFunc(c.Episodes, shouldDelete)
	c.hasUnsavedChanges = c.hasUnsavedChanges || len(c.Episodes) != before
}
