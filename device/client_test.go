package device

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/fakehub"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var discardLogger = slog.New(slog.DiscardHandler)

// openTestClient returns a client with the id "bed" that connects to hub.
func openTestClient(t testing.TB, hub *fakehub.Hub, cfg Config) *Client {
	t.Helper()
	if cfg.Credentials == nil {
		cert, key, ca := hub.CA.IssueCertificatePEM("bed")
		var err error
		cfg.Credentials, err = NewCredentials("bed", cert, key, ca)
		must.NoError(t, err)
	}
	cfg.Addr = hub.Addr
	cfg.Logger = discardLogger
	c, err := Open(cfg)
	must.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func flushClientOrFail(t testing.TB, c *Client) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must.NoError(t, c.Flush(ctx))
}

func newHeartRateReading(at time.Time, rate int) Reading {
	return Reading{Time: at, Values: map[string]float64{"heart_rate": float64(rate)}}
}

// newBacklogReadings returns n readings that start 48 hours ago, with the heart rates 0 to n-1.
func newBacklogReadings(n int) []Reading {
	readings, start := make([]Reading, n), time.Now().Add(-48*time.Hour)
	for i := range readings {
		readings[i] = newHeartRateReading(start.Add(time.Duration(i)*time.Second), i)
	}
	return readings
}

func newConstantActionHandler(a fakehub.PublishAction) func(fakehub.Message) fakehub.PublishAction {
	return func(fakehub.Message) fakehub.PublishAction { return a }
}

// listAckedHeartRates returns the distinct heart rates that hub acknowledged, sorted.
func listAckedHeartRates(hub *fakehub.Hub, device string) (rates []int) {
	for _, r := range hub.GetAckedReadings(device) {
		rates = append(rates, int(r["heart_rate"].(float64)))
	}
	slices.Sort(rates)
	return slices.Compact(rates)
}

func TestSend_PreservesMeasurementTime(t *testing.T) {
	hub := fakehub.Start(t)
	var acked []Reading
	c := openTestClient(t, hub, Config{OnAck: func(r []Reading) { acked = append(acked, r...) }})
	at := time.Date(2026, 12, 1, 11, 0, 0, 250_999_999, time.FixedZone("", 3600))
	must.NoError(t, c.Send(Reading{
		Time:   at,
		Values: map[string]float64{"heart_rate": 0, "spo2": math.NaN(), "temperature": 98.6},
		Units:  map[string]string{"temperature": "degF"},
	}))
	flushClientOrFail(t, c)

	expected := []map[string]any{{
		"time": "2026-12-01T10:00:00.25Z", "heart_rate": 0.0, "spo2": nil,
		"temperature": map[string]any{"value": 98.6, "unit": "degF"},
	}}
	if got := hub.GetAckedReadings("bed"); !reflect.DeepEqual(got, expected) {
		t.Errorf("the hub got %v, expected %v", got, expected)
	}
	if r := acked[0]; len(acked) != 1 || r.Device != "bed" || r.Time.UnixMilli() != at.UnixMilli() ||
		!math.IsNaN(r.Values["spo2"]) || r.Values["temperature"] != 98.6 || r.Units["temperature"] != "degF" {
		t.Errorf("OnAck got %v", acked)
	}
	must.NoError(t, c.Close())
	if err := c.Send(newHeartRateReading(at, 1)); !errors.Is(err, ErrClosed) {
		t.Errorf("Send after Close: %v", err)
	}
}

func TestSend_RejectsAllIfAnyReadingIsInvalid(t *testing.T) {
	c, now := openTestClient(t, fakehub.Start(t), Config{}), time.Now()
	for expected, bad := range map[string]Reading{
		"no time":   newHeartRateReading(time.Time{}, 72),
		"no values": {Time: now},
		"Inf":       {Time: now, Values: map[string]float64{"spo2": math.Inf(1)}},
		"name":      {Time: now, Values: map[string]float64{"time": 1}},
		"limit":     {Time: now, Values: map[string]float64{strings.Repeat("x", maxReadingBytes): 1}},
		"Behind":    {Time: now, Values: map[string]float64{"spo2": 97}, Device: "other"},
	} {
		if err := c.Send(newHeartRateReading(now, 72), bad); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected a mention of %q", err, expected)
		}
	}
	if n := c.readings.outbox.getLastSequenceNumber(); n != 0 {
		t.Errorf("%d readings were taken", n)
	}
}

