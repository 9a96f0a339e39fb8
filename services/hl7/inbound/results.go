package inbound

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/pipeline/publisher"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

// A resultsPublishFunc makes the readings in messages durable. It calls onRejected with the device
// and the reason for each rejected reading.
type resultsPublishFunc func(ctx context.Context, messages []*oruDeviceResults, onRejected func(device, reason string)) error

// isResultsMessage reports whether m is an ORU whose rows are observations. R40 and R41
// carry a device's alarms, whose rows include limits under a vital sign's code.
func isResultsMessage(m er7.Message) bool {
	messageType := m.Header().Field(9)
	return messageType.String() == "ORU" && slices.Contains([]string{"", "R01", "R03", "R30", "R31", "R32"}, messageType.Component(2).String())
}

// processResults converts the vital signs or alarms in message a to device messages, passes them to
// publishResults, and returns once they are durable. It does not use the store.
func (l *Listener) processResults(ctx context.Context, a *inboundMessage, publishResults resultsPublishFunc) error {
	for _, group := range a.parsed.SplitSegmentGroups("PID") {
		if id := l.SelectPatientIdentifier(group.FindSegment("PID").Field(3)); id.InvalidMRNErr == nil {
			for _, p := range l.Census.FindPatientsByMRN(id.MRN) {
				a.addPatientForAudit(p.ID)
			}
		}
	}
	if reported := listReportedAlarms(a.parsed); reported != nil {
		return l.processAlarms(ctx, a, reported, publishResults)
	}
	if !isResultsMessage(a.parsed) {
		a.setOutcome(hl7log.StateIgnored, "Wardwire does not act on this type of message")
		if hasObservations(a.parsed, l.catalog.Load()) {
			a.setOutcome(hl7log.StateParked, "the message holds observations, and Wardwire reads none from this type of message; send vital signs as ORU^R01")
		}
		return nil
	}
	r := parseORU(a.parsed, l.newORUContext(a))
	for _, reading := range slices.Concat(r.listReadingKeysOldestFirst(), r.withdrawnResults.listReadingKeysOldestFirst()) {
		if patient := r.findLinkedPatient(reading.deviceID, cmp.Or(reading.time, a.ReceivedOrQueuedAt)); patient != "" {
			a.addPatientForAudit(patient)
		}
	}
	waveformMismatches := l.checkWaveforms(a, r)
	a.alertOnlyRejects = l.buildAlertOnlyRejects(a, r.unauthorizedDeviceResults)
	if a.parkReasonErr != nil {
		a.alertOnlyRejects = append(a.alertOnlyRejects, l.buildAlertOnlyRejects(a, r)...)
		a.setOutcome(hl7log.StateParked, a.parkReasonErr.Error())
		return nil //nolint:nilerr // a parked message has been dealt with
	}

	messages := append(l.groupByDevice(a, r), waveformMismatches...)
	if err := publishResults(ctx, messages, func(device, reason string) { r.addParkReason("device %q: %s", device, reason) }); err != nil {
		return err
	}
	l.submitWaveforms(ctx, a, r)
	a.amendments = nil
	for _, m := range messages {
		a.amendments = append(a.amendments, m.amendments...)
	}
	if a.setOutcome(hl7log.StateDone); len(r.parkReasons) > 0 {
		a.setOutcome(hl7log.StateParked, r.parkReasons...)
	}
	return nil
}

// newORUContext returns the context in which to parse a. The sender is the device that the peer's
// certificate names, or else the one in MSH-3.
func (l *Listener) newORUContext(a *inboundMessage) oruContext {
	sender := labels.ConvertToID(labels.Sanitize(a.parsed.Header().Field(3).String()))
	if l.DeviceAuthorizer.CanPublishFor(a.senderPeer.certificateCommonName, a.senderPeer.certificateCommonName) {
		sender = a.senderPeer.certificateCommonName
	}
	return oruContext{
		catalog: l.catalog.Load(), probeChannels: l.probeChannels,
		timestampParser: a.newTimestampParser(l.Site), senderDeviceID: sender, deviceAuthorizer: l.DeviceAuthorizer, listDeviceLinks: l.Census.ListDeviceLinks,
	}
}

// hasObservations reports whether m has an OBX row with a value. Unless m is an ORU, only a row
// with a vital sign's code counts.
func hasObservations(m er7.Message, catalog *vitals.Catalog) bool {
	isORU := m.Header().Field(9).String() == "ORU"
	return slices.ContainsFunc(m, func(s er7.Segment) bool {
		return s.Name() == "OBX" && s.Field(5).FullText() != "" && (isORU || hl7.ParseMeasureCode(s.Field(3), catalog) != nil)
	})
}

// addPatientForAudit records that the message holds data of patientID, so that viewing the message
// is audited as access to that patient.
func (a *inboundMessage) addPatientForAudit(patientID string) {
	if !slices.Contains(a.PatientIDs, patientID) {
		a.PatientIDs = append(a.PatientIDs, patientID)
	}
}

// submitResults is the resultsPublishFunc for newly received results. It submits messages to the
// bridge.
func (a *inboundMessage) submitResults(ctx context.Context, messages []*oruDeviceResults, onRejected func(device, reason string)) error {
	durable := make(chan struct{}, len(messages))
	for _, m := range messages {
		receipt, err := a.senderPeer.submitter.Submit(ctx, m.buildIngestMessage(), func() { durable <- struct{}{} })
		if err != nil {
			return err
		}
		for _, reason := range receipt.RejectReasons {
			onRejected(m.Device, reason)
		}
	}
	for range messages {
		select {
		case <-durable:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// publishRetriedResults is the resultsPublishFunc for a parked message that is retried. It
// publishes the readings as a replay, so that they do not count as new activity of their devices.
func (l *Listener) publishRetriedResults(ctx context.Context, messages []*oruDeviceResults, onRejected func(device, reason string)) error {
	var readings []vitals.Reading
	for _, m := range messages {
		// A retry needs the store anyway, so the holds and amendments are stored directly, before
		// the readings that they apply to are queued.
		if err := errors.Join(hold.SavePatientMismatchHolds(ctx, l.DB, m.patientMismatches), amendment.Save(ctx, l.DB, m.amendments)); err != nil {
			return err
		}
		if len(m.DeviceReportEntries) > 0 {
			if err := publisher.SendDeviceReports(ctx, l.Broker, m.DeviceReportEntries...); err != nil {
				return err
			}
		}
		if len(m.Payload) == 0 {
			continue
		}
		o := l.Replayer.DecodeReject(vitals.Reject{Device: m.Device, Payload: m.Payload, ReceivedAt: m.ReceivedAt}, nil, 0)
		readings = append(readings, o.Readings...)
		if o.RefusedRemainder != nil {
			onRejected(m.Device, o.RefusedRemainder.Reason)
		}
	}
	if len(readings) == 0 {
		return nil
	}
	return l.Replayer.Publish(ctx, readings, nil)
}
