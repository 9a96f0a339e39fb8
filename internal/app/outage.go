package app

import (
	"context"
	"errors"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
)

// nonOutageErrors are the errors with which a reachable back end rejects an operation.
var nonOutageErrors = []error{store.ErrConflict, store.ErrUnstorable, store.ErrDamaged, store.ErrUnusable, queue.ErrTooLarge}

// wrapAsOutageError marks err as a back-end outage unless err is nil or one of nonOutageErrors, so
// that the API can distinguish an unavailable back end from a bug.
func wrapAsOutageError(err error) error {
	if err == nil || slices.ContainsFunc(nonOutageErrors, func(target error) bool { return errors.Is(err, target) }) {
		return err
	}
	return apperr.MarkOutage(err)
}

// outageMarkingStore is a store.Store that passes errors through wrapAsOutageError in the methods
// that API requests use.
type outageMarkingStore struct{ store.Store }

func (s outageMarkingStore) Get(ctx context.Context, collection string, ids ...string) ([]store.Record, error) {
	records, err := s.Store.Get(ctx, collection, ids...)
	return records, wrapAsOutageError(err)
}

func (s outageMarkingStore) Load(ctx context.Context, refs ...store.RecordRef) ([]store.Record, error) {
	records, err := s.Store.Load(ctx, refs...)
	return records, wrapAsOutageError(err)
}

func (s outageMarkingStore) Scan(ctx context.Context, collection string, r store.IndexRange) ([]store.IndexEntry, error) {
	entries, err := s.Store.Scan(ctx, collection, r)
	return entries, wrapAsOutageError(err)
}

func (s outageMarkingStore) List(ctx context.Context, collection, after string, limit int) ([]store.Record, error) {
	records, err := s.Store.List(ctx, collection, after, limit)
	return records, wrapAsOutageError(err)
}

func (s outageMarkingStore) Commit(ctx context.Context, writes []store.Record) error {
	return wrapAsOutageError(s.Store.Commit(ctx, writes))
}

func (s outageMarkingStore) GetHeadPosition(ctx context.Context) (store.ChangePosition, error) {
	position, err := s.Store.GetHeadPosition(ctx)
	return position, wrapAsOutageError(err)
}

func (s outageMarkingStore) ReadChunks(ctx context.Context, q store.ChunkQuery) ([]store.Chunk, error) {
	chunks, err := s.Store.ReadChunks(ctx, q)
	return chunks, wrapAsOutageError(err)
}

func (s outageMarkingStore) Ping(ctx context.Context) error {
	return wrapAsOutageError(s.Store.Ping(ctx))
}

// outageMarkingBroker is a queue.Broker that passes errors through wrapAsOutageError in the methods
// that API requests use.
type outageMarkingBroker struct{ queue.Broker }

func (b outageMarkingBroker) Publish(ctx context.Context, q queue.Spec, body []byte) error {
	return wrapAsOutageError(b.Broker.Publish(ctx, q, body))
}

func (b outageMarkingBroker) Consume(ctx context.Context, q queue.Spec, prefetch int) (queue.Consumer, error) {
	consumer, err := b.Broker.Consume(ctx, q, prefetch)
	return consumer, wrapAsOutageError(err)
}

func (b outageMarkingBroker) GetStats(ctx context.Context, q queue.Spec) (queue.Stats, error) {
	load, err := b.Broker.GetStats(ctx, q)
	return load, wrapAsOutageError(err)
}

func (b outageMarkingBroker) Call(ctx context.Context, name string, request []byte) ([]byte, error) {
	reply, err := b.Broker.Call(ctx, name, request)
	return reply, wrapAsOutageError(err)
}

func (b outageMarkingBroker) Ready() error { return wrapAsOutageError(b.Broker.Ready()) }
