package state

import (
	"maps"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A BackfillJob is a period of one device whose stored readings must be evaluated against the alert
// rules.
type BackfillJob struct {
	alerts.BackfillRange
	PatientID string // "" if the device has no link
}

// GetEarliestArrivalTime returns the earliest time at which a reading of b can have reached a hub.
func (b BackfillJob) GetEarliestArrivalTime() vitals.Time { return max(b.MinHubReceiptTime, b.From) }

// IncludesArrivalTime reports whether b covers a reading that reached a hub at receivedAt.
func (b BackfillJob) IncludesArrivalTime(receivedAt vitals.Time) bool {
	return b.GetEarliestArrivalTime() <= receivedAt && receivedAt <= b.DiscoveredAt
}

// DrainPatientIDsToRestore returns the ids of the patients who, since it was last called, may have
// gained values that are only in the history.
func (state *State) DrainPatientIDsToRestore() []string {
	ids := state.patientIDsToRestore
	state.patientIDsToRestore = nil
	return ids
}

// ListLinkedPeriods returns the device and period of each link of patientID, or nil if that patient
// is not admitted.
func (state *State) ListLinkedPeriods(patientID string) (periods []vitals.DevicePeriod) {
	if p := state.admittedPatientsByID[patientID]; p != nil {
		for _, l := range p.links {
			periods = append(periods, vitals.DevicePeriod{Device: l.device.id, From: l.span.From, To: l.span.To})
		}
	}
	return periods
}

// ListLinkChangeBackfills returns the pending backfills of the admitted patient patientID that
// result from backdated or corrected links, and not from lost input.
func (state *State) ListLinkChangeBackfills(patientID string) (backfills []BackfillJob) {
	if p := state.admittedPatientsByID[patientID]; p != nil {
		for _, r := range p.alertState.BackfillRanges {
			if r.MinHubReceiptTime == 0 {
				backfills = append(backfills, BackfillJob{BackfillRange: r, PatientID: patientID})
			}
		}
	}
	return backfills
}

// CollectDueBackfills returns the backfills whose readings the writers have stored, according to
// writerWatermark. If the watermark has passed a period of lost input and input is current again,
// it first converts that period into per-patient backfills, which follow a patient through a merge.
func (state *State) CollectDueBackfills(writerWatermark, now vitals.Time) (due []BackfillJob) {
	if gap, isStored := state.Watermark.CloseInputGapIfStored(writerWatermark, now); isStored {
		for _, p := range state.admittedPatientsByID {
			p.alertState.AddInputGapBackfills(gap, now)
			state.markPatientChanged(p)
		}
		state.addOrphanedDeviceBackfills(gap, now)
		state.unassignedBackfills.addInputGap(gap, now)
	}
	for _, o := range state.orphanedDevices {
		for _, r := range o.alertState.BackfillRanges {
			if !o.isPendingRemoval {
				due = append(due, BackfillJob{BackfillRange: r})
			}
		}
	}
	for id, p := range state.admittedPatientsByID {
		for _, r := range p.alertState.BackfillRanges {
			if r.MinHubReceiptTime != 0 || writerWatermark >= r.DiscoveredAt {
				due = append(due, BackfillJob{BackfillRange: r, PatientID: id})
			}
		}
	}
	return due
}

// addOrphanedDeviceBackfills adds a backfill range to each orphaned device, for the part of
// inputGap, a period of lost input, in which the device had no link.
func (state *State) addOrphanedDeviceBackfills(inputGap vitals.Span, now vitals.Time) {
	for _, record := range state.Census.OrphanedDevices.All() {
		from := state.getClockAdjustedLinkTime(record.DeviceID, record.OrphanedSince)
		if o := state.findOrphanedDevice(record.DeviceID); o != nil && from < inputGap.To {
			period := vitals.DevicePeriod{Device: record.DeviceID, From: from, To: inputGap.To}
			o.alertState.BackfillRanges = append(o.alertState.BackfillRanges, alerts.BackfillRange{DevicePeriod: period, DiscoveredAt: now, MinHubReceiptTime: inputGap.From})
			o.isUnsaved = true
		}
	}
}

// EvaluateStoredOrphanReading applies the high-priority limits to r, a stored reading that the
// backfill b found for a device with no link.
func (state *State) EvaluateStoredOrphanReading(b BackfillJob, r *vitals.Reading, now vitals.Time) {
	d := state.getOrCreateDevice(r.Device)
	if !state.shouldEvaluateStoredUnlinkedMessage(d, r.ReceivedAt, now) || state.isUnassignedBacklogReading(d, r) {
		return
	}
	r = state.SelectEffectiveStoredValues(r)
	state.recordReadingUsage(d, r)
	state.evaluateUnlinkedReading(r, d.findLinkAt(r.AttributionTime()) != nil, b.DiscoveredAt, now)
}

// EvaluateStoredRejects applies the alert rules to the values in rejects that were rejected only
// for their timestamp. rejects are stored messages that arrived during the backfill b.
func (state *State) EvaluateStoredRejects(b BackfillJob, rejects []vitals.Reject, now vitals.Time) {
	for i, r := range rejects {
		if b.PatientID == "" {
			if d := state.getOrCreateDevice(r.Device); state.shouldEvaluateStoredUnlinkedMessage(d, r.ReceivedAt, now) {
				state.recordRejectUsage(d, &rejects[i])
				state.evaluateUnlinkedDeviceReject(&rejects[i], b.DiscoveredAt, now)
			}
		} else if l := state.getOrCreateDevice(r.Device).findLinkAt(r.ReceivedAt); l != nil && l.patient == state.admittedPatientsByID[b.PatientID] {
			state.evaluateInvalidTimeValues(l, &rejects[i], b.DiscoveredAt, now)
		}
	}
}

// CompleteBackfill removes b from the pending backfill ranges of its patient or orphaned device,
// once b's readings have been evaluated.
func (state *State) CompleteBackfill(b BackfillJob) {
	if p := state.admittedPatientsByID[b.PatientID]; p != nil {
		p.alertState.CompleteBackfill(b.BackfillRange)
		state.markPatientChanged(p)
	} else if o := state.findOrphanedDevice(b.Device); o != nil && b.PatientID == "" {
		o.alertState.CompleteBackfill(b.BackfillRange)
		state.markOrphanedDeviceChanged(o)
	}
}

// A BackfillEvaluator reduces the stored readings of a patient's BackfillJob to their breaches and
// latest values. Its methods do not use the State, so they need no lock.
type BackfillEvaluator struct {
	// KnownClockLag is the largest clock lag among the patient's alerts for the device.
	KnownClockLag time.Duration

	backfill               BackfillJob
	dependencies           Dependencies
	policy                 alerts.Policy
	replayEvaluator        alerts.ReplayEvaluator
	alreadyAlertedSpans    alerts.StayAlertState // holds only AlertedSpans
	lagDetector            alerts.ClockLagDetector
	latestReadingByMeasure map[string]vitals.Reading
}

// NewBackfillEvaluator returns an evaluator with the current policy of b's patient.
func (state *State) NewBackfillEvaluator(b BackfillJob) *BackfillEvaluator {
	e := &BackfillEvaluator{backfill: b, dependencies: state.Dependencies, latestReadingByMeasure: map[string]vitals.Reading{}}
	if p := state.admittedPatientsByID[b.PatientID]; p != nil {
		e.policy = p.alertPolicy
		e.KnownClockLag = p.alertState.GetMaxClockLag(b.Device)
		e.AddAlertedSpans(p.alertState.AlertedSpans)
	}
	return e
}

// AddAlertedSpans makes e ignore the breaches within spans, which have already raised alerts.
func (e *BackfillEvaluator) AddAlertedSpans(spans []alerts.AlertedSpan) {
	e.alreadyAlertedSpans.AlertedSpans = append(e.alreadyAlertedSpans.AlertedSpans, spans...)
}

// AddStoredReading evaluates r, the device's next stored reading, which the caller has passed
// through SelectEffectiveStoredValues. A reading that arrived outside the backfill's period only
// updates the device's clock lag.
func (e *BackfillEvaluator) AddStoredReading(r *vitals.Reading) {
	var lag time.Duration
	if !r.IsHubTimestamped {
		lag = e.lagDetector.UpdateLag(r.Time, r.ReceivedAt)
	}
	if !e.backfill.IncludesArrivalTime(r.ReceivedAt) {
		return
	}
	span := e.backfill.Span()
	for _, v := range r.Values {
		if span.Contains(r.AttributionTime()) {
			e.latestReadingByMeasure[v.Measure] = *r
		}
		o := e.dependencies.buildReadingObservation(r, v, lag)
		e.replayEvaluator.Limits = e.policy.GetLimitsAt(o.MeasuredAt)
		if span.Contains(o.MeasuredAt) && !e.alreadyAlertedSpans.HasAlreadyAlertedOn(o, e.replayEvaluator.Limits) {
			e.replayEvaluator.Observe(o)
		}
	}
}

// ApplyBackfillResults puts the latest values that e found on the patient's tile, and applies the
// alert rules to the breaches that e found. It is idempotent, and does nothing if the patient is no
// longer admitted.
func (state *State) ApplyBackfillResults(e *BackfillEvaluator, now vitals.Time) {
	p := state.admittedPatientsByID[e.backfill.PatientID]
	if p == nil {
		return
	}
	state.RestorePatientReadings(p.identity.ID, slices.Collect(maps.Values(e.latestReadingByMeasure)), now)
	for _, o := range e.replayEvaluator.FinishReplay(e.backfill.To) {
		o.ReceivedAt = e.backfill.DiscoveredAt
		if p.wasLinkedToDeviceAt(o.DeviceID, o.MeasuredAt) { // the link may have been corrected since
			state.evaluateObservation(p, o, now)
		}
	}
	state.markPatientChanged(p)
}
