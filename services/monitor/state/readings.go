package state

import (
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/watermark"
)

const maxPatientSparklinesPerEventBatch = 8

// ProcessEnvelope applies the entries, readings, rejects and hub tick of e, a message from the
// monitor queue. writerWatermark is the time before which the writers have stored everything that
// was sent.
func (state *State) ProcessEnvelope(e envelope.Envelope, writerWatermark, now vitals.Time) {
	if e.BridgeID != "" {
		state.Watermark.CheckBridgeSequenceForGap(e, now)
	}
	state.applyAmendmentAndHoldEntries(e.Entries, now)
	for i := range e.Readings {
		state.processReading(&e.Readings[i], e.IsReplayed, now)
	}
	state.processDeviceReportEntries(e.Entries, now)
	for i := range e.Rejects {
		state.processReject(&e.Rejects[i], now)
	}
	if e.HeartbeatTickTime != 0 {
		state.Watermark.RecordHubTick(e.HeartbeatTickTime, now)
		state.queueHeartbeats(writerWatermark, now)
	}
}

// processReading applies r, a reading from the queue, to its device and patient, and evaluates the
// alert rules. isReplayed is true if r comes from a rejected message that was later replayed.
func (state *State) processReading(r *vitals.Reading, isReplayed bool, now vitals.Time) {
	r.RenameArterialPressures()
	r = state.omitSupersededValues(r)
	state.clampFutureReadingTimes(r, now)
	r = state.selectEffectiveValues(r)
	d := state.getOrCreateDevice(r.Device)
	owner, arrivalLink := d.findLinkAt(r.AttributionTime()), d.findLinkAt(r.ReceivedAt)
	isResent := d.isResentReading(r)
	if !isResent {
		state.recordReadingArrival(d, arrivalLink, r, isReplayed, now)
	}
	if arrivalLink == nil && !isReplayed && state.shouldEvaluateUnlinkedReading(d, r, isResent) {
		state.evaluateUnlinkedReading(r, owner != nil, r.ReceivedAt, now)
	}
	d.frozenValueDetector.lastReadingTimestamp = r.Time
	if !r.IsHubTimestamped && !isReplayed && r.ReceivedAt <= r.Time.Add(alerts.MaxOnTimeArrivalDelay) {
		d.clockLastCorrectAt = r.ReceivedAt
	}

	var clockLag time.Duration
	if arrivalLink != nil && !isReplayed {
		clockLag = state.updateClockLag(arrivalLink, r, now)
	} else if !isReplayed {
		state.checkUnlinkedDeviceClock(d, r, now)
	}
	if owner == nil {
		for _, v := range r.Values {
			d.addSample(v.Measure, newSample(r, v))
		}
	} else {
		state.applyReadingToPatient(owner, r, clockLag == 0, isReplayed, now)
	}
	if clockLag != 0 {
		state.evaluateSlowClockReading(arrivalLink, r, clockLag, now)
	}
}

// applyReadingToPatient adds the values of r to the patient of the link l, and queues a reading
// event for the ward's board. If shouldEvaluate is true, it also applies the alert rules to the
// values.
func (state *State) applyReadingToPatient(l *deviceLink, r *vitals.Reading, shouldEvaluate, isReplayed bool, now vitals.Time) {
	p := l.patient
	state.markPatientChanged(p)
	b := state.Boards.FindBoard(p.alertState.WardID)
	var latest map[string]monitorapi.TileValue
	if b != nil {
		latest = make(map[string]monitorapi.TileValue, len(r.Values))
	}
	hasOwnedValue := false
	for _, v := range r.Values {
		s, isDuplicate := l.device.addSample(v.Measure, newSample(r, v))
		if !l.span.Contains(s.attributionTime) {
			continue // resent by a fast clock, and first attributed to the previous patient
		}
		hasOwnedValue = true
		n := deviceSample{sample: s, measure: v.Measure, device: l.device}
		current := p.findLatestSample(v.Measure)
		hasSparklineChanged := current == nil || current.getUnixMinute() != s.getUnixMinute()
		if replaced := state.updateLatestSample(p, n, isDuplicate); b != nil && (replaced || !isDuplicate) {
			latest[v.Measure] = state.buildTileValue(p, p.findLatestSample(v.Measure), (hasSparklineChanged || !replaced) && p.tryAddSparklineToEventBatch())
		}
		if shouldEvaluate {
			o := state.buildSampleObservation(&n).WithComparator(r)
			if isReplayed && p.alertState.HasAlreadyAlertedOn(o, p.alertPolicy.GetLimitsAt(o.MeasuredAt)) {
				continue
			}
			if isReplayed {
				o.ReceivedAt = now
			}
			state.evaluateObservation(p, o, now)
		}
	}
	if b != nil && hasOwnedValue {
		b.QueueEvent(monitorapi.ReadingEventName, monitorapi.ReadingUpdate{View: r.ToAPIView(), PatientID: p.identity.ID, LatestValues: latest})
	}
}

