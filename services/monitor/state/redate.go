package state

import (
	"maps"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/watermark"
)

// adjustedLinkTimesByDevice maps a device id, and a stored start or end time of one of its links,
// to the time that the monitor uses after a backward clock step. Without this adjustment, a link
// created while the clock was fast would not apply until the corrected clock reached the link's
// start.
type adjustedLinkTimesByDevice map[string]map[vitals.Time]vitals.Time

// listStoredLinkStartAndEndTimes returns the distinct stored start and end times of device's links,
// in ascending order.
func (state *State) listStoredLinkStartAndEndTimes(device string) (linkTimes []vitals.Time) {
	for _, l := range state.Census.ListDeviceLinks(device) {
		linkTimes = append(linkTimes, l.Span().From, l.Span().To)
	}
	slices.Sort(linkTimes)
	return slices.Compact(linkTimes)
}

// getClockAdjustedLinkTime returns the time that the monitor uses, after backward clock steps, for
// storedTime, the start or end of one of device's links. It returns storedTime unchanged if the
// adjustment would cross a link time that was stored after the step.
func (state *State) getClockAdjustedLinkTime(device string, storedTime vitals.Time) vitals.Time {
	moves := state.clockStepHistory.AdjustedLinkTimes[device]
	moved, ok := moves[storedTime]
	if !ok || slices.ContainsFunc(state.listStoredLinkStartAndEndTimes(device), func(other vitals.Time) bool {
		return moved <= other && other < storedTime && moves[other] == 0
	}) {
		return storedTime
	}
	return moved
}

// getClockAdjustedSpan returns l's span with its start and end adjusted for backward steps of the
// server's clock.
func (state *State) getClockAdjustedSpan(l ward.Link) vitals.Span {
	return state.excludeInheritedLinkPeriods(l, vitals.Span{From: state.getClockAdjustedLinkTime(l.DeviceID, l.Span().From), To: state.getClockAdjustedLinkTime(l.DeviceID, l.Span().To)})
}

// listAdjustedLinkStartAndEndTimes returns the start and end times of device's links, adjusted for
// clock steps. They are followed by those of its ended clockAdjustedOpenLink records and of its
// excluded periods.
func (state *State) listAdjustedLinkStartAndEndTimes(device string) []vitals.Time {
	linkTimes := state.listStoredLinkStartAndEndTimes(device)
	for i, stored := range linkTimes {
		linkTimes[i] = state.getClockAdjustedLinkTime(device, stored)
	}
	for _, m := range state.clockStepHistory.AdjustedOpenLinks {
		if m.AdjustedLink.DeviceID == device && m.AdjustedLink.EndTime != 0 {
			linkTimes = append(linkTimes, m.AdjustedLink.StartTime, m.AdjustedLink.EndTime)
		}
	}
	for _, m := range state.clockStepHistory.AdjustedEndedLinks {
		if m.AdjustedLink.DeviceID == device && m.ExcludedPeriodEndTime != 0 {
			linkTimes = append(linkTimes, m.AdjustedLink.EndTime, m.ExcludedPeriodEndTime)
		}
	}
	return linkTimes
}

// A clockStepWithLinkTimes is a step of the server's clock, with the link start and end times that
// lie in the period that a backward step makes the clock repeat.
type clockStepWithLinkTimes struct {
	alerts.ClockStep
	linkTimesInRepeatedPeriod []vitals.Time // distinct and ascending
}

// newClockStepWithLinkTimes returns step together with the start and end times of the links of
// devices that lie in the period that step makes the clock repeat.
func (state *State) newClockStepWithLinkTimes(step alerts.ClockStep, devices ...string) clockStepWithLinkTimes {
	var linkTimes []vitals.Time
	for _, device := range devices {
		linkTimes = append(linkTimes, slices.DeleteFunc(state.listAdjustedLinkStartAndEndTimes(device), func(linkTime vitals.Time) bool { return !step.IsRepeatedTime(linkTime) })...)
	}
	slices.Sort(linkTimes)
	return clockStepWithLinkTimes{ClockStep: step, linkTimesInRepeatedPeriod: slices.Compact(linkTimes)}
}

