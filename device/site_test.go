package device

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/bridge"
	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/hub"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// testDeployment runs the real hub, bridge, CA and fleet, with a queue that only counts readings.
type testDeployment struct {
	*fleet.Fleet
	t                   *testing.T
	pki                 *certs.PKI
	dir                 string
	mqttAddr, httpsAddr string
	queuedReadingCount  atomic.Int64
}

func startTestDeployment(t *testing.T) *testDeployment {
	s, metrics := &testDeployment{t: t, dir: t.TempDir()}, prometheus.NewRegistry()
	db, err := sqlite.Open(filepath.Join(s.dir, "store.db"), discardLogger)
	must.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	calls, err := embedded.Open(filepath.Join(s.dir, "queue.db"), discardLogger)
	must.NoError(t, err)
	t.Cleanup(func() { calls.Close() })

	records := cache.New(db, discardLogger)
	s.pki, err = certs.Open(t.Context(), certs.Config{DataDirectory: s.dir, DB: db, Cache: records, RPCTransport: calls, Log: discardLogger, Metrics: metrics})
	must.NoError(t, err)
	s.Fleet = fleet.New(db, s.pki, discardLogger)
	directory := fleet.NewDirectory(records, metrics)
	b := bridge.New(bridge.Config{Broker: s, Profiles: directory, Log: discardLogger, Metrics: metrics})

	listen := func(addr *string) net.Listener {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		must.NoError(t, err)
		*addr = l.Addr().String()
		return l
	}
	h := hub.New(hub.Config{
		MQTTListener: listen(&s.mqttAddr), HTTPSListener: listen(&s.httpsAddr), GetCertificate: s.pki.GetCertificate, Registry: directory,
		NewSubmitter: func() ingest.Submitter { return b.NewSubmitter() }, Observer: s, FallbackHandler: s.NewEnrolmentHandler(discardAuditEvent), Log: discardLogger, Metrics: metrics,
	})
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, run := range []func(context.Context) error{records.Run, s.pki.Run, b.Run, h.Run} {
		running.Go(func() { _ = run(t.Context()) })
	}
	testenv.WaitUntil(t, "the cache", func() bool { return records.Ready() == nil })
	return s
}

func (s *testDeployment) Publish(_ context.Context, q queue.Spec, body []byte) error {
	e, err := envelope.Decode(body)
	if q == topology.StoreQueue {
		s.queuedReadingCount.Add(int64(len(e.Readings)))
	}
	return err
}

func (*testDeployment) OnConnect(_, _ string)            {}
func (*testDeployment) OnDisconnect(string)              {}
func (*testDeployment) OnConnectionRejected(_, _ string) {}

// prepareEnrolment registers device id, and returns an Enrolment with a new token for that device.
func (s *testDeployment) prepareEnrolment(id string) Enrolment {
	_, err := s.AddDevice(s.t.Context(), fleet.DeviceDetails{ID: id})
	must.NoError(s.t, err)
	token, err := s.NewEnrolmentToken(s.t.Context(), id, time.Hour)
	must.NoError(s.t, err)
	ca, err := os.ReadFile(filepath.Join(s.dir, caBundleFileName))
	must.NoError(s.t, err)
	return Enrolment{Addr: s.httpsAddr, ID: id, Token: token.Secret, CA: ca, Dir: filepath.Join(s.t.TempDir(), "new")}
}

func (s *testDeployment) enrolDevice(id string) *Credentials {
	credentials, err := Enrol(s.t.Context(), s.prepareEnrolment(id))
	must.NoError(s.t, err)
	return credentials
}

func (s *testDeployment) openClient(cfg Config) *Client {
	cfg.Addr = s.mqttAddr
	cfg.Logger = testenv.NewLogger(s.t)
	c, err := Open(cfg)
	must.NoError(s.t, err)
	s.t.Cleanup(func() { c.Close() })
	return c
}

// assertCanSend sends a reading on a new connection, using the credentials now in dir, and checks
// that it is queued.
func (s *testDeployment) assertCanSend(dir, id string) {
	s.t.Helper()
	credentials, err := LoadCredentials(dir, id)
	must.NoError(s.t, err)
	before, c := s.queuedReadingCount.Load(), s.openClient(Config{Credentials: credentials})
	must.NoError(s.t, c.Send(newHeartRateReading(time.Now(), 72)))
	flushClientOrFail(s.t, c)
	must.NoError(s.t, c.Close())
	if s.queuedReadingCount.Load() == before {
		s.t.Error("the reading was not queued")
	}
}

func TestGateway_SendsThroughRealHub(t *testing.T) {
	t.Parallel()
	s := startTestDeployment(t)
	credentials := s.enrolDevice("gateway")
	var refused, doubts, interval atomic.Int64
	c := s.openClient(Config{
		Credentials: credentials,
		Behind:      []string{"bed"},
		OnProblem:   func(p Problem) { refused.Add(int64(p.Refused)); doubts.Add(int64(len(p.Doubts))) },
		OnIntervals: func(device string, i Intervals) {
			if device == "bed" {
				interval.Store(int64(i["systolic"]))
			}
		},
	})
	readings := []Reading{newHeartRateReading(time.Now(), 72), newHeartRateReading(time.Now(), 999)}
	for i := range 5 {
		readings = append(readings, newHeartRateReading(time.Unix(1e9, 0), i)) // the year 2001, which the hub rejects as an unset clock
	}
	for i := range readings {
		readings[i].Device = "bed"
	}
	must.NoError(t, c.Send(readings...))
	testenv.WaitUntil(t, "a connection", func() bool { return c.Ready() == nil })

	_, err := s.AddDevice(t.Context(), fleet.DeviceDetails{ID: "bed", GatewayID: "gateway"})
	must.NoError(t, err)
	_, err = s.SetDeviceIntervals(t.Context(), "bed", fleet.ReportingIntervals{"systolic": 300})
	must.NoError(t, err)
	flushClientOrFail(t, c)
	testenv.WaitUntil(t, "the interval", func() bool { return interval.Load() == int64(5*time.Minute) })
	must.NoError(t, c.Close())
	if s.queuedReadingCount.Load() != 2 || refused.Load() != 5 || doubts.Load() != 1 {
		t.Errorf("%d queued, %d refused and %d doubted", s.queuedReadingCount.Load(), refused.Load(), doubts.Load())
	}
}

func discardAuditEvent(context.Context, audit.Event) error { return nil }
