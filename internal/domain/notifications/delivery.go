package notifications

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// DeliveryEntryKind is the kind of the store queue's entries whose body is a Delivery.
const DeliveryEntryKind = "delivery"

const maxDeliveriesPerTransaction = 500

// A DeliveryState is the outcome so far of a Delivery.
type DeliveryState string

// The values of Delivery.State.
const (
	StatePending   DeliveryState = "pending"
	StateDelivered DeliveryState = "delivered"
	StateFailed    DeliveryState = "failed"
)

// A FailureReason says why a Delivery is in StateFailed.
type FailureReason string

// The values of Delivery.FailureReason.
const (
	FailureChannelError FailureReason = "channel_error"
	FailurePhoneNotLive FailureReason = "phone_not_live"
	FailureCancelled    FailureReason = "cancelled" // the alert was answered or ended first
)

// A Delivery is the record of one notification of one alert to one user or channel.
type Delivery struct {
	ID         string      `json:"id" doc:"The same in every attempt."`
	Revision   int64       `json:"revision" doc:"Grows with each change."`
	AlertID    string      `json:"alert"`
	CreatedAt  vitals.Time `json:"time" doc:"When its step began."`
	Target     Target      `json:"target" doc:"user:ID or channel:ID."`
	StepNumber int         `json:"step,omitempty" doc:"Its step in the chain, from 1."`
	Event      Event       `json:"event" enum:"raised,continued,acknowledged,ended"`

	State         DeliveryState `json:"state" enum:"pending,delivered,failed"`
	IsRetrying    bool          `json:"retrying,omitempty" doc:"It has failed, and may yet be delivered."`
	FailureReason FailureReason `json:"reason,omitempty" enum:"channel_error,phone_not_live,cancelled"`
	ErrorMessage  string        `json:"error,omitempty" doc:"The channel's last error."`
	AttemptCount  int           `json:"attempts,omitempty"`
	MessageID     string        `json:"message_id,omitempty" doc:"The id of the channel's message, which the deliveries of one group share."`
	DeliveredAt   vitals.Time   `json:"delivered,omitzero"`
	PassedOnAt    vitals.Time   `json:"passed_on,omitzero" doc:"When the user passed the alert on."`
}

// IsOutstanding reports whether d is still to be delivered.
func (d Delivery) IsOutstanding() bool { return d.State == StatePending || d.IsRetrying }

// SortKey returns a string that sorts deliveries oldest first.
func (d Delivery) SortKey() string {
	return store.FormatTimeKeyPart(d.CreatedAt) + store.FormatTimeKeyPart(vitals.Time(d.StepNumber)) + d.ID
}

var deliveryRecords = store.Collection[Delivery]{
	Name:         "deliveries",
	GetID:        func(d Delivery) string { return d.ID },
	GetIndexKeys: func(d Delivery) []string { return []string{store.BuildIndexKey("alert", d.AlertID)} },
}

// KeepLatestRevisions returns the highest revision of each of deliveries, in no particular order.
func KeepLatestRevisions(deliveries []Delivery) (latest []Delivery) {
	indexByID := map[string]int{}
	for _, d := range deliveries {
		if index, isSeen := indexByID[d.ID]; !isSeen {
			indexByID[d.ID] = len(latest)
			latest = append(latest, d)
		} else if d.Revision > latest[index].Revision {
			latest[index] = d
		}
	}
	return latest
}

// SaveDeliveries stores the highest revision of each of deliveries, which may be duplicated and in
// any order.
func SaveDeliveries(ctx context.Context, db store.RecordStore, deliveries []Delivery) error {
	for batch := range slices.Chunk(deliveries, maxDeliveriesPerTransaction) {
		ids := make([]string, len(batch))
		for i, d := range batch {
			ids[i] = d.ID
		}
		err := store.RunTransaction(ctx, db, func(tx *store.Tx) error {
			stored, err := deliveryRecords.GetMany(ctx, tx, ids...)
			for _, d := range KeepLatestRevisions(slices.Concat(stored, batch)) {
				deliveryRecords.Put(tx, d)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// ListDeliveries returns the stored deliveries of the alert alertID, in no particular order.
func (s *Service) ListDeliveries(ctx context.Context, alertID string) ([]Delivery, error) {
	page, err := deliveryRecords.Scan(ctx, s.db, store.NewKeyRange("alert", alertID))
	return page.Items, err
}
