package api_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

func TestLists_EndPagesAtMaxPageBytesAndLoseNothing_Volume(t *testing.T) {
	testenv.SkipUnderRaceDetector(t)
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, backEnds sitetest.BackEnds) {
		const messageCount = 180
		site := sitetest.Start(t, backEnds)
		padding := strings.Repeat("x", 30_000)
		start := time.Now().Add(-time.Hour)
		var payloads []string
		for i := range messageCount {
			timestamp := start.Add(time.Duration(i) * time.Second).UnixMilli()
			payloads = append(payloads, fmt.Sprintf(`{"time":%d,"heart_rate":70,"note":%q}`, timestamp, padding), fmt.Sprint("invalid ", i, padding))
		}
		site.AddDevice("m1").Publish(payloads...)
		for _, path := range []string{"/devices/m1/readings", "/devices/m1/rejects"} {
			type item struct{ ID, Time string }
			items := sitetest.WaitForAPIListItems[item](site, path, messageCount)
			distinct := map[item]bool{}
			for _, item := range items {
				distinct[item] = true
			}
			page := site.SendRequest(http.MethodGet, "/api/v1"+path, "").Body
			if len(items) != messageCount || len(distinct) != messageCount || len(page) > store.MaxPageBytes*11/10 {
				t.Errorf("%s: got %d items, %d distinct, and a first page of %d bytes", path, len(items), len(distinct), len(page))
			}
		}
	})
}