// adjustLinkTimesForClockStep moves to the current time each start or end time of device's links
// that is in the future after step. The caller must then refresh the device's patients.
func (state *State) adjustLinkTimesForClockStep(device string, step clockStepWithLinkTimes) {
	linkTimes := state.listAdjustedLinkStartAndEndTimes(device)
	for i, stored := range state.listStoredLinkStartAndEndTimes(device) {
		if !step.IsRepeatedTime(linkTimes[i]) {
			continue
		}
		if state.clockStepHistory.AdjustedLinkTimes == nil {
			state.clockStepHistory.AdjustedLinkTimes = adjustedLinkTimesByDevice{}
		}
		if state.clockStepHistory.AdjustedLinkTimes[device] == nil {
			state.clockStepHistory.AdjustedLinkTimes[device] = map[vitals.Time]vitals.Time{}
		}
		state.clockStepHistory.AdjustedLinkTimes[device][stored] = step.clampToTimeAfterStep(linkTimes[i])
		state.clockStepHistory.isUnsaved = true
	}
	state.recordClockAdjustedOpenLinks(device, step)
	state.recordClockAdjustedEndedLinks(device, step)
}

// pruneAdjustedLinkTimes deletes each clock step adjustment whose stored link start or end time is
// no longer in the census.
func (state *State) pruneAdjustedLinkTimes() {
	maps.DeleteFunc(state.clockStepHistory.AdjustedLinkTimes, func(device string, moves map[vitals.Time]vitals.Time) bool {
		linkTimes := state.listStoredLinkStartAndEndTimes(device)
		maps.DeleteFunc(moves, func(stored, _ vitals.Time) bool { return !slices.Contains(linkTimes, stored) })
		return len(moves) == 0
	})
}

// clampToTimeAfterStep returns the earlier of t and a limit: r.After less one millisecond for each
// time in r.linkTimesInRepeatedPeriod that is later than t. Each link therefore keeps a non-empty
// span that contains its clamped times, and the order of times is preserved across devices.
func (r clockStepWithLinkTimes) clampToTimeAfterStep(t vitals.Time) vitals.Time {
	firstLater, _ := slices.BinarySearch(r.linkTimesInRepeatedPeriod, t+1)
	return min(t, r.NewClockTime-vitals.Time(len(r.linkTimesInRepeatedPeriod)-firstLater))
}

// shiftSampleForClockStep returns the sample s with no time later than step.After. A sample in the
// future moves by step's offset, but not to before the start of its link, which is one of
// linkTimes.
func shiftSampleForClockStep(s sample, linkTimes []vitals.Time, step clockStepWithLinkTimes) sample {
	if s.getReceivedTime() <= step.NewClockTime {
		return s
	}
	s.arrivalDelayMillis = 0
	if s.attributionTime <= step.NewClockTime {
		return s
	}
	shifted := s.attributionTime.Add(step.Offset())
	for _, linkTime := range linkTimes {
		if linkTime <= s.attributionTime {
			shifted = max(shifted, linkTime)
		}
	}
	s.attributionTime = step.clampToTimeAfterStep(min(shifted, s.attributionTime))
	return s
}

// shiftDeviceSamplesForClockStep moves into the past each sample of d that is in the future after
// step, and deletes the older samples that would then appear newer.
func (state *State) shiftDeviceSamplesForClockStep(d *deviceState, step clockStepWithLinkTimes) {
	linkTimes := state.listAdjustedLinkStartAndEndTimes(d.id)
	for i := range d.series {
		samples := d.series[i].samples
		kept := samples[:0]
		for _, s := range samples {
			s = shiftSampleForClockStep(s, linkTimes, step)
			for len(kept) > 0 && s.isBefore(kept[len(kept)-1]) {
				kept = kept[:len(kept)-1]
			}
			kept = append(kept, s)
		}
		d.series[i].samples = kept
	}
}

