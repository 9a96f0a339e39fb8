package retention

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const (
	oneDay  = 24 * time.Hour
	oneYear = 365 * oneDay
)

// loadTestClock returns a Clock and an adjustable offset, in nanoseconds, that is added to the
// Clock's system time.
func loadTestClock(t *testing.T, db store.RecordStore, lastActivity vitals.Time) (*Clock, *atomic.Int64) {
	clock := must.Get(LoadClock(t.Context(), ClockConfig{
		DB: db, Log: testenv.NewLogger(t),
		GetLastActivityTime: func(context.Context) (vitals.Time, error) { return lastActivity, nil },
	}))
	offset := new(atomic.Int64)
	clock.getSystemTime = func() vitals.Time { return vitals.Now().Add(time.Duration(offset.Load())) }
	return clock, offset
}

func TestClock_ForwardJumpAdvancesOnlyByItsDuration(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		clock, offset := loadTestClock(t, storetest.OpenSQLite(t), 0)
		time.Sleep(2 * systemClockTrustDelay)
		must.Equal(t, clock.Now(), vitals.Now())

		offset.Store(int64(oneYear))
		time.Sleep(95 * time.Second)
		must.Equal(t, clock.Now(), vitals.Now().Add(95*time.Second))

		offset.Store(0)
		must.Equal(t, clock.Now(), vitals.Now())
	})
}

func TestClock_DetectsJumpAcrossRestart(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		db := storetest.OpenSQLite(t)
		ctx, stop := context.WithCancel(t.Context())
		for range 3 { // more processes must not advance it faster
			clock, offset := loadTestClock(t, db, 0)
			offset.Store(int64(oneYear))
			go func() { _ = clock.Run(ctx) }()
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		stop()

		restarted, offset := loadTestClock(t, db, 0)
		offset.Store(int64(oneYear))
		if lead := restarted.Now().Sub(vitals.Now()); lead < time.Hour-2*stateSaveInterval || lead > time.Hour {
			t.Errorf("retention time leads the true time by %v, expected about 1h", lead)
		}
	})
}

func TestClock_DowntimeIsCaughtUp(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		db := storetest.OpenSQLite(t)
		loadTestClock(t, db, 0)
		time.Sleep(3 * oneDay)
		clock, _ := loadTestClock(t, db, 0)
		must.Equal(t, clock.Now(), vitals.Now().Add(-3*oneDay))
		time.Sleep(3 * oneDay)
		must.Equal(t, clock.Now(), vitals.Now())
	})
}

func TestClock_StartsFromLastActivityAndAcceptsStableSystemTime(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		lastActivity := vitals.Now().Add(-20 * oneYear)
		clock, _ := loadTestClock(t, storetest.OpenSQLite(t), lastActivity)
		must.Equal(t, clock.Now(), lastActivity)
		time.Sleep(systemClockTrustDelay)
		must.Equal(t, clock.Now(), vitals.Now())
	})
}

func TestClockState_LeadBoundedByFastClockDuration(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		trueTime := vitals.FromTime(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC))
		state := clockState{RetentionTime: trueTime, LastSampledSystemTime: trueTime}
		var fastDuration time.Duration
		for range 200 {
			offset := []time.Duration{0, 0, 0, 2 * oneDay, oneYear, -oneDay, -50 * oneYear}[random.IntN(7)]
			elapsed := time.Duration(random.IntN(3600)) * time.Second
			trueTime = trueTime.Add(elapsed)
			if offset > 0 {
				fastDuration += elapsed
			}
			state.applySample(trueTime.Add(offset), elapsed)
			if lead := state.RetentionTime.Sub(trueTime); lead > fastDuration {
				t.Fatalf("seed %d: retention time leads by %v after %v of a fast clock", seed, lead, fastDuration)
			}
		}
	}
}
