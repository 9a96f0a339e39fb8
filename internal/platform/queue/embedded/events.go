package embedded

import (
	"bytes"
	"context"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

// Broadcast sends a copy of body to each listener of topic, and skips a listener whose buffer is
// full.
func (b *Broker) Broadcast(ctx context.Context, topic string, body []byte) error {
	if len(body) > queue.MaxBodyBytes {
		return queue.ErrTooLarge
	}
	body = bytes.Clone(body)
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.checkOpen(ctx); err != nil {
		return err
	}
	for listener := range b.listenersByTopic[topic] {
		select {
		case listener <- body:
		default:
		}
	}
	return nil
}

// Listen returns a channel of the events broadcast on topic. It is closed when ctx ends or the
// broker closes.
func (b *Broker) Listen(ctx context.Context, topic string) (<-chan []byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.checkOpen(ctx); err != nil {
		return nil, err
	}
	events := make(chan []byte, queue.ListenerBufferSize)
	if b.listenersByTopic[topic] == nil {
		b.listenersByTopic[topic] = map[chan []byte]struct{}{}
	}
	b.listenersByTopic[topic][events] = struct{}{}
	b.backgroundGoroutines.Go(func() {
		select {
		case <-ctx.Done():
		case <-b.shutdownCtx.Done():
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.listenersByTopic[topic], events)
		if len(b.listenersByTopic[topic]) == 0 {
			delete(b.listenersByTopic, topic)
		}
		close(events)
	})
	return events, nil
}