// shiftPatientSamplesForClockStep moves into the past each of p's latest and last usable samples
// that is in the future after step. No sample is moved to before an older sample of the same score
// parameter, which would then replace it in the score.
func (state *State) shiftPatientSamplesForClockStep(p *patientState, step clockStepWithLinkTimes) {
	original := slices.Clone(p.lastUsableSamples)
	redate := func(n *deviceSample) {
		redated := shiftSampleForClockStep(n.sample, state.listAdjustedLinkStartAndEndTimes(n.device.id), step)
		for _, other := range original {
			if other.attributionTime < n.attributionTime && state.getScoreParameter(other.measure) == state.getScoreParameter(n.measure) {
				otherPlaced := shiftSampleForClockStep(other.sample, state.listAdjustedLinkStartAndEndTimes(other.device.id), step).attributionTime
				redated.attributionTime = max(redated.attributionTime, min(otherPlaced+1, step.clampToTimeAfterStep(n.attributionTime)))
			}
		}
		n.sample = redated
		n.isInJournal = false
	}
	for i := range p.latestSamples {
		redate(&p.latestSamples[i])
	}
	for i := range p.lastUsableSamples {
		source := &p.lastUsableSamples[i]
		redate(&source.deviceSample)
		if source.hasLaterUnusableSample() {
			blank := source.getFirstUnusableSample()
			redate(&blank)
			source.firstUnusableSample = blank.sample
		}
	}
}

// deleteFutureDatedSamples deletes every patient's and device's samples that arrived later than
// step.After, the clock's time after the step.
func (state *State) deleteFutureDatedSamples(step alerts.ClockStep) {
	isFuture := func(n deviceSample) bool { return n.getReceivedTime() > step.NewClockTime }
	for _, p := range state.admittedPatientsByID {
		p.latestSamples = slices.DeleteFunc(p.latestSamples, isFuture)
		p.deleteLastUsableSamples(isFuture)
	}
	for _, d := range state.devices {
		d.lastReceivedAt = min(d.lastReceivedAt, step.NewClockTime)
		for i := range d.series {
			d.series[i].samples = slices.DeleteFunc(d.series[i].samples, func(s sample) bool { return s.getReceivedTime() > step.NewClockTime })
		}
		d.series = slices.DeleteFunc(d.series, func(x sampleSeries) bool { return len(x.samples) == 0 })
	}
}

// clampFutureArrivalTime returns receivedAt, or now if receivedAt is more than
// watermark.MaxHubClockSkew ahead, which means that the hub's clock was fast when the message was
// queued. In that case it adjusts device's links, so that the link that applied at receivedAt
// applies at now.
func (state *State) clampFutureArrivalTime(device string, receivedAt, now vitals.Time) vitals.Time {
	if receivedAt <= now.Add(watermark.MaxHubClockSkew) {
		return receivedAt
	}
	if d := state.getOrCreateDevice(device); d.findLinkAt(receivedAt) != d.findLinkAt(now) {
		state.adjustLinkTimesForClockStep(device, state.newClockStepWithLinkTimes(alerts.ClockStep{OldClockTime: receivedAt, NewClockTime: now}, device))
		var ids []string
		for _, l := range d.links {
			ids = append(ids, l.patient.identity.ID)
		}
		state.refreshPatients(ids, now)
	}
	return now
}

// clampFutureReadingTimes limits r.Received with clampFutureArrivalTime. If that moves r.Received
// and r.Time is later than now, r.Time moves back by the same amount.
func (state *State) clampFutureReadingTimes(r *vitals.Reading, now vitals.Time) {
	received := state.clampFutureArrivalTime(r.Device, r.ReceivedAt, now)
	if received != r.ReceivedAt && r.Time > now {
		r.Time -= r.ReceivedAt - received
	}
	r.ReceivedAt = received
}
