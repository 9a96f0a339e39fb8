package embedded

import (
	"bytes"
	"context"
	"sync"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

// rpcService holds the workers' shared state for one RPC method name, while that name has at least
// one worker.
type rpcService struct {
	workerCount  int
	pendingCalls chan func(queue.RequestHandler)
	stopped      chan struct{} // closed when the last worker is unregistered
}

// Call passes request to an in-process worker that serves name, and returns its reply. It returns
// queue.ErrNoWorker if there is none.
func (b *Broker) Call(ctx context.Context, name string, request []byte) ([]byte, error) {
	if len(request) > queue.MaxBodyBytes {
		return nil, queue.ErrTooLarge
	}
	if err := b.checkOpen(ctx); err != nil {
		return nil, err
	}
	b.mu.Lock()
	s := b.rpcServicesByName[name]
	b.mu.Unlock()
	if s == nil {
		return nil, queue.ErrNoWorker
	}

	request = bytes.Clone(request)
	replies := make(chan []byte, 1)
	select {
	case s.pendingCalls <- func(h queue.RequestHandler) { replies <- h(ctx, request) }:
	case <-s.stopped:
		return nil, queue.ErrNoWorker
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case reply := <-replies:
		if len(reply) > queue.MaxBodyBytes {
			return nil, queue.ErrTooLarge
		}
		if ctx.Err() == nil { // otherwise the handler may have been cancelled
			return reply, nil
		}
	case <-ctx.Done():
	}
	return nil, ctx.Err()
}

// Serve handles calls to name with h in concurrency goroutines, until ctx ends or the broker
// closes. It calls ready once it is registered.
func (b *Broker) Serve(ctx context.Context, name string, concurrency int, h queue.RequestHandler, ready func()) error {
	if err := b.checkOpen(ctx); err != nil {
		return err
	}
	var handlers sync.WaitGroup
	defer handlers.Wait()
	stop := make(chan struct{})
	defer close(stop)
	s := b.registerWorker(name)
	defer b.unregisterWorker(name, s)

	for range max(concurrency, 1) {
		handlers.Go(func() {
			for {
				select {
				case invoke := <-s.pendingCalls:
					invoke(h)
				case <-stop:
					return
				}
			}
		})
	}
	ready()
	select {
	case <-ctx.Done():
		return nil
	case <-b.shutdownCtx.Done():
		return queue.ErrClosed
	}
}

func (b *Broker) registerWorker(name string) *rpcService {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.rpcServicesByName[name]
	if s == nil {
		s = &rpcService{pendingCalls: make(chan func(queue.RequestHandler)), stopped: make(chan struct{})}
		b.rpcServicesByName[name] = s
	}
	s.workerCount++
	return s
}

func (b *Broker) unregisterWorker(name string, s *rpcService) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s.workerCount--
	if s.workerCount == 0 {
		delete(b.rpcServicesByName, name)
		close(s.stopped)
	}
}
