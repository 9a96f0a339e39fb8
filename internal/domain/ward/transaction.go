package ward

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/exportlog"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Transaction applies ward operations that commit atomically; each operation sees the earlier
// ones. It writes back every patient that it loads, so two concurrent transactions on one patient
// cannot both commit.
type Transaction struct {
	// Tx is the underlying store transaction. Callers may use Tx to write other records that must
	// commit atomically with the ward operations.
	Tx *store.Tx

	// Store scans do not see the transaction's own writes, so the loaded patients and link ids are
	// tracked here.
	loadedPatients     []*Patient
	trackedLinkIDs     []string
	prefetchedPatients []Patient // as stored; a match avoids a scan

	// These sets record the index ranges that the transaction has scanned. A second scan is never
	// needed, because the commit fails if another transaction writes to a scanned range.
	scannedPatientRanges map[store.IndexRange]bool
	scannedLinkRanges    map[store.IndexRange]bool

	reattributedPeriods []vitals.DevicePeriod // readings whose patient has changed
}

// Update calls operations with a new Transaction, and commits the transaction unless operations
// returns an error. After a write conflict, operations is called again, as in store.RunTransaction.
func (s *Service) Update(ctx context.Context, operations func(*Transaction) error) error {
	return store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		c := &Transaction{Tx: tx, scannedPatientRanges: map[store.IndexRange]bool{}, scannedLinkRanges: map[store.IndexRange]bool{}}
		if err := operations(c); err != nil {
			return err
		}
		for _, p := range c.loadedPatients {
			patientCollection.Put(tx, *p)
		}
		return exportlog.RecordRevision(ctx, tx, c.reattributedPeriods)
	})
}

func (s *Service) updatePatient(ctx context.Context, patientID string, update func(*Transaction, *Patient) error) (Patient, error) {
	var p *Patient
	err := s.Update(ctx, func(c *Transaction) (err error) {
		if p, err = c.GetPatient(ctx, patientID); err != nil {
			return err
		}
		return update(c, p)
	})
	if err != nil {
		return Patient{}, err
	}
	return *p, nil
}

// GetPatient returns the transaction's mutable copy of patientID. It returns a Conflict error if
// patientID was merged into another record, because the caller has not seen the surviving record.
func (c *Transaction) GetPatient(ctx context.Context, patientID string) (*Patient, error) {
	stored, err := getRecordOrNotFound(ctx, c.Tx, patientCollection, "patient", patientID)
	if err != nil {
		return nil, err
	}
	p := c.trackPatient(stored)
	if p.MergedIntoPatientID != "" {
		return nil, apperr.Conflict.New("patient_merged", "this record was merged into patient {patient}; use that one", p.MergedIntoPatientID)
	}
	return p, nil
}

// PrefetchRecords loads, in one round trip, extraRefs and the records that an update of the patient
// with record number mrn is likely to need. wardID is the id of an existing ward, or "". census is
// used only to predict the patient's id, and may be out of date.
func (c *Transaction) PrefetchRecords(ctx context.Context, census *Census, mrn, wardID string, extraRefs ...store.RecordRef) (err error) {
	refs := append([]store.RecordRef{getLockRecordRef(formatMRNKey(mrn)), exportlog.ExportedSpanRef()}, extraRefs...)
	if wardID != "" {
		refs = append(refs, listWardAndLockRefs(wardID)...)
	}
	var ids []string
	for _, p := range census.FindPatientsByMRN(mrn) {
		refs, ids = append(refs, patientCollection.NewRecordRef(p.ID)), append(ids, p.ID)
	}
	if err = c.Tx.Prefetch(ctx, refs...); err == nil {
		c.prefetchedPatients, err = patientCollection.GetMany(ctx, c.Tx, ids...)
	}
	return err
}

// ListLoadedPatientIDs returns the ids of the patients that c has loaded so far.
func (c *Transaction) ListLoadedPatientIDs() []string {
	ids := make([]string, len(c.loadedPatients))
	for i, p := range c.loadedPatients {
		ids[i] = p.ID
	}
	return ids
}

// trackPatient returns the transaction's single mutable copy of p, and adds one if there is none.
func (c *Transaction) trackPatient(p Patient) *Patient {
	if i := slices.IndexFunc(c.loadedPatients, func(loaded *Patient) bool { return loaded.ID == p.ID }); i >= 0 {
		return c.loadedPatients[i]
	}
	c.loadedPatients = append(c.loadedPatients, &p)
	return &p
}

// findPatient returns the patient that satisfies match, or nil. indexRange must contain every
// stored patient that satisfies match, and every transaction that writes to indexRange must lock
// lockKey.
func (c *Transaction) findPatient(ctx context.Context, lockKey string, indexRange store.IndexRange, match func(*Patient) bool) (*Patient, error) {
	if err := acquireOptimisticLock(ctx, c.Tx, lockKey); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(c.loadedPatients, match); i >= 0 {
		return c.loadedPatients[i], nil
	}
	for _, p := range c.prefetchedPatients {
		if match(&p) && match(c.trackPatient(p)) {
			return c.trackPatient(p), nil
		}
	}
	if c.scannedPatientRanges[indexRange] {
		return nil, nil
	}
	stored, err := store.Scan(ctx, c.Tx, patientCollection, indexRange)
	for _, p := range stored {
		if p := c.trackPatient(p); match(p) {
			return p, nil
		}
	}
	c.scannedPatientRanges[indexRange] = err == nil
	return nil, err
}

func (c *Transaction) putLink(l Link) {
	linkCollection.Put(c.Tx, l)
	c.trackedLinkIDs = append(c.trackedLinkIDs, l.ID)
}

// listDeviceLinks acquires the optimistic lock of deviceID, and returns the device's links that end
// later than endsAfter.
func (c *Transaction) listDeviceLinks(ctx context.Context, deviceID string, endsAfter vitals.Time) ([]Link, error) {
	if err := acquireOptimisticLock(ctx, c.Tx, formatDeviceKey(deviceID)); err != nil {
		return nil, err
	}
	return c.scanLinks(ctx, buildEndTimeIndexRange(endsAfter, "device", deviceID))
}

// listPatientLinks returns p's links that end later than endsAfter. No lock is needed, because
// creating a link also writes the link's patient record.
func (c *Transaction) listPatientLinks(ctx context.Context, p *Patient, endsAfter vitals.Time) ([]Link, error) {
	return c.scanLinks(ctx, buildEndTimeIndexRange(endsAfter, "patient", p.ID))
}

func (c *Transaction) scanLinks(ctx context.Context, indexRange store.IndexRange) ([]Link, error) {
	if !c.scannedLinkRanges[indexRange] {
		stored, err := store.Scan(ctx, c.Tx, linkCollection, indexRange)
		if err != nil {
			return nil, err
		}
		for _, l := range stored {
			c.trackedLinkIDs = append(c.trackedLinkIDs, l.ID)
		}
		c.scannedLinkRanges[indexRange] = true
	}
	found, err := linkCollection.GetMany(ctx, c.Tx, slices.Compact(slices.Sorted(slices.Values(c.trackedLinkIDs)))...)
	return slices.DeleteFunc(found, func(l Link) bool { return !slices.ContainsFunc(linkCollection.GetIndexKeys(l), indexRange.Contains) }), err
}
