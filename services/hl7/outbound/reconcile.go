package outbound

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/adt"
	"github.com/wardwire/wardwire/internal/domain/exportlog"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

// A resultGroup is the key of the values that are sent in one ORU: either one patient's values in
// one reporting interval, or one cuff blood pressure.
type resultGroup struct {
	intervalOrMeasurementTime vitals.Time
	patientID                 string
	isCuffPressure            bool
}

// A resultMeasureKey identifies one measure within a resultGroup. At most one value is sent for
// each key.
type resultMeasureKey struct {
	resultGroup
	measure string
}

func (r *deviceResultReconciler) buildResultMeasureKey(patientID string, v resultValue) resultMeasureKey {
	isCuffPressure := r.catalog.FindOrDefault(v.Measure).Base.Panel == vitals.CuffPanel
	p := resultMeasureKey{resultGroup{r.floorToReportingInterval(v.AttributionTime), patientID, isCuffPressure}, v.Measure}
	if p.isCuffPressure {
		p.intervalOrMeasurementTime = v.MeasuredAt
	}
	return p
}

// A deviceResultReconciler compares the results sent for one device and span with the stored
// readings, and queues the missing results and retractions. Repeating a comparison queues nothing
// more.
type deviceResultReconciler struct {
	*Sender
	catalog          *vitals.Catalog
	tx               *store.Tx
	deviceID         string
	span             vitals.Span
	deviceLinks      []ward.Link
	patientCacheByID map[string]patientWithAuthority
	invalidValues    map[resultValue]bool // held, corrected or withdrawn; AttributionTime is 0 in the keys
}

func (s *Sender) reconcileDeviceResults(ctx context.Context, device string, span vitals.Span) error {
	defer s.outboxQueuedSignal.Send()
	catalog, err := fleet.LoadCatalog(ctx, s.DB)
	if err != nil {
		return err
	}
	return store.RunTransaction(ctx, s.DB, func(tx *store.Tx) (err error) {
		// Reading the outbox sequence number first makes this transaction conflict with that of
		// another sender, which may still be running after its lease has expired.
		if _, err := hl7log.GetLastOutboxSequence(ctx, tx); err != nil {
			return err
		}
		r := &deviceResultReconciler{Sender: s, catalog: catalog, tx: tx, deviceID: device, span: span, patientCacheByID: map[string]patientWithAuthority{}, invalidValues: map[resultValue]bool{}}
		r.deviceLinks, err = s.wards.ListDeviceLinks(ctx, device, span)
		if err != nil {
			return err
		}
		valuesToSend, err := r.collectValuesToSend(ctx)
		if err != nil {
			return err
		}
		reports, err := store.Scan(ctx, tx, sentResultCollection, store.NewTimeKeyRange(span, "device", device))
		if err != nil {
			return err
		}
		seen := map[string]bool{}
		for _, sent := range reports {
			if !seen[sent.ControlID] {
				seen[sent.ControlID] = true
				if err := r.retractInvalidSentValues(ctx, sent, valuesToSend); err != nil {
					return err
				}
			}
		}
		return r.enqueueValuesToSend(ctx, valuesToSend)
	})
}

