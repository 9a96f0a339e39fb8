package inbound

import (
	"context"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

const (
	// waveformTimeout is how long a message waits for its waveforms to be durable. It is then parked,
	// so that the numbers behind it on the connection keep flowing.
	waveformTimeout = 4 * time.Second

	// patientCheckInterval is the spacing of the times at which a wave's patient is checked. A hold
	// joins times that are up to a minute apart.
	patientCheckInterval = 30 * time.Second
)

// A waveGroupKey identifies the waves of one device under one PID segment.
type waveGroupKey struct {
	patientGroupIndex int
	deviceID          string
}

type waveGroup struct {
	waveGroupKey
	pidSegment er7.Segment
	segments   []waveform.Segment
	names      waveform.NameAllocator
	isOnHold   bool // PID-3 names an admitted patient other than the linked one
}

// addWave adds the samples of w to its device's waveGroup, or adds a reason to park the message.
func (r *parsedORU) addWave(w *wave, s obxTimeAndDeviceNames, scope obrGroupContext) {
	nameIndex := slices.IndexFunc(s.deviceNames, func(name string) bool { return r.deviceAuthorizer.CanPublishFor(r.senderDeviceID, name) })
	if nameIndex < 0 {
		r.addUnauthorizedDeviceReason(s.deviceNames)
		return
	}
	deviceID := s.deviceNames[nameIndex]
	key := waveGroupKey{scope.patientGroupIndex, deviceID}
	if r.waveGroups == nil {
		r.waveGroups = map[waveGroupKey]*waveGroup{}
	}
	if r.waveGroups[key] == nil {
		r.waveGroups[key] = &waveGroup{waveGroupKey: key, pidSegment: scope.pidSegment}
	}
	group := r.waveGroups[key]
	name := group.names.AllocateName(w.getSignalName(), w.row.Field(3).String()+"|"+w.row.Field(4).String())

	quality := applyOBXFlagsAndStatus(w.row, obxMeasureValue{text: "0"}).quality
	switch status := w.row.Field(11).String(); {
	case quality == qualityAbsent || w.row.Field(5).FullText() == "":
		return
	case quality == qualityDoubtful || status == "C" || status == "D" || status == "W":
		r.addParkReason("waveform %q of device %q is flagged in OBX-8, or is corrected or withdrawn in OBX-11, so it is not stored", name, deviceID)
		return
	}
	segment, err := w.decodeSegment(r.timestampParser, s.timestampText)
	segment.Name = name
	if err != nil {
		r.addParkReason("waveform %q of device %q: %v", name, deviceID, err)
		return
	}
	group.segments = append(group.segments, segment)
}

// listPatientCheckTimes returns times that, joined by a hold, cover span. Holds are kept by the hour,
// so it includes both sides of each hour's start.
func listPatientCheckTimes(span vitals.Span) []vitals.Time {
	var times []vitals.Time
	for t := span.From; t < span.To; t = t.Add(patientCheckInterval) {
		times = append(times, t)
	}
	for hour := span.From.TruncateToHour().Add(time.Hour); hour < span.To; hour = hour.Add(time.Hour) {
		times = append(times, hour-1, hour)
	}
	return append(times, span.To-1)
}

// checkWaveforms removes the invalid segments from r, and compares each group's PID-3 with the
// patient linked to its device. It returns the mismatches, which must be durable before the samples.
func (l *Listener) checkWaveforms(a *inboundMessage, r *parsedORU) (mismatches []*oruDeviceResults) {
	for _, group := range r.waveGroups {
		span := vitals.Span{From: vitals.Forever}
		group.segments = slices.DeleteFunc(group.segments, func(segment waveform.Segment) bool {
			if err := segment.Validate(a.ReceivedOrQueuedAt); err != nil {
				r.addParkReason("waveform %q of device %q: %v", segment.Name, group.deviceID, err)
				return true
			}
			// Samples from a fast clock are attributed by their arrival.
			span.From = min(span.From, segment.Start.ToMillis(), a.ReceivedOrQueuedAt)
			span.To = max(span.To, segment.GetEnd().ToMillis()+1)
			return false
		})
		if len(group.segments) == 0 {
			continue
		}
		if span.To.Sub(span.From) > 24*time.Hour {
			r.addParkReason("the waveforms of device %q cover more than 24 hours; send them in several messages", group.deviceID)
			group.segments = nil
			continue
		}
		if mismatch := l.findWaveformMismatch(a, r, group, listPatientCheckTimes(span)); mismatch != nil {
			mismatches = append(mismatches, mismatch)
			group.isOnHold = len(mismatch.holds) > 0
		}
	}
	return mismatches
}

// findWaveformMismatch returns nil unless group's PID-3 has a record number that, at any of times, is
// not that of the patient linked to the device.
func (l *Listener) findWaveformMismatch(a *inboundMessage, r *parsedORU, group *waveGroup, times []vitals.Time) *oruDeviceResults {
	id := l.SelectPatientIdentifier(group.pidSegment.Field(3))
	isMatch := true
	for _, t := range times {
		patientID := r.findLinkedPatient(group.deviceID, t)
		if patientID != "" {
			a.addPatientForAudit(patientID)
		}
		owner, isAdmitted := l.Census.AdmittedPatients.Get(patientID)
		isMatch = isMatch && isAdmitted && owner.HasMRN(id.MRN)
	}
	if id.InvalidMRNErr != nil {
		return nil
	}
	if isMatch {
		l.patientMatches.add(group.deviceID, r.findLinkedPatient(group.deviceID, times[0]), times...)
		return nil
	}
	mismatch := hold.MRNMismatch{DeviceID: group.deviceID, ReportedMRN: id.MRN, ReadingTimes: times}
	results := &oruDeviceResults{Message: ingest.Message{Device: group.deviceID, ReceivedAt: a.ReceivedOrQueuedAt}, patientMismatches: []hold.MRNMismatch{mismatch}}
	for _, likely := range l.Census.FindPatientsByMRN(id.MRN) {
		results.holds = append(results.holds, mismatch.BuildHolds(likely.ID)...)
	}
	return results
}

// submitWaveforms returns once r's waveforms are durable, or adds a reason to park the message.
func (l *Listener) submitWaveforms(ctx context.Context, a *inboundMessage, r *parsedORU) {
	if len(r.waveGroups) == 0 {
		return
	}
	submitter := a.senderPeer.submitter
	if submitter == nil { // a retry
		submitter = l.NewSubmitter()
	}
	ctx, cancel := context.WithTimeout(ctx, waveformTimeout)
	defer cancel()
	if err := submitWaveGroups(ctx, submitter, a.ReceivedOrQueuedAt, r); err != nil {
		r.addParkReason("its waveforms could not be queued in time; retry it once waveforms are being stored again")
	}
}

func submitWaveGroups(ctx context.Context, submitter ingest.Submitter, receivedAt vitals.Time, r *parsedORU) error {
	durable := make(chan struct{}, len(r.waveGroups))
	pendingCount := 0
	for _, group := range r.waveGroups {
		if len(group.segments) == 0 {
			continue
		}
		message := ingest.Message{Device: group.deviceID, ReceivedAt: receivedAt, IsWaveform: true, Segments: group.segments, IsOnHold: group.isOnHold, FailsIfStalled: true}
		receipt, err := submitter.Submit(ctx, message, func() { durable <- struct{}{} })
		if err != nil {
			return err
		}
		pendingCount++
		for _, reason := range receipt.RejectReasons {
			r.addParkReason("waveforms of device %q: %s", group.deviceID, reason)
		}
	}
	for range pendingCount {
		select {
		case <-durable:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
