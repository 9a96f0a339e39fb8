package lookup

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/patientsearch"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
	"github.com/wardwire/wardwire/test/regiontest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

var (
	benchmarkPatientCount = flag.Int("patients", 20_000, "how many patients the latency benchmark searches")
	benchmarkPageSize     = flag.Int("page", 20, "how many patients it asks for")
	benchmarkSQLitePath   = flag.String("sqlite", "", "a file in which to keep them between runs")
	benchmarkMongoURL     = flag.String("mongo", "", "the URL of a database in which to keep them between runs")
)

func truncateToRunes(maxRuneCount int, text string) string {
	return string([]rune(text)[:min(maxRuneCount, len([]rune(text)))])
}

// benchmarkQueryPatterns lists the kinds of search text that the latency benchmark measures. Each
// builds its text from a random patient, so names occur at their natural frequency.
var benchmarkQueryPatterns = []struct {
	name string
	text func(p ward.Patient, n int) string
}{
	{"list", func(ward.Patient, int) string { return "" }},
	{"family", func(p ward.Patient, _ int) string { return p.FamilyName }},
	{"letters", func(p ward.Patient, n int) string { return truncateToRunes(1+n%3, p.FamilyName) }},
	{"both", func(p ward.Patient, _ int) string { return p.GivenName + " " + p.FamilyName }},
	{"commonest", func(_ ward.Patient, n int) string {
		return regiontest.CommonGivenNames[n%5] + " " + regiontest.CommonFamilyNames[n/5%5]
	}},
	{"partial", func(p ward.Patient, n int) string {
		return truncateToRunes(3, p.FamilyName) + " " + truncateToRunes(1+n%3, p.GivenName)
	}},
	{"initial", func(p ward.Patient, _ int) string { return truncateToRunes(1, p.GivenName) + " " + p.FamilyName }},
	{"number", func(p ward.Patient, _ int) string { return p.MRN }},
	{"tail", func(p ward.Patient, _ int) string { return p.MRN[4:] }},
	{"born", func(p ward.Patient, _ int) string {
		return p.BirthDate[8:] + "/" + p.BirthDate[5:7] + "/" + p.BirthDate[:4]
	}},
	{"name+born", func(p ward.Patient, _ int) string { return p.FamilyName + " " + p.BirthDate }},
	{"name+tail", func(p ward.Patient, _ int) string { return p.FamilyName + " " + p.MRN[4:] }},
	{"nobody", func(p ward.Patient, _ int) string { return p.GivenName + " Qzx" }},
}

// BenchmarkSearch_LatencyByQueryPattern measures sequential searches from the API's side of the
// queue. Every second search is limited to three wards.
func BenchmarkSearch_LatencyByQueryPattern(b *testing.B) {
	b.Run("sqlite", func(b *testing.B) {
		path := cmp.Or(*benchmarkSQLitePath, filepath.Join(b.TempDir(), "store.db"))
		measureSearchLatency(b, regiontest.OpenPopulatedSQLite(b, path, *benchmarkPatientCount), openEmbeddedBroker(b))
	})
	b.Run("mongo", func(b *testing.B) {
		url, amqp := *benchmarkMongoURL, testenv.NewAMQPVirtualHost(b)
		if url == "" {
			url = testenv.StartPrivateMongo(b, servers.MongoConfig{MemberCount: 1}).URL
		}
		measureSearchLatency(b, regiontest.OpenPopulatedMongo(b, url, *benchmarkPatientCount), openRabbitBroker(b, amqp))
	})
}

// An indexScanCountingStore counts the index entries that Scan returns, which measures a search's
// cost independently of machine load.
type indexScanCountingStore struct {
	store.Store
	scannedEntryCount atomic.Int64
}

func (m *indexScanCountingStore) Scan(ctx context.Context, collection string, r store.IndexRange) ([]store.IndexEntry, error) {
	entries, err := m.Store.Scan(ctx, collection, r)
	m.scannedEntryCount.Add(int64(len(entries)))
	return entries, err
}

