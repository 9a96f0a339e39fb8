package rejects

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// newTestRejects returns rejectCount rejects of device, of 10 bytes each, with two arrivals per
// millisecond.
func newTestRejects(device string, rejectCount int) []vitals.Reject {
	rejects := make([]vitals.Reject, rejectCount)
	for i := range rejects {
		rejects[i] = vitals.Reject{
			ID: fmt.Sprintf("%s-%06d", device, i), Device: device, ReceivedAt: vitals.Time(1000 + i/2), Reason: "bad", Payload: []byte("payload"),
		}
	}
	return rejects
}

// assertStoredRejects checks that the stored rejects of device equal expected, and that the
// device's Usage matches expected and expectedDroppedCount.
func assertStoredRejects(t *testing.T, b *Store, device string, expected []vitals.Reject, expectedDroppedCount int) {
	t.Helper()
	page, err := b.List(t.Context(), Query{DeviceID: device, ArrivalSpan: vitals.AllTime})
	must.NoError(t, err)
	must.Equal(t, page.Items, expected)
	sum := Usage{DeviceID: device, DroppedCount: expectedDroppedCount}
	for _, r := range expected {
		sum.add(r)
	}
	usage, err := b.GetUsage(t.Context(), device)
	must.NoError(t, err)
	must.Equal(t, usage, sum)
}

func TestAdd_PreservesPayloadAndIsIdempotent(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		b, expected := NewStore(db), newTestRejects("d", 2)
		expected[0].Topic = "a/$b.c"
		expected[0].Payload = []byte("{\"$set\": {\"a.b\x00\": 1}}\xff")
		expected[1].Payload = make([]byte, 1<<20)
		for i := range expected[1].Payload {
			expected[1].Payload[i] = byte(i)
		}
		must.NoError(t, b.Add(t.Context(), slices.Concat(expected, expected)))
		must.NoError(t, b.Add(t.Context(), expected))
		assertStoredRejects(t, b, "d", expected, 0)
		assertStoredRejects(t, b, "other", []vitals.Reject{}, 0)
	})
}

func TestList_PagesInBothDirectionsWithinSpan(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		b, all := NewStore(db), newTestRejects("d", 12)
		must.NoError(t, b.Add(t.Context(), slices.Concat(all, newTestRejects("d2", 12))))
		expected := all[2:10]
		for _, reverse := range []bool{false, true} {
			var got []vitals.Reject
			q := Query{DeviceID: "d", ArrivalSpan: vitals.Span{From: 1001, To: 1005}, IsNewestFirst: reverse, PageSize: 3}
			for more := true; more; more = q.PageCursor != "" {
				page, err := b.List(t.Context(), q)
				must.NoError(t, err)
				got = append(got, page.Items...)
				q.PageCursor = page.NextCursor
			}
			must.Equal(t, got, expected)
			slices.Reverse(expected)
		}
	})
}

func TestStore_RejectsInvalidCursorAndMissingID(t *testing.T) {
	b := NewStore(storetest.OpenSQLite(t))
	for _, cursor := range []string{"!", "e30"} {
		_, err := b.List(t.Context(), Query{DeviceID: "d", ArrivalSpan: vitals.AllTime, PageCursor: cursor})
		must.Equal(t, apperr.Invalid.Is(err), true)
	}
	must.Equal(t, errors.Is(b.Add(t.Context(), []vitals.Reject{{Device: "d"}}), store.ErrUnstorable), true)
}

func TestAdd_DropsAndCountsOldestOverQuota(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		b, otherRejects := &Store{db: db, maxRejectsPerDevice: 10, maxBytesPerDevice: 200}, newTestRejects("quiet", 2)
		must.NoError(t, b.Add(t.Context(), otherRejects))

		manyRejects := newTestRejects("d", 41)
		for _, batch := range [][]vitals.Reject{manyRejects[5:12], manyRejects[:5], manyRejects[12:37], manyRejects[37:40]} {
			must.NoError(t, b.Add(t.Context(), batch))
		}
		assertStoredRejects(t, b, "d", manyRejects[30:40], 30)

		manyRejects[40].Payload = make([]byte, 175)
		must.NoError(t, b.Add(t.Context(), manyRejects[40:]))
		assertStoredRejects(t, b, "d", manyRejects[38:], 38)
		assertStoredRejects(t, b, "quiet", otherRejects, 0)
	})
}

type writeCountingStore struct {
	store.RecordStore
	commitCount, writeCount int
}

func (c *writeCountingStore) Commit(ctx context.Context, writes []store.Record) error {
	c.commitCount++
	c.writeCount += len(writes)
	return c.RecordStore.Commit(ctx, writes)
}

func TestAdd_WritesAreBoundedByQuota(t *testing.T) {
	db := &writeCountingStore{RecordStore: storetest.OpenSQLite(t)}
	b, manyRejects := &Store{db: db, maxRejectsPerDevice: maxRejectsPerBatch + 1, maxBytesPerDevice: MaxBytesPerDevice}, newTestRejects("d", 20_000)
	must.NoError(t, b.Add(t.Context(), manyRejects))
	must.Equal(t, []int{db.commitCount, db.writeCount}, []int{2, b.maxRejectsPerDevice + 2})
	assertStoredRejects(t, b, "d", manyRejects[len(manyRejects)-b.maxRejectsPerDevice:], len(manyRejects)-b.maxRejectsPerDevice)
}

func TestAdd_ConcurrentCallsKeepUsageConsistent(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		b, manyRejects := &Store{db: db, maxRejectsPerDevice: 10, maxBytesPerDevice: MaxBytesPerDevice}, newTestRejects("d", 36)
		var writers sync.WaitGroup
		for writerRejects := range slices.Chunk(manyRejects, 12) {
			writers.Go(func() {
				for batch := range slices.Chunk(writerRejects, 4) {
					if err := b.Add(t.Context(), batch); err != nil {
						t.Error(err)
					}
				}
			})
		}
		writers.Wait()
		assertStoredRejects(t, b, "d", manyRejects[26:], 26)
	})
}

func TestStore_DeletionReleasesQuota(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		b, all := NewStore(db), newTestRejects("d", 124)
		must.NoError(t, b.Add(t.Context(), all))
		last := all[123].ID
		got, err := b.Get(t.Context(), last, "unknown")
		must.NoError(t, err)
		must.Equal(t, got, all[123:])

		must.NoError(t, b.RemoveReplayed(t.Context(), last, last, "unknown"))
		assertStoredRejects(t, b, "d", all[:123], 0)
		must.Equal(t, must.Get(b.DeleteBefore(t.Context(), all[120].ReceivedAt)), 120)
		assertStoredRejects(t, b, "d", all[120:123], 0)
	})
}

// Each benchmark iteration adds five times a device's quota of rejects, which evicts all the
// rejects that the previous iteration stored.
func BenchmarkAdd_OverQuota(b *testing.B) {
	rejectStore, manyRejects := NewStore(storetest.OpenSQLite(b)), newTestRejects("d", 5*MaxRejectsPerDevice)
	for b.Loop() {
		for i := range manyRejects {
			manyRejects[i].ID += "."
			manyRejects[i].ReceivedAt += 5 * MaxRejectsPerDevice
		}
		must.NoError(b, rejectStore.Add(b.Context(), manyRejects))
	}
}
