package bridge_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/bridge"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/bubble"
)

// fakeQueue confirms each message after a configurable delay, and can simulate an outage.
type fakeQueue struct {
	mu                 sync.Mutex
	confirmDelay       time.Duration
	isUnavailable      bool
	confirmedEnvelopes []envelope.Envelope
}

func (q *fakeQueue) setDelayAndOutage(delay time.Duration, isUnavailable bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.confirmDelay = delay
	q.isUnavailable = isUnavailable
}

func (q *fakeQueue) publishBody(ctx context.Context, body []byte) error {
	q.mu.Lock()
	delay, down := q.confirmDelay, q.isUnavailable
	q.mu.Unlock()
	if down {
		return errors.New("down")
	}
	select {
	case <-time.After(delay):
	case <-ctx.Done():
		return ctx.Err()
	}
	if _, err := waveblock.DecodeBatch(body); err == nil {
		return nil
	}
	e, err := envelope.Decode(body)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.confirmedEnvelopes = append(q.confirmedEnvelopes, e)
	return err
}

// confirmedEnvelopeSummary holds the readings, rejects and counts of the envelopes that a fakeQueue
// has confirmed.
type confirmedEnvelopeSummary struct {
	readingCountsPerBatch []int // reading count of each message that had any
	readings              []vitals.Reading
	rejects               []vitals.Reject
	heartbeatCount        int
	sequenceGapCount      int // messages whose PreviouslySentReadingCount does not match the readings before them
}

func (q *fakeQueue) summarizeConfirmed() (t confirmedEnvelopeSummary) {
	synctest.Wait()
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, e := range q.confirmedEnvelopes {
		if e.Readings != nil {
			t.readingCountsPerBatch = append(t.readingCountsPerBatch, len(e.Readings))
		}
		if e.BridgeID == "" || e.PreviouslySentReadingCount != int64(len(t.readings)) {
			t.sequenceGapCount++
		}
		if e.HeartbeatTickTime != 0 {
			t.heartbeatCount++
		}
		t.readings, t.rejects = append(t.readings, e.Readings...), append(t.rejects, e.Rejects...)
	}
	return t
}

// bridgeFixture is a bridge running in a synctest bubble, where time is simulated.
type bridgeFixture struct {
	*bridge.Bridge
	t                        *testing.T
	storeQueue, monitorQueue fakeQueue
	waveformQueue            fakeQueue
	registry                 *prometheus.Registry
	stopBridge               func() // blocks until Run returns
}

func (r *bridgeFixture) Publish(ctx context.Context, q queue.Spec, body []byte) error {
	return map[queue.Spec]*fakeQueue{topology.StoreQueue: &r.storeQueue, topology.MonitorQueue: &r.monitorQueue, topology.WaveformQueue: &r.waveformQueue}[q].publishBody(ctx, body)
}

type fakeProfileSource struct{}

func (fakeProfileSource) GetCatalog() *vitals.Catalog {
	return nil
}

func (fakeProfileSource) GetPayloadProfile(device string) *profile.Profile {
	if device != "old" {
		return nil
	}
	return &profile.Profile{TargetsByFieldName: map[string]string{"puls": "pulse"}}
}

func runWithBridge(t *testing.T, test func(t *testing.T, r *bridgeFixture)) {
	runWithBridgeConfig(t, bridge.Config{}, test)
}

func runWithBridgeConfig(t *testing.T, c bridge.Config, test func(t *testing.T, r *bridgeFixture)) {
	t.Parallel()
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		r := &bridgeFixture{t: t, registry: prometheus.NewRegistry()}
		c.Broker = r
		c.Profiles = fakeProfileSource{}
		c.Log = slog.New(slog.DiscardHandler)
		c.Metrics = r.registry
		r.Bridge = bridge.New(c)
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() {
			if err := r.Run(ctx); err != nil {
				t.Error(err)
			}
		})
		r.stopBridge = func() { cancel(); running.Wait() }
		defer r.stopBridge()
		synctest.Wait()
		test(t, r)
	})
}

