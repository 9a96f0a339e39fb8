package bridge

import (
	"context"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
)

// A pending message counts toward the limiter's byte limits with its size as the device sent it,
// plus messageOverheadBytes for bookkeeping.
const (
	messageOverheadBytes = 256

	lowVolumeSenderPoolBytes  = 8 << 20
	highVolumeSenderPoolBytes = 16 << 20
	// maxLowVolumePendingBytes is the most bytes that one connection may have pending and still reserve
	// from the pool for low-volume senders.
	maxLowVolumePendingBytes = 32 << 10
)

// pendingBytesLimiter limits the total size of the messages that are not yet durable. Low-volume
// senders have a separate pool, so high-volume senders never block them.
type pendingBytesLimiter struct {
	lowVolumeSenderPool, highVolumeSenderPool *semaphore.Weighted
	shutdownCtx                               context.Context
	pendingBytesGauge                         prometheus.Gauge
}

// byteReservation records the bytes that one pending message has acquired from the
// pendingBytesLimiter, so that they can be released.
type byteReservation struct {
	pool                    *semaphore.Weighted
	connectionReservedBytes *atomic.Int64
	sizeBytes               int64
}

func newPendingBytesLimiter(shutdownCtx context.Context, pendingBytesGauge prometheus.Gauge) *pendingBytesLimiter {
	return &pendingBytesLimiter{lowVolumeSenderPool: semaphore.NewWeighted(lowVolumeSenderPoolBytes), highVolumeSenderPool: semaphore.NewWeighted(highVolumeSenderPoolBytes), shutdownCtx: shutdownCtx, pendingBytesGauge: pendingBytesGauge}
}

// acquire blocks until a pool has capacity for a message of messageBytes, and adds the reserved
// size to connectionBytes, the sending connection's total. It fails if ctx ends or shutdown begins
// while waiting.
func (r *pendingBytesLimiter) acquire(ctx context.Context, connectionBytes *atomic.Int64, messageBytes int) (byteReservation, error) {
	c := byteReservation{pool: r.lowVolumeSenderPool, connectionReservedBytes: connectionBytes, sizeBytes: int64(min(messageBytes, ingest.MaxPayloadBytes) + messageOverheadBytes)}
	if connectionBytes.Load()+c.sizeBytes > maxLowVolumePendingBytes {
		c.pool = r.highVolumeSenderPool
	}
	if !c.pool.TryAcquire(c.sizeBytes) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(r.shutdownCtx, func() { cancel(ErrStopped) })()
		if c.pool.Acquire(ctx, c.sizeBytes) != nil {
			return byteReservation{}, context.Cause(ctx)
		}
	}
	connectionBytes.Add(c.sizeBytes)
	r.pendingBytesGauge.Add(float64(c.sizeBytes))
	return c, nil
}

func (r *pendingBytesLimiter) release(reserved byteReservation) {
	r.pendingBytesGauge.Sub(float64(reserved.sizeBytes))
	reserved.connectionReservedBytes.Add(-reserved.sizeBytes)
	reserved.pool.Release(reserved.sizeBytes)
}
