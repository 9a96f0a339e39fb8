package fleet

import (
	"context"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
)

// maxDeviceModels is the most device models that a site can have. It bounds the work of
// Directory.ResolveDeviceFromTopic, which tries each model's topics.
const maxDeviceModels = 1000

// PutModel validates the device model m, creates or replaces it, and returns it with its intervals
// normalized.
func (f *Fleet) PutModel(ctx context.Context, m Model) (Model, error) {
	if err := validateID("model", m.ID); err != nil {
		return Model{}, err
	}
	s, err := f.GetSettings(ctx)
	if err != nil {
		return Model{}, err
	}
	m.ReportingIntervals, err = m.ReportingIntervals.validateAndNormalize(s)
	if err != nil {
		return Model{}, err
	}
	if m.PayloadProfile != nil {
		if err := m.PayloadProfile.Validate(s.BuildCatalog()); err != nil {
			return Model{}, err
		}
	}
	return m, store.RunTransaction(ctx, f.db, func(tx *store.Tx) error {
		old, err := modelRecords.GetOrZero(ctx, tx, m.ID)
		if err != nil {
			return err
		}
		if old.ID == "" {
			if all, err := f.db.List(ctx, modelRecords.Name, "", maxDeviceModels); err != nil {
				return err
			} else if len(all) == maxDeviceModels {
				return apperr.Conflict.New("too_many_models", "a site may have {max} models; delete one that is not in use", maxDeviceModels)
			}
		}
		modelRecords.Put(tx, m)
		return nil
	})
}

// GetModel returns the device model whose ID is id, or an apperr.NotFound error.
func (f *Fleet) GetModel(ctx context.Context, id string) (Model, error) {
	return getRecordOrNotFound(ctx, f.db, modelRecords, "model", id)
}

// ListModels returns every model, in order of id.
func (f *Fleet) ListModels(ctx context.Context) ([]Model, error) {
	page, err := modelRecords.List(ctx, f.db, "", 2*maxDeviceModels) // concurrent additions can exceed maxDeviceModels
	return page.Items, err
}

// DeleteModel deletes a model. It fails if any device uses the model.
func (f *Fleet) DeleteModel(ctx context.Context, id string) error {
	return store.RunTransaction(ctx, f.db, func(tx *store.Tx) error {
		if _, err := getRecordOrNotFound(ctx, tx, modelRecords, "model", id); err != nil {
			return err
		}
		r := store.NewKeyRange("model", id)
		r.Limit = 1
		users, err := deviceRecords.Scan(ctx, f.db, r)
		if err != nil {
			return err
		}
		if len(users.Items) > 0 {
			return apperr.Conflict.New("model_in_use", "device {device:q} is of model {model:q}; give its devices another model first", users.Items[0].ID, id)
		}
		modelRecords.Delete(tx, id)
		return nil
	})
}
