package state

import (
	"slices"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A clockAdjustedEndedLink is an ended link whose stored end time a backward clock step has put in
// the future. A later change, such as linking the same patient again, can replace the stored end
// time. The period from the adjusted end time to that change then stays excluded from the link.
type clockAdjustedEndedLink struct {
	AdjustedLink ward.Link   `json:"link"` // From and To are adjusted for the clock step
	StoredSpan   vitals.Span `json:"stored"`
	// ExcludedPeriodEndTime is the end of the period, from AdjustedLink.To, that is excluded from
	// the link. It is 0 while the stored link's adjusted end still equals AdjustedLink.To.
	ExcludedPeriodEndTime vitals.Time `json:"excluded_until,omitzero"`
}

// matchesLink reports whether l has the device and the stored start of m.
func (m clockAdjustedEndedLink) matchesLink(l ward.Link) bool {
	return l.DeviceID == m.AdjustedLink.DeviceID && l.StartTime == m.StoredSpan.From
}

// recordClockAdjustedEndedLinks records each ended link of device whose end time is in the future
// after step, and clamps the times recorded for earlier steps. Call it after
// adjustLinkTimesForClockStep has applied step.
func (state *State) recordClockAdjustedEndedLinks(device string, step clockStepWithLinkTimes) {
	state.clockStepHistory.AdjustedEndedLinks = slices.DeleteFunc(state.clockStepHistory.AdjustedEndedLinks, func(m clockAdjustedEndedLink) bool {
		return m.AdjustedLink.DeviceID == device && m.ExcludedPeriodEndTime == 0
	})
	for i := range state.clockStepHistory.AdjustedEndedLinks {
		if m := &state.clockStepHistory.AdjustedEndedLinks[i]; m.AdjustedLink.DeviceID == device {
			m.AdjustedLink.EndTime = step.clampToTimeAfterStep(m.AdjustedLink.EndTime)
			m.ExcludedPeriodEndTime = step.clampToTimeAfterStep(m.ExcludedPeriodEndTime)
		}
	}
	for _, l := range state.Census.ListDeviceLinks(device) {
		if span := state.getClockAdjustedSpan(l); l.EndTime != 0 && span.To < l.EndTime {
			moved := clockAdjustedEndedLink{AdjustedLink: ward.Link{PatientID: l.PatientID, DeviceID: device, StartTime: span.From, EndTime: span.To}, StoredSpan: l.Span()}
			state.clockStepHistory.AdjustedEndedLinks = append(state.clockStepHistory.AdjustedEndedLinks, moved)
		}
	}
}

// updateClockAdjustedEndedLinks sets the excluded period to end at now for each
// clockAdjustedEndedLink whose stored end time has been replaced. It deletes the records that match
// no link in the census.
func (state *State) updateClockAdjustedEndedLinks(now vitals.Time) {
	for i := range state.clockStepHistory.AdjustedEndedLinks {
		m := &state.clockStepHistory.AdjustedEndedLinks[i]
		if m.ExcludedPeriodEndTime != 0 {
			continue
		}
		links := state.Census.ListDeviceLinks(m.AdjustedLink.DeviceID)
		index := slices.IndexFunc(links, func(l ward.Link) bool {
			return m.matchesLink(l) && state.getClockAdjustedSpan(l).To == m.AdjustedLink.EndTime
		})
		if index >= 0 {
			m.AdjustedLink.PatientID = links[index].PatientID // a merge or a correction changes it
			continue
		}
		m.ExcludedPeriodEndTime = min(now, m.StoredSpan.To)
		state.clockStepHistory.isUnsaved = true
		state.retainEndedLinkPeriod(*m, links)
	}
	state.clockStepHistory.AdjustedEndedLinks = slices.DeleteFunc(state.clockStepHistory.AdjustedEndedLinks, func(m clockAdjustedEndedLink) bool {
		return !slices.ContainsFunc(state.Census.ListDeviceLinks(m.AdjustedLink.DeviceID), m.matchesLink)
	})
}

// retainEndedLinkPeriod keeps m.AdjustedLink's period with its patient, as an ended
// clockAdjustedOpenLink. It does so if that patient has a link in storedLinks that covers m's
// stored start time but no longer m's adjusted start time.
func (state *State) retainEndedLinkPeriod(m clockAdjustedEndedLink, storedLinks []ward.Link) {
	for _, l := range storedLinks {
		isStillOwned := l.PatientID == m.AdjustedLink.PatientID && l.Span().Contains(m.StoredSpan.From)
		if isStillOwned && !state.doesAdjustedLinkCover(l, m.AdjustedLink.StartTime) {
			state.clockStepHistory.AdjustedOpenLinks = append(state.clockStepHistory.AdjustedOpenLinks, clockAdjustedOpenLink{AdjustedLink: m.AdjustedLink, StoredStartTime: m.StoredSpan.From})
		}
	}
}

// listClockAdjustedSpans returns the span of the link l, adjusted for clock steps, without the
// periods that a clockAdjustedEndedLink excludes.
func (state *State) listClockAdjustedSpans(l ward.Link) []vitals.Span {
	spans := []vitals.Span{state.getClockAdjustedSpan(l)}
	for _, m := range state.clockStepHistory.AdjustedEndedLinks {
		if !m.matchesLink(l) || m.ExcludedPeriodEndTime == 0 || m.ExcludedPeriodEndTime <= m.AdjustedLink.EndTime {
			continue
		}
		var remaining []vitals.Span
		for _, span := range spans {
			remaining = append(remaining, span.Subtract(vitals.Span{From: m.AdjustedLink.EndTime, To: m.ExcludedPeriodEndTime})...)
		}
		spans = remaining
	}
	return spans
}

// doesAdjustedLinkCover reports whether link l, once adjusted for clock steps, contains t.
func (state *State) doesAdjustedLinkCover(l ward.Link, t vitals.Time) bool {
	return slices.ContainsFunc(state.listClockAdjustedSpans(l), func(span vitals.Span) bool { return span.Contains(t) })
}
