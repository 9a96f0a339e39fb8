package writer

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/retention"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestDeleteExpiredData_KeepsRecentDataWhenClockIsOneYearAhead(t *testing.T) {
	const day = 24 * time.Hour
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		var output bytes.Buffer
		log := slog.New(slog.NewTextHandler(&output, nil))
		trueTime := vitals.Now().Add(-365 * day)
		clock := must.Get(retention.LoadClock(t.Context(), retention.ClockConfig{
			DB: db, Log: log, GetLastActivityTime: func(context.Context) (vitals.Time, error) { return trueTime, nil },
		}))
		w := New(Config{Store: db, RetentionPeriod: 30 * day, RetentionClock: clock, Log: log})
		for _, age := range []time.Duration{31 * day, 29 * day, time.Hour} {
			reading := newHeartRateReading("d", 0)
			reading.Time = trueTime.Add(-age)
			must.NoError(t, w.readingHistory.Append(t.Context(), []vitals.Reading{reading}))
			must.NoError(t, w.rejectedMessageStore.Add(t.Context(), []vitals.Reject{{ID: age.String(), Device: "d", ReceivedAt: reading.Time}}))
		}

		must.NoError(t, w.deleteExpiredData(t.Context()))

		must.Equal(t, len(must.Get(db.ReadChunks(t.Context(), store.ChunkQuery{Device: "d", HourStartRange: vitals.AllTime}))), 2)
		must.Equal(t, must.Get(w.rejectedMessageStore.GetUsage(t.Context(), "d")).RejectCount, 2)
		for _, expected := range []string{"system clock has jumped", "devices=1 chunks=1 refused_messages=1"} {
			if !strings.Contains(output.String(), expected) {
				t.Errorf("the log lacks %q: %s", expected, &output)
			}
		}
	})
}
