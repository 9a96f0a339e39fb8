package writer

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/queueloss"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/pipeline/watermark"
	"github.com/wardwire/wardwire/internal/platform/retry"
)

// queueLossCheckFlushTimeout limits how long a check for lost readings waits for the store queue to
// be flushed. The timeout is short, because a flush adds marker messages to a queue that may be at
// its length limit.
const queueLossCheckFlushTimeout = 10 * time.Second

// storeBatchReceiptForLossCheck stores a receipt, the record that a writer consumed the messages of
// batch, if queue loss checks are enabled. The call must succeed before batch is acknowledged.
func (w *Writer) storeBatchReceiptForLossCheck(ctx context.Context, batch messageBatch) error {
	if w.cfg.QueueLossCheckInterval == 0 {
		return nil
	}
	messages := make([]envelope.Envelope, len(batch))
	for i := range batch {
		messages[i] = batch[i].Envelope
	}
	return w.retryStoreWrite(ctx, func() error { return w.batchReceiptRecorder.RecordBatch(ctx, messages) })
}

// runQueueLossChecks reports the readings that the store queue has dropped, until ctx ends.
func (w *Writer) runQueueLossChecks(ctx context.Context) {
	interval := w.cfg.QueueLossCheckInterval
	if interval == 0 {
		return
	}
	detector := queueloss.NewDetector(w.cfg.Store, w.flushStoreQueueForLossCheck)
	// The interval is randomized, so that the loss checks of different writers seldom run at the
	// same time and conflict.
	for retry.Sleep(ctx, interval/2+rand.N(interval)) == nil {
		lostCount, err := detector.CheckForLoss(ctx)
		if lostCount > 0 {
			w.metrics.queueLostReadingsCounter.Add(float64(lostCount))
			w.cfg.Log.Error("the store queue has lost acknowledged readings; unless it was purged or deleted, "+
				"remove the RabbitMQ policy that gives it overflow=drop-head, a message-ttl, expires or a delivery-limit", "readings", lostCount)
		}
		if err != nil && ctx.Err() == nil {
			w.cfg.Log.Warn("cannot check the store queue for lost readings; will try again later", "error", err)
		}
	}
}

// flushStoreQueueForLossCheck implements queueloss.FlushStoreQueueFunc: it flushes the store queue, and
// reports whether every writer records receipts. It fails if the queue has a backlog, because the
// flush's marker messages could then cause readings to be dropped.
func (w *Writer) flushStoreQueueForLossCheck(ctx context.Context) (allWritersRecordReceipts bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, queueLossCheckFlushTimeout)
	defer cancel()
	load, err := w.cfg.Broker.GetStats(ctx, topology.StoreQueue)
	if err != nil {
		return false, err
	}
	if load.WaitingMessageCount > 0 {
		return false, fmt.Errorf("%d messages are waiting in the store queue", load.WaitingMessageCount)
	}
	return watermark.FlushAndCheckReceipts(ctx, w.cfg.Broker)
}
