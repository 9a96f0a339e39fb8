package mongo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func newTestRecord(id string, version int64, keys ...string) store.Record {
	return store.Record{Collection: "things", ID: id, Version: version, Body: []byte(`{}`), Keys: keys}
}

func newTestChunk(device string, serial int64) store.Chunk {
	return store.Chunk{ChunkKey: store.ChunkKey{Device: device, RandomSerial: serial}, TimeOffsetsMillis: []int32{1}}
}

func TestInsertChunks_DuplicateDoesNotHideOtherBatchFailure(t *testing.T) {
	s, ctx := openTestStore(t, testenv.NewMongoDatabase(t)), t.Context()
	must.NoError(t, s.InsertChunks(ctx, []store.Chunk{newTestChunk("a", 1)}))
	must.NoError(t, s.db.RunCommand(ctx, bson.D{{Key: "collMod", Value: s.unmergedChunks.Name()}, {Key: "validator", Value: newIDRangeFilter("a", "b")}}).Err())
	if err := s.InsertChunks(ctx, []store.Chunk{newTestChunk("a", 1), newTestChunk("b", 1)}); err == nil {
		t.Error("a chunk that the server refused was taken as stored")
	}
	if hasOnlyDuplicateKeyErrors(mongo.BulkWriteException{
		WriteErrors:       []mongo.BulkWriteError{{WriteError: mongo.WriteError{Code: codeDuplicateKey}}},
		WriteConcernError: &mongo.WriteConcernError{},
	}) {
		t.Error("a batch that no majority holds was taken as stored")
	}
}

// startResponseDroppingProxy returns the URL of a proxy to address. Requests that contain
// requestSubstring reach the server, but the responses to the next dropCount of them are dropped.
func startResponseDroppingProxy(t *testing.T, address, requestSubstring string, dropCount *atomic.Int32) string {
	proxy, address := testenv.NewProxyForURL(t, address)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", proxy.Addr())
		if err != nil {
			return
		}
		defer server.Close()
		var shouldDrop atomic.Bool
		go func() {
			defer server.Close()
			_, _ = io.Copy(server, io.TeeReader(client, writerFunc(func(request []byte) error {
				shouldDrop.Store(bytes.Contains(request, []byte(requestSubstring)) && dropCount.Add(-1) >= 0)
				return nil
			})))
		}()
		_, _ = io.Copy(client, io.TeeReader(server, writerFunc(func([]byte) error {
			if shouldDrop.Load() {
				client.Close()
				return io.ErrClosedPipe
			}
			return nil
		})))
	}
	go func() {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			go relay(client)
		}
	}()
	return modifyURL(t, address, func(u *url.URL) { u.Host = l.Addr().String() })
}

type writerFunc func([]byte) error

func (f writerFunc) Write(p []byte) (int, error) { return len(p), f(p) }

func TestCommit_LostResponseIsNotConflict(t *testing.T) {
	t.Parallel()
	for request, keys := range map[string][]string{"commitTransaction": {"k"}, "commit_size": nil} {
		var dropCount atomic.Int32
		s := openTestStore(t, startResponseDroppingProxy(t, testenv.NewMongoDatabase(t), request, &dropCount))
		for _, lost := range []int32{1, 2} {
			id := fmt.Sprint(lost)
			for version := range int64(2) {
				dropCount.Store(lost)
				err := s.Commit(t.Context(), []store.Record{newTestRecord(id, version, keys...)})
				if err != nil {
					t.Errorf("losing %d answers to %s at version %d gave %v", lost, request, version, err)
				}
				got, err := s.Get(t.Context(), "things", id)
				if err != nil || len(got) != 1 || got[0].Version != version+1 {
					t.Fatalf("after version %d the store has %v, %v", version, got, err)
				}
			}
		}
		dropCount.Store(math.MaxInt32)
		s.operationTimeout = 300 * time.Millisecond
		if err := s.Commit(t.Context(), []store.Record{newTestRecord("never answered", 0, keys...)}); err == nil || errors.Is(err, store.ErrConflict) {
			t.Errorf("losing every answer to %s gave %v", request, err)
		}
		dropCount.Store(0)
	}
}

