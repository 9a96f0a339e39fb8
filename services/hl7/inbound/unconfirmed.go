package inbound

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/publisher"
	"github.com/wardwire/wardwire/internal/vitals"
)

// addUnauthorizedRow adds values to r.unauthorizedDeviceResults, for a row whose device the sender
// may not report for. The row is attributed to a device only if one of s.deviceNames is now linked
// to a patient.
func (r *parsedORU) addUnauthorizedRow(row *obxRow, s obxTimeAndDeviceNames, patientGroupIndex int, code *vitals.MeasureCode, values []obxMeasureValue) {
	row.key = readingKey{patientGroupIndex: patientGroupIndex, unparsableTimeText: "unreadable"}
	if t, ok := r.timestampParser.ParseTime(s.timestampText); ok {
		row.key = readingKey{patientGroupIndex: patientGroupIndex, time: vitals.FromTime(t)}
	}
	if index := slices.IndexFunc(s.deviceNames, func(name string) bool { return r.findLinkedPatient(name, vitals.Now()) != "" }); index >= 0 {
		row.key.deviceID = s.deviceNames[index]
		if !r.deviceAuthorizer.CanPublishFor(row.key.deviceID, row.key.deviceID) {
			return // the device is revoked
		}
	}
	for _, value := range values {
		r.unauthorizedDeviceResults.addMeasure(candidateMeasureRow{row: row, value: value, code: code})
	}
}

// buildAlertOnlyRejects returns, for each device, the newest values in r as a reject that can raise
// alerts. A reading with no device is attributed to a device of the patient whom its PID-3 names.
func (l *Listener) buildAlertOnlyRejects(a *inboundMessage, r *parsedORU) (alertOnlyRejects []vitals.Reject) {
	fieldsByDevice := map[string][]map[string]any{}
	for _, key := range r.listReadingKeysOldestFirst() {
		device := key.deviceID
		if device == "" {
			device = l.findDeviceLinkedToPIDPatient(r.readingsByKey[key], a.ReceivedOrQueuedAt)
		}
		if device != "" {
			fieldsByDevice[device] = append(fieldsByDevice[device], r.readingsByKey[key].payloadFields)
		}
	}
	for device, fields := range fieldsByDevice {
		payload, _ := json.Marshal(fields) // only strings and times, so it cannot fail
		reject := vitals.Reject{ID: rand.Text(), Device: device, ReceivedAt: a.ReceivedOrQueuedAt, Reason: "the HL7 message is parked", HasUnverifiedValues: true}
		addNewestValuesToReject(&reject, l.Replayer.DecodeReject(vitals.Reject{Device: device, Payload: payload, ReceivedAt: a.ReceivedOrQueuedAt}, nil, 0))
		alertOnlyRejects = append(alertOnlyRejects, reject)
	}
	return alertOnlyRejects
}

// findDeviceLinkedToPIDPatient returns a device that is linked, at the time at, to the admitted
// patient in e's PID-3, or "". A device is needed because the monitor finds a value's patient
// through the device's link.
func (l *Listener) findDeviceLinkedToPIDPatient(e *pendingReading, at vitals.Time) (device string) {
	id := l.SelectPatientIdentifier(e.pidSegment.Field(3))
	if id.InvalidMRNErr != nil {
		return ""
	}
	for _, patient := range l.Census.FindPatientsByMRN(id.MRN) {
		for _, link := range l.Census.ListPatientLinks(patient.ID) {
			if link.Span().Contains(at) && (device == "" || strings.HasPrefix(device, ward.ManualDevicePrefix)) {
				device = link.DeviceID
			}
		}
	}
	return device
}

// addNewestValuesToReject copies the newest value of each measure in decoded to
// reject.InvalidTimeValues or reject.OffScaleValues, where the values can raise alerts.
// decoded.Readings must be oldest first.
func addNewestValuesToReject(reject *vitals.Reject, decoded rejects.DecodeResult) {
	if decoded.RefusedRemainder != nil {
		reject.InvalidTimeValues = decoded.RefusedRemainder.InvalidTimeValues
		reject.OffScaleValues = decoded.RefusedRemainder.OffScaleValues
	}
	seen := map[string]bool{}
	for _, reading := range slices.Backward(decoded.Readings) {
		if reading.IsFromAdditionalSensor() {
			continue
		}
		for _, value := range reading.Values {
			candidates := reading.ListCandidateValues(value.Measure)
			switch comparator, number := reading.FindOffScaleBound(value); {
			case seen[value.Measure]:
			case len(candidates) > 0:
				addSensorValuesToReject(reject, candidates)
			case value.IsUsable():
				reject.InvalidTimeValues = append(reject.InvalidTimeValues, value)
			case comparator != "":
				reject.OffScaleValues = append(reject.OffScaleValues, vitals.Bound{MeasureName: value.Measure, Comparator: comparator, Number: number})
			}
			seen[value.Measure] = true
		}
	}
	slices.SortStableFunc(reject.InvalidTimeValues, func(a, b vitals.Value) int { return strings.Compare(a.Measure, b.Measure) })
}

// addSensorValuesToReject appends each of candidates to reject.OffScaleValues if it has a
// comparator, and otherwise to reject.InvalidTimeValues.
func addSensorValuesToReject(reject *vitals.Reject, candidates []vitals.Bound) {
	for _, candidate := range candidates {
		if candidate.Comparator == "" {
			reject.InvalidTimeValues = append(reject.InvalidTimeValues, vitals.Value{Measure: candidate.MeasureName, Number: candidate.Number})
		} else {
			reject.OffScaleValues = append(reject.OffScaleValues, candidate)
		}
	}
}

// publishAlertOnlyRejects sends a.alertOnlyRejects to the monitor, to raise alerts. The rejects are
// not stored, because the parked HL7 message already records their values.
func (l *Listener) publishAlertOnlyRejects(ctx context.Context, a *inboundMessage) error {
	if len(a.alertOnlyRejects) == 0 {
		return nil
	}
	return publisher.SendToMonitor(ctx, l.Broker, envelope.Envelope{Rejects: a.alertOnlyRejects})
}
