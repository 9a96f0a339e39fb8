package state

import (
	"cmp"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// minDeviceIdleDuration is how long a device must send no number before any number, even 0,
	// starts a new usage period.
	minDeviceIdleDuration = 15 * time.Minute
	// minSensorDetachDuration is the shortest time in which a device is assumed to be moved from one
	// patient to another.
	minSensorDetachDuration = 30 * time.Second
)

// A deviceUsagePeriod holds the arrival times that show when a device may last have been attached
// to a different patient.
type deviceUsagePeriod struct {
	StartedAt             vitals.Time `json:"started_at"`
	LastNumberReceivedAt  vitals.Time `json:"last_number_at"`
	LastNonZeroReceivedAt vitals.Time `json:"last_non_zero_at"`
}

// recordReadingUsage calls recordNumberArrival for each usable value and each bound, such as
// "<30", of r. It must be called before r's values are added to d's series.
func (state *State) recordReadingUsage(d *deviceState, r *vitals.Reading) {
	for _, v := range r.Values {
		if v.IsUsable() {
			state.recordNumberArrival(d, v.Measure, v.Number, r.Values, r.ReceivedAt)
		} else if comparator, number := r.FindOffScaleBound(v); comparator != "" {
			state.recordNumberArrival(d, v.Measure, number, r.Values, r.ReceivedAt)
		}
	}
}

// recordRejectUsage calls recordNumberArrival for each value of the rejected message r that can
// raise an alert.
func (state *State) recordRejectUsage(d *deviceState, r *vitals.Reject) {
	for _, v := range r.InvalidTimeValues {
		state.recordNumberArrival(d, v.Measure, v.Number, r.InvalidTimeValues, r.ReceivedAt)
	}
	for _, bound := range r.OffScaleValues {
		state.recordNumberArrival(d, bound.MeasureName, bound.Number, r.InvalidTimeValues, r.ReceivedAt)
	}
}

// recordNumberArrival updates d's usage period with a number of measure that arrived at receivedAt
// in a message with messageValues. A new usage period ends d's dismissal.
func (state *State) recordNumberArrival(d *deviceState, measure string, number float64, messageValues []vitals.Value, receivedAt vitals.Time) {
	usage := &d.usagePeriod
	startsPeriod := receivedAt >= usage.LastNumberReceivedAt.Add(minDeviceIdleDuration)
	usage.LastNumberReceivedAt = max(usage.LastNumberReceivedAt, receivedAt)
	if number != 0 { // a bedside monitor at an empty bed may send zeros
		startsPeriod = startsPeriod || state.mayHaveBeenReattached(d, measure, messageValues, receivedAt)
		usage.LastNonZeroReceivedAt = max(usage.LastNonZeroReceivedAt, receivedAt)
	}
	if startsPeriod {
		usage.StartedAt = receivedAt
	}
	if d.dismissal == nil {
		return
	}
	state.devicesWithUnsavedDismissal[d] = struct{}{} // the journal entry includes the usage period
	if startsPeriod && receivedAt >= d.dismissal.DismissedAt {
		d.dismissal = nil
	}
}

// mayHaveBeenReattached reports whether a non-zero number of measure that arrives at receivedAt
// follows an interruption in which d could have been moved. That is minSensorDetachDuration with no
// non-zero number, unless d has merely been waiting to send its next periodic value.
func (state *State) mayHaveBeenReattached(d *deviceState, measure string, messageValues []vitals.Value, receivedAt vitals.Time) bool {
	interruptedAt := d.usagePeriod.LastNonZeroReceivedAt
	if receivedAt < interruptedAt.Add(minSensorDetachDuration) {
		return false
	}
	if x := d.findSeries(measure); x != nil {
		if previous := x.samples[len(x.samples)-1].getDisplayedNumber(); previous == nil || *previous == 0 {
			return true
		}
	}
	interval := cmp.Or(state.getShortestReportingInterval(d), state.getExpectedInterval(d.id, measure))
	for _, v := range messageValues { // d has no series after a takeover
		interval = cmp.Or(interval, state.getExpectedInterval(d.id, v.Measure))
	}
	return interval == 0 || receivedAt >= min(alerts.GetStaleTime(interruptedAt, interval), interruptedAt.Add(minDeviceIdleDuration))
}