func TestRunTransaction_CancellationReleasesLocks(t *testing.T) {
	s := openTestStore(t, testenv.NewMongoDatabase(t))
	must.NoError(t, s.Ping(t.Context()))
	ctx, cancel := context.WithCancel(t.Context())
	err := s.runTransaction(ctx, func(ctx context.Context) error {
		must.NoError(t, s.putInTransaction(ctx, []store.Record{newTestRecord("a", 0)}))
		if err := s.Commit(t.Context(), []store.Record{newTestRecord("a", 0, "k")}); !errors.Is(err, store.ErrConflict) {
			t.Errorf("writing a record that a transaction holds gave %v", err)
		}
		cancel()
		return ctx.Err()
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	must.NoError(t, s.Commit(t.Context(), []store.Record{newTestRecord("a", 0)}))
}

func TestStore_BlackHoleTimesOutEveryOperation(t *testing.T) {
	t.Parallel()
	proxy, address := testenv.NewProxyForURL(t, testenv.NewMongoDatabase(t))
	s, ctx := openTestStore(t, address), t.Context()
	from, err := s.GetHeadPosition(ctx)
	must.NoError(t, err)
	must.NoError(t, s.Commit(ctx, []store.Record{newTestRecord("a", 0)}))
	timeoutCtx, cancel := context.WithTimeout(ctx, testenv.WaitTimeout)
	defer cancel()
	err = s.FollowChanges(timeoutCtx, from, []string{"things"}, func([]store.Record, store.ChangePosition) error {
		proxy.StartBlackHole()
		return nil
	})
	if err == nil || timeoutCtx.Err() != nil || errors.Is(err, store.ErrPositionLost) {
		t.Fatalf("Follow gave %v", err)
	}

	s.operationTimeout = 20 * time.Millisecond
	_, getErr := s.Get(ctx, "things", "a")
	_, readErr := s.ReadChunks(ctx, store.ChunkQuery{Device: "a"})
	for i, err := range []error{
		getErr, readErr, s.Ping(ctx), s.InsertChunks(ctx, []store.Chunk{newTestChunk("a", 1)}),
		s.Commit(ctx, []store.Record{newTestRecord("b", 0)}), s.Commit(ctx, []store.Record{newTestRecord("b", 0, "k")}),
	} {
		if !mongo.IsTimeout(err) {
			t.Errorf("call %d gave %v", i, err)
		}
	}
	proxy.CloseConnections()
	proxy.ClearFaults()
}

func TestFollowChanges_DeliversEachChangeOnceAcrossReconnects(t *testing.T) {
	t.Parallel()
	address := testenv.NewMongoDatabase(t)
	proxy, proxied := testenv.NewProxyForURL(t, address)
	direct, s, ctx := openTestStore(t, address), openTestStore(t, proxied), t.Context()
	position, err := s.GetHeadPosition(ctx)
	must.NoError(t, err)

	// Two commits of this many records exceed one change stream batch, so the first disconnection
	// happens in the middle of a commit.
	const size = changeStreamBatchSize/2 + 100
	var expected, got []string
	write := func() {
		var writes []store.Record
		for range size {
			expected = append(expected, fmt.Sprint(len(expected)))
			writes = append(writes, newTestRecord(expected[len(expected)-1], 0))
		}
		must.NoError(t, direct.Commit(ctx, writes))
	}
	write()
	write()
	errStopFollowing := errors.New("enough")
	testenv.WaitUntil(t, "every change", func() bool {
		err := s.FollowChanges(ctx, position, []string{"things"}, func(changes []store.Record, next store.ChangePosition) error {
			for _, r := range changes {
				got = append(got, r.ID)
			}
			position = next
			if len(got)%size != 0 || len(got) >= 4*size {
				return errStopFollowing
			}
			if len(changes) > 0 && len(expected) < 4*size {
				proxy.CloseConnections()
				write()
			}
			return nil
		})
		return errors.Is(err, errStopFollowing)
	})
	if !slices.Equal(got, expected) {
		t.Fatalf("received %d changes that differ from the %d committed", len(got), len(expected))
	}
}

func TestFollowChanges_DroppedCollectionLosesPosition(t *testing.T) {
	s := openTestStore(t, testenv.NewMongoDatabase(t))
	ctx, cancel := context.WithTimeout(t.Context(), testenv.WaitTimeout)
	defer cancel()
	from, err := s.GetHeadPosition(ctx)
	must.NoError(t, err)
	must.NoError(t, s.records.Drop(ctx))
	if err := s.FollowChanges(ctx, from, nil, func([]store.Record, store.ChangePosition) error { return nil }); !errors.Is(err, store.ErrPositionLost) {
		t.Fatalf("got %v", err)
	}
}
