package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// newSourceWithLinks returns a SourceSite in which each device id in spans is linked to a patient
// for the corresponding time span.
func newSourceWithLinks(t *testing.T, spans map[string]vitals.Span) SourceSite {
	from, _ := newSourceSite(t, storetest.OpenSQLite(t))
	must.NoError(t, store.RunTransaction(t.Context(), from.DB, func(tx *store.Tx) error {
		for device, span := range spans {
			ward.LinkCollection().Put(tx, ward.Link{ID: device, PatientID: "p", DeviceID: device, StartTime: span.From, EndTime: span.To})
		}
		return nil
	}))
	return from
}

func TestRestore_EndsOpenLinksUnlessKeepLinks(t *testing.T) {
	past, future := vitals.Now().Add(-time.Hour), vitals.Now().Add(time.Hour)
	before := map[string]vitals.Span{
		"ended": {From: past, To: past + 1}, "by-hand:a": {From: past}, "runs-past": {From: past, To: future}, "future": {From: future},
	}
	const open = 51 // more links than one transaction can end
	for n := range open {
		before[fmt.Sprint("open-", n)] = vitals.Span{From: past}
	}
	file := createBackup(t, newSourceWithLinks(t, before))
	contents, err := Verify(bytes.NewReader(file))
	must.NoError(t, err)
	endedSpans := map[string]vitals.Span{}
	for device := range before {
		endedSpans[device] = vitals.Span{From: past, To: contents.RecordsSnapshotAt}
	}
	endedSpans["ended"], endedSpans["by-hand:a"] = before["ended"], before["by-hand:a"]
	delete(endedSpans, "future")

	for keep, expected := range map[bool]map[string]vitals.Span{true: before, false: endedSpans} {
		t.Run(fmt.Sprint("keep=", keep), func(t *testing.T) {
			storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
				to, _ := newRestoreTarget(t, db)
				to.KeepDeviceLinksOpen = keep
				if summary, err := to.Restore(t.Context(), bytes.NewReader(file)); summary.OpenDeviceLinkCount != open+2 || err != nil {
					t.Errorf("counted %+v: %v", summary, err)
				}
				links, err := ward.NewService(db).ListLinks(t.Context(), vitals.AllTime)
				got := map[string]vitals.Span{}
				for _, l := range links {
					got[l.DeviceID] = vitals.Span{From: l.StartTime, To: l.EndTime}
				}
				if !maps.Equal(got, expected) {
					t.Errorf("restored %v (%v)\nexpected %v", got, err, expected)
				}
			})
		})
	}
}

func TestRestore_EndsLinksAfterLastCopiedReading(t *testing.T) {
	from := newSourceWithLinks(t, map[string]vitals.Span{"a": {From: 1}})
	addReadingHistory(t, from.DB, "a", 1)
	var copied vitals.Time
	from.DB = readChunksHookStore{from.DB, func() error {
		time.Sleep(2 * time.Millisecond) // so that the backup's start time is earlier
		copied = vitals.Now()
		return nil
	}}
	to, _ := newRestoreTarget(t, storetest.OpenSQLite(t))
	must.NoError(t, restoreBackup(t, to, bytes.NewReader(createBackup(t, from))))
	if l, err := ward.LinkCollection().Get(t.Context(), to.DB, "a"); l.EndTime < copied {
		t.Errorf("the link ends at %s, and readings were copied until %s: %v", l.EndTime, copied, err)
	}
}

// A linkUpdateFailingStore fails every commit that changes an existing link.
type linkUpdateFailingStore struct{ store.Store }

func (s linkUpdateFailingStore) Commit(ctx context.Context, writes []store.Record) error {
	if slices.ContainsFunc(writes, func(r store.Record) bool { return r.Collection == ward.LinkCollection().Name && r.Version > 0 }) {
		return errors.New("the store is unavailable")
	}
	return s.Store.Commit(ctx, writes)
}

func TestRestore_IsUnfinishedIfEndingLinksFails(t *testing.T) {
	file := createBackup(t, newSourceWithLinks(t, map[string]vitals.Span{"a": {From: 1}}))
	to, _ := newRestoreTarget(t, linkUpdateFailingStore{storetest.OpenSQLite(t)})
	for _, err := range []error{restoreBackup(t, to, bytes.NewReader(file)), CheckRestoreFinished(t.Context(), to.DB)} {
		if !errors.Is(err, ErrRestoreUnfinished) {
			t.Errorf("got %v", err)
		}
	}
}
