package livewaveform

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

const (
	// replayDuration is how long a device's messages are kept for a new viewer, and how long a
	// device stays watched after its last viewer. A viewer that reconnects within it misses nothing.
	replayDuration       = 3 * time.Second
	maxReplayedPerDevice = 64
	// viewerBufferSize is how many messages a viewer may fall behind before it misses some.
	viewerBufferSize = 4096
)

// A Message is the live part of one waveform message. Viewers share it, and must not modify it.
type Message struct {
	DeviceID   string
	ReceivedAt vitals.Time
	Segments   []waveform.Segment // they contain no waveform.NoSample
	// NonLiveSignalNames lists the signals that were left out because of MaxLiveAge.
	NonLiveSignalNames []string
	// ReplayAge is how long the Subscriber had held the message when a viewer began to watch its
	// device. It is 0 for a message that was forwarded on arrival.
	ReplayAge time.Duration

	deliveredAt time.Time
}

// ClipToSpan returns the samples of m that were measured within span. If the samples end after
// their arrival, the device's clock is fast by at least the difference, so that much more is
// removed from the start of span.
func (m Message) ClipToSpan(span vitals.Span) (clipped []waveform.Segment) {
	var clockLead vitals.Time
	for _, segment := range m.Segments {
		clockLead = max(clockLead, segment.GetEnd().ToMillis()-m.ReceivedAt)
	}
	span.From += clockLead
	for _, segment := range m.Segments {
		if part := segment.Clip(span); len(part.Samples) > 0 {
			clipped = append(clipped, part)
		}
	}
	return clipped
}

// A Subscriber receives the samples that one process's viewers watch. It is safe for concurrent use.
type Subscriber struct {
	id                string
	bus               queue.EventBus
	log               *slog.Logger
	deviceAddedSignal wakeup.Signal

	mu      sync.Mutex
	devices map[string]*watchedDevice // by device id
}

type watchedDevice struct {
	viewers        map[*Viewer]struct{}
	lastViewedAt   time.Time // when a viewer last stopped watching
	recentMessages []*Message
}

// NewSubscriber returns a Subscriber that listens on bus while Run is running.
func NewSubscriber(bus queue.EventBus, log *slog.Logger) *Subscriber {
	return &Subscriber{id: rand.Text(), bus: bus, log: log, deviceAddedSignal: wakeup.NewSignal(), devices: map[string]*watchedDevice{}}
}

// Ready returns nil, because a board works without its traces.
func (s *Subscriber) Ready() error { return nil }

// Run forwards messages to the viewers and renews the watch list, until ctx ends.
func (s *Subscriber) Run(ctx context.Context) error {
	var listener sync.WaitGroup
	defer listener.Wait()
	listener.Go(func() { listenForEvents(ctx, s.bus, s.log, topology.FormatLiveWaveformTopic(s.id), s.forwardMessages) })
	for renewalTicks := time.Tick(watchRenewalInterval); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-renewalTicks:
		case <-s.deviceAddedSignal:
		}
		if deviceIDs := s.pruneAndListDevices(); len(deviceIDs) > 0 {
			broadcastEvent(ctx, s.bus, topology.WaveformWatchTopic, watchList{SubscriberID: s.id, DeviceIDs: deviceIDs})
		}
	}
}

// pruneAndListDevices forgets the devices that have had no viewer for replayDuration, and returns
// the ids of the others.
func (s *Subscriber) pruneAndListDevices() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.devices, func(_ string, device *watchedDevice) bool {
		return len(device.viewers) == 0 && time.Since(device.lastViewedAt) > replayDuration
	})
	return slices.Collect(maps.Keys(s.devices))
}

func (s *Subscriber) forwardMessages(batch []encodedMessage) {
	for _, encoded := range batch {
		message := &Message{DeviceID: encoded.DeviceID, ReceivedAt: encoded.ReceivedAt, NonLiveSignalNames: encoded.NonLiveSignalNames, deliveredAt: time.Now()}
		if encoded.Segments != nil {
			var err error
			if message.Segments, err = waveblock.DecodeSegments(encoded.Segments); err != nil {
				s.log.Error("ignoring unreadable live samples", "device", encoded.DeviceID, "error", err)
				continue
			}
		}
		s.forwardMessage(message)
	}
}

func (s *Subscriber) forwardMessage(message *Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	device := s.devices[message.DeviceID]
	if device == nil {
		return
	}
	device.dropExpiredMessages()
	device.recentMessages = append(device.recentMessages, message)
	for viewer := range device.viewers {
		viewer.sendOrDrop(message)
	}
}

func (d *watchedDevice) dropExpiredMessages() {
	d.recentMessages = slices.DeleteFunc(d.recentMessages, func(m *Message) bool { return time.Since(m.deliveredAt) > replayDuration })
	d.recentMessages = slices.Delete(d.recentMessages, 0, max(0, len(d.recentMessages)-maxReplayedPerDevice))
}

// A Viewer receives the messages of a set of devices. A slow Viewer misses messages, and delays no
// other.
type Viewer struct {
	subscriber *Subscriber
	messages   chan *Message
	deviceIDs  []string // guarded by subscriber.mu
}

// NewViewer returns a Viewer that watches no device. The caller must call Close.
func (s *Subscriber) NewViewer() *Viewer {
	return &Viewer{subscriber: s, messages: make(chan *Message, viewerBufferSize)}
}

// Messages returns the channel of the watched devices' messages. It is never closed.
func (v *Viewer) Messages() <-chan *Message { return v.messages }

// SetDevices replaces the set of devices that v watches, and replays the recent messages of each
// device that is new to v.
func (v *Viewer) SetDevices(deviceIDs []string) {
	s := v.subscriber
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range v.deviceIDs {
		if !slices.Contains(deviceIDs, id) {
			delete(s.devices[id].viewers, v)
			s.devices[id].lastViewedAt = time.Now()
		}
	}
	v.deviceIDs = slices.Clone(deviceIDs)
	for _, id := range deviceIDs {
		device := s.devices[id]
		if device == nil {
			device = &watchedDevice{viewers: map[*Viewer]struct{}{}}
			s.devices[id] = device
			s.deviceAddedSignal.Send()
		}
		if _, isWatching := device.viewers[v]; isWatching {
			continue
		}
		device.viewers[v] = struct{}{}
		device.dropExpiredMessages()
		for _, message := range device.recentMessages {
			replayed := *message
			replayed.ReplayAge = time.Since(message.deliveredAt)
			v.sendOrDrop(&replayed)
		}
	}
}

// Close stops v from watching any device.
func (v *Viewer) Close() { v.SetDevices(nil) }

func (v *Viewer) sendOrDrop(message *Message) {
	select {
	case v.messages <- message:
	default:
	}
}
