package writer

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/vitals"
)

// These limits set how long a batch collects messages, and its maximum size. A batch writes one
// chunk per device however few readings the device has, so the collection time grows with the
// number of readings: a busy writer makes fuller chunks, and an idle writer adds little latency. A
// pause of minBatchCollectionDuration between messages ends the batch.
const (
	minBatchCollectionDuration    = 100 * time.Millisecond
	maxBatchCollectionDuration    = 2 * time.Second
	batchCollectionTimePerReading = time.Millisecond

	// maxBatchMessages is also the prefetch count, since RabbitMQ can limit prefetch only by count.
	// It bounds the messages in a writer's memory during an outage of any length.
	maxBatchMessages = 512
	maxBatchBytes    = 16 << 20
)

// A decodedMessage is a queue delivery with its decoded envelope, or the error from decoding it.
type decodedMessage struct {
	queue.Delivery
	envelope.Envelope
	decodeErr error
}

type messageBatch []decodedMessage

// collectBatch waits for a message from deliveries, and adds more until the collection time has
// passed with no message waiting, the batch is full, or ctx ends. On a message in a newer format,
// it returns the earlier messages and envelope.ErrNewerFormat. If deliveries is closed, it returns
// errSubscriptionLost and no batch, since the queue will redeliver the messages.
func (w *Writer) collectBatch(ctx context.Context, deliveries <-chan queue.Delivery) (messageBatch, error) {
	var b messageBatch
	var startedAt time.Time
	var linger time.Duration
	lingerTimer := time.NewTimer(math.MaxInt64)
	defer lingerTimer.Stop()
	for byteCount := 0; len(b) < maxBatchMessages && byteCount < maxBatchBytes; {
		var d queue.Delivery
		var open bool
		select {
		case d, open = <-deliveries:
		default:
			select {
			case d, open = <-deliveries:
			case <-lingerTimer.C:
				return b, nil
			case <-ctx.Done():
				return b, nil
			}
		}
		if !open {
			return nil, errSubscriptionLost
		}

		m := decodedMessage{Delivery: d}
		m.Envelope, m.decodeErr = envelope.Decode(d.Body)
		if errors.Is(m.decodeErr, envelope.ErrNewerFormat) {
			return b, m.decodeErr
		}
		if len(b) == 0 {
			startedAt = time.Now()
		}
		linger = min(linger+time.Duration(len(m.Readings))*batchCollectionTimePerReading, maxBatchCollectionDuration)
		lingerTimer.Reset(min(max(linger, minBatchCollectionDuration)-time.Since(startedAt), minBatchCollectionDuration))
		if len(m.Readings) > 0 {
			w.metrics.oldestUnstoredArrivalUnixMillis.CompareAndSwap(0, int64(m.Readings[0].ReceivedAt))
		}
		b, byteCount = append(b, m), byteCount+len(d.Body)
	}
	return b, nil
}

func (b messageBatch) findLatestTickTime() (latestTickTime vitals.Time) {
	for i := range b {
		latestTickTime = max(latestTickTime, b[i].HeartbeatTickTime)
	}
	return latestTickTime
}

// mergeEnvelopes returns the readings, rejects and entries of all of b's messages as one envelope.
func (b messageBatch) mergeEnvelopes() envelope.Envelope {
	n := 0
	for i := range b {
		n += len(b[i].Readings)
	}
	all := envelope.Envelope{Readings: make([]vitals.Reading, 0, n)}
	for i := range b {
		all.Readings = append(all.Readings, b[i].Readings...)
		all.Rejects = append(all.Rejects, b[i].Rejects...)
		all.Entries = append(all.Entries, b[i].Entries...)
	}
	return all
}
