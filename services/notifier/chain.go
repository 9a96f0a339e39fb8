package notifier

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A chain is the progress of one alert through its ward's escalation steps. Its JSON is saved in
// the notifier queue.
type chain struct {
	Alert alerts.Alert `json:"alert"`
	chainProgress

	raisedAt             time.Time // Alert.RaisedAt on the monotonic clock, which never steps
	updatedAt            time.Time // when Alert was last set
	isMissingFromMonitor bool      // the monitor's last list of open alerts lacked Alert
}

// chainProgress holds the fields of a chain that the notifier decides.
type chainProgress struct {
	Revision         int64       `json:"revision"`
	Round            round       `json:"round"`
	StartedStepCount int         `json:"started_steps"`
	Deliveries       []*delivery `json:"deliveries"`
	HasEscalated     bool        `json:"escalated,omitempty"` // more than one step has named someone
	// FollowUpTargets holds the HL7 channels that were sent the alert, and so are told when it is
	// acknowledged and when it ends.
	FollowUpTargets []notifications.Target `json:"follow_up,omitempty"`
}

// A round identifies one pass through a chain. The chain restarts when any field changes.
type round struct {
	RaiseCount int             `json:"raise_count"`
	Priority   alerts.Priority `json:"priority,omitempty"` // the highest since the alert was last raised
	WardID     string          `json:"ward,omitempty"`
	Bed        string          `json:"bed,omitempty"`
}

// A delivery is a notifications.Delivery with its scheduling state.
type delivery struct {
	notifications.Delivery
	Round round `json:"round"`

	chain          *chain
	queuedAt       time.Time
	retryAt        time.Time
	isRequired     bool // the last evaluation of the chain called for it
	isInflight     bool
	savedMessageID string // the MessageID that is in the journal
	storedRevision int64  // the last revision that was published to the store queue
}

// isFinished reports whether d needs no further attempt and no further save.
func (d *delivery) isFinished() bool {
	return !d.IsOutstanding() && !d.isInflight && d.storedRevision == d.Revision
}

// isOnPhone reports whether d should make a user's phone sound.
func (d *delivery) isOnPhone() bool {
	return d.isRequired && d.PassedOnAt == 0 && d.Target.GetUserID() != ""
}

func (c *chain) setAlert(a alerts.Alert, now time.Time) {
	if c.raisedAt.IsZero() || a.RaiseCount != c.Alert.RaiseCount {
		c.raisedAt = now.Add(-max(0, vitals.FromTime(now).Sub(a.RaisedAt)))
	}
	c.Alert = a.WithoutNotes()
	c.updatedAt = now
	c.isMissingFromMonitor = false
}

// getCurrentRound returns the round that c's alert calls for.
func (c *chain) getCurrentRound() round {
	current := round{RaiseCount: c.Alert.RaiseCount, Priority: c.Alert.Priority, WardID: c.Alert.WardID, Bed: c.Alert.Bed}
	if c.Round.RaiseCount == current.RaiseCount && c.Round.Priority.Rank() > current.Priority.Rank() {
		current.Priority = c.Round.Priority
	}
	return current
}

// wasPassedOnBy reports whether the user target has passed c's alert on in the current round.
func (c *chain) wasPassedOnBy(target notifications.Target) bool {
	return slices.ContainsFunc(c.Deliveries, func(d *delivery) bool { return d.Round == c.Round && d.Target == target && d.PassedOnAt != 0 })
}

// A deliveryKey identifies a delivery within its chain.
type deliveryKey struct {
	round      round
	stepNumber int // 0 for the escalation webhook and for a follow-up
	target     notifications.Target
	followUp   notifications.Event // "" unless the delivery is a follow-up
}

func (d *delivery) getKey() deliveryKey {
	key := deliveryKey{round: d.Round, stepNumber: d.StepNumber, target: d.Target}
	if d.Event.IsFollowUp() {
		key.followUp = d.Event
	}
	return key
}

// deriveDeliveryID returns the id of the delivery of alertID that k identifies. It is
// deterministic, so a notifier that repeats a step after a takeover derives the same id.
func (k deliveryKey) deriveDeliveryID(alertID string) string {
	return hashToID(alertID, k.round.RaiseCount, k.round.Priority, k.round.WardID, k.round.Bed, k.stepNumber, k.target, k.followUp)
}

func hashToID(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return fmt.Sprintf("%x", sum[:10]) // 20 characters, the limit of HL7's MSH-10
}
