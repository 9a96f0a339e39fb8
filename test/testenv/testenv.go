// Package testenv provides tests with external dependencies: servers, programs, data sets and a
// fault-injecting proxy. A test whose dependency is missing is skipped, or fails if CI=true.
package testenv

import (
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/testenv/servers"
)

// WaitTimeout is how long a test waits for something that should happen immediately. It is long, so
// that tests do not fail on a loaded machine.
const WaitTimeout = time.Minute

// SkipMissingDependency skips the test with a message about a missing dependency, or fails it if
// CI=true.
func SkipMissingDependency(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// FindRepositoryRoot returns the repository's root directory, which holds go.mod.
func FindRepositoryRoot(t testing.TB) string {
	t.Helper()
	for dir := initialWorkingDirectory; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		if dir == filepath.Dir(dir) {
			t.Fatalf("no go.mod in or above %q; run the test inside the repository", initialWorkingDirectory)
		}
	}
}

// initialWorkingDirectory is read at startup, before any test can change directory.
var initialWorkingDirectory, _ = os.Getwd()

// FindDataSet returns the absolute path of relativePath within the public data sets, which are in
// ../shared/data, next to the repository. A missing data set skips the test, or fails it if
// CI=true.
func FindDataSet(t testing.TB, relativePath string) string {
	t.Helper()
	path := filepath.Join(FindRepositoryRoot(t), "..", "shared", "data", filepath.FromSlash(relativePath))
	if _, err := os.Stat(path); err != nil {
		SkipMissingDependency(t, "this test needs a data set: %v", err)
	}
	return path
}

// FindProgram returns the path of the installed program called name. A missing program skips the
// test, or fails it if CI=true.
func FindProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := servers.FindProgram(name)
	skipOrFailOnError(t, err)
	return path
}

// AllocatePort returns a free loopback port, which stays free while the server that uses it
// restarts.
func AllocatePort(testing.TB) int { return servers.AllocatePort() }

// AllocateAddr returns a port from AllocatePort as 127.0.0.1:port.
func AllocateAddr(t testing.TB) string { return "127.0.0.1:" + strconv.Itoa(AllocatePort(t)) }

// WaitUntil polls until condition returns true, and fails the test if that takes longer than
// WaitTimeout. description completes the phrase "waiting for" in the failure message.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(WaitTimeout)
	for pollInterval := time.Millisecond; !condition(); pollInterval = min(2*pollInterval, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", description)
		}
		time.Sleep(pollInterval)
	}
}

// NewLogger returns a logger that writes to the test's output, and discards its output once the
// test has ended.
func NewLogger(t testing.TB) *slog.Logger {
	out := &testLogWriter{w: t.Output()}
	t.Cleanup(func() {
		out.mu.Lock()
		defer out.mu.Unlock()
		out.w = io.Discard
	})
	return slog.New(slog.NewTextHandler(out, nil))
}

type testLogWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (o *testLogWriter) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.w.Write(p)
}
