package device

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/platform/wakeup"
)

const (
	// maxFreshReadingAge is the age up to which a reading is sent ahead of the backlog.
	maxFreshReadingAge = 10 * time.Second
	// targetBatchBytes is the payload size at which no more readings are added to an MQTT message.
	// It holds several hundred readings, but is small enough not to delay a fresh reading on a slow
	// link.
	targetBatchBytes = 32 << 10
)

// outboxEntry is a reading or a waveform message in the outbox, and in its journal.
type outboxEntry struct {
	SequenceNumber   uint64          `json:"seq"`
	Device           string          `json:"device"`
	MeasuredAtMillis int64           `json:"time"` // Unix milliseconds
	Payload          json.RawMessage `json:"reading"`
}

// A messageBatch holds the readings that are sent in one MQTT message, all from one device.
type messageBatch struct {
	entries   []*outboxEntry
	isBacklog bool
}

func (b messageBatch) getDevice() string { return b.entries[0].Device }

func (b messageBatch) encodePayload() []byte {
	if len(b.entries) == 1 {
		return b.entries[0].Payload
	}
	array := []byte{'['}
	for _, e := range b.entries {
		array = append(append(array, e.Payload...), ',')
	}
	array[len(array)-1] = ']'
	return array
}

// roundRobinQueue holds the readings that await sending, and serves their devices in round-robin
// order.
type roundRobinQueue struct {
	deviceOrder     []string
	entriesByDevice map[string][]*outboxEntry
}

func (r *roundRobinQueue) push(e *outboxEntry) {
	if r.entriesByDevice == nil {
		r.entriesByDevice = map[string][]*outboxEntry{}
	}
	if len(r.entriesByDevice[e.Device]) == 0 {
		r.deviceOrder = append(r.deviceOrder, e.Device)
	}
	r.entriesByDevice[e.Device] = append(r.entriesByDevice[e.Device], e)
}

// pop removes and returns up to one MQTT message's worth of readings from the next device that is
// not in deniedDevices, or nil if there is no such device.
func (r *roundRobinQueue) pop(deniedDevices []string) []*outboxEntry {
	for range len(r.deviceOrder) {
		device := r.deviceOrder[0]
		r.deviceOrder = r.deviceOrder[1:]
		if slices.Contains(deniedDevices, device) {
			r.deviceOrder = append(r.deviceOrder, device)
			continue
		}
		waiting, n := r.entriesByDevice[device], 0
		for size := 0; n < len(waiting) && size < targetBatchBytes; n++ {
			size += len(waiting[n].Payload)
		}
		if n == len(waiting) {
			delete(r.entriesByDevice, device)
		} else {
			r.entriesByDevice[device] = waiting[n:]
			r.deviceOrder = append(r.deviceOrder, device)
		}
		return waiting[:n]
	}
	return nil
}

// An outboxLimit bounds the total size of an outbox's entries.
type outboxLimit struct {
	maxSize      int
	getEntrySize func(*outboxEntry) int
	sizeUnit     string // for messages
	entryNoun    string // for messages, in the plural
}

func newReadingLimit(maxCount int) outboxLimit {
	return outboxLimit{maxCount, func(*outboxEntry) int { return 1 }, "readings", "readings"}
}

func newWaveformLimit(maxBytes int) outboxLimit {
	return outboxLimit{maxBytes, func(e *outboxEntry) int { return len(e.Payload) }, "bytes of waveforms", "waveform messages"}
}

func (l outboxLimit) sumEntrySizes(entries []*outboxEntry) (size int) {
	for _, e := range entries {
		size += l.getEntrySize(e)
	}
	return size
}

// An outbox holds each entry from when it is sent until its acknowledgement.
type outbox struct {
	limit              outboxLimit
	log                *slog.Logger
	entriesAddedSignal wakeup.Signal // signalled when readings are added

	mu                                       sync.Mutex
	journal                                  *journal // nil for an outbox in memory
	unackedEntries                           map[uint64]*outboxEntry
	unackedSize                              int             // of unackedEntries, as limit measures it
	oldestSequenceNumber, lastSequenceNumber uint64          // inclusive bounds on the keys of unackedEntries
	freshQueue, backlogQueue                 roundRobinQueue // the pending readings that are not in flight
	ackSignal                                chan struct{}
	closed                                   bool
}

func openOutbox(dir string, limit outboxLimit, log *slog.Logger) (*outbox, error) {
	o := &outbox{
		limit:                limit,
		log:                  log,
		entriesAddedSignal:   wakeup.NewSignal(),
		unackedEntries:       map[uint64]*outboxEntry{},
		oldestSequenceNumber: 1,
		ackSignal:            make(chan struct{}),
	}
	if dir == "" {
		return o, nil
	}
	journal, entries, err := openJournal(dir, log)
	if err != nil {
		return nil, err
	}
	o.journal = journal
	o.unackedSize = limit.sumEntrySizes(entries)
	o.lastSequenceNumber = uint64(len(entries))
	for _, e := range entries {
		o.unackedEntries[e.SequenceNumber] = e
	}
	return o, nil
}

