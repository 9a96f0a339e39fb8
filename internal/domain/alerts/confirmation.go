package alerts

import (
	"cmp"
	"time"
)

// defaultConfirmationDelay is how long a continuous value must breach a medium-priority limit before
// it alerts, on a ward that sets no delay of its own.
const defaultConfirmationDelay = 15 * time.Second

// withConfirmationDelay returns l with a delay of delaySeconds for every measure, or l itself if
// delaySeconds is 0.
func (l Limits) withConfirmationDelay(delaySeconds int) Limits {
	if delaySeconds == 0 {
		return l
	}
	delayed := make(Limits, len(l))
	for measure, limits := range l {
		limits.confirmationDelay = time.Duration(delaySeconds) * time.Second
		delayed[measure] = limits
	}
	return delayed
}

// getConfirmationDelay returns how long a continuous value must breach b before it alerts, if b has
// medium priority.
func (b BreachedLimit) getConfirmationDelay() time.Duration {
	return cmp.Or(b.confirmationDelay, defaultConfirmationDelay)
}