const messageArrivalTime vitals.Time = 1798884000000

func newDeviceMessage(device, payloadText string) ingest.Message {
	return ingest.Message{Device: device, Payload: []byte(payloadText), ReceivedAt: messageArrivalTime}
}

// submitResult is the receipt of a submitted message, with a channel that is closed when the
// message is durable.
type submitResult struct {
	ingest.Receipt
	DurableSignal chan struct{}
}

func trySubmit(ctx context.Context, submitter ingest.Submitter, device, payloadText string) (submitResult, error) {
	durable := make(chan struct{})
	receipt, err := submitter.Submit(ctx, newDeviceMessage(device, payloadText), func() { close(durable) })
	return submitResult{receipt, durable}, err
}

func (r *bridgeFixture) mustSubmit(submitter ingest.Submitter, device, payloadText string) submitResult {
	r.t.Helper()
	receipt, err := trySubmit(r.t.Context(), submitter, device, payloadText)
	if err != nil {
		r.t.Fatal(err)
	}
	return receipt
}

func (r *bridgeFixture) getMetric(name string) float64 {
	families, _ := r.registry.Gather()
	for _, f := range families {
		if m := f.GetMetric()[0]; f.GetName() == "wardwire_bridge_"+name {
			return m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
		}
	}
	return -1
}

func isDurable(r submitResult) bool {
	synctest.Wait()
	select {
	case <-r.DurableSignal:
		return true
	default:
		return false
	}
}

const smallPayload = `{"hr":72}`

func newBacklogPayload(readingCount int) string {
	var entries []string
	for i := range readingCount {
		entries = append(entries, fmt.Sprintf(`{"ts":%d,"hr":72}`, 1798000000+i))
	}
	return "[" + strings.Join(entries, ",") + "]"
}

// largePayload is one reading of almost 1 MiB.
var largePayload = `{"hr":72,"ecg":"` + strings.Repeat("x", ingest.MaxPayloadBytes-1000) + `"}`

func TestSubmit_IdleBridgeAddsNoDelay(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		if !isDurable(r.mustSubmit(r.NewSubmitter(), "old", `{"puls":72}`)) {
			t.Error("not durable before any time passed")
		}
		for _, got := range []confirmedEnvelopeSummary{r.storeQueue.summarizeConfirmed(), r.monitorQueue.summarizeConfirmed()} {
			if len(got.readings) != 1 || got.readings[0].Values[0].Measure != "pulse" {
				t.Errorf("queued %+v", got.readings)
			}
		}
	})
}

func TestBatching_GroupsMessagesThatArriveDuringConfirmation(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		r.storeQueue.setDelayAndOutage(10*time.Millisecond, false)
		last := r.mustSubmit(r.NewSubmitter(), "a", smallPayload)
		synctest.Wait()
		for range 500 {
			last = r.mustSubmit(r.NewSubmitter(), "a", smallPayload)
		}
		<-last.DurableSignal
		if got := r.storeQueue.summarizeConfirmed().readingCountsPerBatch; !slices.Equal(got, []int{1, 500}) {
			t.Errorf("batches of %v", got)
		}
	})
}

// measureMaxSubmitLatency runs senderCount goroutines for one second, each submitting a message as
// soon as its previous message is durable. It returns the longest time from submission to
// durability.
func (r *bridgeFixture) measureMaxSubmitLatency(senderCount int) (longest time.Duration) {
	r.storeQueue.setDelayAndOutage(100*time.Microsecond, false)
	waits := make([]time.Duration, senderCount)
	var sending sync.WaitGroup
	for i := range senderCount {
		sending.Go(func() {
			for submitter, end := r.NewSubmitter(), time.Now().Add(time.Second); time.Now().Before(end); {
				sent := time.Now()
				<-r.mustSubmit(submitter, "a", smallPayload).DurableSignal
				waits[i] = max(waits[i], time.Since(sent))
			}
		})
	}
	sending.Wait()
	return slices.Max(waits)
}

