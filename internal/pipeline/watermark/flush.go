package watermark

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
)

const flushRoundInterval = 50 * time.Millisecond

// flushMarkerPrefix is the start of an envelope that contains only a flushMarker.
var flushMarkerPrefix = fmt.Appendf(nil, `{"format":%d,"mark":`, envelope.FormatVersion)

// A flushMarker is a message that FlushStoreQueue sends through the store queue. The writer that
// receives a marker broadcasts the marker back once all earlier messages of the writer's
// subscription are stored or parked.
type flushMarker struct {
	FlushID        string `json:"flush"`
	RoundIndex     int    `json:"round"`
	SubscriptionID string `json:"subscription,omitempty"`
	// WriterStoresReceipts is true if the replying writer records the sequence numbers that it
	// stores, for the detection of lost readings.
	WriterStoresReceipts bool `json:"receipts,omitempty"`
}

// A Broker is the subset of queue.Broker that FlushStoreQueue needs.
type Broker interface {
	queue.DurableQueues
	queue.EventBus
}

// FlushStoreQueue returns nil once every message that was in the store queue at the call is stored
// or parked. If ctx ends first, the error says why the flush is incomplete.
//
// One marker is not enough, because another writer may still hold an older message. FlushStoreQueue
// therefore waits for a round in which the queue was empty, and every consumer of the queue is
// known and has since replied to a later marker.
func FlushStoreQueue(ctx context.Context, broker Broker) error {
	_, err := FlushAndCheckReceipts(ctx, broker)
	return err
}

// FlushAndCheckReceipts waits, like FlushStoreQueue, until the store queue's current messages are
// stored or parked. allStoreReceipts reports whether every writer records sequence number receipts
// for the detection of lost readings.
func FlushAndCheckReceipts(ctx context.Context, broker Broker) (allStoreReceipts bool, err error) {
	return flushQueue(ctx, broker, topology.StoreQueue)
}

// FlushWaveformQueue is like FlushStoreQueue, for the waveform queue.
func FlushWaveformQueue(ctx context.Context, broker Broker) error {
	_, err := flushQueue(ctx, broker, topology.WaveformQueue)
	return err
}

// IsFlushMarker reports whether message, from the store queue or the waveform queue, is a flush marker.
func IsFlushMarker(message []byte) bool { return bytes.HasPrefix(message, flushMarkerPrefix) }

func flushQueue(ctx context.Context, broker Broker, q queue.Spec) (allStoreReceipts bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	replies, err := broker.Listen(ctx, topology.FlushMarkerReplyTopic)
	if err != nil {
		return false, fmt.Errorf("listen to the writers: %w", err)
	}
	barrier := flushBarrier{queue: q, flushID: rand.Text(), roundsBySubscription: map[string]subscriptionRoundRange{}}
	for roundTicks := time.Tick(flushRoundInterval); !barrier.isComplete(); {
		select {
		case <-roundTicks:
			err = barrier.startRound(ctx, broker)
		case body, open := <-replies:
			if !open {
				err = errSubscriptionLost
			}
			barrier.recordReply(body)
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return false, barrier.newIncompleteFlushError()
		}
		if err != nil {
			return false, fmt.Errorf("call the writers: %w", err)
		}
	}
	return !barrier.hasWriterWithoutReceipts, nil
}

// A flushBarrier is the state of one FlushStoreQueue call. Each round reads the queue's message and
// consumer counts, and then sends one marker per consumer.
type flushBarrier struct {
	queue                queue.Spec
	flushID              string
	queueStatsByRound    []queue.Stats
	roundsBySubscription map[string]subscriptionRoundRange

	hasWriterWithoutReceipts bool // some writer does not store receipts
}

// A subscriptionRoundRange is the inclusive range of flush rounds during which one writer's
// subscription to the store queue is known to have existed.
type subscriptionRoundRange struct {
	firstRound int // the first round that started after the subscription's first reply
	lastRound  int // the highest round in the subscription's replies
}

func (r *flushBarrier) startRound(ctx context.Context, broker Broker) error {
	load, err := broker.GetStats(ctx, r.queue)
	if err != nil {
		return err
	}
	m, _ := json.Marshal(flushMarker{FlushID: r.flushID, RoundIndex: len(r.queueStatsByRound)}) // cannot fail for strings and numbers
	r.queueStatsByRound = append(r.queueStatsByRound, load)
	for range load.ConsumerCount {
		if err := broker.Publish(ctx, r.queue, fmt.Appendf(nil, "%s%s}", flushMarkerPrefix, m)); err != nil {
			return err
		}
	}
	return nil
}

func (r *flushBarrier) recordReply(body []byte) {
	var m flushMarker
	if json.Unmarshal(body, &m) != nil || m.FlushID != r.flushID {
		return
	}
	r.hasWriterWithoutReceipts = r.hasWriterWithoutReceipts || !m.WriterStoresReceipts
	knownRounds, ok := r.roundsBySubscription[m.SubscriptionID]
	if !ok {
		knownRounds.firstRound = len(r.queueStatsByRound)
	}
	knownRounds.lastRound = max(knownRounds.lastRound, m.RoundIndex)
	r.roundsBySubscription[m.SubscriptionID] = knownRounds
}

// isComplete reports whether there is a round in which the store queue was empty and the number of
// confirmed subscriptions equals the consumer count. A subscription is confirmed only if it replied
// both before and after the round's count was read, since only then was it certainly included in
// the count.
func (r *flushBarrier) isComplete() bool {
	for round, load := range r.queueStatsByRound {
		confirmedCount := 0
		for _, s := range r.roundsBySubscription {
			if s.firstRound <= round && round <= s.lastRound {
				confirmedCount++
			}
		}
		if load.WaitingMessageCount == 0 && confirmedCount > 0 && confirmedCount == load.ConsumerCount {
			return true
		}
	}
	return false
}

func (r *flushBarrier) newIncompleteFlushError() error {
	if len(r.queueStatsByRound) == 0 {
		return errors.New("the queue did not answer")
	}
	switch load := r.queueStatsByRound[len(r.queueStatsByRound)-1]; {
	case load.ConsumerCount == 0:
		return errors.New("no writer is running")
	case load.WaitingMessageCount > 0:
		return fmt.Errorf("the writers are %d messages behind", load.WaitingMessageCount)
	}
	return errors.New("a writer has not stored what it holds")
}
