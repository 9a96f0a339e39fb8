package state

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	dismissalEntryKind = "device_dismissal"

	// dismissalGracePeriod is how long after a dismissal a device's values may fall to 0 without an
	// alert, and how long a dismissed breach must be absent before it can alert again.
	dismissalGracePeriod = 5 * time.Minute
	// maxAttachedDismissalDuration is how long a dismissal lasts while its device is attached to
	// someone, who may be a different person although the values were never interrupted.
	maxAttachedDismissalDuration = 15 * time.Minute
)

// attachmentMeasures are the measures for which a device that is attached to no one sends 0 or no value.
var attachmentMeasures = []string{vitals.HeartRate, vitals.Pulse, vitals.SpO2, vitals.RespiratoryRate}

func showsAttachment(o alerts.Observation) bool {
	return o.IsUsable() && o.Number != 0 && slices.Contains(attachmentMeasures, o.Measure)
}

// A deviceDismissal suppresses the breaches that are expected of a device that a user dismissed, or
// whose link ended: those that it had at that time, and the zeros that follow the removal of its
// sensors. Any other high breach ends the dismissal, as does a new deviceUsagePeriod. While the
// device is attached to someone, so do a worsening and maxAttachedDismissalDuration.
type deviceDismissal struct {
	DismissedAt        vitals.Time                          `json:"dismissed_at"`
	LastSeenAtByBreach map[alerts.HighBreachKey]vitals.Time `json:"breaches"` // the suppressed breaches
	NumberByBreach     map[alerts.HighBreachKey]float64     `json:"numbers"`  // their newest values at DismissedAt
}

// A dismissalJournalEntry saves a device's dismissal, or its end if Dismissal is nil.
type dismissalJournalEntry struct {
	DeviceID    string            `json:"device"`
	Dismissal   *deviceDismissal  `json:"dismissal,omitempty"`
	UsagePeriod deviceUsagePeriod `json:"usage"`
}

// dismissDevice dismisses d, for the breaches among its newest values and in openAlerts.
func (state *State) dismissDevice(d *deviceState, openAlerts []alerts.Alert, now vitals.Time) {
	var values []vitals.Value
	for _, x := range d.series {
		values = append(values, x.samples[len(x.samples)-1].toValue(x.measure))
	}
	for _, a := range openAlerts {
		if a.Value != nil {
			values = append(values, vitals.Value{Measure: a.Measure, Number: *a.Value})
		}
	}
	d.dismissal = &deviceDismissal{DismissedAt: now, LastSeenAtByBreach: map[alerts.HighBreachKey]vitals.Time{}, NumberByBreach: map[alerts.HighBreachKey]float64{}}
	limits := state.getUnlinkedDeviceLimits(d)
	for _, v := range slices.Backward(values) { // the newest values override those of the alerts
		if key := limits.GetHighBreachKey(alerts.Observation{Value: v}); key != "" {
			d.dismissal.LastSeenAtByBreach[key] = now
			d.dismissal.NumberByBreach[key] = v.Number
		}
	}
	state.devicesWithUnsavedDismissal[d] = struct{}{}
}

// updateDismissalFromLinks ends d's dismissal if d is linked. Otherwise it dismisses d if a link
// has ended within d's current usage period, and since any earlier dismissal.
func (state *State) updateDismissalFromLinks(d *deviceState, now vitals.Time) {
	if d.findLinkAt(now) != nil {
		state.endDismissal(d)
		return
	}
	since := d.usagePeriod.StartedAt
	if since == 0 {
		return
	}
	if d.dismissal != nil {
		since = d.dismissal.DismissedAt
	}
	since = max(since, d.dismissalEndedAt)
	for _, l := range state.Census.ListDeviceLinks(d.id) {
		if span := state.getClockAdjustedSpan(l); span.From <= now && since < span.To && span.To <= now {
			state.dismissDevice(d, nil, now)
			return
		}
	}
}

func (state *State) endDismissal(d *deviceState) {
	if d.dismissal != nil {
		d.dismissal = nil
		state.devicesWithUnsavedDismissal[d] = struct{}{}
	}
}

// hasUndismissedBreach reports whether o, a value of the unlinked device d, is a high breach of
// limits that no dismissal suppresses. It updates or ends d's dismissal.
func (state *State) hasUndismissedBreach(d *deviceState, o alerts.Observation, limits alerts.Limits) bool {
	key := limits.GetHighBreachKey(o)
	if d.dismissal != nil && !d.dismissal.applyObservation(o, key, d.usagePeriod.LastNonZeroReceivedAt) {
		state.endDismissal(d)
		d.dismissalEndedAt = o.ReceivedAt
	}
	return key != "" && d.dismissal == nil
}

