package writer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/watermark"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
)

// A batch of waveforms is stored when it reaches one of these limits. A longer batch has fewer
// blocks for the same samples, but delays the history.
const (
	maxWaveformBatchAge      = 2500 * time.Millisecond
	maxWaveformBatchIdleTime = 100 * time.Millisecond
	maxWaveformBatchBytes    = 32 << 20
	maxWaveformBatchMessages = 256

	// minLargeBlockBytes is the mean size from which blocks, such as a backlog's, gain little from
	// being combined with later ones.
	minLargeBlockBytes = 8 << 10
)

// A waveformBatch holds the decoded deliveries that are stored and acknowledged together.
type waveformBatch struct {
	deliveries      []queue.Delivery
	byteCount       int
	blocks          []waveblock.Block
	damagedMessages [][]byte
	hasFlushMarker  bool
}

// addDelivery decodes delivery into b. It fails only with waveblock.ErrNewerFormat.
func (b *waveformBatch) addDelivery(delivery queue.Delivery) error {
	b.deliveries = append(b.deliveries, delivery)
	b.byteCount += len(delivery.Body)
	if watermark.IsFlushMarker(delivery.Body) {
		b.hasFlushMarker = true
		return nil
	}
	blocks, err := waveblock.DecodeBatch(delivery.Body)
	switch {
	case errors.Is(err, waveblock.ErrNewerFormat):
		return err
	case err != nil, slices.ContainsFunc(blocks, func(b waveblock.Block) bool { return len(b.Data) == 0 || len(b.Data) > store.MaxWaveformBlockBytes }):
		b.damagedMessages = append(b.damagedMessages, delivery.Body)
	default:
		b.blocks = append(b.blocks, blocks...)
	}
	return nil
}

// getIdleTimeout returns how long b waits for another delivery. With a flush marker or large blocks,
// it takes only the deliveries that arrive at once.
func (b *waveformBatch) getIdleTimeout() time.Duration {
	if b.hasFlushMarker || b.byteCount >= len(b.blocks)*minLargeBlockBytes {
		return time.Millisecond
	}
	return maxWaveformBatchIdleTime
}

// collectWaveformBatch waits for a delivery, and returns it with those that follow until the batch
// reaches a limit.
func collectWaveformBatch(ctx context.Context, deliveries <-chan queue.Delivery) (*waveformBatch, error) {
	batch := new(waveformBatch)
	var ageLimit, idleLimit <-chan time.Time
	for batch.byteCount < maxWaveformBatchBytes && len(batch.deliveries) < maxWaveformBatchMessages {
		select {
		case delivery, isOpen := <-deliveries:
			if !isOpen {
				return nil, errSubscriptionLost
			}
			if ageLimit == nil {
				ageLimit = time.After(maxWaveformBatchAge)
			}
			if err := batch.addDelivery(delivery); err != nil {
				return nil, err
			}
			idleLimit = time.After(batch.getIdleTimeout())
		case <-ageLimit:
			return batch, nil
		case <-idleLimit:
			return batch, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return batch, nil
}