// collectValuesToSend returns the newest usable stored value for each resultMeasureKey in r.span.
// It adds the held, corrected and withdrawn values to r.invalidValues.
func (r *deviceResultReconciler) collectValuesToSend(ctx context.Context) (map[resultMeasureKey]resultValue, error) {
	valuesToSend := map[resultMeasureKey]resultValue{}
	for _, l := range r.deviceLinks {
		patient, err := r.getPatient(ctx, l.PatientID)
		if err != nil {
			return nil, err
		}
		if patient.IsSimulated {
			continue
		}
		source := history.DeviceSpan{Device: r.deviceID, Span: l.Span().Intersect(r.span)}
		readings := r.History.IterateReadings(ctx, history.Query{DeviceSpans: []history.DeviceSpan{source}, MeasurementSpan: vitals.AllTime, IncludeWithdrawn: true})
		for reading, err := range r.readingHolds.MarkHeldReadings(ctx, l.PatientID, readings) {
			if err != nil {
				return nil, err
			}
			invalid := r.selectReportableValues(reading, reading.ListSupersededValues())
			for _, v := range r.selectReportableValues(reading, reading.Values) {
				if reading.IsOnHold {
					invalid = append(invalid, v)
				} else if !reading.IsFromAdditionalSensor() {
					valuesToSend[r.buildResultMeasureKey(l.PatientID, v)] = v
				}
			}
			for _, v := range invalid {
				r.invalidValues[v.omitAttributionTime()] = true
			}
		}
	}
	return valuesToSend, nil
}

// selectReportableValues returns those of values, which belong to reading, that are usable and have
// an HL7 measure code.
func (r *deviceResultReconciler) selectReportableValues(reading vitals.Reading, values []vitals.Value) (reportable []resultValue) {
	for _, v := range values {
		if v.IsUsable() && hl7.HasCode(r.catalog.FindOrDefault(v.Measure)) {
			reportable = append(reportable, resultValue{Measure: v.Measure, NumericValue: v.Number, MeasuredAt: reading.Time, AttributionTime: reading.AttributionTime()})
		}
	}
	return reportable
}

// omitAttributionTime returns v with a zero AttributionTime, for use as a map key. AttributionTime
// changes when a correction is moved into the reading that it corrects.
func (v resultValue) omitAttributionTime() resultValue {
	v.AttributionTime = 0
	return v
}

// retractInvalidSentValues queues a retraction of each value in report that is now invalid or no
// longer belongs to the report's patient, and deletes the report's other values from valuesToSend.
// If report carried a record number that is not the patient's, every value is retracted. A patient
// merge retracts nothing.
func (r *deviceResultReconciler) retractInvalidSentValues(ctx context.Context, report sentResultRecord, valuesToSend map[resultMeasureKey]resultValue) error {
	p, err := r.getPatient(ctx, report.PatientID)
	if err != nil {
		return err
	}
	hasWrongMRN := !p.HasMRN(report.Demographics.MRN)
	valid, retracted := report, report
	valid.Values = nil
	retracted.Values = nil
	for _, v := range report.Values {
		if hasWrongMRN || r.invalidValues[v.omitAttributionTime()] {
			retracted.Values = append(retracted.Values, v)
			continue
		}
		owner := p
		if i := slices.IndexFunc(r.deviceLinks, func(l ward.Link) bool { return l.Span().Contains(v.AttributionTime) }); i >= 0 {
			if owner, err = r.getPatient(ctx, r.deviceLinks[i].PatientID); err != nil {
				return err
			}
			if owner.ID == p.ID {
				delete(valuesToSend, r.buildResultMeasureKey(r.deviceLinks[i].PatientID, v))
			}
		} else if r.span.Contains(v.AttributionTime) {
			owner = patientWithAuthority{}
		}
		if owner.ID == p.ID {
			valid.Values = append(valid.Values, v)
		} else {
			retracted.Values = append(retracted.Values, v)
		}
	}
	switch {
	case len(retracted.Values) == 0:
		return nil
	case len(valid.Values) == 0:
		sentResultCollection.Delete(r.tx, report.ControlID)
	default:
		sentResultCollection.Put(r.tx, valid)
	}
	originals, err := hl7log.MessageCollection.GetMany(ctx, r.tx, report.ControlID)
	if err != nil {
		return err
	}
	for _, m := range originals {
		m.HasWithdrawnResults = true
		if err := saveOutgoingMessage(ctx, r.tx, m); err != nil {
			return err
		}
	}
	if hasWrongMRN {
		p.Demographics = report.Demographics
		p.assigningAuthority = report.AssigningAuthority
	}
	return r.enqueueReport(ctx, retracted, p, er7.NewControlID())
}