// tryAddSparklineToEventBatch counts one sparkline of p in the current event batch, and reports
// whether a reading event may include it. Beyond maxPatientSparklinesPerEventBatch, as in a
// backlog, the whole tile is sent once instead, which is cheaper.
func (p *patientState) tryAddSparklineToEventBatch() bool {
	p.eventBatchSparklineCount++
	p.needsRedraw = p.needsRedraw || p.eventBatchSparklineCount > maxPatientSparklinesPerEventBatch
	return !p.needsRedraw
}

func (state *State) buildSampleObservation(n *deviceSample) alerts.Observation {
	return alerts.Observation{
		Value: n.toValue(n.measure), DeviceID: n.device.id, MeasuredAt: n.attributionTime, ReceivedAt: n.getReceivedTime(), ReportingInterval: state.getSampleReportingInterval(n),
		HasOtherSensors: n.hasValuesFromOtherSensors,
	}
}

// evaluateObservation applies the alert rules to the observation o of the patient p. o may be older
// than p's latest value of that measure.
func (state *State) evaluateObservation(p *patientState, o alerts.Observation, now vitals.Time) {
	if state.isObservationSuperseded(o) || state.isNullFromUnusedSensor(p, o) {
		return
	}
	current := p.findLatestSample(o.Measure)
	var latest alerts.LatestValue
	if current != nil {
		latest = alerts.LatestValue{MeasuredAt: current.attributionTime, IsFromOtherDevice: current.device.id != o.DeviceID}
	}
	if latest.IsFromOtherDevice {
		latest.IsUsable = current.getDisplayedNumber() != nil
		latest.IsObservingDeviceLinked = p.isLinkedToDevice(o.DeviceID)
		if last, ok := p.findLastSampleFromDevice(state.getOrCreateDevice(o.DeviceID), o.Measure); ok {
			latest.ObservingDeviceMeasuredAt = last.attributionTime
		}
	}
	o = o.WithPrecedence(latest, now)
	p.alertState.Observe(o, p.alertPolicy.GetLimitsAt(o.MeasuredAt), now)
	if o.HasNewerValue {
		state.reevaluateSample(p, current, now)
	}
}

// reevaluateSample applies the alert rules to the sample n again, if n is fresh and n's device is
// still linked to the patient p.
func (state *State) reevaluateSample(p *patientState, n *deviceSample, now vitals.Time) {
	if state.isSpotRateSupersededByOtherRate(p, n) || n.isNull && state.isNullFromUnusedSensor(p, state.buildSampleObservation(n)) {
		return
	}
	if o := state.buildSampleObservation(n); now < alerts.GetStaleTime(o.MeasuredAt, o.ReportingInterval) && p.isLinkedToDevice(o.DeviceID) && !p.alertState.HasAlreadyAlertedOn(o, p.alertPolicy.EffectiveLimits) {
		p.alertState.Observe(o, p.alertPolicy.EffectiveLimits, now)
	}
}