func TestBatching_DelaysBatchesOnlyForManySenders(t *testing.T) {
	t.Run("many senders", func(t *testing.T) {
		runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
			if waited, batches := r.measureMaxSubmitLatency(50), len(r.storeQueue.summarizeConfirmed().readingCountsPerBatch); waited > 4*time.Millisecond || batches > 1000 {
				t.Errorf("%d batches, and a wait of %v", batches, waited)
			}
		})
	})
	t.Run("alone", func(t *testing.T) {
		runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
			if waited := r.measureMaxSubmitLatency(1); waited > 200*time.Microsecond {
				t.Errorf("waited %v", waited)
			}
			time.Sleep(20 * time.Millisecond)
			if stored, got := r.storeQueue.summarizeConfirmed(), r.monitorQueue.summarizeConfirmed(); len(got.readings) != len(stored.readings) || len(got.readingCountsPerBatch) > 210 {
				t.Errorf("the monitor has %d readings of %d, in %d messages", len(got.readings), len(stored.readings), len(got.readingCountsPerBatch))
			}
		})
	})
}

func TestSubmit_NotDurableUntilStoreQueueConfirms(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		if err := r.Ready(); err != nil {
			t.Error(err)
		}
		r.storeQueue.setDelayAndOutage(0, true)
		good, bad := r.mustSubmit(r.NewSubmitter(), "a", `{"hr":72,"spo2":127}`), r.mustSubmit(r.NewSubmitter(), "a", "junk")
		time.Sleep(10 * time.Minute)
		if isDurable(good) || isDurable(bad) || r.Ready() == nil || r.getMetric("pending_bytes") <= 0 || r.getMetric("readings_total") != 0 {
			t.Error("the bridge reported success during an outage")
		}

		r.storeQueue.setDelayAndOutage(0, false)
		<-good.DurableSignal
		<-bad.DurableSignal
		got := r.storeQueue.summarizeConfirmed()
		if len(got.readings) != 1 || len(got.rejects) != 1 || string(got.rejects[0].Payload) != "junk" || got.heartbeatCount > 3 || r.Ready() != nil {
			t.Errorf("queued %+v; ready: %v", got, r.Ready())
		}
		if good.AcceptedReadingCount != 1 || len(good.DoubtReasons) != 1 || bad.AcceptedReadingCount != 0 || bad.RejectedEntryCount != 1 || len(bad.RejectReasons) != 1 {
			t.Errorf("receipts %+v and %+v", good, bad)
		}
		for name, expected := range map[string]float64{"readings_total": 1, "doubts_total": 1, "refusals_total": 1, "pending_bytes": 0} {
			if got := r.getMetric(name); got != expected {
				t.Errorf("%s is %v", name, got)
			}
		}
		if waited := r.getMetric("durable_seconds"); waited < 1200 {
			t.Errorf("waited %v s in all", waited)
		}
	})
}

func TestFairQueue_BacklogDelaysOthersByAtMostTwoConfirmations(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		const confirmation = 10 * time.Millisecond
		r.storeQueue.setDelayAndOutage(confirmation, false)
		submitter := r.NewSubmitter()
		large, small := r.mustSubmit(submitter, "returning", newBacklogPayload(30_000)), r.mustSubmit(submitter, "returning", smallPayload)
		synctest.Wait()

		start := time.Now()
		<-r.mustSubmit(r.NewSubmitter(), "live", smallPayload).DurableSignal
		if waited := time.Since(start); waited > 2*confirmation || isDurable(large) || isDurable(small) {
			t.Errorf("waited %v, or the backlog was acknowledged early", waited)
		}
		<-small.DurableSignal
		if got := r.storeQueue.summarizeConfirmed(); !isDurable(large) || len(vitals.SortAndDeduplicate(got.readings)) != 30_002 || slices.Max(got.readingCountsPerBatch) > 2500 {
			t.Errorf("batches of %v", got.readingCountsPerBatch)
		}
	})
}

