package rpc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
)

var errSubscriptionLost = errors.New("the subscription was lost")

// A Handler answers one request. ctx is cancelled when the caller stops waiting. Its error is
// returned to the caller, and is not logged.
type Handler[Request, Response any] func(ctx context.Context, request Request) (Response, error)

// ServerConfig holds the dependencies and options for serving a Method.
type ServerConfig struct {
	Transport   queue.RPCTransport
	Log         *slog.Logger
	Concurrency int // the maximum number of requests in progress

	// IsServing, unless nil, is kept true while there is a subscription.
	IsServing *atomic.Bool
	// OnSubscribe, unless nil, runs in a goroutine at the start of each subscription. Its ctx ends
	// with that subscription, and the server then waits for it to return.
	OnSubscribe func(ctx context.Context)
}

// Serve answers calls to m until ctx ends, and subscribes again whenever the subscription is lost.
// It finishes the calls in progress before it returns.
func (m Method[Request, Response]) Serve(ctx context.Context, config ServerConfig, handler Handler[Request, Response]) {
	_ = retry.Do(ctx, config.Log, "serve calls", func() error { // fails only once ctx ends
		return m.ServeOnce(ctx, config, handler)
	})
}

// ServeOnce answers calls to m on one subscription, without resubscribing. It returns the reason
// why the subscription ended, never nil.
func (m Method[Request, Response]) ServeOnce(ctx context.Context, config ServerConfig, handler Handler[Request, Response]) error {
	var callbacks sync.WaitGroup
	defer callbacks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	isServing := cmp.Or(config.IsServing, new(atomic.Bool))
	defer isServing.Store(false)

	err := config.Transport.Serve(ctx, m.Name, config.Concurrency, handler.handleJSONRequest, func() {
		isServing.Store(true)
		if config.OnSubscribe != nil {
			callbacks.Go(func() { config.OnSubscribe(ctx) })
		}
	})
	return fmt.Errorf("serve %s: %w", m.Name, cmp.Or(err, ctx.Err(), errSubscriptionLost))
}

func (h Handler[Request, Response]) handleJSONRequest(ctx context.Context, body []byte) []byte {
	var request Request
	if json.Unmarshal(body, &request) != nil {
		return encodeError(errUnreadableRequest)
	}
	response, err := h(ctx, request)
	if err != nil {
		return encodeError(err)
	}
	reply, err := json.Marshal(response)
	if err != nil {
		return encodeError(fmt.Errorf("encode the response: %w", err))
	}
	return reply
}
