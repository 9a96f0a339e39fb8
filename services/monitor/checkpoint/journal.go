package checkpoint

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
)

const (
	// The whole journal is read before any message is acknowledged, so the compaction thresholds
	// must keep the journal well below journalPrefetchCount messages.
	journalPrefetchCount       = 2000
	compactionMessageThreshold = 500
	compactionByteThreshold    = 4 << 20
	compactionInterval         = time.Minute

	journalOperationTimeout = 10 * time.Second
)

// HeaderEntryKind is the kind of the envelope entry that holds a JournalHeader.
const HeaderEntryKind = "journal"

// ErrNewerLeader means that the journal holds a higher leader epoch than this monitor's.
var ErrNewerLeader = errors.New("another monitor has taken over")

// A JournalHeader is the first entry of each journal message. It holds the writing monitor's leader
// epoch, or marks the end of the journal.
type JournalHeader struct {
	// LeaderEpoch is one more than the highest epoch that the writing monitor found in the journal
	// when it took over. It is a fencing token against an earlier monitor that was suspended and
	// then writes again.
	LeaderEpoch int64 `json:"term"`
	// EndOfJournalToken is a random string that a reader publishes before reading. When the reader
	// receives the token back, it has read the whole journal.
	EndOfJournalToken string `json:"mark,omitempty"`
}

// A Journal reads and writes the topology.MonitorJournalQueue queue for one leader session. Each message is an
// envelope: a JournalHeader, then entries and readings, each of which replaces any earlier copy.
// Compaction writes a full checkpoint and acknowledges all earlier messages.
type Journal struct {
	Broker      queue.DurableQueues
	Log         *slog.Logger
	LeaderEpoch int64 // 0 until the journal has been read

	compactedAt                             time.Time
	lastCompactionByteCount                 int // the bytes written by the last compaction
	appendedMessageCount, appendedByteCount int // written since the last compaction
}

// AppendMessages publishes messages in order, and returns once they are durable.
func (j *Journal) AppendMessages(ctx context.Context, messages []envelope.Envelope) error {
	for _, message := range messages {
		if err := j.publishMessage(ctx, JournalHeader{LeaderEpoch: j.LeaderEpoch}, message); err != nil {
			return err
		}
	}
	return nil
}

func (j *Journal) publishMessage(ctx context.Context, h JournalHeader, e envelope.Envelope) error {
	ctx, cancel := context.WithTimeout(ctx, journalOperationTimeout)
	defer cancel()
	e.Entries = append([]envelope.Entry{envelope.NewEntry(HeaderEntryKind, h)}, e.Entries...)
	body := e.Encode()
	j.appendedMessageCount++
	j.appendedByteCount += len(body)
	if err := j.Broker.Publish(ctx, topology.MonitorJournalQueue, body); err != nil {
		return fmt.Errorf("write the journal: %w", err)
	}
	return nil
}

// needsCompaction reports whether the journal's message count, size or age has reached its
// compaction threshold.
func (j *Journal) needsCompaction() bool {
	return j.appendedMessageCount >= compactionMessageThreshold || j.appendedByteCount >= 2*j.lastCompactionByteCount+compactionByteThreshold ||
		j.appendedMessageCount > 0 && time.Since(j.compactedAt) >= compactionInterval
}

// ReadAndCompact calls handleMessage with each journal message, and then replaces the journal's
// contents with the messages that buildCheckpoint returns.
func (j *Journal) ReadAndCompact(ctx context.Context, handleMessage func(envelope.Envelope), buildCheckpoint func() []envelope.Envelope) error {
	consumer, err := j.Broker.Consume(ctx, topology.MonitorJournalQueue, journalPrefetchCount)
	if err != nil {
		return fmt.Errorf("read the journal: %w", err)
	}
	defer consumer.Close()
	end, highestEpoch, err := j.readToEnd(ctx, consumer, handleMessage)
	switch {
	case err != nil:
		return fmt.Errorf("read the journal: %w", err)
	case j.LeaderEpoch == 0:
		j.LeaderEpoch = highestEpoch + 1
	case highestEpoch > j.LeaderEpoch:
		return ErrNewerLeader
	}
	j.appendedByteCount = 0
	if err := j.AppendMessages(ctx, buildCheckpoint()); err != nil {
		return err
	}
	j.compactedAt = time.Now()
	j.lastCompactionByteCount = j.appendedByteCount
	j.appendedMessageCount = 0
	j.appendedByteCount = 0
	return consumer.Ack(end)
}

// readToEnd calls handleMessage with each journal message, and returns the last delivery and the
// highest leader epoch. It skips a message whose epoch is lower than an earlier message's.
func (j *Journal) readToEnd(ctx context.Context, consumer queue.Consumer, handleMessage func(envelope.Envelope)) (end queue.Delivery, highestEpoch int64, err error) {
	endMarker := rand.Text()
	if err := j.publishMessage(ctx, JournalHeader{EndOfJournalToken: endMarker}, envelope.Envelope{}); err != nil {
		return end, 0, err
	}
	for {
		var ok bool
		select {
		case end, ok = <-consumer.Deliveries():
			if !ok {
				return end, 0, errors.New("the subscription was lost")
			}
		case <-time.After(journalOperationTimeout):
			return end, 0, errors.New("it is not being delivered; another monitor may hold it")
		case <-ctx.Done():
			return end, 0, ctx.Err()
		}
		var h JournalHeader
		e, err := envelope.Decode(end.Body)
		switch {
		case errors.Is(err, envelope.ErrNewerFormat):
			return end, 0, err
		case err != nil || len(e.Entries) == 0 || json.Unmarshal(e.Entries[0].Body, &h) != nil:
			j.Log.Error("skipping an unreadable message in the monitor's journal")
		case h.EndOfJournalToken == endMarker:
			return end, highestEpoch, nil
		case h.LeaderEpoch >= highestEpoch:
			highestEpoch = h.LeaderEpoch
			handleMessage(e)
		}
	}
}
