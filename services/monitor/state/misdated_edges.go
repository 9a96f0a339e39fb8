package state

import (
	"time"

	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxMisdatedLinkReportAge is how long after its stored time a misdated link start or end is still
// reported.
const maxMisdatedLinkReportAge = time.Hour

// A MisdatedLinkBoundary is a link's start or end time that a backward step of the server's clock
// has put in the future. During ambiguousSpan, the history and the board attribute the device's
// readings to different patients.
type MisdatedLinkBoundary struct {
	link          ward.Link
	isLinkStart   bool
	ambiguousSpan vitals.Span // To is the link's stored start or end time
	nextPatientID string      // for an end, the patient linked next before the step, or ""
}

// ListMisdatedLinkBoundaries returns the link starts and ends that the last backward clock step put
// in the future.
func (state *State) ListMisdatedLinkBoundaries(now vitals.Time) (boundaries []MisdatedLinkBoundary) {
	step := state.clockStepHistory.LastStep
	if now >= step.OldClockTime.Add(maxMisdatedLinkReportAge) {
		return nil
	}
	for device := range state.clockStepHistory.AdjustedLinkTimes {
		links := state.Census.ListDeviceLinks(device)
		for _, l := range links {
			start := MisdatedLinkBoundary{link: l, isLinkStart: true, ambiguousSpan: vitals.Span{From: state.getClockAdjustedLinkTime(device, l.StartTime), To: l.StartTime}}
			end := MisdatedLinkBoundary{link: l, ambiguousSpan: vitals.Span{From: max(l.StartTime, state.getClockAdjustedLinkTime(device, l.EndTime)), To: l.EndTime}}
			nextFrom := step.OldClockTime + 1
			for _, other := range links {
				if other.StartTime < l.StartTime {
					start.ambiguousSpan.From = max(start.ambiguousSpan.From, other.Span().To)
				} else if other.StartTime > l.StartTime && other.StartTime < nextFrom {
					nextFrom = other.StartTime
					end.nextPatientID = other.PatientID
				}
			}
			if step.IsRepeatedTime(l.StartTime) && l.EndTime == 0 && !start.ambiguousSpan.IsEmpty() {
				boundaries = append(boundaries, start)
			}
			if step.IsRepeatedTime(l.EndTime) && !end.ambiguousSpan.IsEmpty() && end.nextPatientID != l.PatientID && !observations.IsManualDevice(device) {
				boundaries = append(boundaries, end)
			}
		}
	}
	return boundaries
}

// BuildReadingHold returns a hold on the readings in e.ambiguousSpan, which the history attributes
// to the patient whose link has ended. It returns false if e is the start of a link.
func (e MisdatedLinkBoundary) BuildReadingHold() (hold.Hold, bool) {
	return hold.NewClockRollbackHold(e.link.DeviceID, e.link.PatientID, e.nextPatientID, e.ambiguousSpan), !e.isLinkStart
}

// RaiseMisdatedLinkAlerts raises an PatientUncertain alert for the linked patient and the next
// patient of boundary, if they are admitted. It changes no link: the history cannot distinguish a
// reading from before the clock step from one after it, so only a person can attribute the
// readings.
func (state *State) RaiseMisdatedLinkAlerts(boundary MisdatedLinkBoundary, now vitals.Time) {
	for _, id := range []string{boundary.link.PatientID, boundary.nextPatientID} {
		if p := state.admittedPatientsByID[id]; p != nil {
			p.alertState.ReportRepeatedClockPeriod(vitals.DevicePeriod{Device: boundary.link.DeviceID, From: boundary.ambiguousSpan.From, To: boundary.ambiguousSpan.To}, now)
			state.markPatientChanged(p)
		}
	}
}
