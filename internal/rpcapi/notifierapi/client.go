package notifierapi

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"

	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/rpc"
)

// A Broker is the part of a queue.Broker that this package needs.
type Broker interface {
	rpc.Caller
	Listen(ctx context.Context, topic string) (<-chan []byte, error)
}

// A Client is the rpc.Caller for this package's methods, and receives the notifier's broadcasts. It
// is safe for concurrent use, and holds one subscription for each ward that has viewers.
type Client struct {
	Broker
	log *slog.Logger

	mu                    sync.Mutex
	subscriptionsByWardID map[string]*coverageSubscription
}

type coverageSubscription struct {
	viewers map[chan []byte]struct{}
	cancel  context.CancelFunc
}

// NewClient returns a Client that uses broker. It needs no Run or Close call.
func NewClient(broker Broker, log *slog.Logger) *Client {
	return &Client{Broker: broker, log: log, subscriptionsByWardID: map[string]*coverageSubscription{}}
}

// WatchCoverage returns a channel that delivers the JSON of the Coverage of wardID when it changes,
// until ctx ends. A slow reader gets only the newest. The channel is never closed.
func (c *Client) WatchCoverage(ctx context.Context, wardID string) <-chan []byte {
	viewer := make(chan []byte, 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	subscription := c.subscriptionsByWardID[wardID]
	if subscription == nil {
		listenCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		subscription = &coverageSubscription{viewers: map[chan []byte]struct{}{}, cancel: cancel}
		c.subscriptionsByWardID[wardID] = subscription
		go followTopic(listenCtx, c.Broker, c.log, topology.FormatCoverageTopic(wardID), func(body []byte) { c.sendToViewers(subscription, body) })
	}
	subscription.viewers[viewer] = struct{}{}
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(subscription.viewers, viewer)
		if len(subscription.viewers) == 0 {
			subscription.cancel()
			delete(c.subscriptionsByWardID, wardID)
		}
	})
	return viewer
}

func (c *Client) sendToViewers(subscription *coverageSubscription, body []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for viewer := range subscription.viewers {
		select {
		case <-viewer: // discards an unread coverage, so that the send cannot block
		default:
		}
		viewer <- body
	}
}

// FollowStatus calls handleStatus with each Status that the active notifier broadcasts, until ctx
// ends.
func FollowStatus(ctx context.Context, broker Broker, log *slog.Logger, handleStatus func(Status)) {
	followTopic(ctx, broker, log, topology.NotifierStatusTopic, func(body []byte) {
		var status Status
		if json.Unmarshal(body, &status) == nil {
			handleStatus(status)
		}
	})
}

func followTopic(ctx context.Context, broker Broker, log *slog.Logger, topic string, handleBody func([]byte)) {
	_ = retry.Do(ctx, log, "follow the notifier's broadcasts", func() error { // fails only once ctx ends
		bodies, err := broker.Listen(ctx, topic)
		if err != nil {
			return err
		}
		for body := range bodies {
			handleBody(body)
		}
		return errors.New("the subscription was lost")
	})
}
