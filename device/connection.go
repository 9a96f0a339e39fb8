package device

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"slices"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"

	"github.com/wardwire/wardwire/internal/platform/retry"
)

const (
	// maxInflightMessages is how many MQTT messages may await acknowledgement. At most
	// maxInflightBacklogMessages of them may carry backlog readings, so that fresh readings are not
	// delayed.
	maxInflightMessages        = 32
	maxInflightBacklogMessages = 4

	// dialTimeout limits one TCP connection attempt. It is short because redialling reconnects
	// sooner than waiting for TCP's growing retransmission backoff.
	dialTimeout       = 3 * time.Second
	keepAliveInterval = 15 * time.Second
	// tlsRejectionRetryDelay is the extra delay after the hub rejects the TLS handshake, to reduce the
	// load on the hub.
	tlsRejectionRetryDelay = 2 * time.Second
	// resubscribeInterval is how often a gateway retries the subscriptions that the hub denied.
	resubscribeInterval = 2 * time.Second

	maxIncomingPacketBytes = 2 << 20
	subackFailureCode      = 0x80 // MQTT 3.1.1, section 3.9.3
)

var errResponseTimeout = errors.New("the hub did not answer in time")

func formatTopic(device, leaf string) string { return "devices/" + device + "/" + leaf }

// runConnectionLoop connects to the hub and sends the outbox of s, reconnecting with backoff after
// each failure, until ctx ends.
func (c *Client) runConnectionLoop(ctx context.Context, s *stream) {
	_ = retry.Do(ctx, c.cfg.Logger, "send "+s.topicLeaf+" to the hub", func() error {
		err := c.runConnection(ctx, s)
		s.setConnectionErr(err)
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" { // the hub sent a TLS alert
			_ = retry.Sleep(ctx, tlsRejectionRetryDelay) // retry.Do also checks ctx
		}
		return err
	})
}

// mqttConnection is one paho MQTT client, used for one network connection. paho's automatic
// reconnection is disabled, because it can report success for a message that was never
// acknowledged.
type mqttConnection struct {
	*Client
	*stream
	pahoClient    mqtt.Client
	deniedDevices []string // devices for which the hub has not authorized this client
}

// runConnection opens one connection and sends the outbox over it. It returns the error that ended
// the connection.
func (c *Client) runConnection(ctx context.Context, s *stream) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)

	dialer := net.Dialer{Timeout: dialTimeout}
	socket, err := dialer.DialContext(ctx, "tcp", c.cfg.Addr)
	if err != nil {
		return err
	}
	defer socket.Close()
	secure := c.cfg.Credentials.TLSConfig()
	secure.ServerName, _, _ = net.SplitHostPort(c.cfg.Addr)

	options := mqtt.NewClientOptions().
		SetCustomOpenConnectionFn(func(*url.URL, mqtt.ClientOptions) (net.Conn, error) {
			return tls.Client(socket, secure), nil
		}).
		SetProtocolVersion(4).
		SetClientID(s.mqttClientID).
		SetAutoReconnect(false).
		SetCleanSession(true).
		SetKeepAlive(keepAliveInterval).
		SetWriteTimeout(c.cfg.AckTimeout).
		SetMaxIncomingPacketSize(maxIncomingPacketBytes).
		SetLogger(slog.New(slog.DiscardHandler)).
		SetDefaultPublishHandler(func(_ mqtt.Client, m mqtt.Message) {
			if s == c.readings { // both connections subscribe, in order to learn which devices are denied
				c.handleHubMessage(m.Topic(), m.Payload())
			}
		}).
		SetConnectionLostHandler(func(_ mqtt.Client, err error) { end(fmt.Errorf("connection lost: %w", err)) })
	options.Servers = []*url.URL{{Scheme: "tls", Host: c.cfg.Addr}}

	conn := &mqttConnection{Client: c, stream: s, pahoClient: mqtt.NewClient(options)}
	if _, err := conn.callAndWait(ctx, conn.pahoClient.Connect); err != nil {
		return err
	}
	defer conn.pahoClient.Disconnect(500) // waits up to 500 ms for messages already read to reach their callbacks
	if err := conn.subscribeDevices(ctx, c.allowedDeviceIDs); err != nil {
		return err
	}
	for _, device := range conn.deniedDevices {
		c.cfg.Logger.Warn("the hub does not let this client send for a device; holding its "+s.topicLeaf+" until it is assigned", "for", device)
	}
	s.setConnectionErr(nil)
	return conn.runSendLoop(ctx)
}

