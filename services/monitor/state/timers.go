package state

import (
	"maps"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// maxWriterLag is how far the writers may lag the hubs' ticks before heartbeats report that the
	// history is delayed.
	maxWriterLag = 5 * time.Second
	// minHeartbeatInterval is the shortest time between two board heartbeats. It is under a second,
	// so that jitter in one hub's ticks does not skip a heartbeat.
	minHeartbeatInterval = 800 * time.Millisecond

	// maxSilentDeviceCheckInterval is the longest time between two checks for a silent device. It
	// bounds how long a change to the device's expected reporting interval goes undetected.
	maxSilentDeviceCheckInterval = 30 * time.Second
	unlinkedDeviceRetention      = 24 * time.Hour
	devicePruneInterval          = time.Minute
)

// queueHeartbeats queues a heartbeat for every watched board after a hub tick, at most once per
// minHeartbeatInterval. The heartbeat reports a delayed history if writerWatermark is more than
// maxWriterLag behind the latest hub tick.
func (state *State) queueHeartbeats(writerWatermark, now vitals.Time) {
	if now.Sub(state.lastHeartbeatAt).Abs() < minHeartbeatInterval {
		return
	}
	state.lastHeartbeatAt = now
	heartbeat := monitorapi.Heartbeat{
		Time:             now,
		IsMonitorLagging: !state.Watermark.IsInputUpToDate(now),
		IsHistoryDelayed: state.Watermark.GetLatestHubTickTime() > writerWatermark.Add(maxWriterLag),
	}
	heartbeat.ServerClockJumpedAt, heartbeat.ServerClockJumpSeconds = state.clockStepHistory.getRecentStepTimeAndOffset(now)
	state.Boards.QueueHeartbeat(heartbeat, state.PagingFailure.affectsWard)
}

// RunTimers runs the time-driven checks: link changes, silence, score and alert timers, watch
// leases and pruning. No alert is raised or ended for lack of a reading that may be in a backlog,
// and no device is reported silent while the input is not current.
func (state *State) RunTimers(now vitals.Time) {
	behind, isInputCurrent := state.Watermark.IsConsumingBacklog(now), state.Watermark.IsInputUpToDate(now)
	state.Watermark.RecordGapsForSilentBridges(now)
	state.applyBirthdays(now)
	state.processDeferredRejects(now)
	for _, p := range state.admittedPatientsByID {
		for _, l := range p.links {
			if current := l.span.Contains(now); current != l.isActiveNow {
				l.isActiveNow = current
				state.updateDismissalFromLinks(l.device, now)
				p.needsRedraw = true
				state.markPatientChanged(p)
			}
			if l.isActiveNow && isInputCurrent && now >= l.nextNoDataCheckAt && !observations.IsManualDevice(l.device.id) {
				state.checkSilentDeviceTimeout(l, now)
			}
		}
		if !behind {
			state.evaluateScoreAlert(p, now)
		}
		if c := p.alertState; !behind && (len(c.Episodes) > 0 || c.Away != nil) {
			away := c.Away
			c.EndAlertsOfUnlinkedDevices(p.isLinkedToDevice, now)
			c.EndAlertsOfRemovedSensors(func(sensor alerts.SensorKey) bool { return state.isSensorRemoved(p, sensor) }, now)
			c.RunTimers(now, state.EscalationDelays)
			c.RunReminders(p.alertPolicy.ReminderDelays, now)
			c.PruneEndedEpisodes(state.Watermark.GetInputGapStart(now))
			p.needsRedraw = p.needsRedraw || c.Away != away
			state.markPatientChanged(p)
		}
	}
	if !behind {
		state.runDeviceAlarmTimers(now)
		state.runOrphanedDeviceTimers(now)
	}
	state.Boards.ExpireWatchLeases(now)
	for wardID, patients := range state.patientsByWard {
		if state.Boards.FindBoard(wardID) != nil {
			for p := range patients {
				state.markPatientChanged(p) // an input of the score may have expired
			}
		}
	}
	if now >= state.devicesPrunedAt.Add(devicePruneInterval) {
		state.devicesPrunedAt = now
		maps.DeleteFunc(state.devices, func(_ string, d *deviceState) bool {
			return len(d.links) == 0 && now >= max(d.lastReceivedAt, d.usagePeriod.LastNumberReceivedAt).Add(unlinkedDeviceRetention)
		})
	}
}

// getShortestReportingInterval returns the shortest expected interval of the measures that d has
// sent, or 0 if they are all spot checks.
func (state *State) getShortestReportingInterval(d *deviceState) (shortest time.Duration) {
	for _, x := range d.series {
		if interval := state.getExpectedInterval(d.id, x.measure); interval != 0 && (shortest == 0 || interval < shortest) {
			shortest = interval
		}
	}
	return shortest
}

func (state *State) checkSilentDeviceTimeout(l *deviceLink, now vitals.Time) {
	d := l.device
	l.nextNoDataCheckAt = now.Add(maxSilentDeviceCheckInterval)
	since := max(d.lastReceivedAt, l.span.From)
	interval := state.getShortestReportingInterval(d)
	if len(d.series) == 0 {
		// The device has sent no reading, so its measures are unknown. It may be a bedside monitor
		// that never connected, so the heart rate's reporting interval is assumed.
		since, interval = max(since, l.loadedAt), state.ReportingIntervals.GetReportingInterval(d.id, vitals.HeartRate)
	}
	due := alerts.GetNoDataDeadline(since, state.Watermark.GetInputCatchUpTime(), interval)
	if now >= due {
		l.patient.alertState.ReportSilentDevice(d.id, since, now)
		state.markPatientChanged(l.patient)
		due = alerts.GetStaleTime(now, interval) // the earliest that the device could report and become silent again
	}
	l.nextNoDataCheckAt = min(l.nextNoDataCheckAt, due)
}
