package state

import (
	"maps"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

// typicalValuesPerReading is the capacity of a slice that holds one reading's observations without
// a heap allocation.
const typicalValuesPerReading = 8

// orphanedDeviceState is the alert state of a ward.OrphanedDevice, or of an unassigned device:
// one that has no such record, and has breached a high limit with no link.
type orphanedDeviceState struct {
	alertState       *alerts.StayAlertState
	isPendingRemoval bool // the device has been linked or dismissed, and that is not yet saved
	isUnsaved        bool
}

// refreshOrphanedDevice creates, updates or ends the orphanedDeviceState of device to match the
// census. For an orphaned device it also evaluates the newest values, which may have arrived before
// the census changed.
func (state *State) refreshOrphanedDevice(device string, now vitals.Time) {
	record, isOrphaned := state.Census.OrphanedDevices.Get(device)
	o := state.orphanedDevices[device]
	if !isOrphaned {
		if o != nil && (!o.alertState.IsUnassignedDevice || state.getOrCreateDevice(device).findLinkAt(now) != nil) {
			state.removeOrphanedDevice(o, now)
		}
		return
	}
	if o == nil {
		o = &orphanedDeviceState{alertState: &alerts.StayAlertState{OrphanedDeviceID: device}}
		state.orphanedDevices[device] = o
	}
	o.isPendingRemoval = false
	o.alertState.IsUnassignedDevice = false
	state.setOrphanedDeviceLocation(o, record.Location, now)
	state.markOrphanedDeviceChanged(o)
	d := state.getOrCreateDevice(device)
	for _, x := range d.series {
		n := deviceSample{sample: x.samples[len(x.samples)-1], measure: x.measure, device: d}
		if n.attributionTime >= record.OrphanedSince {
			state.evaluateUnlinkedObservation(o, state.buildSampleObservation(&n), n.getReceivedTime(), now)
		}
	}
}

// applyOrphanRecordChange calls refreshOrphanedDevice after a change to device's
// ward.OrphanedDevice record. If the record was deleted and device has no link, a user has
// dismissed it.
func (state *State) applyOrphanRecordChange(device string, now vitals.Time) {
	if o := state.findOrphanedDevice(device); o != nil && !o.alertState.IsUnassignedDevice && state.IsDeviceUnassigned(device, now) {
		state.dismissDevice(state.getOrCreateDevice(device), o.alertState.ListOpenAlerts(), now)
	}
	state.refreshOrphanedDevice(device, now)
}

// removeOrphanedDevice ends o's alerts, and has the next checkpoint delete o.
func (state *State) removeOrphanedDevice(o *orphanedDeviceState, now vitals.Time) {
	o.alertState.EndAllAlerts(alerts.EndReasonResolved, now)
	o.alertState.IsUnassignedDevice = false
	o.isPendingRemoval = true
	o.isUnsaved = true
	state.markOrphanedDeviceChanged(o)
}

// setOrphanedDeviceLocation moves o's alerts to location, and removes them from the boards of their
// previous ward.
func (state *State) setOrphanedDeviceLocation(o *orphanedDeviceState, location ward.Location, now vitals.Time) {
	if location.WardID != o.alertState.WardID {
		state.publishOrphanedDeviceChanges() // an earlier revision must not follow the removal
		for _, a := range o.alertState.ListOpenAlerts() {
			a.EndedAt = now
			a.EndReason = alerts.EndReasonReassigned
			state.queueAlertEvent(a)
		}
		state.markOrphanedDeviceChanged(o)
	}
	o.alertState.SetLocation(location.WardID, location.Bed)
}

// isShownOnWard reports whether o's alerts sound on the board of wardID. A device with no ward
// sounds on every board.
func (o *orphanedDeviceState) isShownOnWard(wardID string) bool {
	return o.alertState.WardID == "" || o.alertState.WardID == wardID
}

// refreshAllOrphanedDevices calls refreshOrphanedDevice for every device that the recovered journal
// or the census lists as having no patient.
func (state *State) refreshAllOrphanedDevices(now vitals.Time) {
	devices := slices.Collect(maps.Keys(state.orphanedDevices))
	for _, record := range state.Census.OrphanedDevices.All() {
		devices = append(devices, record.DeviceID)
	}
	for _, device := range devices {
		state.refreshOrphanedDevice(device, now)
	}
}

// findOrphanedDevice returns the orphanedDeviceState of a device that is still orphaned, or nil.
func (state *State) findOrphanedDevice(device string) *orphanedDeviceState {
	if o := state.orphanedDevices[device]; o != nil && !o.isPendingRemoval {
		return o
	}
	return nil
}

// evaluateUnlinkedReading applies the high-priority limits to r, whose device had no link when r
// arrived. A reading that arrived late is treated as measured on arrival, because the device's
// clock may be slow. A reading that arrived on time is skipped if hasLinkedPatient, because it is
// evaluated for that patient. discoveredAt is when the monitor could first have evaluated r.
func (state *State) evaluateUnlinkedReading(r *vitals.Reading, hasLinkedPatient bool, discoveredAt, now vitals.Time) {
	isOnTime := r.ReceivedAt <= r.Time.Add(alerts.MaxOnTimeArrivalDelay)
	if hasLinkedPatient && isOnTime {
		return
	}
	observations := make([]alerts.Observation, 0, typicalValuesPerReading)
	for _, v := range r.Values {
		observations = append(observations, alerts.Observation{Value: v, ReceivedAt: r.ReceivedAt}.WithComparator(r))
	}
	o := state.getOrCreateOrphanedDevice(state.getOrCreateDevice(r.Device), observations, now)
	if o == nil {
		return
	}
	for _, v := range r.Values {
		observation := state.buildReadingObservation(r, v, 0)
		if !isOnTime {
			observation.MeasuredAt = r.ReceivedAt
			observation.IsTimeUncertain = true
		}
		state.evaluateUnlinkedObservation(o, observation, discoveredAt, now)
	}
}

// evaluateUnlinkedDeviceReject applies the high-priority limits to the values of r, a message from
// a device with no link that was rejected for its timestamp.
func (state *State) evaluateUnlinkedDeviceReject(r *vitals.Reject, discoveredAt, now vitals.Time) {
	observations := state.listInequalityObservations(r)
	for _, v := range state.nullRejectOximetryIfProbeOff(r).InvalidTimeValues {
		observations = append(observations, alerts.Observation{Value: v, ReceivedAt: r.ReceivedAt})
	}
	o := state.getOrCreateOrphanedDevice(state.getOrCreateDevice(r.Device), observations, now)
	if o == nil {
		return
	}
	reading := vitals.Reading{Device: r.Device, Time: r.ReceivedAt, ReceivedAt: r.ReceivedAt}
	for _, v := range o.alertState.SelectValuesWithInvalidTime(state.nullRejectOximetryIfProbeOff(r), state.getUnlinkedDeviceLimits(state.getOrCreateDevice(r.Device))) {
		observation := state.buildReadingObservation(&reading, v, 0)
		observation.IsTimeUncertain = true
		state.evaluateUnlinkedObservation(o, observation, discoveredAt, now)
	}
	for _, observation := range state.listInequalityObservations(r) {
		state.evaluateUnlinkedObservation(o, observation, discoveredAt, now)
	}
}

// evaluateUnlinkedObservation applies the ward's high-priority limits to observation, a value of
// the orphaned device o, as if the value had arrived at discoveredAt.
func (state *State) evaluateUnlinkedObservation(o *orphanedDeviceState, observation alerts.Observation, discoveredAt, now vitals.Time) {
	observation.HasNewerValue = discoveredAt > observation.ReceivedAt && state.getOrCreateDevice(observation.DeviceID).hasNewerSample(observation)
	observation.ReceivedAt = discoveredAt
	o.alertState.ObserveWithoutPatient(observation, state.getUnlinkedDeviceLimits(state.getOrCreateDevice(observation.DeviceID)), now)
	state.markOrphanedDeviceChanged(o)
}

func (state *State) markOrphanedDeviceChanged(o *orphanedDeviceState) {
	state.changedOrphanedDevices[o] = struct{}{}
}

// runOrphanedDeviceTimers runs the alert timers and reminders of every orphaned device.
func (state *State) runOrphanedDeviceTimers(now vitals.Time) {
	for device, o := range state.orphanedDevices {
		if o.alertState.IsUnassignedDevice {
			state.setOrphanedDeviceLocation(o, state.getDevicePlacement(state.getOrCreateDevice(device)).Location, now)
			state.refreshOrphanedDevice(device, now) // the device may have been linked
		}
		if c := o.alertState; len(c.Episodes) > 0 {
			c.RunTimers(now, state.EscalationDelays)
			c.RunReminders(state.AlertSettings.GetWardOptions(c.WardID).ReminderDelays, now)
			c.PruneEndedEpisodes(min(state.Watermark.GetInputGapStart(now), state.unassignedBackfills.getEarliestArrivalTime()))
			state.markOrphanedDeviceChanged(o)
		}
	}
}

// publishOrphanedDeviceChanges queues the alert revisions of devices without a patient for the
// history and the boards.
func (state *State) publishOrphanedDeviceChanges() {
	for o := range state.changedOrphanedDevices {
		changes, dirty := o.alertState.DrainRevisions()
		o.isUnsaved = o.isUnsaved || dirty
		state.publishAlertRevisions(changes)
	}
	clear(state.changedOrphanedDevices)
}

func (state *State) publishAlertRevisions(revisions []alerts.Alert) {
	state.unsavedAlertRevisions = append(state.unsavedAlertRevisions, revisions...)
	for _, a := range revisions {
		state.queueAlertEvent(a.WithoutNotes())
	}
}

// queueAlertEvent sends a to its ward's board, or to every board if it has no ward and no patient.
func (state *State) queueAlertEvent(a alerts.Alert) {
	if a.IsSiteWide() {
		state.Boards.QueueEventOnAllBoards(monitorapi.AlertEventName, a)
	} else if b := state.Boards.FindBoard(a.WardID); b != nil {
		b.QueueEvent(monitorapi.AlertEventName, a)
	}
}

// addOrphanedDeviceEntries adds the unsaved alert states of devices without a patient to messages.
// If isFull, it also adds each saved state that has raised an alert or has a backfill range.
func (state *State) addOrphanedDeviceEntries(messages *checkpointMessages, isFull bool) {
	for device, o := range state.orphanedDevices {
		if o.isUnsaved || isFull && o.alertState.RaisedAlertCount+len(o.alertState.BackfillRanges) > 0 {
			messages.addEntry(orphanStateEntryKind, o.alertState)
			o.isUnsaved = false
		}
		if o.isPendingRemoval {
			delete(state.orphanedDevices, device)
		}
	}
}

// ListOrphanAlerts returns the open alerts of the devices without a patient on wardIDs, most urgent
// first. If wardIDs is empty, it includes every ward.
func (state *State) ListOrphanAlerts(wardIDs ...string) (open []alerts.Alert) {
	for _, o := range state.orphanedDevices {
		if len(wardIDs) == 0 || slices.ContainsFunc(wardIDs, o.isShownOnWard) {
			open = append(open, o.alertState.ListOpenAlerts()...)
		}
	}
	slices.SortFunc(open, alerts.CompareByUrgency)
	return open
}

// findAlertStateByAlertID returns the alert state that contains alertID, or nil. It marks the
// patient or orphaned device that owns the alert as changed, so that the caller may modify the
// result.
func (state *State) findAlertStateByAlertID(alertID string) *alerts.StayAlertState {
	for _, p := range state.admittedPatientsByID {
		if p.alertState.HasAlert(alertID) {
			state.markPatientChanged(p)
			return p.alertState
		}
	}
	for _, o := range state.orphanedDevices {
		if o.alertState.HasAlert(alertID) {
			state.markOrphanedDeviceChanged(o)
			return o.alertState
		}
	}
	return nil
}

// hasNewerSample reports whether d has a sample of o's measure that arrived after o.
func (d *deviceState) hasNewerSample(o alerts.Observation) bool {
	x := d.findSeries(o.Measure)
	return x != nil && x.samples[len(x.samples)-1].getReceivedTime() > o.ReceivedAt
}