// callAndWait runs call, a paho operation, and waits up to Config.AckTimeout for the returned token
// to complete. call runs in its own goroutine, since paho can block long after the connection is
// lost.
func (c *mqttConnection) callAndWait(ctx context.Context, call func() mqtt.Token) (mqtt.Token, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.cfg.AckTimeout, errResponseTimeout)
	defer cancel()
	answered := make(chan mqtt.Token, 1)
	go func() {
		token := call()
		select {
		case <-token.Done():
			answered <- token
		case <-ctx.Done():
		}
	}()
	select {
	case token := <-answered:
		return token, token.Error()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// subscribeDevices subscribes to the errors and config topics of devices, and records in
// c.deniedDevices each device whose subscription the hub denies. A denied device's readings stay in
// the outbox, since the hub would reject them and they would have to be replayed.
func (c *mqttConnection) subscribeDevices(ctx context.Context, devices []string) error {
	var denied []string
	for chunk := range slices.Chunk(devices, 50) {
		filters := map[string]byte{}
		for _, device := range chunk {
			filters[formatTopic(device, "errors")], filters[formatTopic(device, "config")] = 0, 0
		}
		token, err := c.callAndWait(ctx, func() mqtt.Token { return c.pahoClient.SubscribeMultiple(filters, nil) })
		if err != nil {
			return fmt.Errorf("subscribe: %w", err)
		}
		granted := token.(*mqtt.SubscribeToken).Result()
		for _, device := range chunk {
			if granted[formatTopic(device, "errors")] == subackFailureCode {
				denied = append(denied, device)
			}
		}
	}
	if id := c.cfg.Credentials.id; slices.Contains(denied, id) {
		return fmt.Errorf("the hub does not take this certificate to be %s's; check the id", id)
	}
	c.deniedDevices = denied
	return nil
}

// runSendLoop publishes the outbox's entries until the connection fails.
func (c *mqttConnection) runSendLoop(ctx context.Context) error {
	// paho's Publish can block, so it runs in a goroutine separate from the loop that enforces the
	// acknowledgement timeout.
	outgoing, tokens := make(chan messageBatch, maxInflightMessages), make(chan mqtt.Token, maxInflightMessages)
	defer close(outgoing)
	go func() {
		for b := range outgoing {
			tokens <- c.pahoClient.Publish(formatTopic(b.getDevice(), c.topicLeaf), 1, false, b.encodePayload())
		}
	}()

	var (
		inFlight     []messageBatch // the hub acknowledges in order: MQTT 3.1.1, section 4.6
		backlogCount int            // backlog batches in inFlight
		oldest       mqtt.Token
		ackTimeout   <-chan time.Time
		resubscribe  <-chan time.Time
	)
	c.outbox.requeuePending()
	for {
		for len(inFlight) < maxInflightMessages {
			b, ok := c.outbox.takeBatch(c.deniedDevices, backlogCount < maxInflightBacklogMessages)
			if !ok {
				break
			}
			if b.isBacklog {
				backlogCount++
			}
			inFlight = append(inFlight, b)
			outgoing <- b
		}
		if ackTimeout == nil && len(inFlight) > 0 {
			ackTimeout = time.After(c.cfg.AckTimeout)
		}
		if resubscribe == nil && len(c.deniedDevices) > 0 {
			resubscribe = time.After(resubscribeInterval)
		}
		published, answered := tokens, (<-chan struct{})(nil)
		if oldest != nil {
			published, answered = nil, oldest.Done()
		}

		select {
		case <-c.outbox.entriesAddedSignal:
		case oldest = <-published:
		case <-answered:
			if err := oldest.Error(); err != nil {
				return err
			}
			if inFlight[0].isBacklog {
				backlogCount--
			}
			c.reportAcked(inFlight[0]) // before the removal, so that a flush returns after the callback
			c.outbox.removeAckedBatch(inFlight[0])
			inFlight, oldest, ackTimeout = inFlight[1:], nil, nil
		case <-resubscribe:
			if err := c.subscribeDevices(ctx, c.deniedDevices); err != nil {
				return err
			}
			resubscribe = nil
		case <-ackTimeout:
			return errResponseTimeout
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// reportAckedReadings passes the readings in b to Config.OnAck.
func (c *Client) reportAckedReadings(b messageBatch) {
	if c.cfg.OnAck == nil {
		return
	}
	readings := make([]Reading, 0, len(b.entries))
	for _, e := range b.entries {
		if r, err := decodeReading(e.Device, e.Payload); err == nil { // fails only for an outbox edited by hand
			readings = append(readings, r)
		}
	}
	c.cfg.OnAck(readings)
}