// applyObservation updates m with o, whose breach key is key, or "" if o is not a high breach. It
// reports whether m remains in force. lastNonZeroAt is when the device's last non-zero number
// arrived.
func (m *deviceDismissal) applyObservation(o alerts.Observation, key alerts.HighBreachKey, lastNonZeroAt vitals.Time) (isInForce bool) {
	if showsAttachment(o) {
		dismissedNumber, wasDismissed := m.NumberByBreach[key]
		if o.ReceivedAt >= m.DismissedAt.Add(maxAttachedDismissalDuration) || wasDismissed && o.IsWorseByStep(key, dismissedNumber) {
			return false
		}
	}
	if key == "" && (len(m.LastSeenAtByBreach) == 0 || !o.IsUsable()) {
		return true
	}
	above, below, zero := alerts.ListHighBreachKeys(o.Measure)
	if lastZeroAt, wasZero := m.LastSeenAtByBreach[zero]; wasZero && o.Number != 0 && o.ReceivedAt > lastZeroAt {
		return false // the sensor is attached again
	}
	if key == "" {
		for _, absent := range []alerts.HighBreachKey{above, below} {
			if o.ReceivedAt >= m.LastSeenAtByBreach[absent].Add(dismissalGracePeriod) {
				delete(m.LastSeenAtByBreach, absent)
			}
		}
		return true
	}
	lastSeenAt, isSuppressed := m.LastSeenAtByBreach[key]
	if isSuppressed || key == zero && lastNonZeroAt < m.DismissedAt.Add(dismissalGracePeriod) {
		m.LastSeenAtByBreach[key] = max(lastSeenAt, o.ReceivedAt)
		return true
	}
	return false
}

// dismissUnassignedDeviceAlerts ends the alerts of device, which must sound on the board of wardID
// and have no ward.OrphanedDevice record. Otherwise it returns a NotFound error.
func (state *State) dismissUnassignedDeviceAlerts(wardID, device string, now vitals.Time) error {
	o := state.findOrphanedDevice(device)
	if o == nil || !o.alertState.IsUnassignedDevice || !o.isShownOnWard(wardID) {
		return apperr.NotFound.New("no_alerts_to_dismiss", "that device has no alerts to dismiss on this ward; it may have been linked or dismissed already")
	}
	state.dismissDevice(state.getOrCreateDevice(device), o.alertState.ListOpenAlerts(), now)
	state.removeOrphanedDevice(o, now)
	return nil
}

// shiftDismissalForClockStep shifts the times of d's usage period and dismissal by step.
func (state *State) shiftDismissalForClockStep(d *deviceState, step alerts.ClockStep) {
	step.ShiftTimes(&d.usagePeriod.StartedAt, &d.usagePeriod.LastNumberReceivedAt, &d.usagePeriod.LastNonZeroReceivedAt, &d.dismissalEndedAt)
	if d.dismissal == nil {
		return
	}
	step.ShiftTimes(&d.dismissal.DismissedAt)
	for key, lastSeenAt := range d.dismissal.LastSeenAtByBreach {
		d.dismissal.LastSeenAtByBreach[key] = lastSeenAt.Add(step.Offset())
	}
	state.devicesWithUnsavedDismissal[d] = struct{}{}
}

// addDismissalEntries adds the unsaved dismissals to messages, or every dismissal if isFull.
func (state *State) addDismissalEntries(messages *checkpointMessages, isFull bool) {
	if isFull {
		for _, d := range state.devices {
			if d.dismissal != nil {
				state.devicesWithUnsavedDismissal[d] = struct{}{}
			}
		}
	}
	for d := range state.devicesWithUnsavedDismissal {
		messages.addEntry(dismissalEntryKind, dismissalJournalEntry{DeviceID: d.id, Dismissal: d.dismissal, UsagePeriod: d.usagePeriod})
	}
	clear(state.devicesWithUnsavedDismissal)
}

// recoverDismissal applies body, the JSON of a dismissalJournalEntry.
func (state *State) recoverDismissal(body []byte) error {
	var entry dismissalJournalEntry
	if err := json.Unmarshal(body, &entry); err != nil {
		return err
	}
	d := state.getOrCreateDevice(entry.DeviceID)
	d.dismissal = entry.Dismissal
	d.usagePeriod = entry.UsagePeriod
	if d.dismissal == nil {
		d.dismissalEndedAt = entry.UsagePeriod.LastNumberReceivedAt
	}
	return nil
}
