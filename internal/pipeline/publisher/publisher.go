// Package publisher sends envelopes to the writers and to the monitor. It decides which queues each
// kind of data goes to, and in which order.
//
// Each function returns nil only once its message is on disk in every queue. After an error the
// message may be in some of them, and sending it again is safe, because envelopes are idempotent.
package publisher

import (
	"context"
	"log/slog"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Broker is the subset of queue.Broker that this package needs.
type Broker interface {
	Publish(ctx context.Context, q queue.Spec, body []byte) error
}

// SendEntriesToStore publishes entries to the store queue, in one message.
func SendEntriesToStore(ctx context.Context, broker Broker, entries ...envelope.Entry) error {
	return sendEnvelope(ctx, broker, envelope.Envelope{Entries: entries}, topology.StoreQueue)
}

// SendReadings publishes new readings to the store queue, and then to the monitor queue.
func SendReadings(ctx context.Context, broker Broker, readings ...vitals.Reading) error {
	return sendEnvelope(ctx, broker, envelope.Envelope{Readings: readings}, topology.StoreQueue, topology.MonitorQueue)
}

// SendDeviceReports publishes entries, which hold device reports, to the store queue, and then to the
// monitor queue.
func SendDeviceReports(ctx context.Context, broker Broker, entries ...envelope.Entry) error {
	return sendEnvelope(ctx, broker, envelope.Envelope{Entries: entries}, topology.StoreQueue, topology.MonitorQueue)
}

// SendReplayedReadings sends e to the writers, and then its readings and entries to the monitor, marked as replayed.
// The monitor gets none of e's rejects, since an old rejection must not raise an alert now.
func SendReplayedReadings(ctx context.Context, broker Broker, e envelope.Envelope) error {
	if err := sendEnvelope(ctx, broker, e, topology.StoreQueue); err != nil {
		return err
	}
	// Replayed readings also go to topology.MonitorQueue, because other programs receive copies of
	// that queue's messages.
	return sendEnvelope(ctx, broker, envelope.Envelope{Readings: e.Readings, Entries: e.Entries, IsReplayed: true}, topology.ReplayedReadingsQueue, topology.MonitorQueue)
}

// SendToMonitor publishes e to the monitor queue only, so e is not written to the store.
func SendToMonitor(ctx context.Context, broker Broker, e envelope.Envelope) error {
	return sendEnvelope(ctx, broker, e, topology.MonitorQueue)
}

// SendUntilConfirmed publishes body, an encoded envelope, to queue q, and retries until the broker
// confirms the publish or ctx ends. logAction names the operation in the log entry of each failure.
func SendUntilConfirmed(ctx context.Context, broker Broker, q queue.Spec, body []byte, log *slog.Logger, logAction string) error {
	return retry.Do(ctx, log, logAction, func() error { return broker.Publish(ctx, q, body) })
}

func sendEnvelope(ctx context.Context, broker Broker, e envelope.Envelope, destinations ...queue.Spec) error {
	body := e.Encode()
	for _, q := range destinations {
		if err := broker.Publish(ctx, q, body); err != nil {
			return err
		}
	}
	return nil
}