func measureSearchLatency(b *testing.B, baseStore store.Store, broker queue.Broker) {
	db := &indexScanCountingStore{Store: baseStore}
	startWorker(b, Config{Broker: broker, Store: db})
	client := lookupapi.NewClient(broker)
	r := rand.New(rand.NewPCG(2, uint64(time.Now().UnixNano()))) // a new seed, so that a second run gets no cached results
	var all []time.Duration
	for _, pattern := range benchmarkQueryPatterns {
		b.Run(pattern.name, func(b *testing.B) {
			var latencies []time.Duration
			var maxEntryCount int64
			for b.Loop() {
				n := r.IntN(*benchmarkPatientCount)
				q := patientsearch.Query{SearchText: pattern.text(regiontest.GeneratePatient(n), r.IntN(300)), AccessScope: allWardsScope, PageSize: *benchmarkPageSize}
				if len(latencies)%2 == 1 {
					own := n / regiontest.PatientsPerWard
					q.AccessScope = patientsearch.AccessScope{WardIDs: []string{regiontest.FormatWardID(own), regiontest.FormatWardID(own + 1), regiontest.FormatWardID(own + 2)}}
				}
				began := time.Now()
				page, err := client.SearchPatients(b.Context(), q)
				latencies = append(latencies, time.Since(began))
				maxEntryCount = max(maxEntryCount, db.scannedEntryCount.Swap(0))
				must.NoError(b, err)
				if len(page.Items) == 0 && pattern.name != "nobody" && pattern.name != "commonest" {
					b.Fatalf("%+v found nobody", q)
				}
			}
			b.ReportMetric(testenv.PercentileMillis(latencies, 0.5), "p50-ms")
			b.ReportMetric(testenv.PercentileMillis(latencies, 0.99), "p99-ms")
			b.ReportMetric(float64(maxEntryCount), "most-entries")
			all = append(all, latencies...)
		})
	}
	if len(all) > 0 {
		fmt.Printf("%s, all %d: p50 %.1f ms, p99 %.1f ms\n", b.Name(), len(all), testenv.PercentileMillis(all, 0.5), testenv.PercentileMillis(all, 0.99))
	}
}

// BenchmarkSearch_ThroughputScalesWithWorkers compares the searches per second of one worker and of
// four. It throttles each worker's connections to MongoDB, so that the worker is the bottleneck and
// not the machine's cores.
func BenchmarkSearch_ThroughputScalesWithWorkers(b *testing.B) {
	const size, bytesPerSecond, period = 2000, 64 << 10, 8 * time.Second
	mongo, amqp := testenv.NewMongoDatabase(b), testenv.NewAMQPVirtualHost(b)
	regiontest.OpenPopulatedMongo(b, mongo, size)
	client := lookupapi.NewClient(openRabbitBroker(b, amqp))

	addWorkers := func(n int) {
		for range n {
			proxy, url := testenv.NewProxyForURL(b, mongo)
			startWorker(b, Config{Broker: openRabbitBroker(b, amqp), Store: storetest.OpenMongo(b, url)})
			proxy.Throttle(bytesPerSecond)
		}
	}
	// rate returns the searches per second of that many workers. It runs enough callers to keep
	// requests queued at each worker, but not so many that requests time out.
	rate := func(workers int) float64 {
		var asked atomic.Int64
		var calling sync.WaitGroup
		began := time.Now()
		for range workers * (maxConcurrentRPCRequests + 2) {
			calling.Go(func() {
				for time.Since(began) < period {
					q := patientsearch.Query{SearchText: regiontest.CommonFamilyNames[asked.Add(1)%4], AccessScope: allWardsScope, PageSize: 10}
					if page, err := client.SearchPatients(b.Context(), q); err != nil || len(page.Items) == 0 {
						b.Errorf("%d patients, error %v", len(page.Items), err)
						return
					}
				}
			})
		}
		calling.Wait()
		return float64(asked.Load()) / time.Since(began).Seconds()
	}
	addWorkers(1)
	one := rate(1)
	addWorkers(3)
	four := rate(4)
	b.ReportMetric(one, "searches/s-by-1")
	b.ReportMetric(four, "searches/s-by-4")
	b.ReportMetric(four/one, "times")
	if four < 3*one {
		b.Error("four workers should answer at least three times as many as one")
	}
}
