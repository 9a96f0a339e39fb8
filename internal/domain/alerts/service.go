package alerts

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// QueueEntryKind is the kind of the queue entries whose body is a JSON-encoded Alert.
const QueueEntryKind = "alert"

// maxAlertsPerTransaction is the most alerts that one transaction writes.
const maxAlertsPerTransaction = 500

var alertRecords = store.Collection[Alert]{
	Name:  "alerts",
	GetID: func(a Alert) string { return a.ID },
	GetIndexKeys: func(a Alert) []string {
		keys := []string{store.BuildIndexKey("patient", a.PatientID, store.FormatTimeKeyPart(a.ConditionStartTime))}
		if a.Condition != ScoreThreshold { // a score depends on several devices, so its alert never moves to another patient
			for _, value := range a.listAttributionValues() {
				if key := store.BuildIndexKey("device", value.DeviceID, store.FormatTimeKeyPart(value.MeasuredAt)); !slices.Contains(keys, key) {
					keys = append(keys, key)
				}
			}
		}
		if a.EndedAt == 0 {
			keys = append(keys, store.BuildIndexKey("open", a.PatientID))
		}
		return keys
	},
}

// A Service reads and writes limits and the alert history in the store.
type Service struct {
	// TimeZone is the zone in which a birthday begins. NewService sets it to the host's.
	TimeZone *time.Location

	db store.RecordStore
}

// NewService returns a Service that stores limits and alert history in db.
func NewService(db store.RecordStore) *Service { return &Service{TimeZone: time.Local, db: db} }

// SaveRevisions stores bodies, which are JSON-encoded Alerts from the queue. Only the highest
// revision of each alert is kept, so bodies may be duplicated and in any order. The error wraps
// store.ErrUnstorable if a body cannot be decoded.
func (s *Service) SaveRevisions(ctx context.Context, bodies []json.RawMessage) error {
	revisions := make([]Alert, len(bodies))
	for i, body := range bodies {
		// The JSON decoder's error is discarded, because its text could contain patient data.
		if json.Unmarshal(body, &revisions[i]) != nil || revisions[i].ID == "" {
			return fmt.Errorf("an entry is not an alert: %w", store.ErrUnstorable)
		}
	}
	for batch := range slices.Chunk(revisions, maxAlertsPerTransaction) {
		if err := store.RunTransaction(ctx, s.db, func(tx *store.Tx) error { return saveRevisionBatch(ctx, tx, batch) }); err != nil {
			return fmt.Errorf("keep alerts: %w", err)
		}
	}
	return nil
}
