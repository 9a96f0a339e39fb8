package rpc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/queue"
)

type testMessage struct {
	Text  string `json:"text,omitempty"`
	Count int    `json:"count,omitempty"`
}

var testMethod = Method[testMessage, testMessage]{Name: "test", Timeout: time.Minute}

// A callerFunc is a Caller that passes each request directly to a queue.RequestHandler.
type callerFunc queue.RequestHandler

func (f callerFunc) Call(ctx context.Context, _ string, request []byte) ([]byte, error) {
	reply := f(ctx, request)
	return reply, ctx.Err()
}

func callHandler(t *testing.T, request testMessage, handler Handler[testMessage, testMessage]) (testMessage, error) {
	return testMethod.Call(t.Context(), callerFunc(handler.handleJSONRequest), request)
}

func callFailingHandler(t *testing.T, handlerErr error) error {
	t.Helper()
	response, err := callHandler(t, testMessage{}, func(context.Context, testMessage) (testMessage, error) { return testMessage{Count: 1}, handlerErr })
	if err == nil || response != (testMessage{}) {
		t.Fatalf("a handler that failed with %q gave %+v, %v", handlerErr, response, err)
	}
	return err
}

func TestCall_ReturnsResponse(t *testing.T) {
	for _, request := range []testMessage{{}, {Text: `{"fault":`, Count: 2}} {
		response, err := callHandler(t, request, func(_ context.Context, m testMessage) (testMessage, error) { return m, nil })
		if err != nil || response != request {
			t.Errorf("got %+v, %v; expected %+v", response, err, request)
		}
	}
}

func TestCall_ReturnsUserErrorWithAllFields(t *testing.T) {
	expected := apperr.NotFound.New("ward_not_found", "there is no ward {ward:q}", "icu")
	if err := callFailingHandler(t, fmt.Errorf("wrapped: %w", expected)); !reflect.DeepEqual(err, expected) {
		t.Errorf("got %#v, expected %#v", err, expected)
	}
}

func TestCall_DistinguishesOutagesFromInternalErrors(t *testing.T) {
	for handlerErr, isOutage := range map[error]bool{
		errors.New("a bug"): false,
		errors.New(""):      false,
		apperr.MarkOutage(errors.New("no store")): true,
		context.DeadlineExceeded:                  true,
	} {
		err := callFailingHandler(t, handlerErr)
		if !errors.Is(err, RemoteError(handlerErr.Error())) || apperr.IsOutage(err) != isOutage {
			t.Errorf("%q became %#v, expected IsOutage to be %t", handlerErr, err, isOutage)
		}
	}
}

func TestCall_RejectsUnreadableReply(t *testing.T) {
	for _, reply := range []string{"", "Okafor", `{"text":"partial","count":"Okafor"}`, `{"fault":null}`, `{"fault":"Okafor"}`, `{"failure":`} {
		caller := callerFunc(func(context.Context, []byte) []byte { return []byte(reply) })
		if response, err := testMethod.Call(t.Context(), caller, testMessage{}); !errors.Is(err, errUnreadableReply) || response != (testMessage{}) {
			t.Errorf("the reply %q gave %+v, %v", reply, response, err)
		}
	}
}

func TestCall_TimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		startedAt := time.Now()
		_, err := callHandler(t, testMessage{}, func(ctx context.Context, m testMessage) (testMessage, error) {
			<-ctx.Done()
			return m, nil
		})
		if elapsed := time.Since(startedAt); !errors.Is(err, context.DeadlineExceeded) || elapsed != testMethod.Timeout {
			t.Errorf("got %v after %v", err, elapsed)
		}
	})
}

func TestHandler_RejectsUnreadableRequestWithoutQuotingIt(t *testing.T) {
	var handler Handler[time.Time, testMessage] // a call to it would panic
	reply := handler.handleJSONRequest(t.Context(), []byte(`"Okafor"`))
	if !isErrorReply(reply) || strings.Contains(string(reply), "Okafor") {
		t.Errorf("got %s", reply)
	}
}

func TestEncodeError_MatchesDocumentedFormat(t *testing.T) {
	const expected = `{"failure":"no store","outage":true}`
	if actual := encodeError(apperr.MarkOutage(errors.New("no store"))); string(actual) != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

// A disconnectingTransport ends a subscription for each value that it receives from
// disconnectErrors.
type disconnectingTransport struct {
	Caller
	disconnectErrors chan error
}

func (l disconnectingTransport) Serve(ctx context.Context, _ string, _ int, _ queue.RequestHandler, ready func()) error {
	ready()
	select {
	case err := <-l.disconnectErrors:
		return err
	case <-ctx.Done():
		return nil
	}
}

func TestServe_SubscribesAgainAfterLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := disconnectingTransport{disconnectErrors: make(chan error)}
		var isServing atomic.Bool
		var callbackCount atomic.Int64
		config := ServerConfig{Transport: transport, Log: slog.New(slog.DiscardHandler), IsServing: &isServing, OnSubscribe: func(ctx context.Context) {
			callbackCount.Add(1)
			<-ctx.Done()
			callbackCount.Add(-1)
		}}
		assertServing := func(expected bool) {
			t.Helper()
			synctest.Wait()
			if count := callbackCount.Load(); isServing.Load() != expected || (count == 1) != expected {
				t.Fatalf("IsServing is %t with %d callbacks running, expected %t", isServing.Load(), count, expected)
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go testMethod.Serve(ctx, config, nil)
		for _, err := range []error{nil, queue.ErrClosed} {
			assertServing(true)
			transport.disconnectErrors <- err
			assertServing(false)
			time.Sleep(time.Second)
		}
		assertServing(true)
		cancel()
		assertServing(false)
	})
}
