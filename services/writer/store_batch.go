package writer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
)

// storeOrParkBatch stores all the storable content of batch, and moves each message with
// undecodable or unstorable content to the parked queue. It returns an error only if ctx ends
// first.
func (w *Writer) storeOrParkBatch(ctx context.Context, batch messageBatch) error {
	all := batch.mergeEnvelopes()
	batchErr := w.storeEnvelope(ctx, all, false)
	for i := range batch {
		m := &batch[i]
		err := m.decodeErr
		if err == nil && batchErr != nil {
			err = w.storeEnvelope(ctx, m.Envelope, true)
		}
		if err != nil {
			if err := w.parkMessage(ctx, m.Body, err); err != nil {
				return err
			}
			continue
		}
		w.metrics.storedReadingsCounter.Add(float64(len(m.Readings)))
	}
	return nil
}

// storeEnvelope stores the prerequisite entries of message, then its readings, then its other
// entries and rejects. It returns an error if ctx ends or an item is unstorable. After an
// unstorable item, the other items are guaranteed to be stored only if shouldSkipUnstorableItems is
// set and that item is not a prerequisite entry.
func (w *Writer) storeEnvelope(ctx context.Context, message envelope.Envelope, shouldSkipUnstorableItems bool) error {
	if len(message.Readings)+len(message.Rejects)+len(message.Entries) == 0 {
		// Ping the store, so that a tick with no data is not reported as stored during an outage.
		return w.retryStoreWrite(ctx, func() error { return w.cfg.Store.Ping(ctx) })
	}
	bodiesByKind := map[string][]json.RawMessage{}
	for _, entry := range message.Entries {
		bodiesByKind[entry.Kind] = append(bodiesByKind[entry.Kind], entry.Body)
	}
	for kind, save := range w.cfg.PrerequisiteHandlersByKind {
		if err := saveItemsWithRetry(ctx, w, bodiesByKind[kind], save, shouldSkipUnstorableItems); err != nil {
			return err
		}
		delete(bodiesByKind, kind)
	}
	failure := saveItemsWithRetry(ctx, w, message.Readings, w.readingHistory.Append, shouldSkipUnstorableItems)
	for kind, bodies := range bodiesByKind {
		if save, ok := w.cfg.EntryHandlersByKind[kind]; ok {
			failure = cmp.Or(failure, saveItemsWithRetry(ctx, w, bodies, save, shouldSkipUnstorableItems))
		} else {
			failure = fmt.Errorf("this writer does not know entries of kind %.64q", kind)
		}
	}
	return cmp.Or(failure, saveItemsWithRetry(ctx, w, message.Rejects, w.rejectedMessageStore.Add, shouldSkipUnstorableItems))
}

// saveItemsWithRetry passes items to save, and retries transient errors. If
// shouldSkipUnstorableItems is set and save returns store.ErrUnstorable, items is split in half
// recursively, so that every storable item is still saved.
func saveItemsWithRetry[T any](ctx context.Context, w *Writer, items []T, save func(context.Context, []T) error, shouldSkipUnstorableItems bool) error {
	if len(items) == 0 {
		return nil
	}
	err := w.retryStoreWrite(ctx, func() error { return save(ctx, items) })
	if !shouldSkipUnstorableItems || len(items) == 1 || !errors.Is(err, store.ErrUnstorable) {
		return err
	}
	err = nil
	for half := range slices.Chunk(items, (len(items)+1)/2) {
		err = cmp.Or(err, saveItemsWithRetry(ctx, w, half, save, shouldSkipUnstorableItems))
	}
	return err
}

// retryStoreWrite calls write until it succeeds, ctx ends or it returns store.ErrUnstorable.
// Meanwhile the writer keeps its current batch, and consumes no more.
func (w *Writer) retryStoreWrite(ctx context.Context, write func() error) error {
	var unstorableErr error
	err := retry.Do(ctx, w.cfg.Log, "write to the store", func() error {
		err := write()
		if err != nil && !errors.Is(err, store.ErrUnstorable) {
			w.setReadinessErr(fmt.Errorf("%w: %w", errStoreWriteFailed, err))
			return err
		}
		w.setReadinessErr(nil)
		unstorableErr = err
		return nil
	})
	return cmp.Or(err, unstorableErr)
}

func (w *Writer) parkMessage(ctx context.Context, body []byte, unstorableErr error) error {
	if ctx.Err() != nil {
		return ctx.Err() // the write was cancelled, so the message must not be parked
	}
	err := retry.Do(ctx, w.cfg.Log, "park a message", func() error {
		err := w.cfg.Broker.Publish(ctx, topology.ParkedQueue, body)
		w.setReadinessErr(err)
		return err
	})
	if err != nil {
		return err
	}
	w.metrics.parkedMessagesCounter.Inc()
	w.cfg.Log.Error("parked a message that cannot be stored; fix the cause, then move the parked messages back",
		"queue", topology.ParkedQueue.Name, "bytes", len(body), "error", unstorableErr)
	return nil
}

// NewEntryHandler returns an EntryHandler that decodes each entry's JSON body as a T, and then
// calls save with db and the decoded values.
func NewEntryHandler[T any](db store.RecordStore, save func(context.Context, store.RecordStore, []T) error) EntryHandler {
	return func(ctx context.Context, bodies []json.RawMessage) error {
		items := make([]T, len(bodies))
		for i, body := range bodies {
			// The decoder's error is dropped, because it could quote patient data.
			if json.Unmarshal(body, &items[i]) != nil {
				return fmt.Errorf("an entry cannot be decoded as %T: %w", items[i], store.ErrUnstorable)
			}
		}
		return save(ctx, db, items)
	}
}
