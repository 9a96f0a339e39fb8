package bench

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/cli/provision"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/test/regiontest"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

var (
	siteCacheDirectory     = flag.String("keep", "", "a directory in which BenchmarkLongRegion keeps its embedded sites between runs")
	shouldBenchmarkBackups = flag.Bool("backups", false, "have BenchmarkLongRegion back up and restore each site, which takes many minutes")
)

const (
	largeEmbeddedSiteWardCount = 200
	// largeMongoSiteWardCount is the number of wards in the large site on MongoDB. The count is
	// below largeEmbeddedSiteWardCount, since MongoDB takes over ten minutes of CPU time to load
	// 200 wards.
	largeMongoSiteWardCount = 40

	sharedGatewayDeviceID = "gateway" // the gateway that publishes for every device
)

// BenchmarkLongRegion_LatencyBySiteSize shows how latency depends on site size. It sends the same
// requests about one ward to a site with only that ward and to a site with many wards.
func BenchmarkLongRegion_LatencyBySiteSize(b *testing.B) {
	b.Run("embedded", func(b *testing.B) {
		compareLatencyBySiteSize(b, largeEmbeddedSiteWardCount, func(b *testing.B, wardCount int) *multiWardSiteFixture {
			dir := filepath.Join(cmp.Or(*siteCacheDirectory, b.TempDir()), fmt.Sprint(wardCount, "-wards"))
			must.NoError(b, os.MkdirAll(dir, 0o700))
			must.NoError(b, regiontest.OpenPopulatedSQLite(b, filepath.Join(dir, "store.db"), wardCount*regiontest.PatientsPerWard).Close())
			return newMultiWardSiteFixture(b, sitetest.BackEnds{}, dir, wardCount)
		})
	})
	b.Run("servers", func(b *testing.B) {
		compareLatencyBySiteSize(b, largeMongoSiteWardCount, func(b *testing.B, wardCount int) *multiWardSiteFixture {
			backEnds := sitetest.BackEnds{
				AMQPURL:  testenv.StartPrivateRabbit(b, servers.RabbitConfig{}).Nodes[0].URL,
				MongoURL: testenv.StartPrivateMongo(b, servers.MongoConfig{}).URL,
			}
			regiontest.OpenPopulatedMongo(b, backEnds.MongoURL, wardCount*regiontest.PatientsPerWard)
			return newMultiWardSiteFixture(b, backEnds, b.TempDir(), wardCount)
		})
	})
}

func compareLatencyBySiteSize(b *testing.B, wardCount int, openSite func(*testing.B, int) *multiWardSiteFixture) {
	var small, large operationTimings
	if b.Run("ward", func(b *testing.B) { small = openSite(b, 1).timeAllOperations() }) &&
		b.Run("region", func(b *testing.B) { large = openSite(b, wardCount).timeAllOperations() }) && len(small) > 0 && len(large) > 0 {
		fmt.Printf("\n| %s, in ms unless it says | 1 ward | %d wards | Ratio | The server's CPU, 1 ward | %[2]d wards | Ratio |\n", b.Name(), wardCount)
		fmt.Println("|---|--:|--:|--:|--:|--:|--:|")
		for _, name := range slices.Sorted(maps.Keys(large)) {
			fmt.Printf("| %s | %s | %s |\n", name, formatMedianComparisonCells(small[name].wallMillis, large[name].wallMillis), formatMedianComparisonCells(small[name].cpuMillis, large[name].cpuMillis))
		}
	}
}

func formatMedianComparisonCells(smallSiteValues, largeSiteValues []float64) string {
	if len(smallSiteValues) == 0 || computeMedian(smallSiteValues) == 0 {
		return " | | "
	}
	return fmt.Sprintf("%s | %s | %.1f", formatThreeSignificantDigits(computeMedian(smallSiteValues)), formatThreeSignificantDigits(computeMedian(largeSiteValues)), computeMedian(largeSiteValues)/computeMedian(smallSiteValues))
}