// updateClockLag updates the device's clock lag from the timestamps of r, and raises or ends the
// slow-clock alert. l is the device's link when r arrived. It returns how far the device's clock is
// behind, or 0.
func (state *State) updateClockLag(l *deviceLink, r *vitals.Reading, now vitals.Time) time.Duration {
	state.markPatientChanged(l.patient)
	c := l.patient.alertState
	if r.IsHubTimestamped {
		return 0 // the timestamp is the hub's, not the device's
	}
	if l.device.isTimestampReused(r) {
		l.device.lagDetector.RecordReusedTimestamp(r.Time)
	}
	clockLag := l.device.lagDetector.UpdateLag(r.Time, r.ReceivedAt)
	if clockLag != 0 {
		c.ReportSlowClock(r.Device, clockLag, now)
	} else if r.ReceivedAt <= r.Time.Add(alerts.MaxOnTimeArrivalDelay) {
		c.ReportCorrectClock(r.Device, now)
	}
	return clockLag
}

// isTimestampReused reports whether r has a new value for a timestamp for which d reported another
// value over a minute earlier.
func (d *deviceState) isTimestampReused(r *vitals.Reading) bool {
	return r.ReceivedAt > r.Time.Add(alerts.MaxOnTimeArrivalDelay) && slices.ContainsFunc(r.Values, func(v vitals.Value) bool {
		x := d.findSeries(v.Measure)
		return x != nil && !slices.ContainsFunc(x.samples, newSample(r, v).isDuplicateOf) && slices.ContainsFunc(x.samples, func(s sample) bool {
			return s.getMeasuredTime() == r.Time && r.ReceivedAt > s.getReceivedTime().Add(alerts.MaxOnTimeArrivalDelay)
		})
	})
}

// getLagCorrectedTime returns r's measurement time plus clockLag, the amount by which the device's
// clock is slow, but no later than r's arrival time.
func getLagCorrectedTime(r *vitals.Reading, clockLag time.Duration) vitals.Time {
	return min(r.Time.Add(clockLag), r.ReceivedAt)
}

// buildReadingObservation returns v, one of r's values, as an observation whose time is corrected
// for a device clock that is slow by clockLag.
func (s Dependencies) buildReadingObservation(r *vitals.Reading, v vitals.Value, clockLag time.Duration) alerts.Observation {
	return alerts.Observation{
		Value: v, DeviceID: r.Device, MeasuredAt: getLagCorrectedTime(r, clockLag), ReceivedAt: r.ReceivedAt,
		ReportingInterval: s.getExpectedInterval(r.Device, v.Measure), IsTimeUncertain: clockLag != 0, HasOtherSensors: r.HasCandidatesFor(v.Measure),
	}.WithComparator(r)
}

// evaluateSlowClockReading applies the alert rules to r, from a device clock that is slow by
// clockLag, for the patient who was linked to the device at r's corrected time. l is the link to
// try first.
func (state *State) evaluateSlowClockReading(l *deviceLink, r *vitals.Reading, clockLag time.Duration, now vitals.Time) {
	p, at := l.patient, getLagCorrectedTime(r, clockLag)
	if l.span.Contains(at) {
		for _, v := range r.Values {
			state.evaluateObservation(p, state.buildReadingObservation(r, v, clockLag), now)
		}
	} else if earlier := l.device.findLinkAt(at); earlier != nil {
		state.markPatientChanged(earlier.patient)
		state.evaluateSlowClockReading(earlier, r, clockLag, now)
	}
	changedAt := l.span.From
	if p.wasLinkedToDeviceAt(r.Device, r.Time) || !p.alertState.ReportUncertainPatient(r.Device, changedAt, clockLag, now) {
		return
	}
	for _, other := range state.Census.ListDeviceLinks(r.Device) {
		if other.PatientID != p.identity.ID && other.Span().Overlaps(vitals.Span{From: changedAt.Add(-clockLag), To: changedAt}) {
			state.alertPreviouslyLinkedPatient(other, changedAt, clockLag, now)
		}
	}
}

