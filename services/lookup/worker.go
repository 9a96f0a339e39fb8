// Package lookup serves patient searches and breach queries. Workers are stateless, so any number
// can share the load.
package lookup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/rpc"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
	"github.com/wardwire/wardwire/services/lookup/opensearch"
)

const (
	maxConcurrentRPCRequests = 8 // requests that one worker serves at a time
	storePingTimeout         = time.Second
	indexStatusTimeout       = 5 * time.Second
)

var errNotServing = errors.New("not taking calls from the queue")

// Config holds the dependencies of a Worker.
type Config struct {
	Broker       queue.Broker
	Store        store.Store
	Cache        *cache.Cache
	SearchClient *opensearch.Client // nil disables fuzzy search
	Log          *slog.Logger
	Metrics      prometheus.Registerer
}

// A Worker serves lookupapi.Request calls, and maintains the search index.
type Worker struct {
	Config
	wardService     *ward.Service
	wardTable       *cache.Table[ward.Ward]
	history         *history.History
	indexStateTable *cache.Table[indexState]

	isServing              atomic.Bool
	indexRetryAtUnixMillis atomic.Int64 // when to try the index again, in Unix milliseconds

	requestDurationHistogram  *prometheus.HistogramVec
	searchWithoutIndexCounter prometheus.Counter
}

// New returns a Worker, and registers the ward table and the index state table with c.Cache.
func New(c Config) *Worker {
	return &Worker{
		Config: c, wardService: ward.NewService(c.Store), history: history.New(c.Store),
		wardTable: ward.NewWardTable(c.Cache), indexStateTable: cache.NewTable(c.Cache, indexStateCollection, cache.TableOptions[indexState]{}),
		searchWithoutIndexCounter: promauto.With(c.Metrics).NewCounter(prometheus.CounterOpts{
			Name: "wardwire_lookup_fallbacks_total", Help: "Searches answered without the index, since it was down or not yet built.",
		}),
		requestDurationHistogram: promauto.With(c.Metrics).NewHistogramVec(prometheus.HistogramOpts{
			Name: "wardwire_lookup_seconds", Help: "How long this worker took over a request, by kind.",
		}, []string{"kind"}),
	}
}

// Run answers requests and keeps the index up to date until ctx ends. It
// finishes the requests that it has begun.
func (w *Worker) Run(ctx context.Context) error {
	var indexing sync.WaitGroup
	defer indexing.Wait()
	if w.SearchClient != nil {
		for what, work := range map[string]func(context.Context) error{"queue patients' changes": w.runChangeFeed, "update the search index": w.runIndexer} {
			indexing.Go(func() { _ = retry.Do(ctx, w.Log, what, func() error { return work(ctx) }) }) // each ends only with ctx
		}
	}
	config := rpc.ServerConfig{Transport: w.Broker, Log: w.Log, Concurrency: maxConcurrentRPCRequests, IsServing: &w.isServing}
	lookupapi.Method.Serve(ctx, config, w.handleRequest)
	return nil
}

// Ready returns nil if the worker is serving requests and can reach the store. It does not require
// the index.
func (w *Worker) Ready() error {
	if !w.isServing.Load() {
		return errNotServing
	}
	ctx, cancel := context.WithTimeout(context.Background(), storePingTimeout)
	defer cancel()
	return w.Store.Ping(ctx)
}

func (w *Worker) handleRequest(ctx context.Context, r lookupapi.Request) (reply lookupapi.Reply, err error) {
	switch {
	case r.ProtocolVersion > lookupapi.ProtocolVersion:
		err = fmt.Errorf("this worker reads format %d, not %d; upgrade it", lookupapi.ProtocolVersion, r.ProtocolVersion)
	case r.PatientQuery != nil:
		defer w.recordRequestDuration("patients", time.Now())
		var found patientPage
		found, err = w.searchPatients(ctx, *r.PatientQuery)
		reply.Patients = found.Items
		reply.NextPageCursor = found.NextCursor
	case r.BreachQuery != nil:
		defer w.recordRequestDuration("breaches", time.Now())
		reply.BreachResult, err = w.findBreaches(ctx, *r.BreachQuery)
	case r.IndexStatusRequest != nil:
		reply.SearchIndexStatus, err = w.getIndexStatus(ctx, *r.IndexStatusRequest)
	default:
		err = errors.New("this worker does not know that kind of request; upgrade it")
	}
	return reply, err
}

func (w *Worker) recordRequestDuration(requestKind string, startedAt time.Time) {
	w.requestDurationHistogram.WithLabelValues(requestKind).Observe(time.Since(startedAt).Seconds())
}
