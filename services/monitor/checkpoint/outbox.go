package checkpoint

import (
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/publisher"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
)

// maxRevisionsPerMessage keeps a queue message to about a megabyte.
const maxRevisionsPerMessage = 1000

// An alertOutbox holds the latest revision of each alert that is in the journal and not yet in
// destination. Each destination has its own, so that a full store queue delays only the history.
type alertOutbox struct {
	destination         queue.Spec
	revisionAddedSignal wakeup.Signal

	mu                 sync.Mutex
	revisionsByAlertID map[string]alerts.Alert
}

func newAlertOutbox(destination queue.Spec) *alertOutbox {
	return &alertOutbox{destination: destination, revisionAddedSignal: wakeup.NewSignal(), revisionsByAlertID: map[string]alerts.Alert{}}
}

func (o *alertOutbox) add(revisions []alerts.Alert) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, a := range revisions {
		if a.Revision > o.revisionsByAlertID[a.ID].Revision {
			o.revisionsByAlertID[a.ID] = a
			o.revisionAddedSignal.Send()
		}
	}
}

func (o *alertOutbox) listPendingRevisions() []alerts.Alert {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Collect(maps.Values(o.revisionsByAlertID))
}

func (o *alertOutbox) removePublishedRevisions(revisions []alerts.Alert) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, a := range revisions {
		if o.revisionsByAlertID[a.ID].Revision == a.Revision {
			delete(o.revisionsByAlertID, a.ID)
		}
	}
}

// PublishAlertRevisions sends the saved alert revisions to the store queue and to the notifier queue
// until ctx ends.
func (w *Writer) PublishAlertRevisions(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, outbox := range w.outboxes {
		group.Go(func() error { return w.publishOutbox(ctx, outbox) })
	}
	return group.Wait()
}

func (w *Writer) addToOutboxes(revisions []alerts.Alert) {
	for _, outbox := range w.outboxes {
		outbox.add(revisions)
	}
}

// listUnpublishedRevisions returns the latest revision of each alert that is in any outbox.
func (w *Writer) listUnpublishedRevisions() []alerts.Alert {
	union := newAlertOutbox(queue.Spec{})
	for _, outbox := range w.outboxes {
		union.add(outbox.listPendingRevisions())
	}
	return union.listPendingRevisions()
}

func (w *Writer) publishOutbox(ctx context.Context, outbox *alertOutbox) error {
	for {
		select {
		case <-outbox.revisionAddedSignal:
		case <-ctx.Done():
			return ctx.Err()
		}
		for batch := range slices.Chunk(outbox.listPendingRevisions(), maxRevisionsPerMessage) {
			var e envelope.Envelope
			for _, a := range batch {
				e.Entries = append(e.Entries, envelope.NewEntry(alerts.QueueEntryKind, a))
			}
			if err := publisher.SendUntilConfirmed(ctx, w.journal.Broker, outbox.destination, e.Encode(), w.journal.Log, "queue alerts for the "+outbox.destination.Name); err != nil {
				return err
			}
			outbox.removePublishedRevisions(batch)
		}
	}
}
