package api

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	"github.com/wardwire/wardwire/internal/platform/queue/rabbit"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/bubble"
)

// A guardFixture is a minimal Server with one clinician's token and one patient. It records the
// audit messages that the authorization middleware publishes, and counts its store reads.
type guardFixture struct {
	store.RecordStore
	server              *Server
	downstreamPublisher audit.Publisher // receives the published messages too; may be nil
	token, patientID    string
	areBackEndsDown     atomic.Bool
	storeReadCount      atomic.Int64

	mu                     sync.Mutex
	publishedAuditMessages [][]byte
}

func newGuardFixture(t testing.TB, db store.RecordStore, q audit.Publisher) *guardFixture {
	g, log, ctx := &guardFixture{RecordStore: db, downstreamPublisher: q}, slog.New(slog.DiscardHandler), t.Context()
	c, wards := cache.New(db, log), ward.NewService(g)
	g.server = New(Config{Access: access.NewService(g, c), AuditRecorder: audit.NewRecorder(g, audit.NewLog(g), log), Census: ward.NewCensus(c), Wards: wards, Log: log})
	var running sync.WaitGroup
	running.Go(func() { _ = c.Run(ctx) })
	running.Go(func() { _ = g.server.AuditRecorder.Run(ctx) })
	t.Cleanup(running.Wait)

	_, wardErr := wards.AddWard(ctx, ward.Ward{ID: "icu", Name: "ICU"})
	patient, patientErr := wards.RegisterPatient(ctx, ward.Demographics{MRN: "1", FamilyName: "Okafor"}, ward.Location{WardID: "icu"}, vitals.Now())
	token, tokenErr := g.server.Access.AddToken(ctx, access.Caller{}, "nurse", access.Scope{Role: access.RoleClinician, Wards: []string{"icu"}}, vitals.Now().Add(24*time.Hour))
	if err := errors.Join(wardErr, patientErr, tokenErr); err != nil {
		t.Fatal(err)
	}
	g.token = token
	g.patientID = patient.ID
	return g
}

func (g *guardFixture) Ready() error { return nil }

func (g *guardFixture) Publish(ctx context.Context, q queue.Spec, body []byte) error {
	if g.areBackEndsDown.Load() {
		return errors.New("the queue is down")
	}
	g.mu.Lock()
	g.publishedAuditMessages = append(g.publishedAuditMessages, body)
	g.mu.Unlock()
	if g.downstreamPublisher == nil {
		return nil
	}
	return g.downstreamPublisher.Publish(ctx, q, body)
}

func (g *guardFixture) Get(ctx context.Context, collection string, ids ...string) ([]store.Record, error) {
	if g.storeReadCount.Add(1); g.areBackEndsDown.Load() {
		return nil, errors.New("the store is down")
	}
	return g.RecordStore.Get(ctx, collection, ids...)
}

// addTestRoute registers a route that serves pattern with handler, and that only callers with
// PermissionClinicalActions may use.
func (g *guardFixture) addTestRoute(pattern string, skipAudit bool, handler func(context.Context) error) {
	r := route{operationID: pattern, methodAndPath: pattern, requiredPermission: access.PermissionClinicalActions, skipAudit: skipAudit}
	addNoContentRoute(g.server, r, func(ctx context.Context, _ *idInput) error { return handler(ctx) })
}

func (g *guardFixture) sendRequestAndGetStatus(method, path string) int {
	request, response := httptest.NewRequest(method, apiPrefix+path, nil), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+g.token)
	g.server.ServeHTTP(response, request)
	return response.Code
}

// assertAuditEvents fails the test unless the audit events published since the previous call equal
// expected. Each event is formatted as its outcome and patient ids.
func (g *guardFixture) assertAuditEvents(t *testing.T, expected ...string) {
	t.Helper()
	g.mu.Lock()
	defer g.mu.Unlock()
	var got []string
	for _, body := range g.publishedAuditMessages {
		message, _ := envelope.Decode(body)
		for _, entry := range message.Entries {
			var e audit.Event
			_ = json.Unmarshal(entry.Body, &e)
			got = append(got, strings.Join(append([]string{string(e.Outcome)}, e.PatientIDs...), " "))
		}
	}
	g.publishedAuditMessages = nil
	if !slices.Equal(got, expected) {
		t.Errorf("recorded %q, expected %q", got, expected)
	}
}

