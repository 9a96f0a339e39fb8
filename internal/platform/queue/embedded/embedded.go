// Package embedded is the queue back end that needs no server: queues are in
// SQLite, and events and calls stay within the process.
package embedded

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/gofrs/flock"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

// A Broker is a queue.Broker for a single process.
type Broker struct {
	log      *slog.Logger
	fileLock *flock.Flock

	// Lossy queues are in a separate file that is not synced on commit, so that they add neither
	// lock contention nor an fsync to a publish on a durable queue.
	durableFile, lossyFile *queueFile
	bulkFile               *queueFile // durable too, but separate so that its commits delay no other queue

	shutdownCtx          context.Context // cancelled with the cause queue.ErrClosed
	cancelShutdownCtx    context.CancelCauseFunc
	backgroundGoroutines sync.WaitGroup // added to under mu, and only before shutdownCtx ends

	mu                sync.Mutex
	queueStatesByName map[string]*queueState
	listenersByTopic  map[string]map[chan []byte]struct{}
	rpcServicesByName map[string]*rpcService
}

var _ queue.Broker = (*Broker)(nil)

// Open returns a Broker for the SQLite queue file at path, and creates the file if it does not
// exist. The names of the lock file and other auxiliary files begin with path.
func Open(path string, log *slog.Logger) (*Broker, error) {
	b := &Broker{
		log:               log,
		fileLock:          flock.New(path + "-lock"),
		queueStatesByName: map[string]*queueState{},
		listenersByTopic:  map[string]map[chan []byte]struct{}{},
		rpcServicesByName: map[string]*rpcService{},
	}
	locked, err := b.fileLock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("open the queue: %w", err)
	}
	if !locked {
		return nil, fmt.Errorf("another process is using the queue %s; stop it, or use --amqp and --mongo to run several", path)
	}
	b.durableFile, err = openQueueFile(path, "FULL", log)
	if err != nil {
		return nil, errors.Join(err, b.fileLock.Unlock())
	}
	b.lossyFile, err = openQueueFile(path+"-lossy", "NORMAL", log)
	if err != nil {
		return nil, errors.Join(err, b.durableFile.db.Close(), b.fileLock.Unlock())
	}
	b.bulkFile, err = openQueueFile(path+"-bulk", "FULL", log)
	if err != nil {
		return nil, errors.Join(err, b.durableFile.db.Close(), b.lossyFile.db.Close(), b.fileLock.Unlock())
	}
	b.shutdownCtx, b.cancelShutdownCtx = context.WithCancelCause(context.Background())
	b.backgroundGoroutines.Go(func() { b.durableFile.runWriteLoop(b.shutdownCtx) })
	b.backgroundGoroutines.Go(func() { b.lossyFile.runWriteLoop(b.shutdownCtx) })
	b.backgroundGoroutines.Go(func() { b.bulkFile.runWriteLoop(b.shutdownCtx) })
	return b, nil
}

// Ready returns the error of the last failed write to the durable file, until a write of the same
// size succeeds. After Close, Ready returns queue.ErrClosed.
func (b *Broker) Ready() error {
	if b.shutdownCtx.Err() != nil {
		return queue.ErrClosed
	}
	return b.durableFile.getWriteError()
}

// Close ends every subscription, and persists the acknowledgements received so far.
func (b *Broker) Close() error {
	b.mu.Lock()
	b.cancelShutdownCtx(queue.ErrClosed)
	b.mu.Unlock()
	b.backgroundGoroutines.Wait()
	return errors.Join(b.durableFile.db.Close(), b.lossyFile.db.Close(), b.bulkFile.db.Close(), b.fileLock.Unlock())
}

// Publish returns once body is committed to q's SQLite file. Concurrent calls share a commit.
func (b *Broker) Publish(ctx context.Context, q queue.Spec, body []byte) error {
	if len(body) > queue.MaxBodyBytes {
		return queue.ErrTooLarge
	}
	l, err := b.getQueueState(ctx, q)
	if err != nil {
		return err
	}
	if q.IsBulk && l.waitingBytes.Load() >= queue.MaxBulkQueueBytes {
		return fmt.Errorf("the %s queue is full; check that its consumer is running and has disk space", q.Name)
	}
	p := publishRequest{targetQueue: l, body: bytes.Clone(body), commitResult: make(chan error, 1)}
	select {
	case l.file.publishRequests <- p:
	case <-ctx.Done():
		return ctx.Err()
	case <-b.shutdownCtx.Done():
		return queue.ErrClosed
	}
	select {
	case err := <-p.commitResult:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Consume subscribes to q, and delivers its messages oldest first, with at most prefetch
// unacknowledged.
func (b *Broker) Consume(ctx context.Context, q queue.Spec, prefetch int) (queue.Consumer, error) {
	l, err := b.getQueueState(ctx, q)
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.shutdownCtx.Err() != nil {
		return nil, queue.ErrClosed
	}
	c := l.addConsumer(b.shutdownCtx, max(prefetch, 1))
	b.backgroundGoroutines.Go(func() {
		if err := c.runDeliveryLoop(); err != nil {
			b.log.Error("cannot read the queue", "queue", q.Name, "error", err)
		}
	})
	return c, nil
}

func (b *Broker) getQueueState(ctx context.Context, q queue.Spec) (*queueState, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.checkOpen(ctx); err != nil {
		return nil, err
	}
	if l := b.queueStatesByName[q.Name]; l != nil {
		return l, nil
	}
	l := &queueState{spec: q, file: b.durableFile}
	if q.IsLossy {
		l.file = b.lossyFile
	} else if q.IsBulk {
		l.file = b.bulkFile
	}
	count, size, err := l.file.countMessagesAndBytes(ctx, q.Name)
	if err != nil {
		return nil, fmt.Errorf("read the %s queue: %w", q.Name, err)
	}
	l.adjustWaitingTotals(count, size)
	b.queueStatesByName[q.Name] = l
	return l, nil
}

// checkOpen returns an error if ctx has ended or the broker is closed.
func (b *Broker) checkOpen(ctx context.Context) error {
	return cmp.Or(ctx.Err(), context.Cause(b.shutdownCtx))
}

// GetStats returns the number of waiting messages and the number of consumers of queue q.
func (b *Broker) GetStats(ctx context.Context, q queue.Spec) (queue.Stats, error) {
	l, err := b.getQueueState(ctx, q)
	if err != nil {
		return queue.Stats{}, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return queue.Stats{WaitingMessageCount: int(l.waitingCount.Load()), ConsumerCount: len(l.consumers)}, nil
}

// Peek calls visit with each message of queue q, oldest first, without removing any. The visited
// messages may include some that a consumer holds or has only just acknowledged.
func (b *Broker) Peek(ctx context.Context, q queue.Spec, visit func([]byte) error) error {
	l, err := b.getQueueState(ctx, q)
	if err != nil {
		return err
	}
	for after := int64(0); ctx.Err() == nil; {
		m, body, err := l.file.readNextMessage(q.Name, after)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the %s queue: %w", q.Name, err)
		}
		if err := visit(body); err != nil {
			return err
		}
		after = m.rowID
	}
	return ctx.Err()
}