// saveOutgoingMessage writes m in tx. A parked message cannot be retried once some of its values
// are retracted, so in that case its remaining values are marked as unsent, to be sent in a new
// message.
func saveOutgoingMessage(ctx context.Context, tx *store.Tx, m hl7log.Message) error {
	if hl7log.MessageCollection.Put(tx, m); m.State != hl7log.StateParked || !m.HasWithdrawnResults {
		return nil
	}
	unsent, err := sentResultCollection.GetMany(ctx, tx, m.ID)
	if len(unsent) == 0 {
		return err
	}
	sentResultCollection.Delete(tx, m.ID)
	var parts []vitals.DevicePeriod
	for _, v := range unsent[0].Values {
		parts = append(parts, vitals.DevicePeriod{Device: unsent[0].DeviceID, From: v.AttributionTime, To: v.AttributionTime + 1})
	}
	return exportlog.RecordRevision(ctx, tx, parts)
}

// enqueueValuesToSend queues one ORU in the outbox for each resultGroup in valuesToSend, oldest
// first.
func (r *deviceResultReconciler) enqueueValuesToSend(ctx context.Context, valuesToSend map[resultMeasureKey]resultValue) error {
	groups := map[resultGroup]sentResultRecord{}
	getCatalogIndex := func(key resultMeasureKey) int {
		return slices.Index(r.catalog.ListMeasures(), r.catalog.FindOrDefault(key.measure).Base)
	}
	for _, p := range slices.SortedFunc(maps.Keys(valuesToSend), func(a, b resultMeasureKey) int {
		return cmp.Or(getCatalogIndex(a)-getCatalogIndex(b), cmp.Compare(a.measure, b.measure))
	}) {
		groups[p.resultGroup] = sentResultRecord{DeviceID: r.deviceID, PatientID: p.patientID, Values: append(groups[p.resultGroup].Values, valuesToSend[p])}
	}
	for _, next := range slices.SortedFunc(maps.Values(groups), func(a, b sentResultRecord) int {
		return cmp.Compare(a.getLatestMeasurementTime(), b.getLatestMeasurementTime())
	}) {
		p, err := r.getPatient(ctx, next.PatientID)
		if err != nil {
			return err
		}
		next.ControlID = er7.NewControlID()
		next.Demographics = p.Demographics
		next.AssigningAuthority = p.assigningAuthority
		sentResultCollection.Put(r.tx, next)
		if err := r.enqueueReport(ctx, next, p, next.ControlID); err != nil {
			return err
		}
	}
	return nil
}

func (r *deviceResultReconciler) enqueueReport(ctx context.Context, report sentResultRecord, p patientWithAuthority, controlID string) error {
	now := vitals.Now()
	return hl7log.EnqueueMessage(ctx, r.tx, hl7log.Message{
		DecodedText: r.buildORU(r.catalog, report, p, controlID, now),
		Summary: hl7log.Summary{
			ID: controlID, ReceivedOrQueuedAt: now, Direction: hl7log.DirectionOut, FeedName: r.getFeedName(), MessageType: "ORU^R01", ControlID: controlID, PatientIDs: []string{p.ID},
		},
	})
}

// getPatient returns the patient with patientID, or the patient that they were merged into, and
// caches the result.
func (r *deviceResultReconciler) getPatient(ctx context.Context, patientID string) (patientWithAuthority, error) {
	if p, ok := r.patientCacheByID[patientID]; ok {
		return p, nil
	}
	p, err := r.wards.GetPatient(ctx, patientID)
	if err != nil {
		return patientWithAuthority{}, err
	}
	authority, err := adt.GetAssigningAuthority(ctx, r.DB, p.MRN)
	r.patientCacheByID[patientID] = patientWithAuthority{p, cmp.Or(r.AssigningAuthority, authority)}
	return r.patientCacheByID[patientID], err
}
