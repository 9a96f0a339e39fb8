package state

import (
	"slices"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A clockAdjustedOpenLink is a link that was open when a backward clock step put its stored start
// time in the future. Ending the link before that time deletes it from the store, or reassigns the
// whole link to the next patient. The monitor then keeps the period in which the link applied, so
// that the period's values and alerts stay with the original patient.
type clockAdjustedOpenLink struct {
	AdjustedLink    ward.Link   `json:"link"` // From is the adjusted start, and To is 0 while the census has the link
	StoredStartTime vitals.Time `json:"stored_from"`
}

// recordClockAdjustedOpenLinks records each open link of device whose start time is in the future
// after step, and clamps the times of the recorded links that have since ended. Call it after
// adjustLinkTimesForClockStep has applied step.
func (state *State) recordClockAdjustedOpenLinks(device string, step clockStepWithLinkTimes) {
	for i := range state.clockStepHistory.AdjustedOpenLinks {
		if l := &state.clockStepHistory.AdjustedOpenLinks[i].AdjustedLink; l.DeviceID == device && l.EndTime != 0 {
			l.StartTime = step.clampToTimeAfterStep(l.StartTime)
			l.EndTime = step.clampToTimeAfterStep(l.EndTime)
		}
	}
	for _, l := range state.Census.ListDeviceLinks(device) {
		if l.EndTime != 0 || !step.IsRepeatedTime(l.StartTime) {
			continue
		}
		state.clockStepHistory.AdjustedOpenLinks = slices.DeleteFunc(state.clockStepHistory.AdjustedOpenLinks, func(m clockAdjustedOpenLink) bool { return m.AdjustedLink.ID == l.ID })
		moved := clockAdjustedOpenLink{AdjustedLink: l, StoredStartTime: l.StartTime}
		moved.AdjustedLink.StartTime = state.getClockAdjustedSpan(l).From
		state.clockStepHistory.AdjustedOpenLinks = append(state.clockStepHistory.AdjustedOpenLinks, moved)
	}
}

// updateClockAdjustedOpenLinks ends, at now, each clockAdjustedOpenLink that the census no longer
// has. It deletes the ended records that have expired, and the open records whose stored start time
// has been reached.
func (state *State) updateClockAdjustedOpenLinks(now vitals.Time) {
	var kept, successors []clockAdjustedOpenLink
	for _, m := range state.clockStepHistory.AdjustedOpenLinks {
		stored, exists := state.Census.RecentLinks.Get(m.AdjustedLink.ID)
		switch {
		case m.AdjustedLink.EndTime != 0 && now >= m.AdjustedLink.EndTime.Add(ward.EndedLinkRetention), m.AdjustedLink.EndTime == 0 && now >= m.StoredStartTime:
			continue
		case m.AdjustedLink.EndTime != 0:
		case exists:
			m.AdjustedLink.PatientID = stored.PatientID // a merge changes the patient
		default:
			m.AdjustedLink.EndTime = max(now, m.AdjustedLink.StartTime+1)
			for _, l := range state.Census.ListDeviceLinks(m.AdjustedLink.DeviceID) {
				if l.EndTime == 0 && l.StartTime == m.StoredStartTime {
					l.StartTime = m.AdjustedLink.EndTime
					successors = append(successors, clockAdjustedOpenLink{AdjustedLink: l, StoredStartTime: m.StoredStartTime})
				}
			}
			state.clockStepHistory.isUnsaved = true
		}
		kept = append(kept, m)
	}
	state.clockStepHistory.AdjustedOpenLinks = slices.Concat(kept, successors)
}

// excludeInheritedLinkPeriods returns linkSpan, the span of the link l, without the period of any
// ended clockAdjustedOpenLink that has the same device and stored start time as l.
func (state *State) excludeInheritedLinkPeriods(l ward.Link, linkSpan vitals.Span) vitals.Span {
	for _, m := range state.clockStepHistory.AdjustedOpenLinks {
		if m.AdjustedLink.DeviceID == l.DeviceID && m.StoredStartTime == l.StartTime {
			linkSpan.From = max(linkSpan.From, m.AdjustedLink.EndTime)
		}
	}
	return linkSpan
}

// listPatientLinks returns the links that the census has for the patient record, and those parts of
// the patient's ended clockAdjustedOpenLink periods that no stored link covers.
func (state *State) listPatientLinks(record ward.Patient) []ward.Link {
	links := slices.Clip(state.Census.ListPatientLinks(record.ID))
	for _, m := range state.clockStepHistory.AdjustedOpenLinks {
		if m.AdjustedLink.EndTime == 0 || !slices.Contains(record.ListOwnAndMergedIDs(), m.AdjustedLink.PatientID) {
			continue
		}
		for _, other := range state.Census.ListDeviceLinks(m.AdjustedLink.DeviceID) {
			for _, span := range state.listClockAdjustedSpans(other) {
				if span.Overlaps(m.AdjustedLink.Span()) {
					m.AdjustedLink.EndTime = max(span.From, m.AdjustedLink.StartTime)
				}
			}
		}
		links = append(links, m.AdjustedLink)
	}
	return links
}
