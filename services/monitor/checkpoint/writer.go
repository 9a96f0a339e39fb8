// Package checkpoint makes the active monitor's state durable. It writes checkpoints to a journal in
// the broker, which the next monitor can read even while the store is down, and then passes their
// alert revisions through outboxes to the store queue and the notifier queue.
package checkpoint

import (
	"context"
	"encoding/json"
	"log/slog"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
)

const (
	// idleCheckpointInterval is the time between checkpoints while none is requested. No data is at risk
	// meanwhile, because a delivery is acknowledged only once its effects are saved.
	idleCheckpointInterval = 2 * time.Second
	// minCheckpointInterval is the pause after each checkpoint, so that a burst of alert changes is
	// saved by few journal writes.
	minCheckpointInterval = 25 * time.Millisecond
)

// A PendingCheckpoint holds the journal messages and alert revisions of one checkpoint that is
// about to be saved.
type PendingCheckpoint struct {
	JournalMessages []envelope.Envelope
	AlertRevisions  []alerts.Alert // the alert revisions made since the previous checkpoint
	// AckQueueDeliveries acknowledges the monitor queue deliveries whose state changes are in
	// JournalMessages. It is called once those messages are durable.
	AckQueueDeliveries func() error
}

// A BuildCheckpointFunc returns the state changes made since its last call, or the entire state if
// isFull. It adds the alert revisions in unpublished to the result's JournalMessages, as entries of
// alerts.QueueEntryKind.
type BuildCheckpointFunc func(isFull bool, unpublished []alerts.Alert) PendingCheckpoint

// A Writer saves the checkpoints of one leader session.
type Writer struct {
	journal           Journal
	outboxes          []*alertOutbox
	buildCheckpoint   BuildCheckpointFunc
	saveRequestSignal wakeup.Signal

	mu                  sync.Mutex
	nextCheckpointSaved chan struct{} // closed once the next checkpoint is in the journal
}

// NewWriter returns a Writer. Call Recover before Run.
func NewWriter(broker queue.DurableQueues, log *slog.Logger, buildCheckpoint BuildCheckpointFunc) *Writer {
	return &Writer{
		journal:             Journal{Broker: broker, Log: log},
		outboxes:            []*alertOutbox{newAlertOutbox(topology.NotifierQueue), newAlertOutbox(topology.StoreQueue)},
		buildCheckpoint:     buildCheckpoint,
		saveRequestSignal:   wakeup.NewSignal(),
		nextCheckpointSaved: make(chan struct{}),
	}
}

// Recover calls handleMessage with each journal message that earlier monitors saved, then calls
// onJournalRead, and replaces the journal with a full checkpoint.
func (w *Writer) Recover(ctx context.Context, handleMessage func(envelope.Envelope), onJournalRead func()) error {
	return w.compactJournal(ctx, func(e envelope.Envelope) {
		w.recoverAlertRevisions(e.Entries)
		handleMessage(e)
	}, onJournalRead)
}

// recoverAlertRevisions adds the revisions in entries to the outboxes, because they may not have
// reached their queues.
func (w *Writer) recoverAlertRevisions(entries []envelope.Entry) {
	for _, entry := range entries {
		var a alerts.Alert
		switch {
		case entry.Kind != alerts.QueueEntryKind:
		case json.Unmarshal(entry.Body, &a) == nil:
			w.addToOutboxes([]alerts.Alert{a})
		default:
			w.journal.Log.Error("skipping an unreadable entry in the monitor's journal", "kind", entry.Kind)
		}
	}
}

// RequestSave asks for a checkpoint without blocking. It returns a channel that is closed once
// every change made before the call is in the journal.
func (w *Writer) RequestSave() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.saveRequestSignal.Send()
	return w.nextCheckpointSaved
}

// Run saves checkpoints until one fails or ctx ends.
func (w *Writer) Run(ctx context.Context) error {
	for ticks := time.Tick(idleCheckpointInterval); ; {
		select {
		case <-ticks:
		case <-w.saveRequestSignal:
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := w.saveIncrementalCheckpoint(ctx); err != nil {
			return err
		}
		if err := retry.Sleep(ctx, minCheckpointInterval); err != nil {
			return err
		}
	}
}

func (w *Writer) saveIncrementalCheckpoint(ctx context.Context) error {
	saved := w.swapCheckpointSavedChannel()
	pending := w.buildCheckpoint(false, nil)
	if err := w.journal.AppendMessages(ctx, pending.JournalMessages); err != nil {
		return err
	}
	if err := w.finishSavedCheckpoint(pending, saved); err != nil || !w.journal.needsCompaction() {
		return err
	}
	return w.compactJournal(ctx, func(envelope.Envelope) {}, func() {})
}

func (w *Writer) compactJournal(ctx context.Context, handleMessage func(envelope.Envelope), onJournalRead func()) error {
	var pending PendingCheckpoint
	var saved chan struct{}
	err := w.journal.ReadAndCompact(ctx, handleMessage, func() []envelope.Envelope {
		onJournalRead()
		saved = w.swapCheckpointSavedChannel()
		pending = w.buildCheckpoint(true, w.listUnpublishedRevisions())
		return pending.JournalMessages
	})
	if err != nil {
		return err
	}
	return w.finishSavedCheckpoint(pending, saved)
}

// swapCheckpointSavedChannel installs a new channel for future RequestSave calls, and returns the
// channel that earlier callers wait on. Call it before building the checkpoint, so that the
// checkpoint includes those callers' changes.
func (w *Writer) swapCheckpointSavedChannel() chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	saved := w.nextCheckpointSaved
	w.nextCheckpointSaved = make(chan struct{})
	return saved
}

// finishSavedCheckpoint closes saved, adds pending's alert revisions to the outboxes, and
// acknowledges pending's queue deliveries. Call it once pending is in the journal.
func (w *Writer) finishSavedCheckpoint(pending PendingCheckpoint, saved chan struct{}) error {
	close(saved)
	w.addToOutboxes(pending.AlertRevisions)
	return pending.AckQueueDeliveries()
}
