// Package notifier runs the escalation chains of alerts, and delivers each step to phones and
// channels. Any number of notifiers may run. The single active consumer of the notifier queue is
// the active one, and the rest are standbys.
package notifier

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
)

var (
	errNotConsuming     = errors.New("the notifier is not yet reading its queue")
	errSubscriptionLost = errors.New("the subscription was lost")
)

// A MonitorClient is the part of monitorapi.Client that a notifier needs.
type MonitorClient interface {
	ListOpenAlerts(ctx context.Context, q monitorapi.AlertQuery) ([]alerts.Alert, error)
	MarkAlertsEscalated(ctx context.Context, alertIDs []string) error
}

// Config holds a notifier's dependencies.
type Config struct {
	Broker    queue.Broker
	Cache     *cache.Cache
	Tables    *notifications.Tables   // must be built on Cache
	Wards     *cache.Table[ward.Ward] // must be built on Cache
	Monitor   MonitorClient
	NewSender func(notifications.Channel) notifications.Sender
	Log       *slog.Logger
	Metrics   prometheus.Registerer

	// EscalationChannel is the webhook of --escalate-url, or nil. It is the last step of every
	// chain, and is due once the monitor marks the alert as escalated.
	EscalationChannel *notifications.Channel
}

// A Notifier delivers notifications while it is active, and otherwise stands by.
type Notifier struct {
	Config
	metrics     notifierMetrics
	isConsuming atomic.Bool
}

// New returns a Notifier, and registers its metrics with c.Metrics.
func New(c Config) *Notifier { return &Notifier{Config: c, metrics: newNotifierMetrics(c.Metrics)} }

// Ready returns nil if n is active, or could take over.
func (n *Notifier) Ready() error {
	if !n.isConsuming.Load() {
		return errNotConsuming
	}
	return n.Broker.Ready()
}

// Run runs n until ctx ends.
func (n *Notifier) Run(ctx context.Context) error {
	select {
	case <-n.Cache.Loaded():
		_ = retry.Do(ctx, n.Log, "run the notifier", func() error { return n.consumeQueue(ctx) }) // fails only once ctx ends
	case <-ctx.Done():
	}
	return nil
}

// consumeQueue waits as a standby for the first delivery from the notifier queue, and then runs a
// session. It returns the error that ended the subscription. An active notifier never leaves the
// queue empty, so its successor always gets a delivery.
func (n *Notifier) consumeQueue(ctx context.Context) error {
	consumer, err := n.Broker.Consume(ctx, topology.NotifierQueue, queuePrefetchCount)
	if err != nil {
		return fmt.Errorf("subscribe: %w", err)
	}
	defer consumer.Close()
	if err := n.publishToJournal(ctx, envelope.Envelope{}.Encode()); err != nil {
		return err
	}
	n.isConsuming.Store(true)
	defer n.isConsuming.Store(false)
	select {
	case first, isOpen := <-consumer.Deliveries():
		if !isOpen {
			return errSubscriptionLost
		}
		return newSession(n, consumer).run(ctx, first)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (n *Notifier) findChannel(channelID string) (notifications.Channel, bool) {
	if channelID == notifications.EscalationChannelID && n.EscalationChannel != nil {
		return *n.EscalationChannel, true
	}
	return n.Tables.Channels.Get(channelID)
}

func (n *Notifier) getWardName(wardID string) string {
	if w, _ := n.Wards.Get(wardID); w.Name != "" {
		return w.Name
	}
	return wardID
}
