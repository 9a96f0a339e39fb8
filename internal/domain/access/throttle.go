package access

import (
	"errors"
	"maps"
	"sync"
	"time"
)

// ErrThrottled means that there have been too many failed attempts to sign in.
var ErrThrottled = errors.New("too many failed attempts; wait a minute and try again")

// A signInThrottle rate-limits failed sign-ins. The strict limit is per account key (a user id, or
// one key for all pairing codes) and client address, so that an attacker cannot lock a user out
// from another address. A looser limit per address counters password spraying. Successes do not
// count, since many users may share an address.
type signInThrottle struct {
	mu               sync.Mutex
	failuresExpireAt map[throttleKey]time.Time // when each key's failures will all have expired
}

// A throttleKey identifies one counter of failed sign-ins. The attempted user id is hashed, so that
// typed names have a fixed size and are not retained.
type throttleKey struct{ accountKeyHash, clientAddress string }

// A signInFailureRateLimit is a token bucket that allows maxBurstCount failures at once, and then
// one per refillInterval.
type signInFailureRateLimit struct {
	maxBurstCount  int
	refillInterval time.Duration
}

var (
	perAddressFailureLimit = signInFailureRateLimit{maxBurstCount: 100, refillInterval: time.Second}
	perAccountFailureLimit = signInFailureRateLimit{maxBurstCount: 5, refillInterval: time.Minute}
)

// noAccountThrottleKey is the account key of a sign-in attempt whose secret is too long to guess,
// such as a sign-in link's. Only perAddressFailureLimit applies to such an attempt.
const noAccountThrottleKey = ""

// allowAttempt reports whether a sign-in attempt for accountKey from clientAddress is within the
// failure limits. It counts the attempt as a failure until recordSuccess is called, so that
// concurrent attempts are all counted.
func (t *signInThrottle) allowAttempt(accountKey, clientAddress string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.consumeRateLimitToken(throttleKey{clientAddress: clientAddress}, perAddressFailureLimit) && (accountKey == noAccountThrottleKey || t.consumeRateLimitToken(throttleKey{hashSecret(accountKey), clientAddress}, perAccountFailureLimit))
}

func (t *signInThrottle) consumeRateLimitToken(key throttleKey, limit signInFailureRateLimit) bool {
	refillDelay := max(time.Until(t.failuresExpireAt[key]), 0) + limit.refillInterval
	if refillDelay > time.Duration(limit.maxBurstCount)*limit.refillInterval {
		return false
	}
	t.failuresExpireAt[key] = time.Now().Add(refillDelay)
	return true
}

func (t *signInThrottle) recordSuccess(accountKey, clientAddress string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.failuresExpireAt, throttleKey{hashSecret(accountKey), clientAddress})
	addressKey := throttleKey{clientAddress: clientAddress}
	t.failuresExpireAt[addressKey] = t.failuresExpireAt[addressKey].Add(-perAddressFailureLimit.refillInterval)
}

func (t *signInThrottle) deleteExpired() {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.failuresExpireAt, func(_ throttleKey, at time.Time) bool { return time.Until(at) <= 0 })
}
