package app

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/platform/loopback"
	"github.com/wardwire/wardwire/services/api"
)

// An HTTP client must send or receive each bodyChunkBytes of a body within bodyChunkTimeout. This
// minimum rate disconnects a stalled or very slow client, without limiting the total duration of an
// upload, download or stream.
const (
	bodyChunkTimeout = 10 * time.Second
	bodyChunkBytes   = 32 << 10
)

// restrictHostHeader is middleware that accepts only a Host that is loopback or in hostnames. It
// protects a plain HTTP loopback port from DNS rebinding.
func restrictHostHeader(next http.Handler, hostnames []string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		// An empty Host is allowed: a health check may omit it, and a browser never does.
		if host != "" && !loopback.IsLoopbackHost(host) && !slices.ContainsFunc(hostnames, func(name string) bool { return strings.EqualFold(name, host) }) {
			http.Error(w, "this port answers only to localhost; give other names with --hostname, or declare a proxy with --proxy", http.StatusMisdirectedRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// recoverPanics is middleware that logs the stack of a panic in next and responds with 500. If the
// response has already started, the connection is aborted instead, so that a partial response
// cannot look complete. The log omits the URL, and any panic value but a runtime.Error, since
// either may identify a patient.
func recoverPanics(next http.Handler, log *slog.Logger) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tracked := &responseStartRecorder{ResponseWriter: w}
		defer func() {
			value := recover()
			if value == nil {
				return
			}
			if err, _ := value.(error); !errors.Is(err, http.ErrAbortHandler) {
				description := fmt.Sprintf("a %T", value)
				if cause, ok := value.(runtime.Error); ok {
					description = cause.Error()
				}
				log.Error("a request's handler panicked", "panic", description, "stack", string(debug.Stack()))
				if !tracked.hasResponseStarted {
					api.WriteInternalError(w, r)
					return
				}
			}
			panic(http.ErrAbortHandler)
		}()
		next.ServeHTTP(tracked, r)
	})
}

// responseStartRecorder is an http.ResponseWriter that records whether any header or body has been
// written, after which recoverPanics can no longer respond with 500.
type responseStartRecorder struct {
	http.ResponseWriter
	hasResponseStarted bool
}

func (w *responseStartRecorder) WriteHeader(status int) {
	w.hasResponseStarted = true
	w.ResponseWriter.WriteHeader(status)
}

func (w *responseStartRecorder) Write(p []byte) (int, error) {
	w.hasResponseStarted = true
	return w.ResponseWriter.Write(p)
}

// FlushError marks the response as started and flushes it. http.ResponseController.Flush calls this
// method.
func (w *responseStartRecorder) FlushError() error {
	w.hasResponseStarted = true
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *responseStartRecorder) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// enforceMinTransferRate is middleware that aborts a request unless each bodyChunkBytes of its
// request and response bodies is transferred within timeout. Errors from setting a deadline are
// ignored: they mean a closed connection, which the read or write then reports.
func enforceMinTransferRate(next http.Handler, timeout time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		writer := &minRateResponseWriter{ResponseWriter: w, controller: http.NewResponseController(w), chunkTimeout: timeout}
		if r.ContentLength != 0 {
			// The read deadline is set before the handler runs, because net/http itself reads any
			// request body that the handler leaves unread.
			_ = writer.controller.SetReadDeadline(time.Now().Add(timeout))
			r = r.WithContext(r.Context())
			r.Body = &minRateRequestBody{ReadCloser: r.Body, controller: writer.controller, chunkTimeout: timeout}
		}
		next.ServeHTTP(writer, r)
		_ = writer.controller.SetWriteDeadline(time.Now().Add(timeout)) // limits the final flush of the buffered response
	})
}

type minRateRequestBody struct {
	io.ReadCloser
	controller   *http.ResponseController
	chunkTimeout time.Duration

	remainingChunkBytes   int           // bytes left in the current chunk
	remainingChunkTimeout time.Duration // time left to receive the rest of the chunk
	hasReadEnded          bool
}

// Read implements io.Reader, and fails if bodyChunkBytes do not arrive within chunkTimeout. Only
// time spent waiting for the client counts towards the timeout.
func (b *minRateRequestBody) Read(p []byte) (int, error) {
	if b.hasReadEnded { // a deadline would now cancel the request
		return b.ReadCloser.Read(p)
	}
	if b.remainingChunkBytes <= 0 {
		b.remainingChunkBytes = bodyChunkBytes
		b.remainingChunkTimeout = b.chunkTimeout
	}
	deadline := time.Now().Add(b.remainingChunkTimeout)
	_ = b.controller.SetReadDeadline(deadline)
	n, err := b.ReadCloser.Read(p)
	b.remainingChunkBytes -= n
	b.remainingChunkTimeout = time.Until(deadline)
	b.hasReadEnded = err != nil
	return n, err
}

type minRateResponseWriter struct {
	http.ResponseWriter
	controller   *http.ResponseController
	chunkTimeout time.Duration
}

func (w *minRateResponseWriter) Write(p []byte) (written int, err error) {
	for len(p) > 0 && err == nil {
		err = w.writeWithDeadline(func() error {
			n, err := w.ResponseWriter.Write(p[:min(len(p), bodyChunkBytes)])
			written, p = written+n, p[n:]
			return err
		})
	}
	return written, err
}

// FlushError flushes the buffered response within chunkTimeout. http.ResponseController.Flush calls
// this method.
func (w *minRateResponseWriter) FlushError() error { return w.writeWithDeadline(w.controller.Flush) }

func (w *minRateResponseWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// writeWithDeadline calls write with the write deadline set chunkTimeout ahead. It then clears the
// deadline, because over HTTP/2 an expired deadline would close an idle stream.
func (w *minRateResponseWriter) writeWithDeadline(write func() error) error {
	_ = w.controller.SetWriteDeadline(time.Now().Add(w.chunkTimeout))
	if err := write(); err != nil {
		return err
	}
	return w.controller.SetWriteDeadline(time.Time{})
}
