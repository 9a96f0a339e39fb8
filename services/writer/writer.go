// Package writer moves messages from the store queue into the store, and runs maintenance on the
// history. Writers are stateless, so any number of them can run.
package writer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/domain/retention"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/queueloss"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/pipeline/watermark"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
)

const (
	// shutdownDrainTimeout is how long a stopping writer keeps trying to store its current batch. After
	// that, the queue redelivers the batch to another writer.
	shutdownDrainTimeout = 5 * time.Second
	// newerFormatResubscribeDelay is how long a writer stops consuming after it receives a message
	// in a newer format, so that a writer of a newer version can consume that message.
	newerFormatResubscribeDelay = 5 * time.Second
	// unwritableBatchRequeueTimeout is how long a writer that cannot write keeps its batch before returning
	// it to the queue, since other writers may be able to reach the store.
	unwritableBatchRequeueTimeout = 10 * time.Second
)

var (
	errNotConsumingStoreQueue = errors.New("the writer is not consuming the store queue")
	errStoreWriteFailed       = errors.New("cannot write to the store")
	errSubscriptionLost       = errors.New("the subscription was lost")
)

// An EntryHandler stores bodies, the JSON bodies of the envelope entries of one kind, such as audit
// events. The handler must tolerate duplicates and reordering, and must return store.ErrUnstorable
// for an undecodable body. Any other error is retried indefinitely.
type EntryHandler = func(ctx context.Context, bodies []json.RawMessage) error

// Config holds a Writer's dependencies and settings.
type Config struct {
	Broker              queue.Broker
	Store               store.Store
	EntryHandlersByKind map[string]EntryHandler // the handler for each entry kind

	// PrerequisiteHandlersByKind holds the handlers of the entry kinds that must be stored before
	// the readings of the same message. If such an entry cannot be stored, the readings are not
	// stored either.
	PrerequisiteHandlersByKind map[string]EntryHandler

	// RetentionPeriod is how long readings and rejected messages are kept. 0 keeps them
	// indefinitely.
	RetentionPeriod    time.Duration
	RetentionClock     *retention.Clock
	CorruptionReporter *history.CorruptionReporter

	// QueueLossCheckInterval is the mean time between checks for readings that the store queue has
	// dropped. 0 disables the checks, and the batch receipts that they rely on.
	QueueLossCheckInterval time.Duration

	Log             *slog.Logger
	MetricsRegistry prometheus.Registerer
}

// A Writer consumes the store queue. It acknowledges a message only once all of its content is
// stored, or the message is parked.
type Writer struct {
	cfg                  Config
	readingHistory       *history.History
	rejectedMessageStore *rejects.Store
	metrics              *writerMetrics

	batchReceiptRecorder *queueloss.ReceiptRecorder

	readinessErr atomic.Pointer[error] // points to nil while the writer is ready
}

// New returns a Writer, which does nothing until Run is called.
func New(cfg Config) *Writer {
	w := &Writer{
		cfg:                  cfg,
		readingHistory:       history.New(cfg.Store).WithCorruptionReporter(cfg.CorruptionReporter),
		rejectedMessageStore: rejects.NewStore(cfg.Store),
		metrics:              newWriterMetrics(cfg.MetricsRegistry, cfg.Broker),

		batchReceiptRecorder: queueloss.NewReceiptRecorder(cfg.Store),
	}
	w.setReadinessErr(errNotConsumingStoreQueue)
	return w
}

// Ready returns nil if the writer is consuming and its last write succeeded.
func (w *Writer) Ready() error { return *w.readinessErr.Load() }

func (w *Writer) setReadinessErr(readinessErr error) { w.readinessErr.Store(&readinessErr) }

// Run consumes the store queue until ctx ends, and retries through any outage. It then stores the
// current batch and returns nil.
func (w *Writer) Run(ctx context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { w.runMaintenance(ctx) })
	background.Go(func() { w.runQueueLossChecks(ctx) })

	drainCtx, cancelDrain := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelDrain()
	context.AfterFunc(ctx, func() { time.AfterFunc(shutdownDrainTimeout, cancelDrain) })

	_ = retry.Do(ctx, w.cfg.Log, "consume the store queue", func() error { // fails only when ctx ends
		if errors.Is(w.Ready(), envelope.ErrNewerFormat) && retry.Sleep(ctx, newerFormatResubscribeDelay) != nil {
			return ctx.Err()
		}
		if errors.Is(w.Ready(), errStoreWriteFailed) {
			if err := w.cfg.Store.Ping(ctx); err != nil {
				return err
			}
			w.setReadinessErr(errNotConsumingStoreQueue)
		}
		w.metrics.oldestUnstoredArrivalUnixMillis.Store(0)
		err := w.consumeStoreQueue(ctx, drainCtx)
		if errors.Is(err, envelope.ErrNewerFormat) {
			err = fmt.Errorf("left a message in the store queue for a newer writer: %w", err)
			w.setReadinessErr(err)
		} else if ctx.Err() != nil || !errors.Is(w.Ready(), errStoreWriteFailed) {
			w.setReadinessErr(errNotConsumingStoreQueue)
		}
		return err
	})
	return nil
}

// consumeStoreQueue runs one subscription. It receives messages until ctx ends, and keeps storing
// those received until drainCtx ends. Messages that are unacknowledged when it returns are
// redelivered.
func (w *Writer) consumeStoreQueue(ctx, drainCtx context.Context) error {
	consumer, err := w.cfg.Broker.Consume(ctx, topology.StoreQueue, maxBatchMessages)
	if err != nil {
		return err
	}
	defer consumer.Close()
	if errors.Is(w.Ready(), errNotConsumingStoreQueue) {
		w.setReadinessErr(nil)
	}

	progress := watermark.NewWriterProgressReporter(w.cfg.Broker, w.cfg.QueueLossCheckInterval > 0)
	for ctx.Err() == nil {
		b, err := w.collectBatch(ctx, consumer.Deliveries())
		if len(b) > 0 {
			if err := w.storeAndAckBatch(drainCtx, consumer, b); err != nil {
				return err
			}
			progress.ReportStoredTick(drainCtx, b.findLatestTickTime())
			for i := range b {
				progress.ReplyToFlushMarker(drainCtx, b[i].Body)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// storeAndAckBatch stores batch, and only then acknowledges its messages through consumer, so that
// a failure before the write causes a redelivery.
func (w *Writer) storeAndAckBatch(ctx context.Context, consumer queue.Consumer, batch messageBatch) error {
	ctx, cancelBatch := context.WithCancelCause(ctx)
	defer cancelBatch(nil)
	go func() {
		for retry.Sleep(ctx, unwritableBatchRequeueTimeout) == nil {
			if errors.Is(w.Ready(), errStoreWriteFailed) {
				cancelBatch(errStoreWriteFailed)
			}
		}
	}()

	startedAt := time.Now()
	if err := w.storeOrParkBatch(ctx, batch); err != nil {
		return err
	}
	if err := w.storeBatchReceiptForLossCheck(ctx, batch); err != nil {
		return err
	}
	w.metrics.batchStoreDurationSeconds.Observe(time.Since(startedAt).Seconds())
	w.metrics.oldestUnstoredArrivalUnixMillis.Store(0)

	if err := consumer.Ack(batch[len(batch)-1].Delivery); err != nil {
		return fmt.Errorf("acknowledge a batch: %w", err)
	}
	return nil
}