func TestOutbox_KeepsReadingUntilAcknowledged(t *testing.T) {
	for name, answer := range map[string]fakehub.PublishAction{"dropped connection": fakehub.ActionDisconnect, "missing ack": fakehub.ActionWithholdAck} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub := fakehub.Start(t)
			hub.SetPublishHandler(newConstantActionHandler(answer))
			var acks atomic.Int64
			c := openTestClient(t, hub, Config{AckTimeout: 300 * time.Millisecond, OnAck: func(r []Reading) { acks.Add(int64(len(r))) }})
			must.NoError(t, c.Send(newHeartRateReading(time.Now(), 72)))
			testenv.WaitUntil(t, "three tries", func() bool { return len(hub.Messages()) >= 3 })
			if acks.Load() != 0 || c.Pending() != 1 || hub.ConnectionCount() < 3 {
				t.Fatalf("%d acks and %d pending, after %d connections", acks.Load(), c.Pending(), hub.ConnectionCount())
			}
			hub.SetPublishHandler(newConstantActionHandler(fakehub.ActionAck))
			flushClientOrFail(t, c)
			if acks.Load() != 1 || len(hub.GetAckedReadings("bed")) == 0 {
				t.Errorf("%d acks; the hub gave %d", acks.Load(), len(hub.GetAckedReadings("bed")))
			}
		})
	}
}

func TestOnAck_ReportsEachReadingOnceAcrossReconnects(t *testing.T) {
	t.Parallel()
	const n = 5000
	hub := fakehub.Start(t)
	var messages atomic.Int64
	hub.SetPublishHandler(func(fakehub.Message) fakehub.PublishAction {
		if i := messages.Add(1); i%3 == 0 && i < 16 {
			return fakehub.ActionDisconnect
		}
		return fakehub.ActionAck
	})
	var ackCounts [n]int
	c := openTestClient(t, hub, Config{OnAck: func(acked []Reading) {
		for _, r := range acked {
			ackCounts[int(r.Values["heart_rate"])]++
		}
	}})
	must.NoError(t, c.Send(newBacklogReadings(n)...))
	flushClientOrFail(t, c)
	if slices.Min(ackCounts[:]) != 1 || slices.Max(ackCounts[:]) != 1 || len(listAckedHeartRates(hub, "bed")) != n || hub.ConnectionCount() < 3 {
		t.Errorf("OnAck received each %d to %d times; the hub acknowledged %d over %d connections",
			slices.Min(ackCounts[:]), slices.Max(ackCounts[:]), len(listAckedHeartRates(hub, "bed")), hub.ConnectionCount())
	}
}

func TestSend_PrioritizesFreshReadingsOverBacklog(t *testing.T) {
	t.Parallel()
	hub := fakehub.Start(t)
	hub.SetPublishHandler(newConstantActionHandler(fakehub.ActionWithholdAck))
	c := openTestClient(t, hub, Config{AckTimeout: time.Hour})
	must.NoError(t, c.Send(newBacklogReadings(10_000)...))
	for sent := maxInflightBacklogMessages; sent < maxInflightMessages; sent++ {
		testenv.WaitUntil(t, "the last message", func() bool { return len(hub.Messages()) >= sent })
		must.NoError(t, c.Send(newHeartRateReading(time.Now(), -1)))
	}
	testenv.WaitUntil(t, "a full window", func() bool { return len(hub.Messages()) == maxInflightMessages })
	for i, m := range hub.Messages() {
		if fresh := m.Readings[0]["heart_rate"] == -1.0; fresh != (i >= maxInflightBacklogMessages) || !fresh && len(m.Readings) < 100 {
			t.Errorf("message %d has %d readings, the first %v", i, len(m.Readings), m.Readings[0])
		}
	}
}

func TestSend_FullOutboxReturnsErrFullWithoutLoss(t *testing.T) {
	hub := fakehub.Start(t)
	release := make(chan struct{})
	hub.SetPublishHandler(func(fakehub.Message) fakehub.PublishAction { <-release; return fakehub.ActionAck })
	c := openTestClient(t, hub, Config{OutboxLimit: 3})
	must.NoError(t, c.Send(newBacklogReadings(3)...))
	if err := c.Send(newHeartRateReading(time.Now(), 3)); !errors.Is(err, ErrFull) {
		t.Errorf("got %v, expected ErrFull", err)
	}
	close(release)
	flushClientOrFail(t, c)
	must.NoError(t, c.Send(newHeartRateReading(time.Now(), 4)))
	flushClientOrFail(t, c)
	if got := listAckedHeartRates(hub, "bed"); !slices.Equal(got, []int{0, 1, 2, 4}) {
		t.Errorf("the hub got %v", got)
	}
}

