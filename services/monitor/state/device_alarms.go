package state

import (
	"encoding/json"
	"math"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/watermark"
)

const (
	alarmLogEntryKind = "device_alarm_log"

	// maxReportAgeAtLinkStart is how long before a link starts its device may have last reported an
	// alarm that has no patient, or its battery, for that report to apply to the link's patient.
	maxReportAgeAtLinkStart = 15 * time.Minute
)

// An alarmLogJournalEntry saves the alarm log of one device.
type alarmLogJournalEntry struct {
	DeviceID string           `json:"device"`
	Log      devicealarms.Log `json:"log"`
}

// alarmLogIndex lists the devices whose alarm logs need attention. The zero value is not usable.
type alarmLogIndex struct {
	devicesToCheck map[*deviceState]struct{} // those with an occurrence or a low battery
	unsavedDevices map[*deviceState]struct{}
}

func newAlarmLogIndex() alarmLogIndex {
	return alarmLogIndex{devicesToCheck: map[*deviceState]struct{}{}, unsavedDevices: map[*deviceState]struct{}{}}
}

func (x alarmLogIndex) markChanged(d *deviceState) {
	x.devicesToCheck[d] = struct{}{}
	x.unsavedDevices[d] = struct{}{}
}

// processDeviceReportEntries applies the device reports among entries. It updates the alerts once for
// each device, so that an alarm that a backlog both starts and ends is never taken to be active.
func (state *State) processDeviceReportEntries(entries []envelope.Entry, now vitals.Time) {
	var devices []*deviceState
	for _, entry := range entries {
		var r devicealarms.Report
		// A writer parks the store queue's copy of an unreadable entry.
		if entry.Kind != envelope.DeviceReportEntryKind || json.Unmarshal(entry.Body, &r) != nil {
			continue
		}
		if receivedAt := state.clampFutureArrivalTime(r.DeviceID, r.ReceivedAt, now); receivedAt != r.ReceivedAt {
			r.ReceivedAt = receivedAt
			r.Time = min(r.Time, receivedAt)
		}
		d := state.getOrCreateDevice(r.DeviceID)
		state.recordReportArrival(d, r, now)
		if state.applyDeviceReport(d, r) || len(r.Alarms) > 0 {
			devices = append(devices, d)
		}
	}
	for _, d := range slices.Compact(devices) {
		state.syncDeviceAlarms(d, now)
	}
}

// recordReportArrival counts r as evidence that d is working, unless d sends readings, whose absence
// must still raise an alert.
func (state *State) recordReportArrival(d *deviceState, r devicealarms.Report, now vitals.Time) {
	if len(d.series) > 0 {
		return
	}
	d.lastReceivedAt = max(d.lastReceivedAt, r.ReceivedAt)
	if l := d.findLinkAt(r.ReceivedAt); l != nil {
		l.patient.alertState.ReportReadingReceived(d.id, now)
		state.markPatientChanged(l.patient)
	}
}

// applyDeviceReport adds r to the alarm log of d, and reports whether the log changed.
func (state *State) applyDeviceReport(d *deviceState, r devicealarms.Report) bool {
	var clockLag time.Duration
	if r.ReceivedAt > r.Time.Add(alerts.MaxOnTimeArrivalDelay) {
		clockLag = d.lagDetector.GetLag()
	}
	previousBattery := d.alarmLog.Battery
	if !d.alarmLog.Apply(r, clockLag) {
		if r.IsCompleteList && !r.IsRoutineRepeat { // its time bounds the alarms of a later backlog
			state.alarmLogs.unsavedDevices[d] = struct{}{}
		}
		return false
	}
	state.alarmLogs.markChanged(d)
	if battery := d.alarmLog.Battery; battery != previousBattery {
		for _, l := range d.links {
			if l.isActiveNow && (!l.includesBatteryLevel(previousBattery) || math.Round(battery.Percent) != math.Round(previousBattery.Percent)) {
				l.patient.needsRedraw = true
			}
		}
	}
	return true
}

