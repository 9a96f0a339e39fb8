package ward

import (
	"cmp"
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const maxBedsPerWard = 5000

// AddWard validates and stores the new ward w, and assigns its fixed devices. It returns a Conflict
// error if w.ID is taken.
func (s *Service) AddWard(ctx context.Context, w Ward) (Ward, error) {
	w.HasUnconfirmedFixedDevices = false
	w.TileMeasures = nil
	if err := w.normalizeFields(); err != nil {
		return Ward{}, err
	}
	return w, s.Update(ctx, func(c *Transaction) error {
		if existing, err := wardCollection.GetMany(ctx, c.Tx, w.ID); err != nil || len(existing) > 0 {
			return cmp.Or(err, apperr.Conflict.New("ward_exists", "there is already a ward {ward:q}", w.ID))
		}
		wardCollection.Put(c.Tx, w)
		return c.applyFixedDeviceChanges(ctx, Ward{}, w)
	})
}

// UpdateWard replaces the name, beds and fixed devices of the ward requested.ID. An occupied bed
// cannot be removed. Occupants' links to fixed devices change from the current time. A nil
// requested.FixedDevices leaves the devices unchanged; any other value also marks them as
// confirmed.
func (s *Service) UpdateWard(ctx context.Context, requested Ward) (Ward, error) {
	var w Ward
	err := s.Update(ctx, func(c *Transaction) error {
		old, err := getRecordOrNotFound(ctx, c.Tx, wardCollection, "ward", requested.ID)
		if err != nil {
			return err
		}
		w = Ward{ID: old.ID, Name: requested.Name, BedLabels: requested.BedLabels, FixedDevices: requested.FixedDevices, TileMeasures: old.TileMeasures}
		if w.FixedDevices == nil {
			w.FixedDevices = old.FixedDevices
			w.HasUnconfirmedFixedDevices = old.HasUnconfirmedFixedDevices
		}
		if err := w.normalizeFields(); err != nil {
			return err
		}
		if err := acquireOptimisticLock(ctx, c.Tx, formatWardLockKey(w.ID)); err != nil {
			return err
		}
		admitted, err := store.Scan(ctx, c.Tx, patientCollection, store.NewKeyRange("place", w.ID))
		if err != nil {
			return err
		}
		for _, p := range admitted {
			if label, ok := w.resolveBedLabel(p.CurrentLocation().Bed); !ok || label != p.CurrentLocation().Bed {
				return apperr.Conflict.New("removed_bed_occupied", "bed {bed:q} is occupied; move its patient first", p.CurrentLocation().Bed)
			}
		}
		wardCollection.Put(c.Tx, w)
		return c.applyFixedDeviceChanges(ctx, old, w)
	})
	return w, err
}

// GetWard returns the ward with wardID, or a NotFound error.
func (s *Service) GetWard(ctx context.Context, wardID string) (Ward, error) {
	return getRecordOrNotFound(ctx, s.db, wardCollection, "ward", wardID)
}

// listWardAndLockRefs returns the store references of the lock record and the ward record of
// wardID. The lock must be read no later than the ward, so that a concurrent change to the ward's
// beds makes a move's transaction conflict.
func listWardAndLockRefs(wardID string) []store.RecordRef {
	return []store.RecordRef{getLockRecordRef(formatWardLockKey(wardID)), wardCollection.NewRecordRef(wardID)}
}

// GetWard returns the ward with wardID as read within the transaction, or a NotFound error.
func (c *Transaction) GetWard(ctx context.Context, wardID string) (Ward, error) {
	if err := c.Tx.Prefetch(ctx, listWardAndLockRefs(wardID)...); err != nil {
		return Ward{}, err
	}
	return getRecordOrNotFound(ctx, c.Tx, wardCollection, "ward", wardID)
}

func (w *Ward) normalizeFields() error {
	if !vitals.IsValidID(w.ID) {
		return apperr.Invalid.New("invalid_ward_id", "a ward's id is "+vitals.IDRule)
	}
	if err := normalizeText("name", &w.Name); err != nil {
		return err
	}
	w.Name = cmp.Or(w.Name, w.ID)
	if len(w.BedLabels) > maxBedsPerWard {
		return apperr.Invalid.New("too_many_beds", "a ward has at most {max} beds", maxBedsPerWard)
	}
	w.BedLabels = slices.Clone(w.BedLabels)
	listed := map[string]bool{"": true}
	for i := range w.BedLabels {
		if err := normalizeText("a bed's label", &w.BedLabels[i]); err != nil {
			return err
		}
		if listed[normalizeLabelCase(w.BedLabels[i])] {
			return apperr.Invalid.New("invalid_bed", "bed {bed:q} is blank or listed twice", w.BedLabels[i])
		}
		listed[normalizeLabelCase(w.BedLabels[i])] = true
	}
	return w.normalizeFixedDevices()
}

// resolveBedLabel returns the bed label of ward w that matches label, ignoring case, and whether w
// accepts label. A ward with no listed beds accepts any label.
func (w Ward) resolveBedLabel(label string) (string, bool) {
	if label == "" || len(w.BedLabels) == 0 {
		return label, true
	}
	if i := slices.IndexFunc(w.BedLabels, newCaseInsensitiveMatcher(label)); i >= 0 {
		return w.BedLabels[i], true
	}
	return "", false
}