// operationTimings holds the wall and CPU time of every run of each operation, keyed by the
// operation's name.
type operationTimings map[string]struct{ wallMillis, cpuMillis []float64 }

func (t operationTimings) recordTiming(operationName string, wallMillis float64, cpuMillis ...float64) {
	trials := t[operationName]
	trials.wallMillis, trials.cpuMillis = append(trials.wallMillis, wallMillis), append(trials.cpuMillis, cpuMillis...)
	t[operationName] = trials
}

// multiWardSiteFixture is a running site with many generated wards, in the worst case for the API:
// every bed has an open alert, and each device without a patient has an unclaimed reading.
type multiWardSiteFixture struct {
	*sitetest.Process
	operationTimings
	wardCount           int
	mllpAddr            string
	gateway             sitetest.Device
	routesByOperationID map[string]apiRoute // keyed by operation id
}

func newMultiWardSiteFixture(b *testing.B, backEnds sitetest.BackEnds, dir string, wardCount int) *multiWardSiteFixture {
	r := &multiWardSiteFixture{operationTimings: operationTimings{}, wardCount: wardCount, mllpAddr: testenv.AllocateAddr(b)}
	r.Process = sitetest.NewProcess(b, backEnds, dir, "--mllp", r.mllpAddr)
	if _, err := os.Stat(filepath.Join(dir, "filled")); err != nil {
		r.Start()
		r.WaitUntilReady()
		r.addDevicesAndUsersThroughAPI()
		r.Stop()
		must.NoError(b, os.WriteFile(filepath.Join(dir, "filled"), nil, 0o600))
	}
	sitetest.BuildBinary(b) // build first, so that the build is not timed
	startTime := time.Now()
	r.Start()
	r.WaitUntilReady()
	r.recordTiming("process: start to ready", toMilliseconds(time.Since(startTime)), r.readServerCPUMillis())

	r.routesByOperationID = r.fetchOpenAPIRoutes()
	r.issueGatewayCredentials()
	r.sendInitialReadings()
	return r
}

func (r *multiWardSiteFixture) issueGatewayCredentials() {
	credentials, err := provision.IssueCredentials(r.T.Context(), r.Client, sharedGatewayDeviceID)
	r.RequireNoError(err)
	r.gateway = sitetest.Device{Credentials: credentials, Site: r.Site}
}

// addDevicesAndUsersThroughAPI adds the devices, certificates and users that package regiontest
// does not generate. The method is idempotent.
func (r *multiWardSiteFixture) addDevicesAndUsersThroughAPI() {
	_, csr, err := certs.GenerateKeyAndCSR("any")
	r.RequireNoError(err)
	r.CallAPIForErrorStatus(http.MethodPost, "/devices", fleet.DeviceDetails{ID: sharedGatewayDeviceID})
	for w := range r.wardCount {
		rows, orders := "id,gateway,ward,label\n", []fleet.CertificateRequest{}
		for n := w * regiontest.DevicesPerWard; n < (w+1)*regiontest.DevicesPerWard; n++ {
			rows += fmt.Sprintf("%s,%s,%s,Asset %d\n", regiontest.FormatDeviceID(n), sharedGatewayDeviceID, regiontest.FormatWardID(w), n)
			orders = append(orders, fleet.CertificateRequest{DeviceID: regiontest.FormatDeviceID(n), CSR: string(csr)})
		}
		r.mustSendRequest(http.MethodPost, "/api/v1/fleet/import", rows)
		r.CallAPI(http.MethodPost, "/fleet/certificates", jsonObject{"orders": orders})
		for n := range 10 {
			r.CallAPIForErrorStatus(http.MethodPost, "/users", jsonObject{"id": fmt.Sprint("nurse-", w, "-", n), "role": "clinician", "wards": []string{regiontest.FormatWardID(w)}})
		}
	}
	r.CallAPI(http.MethodPut, "/fleet/intervals", oneSecondHeartRateIntervalBody)
	testenv.WaitUntil(r.T, "an alert at every bed", func() bool {
		time.Sleep(time.Second)
		return len(sitetest.ListAll[jsonObject](r.Site, "/alerts?ward="+regiontest.FormatWardID(r.wardCount-1))) == regiontest.BedsPerWard
	})
}

