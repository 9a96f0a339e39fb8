package limitreplay

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// warmUpDuration is how much history before a visit is evaluated and not counted, so that a
	// breach that was already in progress is not taken for a new one.
	warmUpDuration = time.Hour
	// minReorderBatchSize is the fewest readings that are sorted by arrival time at once.
	minReorderBatchSize = 1024
)

// A visitOutcome holds the alerts of one visit under each setting, including those of the warm-up.
type visitOutcome struct {
	current, proposed []alerts.SimulatedAlert
	readingCount      int
}

// getEvaluatedSpan returns v.span and its warm-up, which stops at the patient's previous discharge.
func (v visit) getEvaluatedSpan() vitals.Span {
	span := vitals.Span{From: v.span.From.Add(-warmUpDuration), To: v.span.To}
	if v.stayIndex > 0 {
		span.From = max(span.From, min(v.patient.Stays[v.stayIndex-1].DischargedAt, v.span.From))
	}
	return span
}

func (r *Replay) simulateVisit(ctx context.Context, v visit) (visitOutcome, error) {
	span := v.getEvaluatedSpan()
	config, err := r.loadSimulationConfig(ctx, v, span)
	if err != nil {
		return visitOutcome{}, err
	}
	currentPolicies, proposedPolicies, err := r.service.Alerts.LoadPolicyTimelines(ctx, r.proposal, v.patient, v.stayIndex)
	if err != nil {
		return visitOutcome{}, err
	}
	config.Policies = currentPolicies
	current := alerts.NewSimulation(config)
	config.Policies = proposedPolicies
	proposed := alerts.NewSimulation(config)

	var sources []history.DeviceSpan
	for _, link := range config.DeviceLinks {
		sources = append(sources, history.DeviceSpan{Device: link.Device, Span: link.Span().Intersect(span)})
	}
	var outcome visitOutcome
	var clocks deviceClocks
	reportedUntil := v.span.From
	var buffer reorderBuffer
	evaluateUntil := func(arrivalCutoff vitals.Time) {
		buffer.releaseReadings(min(arrivalCutoff, span.To), func(reading *vitals.Reading) {
			clockLag := clocks.updateLag(reading)
			current.ObserveReading(reading, clockLag)
			proposed.ObserveReading(reading, clockLag)
			if reading.ReceivedAt >= v.span.From {
				outcome.readingCount++
			}
		})
		completedUntil := max(reportedUntil, min(arrivalCutoff, span.To))
		r.completedMillis.Add(int64(completedUntil - reportedUntil))
		reportedUntil = completedUntil
	}
	err = r.service.History.ForEachHour(ctx, sources, func(hour vitals.Span, readings []vitals.Reading) error {
		buffer.readings = append(buffer.readings, readings...)
		if buffer.isFull() {
			evaluateUntil(hour.To.Add(-vitals.MaxDeviceClockLead)) // no reading of a later hour arrived earlier
		}
		buffer.cloneValuesOfHour(hour) // the history reuses them for the next hour
		return ctx.Err()
	})
	if err != nil {
		return visitOutcome{}, err
	}
	evaluateUntil(span.To)
	outcome.current = current.FinishSimulation(span.To)
	outcome.proposed = proposed.FinishSimulation(span.To)
	return outcome, nil
}

// loadSimulationConfig returns the configuration of v's simulations, apart from its Policies.
func (r *Replay) loadSimulationConfig(ctx context.Context, v visit, span vitals.Span) (alerts.SimulationConfig, error) {
	config := alerts.SimulationConfig{GetReportingInterval: func(deviceID, measure string) time.Duration {
		if observations.IsManualDevice(deviceID) {
			return 0
		}
		return r.service.GetReportingInterval(deviceID, measure)
	}}
	links, err := r.service.Wards.ListPatientLinks(ctx, v.patient.ID, span)
	if err != nil {
		return config, err
	}
	for _, link := range links {
		config.DeviceLinks = append(config.DeviceLinks, vitals.NewDevicePeriod(link.DeviceID, link.Span()))
	}
	for _, patientID := range v.patient.ListOwnAndMergedIDs() {
		recorded, err := r.service.Alerts.ListPhysiologicalByPatient(ctx, patientID, span)
		if err != nil {
			return config, err
		}
		config.RecordedAlerts = append(config.RecordedAlerts, recorded...)
	}
	return config, nil
}

// A reorderBuffer restores the order in which readings arrived, which decides whether a breach was
// live or late.
type reorderBuffer struct {
	readings      []vitals.Reading
	retainedCount int // the readings that the last release left in the buffer
}

// isFull reports whether a release is due. The threshold grows with a backlog that is being
// retained, so that the backlog is not sorted again for every batch.
func (b *reorderBuffer) isFull() bool {
	return len(b.readings) >= max(minReorderBatchSize, 2*b.retainedCount)
}

// releaseReadings removes the readings that arrived before cutoff, and passes them to process in
// order of arrival.
func (b *reorderBuffer) releaseReadings(cutoff vitals.Time, process func(*vitals.Reading)) {
	for i := 1; i < len(b.readings); i++ {
		if compareByArrival(&b.readings[i], &b.readings[i-1]) < 0 {
			slices.SortStableFunc(b.readings, func(x, y vitals.Reading) int { return compareByArrival(&x, &y) })
			break
		}
	}
	releasedCount := 0
	for releasedCount < len(b.readings) && b.readings[releasedCount].ReceivedAt < cutoff {
		process(&b.readings[releasedCount])
		releasedCount++
	}
	b.retainedCount = copy(b.readings, b.readings[releasedCount:])
	b.readings = b.readings[:b.retainedCount]
}

// cloneValuesOfHour gives the retained readings that were measured within hour their own Values.
func (b *reorderBuffer) cloneValuesOfHour(hour vitals.Span) {
	for i := range b.readings {
		if r := &b.readings[i]; hour.Contains(r.Time) {
			r.Values = slices.Clone(r.Values)
		}
	}
}

func compareByArrival(a, b *vitals.Reading) int {
	return cmp.Or(cmp.Compare(a.ReceivedAt, b.ReceivedAt), cmp.Compare(a.Time, b.Time))
}

// deviceClocks detects which of a patient's devices have a slow clock.
type deviceClocks []deviceClock

type deviceClock struct {
	deviceID    string
	lagDetector alerts.ClockLagDetector
}

// updateLag records the timestamps of r, and returns how far its device's clock is behind, or 0.
func (c *deviceClocks) updateLag(r *vitals.Reading) time.Duration {
	if r.IsHubTimestamped {
		return 0
	}
	for i := range *c {
		if clock := &(*c)[i]; clock.deviceID == r.Device {
			return clock.lagDetector.UpdateLag(r.Time, r.ReceivedAt)
		}
	}
	*c = append(*c, deviceClock{deviceID: r.Device})
	return c.updateLag(r)
}
