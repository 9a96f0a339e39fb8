package app

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wardwire/wardwire/test/testenv/bubble"
)

// pipeListener is a net.Listener of in-memory connections, which lets tests use a fake clock.
type pipeListener struct {
	net.Listener
	pendingConns chan net.Conn
	closeOnce    func()
}

func (p pipeListener) Close() error { p.closeOnce(); return nil }

func (p pipeListener) Accept() (net.Conn, error) {
	if c, open := <-p.pendingConns; open {
		return c, nil
	}
	return nil, net.ErrClosed
}

// runOverHTTP1AndHTTP2 runs test once per protocol. test receives a serve function, which starts a
// handler behind enforceMinTransferRate and returns a client for that handler.
func runOverHTTP1AndHTTP2(t *testing.T, test func(t *testing.T, serve func(http.HandlerFunc) *http.Client)) {
	for _, name := range []string{"HTTP1", "HTTP2"} {
		t.Run(name, func(t *testing.T) {
			bubble.RunWithFakeClock(t, func(t *testing.T) {
				test(t, func(h http.HandlerFunc) *http.Client {
					var protocols http.Protocols
					protocols.SetHTTP1(name == "HTTP1")
					protocols.SetUnencryptedHTTP2(name == "HTTP2")
					accepted := make(chan net.Conn)
					server := &http.Server{Handler: enforceMinTransferRate(h, bodyChunkTimeout), Protocols: &protocols}
					go func() {
						_ = server.Serve(pipeListener{pendingConns: accepted, closeOnce: sync.OnceFunc(func() { close(accepted) })})
					}()
					t.Cleanup(func() { _ = server.Close(); time.Sleep(time.Hour) })
					return &http.Client{Transport: &http.Transport{Protocols: &protocols, DialContext: func(context.Context, string, string) (net.Conn, error) {
						clientConn, serverConn := net.Pipe()
						accepted <- serverConn
						return clientConn, nil
					}}}
				})
			})
		})
	}
}

// A slowReader returns up to bytesPerSecond bytes each second, for remainingSeconds.
type slowReader struct{ bytesPerSecond, remainingSeconds int }

func (d *slowReader) Read(p []byte) (int, error) {
	d.remainingSeconds--
	if d.remainingSeconds < 0 {
		return 0, io.EOF
	}
	time.Sleep(time.Second)
	return min(len(p), d.bytesPerSecond), nil
}

func TestEnforceTransferRate_AbortsOnlyUploadBelowMinimumRate(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Client) {
		results := make(chan error, 1)
		client := serve(func(_ http.ResponseWriter, r *http.Request) {
			_, err := io.Copy(io.Discard, r.Body)
			if err == nil {
				_, _ = r.Body.Read(make([]byte, 1))
				time.Sleep(time.Minute) // simulates a slow handler
				err = r.Context().Err()
			}
			results <- err
		})
		for rate, allowed := range map[int]bool{1: false, 8 << 10: true} {
			if response, err := client.Post("http://site/", "", &slowReader{bytesPerSecond: rate, remainingSeconds: 100}); err == nil {
				response.Body.Close()
			}
			if err := <-results; (err == nil) != allowed {
				t.Errorf("at %d bytes a second, the handler got %v", rate, err)
			}
		}
	})
}

func TestEnforceTransferRate_AbortsOnlyStalledDownload(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Client) {
		results := make(chan error, 1)
		client := serve(func(w http.ResponseWriter, _ *http.Request) {
			_, err := w.Write(make([]byte, 8<<20))
			results <- err
		})
		for pause, allowed := range map[time.Duration]bool{time.Minute: false, time.Second: true} {
			response, err := client.Get("http://site/")
			if err != nil {
				t.Fatal(err)
			}
			for err == nil {
				time.Sleep(pause)
				_, err = io.CopyN(io.Discard, response.Body, bodyChunkBytes)
			}
			if response.Body.Close(); (<-results == nil) != allowed || errors.Is(err, io.EOF) != allowed {
				t.Errorf("pausing for %v, the reader got %v", pause, err)
			}
		}
	})
}

func TestEnforceTransferRate_KeepsIdleStreamOpen(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Client) {
		response, err := serve(func(w http.ResponseWriter, r *http.Request) {
			for range 3 {
				fmt.Fprint(w, http.NewResponseController(w).Flush(), r.Context().Err())
				time.Sleep(time.Hour)
			}
		}).Get("http://site/")
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if text, err := io.ReadAll(response.Body); err != nil || strings.Count(string(text), "<nil>") != 6 {
			t.Errorf("got %s, %v", text, err)
		}
	})
}

func TestRecoverPanics_AbortsStartedResponse(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Client) {
		h := recoverPanics(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write([]byte("partial"))
			panic("a bug")
		}), slog.New(slog.DiscardHandler))
		if response, err := serve(h.ServeHTTP).Get("http://site/"); err == nil {
			response.Body.Close()
			t.Error("a partial response was delivered as complete")
		}
	})
}

func TestRecoverPanics_LogsNeitherURLNorValue(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve func(http.HandlerFunc) *http.Client) {
		var log bytes.Buffer
		h := recoverPanics(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { panic(r.URL) }), slog.New(slog.NewTextHandler(&log, nil)))
		response, err := serve(h.ServeHTTP).Get("http://site/patients?q=Okafor")
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if response.StatusCode != http.StatusInternalServerError {
			t.Errorf("got status %d, expected 500", response.StatusCode)
		}
		if synctest.Wait(); !strings.Contains(log.String(), "middleware_test.go") || strings.Contains(log.String(), "Okafor") {
			t.Errorf("logged %s", &log)
		}
	})
}
