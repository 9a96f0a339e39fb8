package rabbit

import (
	"bytes"
	"context"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

// channelPool shares the channels of one connection, each with one operation at a time. An
// operation whose caller has cancelled keeps its slot until it ends, so that messages cannot
// accumulate in memory during an outage.
type channelPool struct {
	connection   *managedConnection
	semaphore    chan struct{}
	setUpChannel func(*pooledChannel) error // configures a new channel; may be nil

	mu           sync.Mutex
	idleChannels []*pooledChannel
}

type pooledChannel struct {
	*amqp.Channel
	declaredExchanges map[string]bool
	returnedMessages  chan amqp.Return
}

func newChannelPool(connection *managedConnection, maxChannelCount int, setUpChannel func(*pooledChannel) error) *channelPool {
	return &channelPool{connection: connection, semaphore: make(chan struct{}, maxChannelCount), setUpChannel: setUpChannel}
}

// runWithChannel calls operation with a pooled channel and a copy of body. The copy is needed
// because operation may still be running after runWithChannel has returned.
func (p *channelPool) runWithChannel(ctx context.Context, body []byte, operation func(ch *pooledChannel, body []byte) error) error {
	if len(body) > queue.MaxBodyBytes {
		return queue.ErrTooLarge
	}
	s, err := p.acquireSemaphoreSlot(ctx)
	if err != nil {
		return err
	}
	body = bytes.Clone(body)
	return s.runInterruptibly(ctx, func() error {
		defer func() { <-p.semaphore }()
		ch, err := p.acquireChannel(s.conn)
		if err != nil {
			return err
		}
		defer p.releaseChannel(ch)
		return operation(ch, body)
	})
}

// acquireSemaphoreSlot waits until the pool may start another operation, and returns the
// connection's current state. The caller must release the slot by receiving from p.semaphore.
func (p *channelPool) acquireSemaphoreSlot(ctx context.Context) (*connectionState, error) {
	for {
		s, err := p.connection.waitForConnectAttempt(ctx)
		if err != nil {
			return nil, err
		}
		select {
		case p.semaphore <- struct{}{}:
			return s, nil
		case <-s.stateChanged:
		case <-ctx.Done():
		}
	}
}

func (p *channelPool) acquireChannel(conn *amqp.Connection) (*pooledChannel, error) {
	if ch := p.popIdleChannel(); ch != nil {
		return ch, nil
	}
	opened, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	ch := &pooledChannel{Channel: opened, declaredExchanges: map[string]bool{}}
	if p.setUpChannel != nil {
		if err := p.setUpChannel(ch); err != nil {
			ch.Close()
			return nil, err
		}
	}
	return ch, nil
}

func (p *channelPool) popIdleChannel() *pooledChannel {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idleChannels) > 0 {
		ch := p.idleChannels[len(p.idleChannels)-1]
		p.idleChannels = p.idleChannels[:len(p.idleChannels)-1]
		if !ch.IsClosed() {
			return ch
		}
	}
	return nil
}

func (p *channelPool) releaseChannel(ch *pooledChannel) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idleChannels = append(p.idleChannels, ch)
}

// declareExchange declares the fanout exchange called name, unless it is built into the server or
// has already been declared on this channel.
func (ch *pooledChannel) declareExchange(name string) error {
	if name == "" || name == directExchange || ch.declaredExchanges[name] {
		return nil
	}
	err := ch.ExchangeDeclare(name, amqp.ExchangeFanout, true, false, false, false, nil)
	ch.declaredExchanges[name] = err == nil
	return err
}

// publishUnconfirmed publishes m to destination without waiting for a publisher confirm.
func (p *channelPool) publishUnconfirmed(ctx context.Context, destination route, mandatory bool, m amqp.Publishing) error {
	if destination.exchange != "" {
		if err := destination.validate(); err != nil {
			return err
		}
	}
	return p.runWithChannel(ctx, m.Body, func(ch *pooledChannel, body []byte) error {
		if err := ch.declareExchange(destination.exchange); err != nil {
			return err
		}
		m.Body = body
		return ch.Publish(destination.exchange, destination.routingKey, mandatory, false, m)
	})
}
