package api

import (
	"context"
	"maps"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// addSlowRoute registers r with a handler that sleeps for duration.
func (g *guardFixture) addSlowRoute(r route, duration time.Duration) {
	r.requiredPermission = access.PermissionClinicalActions
	r.skipAudit = true
	addNoContentRoute(g.server, r, func(ctx context.Context, _ *noContent) error {
		time.Sleep(duration)
		return ctx.Err()
	})
}

// sendConcurrentRequests sends requestCount concurrent requests, calls whileBlocked once they are all blocked,
// and returns the count of each status.
func (g *guardFixture) sendConcurrentRequests(method, path string, requestCount int, whileBlocked func()) map[int]int {
	var requests sync.WaitGroup
	statuses := make([]int, requestCount)
	for i := range statuses {
		requests.Go(func() { statuses[i] = g.sendRequestAndGetStatus(method, path) })
	}
	synctest.Wait()
	whileBlocked()
	requests.Wait()
	counts := map[int]int{}
	for _, status := range statuses {
		counts[status]++
	}
	return counts
}

// freeOperationIDForReuse renames the real OpenAPI operation that has id, and returns id. A test
// route can then register under id, and so get the real route's requestClass.
func freeOperationIDForReuse(g *guardFixture, id string) string {
	for _, item := range g.server.humaAPI.OpenAPI().Paths {
		if item.Get != nil && item.Get.OperationID == id {
			item.Get.OperationID += "-original"
		}
	}
	return id
}

func TestReadLimiter_QueuesDownloadsApartFromOtherReads(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		g := newGuardFixture(t, storetest.OpenSQLite(t), nil)
		g.addSlowRoute(route{operationID: freeOperationIDForReuse(g, "export-readings"), methodAndPath: "GET /download"}, 20*time.Second)
		counts := g.sendConcurrentRequests(http.MethodGet, "/download", 12, func() {
			start := time.Now()
			if status := g.sendRequestAndGetStatus(http.MethodGet, "/patients/"+g.patientID); status != http.StatusOK || time.Since(start) > 0 {
				t.Errorf("a read during downloads got status %d after %v", status, time.Since(start))
			}
		})
		if !maps.Equal(counts, map[int]int{204: 12}) {
			t.Errorf("12 downloads gave %v", counts)
		}
	})
}

func TestReadLimiter_RefusesAQueuedReadWhoseTokenWasRevoked(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		g := newGuardFixture(t, storetest.OpenSQLite(t), nil)
		g.addSlowRoute(route{operationID: freeOperationIDForReuse(g, "export-readings"), methodAndPath: "GET /download"}, 5*time.Second)
		counts := g.sendConcurrentRequests(http.MethodGet, "/download", maxActiveReadsPerCaller+1, func() {
			page, err := g.server.Access.ListCredentials(t.Context(), access.KindAPIToken, "", 1)
			if err != nil {
				t.Fatal(err)
			}
			if err := g.server.Access.RevokeCredential(t.Context(), access.KindAPIToken, page.Items[0].Name); err != nil {
				t.Fatal(err)
			}
		})
		if !maps.Equal(counts, map[int]int{204: maxActiveReadsPerCaller, 401: 1}) {
			t.Errorf("got %v, expected 401 for the queued download", counts)
		}
	})
}

func TestReadLimiter_ServesEveryScreenThatSharesAToken(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		g := newGuardFixture(t, storetest.OpenSQLite(t), nil)
		g.addSlowRoute(route{operationID: freeOperationIDForReuse(g, "get-board"), methodAndPath: "GET /live"}, 10*time.Millisecond)
		if counts := g.sendConcurrentRequests(http.MethodGet, "/live", 300, func() {}); !maps.Equal(counts, map[int]int{204: 300}) {
			t.Errorf("300 reads of a board gave %v", counts)
		}
	})
}

func TestReadLimiter_BoundsConcurrentUploads(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		g := newGuardFixture(t, storetest.OpenSQLite(t), nil)
		g.addSlowRoute(route{operationID: "upload", methodAndPath: "POST /upload", bodyLimitBytes: 32 << 20}, time.Second)
		if counts := g.sendConcurrentRequests(http.MethodPost, "/upload", 30, func() {}); !maps.Equal(counts, map[int]int{204: 4, 429: 26}) {
			t.Errorf("30 uploads gave %v", counts)
		}
	})
}

func TestImport_WaitsForAnotherImportAndThenAnswers429(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		g := newGuardFixture(t, storetest.OpenSQLite(t), nil)
		addNoContentRoute(g.server, route{operationID: "import", methodAndPath: "POST /import", requiredPermission: access.PermissionClinicalActions, skipAudit: true}, func(ctx context.Context, _ *noContent) error {
			_, err := g.server.importPatients(ctx, &spreadsheetUpload{DryRun: true}) // an empty file is refused
			return err
		})
		release := must.Get(g.server.readLimiter.acquireImportSlot(t.Context()))
		if counts := g.sendConcurrentRequests(http.MethodPost, "/import", 3, func() {}); !maps.Equal(counts, map[int]int{429: 3}) {
			t.Errorf("3 imports during another gave %v", counts)
		}
		if counts := g.sendConcurrentRequests(http.MethodPost, "/import", 3, release); !maps.Equal(counts, map[int]int{422: 3}) {
			t.Errorf("3 imports after another gave %v", counts)
		}
	})
}
