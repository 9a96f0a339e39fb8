// Package retry repeats an operation, with exponential backoff, during an outage of a server that
// it depends on.
package retry

import (
	"context"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	initialBackoff = 20 * time.Millisecond
	// maxBackoff is short, so that service resumes within a second of the server's recovery.
	maxBackoff         = 500 * time.Millisecond
	failureLogInterval = 10 * time.Second
)

// Do calls operation, with exponential backoff, until operation returns nil or ctx ends. It returns
// nil or ctx's cause. It logs at most one failure every ten seconds, as "cannot
// <actionDescription>; retrying", where actionDescription is a phrase such as "reach the queue".
func Do(ctx context.Context, log *slog.Logger, actionDescription string, operation func() error) error {
	policy := backoff.NewExponentialBackOff()
	policy.InitialInterval = initialBackoff
	policy.MaxInterval = maxBackoff

	var lastLoggedAt time.Time
	_, err := backoff.Retry(ctx,
		func() (struct{}, error) { return struct{}{}, operation() },
		backoff.WithBackOff(policy),
		backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(err error, _ time.Duration) {
			if time.Since(lastLoggedAt) >= failureLogInterval {
				lastLoggedAt = time.Now()
				log.Warn("cannot "+actionDescription+"; retrying", "error", err)
			}
		}))
	return err
}

// Sleep waits until the duration d has passed or ctx ends, and returns ctx.Err().
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
