package notifications

import (
	"context"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Sender transmits messages over one Channel. It is safe for concurrent use.
type Sender interface {
	// Send makes one attempt to deliver m, and returns promptly once ctx ends. The error contains
	// no secret and no patient data.
	Send(ctx context.Context, m Message) error
	// Close releases any idle connection.
	Close()
}

// A Message is one transmission. It holds several notifications only in a storm, most urgent first.
type Message struct {
	ID            string // the same in every attempt
	Notifications []Notification
	IsTest        bool
}

// A Notification is the content of one Delivery.
type Notification struct {
	DeliveryID string
	Event      Event
	CreatedAt  vitals.Time
	WardName   string
	Alert      alerts.Alert
}

// An Event is the change of an alert that a Delivery reports.
type Event string

// The values of Delivery.Event. Only an HL7 channel is sent EventAcknowledged and EventEnded.
const (
	EventRaised       Event = "raised"    // the first notification of this alert to the target
	EventContinued    Event = "continued" // a later step, or the alert has sounded again
	EventAcknowledged Event = "acknowledged"
	EventEnded        Event = "ended"
)

// IsFollowUp reports whether e withdraws an earlier notification, and so needs no response.
func (e Event) IsFollowUp() bool { return e == EventAcknowledged || e == EventEnded }
