package monitor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const icuWardID = "icu"

// These constants copy unexported constants of package state, and must have the same values.
const (
	alertStateEntryKind     = "case"
	clockStepNoticeDuration = 15 * time.Minute
	minDeviceIdleDuration   = 15 * time.Minute
	maxSparklinePoints      = 24
)

var nurseActor = monitorapi.Actor{DisplayName: "Nurse A"}

type defaultIntervalProvider struct{}

func (defaultIntervalProvider) GetReportingInterval(_, measure string) time.Duration {
	return vitals.BuiltinCatalog.FindOrDefault(measure).DefaultReportingInterval
}

// A faultyStore wraps the monitors' store so that a test can make it fail.
type faultyStore struct {
	store.Store
	isDown            atomic.Bool
	unreadableDevices sync.Map // the devices whose history cannot be read
}

var errSimulatedOutage = errors.New("down for the test")

func (o *faultyStore) Commit(ctx context.Context, writes []store.Record) error {
	if o.isDown.Load() {
		return errSimulatedOutage
	}
	return o.Store.Commit(ctx, writes)
}

func (o *faultyStore) ReadChunks(ctx context.Context, q store.ChunkQuery) ([]store.Chunk, error) {
	if _, damaged := o.unreadableDevices.Load(q.Device); damaged || o.isDown.Load() {
		return nil, errSimulatedOutage
	}
	return o.Store.ReadChunks(ctx, q)
}

func (o *faultyStore) FollowChanges(ctx context.Context, from store.ChangePosition, names []string, apply func([]store.Record, store.ChangePosition) error) error {
	return o.Store.FollowChanges(ctx, from, names, func(changes []store.Record, next store.ChangePosition) error {
		if o.isDown.Load() {
			return errSimulatedOutage
		}
		return apply(changes, next)
	})
}

// A monitorFixture has a ward with three listed beds, and the store, broker and services that a
// monitor needs.
type monitorFixture struct {
	t            testing.TB
	ctx          context.Context
	db           store.Store
	faultyStore  *faultyStore
	broker       queue.Broker
	wardService  *ward.Service
	alertService *alerts.Service
	client       *monitorapi.Client
	monitor      *Monitor // the monitor that started last
	stopMonitor  func()   // stops the monitor that runMonitorOnFakeTime started

	wallClockOffsetNanos atomic.Int64 // the time.Duration that stepWallClock has added
	homeWardByDevice     fakeDeviceRegistry

	unflushedReadings atomic.Pointer[[]vitals.Reading] // held by a simulated slow writer until the next flush
	onNextWriterFlush atomic.Pointer[func()]           // called once, at the next flush
}

func (r *monitorFixture) flushWriters(ctx context.Context) error {
	if f := r.onNextWriterFlush.Swap(nil); f != nil {
		(*f)()
	}
	if held := r.unflushedReadings.Swap(nil); held != nil {
		return history.New(r.db).Append(ctx, *held)
	}
	return nil
}

func openEmbeddedBroker(t testing.TB) queue.Broker {
	b := must.Get(embedded.Open(filepath.Join(t.TempDir(), "queue"), testenv.NewLogger(t)))
	t.Cleanup(func() { b.Close() })
	return b
}

func newMonitorFixture(t testing.TB, broker queue.Broker) *monitorFixture {
	return newFixtureWithStore(t, broker, storetest.OpenSQLite(t))
}

func newFixtureWithStore(t testing.TB, broker queue.Broker, db store.Store) *monitorFixture {
	r := &monitorFixture{
		t: t, ctx: t.Context(), db: db, faultyStore: &faultyStore{Store: db}, broker: broker,
		wardService: ward.NewService(db), alertService: alerts.NewService(db), client: monitorapi.NewClient(broker, testenv.NewLogger(t)),
	}
	must.Get(r.wardService.AddWard(r.ctx, ward.Ward{ID: icuWardID, Name: "ICU", BedLabels: []string{"2", "1", "3"}}))
	return r
}

// runMonitorOnFakeTime runs test with an active monitor on the embedded back ends.
func runMonitorOnFakeTime(t *testing.T, test func(t *testing.T, r *monitorFixture)) {
	t.Parallel()
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		r := newMonitorFixture(t, openEmbeddedBroker(t))
		r.stopMonitor = r.startMonitor(r.broker)
		test(t, r)
	})
}