func (l *deviceLink) includesBatteryLevel(battery devicealarms.BatteryLevel) bool {
	return battery.ReportedAt != 0 && battery.ReportedAt >= l.span.From.Add(-maxReportAgeAtLinkStart)
}

// listBatteryPercents returns the battery level of each device that is linked to p, by device id, or
// nil if none has reported one.
func (p *patientState) listBatteryPercents() (percents map[string]int) {
	for _, l := range p.links {
		if battery := l.device.alarmLog.Battery; l.isActiveNow && l.includesBatteryLevel(battery) {
			if percents == nil {
				percents = map[string]int{}
			}
			percents[l.device.id] = int(math.Round(battery.Percent))
		}
	}
	return percents
}

// syncDeviceAlarms updates the alerts of every patient of d, and of d itself if it has no patient, to
// match d's alarm log.
func (state *State) syncDeviceAlarms(d *deviceState, now vitals.Time) {
	for _, o := range d.alarmLog.Occurrences {
		state.attributeUnownedAlarm(d, o, now)
	}
	for _, l := range d.links {
		state.syncPatientAlarms(l.patient, d, now)
	}
	state.syncAlarmsWithoutPatient(d, now)
}

func (state *State) syncPatientAlarms(p *patientState, d *deviceState, now vitals.Time) {
	var periods []alerts.AlarmPeriod
	for _, o := range d.alarmLog.Occurrences {
		for _, l := range p.links {
			if l.device == d && l.span.Overlaps(o.GetReportedSpan()) {
				periods = append(periods, clipAlarmToLink(o, l.span, now))
			}
		}
	}
	p.alertState.SyncDeviceAlarms(d.id, periods, now)
	for _, l := range p.links {
		if l.device == d && l.span.Contains(now) && l.includesBatteryLevel(d.alarmLog.Battery) {
			p.alertState.ObserveBattery(d.id, d.alarmLog.Battery.Percent, now)
		}
	}
	state.markPatientChanged(p)
}

// clipAlarmToLink returns the part of o that lies within linkSpan.
func clipAlarmToLink(o *devicealarms.Occurrence, linkSpan vitals.Span, now vitals.Time) alerts.AlarmPeriod {
	if linkSpan.To > now {
		linkSpan.To = vitals.Forever
	}
	p := alerts.AlarmPeriod{Occurrence: o, Span: o.GetSpan().Intersect(linkSpan), EndsWithLink: linkSpan.To < o.GetSpan().To}
	// An occurrence can outlast a link by any time, and so outlast the ended alert of that link.
	p.IsUpdateOnly = p.EndsWithLink && now >= max(linkSpan.To, o.FirstReceivedAt).Add(devicealarms.OccurrenceRetention)
	return p
}

// attributeUnownedAlarm handles an occurrence o of d that no admitted patient's link covers. If a
// discharged patient's link does, o goes into that patient's history. If o is active and arrived late,
// d's clock may be slow, so o is assumed to be active on arrival. If it never had a patient, it is
// assumed to be active when d was next linked.
func (state *State) attributeUnownedAlarm(d *deviceState, o *devicealarms.Occurrence, now vitals.Time) {
	reported := o.GetReportedSpan()
	if reported.IsEmpty() || slices.ContainsFunc(d.links, func(l *deviceLink) bool { return l.span.Overlaps(reported) }) {
		return
	}
	hasEndedStay := false
	for _, l := range state.Census.ListDeviceLinks(d.id) {
		if span := state.getClockAdjustedSpan(l); span.Overlaps(reported) {
			hasEndedStay = true
			state.recordAlarmOfEndedStay(d, o, l, span, now)
		}
	}
	if !o.IsActive() {
		return
	}
	isLate := o.LastReceivedAt > reported.To.Add(alerts.MaxOnTimeArrivalDelay)
	current := d.findLinkAt(now)
	switch {
	case isLate && (!hasEndedStay || o.PeakAlarm.Priority == devicealarms.PriorityHigh):
		o.AssumedActiveAt = o.LastReceivedAt
		o.IsTimeUncertain = true
	case !hasEndedStay && current != nil && current.span.From < o.LastReceivedAt.Add(maxReportAgeAtLinkStart):
		o.AssumedActiveAt = current.span.From
	default:
		return
	}
	state.alarmLogs.markChanged(d)
}

