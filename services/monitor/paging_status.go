package monitor

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/wardwire/wardwire/internal/platform/wakeup"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
	"github.com/wardwire/wardwire/services/monitor/state"
)

// notifierStatusTimeout is how long the monitor may receive no status from a notifier before it
// reports that paging is failing.
const notifierStatusTimeout = 10 * time.Second

type receivedNotifierStatus struct {
	notifierapi.Status
	receivedAt time.Time
}

// trackPagingStatus sets the state's PagingFailure and the paging gauge from the notifier's status,
// every second until ctx ends. The monitor reports this, because a dead notifier cannot.
func (s *leaderSession) trackPagingStatus(ctx context.Context) error {
	var latest atomic.Pointer[receivedNotifierStatus]
	latest.Store(&receivedNotifierStatus{notifierapi.Status{HasEscalationWebhook: true}, time.Now()})
	isFollowing := make(chan struct{})
	go func() {
		defer close(isFollowing)
		notifierapi.FollowStatus(ctx, s.Broker, s.Log, func(status notifierapi.Status) { latest.Store(&receivedNotifierStatus{status, time.Now()}) })
	}()
	defer func() { <-isFollowing }()
	defer s.pagingFailingGauge.Set(0)

	logLimiter := rate.Sometimes{Interval: 10 * time.Minute}
	for range wakeup.IterateTicks(ctx, time.Second) {
		status := latest.Load()
		var failure state.PagingFailure
		if time.Since(status.receivedAt) >= notifierStatusTimeout {
			failure.AffectsAllWards = true
			logLimiter.Do(func() { s.Log.Warn("no notifier is active, so alerts reach only the boards") })
		} else if s.HasEscalationWebhook && !status.HasEscalationWebhook {
			failure.AffectsAllWards = true
			logLimiter.Do(func() {
				s.Log.Warn("the active notifier was not given --escalate-url; give it to every monitor and notifier")
			})
		}
		for _, channel := range status.FailingChannels {
			failure.AffectsAllWards = failure.AffectsAllWards || channel.AffectsAllWards
			failure.WardIDs = append(failure.WardIDs, channel.WardIDs...)
		}
		if failure.AffectsAllWards || len(failure.WardIDs) > 0 {
			s.pagingFailingGauge.Set(1)
		} else {
			s.pagingFailingGauge.Set(0)
		}
		s.WithLock(func(live *state.State) { live.PagingFailure = failure })
	}
	return ctx.Err()
}
