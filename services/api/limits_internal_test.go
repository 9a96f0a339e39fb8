package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/test/testenv/bubble"
)

func TestCheckJSONLimits_AcceptsEachLimitAndNoMore(t *testing.T) {
	for limit, build := range map[int]func(int) string{
		maxJSONNestingDepth:   func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) },
		maxJSONObjectFields:   func(n int) string { return "{" + strings.Repeat(`"a":[1e999],`, n-1) + `"a":"b"}` },
		maxJSONFieldNameBytes: func(n int) string { return `{"a":{},"` + strings.Repeat("n", n) + `":0}` },
		maxBodyJSONValues:     func(n int) string { return "[" + strings.Repeat("0,", n-2) + "0]" },
	} {
		atLimit := checkJSONLimits([]byte(build(limit)))
		overLimit := checkJSONLimits([]byte(build(limit + 1)))
		if atLimit != nil || !apperr.Invalid.Is(overLimit) {
			t.Errorf("limit %d: got %v at the limit and %v over it", limit, atLimit, overLimit)
		}
	}
}

func FuzzCheckJSONLimits_ScansAllValidJSON(f *testing.F) {
	f.Add(`{"a":[1,{"b":null}]}`)
	f.Add(`]}`)
	f.Fuzz(func(t *testing.T, content string) {
		nested := strings.Repeat("[", maxJSONNestingDepth+1) + strings.Repeat("]", maxJSONNestingDepth+1)
		if checkJSONLimits([]byte("["+content+","+nested+"]")) == nil && json.Valid([]byte(content)) {
			t.Errorf("%q ended the scan before a value that is nested too deeply", content)
		}
	})
}

func TestProblem_OnlyAnOutageIs503(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		g := newGuardFixture(t, storetest.OpenSQLite(t), nil)
		var handlerErr error
		g.addTestRoute("GET /fail/{id}", true, func(context.Context) error { return handlerErr })
		for err, expected := range map[error]int{
			errors.New("a bug"):                      http.StatusInternalServerError,
			store.ErrUnstorable:                      http.StatusInternalServerError,
			apperr.MarkOutage(errors.New("refused")): http.StatusServiceUnavailable,
			context.DeadlineExceeded:                 http.StatusServiceUnavailable,
			monitorapi.ErrNoMonitor:                  http.StatusServiceUnavailable,
		} {
			handlerErr = fmt.Errorf("wrapped: %w", err)
			if status := g.sendRequestAndGetStatus(http.MethodGet, "/fail/1"); status != expected {
				t.Errorf("%v: got status %d, expected %d", err, status, expected)
			}
		}
	})
}

func TestReadLimiter_LimitsEachCallerIndependently(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		g := newGuardFixture(t, storetest.OpenSQLite(t), nil)
		var readDuration time.Duration
		g.addTestRoute("GET /slow/{id}", true, func(context.Context) error { time.Sleep(readDuration); return nil })
		g.addTestRoute("POST /change/{id}", true, noopHandler)

		readDuration = 300 * time.Millisecond
		if counts := g.sendConcurrentRequests(http.MethodGet, "/slow/1", 100, func() {}); !maps.Equal(counts, map[int]int{204: maxActiveReadsPerCaller + maxQueuedReadsPerCaller, 429: 100 - maxActiveReadsPerCaller - maxQueuedReadsPerCaller}) {
			t.Errorf("100 quick reads gave %v", counts)
		}
		readDuration = 2 * readQueueTimeout
		counts := g.sendConcurrentRequests(http.MethodGet, "/slow/1", 20, func() {
			start := time.Now()
			release, err := g.server.readLimiter.acquire(t.Context(), "another caller", route{methodAndPath: "GET /slow", requiredPermission: access.PermissionClinicalActions})
			if err != nil {
				t.Fatal(err)
			}
			release()
			if g.sendRequestAndGetStatus(http.MethodGet, "/wards") != http.StatusOK || g.sendRequestAndGetStatus(http.MethodPost, "/change/1") != http.StatusNoContent || time.Since(start) > 0 {
				t.Error("slow reads delayed another caller, a live read or a change")
			}
		})
		if !maps.Equal(counts, map[int]int{204: maxActiveReadsPerCaller, 429: 20 - maxActiveReadsPerCaller}) || len(g.server.readLimiter.queues) > 0 {
			t.Errorf("20 slow reads gave %v, and left %d queues", counts, len(g.server.readLimiter.queues))
		}
	})
}

func TestReadLimiter_NamesOnlyRoutesThatExist(t *testing.T) {
	ids := map[string]bool{}
	for _, r := range New(Config{}).routes {
		ids[r.operationID] = true
	}
	for _, class := range [][]string{inMemoryRouteIDs, readingHistoryRouteIDs, downloadRouteIDs, {streamRouteID}} {
		for _, id := range class {
			if !ids[id] {
				t.Errorf("there is no route %q", id)
			}
		}
	}
}