func (o *outbox) add(entries []*outboxEntry) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	addedSize := o.limit.sumEntrySizes(entries)
	switch {
	case o.closed:
		return ErrClosed
	case o.unackedSize+addedSize > o.limit.maxSize:
		return fmt.Errorf("%w: it holds %d of %d %s, and cannot take %d more", ErrFull, o.unackedSize, o.limit.maxSize, o.limit.sizeUnit, addedSize)
	}
	for _, e := range entries {
		o.lastSequenceNumber++
		e.SequenceNumber = o.lastSequenceNumber
	}
	if o.journal != nil {
		if err := o.journal.appendRecord(journalRecord{AddedEntries: entries}); err != nil {
			return fmt.Errorf("write to the outbox: %w", err)
		}
	}
	for _, e := range entries {
		o.unackedEntries[e.SequenceNumber] = e
	}
	o.unackedSize += addedSize
	o.enqueueAsFreshOrBacklog(entries)
	o.entriesAddedSignal.Send()
	return nil
}

func (o *outbox) enqueueAsFreshOrBacklog(entries []*outboxEntry) {
	freshFrom := time.Now().Add(-maxFreshReadingAge).UnixMilli()
	for _, e := range entries {
		if e.MeasuredAtMillis >= freshFrom {
			o.freshQueue.push(e)
		} else {
			o.backlogQueue.push(e)
		}
	}
}

// requeuePending queues every pending reading for sending again, on a new connection.
func (o *outbox) requeuePending() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.freshQueue = roundRobinQueue{}
	o.backlogQueue = roundRobinQueue{}
	o.enqueueAsFreshOrBacklog(sortBySequence(o.unackedEntries))
}

func sortBySequence(entries map[uint64]*outboxEntry) []*outboxEntry {
	return slices.SortedFunc(maps.Values(entries), func(a, b *outboxEntry) int { return cmp.Compare(a.SequenceNumber, b.SequenceNumber) })
}

// takeBatch dequeues the readings of the next MQTT message, skipping deniedDevices. Fresh readings
// come first, and backlog readings only if includeBacklog is set. The readings stay in the outbox
// until removeAckedBatch is called.
func (o *outbox) takeBatch(deniedDevices []string, includeBacklog bool) (messageBatch, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	b := messageBatch{entries: o.freshQueue.pop(deniedDevices)}
	if b.entries == nil && includeBacklog {
		b = messageBatch{entries: o.backlogQueue.pop(deniedDevices), isBacklog: true}
	}
	return b, b.entries != nil
}

// removeAckedBatch removes the readings of b, which the hub has acknowledged, from the outbox.
func (o *outbox) removeAckedBatch(b messageBatch) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unackedSize -= o.limit.sumEntrySizes(b.entries)
	var acked journalRecord
	for _, e := range b.entries {
		delete(o.unackedEntries, e.SequenceNumber)
		acked.AckedSequenceNumbers = append(acked.AckedSequenceNumbers, e.SequenceNumber)
	}
	close(o.ackSignal)
	o.ackSignal = make(chan struct{})

	if o.journal == nil {
		return
	}
	err := o.journal.appendRecord(acked)
	if o.journal.needsCompaction(len(o.unackedEntries)) {
		err = o.journal.rewriteFile(sortBySequence(o.unackedEntries))
	}
	if err != nil {
		o.log.Warn("cannot note an acknowledgement in the outbox; a restart may resend the readings", "error", err)
	}
}

// isAckedThrough reports whether every reading with a sequence number up to seq is acknowledged.
// The returned channel is closed at the next acknowledgement, when the result may change.
func (o *outbox) isAckedThrough(seq uint64) (bool, <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.oldestSequenceNumber <= o.lastSequenceNumber && o.unackedEntries[o.oldestSequenceNumber] == nil {
		o.oldestSequenceNumber++
	}
	return o.oldestSequenceNumber > seq, o.ackSignal
}

func (o *outbox) getLastSequenceNumber() uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.lastSequenceNumber
}

func (o *outbox) countPending() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.unackedEntries)
}

// listPendingDevices returns the devices that have readings pending.
func (o *outbox) listPendingDevices() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	seen := map[string]bool{}
	for _, e := range o.unackedEntries {
		seen[e.Device] = true
	}
	return slices.Collect(maps.Keys(seen))
}

func (o *outbox) close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return nil
	}
	o.closed = true
	if o.journal != nil {
		return o.journal.close()
	}
	if n := len(o.unackedEntries); n > 0 {
		return fmt.Errorf("%d %s were never acknowledged, and may be lost; flush them before Close, or set OutboxDir", n, o.limit.entryNoun)
	}
	return nil
}