// recordAlarmOfEndedStay puts o in the alert history of the patient of l, whose span is linkSpan, if o
// arrived after that link ended.
func (state *State) recordAlarmOfEndedStay(d *deviceState, o *devicealarms.Occurrence, l ward.Link, linkSpan vitals.Span, now vitals.Time) {
	if o.IsRecordedForEndedStay || o.FirstReceivedAt < linkSpan.To {
		return
	}
	o.IsRecordedForEndedStay = true
	state.alarmLogs.markChanged(d)
	c := &alerts.StayAlertState{PatientID: l.PatientID}
	c.RecordPastDeviceAlarms(d.id, []alerts.AlarmPeriod{clipAlarmToLink(o, linkSpan, now)}, now)
	c.EndAlertsOnDischarge(now)
	state.markPatientChanged(&patientState{alertState: c})
}

// syncAlarmsWithoutPatient updates the alerts for the high alarms that d reported while it had no
// link. Each raises an alert once, so that a dismissal lasts. An alarm that was already high when a
// user unlinked d is expected, and raises none.
func (state *State) syncAlarmsWithoutPatient(d *deviceState, now vitals.Time) {
	orphan := state.findOrphanedDevice(d.id)
	if d.findLinkAt(now) != nil {
		return
	}
	hasLostPatient := orphan != nil && !orphan.alertState.IsUnassignedDevice
	var periods []alerts.AlarmPeriod
	for _, o := range d.alarmLog.Occurrences {
		if o.PeakAlarm.Priority != devicealarms.PriorityHigh || state.wasDeviceLinkedAt(d.id, o.GetReportedSpan().To-1) {
			continue
		}
		isExpected := !hasLostPatient && o.AssumedActiveAt == 0 && state.wasDeviceLinkedAt(d.id, o.PeakTime.Add(o.ClockOffset))
		p := alerts.AlarmPeriod{Occurrence: o, Span: o.GetSpan(), IsUpdateOnly: o.HasAlertedWithoutPatient || isExpected}
		if !p.IsUpdateOnly && orphan == nil {
			orphan = state.addUnassignedDevice(d, now)
		}
		if !p.IsUpdateOnly && orphan != nil {
			o.HasAlertedWithoutPatient = true
			state.alarmLogs.markChanged(d)
		}
		periods = append(periods, p)
	}
	if orphan != nil && len(periods) > 0 {
		orphan.alertState.SyncDeviceAlarms(d.id, periods, now)
		state.markOrphanedDeviceChanged(orphan)
	}
}

// syncAlarmsAfterLinkChange updates p's device alarms to match its links. previousLinks are the links
// that p had before.
func (state *State) syncAlarmsAfterLinkChange(p *patientState, previousLinks []*deviceLink, now vitals.Time) {
	for _, l := range slices.Concat(previousLinks, p.links) {
		if _, hasLog := state.alarmLogs.devicesToCheck[l.device]; hasLog {
			state.alarmLogs.markChanged(l.device) // the times of its latest reports now decide whose alarm it is
			state.syncDeviceAlarms(l.device, now)
		}
	}
	if state.isAdmitted(p) {
		for _, id := range p.alertState.ListDevicesWithAlarmAlerts() {
			state.syncPatientAlarms(p, state.getOrCreateDevice(id), now)
		}
	}
}