func TestFlushAndClose_ReportUnsentReadingsAndCause(t *testing.T) {
	hub := fakehub.Start(t)
	cert, key, otherCA := fakehub.NewCA().IssueCertificatePEM("bed")
	credentials, err := NewCredentials("bed", cert, key, otherCA)
	must.NoError(t, err)
	c := openTestClient(t, hub, Config{Credentials: credentials})
	must.NoError(t, c.Send(newBacklogReadings(2)...))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	testenv.WaitUntil(t, "an unknown hub to be named as the cause", func() bool {
		return strings.Contains(c.Flush(ended).Error(), "unknown authority")
	})
	if err := c.Close(); err == nil || !strings.Contains(err.Error(), "2 readings") {
		t.Errorf("Close: %v", err)
	}
}

func TestGateway_DefersOnlyUnassignedDevices(t *testing.T) {
	t.Parallel()
	hub := fakehub.Start(t)
	hub.SetDeniedDevices("b")
	c := openTestClient(t, hub, Config{Behind: []string{"a", "b"}})
	a, b := newHeartRateReading(time.Now(), 1), newHeartRateReading(time.Now(), 2)
	a.Device = "a"
	b.Device = "b"
	must.NoError(t, c.Send(b, a))
	testenv.WaitUntil(t, "a's reading", func() bool { return c.Pending() == 1 })
	hub.SetDeniedDevices()
	flushClientOrFail(t, c)
	if !slices.Equal(listAckedHeartRates(hub, "a"), []int{1}) || !slices.Equal(listAckedHeartRates(hub, "b"), []int{2}) || hub.ConnectionCount() != 1 {
		t.Errorf("got %v over %d connections", hub.Messages(), hub.ConnectionCount())
	}
}

func TestEvery_AppliesNewIntervalDuringWait(t *testing.T) {
	hub := fakehub.Start(t)
	received := make(chan Intervals, 1)
	c := openTestClient(t, hub, Config{OnIntervals: func(_ string, i Intervals) { received <- i }})
	var taken atomic.Int64
	var running sync.WaitGroup
	running.Go(func() {
		err := c.Every(t.Context(), "bed", "heart_rate", time.Hour, func() error { taken.Add(1); return nil })
		if !errors.Is(err, ErrClosed) {
			t.Errorf("Every: %v", err)
		}
	})
	testenv.WaitUntil(t, "the first reading", func() bool { return taken.Load() == 1 && c.Ready() == nil })
	hub.PublishToSubscribers("devices/bed/config", `nonsense`)
	hub.PublishToSubscribers("devices/bed/config", `{"intervals": {"heart_rate": 0.02, "systolic": 300, "spo2": 0, "pulse": 1e300}}`)
	if got, expected := <-received, (Intervals{"heart_rate": 20 * time.Millisecond, "systolic": 5 * time.Minute}); !reflect.DeepEqual(got, expected) {
		t.Errorf("got %v, expected %v", got, expected)
	}
	testenv.WaitUntil(t, "more readings", func() bool { return taken.Load() > 3 })
	must.NoError(t, c.Close())
	running.Wait()
}

func TestOnProblem_ReceivesHubErrors(t *testing.T) {
	hub := fakehub.Start(t)
	received := make(chan Problem, 1)
	openTestClient(t, hub, Config{Behind: []string{"a"}, OnProblem: func(p Problem) { received <- p }})
	testenv.WaitUntil(t, "a subscription", func() bool {
		return hub.PublishToSubscribers("devices/a/errors", `{"refused": 1, "refusals": ["set the clock"], "doubts": ["too hot"]}`)
	})
	if got, expected := <-received, (Problem{"a", 1, []string{"set the clock"}, []string{"too hot"}}); !reflect.DeepEqual(got, expected) {
		t.Errorf("got %v, expected %v", got, expected)
	}
}

func BenchmarkSend_Backlog(b *testing.B) {
	c, readings := openTestClient(b, fakehub.Start(b), Config{OutboxDir: b.TempDir()}), newBacklogReadings(86_400)
	for b.Loop() {
		must.NoError(b, c.Send(readings...))
		flushClientOrFail(b, c)
	}
	b.ReportMetric(float64(b.N*len(readings))/b.Elapsed().Seconds(), "readings/s")
}

// BenchmarkReconnect_DelayAfterOutage measures the time from the end of a hub outage to the next
// acknowledgement.
func BenchmarkReconnect_DelayAfterOutage(b *testing.B) {
	hub := fakehub.Start(b)
	proxy := testenv.NewProxy(b, hub.Addr)
	hub.Addr = proxy.Addr()
	c := openTestClient(b, hub, Config{})
	for b.Loop() {
		b.StopTimer()
		proxy.RefuseConnections()
		must.NoError(b, c.Send(newHeartRateReading(time.Now(), 72)))
		time.Sleep(3 * time.Second) // until the retry backoff reaches its maximum
		proxy.ClearFaults()
		b.StartTimer()
		flushClientOrFail(b, c)
	}
}