// oneSecondHeartRateIntervalBody is a request body that sets the heart rate's reporting interval to 1 s,
// so that a linked device that sends nothing raises a no-data alert almost immediately.
var oneSecondHeartRateIntervalBody = jsonObject{"intervals": jsonObject{"heart_rate": 1}}

// sendInitialReadings sends a day's history for the first patient, and one reading from each device
// that has no patient. It returns once all the readings are stored.
func (r *multiWardSiteFixture) sendInitialReadings() {
	connection, err := r.gateway.Dial()
	r.RequireNoError(err)
	var sending errgroup.Group
	sending.SetLimit(64)
	sent := 0
	send := func(device int, readings ...string) {
		sent += len(readings)
		sending.Go(func() error {
			return sitetest.WaitForMQTTToken(connection.Publish("devices/"+regiontest.FormatDeviceID(device)+"/readings", 1, false, "["+strings.Join(readings, ",")+"]"))
		})
	}
	for n := range r.wardCount * regiontest.DevicesPerWard {
		if n%(regiontest.DevicesPerWard/regiontest.BedsPerWard) != 0 {
			send(n, fmt.Sprintf(`{"time":%d,"weight":70}`, time.Now().UnixMilli()))
		}
	}
	var day []string
	for minutes := range time.Duration(24 * 60) {
		day = append(day, sitetest.FormatHeartRatePayload(time.Now().Truncate(time.Minute).Add(-(minutes+5)*time.Minute), 70))
	}
	for batch := range slices.Chunk(day, 500) {
		send(0, batch...)
	}
	r.RequireNoError(sending.Wait())
	testenv.WaitUntil(r.T, "the readings to be stored", func() bool {
		time.Sleep(time.Second)
		return r.FetchMetricValue("wardwire_writer_readings_stored_total") >= float64(sent)
	})
}

// timeAllOperations times every route, command and page, and fails if a route or a command was not
// timed.
func (r *multiWardSiteFixture) timeAllOperations() operationTimings {
	for range *runsPerSystem {
		r.timeAllRoutes()
		r.measureAllCLICommands()
	}
	r.timeDashboardPages()
	for range 3 {
		r.recordActionTiming("process: a second with no requests", func() { time.Sleep(time.Second) })
	}
	r.recordTiming("process: resident MB", r.FetchMetricValue("process_resident_memory_bytes")/1e6)
	r.timeSiteWideOperations()

	untimed := []string{"wardwire serve", "wardwire demo"} // these start a site instead of using one
	if *shouldBenchmarkBackups {
		r.timeBackupAndRestore()
	} else {
		untimed = append(untimed, r.routesByOperationID["take-backup"].String(), "wardwire backup", "wardwire restore")
	}
	expected := r.listCLICommands()
	for route := range maps.Values(r.routesByOperationID) {
		expected = append(expected, route.String())
	}
	for _, name := range expected {
		if _, timed := r.operationTimings[name]; !timed && !slices.Contains(untimed, name) {
			r.T.Errorf("%s was not timed; add it to timeAllRoutes or timeAllCommands", name)
		}
	}
	r.Stop()
	return r.operationTimings
}

func (r *multiWardSiteFixture) recordActionTiming(name string, action func()) {
	startTime, cpu := time.Now(), r.readServerCPUMillis()
	action()
	r.recordTiming(name, toMilliseconds(time.Since(startTime)), r.readServerCPUMillis()-cpu)
}

func toMilliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// readServerCPUMillis returns the server's CPU time in milliseconds, or 0 on systems other than Linux.
func (r *multiWardSiteFixture) readServerCPUMillis() (total float64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", r.PID())) // the pattern is well formed
	for _, thread := range threads {
		var cpuTime time.Duration
		text, _ := os.ReadFile(thread) // a thread that has exited counts as 0
		_, _ = fmt.Sscan(string(text), &cpuTime)
		total += toMilliseconds(cpuTime)
	}
	return total
}