func noopHandler(context.Context) error { return nil }

func TestGuard_DeniesRouteWithoutPermission(t *testing.T) {
	g := newGuardFixture(t, storetest.OpenSQLite(t), nil)
	addNoContentRoute(g.server, route{operationID: "x", methodAndPath: "GET /x"}, func(context.Context, *noContent) error { return nil })
	g.token, _ = g.server.Access.AddToken(t.Context(), access.Caller{}, "admin", access.Scope{Role: access.RoleAdmin}, vitals.Now().Add(time.Hour))
	if status := g.sendRequestAndGetStatus(http.MethodGet, "/x"); status != http.StatusForbidden {
		t.Errorf("an admin got %d", status)
	}
}

func TestGuard_TimesOutHandlerButNotDownload(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		g := newGuardFixture(t, storetest.OpenSQLite(t), nil)
		g.addTestRoute("GET /hang/{id}", false, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		g.addTestRoute("GET /long/{id}", true, func(ctx context.Context) error {
			getRequestContext(ctx).disableTimeout()
			time.Sleep(writeHandlerTimeout)
			return ctx.Err()
		})
		addRawRoute(g.server, route{operationID: "x", methodAndPath: "GET /download", requiredPermission: access.PermissionClinicalActions}, func(ctx context.Context, _ *noContent) (*huma.StreamResponse, error) {
			return &huma.StreamResponse{Body: func(huma.Context) {
				if time.Sleep(writeHandlerTimeout); ctx.Err() == nil {
					getRequestContext(ctx).recordPatientAccess("late")
				}
			}}, nil
		})
		startedAt := time.Now()
		if status := g.sendRequestAndGetStatus(http.MethodGet, "/hang/1"); status != http.StatusServiceUnavailable || time.Since(startedAt) != readHandlerTimeout {
			t.Errorf("got %d after %v", status, time.Since(startedAt))
		}
		if status := g.sendRequestAndGetStatus(http.MethodGet, "/long/1"); status != http.StatusNoContent {
			t.Errorf("a handler with its timeout disabled gave status %d", status)
		}
		g.sendRequestAndGetStatus(http.MethodGet, "/download")
		g.assertAuditEvents(t, "done", "done late")
	})
}

func TestGuard_AuditsEveryReadAndChange(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		g := newGuardFixture(t, storetest.OpenSQLite(t), nil)
		g.addTestRoute("GET /quiet/{id}", true, func(ctx context.Context) error { getRequestContext(ctx).recordPatientAccess("p"); return nil })
		g.addTestRoute("POST /panic/{id}", false, func(context.Context) error { panic(http.ErrAbortHandler) })
		g.addTestRoute("POST /change/{id}", false, noopHandler)

		g.sendRequestAndGetStatus(http.MethodGet, "/quiet/1")
		g.sendRequestAndGetStatus(http.MethodPost, "/patients/"+g.patientID+"/transfer") // with no body
		synctest.Wait()
		func() {
			defer func() { _ = recover() }()
			g.sendRequestAndGetStatus(http.MethodPost, "/panic/1")
		}()
		synctest.Wait()
		g.assertAuditEvents(t, "done p", "begun "+g.patientID, "failed "+g.patientID, "begun", "failed")

		g.areBackEndsDown.Store(true)
		if readStatus, change := g.sendRequestAndGetStatus(http.MethodGet, "/quiet/1"), g.sendRequestAndGetStatus(http.MethodPost, "/change/1"); readStatus != http.StatusServiceUnavailable || change != http.StatusNoContent {
			t.Errorf("with the queue and the store down, a read gave status %d and a change %d", readStatus, change)
		}
		g.areBackEndsDown.Store(false)
		time.Sleep(time.Minute)
		g.assertAuditEvents(t, "begun", "done")
	})
}

// slowQueue is an audit.Publisher whose Publish takes one second.
type slowQueue struct{ audit.Publisher }

func (slowQueue) Publish(context.Context, queue.Spec, []byte) error {
	time.Sleep(time.Second)
	return nil
}