// startMonitor starts a monitor on broker, with a cache of its own, waits until the monitor is
// ready, and returns a function that stops it.
func (r *monitorFixture) startMonitor(broker queue.Broker) (stop func()) {
	log := testenv.NewLogger(r.t)
	c := cache.New(r.faultyStore, log)
	m := New(Config{
		Broker: broker, Cache: c, Census: ward.NewCensus(c), ReportingIntervals: defaultIntervalProvider{}, FlushWriters: r.flushWriters, Rejects: rejects.NewStore(r.faultyStore),
		History: history.New(r.faultyStore), Alerts: r.alertService, Store: r.faultyStore, Log: log, Metrics: prometheus.NewRegistry(),
		Devices:  &r.homeWardByDevice,
		TimeZone: siteTimeZone,

		HasEscalationWebhook: true,

		ToWallTime: func(t time.Time) vitals.Time { return r.shiftTimeToServerClock(vitals.FromTime(t)) },
	})
	r.monitor = m
	ctx, cancel := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = c.Run(ctx) })
	running.Go(func() { must.PanicOnError(m.Run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(stop)
	testenv.WaitUntil(r.t, "the monitor to be ready", func() bool { return m.Ready() == nil })
	return stop
}

func (r *monitorFixture) restartMonitor() {
	r.stopMonitor()
	r.stopMonitor = r.startMonitor(r.broker)
}

// admitPatient admits a new patient to bed, links devices to them from now on, and returns the
// patient's id.
func (r *monitorFixture) admitPatient(name, bed string, devices ...string) string {
	p := must.Get(r.wardService.RegisterPatient(r.ctx, ward.Demographics{MRN: "MRN-" + name, FamilyName: name, BirthDate: "1950-01-01"}, ward.Location{WardID: icuWardID, Bed: bed}, vitals.Now()))
	for _, device := range devices {
		r.linkDevice(p.ID, device, vitals.Now())
	}
	r.waitForMonitorCacheSync()
	return p.ID
}

func (r *monitorFixture) linkDevice(patientID, device string, from vitals.Time) ward.Link {
	return must.Get(r.wardService.LinkDevice(r.ctx, patientID, device, vitals.Span{From: r.shiftTimeToServerClock(from), To: vitals.Forever}))
}

func (r *monitorFixture) unlinkFirstDevice(patientID string) {
	must.PanicOnError(r.endLink(patientID, r.getFirstLinkID(patientID), r.shiftTimeToServerClock(vitals.Now())))
}

func (r *monitorFixture) getFirstLinkID(patientID string) string {
	return must.Get(r.wardService.ListPatientLinks(r.ctx, patientID, vitals.AllTime))[0].ID
}

func (r *monitorFixture) waitForMonitorCacheSync() {
	must.PanicOnError(r.client.WaitForCacheSync(r.ctx))
}

func (r *monitorFixture) publishEnvelope(e envelope.Envelope) {
	must.PanicOnError(r.broker.Publish(r.ctx, topology.MonitorQueue, r.shiftEnvelopeToServerClock(e).Encode()))
}

// newSingleValueReading returns a reading of one value that arrives now and was measured age ago.
func newSingleValueReading(device, measure string, number float64, age time.Duration) vitals.Reading {
	now := vitals.Now()
	return vitals.Reading{Device: device, Time: now.Add(-age), ReceivedAt: now, Values: []vitals.Value{{Measure: measure, Number: number}}}
}

func newHeartRateReading(device string, number float64) vitals.Reading {
	return newSingleValueReading(device, vitals.HeartRate, number, 0)
}

// sendReadings publishes readings, and advances fake time by one second.
func (r *monitorFixture) sendReadings(readings ...vitals.Reading) {
	r.publishEnvelope(envelope.Envelope{Readings: readings})
	r.advanceFakeTime(time.Second)
}

// advanceFakeTime advances fake time by d, and publishes a hub tick at least every 2 seconds so
// that the monitor's input stays current.
func (r *monitorFixture) advanceFakeTime(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		r.publishEnvelope(envelope.Envelope{HeartbeatTickTime: vitals.Now()})
		time.Sleep(min(2*time.Second, time.Until(end)))
	}
	synctest.Wait()
}

func (r *monitorFixture) broadcastWriterWatermark(tick vitals.Time) {
	must.PanicOnError(r.broker.Broadcast(r.ctx, topology.StoredTickTopic, must.Get(r.shiftTimeToServerClock(tick).MarshalText())))
}

func (r *monitorFixture) getTile(bed string) monitorapi.Tile {
	beds := must.Get(r.client.GetSnapshot(r.ctx, icuWardID)).Beds
	return beds[slices.IndexFunc(beds, func(t monitorapi.Tile) bool { return t.BedName == bed })]
}

// formatTileSummary formats t as one line: its values, and then its alerts.
func formatTileSummary(t monitorapi.Tile) string {
	var parts []string
	for _, measure := range slices.Sorted(maps.Keys(t.LatestValuesByMeasure)) {
		if number := t.LatestValuesByMeasure[measure].Number; number == nil {
			parts = append(parts, measure+"=blank")
		} else {
			parts = append(parts, fmt.Sprint(measure, "=", *number))
		}
	}
	for _, a := range t.Alerts {
		parts = append(parts, fmt.Sprint(a.Priority, ":", a.Condition))
	}
	return strings.Join(parts, " ")
}

func (r *monitorFixture) assertTileSummary(bed, expected string) {
	r.t.Helper()
	if got := formatTileSummary(r.getTile(bed)); got != expected {
		r.t.Fatalf("bed %q shows %q, expected %q", bed, got, expected)
	}
}

// loadAlertHistory saves the queued alert revisions as a writer would, and returns the patient's
// stored alerts.
func (r *monitorFixture) loadAlertHistory(patientID string) []alerts.Alert {
	must.PanicOnError(r.broker.Publish(r.ctx, topology.StoreQueue, envelope.Envelope{HeartbeatTickTime: 1}.Encode()))
	consumer := must.Get(r.broker.Consume(r.ctx, topology.StoreQueue, 1000))
	defer consumer.Close()
	for d := range consumer.Deliveries() {
		e := must.Get(envelope.Decode(d.Body))
		if e.HeartbeatTickTime != 0 {
			must.PanicOnError(consumer.Ack(d))
			break
		}
		for _, entry := range e.Entries {
			must.PanicOnError(r.alertService.SaveRevisions(r.ctx, []json.RawMessage{entry.Body}))
		}
	}
	return must.Get(r.alertService.ListPatientAlerts(r.ctx, must.Get(r.wardService.GetPatient(r.ctx, patientID)), vitals.AllTime))
}

// A fakeDashboard applies a ward's events to a board snapshot, as the real dashboard must.
type fakeDashboard struct {
	mu               sync.Mutex
	board            monitorapi.BoardSnapshot
	heartbeatEvents  []monitorapi.Heartbeat
	eventCountByName map[string]int
}

func (r *monitorFixture) openFakeDashboard() *fakeDashboard {
	s := &fakeDashboard{eventCountByName: map[string]int{}}
	groups := must.Get(r.client.WatchWard(r.ctx, icuWardID))
	s.applyEvents(<-groups)
	go func() {
		for events := range groups {
			s.applyEvents(events)
		}
	}()
	return s
}

func decodeEvent[T any](e monitorapi.Event) (data T) {
	must.PanicOnError(json.Unmarshal(e.Data, &data))
	return data
}

func (s *fakeDashboard) applyEvents(events []monitorapi.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range events {
		switch s.eventCountByName[e.Name]++; e.Name {
		case monitorapi.SnapshotEventName:
			s.board = decodeEvent[monitorapi.BoardSnapshot](e)
		case monitorapi.HeartbeatEventName:
			s.heartbeatEvents = append(s.heartbeatEvents, decodeEvent[monitorapi.Heartbeat](e))
		case monitorapi.BedEventName:
			tile := decodeEvent[monitorapi.Tile](e)
			s.board.Beds[slices.IndexFunc(s.board.Beds, func(t monitorapi.Tile) bool { return t.BoardUniqueKey == tile.BoardUniqueKey })] = tile
		case monitorapi.ReadingEventName:
			reading := decodeEvent[monitorapi.ReadingUpdate](e)
			values := s.findPatientTile(reading.PatientID).LatestValuesByMeasure
			for measure, v := range reading.LatestValues {
				if v.Sparkline == nil {
					v.Sparkline = values[measure].Sparkline
				}
				values[measure] = v
			}
		case monitorapi.ScoreEventName:
			score := decodeEvent[monitorapi.ScoreUpdate](e)
			s.findPatientTile(score.PatientID).NEWS2 = &score.NEWS2
			s.findPatientTile(score.PatientID).Score = &score.Score
		case monitorapi.AlertEventName:
			a := decodeEvent[alerts.Alert](e)
			tile := s.findPatientTile(a.PatientID)
			if tile.Alerts = slices.DeleteFunc(tile.Alerts, func(b alerts.Alert) bool { return a.ID == b.ID }); a.EndedAt == 0 {
				tile.Alerts = append(tile.Alerts, a)
				slices.SortFunc(tile.Alerts, alerts.CompareByUrgency)
			}
		}
	}
}

func (s *fakeDashboard) findPatientTile(patientID string) *monitorapi.Tile {
	for i, t := range s.board.Beds {
		if t.Patient != nil && t.Patient.ID == patientID {
			return &s.board.Beds[i]
		}
	}
	return &monitorapi.Tile{}
}

func (s *fakeDashboard) getTileSummary(patientID string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return formatTileSummary(*s.findPatientTile(patientID))
}

func (s *fakeDashboard) drainHeartbeats() []monitorapi.Heartbeat {
	s.mu.Lock()
	defer s.mu.Unlock()
	beats := s.heartbeatEvents
	s.heartbeatEvents = nil
	return beats
}

// assertDashboardMatchesSnapshot fails the test unless the tiles that s has built from events equal
// those of a new snapshot from the monitor.
func (r *monitorFixture) assertDashboardMatchesSnapshot(s *fakeDashboard) {
	r.t.Helper()
	synctest.Wait()
	expected := must.Get(json.Marshal(must.Get(r.client.GetSnapshot(r.ctx, icuWardID)).Beds))
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := must.Get(json.Marshal(s.board.Beds)); string(got) != string(expected) {
		r.t.Fatalf("the screen shows\n%s\nand a snapshot\n%s", got, expected)
	}
}

// journalCompactionInterval is how often the tests expect the journal to be compacted.
const journalCompactionInterval = time.Minute
