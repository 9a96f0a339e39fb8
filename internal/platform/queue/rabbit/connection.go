package rabbit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wardwire/wardwire/internal/platform/retry"
)

const (
	// nodeStallTimeout is how long a node that still sends heartbeats may leave a request unanswered,
	// as a node partitioned from its cluster does, before the next node is tried.
	nodeStallTimeout = 10 * time.Second

	// closeTimeout is how long Close waits for the server to receive the data already sent.
	closeTimeout = time.Second
)

var (
	errConnecting             = errors.New("still connecting to RabbitMQ")
	errConnectionLost         = errors.New("lost the connection to RabbitMQ")
	errBlockedByResourceAlarm = errors.New("RabbitMQ has an alarm and takes no messages; free its memory or disk")
	errNodeStalled            = errors.New("RabbitMQ does not answer; check that most of its nodes are running and can reach each other")
)

// managedConnection keeps one AMQP connection open, reconnecting to any node that accepts it.
type managedConnection struct {
	shutdownCtx  context.Context
	name         string
	clusterNodes []clusterNode
	log          *slog.Logger

	mu    sync.Mutex
	state *connectionState
}

// connectionState is the status of a managedConnection between two state changes.
type connectionState struct {
	unavailableErr error // why the connection is unusable, or nil
	conn           *amqp.Connection
	socket         net.Conn

	stateChanged chan struct{} // closed once nextState is set
	nextState    *connectionState
}

func newManagedConnection(shutdownCtx context.Context, name string, nodes []clusterNode, log *slog.Logger) *managedConnection {
	first := &connectionState{unavailableErr: errConnecting, stateChanged: make(chan struct{})}
	return &managedConnection{shutdownCtx: shutdownCtx, name: name, clusterNodes: nodes, log: log.With("connection", name), state: first}
}

func (l *managedConnection) getState() *connectionState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

func (l *managedConnection) setState(s connectionState) {
	s.stateChanged = make(chan struct{})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state.nextState = &s
	close(l.state.stateChanged)
	l.state = &s
}

func (l *managedConnection) getUnavailableError() error { return l.getState().unavailableErr }

// runReconnectLoop connects, and reconnects after each loss, until the broker closes.
func (l *managedConnection) runReconnectLoop() {
	for dialCount := 0; l.shutdownCtx.Err() == nil; {
		var connected connectionState
		err := retry.Do(l.shutdownCtx, l.log, "reach RabbitMQ", func() error {
			var failures []error
			for range l.clusterNodes {
				n := l.clusterNodes[dialCount%len(l.clusterNodes)]
				dialCount++
				var err error
				connected.conn, connected.socket, err = n.dialConnection(l.shutdownCtx, l.name)
				if err == nil {
					return nil
				}
				failures = append(failures, err)
			}
			err := errors.Join(failures...)
			if l.shutdownCtx.Err() == nil {
				l.setState(connectionState{unavailableErr: fmt.Errorf("cannot reach RabbitMQ: %w", err)})
			}
			return err
		})
		if err == nil {
			l.monitorConnection(connected)
		}
	}
	l.setState(connectionState{unavailableErr: context.Cause(l.shutdownCtx)})
}

// monitorConnection updates the connection state as the server raises and clears resource alarms.
// It returns when the connection is lost or the Broker is closed.
func (l *managedConnection) monitorConnection(connected connectionState) {
	defer connected.socket.Close()
	closed := connected.conn.NotifyClose(make(chan *amqp.Error, 1))
	alarms := connected.conn.NotifyBlocked(make(chan amqp.Blocking, 8))
	l.setState(connected)
	for {
		select {
		case alarm, open := <-alarms:
			switch {
			case !open:
				alarms = nil
			case alarm.Active:
				l.log.Warn("RabbitMQ has stopped taking messages", "reason", alarm.Reason)
				l.setState(connectionState{unavailableErr: errBlockedByResourceAlarm})
			default:
				l.log.Info("RabbitMQ takes messages again")
				l.setState(connected)
			}
		case err := <-closed:
			l.log.Warn(errConnectionLost.Error(), "node", connected.socket.RemoteAddr().String(), "error", err)
			l.setState(connectionState{unavailableErr: errConnecting})
			return
		case <-l.shutdownCtx.Done():
			defer time.AfterFunc(closeTimeout, func() { connected.socket.Close() }).Stop()
			connected.conn.Close()
			return
		}
	}
}

// waitForConnectAttempt returns the connection's current state, and the error that makes the
// connection unusable, if any. At startup or after a lost connection, it first waits until a node
// has accepted the connection or every node has been tried once.
func (l *managedConnection) waitForConnectAttempt(ctx context.Context) (*connectionState, error) {
	for ctx.Err() == nil {
		s := l.getState()
		if !errors.Is(s.unavailableErr, errConnecting) {
			return s, s.unavailableErr
		}
		select {
		case <-s.stateChanged:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// runInterruptibly calls operation and returns its error. It returns early if ctx ends, or if the
// connection fails or is blocked. The AMQP library ignores contexts, so operation then continues in
// the background.
func (s *connectionState) runInterruptibly(ctx context.Context, operation func() error) error {
	done := make(chan error, 1)
	go func() {
		stalled := time.AfterFunc(nodeStallTimeout, func() {
			select {
			case <-s.stateChanged: // the connection is already lost, or blocked by an alarm, which another node would not fix
			default:
				done <- errNodeStalled
				s.socket.Close()
			}
		})
		err := redactUserName(operation())
		if stalled.Stop() {
			done <- err
		}
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-s.stateChanged:
		if len(done) > 0 {
			return <-done
		}
		if errors.Is(s.nextState.unavailableErr, errConnecting) {
			return errConnectionLost
		}
		return s.nextState.unavailableErr
	}
}

// amqpSubscription is an AMQP channel with one consumer.
type amqpSubscription struct {
	*amqp.Channel
	deliveries <-chan amqp.Delivery
}

const amqpConsumerTag = "wardwire"

// openSubscription opens an AMQP channel, configures it with setUpChannel, and starts consuming
// from queueName.
func (l *managedConnection) openSubscription(ctx context.Context, queueName string, autoAck bool, setUpChannel func(*amqp.Channel) error) (amqpSubscription, error) {
	var deliveries <-chan amqp.Delivery
	_, ch, err := l.openChannel(ctx, func(ch *amqp.Channel) (err error) {
		if err := setUpChannel(ch); err != nil {
			return err
		}
		deliveries, err = ch.Consume(queueName, amqpConsumerTag, autoAck, false, false, false, nil)
		return err
	})
	if err != nil {
		return amqpSubscription{}, fmt.Errorf("subscribe to %s: %w", queueName, err)
	}
	return amqpSubscription{ch, deliveries}, nil
}

// openChannel opens an AMQP channel and configures it with setUpChannel. The caller must close the
// channel.
func (l *managedConnection) openChannel(ctx context.Context, setUpChannel func(*amqp.Channel) error) (*connectionState, *amqp.Channel, error) {
	s, err := l.waitForConnectAttempt(ctx)
	if err != nil {
		return nil, nil, err
	}
	var ch *amqp.Channel
	finished := make(chan struct{})
	err = s.runInterruptibly(ctx, func() (err error) {
		defer close(finished)
		if ch, err = s.conn.Channel(); err != nil {
			return err
		}
		return setUpChannel(ch)
	})
	if err != nil {
		go func() { // an unread consumer would hold its messages indefinitely
			if <-finished; ch != nil {
				ch.Close()
			}
		}()
		return nil, nil, err
	}
	return s, ch, nil
}