// alertPreviouslyLinkedPatient raises an PatientUncertain alert for the patient of the link l,
// because a slow clock may have dated the next patient's readings within l. If the patient has been
// discharged, the alert goes only into the alert history.
func (state *State) alertPreviouslyLinkedPatient(l ward.Link, linkChangedAt vitals.Time, clockLag time.Duration, now vitals.Time) {
	p, admitted := state.admittedPatientsByID[l.PatientID]
	if !admitted {
		p = &patientState{alertState: &alerts.StayAlertState{PatientID: l.PatientID}}
		defer p.alertState.EndAlertsOnDischarge(now)
	}
	p.alertState.ReportUncertainPatient(l.DeviceID, linkChangedAt, clockLag, now)
	state.markPatientChanged(p)
}

// processReject raises the alerts for a rejected message from the queue, and evaluates any values
// that were rejected only for their timestamp.
func (state *State) processReject(r *vitals.Reject, now vitals.Time) {
	r.ReceivedAt = state.clampFutureArrivalTime(r.Device, r.ReceivedAt, now)
	d := state.getOrCreateDevice(r.Device)
	state.recordRejectUsage(d, r)
	l := d.findLinkAt(r.ReceivedAt)
	if l == nil && observations.IsManualDevice(r.Device) {
		if now < r.ReceivedAt.Add(alerts.MaxOnTimeArrivalDelay) { // its new link may not be in the census yet
			state.deferredRejects = append(state.deferredRejects, *r)
		}
		return
	}
	if l == nil {
		state.evaluateUnlinkedDeviceReject(r, r.ReceivedAt, now)
		return
	}
	if l.span.Contains(now) && state.shouldRaiseMessageRefusedAlert(l.device, r) {
		l.patient.alertState.ReportRefusedMessage(r.Device, r.ReceivedAt, now)
		if len(r.InvalidTimeValues)+len(r.OffScaleValues) > 0 && !r.IsAlertOnly() {
			l.patient.alertState.ReportInvalidTimestamp(r.Device, r.ReceivedAt, now)
		}
	}
	state.evaluateInvalidTimeValues(l, r, r.ReceivedAt, now)
}

// processDeferredRejects calls processReject again for each rejected message that was deferred
// because its manual device had no link in the census yet.
func (state *State) processDeferredRejects(now vitals.Time) {
	deferred := state.deferredRejects
	state.deferredRejects = nil
	for i := range deferred {
		state.processReject(&deferred[i], now)
	}
}

// restoreReading adds r, a reading from the journal or the history, to the device's and patient's
// samples without applying the alert rules. It returns the patient whose latest values changed, or
// nil.
func (state *State) restoreReading(r *vitals.Reading) (changedPatient *patientState) {
	r = state.SelectEffectiveStoredValues(r)
	d := state.getOrCreateDevice(r.Device)
	d.lastReceivedAt = max(d.lastReceivedAt, r.ReceivedAt)
	for _, v := range r.Values {
		s, _ := d.addSample(v.Measure, newSample(r, v))
		if l := d.findLinkAt(s.attributionTime); l != nil && state.updateLatestSample(l.patient, deviceSample{sample: s, measure: v.Measure, device: d}, true) {
			changedPatient = l.patient
		}
	}
	return changedPatient
}

// RestorePatientReadings adds readings from the history to the patient patientID, and applies the
// alert rules to the patient's latest values if they changed.
func (state *State) RestorePatientReadings(patientID string, readings []vitals.Reading, now vitals.Time) {
	readings = state.clockStepHistory.omitRepeatedPeriodReadings(readings)
	p := state.admittedPatientsByID[patientID]
	if p == nil || len(readings) == 0 {
		return
	}
	state.renameJournalledArterialValues(p, readings, now)
	changed := false
	for i := range readings {
		if readings[i].ReceivedAt > now.Add(watermark.MaxHubClockSkew) {
			continue // stored by a fast clock, and would appear newer than every later arrival
		}
		changed = state.restoreReading(&readings[i]) == p || changed
	}
	if changed {
		state.reevaluateLatestSamples(p, now)
	}
	p.needsRedraw = true
	state.markPatientChanged(p)
}

func (state *State) reevaluateLatestSamples(p *patientState, now vitals.Time) {
	for i := range p.latestSamples {
		state.reevaluateSample(p, &p.latestSamples[i], now)
	}
}
