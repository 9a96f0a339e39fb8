package livewaveform

import (
	"context"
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

// These constants limit what waits to be broadcast to one subscriber. Later messages are dropped.
const (
	maxPendingMessages = 2048
	maxPendingBytes    = 2 << 20
)

// A Publisher broadcasts the samples of watched devices. It is safe for concurrent use.
type Publisher struct {
	bus           queue.EventBus
	log           *slog.Logger
	pendingSignal wakeup.Signal

	mu            sync.RWMutex
	subscriptions map[string]*subscription // by subscriber id
}

// A subscription is a Publisher's state for one Subscriber.
type subscription struct {
	isWatched map[string]bool // by device id
	expiresAt time.Time
	// isReportedNonLive holds the devices for which a message with no live samples has been sent
	// since the last renewal. It limits a backlog to one such message for each renewal.
	isReportedNonLive map[string]bool

	pendingMessages []encodedMessage
	pendingBytes    int
}

// NewPublisher returns a Publisher that broadcasts on bus while Run is running.
func NewPublisher(bus queue.EventBus, log *slog.Logger) *Publisher {
	return &Publisher{bus: bus, log: log, pendingSignal: wakeup.NewSignal(), subscriptions: map[string]*subscription{}}
}

// Ready returns nil, because ingest does not depend on the live path.
func (p *Publisher) Ready() error { return nil }

// Run follows the subscribers' watch lists and broadcasts pending messages, until ctx ends.
func (p *Publisher) Run(ctx context.Context) error {
	var listener sync.WaitGroup
	defer listener.Wait()
	listener.Go(func() { listenForEvents(ctx, p.bus, p.log, topology.WaveformWatchTopic, p.renewSubscription) })
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-p.pendingSignal:
			for subscriberID, messages := range p.takePendingMessages() {
				broadcastEvent(ctx, p.bus, topology.FormatLiveWaveformTopic(subscriberID), messages)
			}
		}
	}
}

// Publish queues the live part of segments, one message of deviceID, for each subscriber that
// watches the device. It does no I/O, and does not retain segments.
func (p *Publisher) Publish(deviceID string, receivedAt vitals.Time, segments []waveform.Segment) {
	if !p.isWatched(deviceID) {
		return
	}
	live, nonLiveSignalNames := selectLiveSegments(segments, receivedAt)
	message := encodedMessage{DeviceID: deviceID, ReceivedAt: receivedAt, NonLiveSignalNames: nonLiveSignalNames}
	if len(live) > 0 {
		message.Segments = waveblock.EncodeSegments(live)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.subscriptions {
		if s.isWatched[deviceID] {
			s.addMessage(message)
		}
	}
	p.pendingSignal.Send()
}

// selectLiveSegments returns the recent samples of each signal whose last segment ends within
// MaxLiveAge of receivedAt, and the names of the other signals.
func selectLiveSegments(segments []waveform.Segment, receivedAt vitals.Time) (live []waveform.Segment, nonLiveSignalNames []string) {
	endBySignal := map[string]vitals.Time{}
	for _, segment := range segments {
		endBySignal[segment.Name] = max(endBySignal[segment.Name], segment.GetEnd().ToMillis())
	}
	for _, segment := range segments {
		if receivedAt.Sub(endBySignal[segment.Name]).Abs() <= MaxLiveAge {
			recent := segment.Clip(vitals.Span{From: receivedAt.Add(-maxLiveDuration), To: vitals.Forever})
			live = slices.AppendSeq(live, recent.SplitAtGaps())
		} else if !slices.Contains(nonLiveSignalNames, segment.Name) {
			nonLiveSignalNames = append(nonLiveSignalNames, segment.Name)
		}
	}
	return live, nonLiveSignalNames
}

func (s *subscription) addMessage(message encodedMessage) {
	if message.Segments == nil {
		if len(message.NonLiveSignalNames) == 0 || s.isReportedNonLive[message.DeviceID] {
			return
		}
		s.isReportedNonLive[message.DeviceID] = true
	}
	if len(s.pendingMessages) < maxPendingMessages && s.pendingBytes < maxPendingBytes {
		s.pendingMessages = append(s.pendingMessages, message)
		s.pendingBytes += len(message.Segments)
	}
}

func (p *Publisher) isWatched(deviceID string) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, s := range p.subscriptions {
		if s.isWatched[deviceID] && time.Now().Before(s.expiresAt) {
			return true
		}
	}
	return false
}

func (p *Publisher) renewSubscription(list watchList) {
	isWatched := make(map[string]bool, len(list.DeviceIDs))
	for _, deviceID := range list.DeviceIDs {
		isWatched[deviceID] = true
	}
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.subscriptions, func(_ string, s *subscription) bool { return now.After(s.expiresAt) })
	s := p.subscriptions[list.SubscriberID]
	if s == nil {
		s = &subscription{}
		p.subscriptions[list.SubscriberID] = s
	}
	s.isWatched = isWatched
	s.isReportedNonLive = map[string]bool{}
	s.expiresAt = now.Add(watchLeaseDuration)
}

// takePendingMessages removes and returns the pending messages, by subscriber id.
func (p *Publisher) takePendingMessages() map[string][]encodedMessage {
	p.mu.Lock()
	defer p.mu.Unlock()
	messagesBySubscriber := map[string][]encodedMessage{}
	for subscriberID, s := range p.subscriptions {
		if len(s.pendingMessages) > 0 {
			messagesBySubscriber[subscriberID] = s.pendingMessages
			s.pendingMessages = nil
			s.pendingBytes = 0
		}
	}
	return messagesBySubscriber
}
