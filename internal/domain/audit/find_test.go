package audit

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestFind_BoundsAFilteredPageInBytes(t *testing.T) {
	const entryCount, detailBytes = 50, 100_000
	log := NewLog(storetest.OpenSQLite(t))
	var events []json.RawMessage
	for index := range entryCount {
		events = append(events, must.Get(json.Marshal(Event{
			ID: fmt.Sprint(index), Time: 1000, Actor: "user:ann", PatientIDs: []string{"p"}, Detail: strings.Repeat("x", detailBytes),
		})))
	}
	must.Get(log.appendEvents(t.Context(), events))

	query := Query{PatientID: "p", Actor: "user:ann", Span: vitals.AllTime, Limit: entryCount}
	first := must.Get(log.Find(t.Context(), query))
	if len(first.Items)*detailBytes > store.MaxPageBytes {
		t.Fatalf("the first page has %d entries of %d bytes", len(first.Items), detailBytes)
	}
	query.PageCursor = first.NextCursor
	second := must.Get(log.Find(t.Context(), query))
	must.Equal(t, len(first.Items)+len(second.Items), entryCount)
}
