package bridge

import (
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
	"github.com/wardwire/wardwire/internal/vitals"
)

// targetBatchBytes and roundRobinQuantumBytes are soft limits on encoded size. A reading or a
// reject is never split, so a large one may exceed either limit.
const (
	targetBatchBytes       = 256 << 10 // about 2,000 readings
	roundRobinQuantumBytes = 4 << 10   // what one connection adds to a batch in each round-robin turn
)

// pendingMessage is the part of one submitted message that has not yet been added to a batch.
type pendingMessage struct {
	readings []vitals.Reading
	reject   *vitals.Reject

	// storeEntries go only to the store queue, and monitorEntries only to the monitor queue. A
	// message with storeEntries is never split between batches.
	storeEntries, monitorEntries []envelope.Entry
	reportEntries                []envelope.Entry // device reports, which go to both queues ahead of the readings

	arrivedAt   time.Time
	reservation byteReservation
	onDurable   func()
	next        *pendingMessage // the next message in the same connectionQueue
}

// envelopeBatch is one envelope to publish to the broker, with the device messages that become
// durable when the envelope is confirmed.
type envelopeBatch struct {
	envelope.Envelope
	storeEntries           []envelope.Entry // sent to the store queue instead of Envelope.Entries
	reportEntries          []envelope.Entry // the device reports in Envelope.Entries, which the store queue gets too
	sizeBytes              int
	drainedConnectionCount int               // connection queues that this batch emptied
	completedMessages      []*pendingMessage // messages whose last part is in this batch
}

// Publishing a batch costs about as much as processing fifty device messages, and on a fast disk
// many senders would produce many small batches. So the delay before the next batch grows with the
// number of senders in the previous batch. There is no delay for a few senders, or after a full
// batch.
const (
	minSendersForBatchDelay  = 4
	baseInterBatchDelay      = time.Millisecond
	interBatchDelayPerSender = 40 * time.Microsecond
	maxInterBatchDelay       = 10 * time.Millisecond
)

// computeMinBatchInterval returns the minimum time from the start of publishing b until the next
// batch may be published, so that many senders share fewer batches.
func (b *envelopeBatch) computeMinBatchInterval() time.Duration {
	if b.drainedConnectionCount < minSendersForBatchDelay || b.sizeBytes >= targetBatchBytes {
		return 0
	}
	return min(baseInterBatchDelay+time.Duration(b.drainedConnectionCount)*interBatchDelayPerSender, maxInterBatchDelay)
}

// fairQueue holds the non-empty connection queues in round-robin order.
type fairQueue struct {
	nonEmptyOrClosedSignal wakeup.Signal // signalled when takeBatch should be called again

	mu                  sync.Mutex
	head, tail          *connectionQueue
	pendingReadingCount int // total across all connection queues
	closed              bool
}

func newFairQueue() *fairQueue { return &fairQueue{nonEmptyOrClosedSignal: wakeup.NewSignal()} }

// addUnlessClosed appends message to the queue of connection. If q is closed, it adds nothing and
// returns false.
func (q *fairQueue) addUnlessClosed(connection *connectionQueue, message *pendingMessage) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return false
	}
	if q.head == nil {
		q.nonEmptyOrClosedSignal.Send()
	}
	if connection.head == nil {
		connection.head = message
		q.appendQueue(connection)
	} else {
		connection.tail.next = message
	}
	connection.tail = message
	q.pendingReadingCount += len(message.readings)
	return true
}

func (q *fairQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.nonEmptyOrClosedSignal.Send()
}

func (q *fairQueue) appendQueue(connection *connectionQueue) {
	if q.head == nil {
		q.head = connection
	} else {
		q.tail.nextInRoundRobin = connection
	}
	q.tail = connection
}

// takeBatch fills a batch from the connection queues in round-robin order. The batch may be empty.
func (q *fairQueue) takeBatch() (b envelopeBatch, closed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	b.Readings = make([]vitals.Reading, 0, min(q.pendingReadingCount, targetBatchBytes/envelope.EstimateReadingSize(&vitals.Reading{})))
	for q.head != nil && b.sizeBytes < targetBatchBytes {
		l := q.head
		q.head = l.nextInRoundRobin
		l.nextInRoundRobin = nil
		b.fillFromQueue(l, b.sizeBytes+roundRobinQuantumBytes)
		if l.head != nil {
			q.appendQueue(l)
		} else {
			b.drainedConnectionCount++
		}
	}
	q.pendingReadingCount -= len(b.Readings)
	return b, q.closed
}

// fillFromQueue moves the pending messages of connection into b, oldest first, until b.sizeBytes
// reaches maxSizeBytes.
func (b *envelopeBatch) fillFromQueue(connection *connectionQueue, maxSizeBytes int) {
	for connection.head != nil && b.sizeBytes < maxSizeBytes {
		p := connection.head
		for _, entry := range p.reportEntries {
			b.Entries = append(b.Entries, entry)
			b.reportEntries = append(b.reportEntries, entry)
			b.sizeBytes += envelope.EstimateEntrySize(entry)
		}
		p.reportEntries = nil
		for len(p.readings) > 0 {
			if b.sizeBytes >= maxSizeBytes && len(p.storeEntries) == 0 {
				return
			}
			b.Readings = append(b.Readings, p.readings[0])
			b.sizeBytes += envelope.EstimateReadingSize(&p.readings[0])
			p.readings = p.readings[1:]
		}
		if p.reject != nil {
			b.Rejects = append(b.Rejects, *p.reject)
			b.sizeBytes += envelope.EstimateRejectSize(p.reject)
		}
		b.Entries = append(b.Entries, p.monitorEntries...)
		for _, entry := range p.storeEntries {
			b.storeEntries = append(b.storeEntries, entry)
			b.sizeBytes += envelope.EstimateEntrySize(entry)
		}
		b.completedMessages = append(b.completedMessages, p)
		connection.head = p.next
	}
	if connection.head == nil {
		connection.tail = nil
	}
}
