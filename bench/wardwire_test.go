package bench

import (
	"crypto/tls"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/test/sitetest"
)

// wardwireSystem is one Wardwire process with every role and default settings. Each device is
// linked to a patient in a bed, and one ward's event stream is open.
type wardwireSystem struct {
	*sitetest.Process
	backEnds             sitetest.BackEnds
	displayName          string
	patientIDs           []string
	tlsConfigsByClientID sync.Map // keyed by device or gateway id
	verifiedReadingCount int      // number of readings in the history when last verified
}

func newWardwireSystem(t testing.TB, displayName string, backEnds sitetest.BackEnds, deviceCount int) *wardwireSystem {
	w := &wardwireSystem{Process: sitetest.StartProcess(t, backEnds, t.TempDir()), backEnds: backEnds, displayName: displayName, patientIDs: make([]string, deviceCount)}
	w.registerDevices()
	w.Stop()
	w.insertWardsAndPatients()
	return w
}

// runConcurrently calls action for each index from 0 to count-1, with at most 16 calls in progress,
// and returns the first error.
func runConcurrently(count int, action func(int) error) error {
	var group errgroup.Group
	group.SetLimit(16)
	for i := range count {
		group.Go(func() error { return action(i) })
	}
	return group.Wait()
}

func (w *wardwireSystem) getName() string { return w.displayName }

func (w *wardwireSystem) start() {
	w.Start()
	w.WaitUntilReady()
	screen, err := w.OpenStream(w.T.Context(), http.MethodGet, "/wards/"+formatWardID(0)+"/events", "", nil)
	w.RequireNoError(err)
	go func() {
		defer screen.Close()
		_, _ = io.Copy(io.Discard, screen) // returns when the server stops
	}()
}

func (w *wardwireSystem) stop() { w.Stop() }

func (w *wardwireSystem) listMQTTLogins(throughGateways bool) []mqttLogin {
	return buildMQTTLogins(len(w.patientIDs), throughGateways, func(id string) mqttLogin {
		config, _ := w.tlsConfigsByClientID.Load(id)
		return mqttLogin{brokerAddr: w.MQTTAddr, clientID: id, tlsConfig: config.(*tls.Config)}
	})
}

func (w *wardwireSystem) countStoredReadings() int {
	return int(w.FetchMetricValue("wardwire_writer_readings_stored_total"))
}

// verifyStoredReadingCount fails the benchmark unless the history has gained exactly readingCount
// distinct readings, counted through each patient's trend API.
func (w *wardwireSystem) verifyStoredReadingCount(readingCount int) {
	var storedCount atomic.Int64
	to := time.Now().Add(time.Hour)
	period := apiclient.FormatPath("?points=1&from=%s&to=%s", to.AddDate(-1, 0, 0).Format(time.RFC3339), to.Format(time.RFC3339))
	w.RequireNoError(runConcurrently(len(w.patientIDs), func(i int) error {
		var trend history.Trend
		err := w.Do(w.T.Context(), http.MethodGet, "/patients/"+w.patientIDs[i]+"/trend"+period, nil, &trend)
		for _, bucket := range trend.BucketsByMeasure["heart_rate"] {
			storedCount.Add(int64(bucket.ValueCount))
		}
		return err
	}))
	if gained := int(storedCount.Load()) - w.verifiedReadingCount; gained != readingCount {
		w.T.Fatalf("%s acknowledged %d readings, and its history gained %d", w.displayName, readingCount, gained)
	}
	w.verifiedReadingCount += readingCount
}