// submitUntilBlocked submits largePayload until Submit blocks, and returns the number of messages
// accepted.
func (r *bridgeFixture) submitUntilBlocked() (acceptedCount int) {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	for ; acceptedCount < 40; acceptedCount++ {
		if _, err := trySubmit(ctx, r.NewSubmitter(), "bulk", largePayload); errors.Is(err, context.DeadlineExceeded) {
			return acceptedCount
		}
	}
	r.t.Fatal("Submit never blocked")
	return 0
}

func TestLimiter_OverloadBlocksOnlyHeavySenders(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		r.storeQueue.setDelayAndOutage(0, true)
		accepted := r.submitUntilBlocked()
		waiter := make(chan submitResult)
		go func() {
			receipt, _ := trySubmit(t.Context(), r.NewSubmitter(), "bulk", largePayload)
			waiter <- receipt
		}()
		synctest.Wait()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := trySubmit(ctx, r.NewSubmitter(), "live", smallPayload); err != nil {
			t.Error("a light sender waited:", err)
		}
		r.storeQueue.setDelayAndOutage(0, false)
		<-(<-waiter).DurableSignal
		time.Sleep(time.Second)
		if got := len(r.storeQueue.summarizeConfirmed().readings); got != accepted+2 {
			t.Errorf("%d readings queued, expected %d", got, accepted+2)
		}
	})
}

func TestHeartbeat_ReachesStoreAndMonitorEachSecond(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		time.Sleep(10 * time.Second)
		if store, monitor := r.storeQueue.summarizeConfirmed().heartbeatCount, r.monitorQueue.summarizeConfirmed().heartbeatCount; store != 11 || monitor != 11 {
			t.Errorf("%d and %d ticks", store, monitor)
		}
	})
}

func TestOmitHeartbeat_IsReadyAndSendsNoHeartbeat(t *testing.T) {
	runWithBridgeConfig(t, bridge.Config{OmitHeartbeat: true}, func(t *testing.T, r *bridgeFixture) {
		time.Sleep(10 * time.Second)
		if ticks := r.monitorQueue.summarizeConfirmed().heartbeatCount; ticks != 0 || r.Ready() != nil {
			t.Errorf("%d ticks, and readiness is %v", ticks, r.Ready())
		}
	})
}

func TestMonitorPublisher_OutageDoesNotBlockIngest(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		r.monitorQueue.setDelayAndOutage(0, true)
		for range 100 {
			if !isDurable(r.mustSubmit(r.NewSubmitter(), "a", smallPayload)) {
				t.Fatal("the monitor's queue held up an acknowledgement")
			}
			time.Sleep(time.Second)
		}
		r.monitorQueue.setDelayAndOutage(0, false)
		time.Sleep(time.Second)
		if got := r.monitorQueue.summarizeConfirmed(); len(got.readings) != 100 || got.sequenceGapCount > 0 || len(got.readingCountsPerBatch) > 3 || got.heartbeatCount > 3 || r.Ready() != nil {
			t.Errorf("batches of %v and %d ticks", got.readingCountsPerBatch, got.heartbeatCount)
		}
	})
}

func TestMonitorPublisher_OverflowDropsAndCountsOldest(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		r.monitorQueue.setDelayAndOutage(0, true)
		for i := range 20 {
			<-r.mustSubmit(r.NewSubmitter(), fmt.Sprint("d", i), largePayload).DurableSignal
		}
		r.monitorQueue.setDelayAndOutage(0, false)
		time.Sleep(time.Second)
		got, dropped := r.monitorQueue.summarizeConfirmed().readings, int(r.getMetric("unmonitored_readings_total"))
		if dropped == 0 || len(got)+dropped != 20 || got[len(got)-1].Device != "d19" {
			t.Errorf("%d passed on and %d dropped", len(got), dropped)
		}
	})
}

func TestMonitorPublisher_DoesNotWaitForStoreQueue(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		r.storeQueue.setDelayAndOutage(time.Second, false)
		if receipt := r.mustSubmit(r.NewSubmitter(), "a", smallPayload); len(r.monitorQueue.summarizeConfirmed().readings) != 1 || isDurable(receipt) {
			t.Error("the monitor queue did not have the reading before the acknowledgement")
		}
	})
}

