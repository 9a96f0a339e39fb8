package alerts

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// GetEventSource returns the device and the time of the value that raised a or last made it worse.
// A score depends on several devices, so its source is no device, at the start of its condition.
func (a Alert) GetEventSource() (deviceID string, at vitals.Time) {
	if a.Condition == ScoreThreshold {
		return "", a.ConditionStartTime
	}
	return a.DeviceID, a.getPatientAttributionTime()
}

// GetStoredAlert returns the last stored revision of the alert with this id, or store.ErrNotFound.
func (s *Service) GetStoredAlert(ctx context.Context, id string) (Alert, error) {
	return alertRecords.Get(ctx, s.db, id)
}

// ListPhysiologicalByDevice returns the physiological alerts whose first, displayed or last value
// was measured by deviceID within span. An alert may be listed more than once.
func (s *Service) ListPhysiologicalByDevice(ctx context.Context, deviceID string, span vitals.Span) ([]Alert, error) {
	return s.scanPhysiological(ctx, store.NewTimeKeyRange(span, "device", deviceID))
}

// ListPhysiologicalByPatient returns the physiological alerts that were raised for patientID, and
// whose condition began within span. It ignores later link corrections.
func (s *Service) ListPhysiologicalByPatient(ctx context.Context, patientID string, span vitals.Span) ([]Alert, error) {
	return s.scanPhysiological(ctx, store.NewTimeKeyRange(span, "patient", patientID))
}

func (s *Service) scanPhysiological(ctx context.Context, keys store.IndexRange) ([]Alert, error) {
	page, err := alertRecords.Scan(ctx, s.db, keys)
	return slices.DeleteFunc(page.Items, func(a Alert) bool { return a.Kind != KindPhysiological }), err
}
