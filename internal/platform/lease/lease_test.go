package lease

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const (
	testHoldDuration   = 6 * time.Second
	testTakeoverMargin = 4 * time.Second
)

func newTestLease(db store.RecordStore, storesExpiry bool) *Lease {
	return New(db, Config{
		CollectionName: "leases", RecordID: "test", HoldDuration: testHoldDuration, TakeoverMargin: testTakeoverMargin,
		UsesStoredExpiryTime: storesExpiry, ReleaseTimeout: time.Second,
	})
}

func assertTryAcquireResult(t *testing.T, l *Lease, expected bool) {
	t.Helper()
	if actual, err := l.TryAcquire(t.Context()); err != nil || actual != expected || l.IsHeld() != expected {
		t.Fatalf("TryAcquire gave %t, %v, and IsHeld %t; expected %t", actual, err, l.IsHeld(), expected)
	}
}

// runWithContenders runs test with each value of Config.UsesStoredExpiryTime. test receives first,
// which holds the lease, and second, which has failed to acquire the lease once.
func runWithContenders(t *testing.T, test func(t *testing.T, first, second *Lease)) {
	for _, storesExpiry := range []bool{false, true} {
		t.Run(fmt.Sprint("StoresExpiry=", storesExpiry), func(t *testing.T) {
			bubble.RunWithFakeClock(t, func(t *testing.T) {
				db := storetest.OpenSQLite(t)
				first := newTestLease(db, storesExpiry)
				second := newTestLease(db, storesExpiry)
				assertTryAcquireResult(t, first, true)
				assertTryAcquireResult(t, second, false)
				test(t, first, second)
			})
		})
	}
}

func TestTryAcquire_TakesOverOnlyAfterDeadlineAndMargin(t *testing.T) {
	runWithContenders(t, func(t *testing.T, first, second *Lease) {
		acquiredAt := vitals.Now()
		time.Sleep(testHoldDuration)
		if first.IsHeld() {
			t.Error("the lease is held at its deadline")
		}
		time.Sleep(testTakeoverMargin - time.Millisecond)
		assertTryAcquireResult(t, second, false)
		time.Sleep(2 * time.Millisecond)
		assertTryAcquireResult(t, second, true)
		if actual := second.PreviousRenewalTime(); actual != acquiredAt {
			t.Errorf("PreviousRenewalTime is %v, expected %v", actual, acquiredAt)
		}

		if must.Get(first.Renew(t.Context())) {
			t.Error("the previous holder renewed the lease")
		}
		first.Release(t.Context())
		assertTryAcquireResult(t, first, false)
	})
}

func TestRenew_PreventsTakeover(t *testing.T) {
	runWithContenders(t, func(t *testing.T, first, second *Lease) {
		for range 5 {
			time.Sleep(testHoldDuration - time.Second)
			if !first.IsHeld() || !must.Get(first.Renew(t.Context())) {
				t.Fatal("the holder lost the lease")
			}
			assertTryAcquireResult(t, second, false)
		}
	})
}

func TestRelease_FreesLeaseAfterContextEnds(t *testing.T) {
	runWithContenders(t, func(t *testing.T, first, second *Lease) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		first.Release(ctx)
		if first.IsHeld() {
			t.Error("a released lease is held")
		}
		assertTryAcquireResult(t, second, true)
	})
}

// A slowStore delays each commit by one second, and then returns commitErr instead of committing if
// commitErr is set.
type slowStore struct {
	store.RecordStore
	commitErr error
}

func (s *slowStore) Commit(ctx context.Context, writes []store.Record) error {
	time.Sleep(time.Second)
	if s.commitErr != nil {
		return s.commitErr
	}
	return s.RecordStore.Commit(ctx, writes)
}

func TestDeadline_CountsFromStartOfLastSuccessfulWrite(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		db := &slowStore{RecordStore: storetest.OpenSQLite(t)}
		l := newTestLease(db, false)
		expected := time.Now().Add(testHoldDuration)
		assertTryAcquireResult(t, l, true)
		db.commitErr = errors.New("the store is down")
		if isRenewed, err := l.Renew(t.Context()); isRenewed || err == nil || !l.Deadline().Equal(expected) {
			t.Errorf("Renew gave %t, %v, and the deadline %v; expected %v", isRenewed, err, l.Deadline(), expected)
		}
	})
}

func TestTryAcquire_ReadsRecordsOfVersion1(t *testing.T) {
	for _, c := range []struct {
		body                      string
		storesExpiry, isAvailable bool
	}{
		{`{"holder":"other","beat":"2000-01-01T00:00:00.000Z"}`, false, false},
		{`{"beat":"2000-01-01T00:00:00.000Z"}`, false, true},
		{`{"holder":"other","expires":"2200-01-01T00:00:00.000Z"}`, true, false},
		{`{"holder":"other","expires":"2000-01-01T00:00:00.000Z"}`, true, true},
		{`{"holder":"","expires":"1970-01-01T00:00:00.000Z"}`, true, true},
	} {
		t.Run(c.body, func(t *testing.T) {
			bubble.RunWithFakeClock(t, func(t *testing.T) {
				time.Sleep(time.Hour) // the fake clock starts at 2000-01-01
				db := storetest.OpenSQLite(t)
				must.NoError(t, db.Commit(t.Context(), []store.Record{{Collection: "leases", ID: "test", Body: []byte(c.body)}}))
				assertTryAcquireResult(t, newTestLease(db, c.storesExpiry), c.isAvailable)
			})
		})
	}
}

func TestTryAcquire_CallsOnRecordMissingOnce(t *testing.T) {
	l := newTestLease(storetest.OpenSQLite(t), false)
	callCount := 0
	l.config.OnRecordMissing = func(context.Context, *store.Tx) error {
		callCount++
		return nil
	}
	for range 2 {
		must.Get(l.TryAcquire(t.Context()))
		l.Release(t.Context())
	}
	if callCount != 1 {
		t.Errorf("Initialize ran %d times, expected 1", callCount)
	}
}