func TestShutdown_FlushesToStoreAndMonitorQueues(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		r.storeQueue.setDelayAndOutage(100*time.Millisecond, false)
		r.monitorQueue.setDelayAndOutage(300*time.Millisecond, false)
		receipt := r.mustSubmit(r.NewSubmitter(), "a", newBacklogPayload(10_000))
		r.stopBridge()
		if !isDurable(receipt) || len(r.storeQueue.summarizeConfirmed().readings) != 10_000 || len(r.monitorQueue.summarizeConfirmed().readings) != 10_000 {
			t.Error("not every reading was published before shutdown")
		}
		if _, err := trySubmit(t.Context(), r.NewSubmitter(), "a", smallPayload); !errors.Is(err, bridge.ErrStopped) || r.Ready() == nil {
			t.Errorf("after stopping: %v", err)
		}
	})
}

func TestShutdown_TimesOutDuringOutageWithoutAcknowledging(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		r.storeQueue.setDelayAndOutage(0, true)
		r.monitorQueue.setDelayAndOutage(time.Hour, false)
		receipt := r.mustSubmit(r.NewSubmitter(), "a", smallPayload)
		r.submitUntilBlocked()
		blocked := make(chan error)
		go func() {
			_, err := trySubmit(t.Context(), r.NewSubmitter(), "bulk", largePayload)
			blocked <- err
		}()
		synctest.Wait()

		start := time.Now()
		r.stopBridge()
		if err := <-blocked; !errors.Is(err, bridge.ErrStopped) || isDurable(receipt) || time.Since(start) > 5*time.Second {
			t.Errorf("stopped after %v; the waiting sender got %v", time.Since(start), err)
		}
	})
}

func TestSubmit_ConcurrentSubmittersKeepOrderAndLoseNothing(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		const submitterCount, each = 20, 200
		var senders sync.WaitGroup
		for i := range submitterCount {
			senders.Go(func() {
				submitter := r.NewSubmitter()
				var receipt submitResult
				for n := range each {
					receipt, _ = trySubmit(t.Context(), submitter, fmt.Sprint("d", i), fmt.Sprintf(`{"hr":%d}`, n))
				}
				<-receipt.DurableSignal
			})
		}
		senders.Wait()
		readings, next := r.storeQueue.summarizeConfirmed().readings, map[string]float64{}
		for _, reading := range readings {
			if reading.Values[0].Number != next[reading.Device] {
				t.Fatalf("%+v is out of order", reading)
			}
			next[reading.Device]++
		}
		if len(readings) != submitterCount*each || len(r.monitorQueue.summarizeConfirmed().readings) != submitterCount*each {
			t.Errorf("%d readings queued", len(readings))
		}
	})
}

type discardPublisher struct{}

func (discardPublisher) Publish(context.Context, queue.Spec, []byte) error { return nil }

// BenchmarkSubmit_Throughput measures the readings per second that the bridge decodes, batches and
// encodes, with a broker that discards every batch.
func BenchmarkSubmit_Throughput(b *testing.B) {
	for name, text := range map[string]string{"plain": `{"time":1798884000000,"heart_rate":72}`, "array": newBacklogPayload(1000)} {
		b.Run(name, func(b *testing.B) {
			br := bridge.New(bridge.Config{Broker: discardPublisher{}, Profiles: fakeProfileSource{}, Log: slog.New(slog.DiscardHandler)})
			go func() { _ = br.Run(b.Context()) }()
			submitter, m, readings := br.NewSubmitter(), newDeviceMessage("a", text), 0
			b.ReportAllocs()
			for b.Loop() {
				receipt, err := submitter.Submit(b.Context(), m, func() {})
				if err != nil {
					b.Fatal(err)
				}
				readings += receipt.AcceptedReadingCount
			}
			b.ReportMetric(float64(readings)/b.Elapsed().Seconds(), "readings/s")
		})
	}
}
