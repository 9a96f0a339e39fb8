// Package livewaveform carries the newest samples of watched devices from the bridges to the api
// processes. It is best effort, and independent of the durable path: it never delays an
// acknowledgement, and a sample that it drops is still stored.
//
// Each Subscriber has one topic, and broadcasts the list of devices that its viewers watch. A
// Publisher sends only those devices' samples, so an unwatched device costs one map lookup.
package livewaveform

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// MaxLiveAge is how far a signal's newest sample may be from its arrival, in either direction,
	// for the signal to be live. It also limits the time from a message's arrival to its display.
	MaxLiveAge = 5 * time.Second
	// maxLiveDuration limits how much of a long live message is sent.
	maxLiveDuration = 15 * time.Second

	watchRenewalInterval = time.Second
	// watchLeaseDuration is how long a Publisher keeps a watchList that is not renewed.
	watchLeaseDuration = 5 * time.Second
	broadcastTimeout   = time.Second

	formatVersion = 1
)

// An event is the body of a broadcast.
type event[T any] struct {
	FormatVersion int `json:"format"`
	Content       T   `json:"content"`
}

// A watchList replaces the set of devices that are sent to one Subscriber.
type watchList struct {
	SubscriberID string   `json:"subscriber"`
	DeviceIDs    []string `json:"devices"`
}

// An encodedMessage is the broadcast form of a Message.
type encodedMessage struct {
	DeviceID           string      `json:"device"`
	ReceivedAt         vitals.Time `json:"received"`
	Segments           []byte      `json:"segments,omitempty"` // from waveblock.EncodeSegments
	NonLiveSignalNames []string    `json:"not_live,omitempty"`
}

// broadcastEvent sends content on topic. It reports no failure, because listeners detect a missing
// event by its absence, and the process's readiness check reports an unreachable broker.
func broadcastEvent[T any](ctx context.Context, bus queue.EventBus, topic string, content T) {
	ctx, cancel := context.WithTimeout(ctx, broadcastTimeout)
	defer cancel()
	if body, err := json.Marshal(event[T]{formatVersion, content}); err == nil {
		_ = bus.Broadcast(ctx, topic, body)
	}
}

// listenForEvents calls handle with the content of each event on topic until ctx ends, and
// subscribes again after a failure.
func listenForEvents[T any](ctx context.Context, bus queue.EventBus, log *slog.Logger, topic string, handle func(T)) {
	_ = retry.Do(ctx, log, "listen for live waveform events", func() error { // fails only once ctx ends
		bodies, err := bus.Listen(ctx, topic)
		if err != nil {
			return err
		}
		for body := range bodies {
			var decoded event[T]
			if json.Unmarshal(body, &decoded) != nil || decoded.FormatVersion != formatVersion {
				log.Error("ignoring a live waveform event that is unreadable or in a newer format", "format", decoded.FormatVersion)
				continue
			}
			handle(decoded.Content)
		}
		return errors.New("the subscription was lost")
	})
}
