package hub

import (
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
)

const (
	// maxPacketBytes is the size of the largest MQTT packet that the hub reads. It is well above
	// ingest.MaxPayloadBytes, so that a moderately oversized message is rejected and acknowledged
	// like any other invalid message. If the hub disconnected instead, the sender would resend the
	// message indefinitely.
	maxPacketBytes = 4 * ingest.MaxPayloadBytes
	// maxControlPacketBytes bounds every packet but PUBLISH. It lets a gateway
	// subscribe for some thousands of devices at once.
	maxControlPacketBytes = 512 << 10
	maxTopicBytes         = 1024
	maxTopicAliases       = 1024

	// The hub stops reading from an MQTT connection while it has more than maxPendingAcks
	// unacknowledged messages, or their payloads exceed maxUnackedPayloadBytes.
	maxPendingAcks         = 1024
	maxUnackedPayloadBytes = 4 << 20
	// maxWriteBufferBytes is how much unsent output a session's writeBuffer may hold before the
	// subscriber is disconnected as too slow.
	maxWriteBufferBytes = 4 << 20

	// maxSessionsPerDevice and maxHTTPSConnectionsPerDevice limit one device's concurrent MQTT and
	// HTTPS connections. The HTTPS limit is higher because HTTP/1.1 needs a connection for each
	// request in flight.
	maxSessionsPerDevice         = 64
	maxHTTPSConnectionsPerDevice = 256

	maxHandshakeBytes = 32 << 10
)

// connectionLimits holds the timeouts and limits that tests override.
type connectionLimits struct {
	connectTimeout            time.Duration // time allowed to begin TLS, and then to send CONNECT or a request's header
	handshakeTimeout          time.Duration // total wait for the peer during the handshake
	partialReadTimeout        time.Duration // time allowed for each further part of a partly received message
	defaultKeepalive          time.Duration // replaces an MQTT keepalive of zero
	mqttDurabilityTimeout     time.Duration // time allowed for an MQTT publish to become durable
	waveformAckTimeout        time.Duration // time after which an MQTT waveform message that is not durable is stalled
	httpsDurabilityTimeout    time.Duration // time allowed for an HTTPS request's message to become durable
	shutdownDrainTimeout      time.Duration // time allowed for pending messages to become durable at shutdown
	closeLingerTimeout        time.Duration // time allowed for a peer to read the hub's final packets
	connectionRecheckInterval time.Duration // time between certificate and timeout checks of all connections

	maxUnauthenticatedSockets int           // connections that may be unauthenticated at once
	evictionGracePeriod       time.Duration // minimum age at which an unauthenticated socket may be evicted
}

var defaultConnectionLimits = connectionLimits{
	connectTimeout:            15 * time.Second,
	handshakeTimeout:          30 * time.Second, // a microcontroller with an RSA key is slow
	partialReadTimeout:        20 * time.Second,
	defaultKeepalive:          20 * time.Minute,
	mqttDurabilityTimeout:     20 * time.Second, // ESP-MQTT drops a message after 30 s
	waveformAckTimeout:        2 * time.Second,
	httpsDurabilityTimeout:    10 * time.Second,
	shutdownDrainTimeout:      3 * time.Second,
	closeLingerTimeout:        500 * time.Millisecond,
	connectionRecheckInterval: time.Second,
	maxUnauthenticatedSockets: 16384,
	evictionGracePeriod:       5 * time.Second,
}

var processStartTime = time.Now()

// getUptime returns the monotonic time since the process started. Unlike a time.Time, it fits in an
// atomic integer.
func getUptime() time.Duration { return time.Since(processStartTime) }
