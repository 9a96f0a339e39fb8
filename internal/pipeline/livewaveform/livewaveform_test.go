package livewaveform

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// A faultyBus counts the broadcasts of samples, and blocks them while isStalled is set.
type faultyBus struct {
	queue.EventBus
	sampleBroadcastCount atomic.Int64
	isStalled            atomic.Bool
}

func (b *faultyBus) Broadcast(ctx context.Context, topic string, body []byte) error {
	if topic != topology.WaveformWatchTopic {
		b.sampleBroadcastCount.Add(1)
		if b.isStalled.Load() {
			<-ctx.Done()
		}
	}
	return b.EventBus.Broadcast(ctx, topic, body)
}

type fixture struct {
	bus        *faultyBus
	publisher  *Publisher
	subscriber *Subscriber
}

func runWithFixture(t *testing.T, test func(*testing.T, fixture)) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		log := slog.New(slog.DiscardHandler)
		broker := must.Get(embedded.Open(filepath.Join(t.TempDir(), "queue.db"), log))
		defer broker.Close()
		bus := &faultyBus{EventBus: broker}
		f := fixture{bus, NewPublisher(bus, log), NewSubscriber(bus, log)}
		var components sync.WaitGroup
		defer components.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		components.Go(func() { _ = f.publisher.Run(ctx) })
		components.Go(func() { _ = f.subscriber.Run(ctx) })
		synctest.Wait()
		test(t, f)
	})
}

func (f fixture) watchDevices(deviceIDs ...string) *Viewer {
	viewer := f.subscriber.NewViewer()
	viewer.SetDevices(deviceIDs)
	synctest.Wait()
	return viewer
}

// publishSamples sends samples at 1 Hz, which end age before now.
func (f fixture) publishSamples(deviceID string, age time.Duration, samples ...int32) {
	f.publisher.Publish(deviceID, vitals.Now(), []waveform.Segment{newSegment(time.Now().Add(-age), samples...)})
	synctest.Wait()
}

func newSegment(end time.Time, samples ...int32) waveform.Segment {
	return waveform.Segment{
		Signal:  waveform.Signal{Name: "resp", Rate: 1, Scale: 1},
		Start:   waveform.FromTime(end.Add(-time.Duration(len(samples)) * time.Second)),
		Samples: samples,
	}
}

func listSamples(segments []waveform.Segment) (samples [][]int32) {
	for _, segment := range segments {
		samples = append(samples, segment.Samples)
	}
	return samples
}

func TestPublisher_SendsDeviceOnlyWhileWatched(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f fixture) {
		f.publishSamples("m1", 0, 1)
		viewer := f.watchDevices("m1")
		f.publishSamples("m2", 0, 2)
		must.Equal(t, f.bus.sampleBroadcastCount.Load(), 0)

		time.Sleep(time.Minute)
		f.publishSamples("m1", 0, 3, waveform.NoSample, 5)
		must.Equal(t, listSamples((<-viewer.Messages()).Segments), [][]int32{{3}, {5}})

		viewer.Close()
		time.Sleep(replayDuration + watchLeaseDuration + watchRenewalInterval)
		f.publishSamples("m1", 0, 6)
		must.Equal(t, f.bus.sampleBroadcastCount.Load(), 1)
	})
}

func TestPublisher_OmitsBacklogAndFutureSamples(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f fixture) {
		viewer := f.watchDevices("m1")
		for _, age := range []time.Duration{time.Hour, 6 * time.Second, -6 * time.Second} {
			time.Sleep(watchRenewalInterval)
			synctest.Wait()
			for range 3 {
				f.publishSamples("m1", age, 1, 2)
			}
			must.Equal(t, len(viewer.Messages()), 1)
			message := <-viewer.Messages()
			must.Equal(t, len(message.Segments), 0)
			must.Equal(t, message.NonLiveSignalNames, []string{"resp"})
		}
		f.publishSamples("m1", 0, slices.Repeat([]int32{7}, 600)...)
		must.Equal(t, listSamples((<-viewer.Messages()).Segments), [][]int32{slices.Repeat([]int32{7}, 15)})
	})
}

func TestPublisher_StalledBrokerNeitherBlocksNorGrowsMemory(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f fixture) {
		f.watchDevices("m1")
		f.bus.isStalled.Store(true)
		startedAt := time.Now()
		for range maxPendingMessages + 100 {
			f.publishSamples("m1", 0, 1)
		}
		must.Equal(t, time.Since(startedAt), 0)
		must.Equal(t, len(f.publisher.takePendingMessages()[f.subscriber.id]), maxPendingMessages)
	})
}

func TestSubscriber_SlowViewerDelaysNoOther(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f fixture) {
		slowViewer := f.watchDevices("m1")
		viewer := f.watchDevices("m1")
		for sample := range int32(viewerBufferSize + 10) {
			f.publishSamples("m1", 0, sample)
			must.Equal(t, (<-viewer.Messages()).Segments[0].Samples[0], sample)
		}
		must.Equal(t, len(slowViewer.Messages()), viewerBufferSize)
	})
}

func TestViewer_ReconnectionReplaysOnlyRecentMessages(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f fixture) {
		viewer := f.watchDevices("m1")
		f.publishSamples("m1", 0, 1)
		time.Sleep(replayDuration)
		viewer.Close()
		f.publishSamples("m1", 0, 2)
		time.Sleep(time.Second)

		viewer = f.watchDevices("m1")
		viewer.SetDevices([]string{"m1", "m2"})
		must.Equal(t, len(viewer.Messages()), 1)
		message := <-viewer.Messages()
		must.Equal(t, listSamples(message.Segments), [][]int32{{2}})
		must.Equal(t, message.ReplayAge, time.Second)
	})
}

func TestMessage_ClipToSpanCorrectsForFastClock(t *testing.T) {
	now := time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC)
	linkSpan := vitals.Span{From: vitals.FromTime(now.Add(-2 * time.Second)), To: vitals.Forever}
	for _, clockLead := range []time.Duration{0, 3 * time.Second} {
		message := Message{ReceivedAt: vitals.FromTime(now), Segments: []waveform.Segment{newSegment(now.Add(clockLead), 1, 2, 3, 4)}}
		must.Equal(t, listSamples(message.ClipToSpan(linkSpan)), [][]int32{{3, 4}})
	}
}
