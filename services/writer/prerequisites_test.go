package writer

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestWriter_StoresReadingsOnlyAfterPrerequisites(t *testing.T) {
	r := newWriterFixture(t, storetest.OpenSQLite(t))
	var insertCounts []int64 // at each call of the handler
	handler := NewEntryHandler(r.db, func(context.Context, store.RecordStore, []string) error {
		insertCounts = append(insertCounts, r.db.successfulInsertCount.Load())
		if len(insertCounts) == 1 {
			return errStoreDown
		}
		return nil
	})
	w := New(Config{
		Broker: r.broker, Store: r.db, PrerequisiteHandlersByKind: map[string]EntryHandler{"hold": handler},
		Log: testenv.NewLogger(t), MetricsRegistry: prometheus.NewRegistry(),
	})
	now := vitals.Now()
	message := envelope.Envelope{
		Readings: []vitals.Reading{{Device: "d", Time: now, ReceivedAt: now, Values: []vitals.Value{{Measure: vitals.Pulse, Number: 70}}}},
		Entries:  []envelope.Entry{{Kind: "hold", Body: json.RawMessage(`{"not":"a string"}`)}},
	}
	if err := w.storeEnvelope(t.Context(), message, true); !errors.Is(err, store.ErrUnstorable) || r.db.successfulInsertCount.Load() != 0 {
		t.Fatalf("an unreadable prerequisite gave %v and %d inserts", err, r.db.successfulInsertCount.Load())
	}

	message.Entries = []envelope.Entry{envelope.NewEntry("hold", "readable")}
	must.NoError(t, w.storeEnvelope(t.Context(), message, false))
	must.Equal(t, insertCounts, []int64{0, 0})
	must.Equal(t, r.db.successfulInsertCount.Load(), 1)
}