func TestGuard_AuditsChangeFirstWithOneConfirm(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		g, startedAt := newGuardFixture(t, storetest.OpenSQLite(t), slowQueue{}), time.Now()
		g.addTestRoute("POST /patients/{id}/change", false, func(context.Context) error {
			g.assertAuditEvents(t, "begun "+g.patientID)
			return nil
		})
		if g.sendRequestAndGetStatus(http.MethodPost, "/patients/"+g.patientID+"/change"); time.Since(startedAt) != time.Second {
			t.Errorf("it took %v", time.Since(startedAt))
		}
		time.Sleep(time.Second)
		g.assertAuditEvents(t, "done "+g.patientID)
	})
}

func TestStreamLimiter_LimitsPerUserAndReleasesOnClose(t *testing.T) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		var open streamLimiter
		ann, bob := &requestContext{Caller: access.Caller{ID: "user:ann"}}, &requestContext{Caller: access.Caller{ID: "user:bob"}}
		ctx, disconnect := context.WithCancel(t.Context())
		allowed := 0
		for allowed < 1000 && open.acquire(ctx, ann) == nil {
			allowed++
		}
		if allowed != maxStreamsPerUser || open.acquire(ctx, bob) != nil {
			t.Errorf("ann opened %d, or kept bob out", allowed)
		}
		disconnect()
		if synctest.Wait(); open.acquire(t.Context(), ann) != nil {
			t.Error("closed streams still count")
		}
	})
}

func TestGetClientAddress_TrustsOnlyLastProxyEntry(t *testing.T) {
	request := httptest.NewRequest(http.MethodGet, "/", nil)
	request.Header.Set("X-Forwarded-For", "198.51.100.1, 203.0.113.7:4711")
	for proxied, expected := range map[bool]string{false: "192.0.2.1", true: "203.0.113.7"} {
		if got := (&Server{Config: Config{IsBehindProxy: proxied}}).getClientAddress(request); got != expected {
			t.Errorf("proxied %t: got %s", proxied, got)
		}
	}
}

// BenchmarkGuard_RequestOverhead measures the ward check and audit of an empty handler, and for
// comparison one confirmed publish to the same queue.
func BenchmarkGuard_RequestOverhead(b *testing.B) {
	log := slog.New(slog.DiscardHandler)
	for _, backEnds := range []string{"embedded", "servers"} {
		b.Run(backEnds, func(b *testing.B) {
			var db store.Store
			var q queue.Broker
			var err error
			if backEnds == "embedded" {
				db = storetest.OpenSQLite(b)
				q, err = embedded.Open(filepath.Join(b.TempDir(), "queue.db"), log)
			} else {
				db = storetest.OpenMongo(b, testenv.NewMongoDatabase(b))
				q, err = rabbit.Open([]string{testenv.NewAMQPVirtualHost(b)}, log)
			}
			if err != nil {
				b.Fatal(err)
			}
			defer q.Close()
			g := newGuardFixture(b, db, q)
			g.addTestRoute("GET /patients/{id}/nothing", false, noopHandler)
			testenv.WaitUntil(b, "the queue", func() bool { return q.Publish(b.Context(), topology.StoreQueue, []byte("{}")) == nil })

			b.Run("confirm", func(b *testing.B) {
				for b.Loop() {
					if err := q.Publish(b.Context(), topology.StoreQueue, make([]byte, 250)); err != nil {
						b.Fatal(err)
					}
				}
			})
			b.Run("request", func(b *testing.B) {
				g.publishedAuditMessages = nil
				g.storeReadCount.Store(0)
				for b.Loop() {
					if status := g.sendRequestAndGetStatus(http.MethodGet, "/patients/"+g.patientID+"/nothing"); status != http.StatusNoContent {
						b.Fatal(status)
					}
				}
				b.ReportMetric(float64(len(g.publishedAuditMessages))/float64(b.N), "confirms/op")
				b.ReportMetric(float64(g.storeReadCount.Load())/float64(b.N), "store-reads/op")
			})
		})
	}
}

func TestGuard_NeedsOneConfirmAndNoStoreRead(t *testing.T) {
	g := newGuardFixture(t, storetest.OpenSQLite(t), nil)
	g.addTestRoute("GET /patients/{id}/nothing", false, noopHandler)
	g.storeReadCount.Store(0)
	g.sendRequestAndGetStatus(http.MethodGet, "/patients/"+g.patientID+"/nothing")
	if g.assertAuditEvents(t, "done "+g.patientID); g.storeReadCount.Load() != 0 {
		t.Errorf("the store was read %d times", g.storeReadCount.Load())
	}
}
