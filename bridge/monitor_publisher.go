package bridge

import (
	"context"
	"log/slog"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/publisher"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// maxMonitorBufferBytes limits the encoded bytes buffered for the monitor queue.
	maxMonitorBufferBytes = 16 << 20
	// maxMonitorMessagesPerSecond limits the publish rate to the monitor queue. Excess batches are
	// merged, which avoids queue work that would delay acknowledgements.
	maxMonitorMessagesPerSecond = 100
)

// monitorPublisher copies each batch to the monitor queue without delaying the store queue. On
// buffer overflow the oldest batches are dropped, because their readings still reach the history
// and live monitoring needs the newest readings most.
type monitorPublisher struct {
	broker          publisher.Broker
	log             *slog.Logger
	droppedReadings prometheus.Counter
	rateLimiter     *rate.Limiter

	publishGoroutines sync.WaitGroup // done once everything sent has been published, or its context has ended

	mu               sync.Mutex
	isPublishing     bool // a goroutine is publishing, and will also publish the buffered batches
	bufferedBatches  []bufferedBatch
	bufferedBytes    int
	isOverflowLogged bool // the current overflow has been logged
}

// A bufferedBatch is an envelope that waits for the monitor queue, and its encoding.
type bufferedBatch struct {
	envelope.Envelope
	body []byte
}

func (b *bufferedBatch) getSizeBytes() int { return len(b.body) + messageOverheadBytes }

// send publishes the envelope e, already encoded as body, to the monitor queue asynchronously.
// Unless an earlier batch is still in progress, publishing has begun when send returns, so that a
// crash just after a device is acknowledged seldom keeps a reading from the monitor.
func (p *monitorPublisher) send(ctx context.Context, e envelope.Envelope, body []byte) {
	if p.bufferIfPublishing(bufferedBatch{Envelope: e, body: body}) {
		return
	}
	started := make(chan struct{})
	p.publishGoroutines.Go(func() {
		close(started)
		for more := true; more; body, more = p.takeMergedBatch() {
			err := publisher.SendUntilConfirmed(ctx, p.broker, topology.MonitorQueue, body, p.log, "hand readings to the monitor's queue")
			if err != nil || p.rateLimiter.Wait(ctx) != nil {
				return
			}
		}
	})
	<-started
}

func (p *monitorPublisher) bufferIfPublishing(b bufferedBatch) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.isPublishing {
		p.isPublishing = true
		return false
	}
	p.bufferedBatches = append(p.bufferedBatches, b)
	p.bufferedBytes += b.getSizeBytes()
	for p.bufferedBytes > maxMonitorBufferBytes {
		p.droppedReadings.Add(float64(len(p.popOldestBatch().Readings)))
		if !p.isOverflowLogged {
			p.isOverflowLogged = true
			p.log.Error("the monitor's queue is too far behind; readings are being stored without reaching screens or alerts")
		}
	}
	return true
}

func (p *monitorPublisher) popOldestBatch() bufferedBatch {
	b := p.bufferedBatches[0]
	p.bufferedBatches[0] = bufferedBatch{}
	p.bufferedBatches = p.bufferedBatches[1:]
	p.bufferedBytes -= b.getSizeBytes()
	return b
}

// takeMergedBatch returns the oldest buffered batches as one encoded envelope, so that a slow monitor
// queue receives fewer messages. If no batch is buffered, ok is false.
func (p *monitorPublisher) takeMergedBatch() (body []byte, ok bool) {
	switch batches := p.takeOldestBatches(); len(batches) {
	case 0:
		return nil, false
	case 1:
		return batches[0].body, true
	default:
		return mergeBatches(batches).Encode(), true
	}
}

// takeOldestBatches removes and returns about targetBatchBytes of the oldest buffered batches. If no
// batch is buffered, it clears isPublishing.
func (p *monitorPublisher) takeOldestBatches() (batches []bufferedBatch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for sizeBytes := 0; len(p.bufferedBatches) > 0 && sizeBytes < targetBatchBytes; {
		b := p.popOldestBatch()
		batches = append(batches, b)
		sizeBytes += b.getSizeBytes()
	}
	if len(batches) == 0 {
		p.isPublishing = false
		p.isOverflowLogged = false
	}
	return batches
}

// mergeBatches returns one envelope with the contents of batches, the sequence counts of the first
// batch and the latest HeartbeatTickTime.
func mergeBatches(batches []bufferedBatch) envelope.Envelope {
	readingCount := 0
	for i := range batches {
		readingCount += len(batches[i].Readings)
	}
	merged := envelope.Envelope{
		BridgeID:                   batches[0].BridgeID,
		PreviouslySentReportCount:  batches[0].PreviouslySentReportCount,
		PreviouslySentReadingCount: batches[0].PreviouslySentReadingCount,
		Readings:                   make([]vitals.Reading, 0, readingCount),
	}
	for _, b := range batches {
		merged.Readings = append(merged.Readings, b.Readings...)
		merged.Rejects = append(merged.Rejects, b.Rejects...)
		merged.Entries = append(merged.Entries, b.Entries...)
		merged.HeartbeatTickTime = max(merged.HeartbeatTickTime, b.HeartbeatTickTime)
	}
	return merged
}
