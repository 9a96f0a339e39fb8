package monitorapi

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/rpc"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
)

const (
	// WatchLeaseDuration is how long a monitor keeps broadcasting a ward after the last snapshot or
	// renewal request for it.
	WatchLeaseDuration   = 10 * time.Second
	leaseRenewalInterval = time.Second

	// maxBufferedBatchesPerViewer is how many batches a viewer may fall behind before batches are dropped
	// and it is sent a new snapshot.
	maxBufferedBatchesPerViewer = 256
)

// A Broker is the part of a queue.Broker that a Client needs.
type Broker interface {
	rpc.Caller
	Listen(ctx context.Context, topic string) (<-chan []byte, error)
}

// A Client calls the active monitor and receives its events, wherever it runs. It is safe for
// concurrent use, and holds one subscription for each ward that has viewers.
type Client struct {
	broker Broker
	log    *slog.Logger

	mu                  sync.Mutex
	subscriptionsByWard map[string]*wardSubscription
	// queuedSnapshotCallsByWard has a key for each ward whose runSnapshotCalls goroutine is
	// running. The value is the ward's next unsent snapshot call, or nil if none is queued.
	queuedSnapshotCallsByWard map[string]*sharedSnapshotCall
}

// A wardSubscription is one broker subscription to a ward's event batches, shared by all WatchWard
// callers (viewers) of that ward.
type wardSubscription struct {
	viewers                   map[chan EventBatch]struct{} // guarded by Client.mu
	firstSubscribeAttemptDone chan struct{}                // closed after the first attempt to subscribe
	cancelSubscription        context.CancelFunc
}

// NewClient returns a Client that uses broker. It needs no Run or Close call.
func NewClient(broker Broker, log *slog.Logger) *Client {
	return &Client{broker: broker, log: log, subscriptionsByWard: map[string]*wardSubscription{}, queuedSnapshotCallsByWard: map[string]*sharedSnapshotCall{}}
}

// WatchWard returns a channel that delivers a snapshot of ward and then every later event, in
// slices that the caller should flush once each. If events are missed, a new snapshot is sent in
// their place. The channel delivers nothing while no monitor is active, and is closed once ctx
// ends.
//
// The error is a not-found error if ward does not exist, and otherwise ErrNoMonitor.
func (f *Client) WatchWard(ctx context.Context, ward string) (<-chan []Event, error) {
	batches := make(chan EventBatch, maxBufferedBatchesPerViewer)
	r := f.addViewer(ctx, ward, batches)
	select {
	case <-r.firstSubscribeAttemptDone:
	case <-ctx.Done():
	case <-time.After(time.Second): // a missed batch is detected as a sequence gap
	}
	first, err := f.fetchSnapshot(ctx, ward)
	if err != nil {
		f.removeViewer(ward, batches)
		return nil, err
	}
	out := make(chan []Event)
	go func() {
		defer close(out)
		defer f.removeViewer(ward, batches)
		for next, ok := first, true; ok; next, ok = f.waitForNextBatch(ctx, ward, next.StreamPosition, batches) {
			if len(next.Events) == 0 {
				continue
			}
			select {
			case out <- next.Events:
			case <-ctx.Done():
				return
			}
		}
	}()
	return out, nil
}

// waitForNextBatch returns the batch that follows position, or a snapshot if that batch was missed.
// It returns false once ctx ends.
func (f *Client) waitForNextBatch(ctx context.Context, ward string, position StreamPosition, batches chan EventBatch) (EventBatch, bool) {
	for {
		// If the viewer's buffer is full, discard its batches and send a new snapshot. Otherwise
		// the viewer would show old heartbeats as current.
		overrun := len(batches) == cap(batches)
		select {
		case <-ctx.Done():
			return EventBatch{}, false
		case b := <-batches:
			if b.StreamID == position.StreamID && b.SequenceNumber <= position.SequenceNumber {
				continue
			}
			if b.StreamID == position.StreamID && b.SequenceNumber == position.SequenceNumber+1 && !overrun {
				return b, true
			}
		}
		for len(batches) > 0 {
			<-batches
		}
		// If fetchSnapshot fails, the loop waits for the next batch and then tries again.
		if fresh, err := f.fetchSnapshot(ctx, ward); err == nil {
			return fresh, true
		}
	}
}

func (f *Client) addViewer(ctx context.Context, ward string, viewer chan EventBatch) *wardSubscription {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.subscriptionsByWard[ward]
	if r == nil {
		ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
		r = &wardSubscription{viewers: map[chan EventBatch]struct{}{}, firstSubscribeAttemptDone: make(chan struct{}), cancelSubscription: stop}
		f.subscriptionsByWard[ward] = r
		go f.runSubscription(ctx, ward, r)
		go f.renewWatchLeasePeriodically(ctx, ward)
	}
	r.viewers[viewer] = struct{}{}
	return r
}

func (f *Client) removeViewer(ward string, viewer chan EventBatch) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.subscriptionsByWard[ward]
	if delete(r.viewers, viewer); len(r.viewers) == 0 {
		r.cancelSubscription()
		delete(f.subscriptionsByWard, ward)
	}
}

func (f *Client) runSubscription(ctx context.Context, ward string, r *wardSubscription) {
	markAttempted := sync.OnceFunc(func() { close(r.firstSubscribeAttemptDone) })
	_ = retry.Do(ctx, f.log, "follow a ward's events", func() error { // fails only once ctx ends
		bodies, err := f.broker.Listen(ctx, topology.FormatWardTopic(ward))
		markAttempted()
		if err != nil {
			return err
		}
		for body := range bodies {
			f.sendBatchToViewers(r, body)
		}
		return errors.New("the subscription was lost")
	})
}

func (f *Client) sendBatchToViewers(r *wardSubscription, body []byte) {
	batch, err := decodeBatch(body)
	if err != nil {
		f.log.Error("ignoring an unreadable broadcast", "error", err)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for viewer := range r.viewers {
		select {
		case viewer <- batch:
		default:
		}
	}
}

// renewWatchLeasePeriodically renews the watch lease of ward until ctx ends. A renewal also makes a
// newly active monitor start broadcasting the ward's events.
func (f *Client) renewWatchLeasePeriodically(ctx context.Context, ward string) {
	for range wakeup.IterateTicks(ctx, leaseRenewalInterval) {
		// The error is ignored: screens detect a missing monitor by the lack of heartbeats.
		_, _ = f.callMonitor(ctx, Request{Op: OpRenewWatchLease, WardID: ward})
	}
}
