package mongo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func openTestStore(t *testing.T, url string) *Store {
	t.Helper()
	s, err := Open(t.Context(), url, testenv.NewLogger(t))
	must.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func modifyURL(t *testing.T, address string, change func(*url.URL)) string {
	u, err := url.Parse(address)
	must.NoError(t, err)
	change(u)
	return u.String()
}

// expectUnusableError checks that opening url fails with store.ErrUnusable and expectedHint, and
// that the test password appears in neither the error nor the log.
func expectUnusableError(t *testing.T, url, expectedHint string) {
	t.Helper()
	var log bytes.Buffer
	s, err := Open(t.Context(), url, slog.New(slog.NewTextHandler(&log, nil)))
	if err == nil { // Open may time out on a busy server before it detects the error
		defer s.Close()
		testenv.WaitUntil(t, "Ping to succeed or return ErrUnusable", func() bool {
			err = s.Ping(t.Context())
			return err == nil || errors.Is(err, store.ErrUnusable)
		})
	}
	if !errors.Is(err, store.ErrUnusable) || !strings.Contains(err.Error(), expectedHint) || strings.Contains(err.Error()+log.String(), "hush") {
		t.Errorf("got %v, and the log %q; expected a refusal that says %q", err, &log, expectedHint)
	}
}

func TestOpen_RejectsInvalidURLWithoutLeakingPassword(t *testing.T) {
	for _, url := range []string{
		"", "http://u:hush@127.0.0.1:1", "mongodb://u:hush%zz@127.0.0.1:1", "mongodb://u:hush/x@127.0.0.1:1",
		"mongodb://u:hush@x@127.0.0.1:1", "mongodb://u:hush", "mongodb://127.0.0.1:1/?connectTimeoutMS=hush",
	} {
		expectUnusableError(t, url, "not valid")
	}
	expectUnusableError(t, "mongodb://u:hush@127.0.0.1:1/?tlsCAFile=missing.pem", "CA file")
}

func TestOpen_RejectsWrongUserOrDatabaseName(t *testing.T) {
	address := testenv.NewMongoDatabase(t)
	expectUnusableError(t, modifyURL(t, address, func(u *url.URL) { u.User = url.UserPassword("nobody", "hush") }), "password")
	expectUnusableError(t, modifyURL(t, address, func(u *url.URL) { u.Path += ".x" }), "database name")
}

func TestOpen_RejectsStandaloneServerWithHint(t *testing.T) {
	t.Parallel()
	port := fmt.Sprint(testenv.AllocatePort(t))
	server := exec.CommandContext(t.Context(), testenv.FindProgram(t, "mongod"),
		"--dbpath", t.TempDir(), "--bind_ip", "127.0.0.1", "--port", port, "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25")
	must.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	testenv.WaitUntil(t, "mongod to listen", func() bool {
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		return err == nil && conn.Close() == nil
	})
	expectUnusableError(t, "mongodb://127.0.0.1:"+port, "--replSet")
	expectUnusableError(t, "mongodb://127.0.0.1:"+port+"/?replicaSet=rs0&serverSelectionTimeoutMS=200", "--replSet")
}

func TestOpen_RejectsNewerFormat(t *testing.T) {
	address := testenv.NewMongoDatabase(t)
	s := openTestStore(t, address)
	must.NoError(t, s.Ping(t.Context()))
	_, err := s.db.Collection("meta").UpdateByID(t.Context(), "format", bson.M{"$inc": bson.M{"version": 1}})
	must.NoError(t, err)
	expectUnusableError(t, address, "upgrade")
}

func TestOpen_InitializesEmptyDatabaseConcurrently(t *testing.T) {
	address := testenv.NewMongoDatabase(t)
	var processes sync.WaitGroup
	for i := range 8 {
		processes.Go(func() {
			s, err := Open(t.Context(), address, testenv.NewLogger(t))
			if err == nil {
				defer s.Close()
				err = s.Commit(t.Context(), []store.Record{newTestRecord(fmt.Sprint(i), 0, "k")})
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	processes.Wait()
}

func TestOpen_RecoversWhenServerStartsLater(t *testing.T) {
	t.Parallel()
	proxy, address := testenv.NewProxyForURL(t, testenv.NewMongoDatabase(t))
	proxy.RefuseConnections()
	s := openTestStore(t, address+"&serverSelectionTimeoutMS=200")
	if err := s.Ping(t.Context()); err == nil || errors.Is(err, store.ErrUnusable) {
		t.Fatalf("while the server is down, Ping gave %v", err)
	}
	proxy.ClearFaults()
	testenv.WaitUntil(t, "the store to answer", func() bool { return s.Ping(t.Context()) == nil })
	must.NoError(t, s.db.Collection("meta").FindOne(t.Context(), bson.M{"version": store.FormatVersion}).Err())
}

func TestOpen_DefaultsToWardwireDatabase(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	s, err := Open(ctx, "mongodb://"+testenv.AllocateAddr(t), testenv.NewLogger(t))
	must.NoError(t, err)
	defer s.Close()
	if s.db.Name() != "wardwire" {
		t.Fatalf("got %q", s.db.Name())
	}
}
