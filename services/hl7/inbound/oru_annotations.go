package inbound

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxAmendmentsPerDevice limits the amendments for one device in one ORU, because they must fit in
// one queue message with the device's readings.
const maxAmendmentsPerDevice = 2000

// oruDeviceResults holds the readings, patient mismatches and amendments of one device in one ORU.
type oruDeviceResults struct {
	ingest.Message    // with no Payload if the device has only withdrawals
	patientMismatches []hold.MRNMismatch
	holds             []hold.Hold // for those mismatches that name an admitted patient
	amendments        []amendment.Amendment
}

// buildIngestMessage returns d.Message with its mismatches, amendments and holds attached as queue
// entries.
func (d *oruDeviceResults) buildIngestMessage() ingest.Message {
	m := d.Message
	for _, mismatch := range d.patientMismatches {
		m.StoreEntries = append(m.StoreEntries, envelope.NewEntry(hold.MismatchEntryKind, mismatch))
	}
	for _, a := range d.amendments {
		entry := envelope.NewEntry(amendment.QueueEntryKind, a)
		m.StoreEntries = append(m.StoreEntries, entry)
		m.MonitorEntries = append(m.MonitorEntries, entry)
	}
	for _, h := range d.holds {
		m.MonitorEntries = append(m.MonitorEntries, envelope.NewEntry(hold.MonitorQueueEntryKind, h))
	}
	return m
}

// addMismatch adds a patient mismatch to d. If d has one with the same record number, it appends
// the reading times of added to that one instead.
func (d *oruDeviceResults) addMismatch(added hold.MRNMismatch) {
	if i := slices.IndexFunc(d.patientMismatches, func(m hold.MRNMismatch) bool { return m.ReportedMRN == added.ReportedMRN }); i >= 0 {
		d.patientMismatches[i].ReadingTimes = append(d.patientMismatches[i].ReadingTimes, added.ReadingTimes...)
	} else {
		d.patientMismatches = append(d.patientMismatches, added)
	}
}

// isCorrection reports whether OBX-11 says that row replaces an earlier result.
func (row *obxRow) isCorrection() bool { return row.resultStatus == "C" }

// isWithdrawal reports whether OBX-11 says that row withdraws an earlier result.
func (row *obxRow) isWithdrawal() bool { return row.resultStatus == "D" || row.resultStatus == "W" }

// addWithdrawal records the values of a row whose status is D or W. A blood
// pressure panel with no value withdraws all its measures.
func (r *parsedORU) addWithdrawal(row *obxRow, code *vitals.MeasureCode, values []obxMeasureValue) {
	if panel := findRowPanel(code, "/", r.catalog); values == nil && panel != nil {
		for _, measure := range panel.Measures {
			values = append(values, obxMeasureValue{measure: r.catalog.Find(measure), quality: qualityAbsent})
		}
	}
	for _, value := range values {
		r.measureRows = append(r.measureRows, candidateMeasureRow{row: row, value: value, code: code})
	}
}

// groupByDevice splits the parsed ORU r into each device's results. It uses only caches, so that
// results are still processed while the store is down.
func (l *Listener) groupByDevice(a *inboundMessage, r *parsedORU) []*oruDeviceResults {
	byDevice := map[string]*oruDeviceResults{}
	getResults := func(device string) *oruDeviceResults {
		if byDevice[device] == nil {
			byDevice[device] = &oruDeviceResults{Message: ingest.Message{Device: device, ReceivedAt: a.ReceivedOrQueuedAt}}
		}
		return byDevice[device]
	}
	for device, entries := range r.groupPayloadFieldsByDevice() {
		getResults(device).Payload, _ = json.Marshal(entries) // only strings and times, so it cannot fail
	}
	for key, e := range r.readingsByKey {
		d := getResults(key.deviceID)
		if mismatch := l.findPatientMismatch(a, r, key, e); mismatch != nil {
			d.addMismatch(*mismatch)
		}
		d.amendments = append(d.amendments, l.buildAmendments(a, r, key, e, false)...)
	}
	for key, e := range r.withdrawnResults.readingsByKey {
		d := getResults(key.deviceID)
		d.amendments = append(d.amendments, l.buildAmendments(a, r, key, e, true)...)
	}
	for _, d := range byDevice {
		l.addMismatchHolds(d)
		if len(d.amendments) > maxAmendmentsPerDevice {
			r.addParkReason("device %q has over %d corrected or withdrawn values, so they replace nothing; send fewer in one message", d.Device, maxAmendmentsPerDevice)
			d.amendments = nil
		}
	}
	maps.DeleteFunc(byDevice, func(_ string, d *oruDeviceResults) bool { return len(d.Payload)+len(d.amendments) == 0 })
	return slices.Collect(maps.Values(byDevice))
}

