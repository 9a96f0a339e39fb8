package bridge

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

// Storing a rejected message costs a writer many times more than storing a reading, and both use
// the store queue. So connections with frequent rejects share a rate limit, and are delayed when
// they exceed it. No message is dropped, and other connections are unaffected.
const (
	maxRejectsPerSecond          = 500
	maxRejectBurst               = 2000
	rejectBytesPerRateLimitToken = 32 << 10 // a larger message costs several tokens

	// minUnthrottledRejectInterval is the minimum time between two rejects on one connection for
	// the second not to consume the per-reject rate-limit token.
	minUnthrottledRejectInterval = 10 * time.Second
)

// rejectThrottle counts the rate-limit tokens that one connection must acquire for its last
// rejected message. The connection waits for the tokens before submitting its next message, so that
// no byte reservation is held during the wait.
type rejectThrottle struct {
	rateLimitTokensToAcquire int
	lastRejectAt             time.Time
}

func (p *rejectThrottle) recordReject(payloadBytes int, now time.Time) {
	p.rateLimitTokensToAcquire = payloadBytes / rejectBytesPerRateLimitToken
	if now.Sub(p.lastRejectAt) < minUnthrottledRejectInterval {
		p.rateLimitTokensToAcquire++
	}
	p.lastRejectAt = now
}

func (p *rejectThrottle) wait(ctx context.Context, limiter *rate.Limiter) error {
	if p.rateLimitTokensToAcquire == 0 {
		return nil
	}
	if err := limiter.WaitN(ctx, p.rateLimitTokensToAcquire); err != nil {
		return err
	}
	p.rateLimitTokensToAcquire = 0
	p.lastRejectAt = time.Now() // time spent waiting must not count toward minUnthrottledRejectInterval
	return nil
}
