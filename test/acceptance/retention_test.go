package acceptance

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/retention"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestRetention_RestartWithClockAYearFastKeepsRecentHL7Messages(t *testing.T) {
	const day = 24 * time.Hour
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, backEnds sitetest.BackEnds) {
		directory := t.TempDir()
		var db store.Store
		if backEnds.MongoURL != "" {
			db = storetest.OpenMongo(t, backEnds.MongoURL)
		} else {
			db = must.Get(sqlite.Open(filepath.Join(directory, "store.db"), testenv.NewLogger(t)))
			defer db.Close()
		}
		trueTime := vitals.Now().Add(-365 * day)
		must.Get(retention.LoadClock(t.Context(), retention.ClockConfig{
			DB: db, GetLastActivityTime: func(context.Context) (vitals.Time, error) { return trueTime, nil },
		}))
		must.NoError(t, store.RunTransaction(t.Context(), db, func(tx *store.Tx) error {
			for id, age := range map[string]time.Duration{"expired": hl7log.MessageRetention + day, "recent": day} {
				hl7log.MessageCollection.Put(tx, hl7log.Message{Summary: hl7log.Summary{ID: id, ReceivedOrQueuedAt: trueTime.Add(-age), State: hl7log.StateDone}})
			}
			return nil
		}))

		process := sitetest.StartProcess(t, backEnds, directory, "--mllp", testenv.AllocateAddr(t))
		testenv.WaitUntil(t, "the deletion to be logged", func() bool { return strings.Contains(process.ReadLog(), "deleted HL7 records") })

		remaining := must.Get(hl7log.MessageCollection.List(t.Context(), db, "", 0)).Items
		if len(remaining) != 1 || remaining[0].ID != "recent" {
			t.Errorf("the store holds %+v, expected only the recent message", remaining)
		}
		if lag := process.FetchMetricValue("wardwire_retention_clock_lag_seconds"); lag < (364 * day).Seconds() {
			t.Errorf("wardwire_retention_clock_lag_seconds is %v, expected about a year", lag)
		}
	})
}