// runDeviceAlarmTimers expires and prunes the alarm logs, and updates the alerts of active alarms and
// low batteries, which depend on links and absences that end with time.
func (state *State) runDeviceAlarmTimers(now vitals.Time) {
	for d := range state.alarmLogs.devicesToCheck {
		log := &d.alarmLog
		hasExpired := log.EndExpiredAlarms(now)
		if hasExpired {
			state.alarmLogs.markChanged(d)
		}
		isActive := slices.ContainsFunc(log.Occurrences, (*devicealarms.Occurrence).IsActive) || log.Battery.ReportedAt != 0 && devicealarms.GetBatteryPriority(log.Battery.Percent) != ""
		if isActive || hasExpired {
			state.syncDeviceAlarms(d, now)
		}
		log.Prune(now)
		if state.devices[d.id] != d || !isActive && len(log.Occurrences) == 0 {
			delete(state.alarmLogs.devicesToCheck, d)
		}
	}
}

// ApplyStoredDeviceReports applies reports, which are all the stored reports of b's device that
// arrived since b.GetEarliestReportArrivalTime, in order of arrival. It is idempotent.
func (state *State) ApplyStoredDeviceReports(b BackfillJob, reports []devicealarms.Report, now vitals.Time) {
	reports = slices.DeleteFunc(reports, func(r devicealarms.Report) bool {
		return r.ReceivedAt > now.Add(watermark.MaxHubClockSkew) || state.clockStepHistory.isInRepeatedPeriod(r.ReceivedAt)
	})
	d := state.getOrCreateDevice(b.Device)
	if b.MinHubReceiptTime != 0 {
		for _, r := range reports {
			state.applyDeviceReport(d, r)
		}
		state.syncDeviceAlarms(d, now)
		return
	}
	// The reports of a backdated link go into a separate log, because the alerts that they raised for
	// the device's other patients may no longer be in memory.
	p := state.admittedPatientsByID[b.PatientID]
	if p == nil {
		return
	}
	var log devicealarms.Log
	for _, r := range reports {
		log.Apply(r, 0)
	}
	log.EndExpiredAlarms(now)
	var periods []alerts.AlarmPeriod
	for _, o := range log.Occurrences {
		for _, l := range p.links {
			if period := clipAlarmToLink(o, l.span, now); l.device == d && period.Span.To != vitals.Forever && l.span.Intersect(b.Span()).Overlaps(o.GetReportedSpan()) {
				periods = append(periods, period)
			}
		}
	}
	p.alertState.RecordPastDeviceAlarms(d.id, periods, now)
	state.markPatientChanged(p)
}

// GetEarliestReportArrivalTime returns the arrival time from which b needs the device's stored reports.
// A device's clock may be fast, and an unchanged alarm is stored only once a minute.
func (b BackfillJob) GetEarliestReportArrivalTime() vitals.Time {
	if b.MinHubReceiptTime != 0 {
		return b.MinHubReceiptTime
	}
	return b.From.Add(-2 * vitals.MaxDeviceClockLead)
}

// clampAlarmLog moves the times in d's alarm log that step, a backward step, has put in the future.
func (state *State) clampAlarmLog(d *deviceState, step clockStepWithLinkTimes) {
	if !d.alarmLog.IsEmpty() {
		d.alarmLog.ClampTimes(step.clampToTimeAfterStep)
		state.alarmLogs.markChanged(d)
	}
}

// addAlarmLogEntries adds the unsaved alarm logs to messages, or every log that is not empty if isFull.
func (state *State) addAlarmLogEntries(messages *checkpointMessages, isFull bool) {
	if isFull {
		for _, d := range state.devices {
			if !d.alarmLog.IsEmpty() {
				state.alarmLogs.unsavedDevices[d] = struct{}{}
			}
		}
	}
	for d := range state.alarmLogs.unsavedDevices {
		messages.addEntry(alarmLogEntryKind, alarmLogJournalEntry{DeviceID: d.id, Log: d.alarmLog})
	}
	clear(state.alarmLogs.unsavedDevices)
}

// recoverAlarmLog applies body, the JSON of an alarmLogJournalEntry.
func (state *State) recoverAlarmLog(body []byte) error {
	var entry alarmLogJournalEntry
	if err := json.Unmarshal(body, &entry); err != nil {
		return err
	}
	d := state.getOrCreateDevice(entry.DeviceID)
	d.alarmLog = entry.Log
	state.alarmLogs.devicesToCheck[d] = struct{}{}
	return nil
}