// addMismatchHolds adds to d the holds for those of its mismatches that name an admitted patient.
func (l *Listener) addMismatchHolds(d *oruDeviceResults) {
	for _, mismatch := range d.patientMismatches {
		for _, likely := range l.Census.FindPatientsByMRN(mismatch.ReportedMRN) {
			d.holds = append(d.holds, mismatch.BuildHolds(likely.ID)...)
		}
	}
}

// decodePendingReading decodes e's payload fields as the bridge would, and returns the reading. It
// reports false if the bridge would reject the payload.
func (l *Listener) decodePendingReading(a *inboundMessage, device string, e *pendingReading) (vitals.Reading, bool) {
	payload, _ := json.Marshal(e.payloadFields) // only strings and times, so it cannot fail
	readings := l.Replayer.DecodeReject(vitals.Reject{Device: device, Payload: payload, ReceivedAt: a.ReceivedOrQueuedAt}, nil, 0).Readings
	if len(readings) == 0 {
		return vitals.Reading{}, false
	}
	return readings[0], true
}

// findPatientMismatch returns a mismatch if the record number in e's PID-3 is not that of the
// patient linked to the device. It returns nil if PID-3 has no record number, or if the numbers
// match. A match is recorded in l.patientMatches.
func (l *Listener) findPatientMismatch(a *inboundMessage, r *parsedORU, key readingKey, e *pendingReading) *hold.MRNMismatch {
	id := l.SelectPatientIdentifier(e.pidSegment.Field(3))
	matchesOwner := func(at vitals.Time) bool {
		owner, isAdmitted := l.Census.AdmittedPatients.Get(r.findLinkedPatient(key.deviceID, at))
		return isAdmitted && owner.HasMRN(id.MRN)
	}
	if id.InvalidMRNErr != nil {
		return nil
	}
	// The bridge attributes a reading to a patient by either its measurement time or its arrival
	// time, so a match at both times needs no decoding.
	if measured := min(cmp.Or(key.time, a.ReceivedOrQueuedAt), a.ReceivedOrQueuedAt); matchesOwner(measured) && matchesOwner(a.ReceivedOrQueuedAt) {
		l.patientMatches.add(key.deviceID, r.findLinkedPatient(key.deviceID, measured), measured, a.ReceivedOrQueuedAt)
		return nil
	}
	attributionTime := a.ReceivedOrQueuedAt // where the values of a refused entry raise alerts
	if reading, ok := l.decodePendingReading(a, key.deviceID, e); ok {
		attributionTime = reading.AttributionTime()
	}
	if matchesOwner(attributionTime) {
		l.patientMatches.add(key.deviceID, r.findLinkedPatient(key.deviceID, attributionTime), attributionTime)
		return nil
	}
	return &hold.MRNMismatch{DeviceID: key.deviceID, ReportedMRN: id.MRN, ReadingTimes: []vitals.Time{attributionTime}}
}

// buildAmendments returns the amendments that the reading e makes to earlier values. If
// isWithdrawal is true, each of e's values is withdrawn; otherwise each value whose row is marked
// as a correction replaces its original.
func (l *Listener) buildAmendments(a *inboundMessage, r *parsedORU, key readingKey, e *pendingReading, isWithdrawal bool) (amendments []amendment.Amendment) {
	var measures []string
	for measure, source := range e.candidatesByMeasure {
		if isWithdrawal || source.row.isCorrection() {
			measures = append(measures, measure)
		}
	}
	if len(measures) == 0 {
		return nil
	}
	reading, ok := l.decodePendingReading(a, key.deviceID, e)
	if !ok || reading.IsHubTimestamped {
		r.addParkReason("a result of device %q is corrected or withdrawn, but its time is not usable, so the earlier value stands; correct the link for that time", key.deviceID)
		return nil
	}
	sent := a.ReceivedOrQueuedAt
	if t, ok := r.timestampParser.ParseTime(a.parsed.Header().Field(7).String()); ok {
		sent = vitals.FromTime(t)
	}
	for _, measure := range measures {
		change := amendment.Change{IsWithdrawal: isWithdrawal, MessageID: a.ControlID, SentAt: sent, ReceivedAt: a.ReceivedOrQueuedAt}
		if value, ok := reading.FindValue(measure); ok && !value.IsNull {
			change.StatedValue = &value.Number
		}
		changes := []amendment.Change{change}
		for _, other := range reading.ListCandidateValues(measure) {
			if isWithdrawal && other.Comparator == "" {
				change.StatedValue = &other.Number
				changes = append(changes, change)
			}
		}
		amendments = append(amendments, amendment.Amendment{ValueKey: amendment.NewValueKey(&reading, measure)}.MergeChanges(changes))
	}
	return amendments
}
