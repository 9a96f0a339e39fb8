package alerts

import (
	"cmp"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// EscalationDelays maps a priority to how long an alert stays unacknowledged before it escalates. A
// priority that is absent has its default delay.
type EscalationDelays map[Priority]time.Duration

var defaultEscalationDelays = EscalationDelays{PriorityHigh: 2 * time.Minute, PriorityMedium: 10 * time.Minute}

func (c *StayAlertState) escalateIfDue(e *Episode, now vitals.Time, delays EscalationDelays) {
	delay := cmp.Or(delays[e.Priority], defaultEscalationDelays[e.Priority])
	if delay > 0 && e.isOpen() && e.IsAwaitingResponse() && e.EscalatedAt == 0 && now >= e.RaisedAt.Add(delay) {
		e.EscalatedAt = now
		e.HasEscalated = true
		c.recordRevision(e)
	}
}
