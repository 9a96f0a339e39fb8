package hub

import (
	"fmt"
	"net"

	"github.com/mochi-mqtt/server/v2/packets"
)

// disconnectReason is the error for which a peer was rejected or a connection ended. Its message is
// logged, so it contains nothing that a device sent.
type disconnectReason struct {
	metricLabel    string // "" for a normal disconnection, which is not counted
	disconnectCode byte   // for an MQTT 5 DISCONNECT, or 0 to send none
	message        string
}

func (r *disconnectReason) Error() string { return r.message }

var (
	errPeerClosed       = &disconnectReason{"", 0, "the peer closed the connection"}
	errHubStopping      = &disconnectReason{"", packets.ErrServerShuttingDown.Code, "the hub is stopping"}
	errSessionTakenOver = &disconnectReason{"", packets.ErrSessionTakenOver.Code, "the device connected again with the same client id"}

	errNoCertificate                 = &disconnectReason{"certificate", 0, "no client certificate"}
	errTooManyUnauthenticatedSockets = &disconnectReason{"crowded", 0, "too many connections are yet to identify themselves"}
	errTooManyConnections            = &disconnectReason{"crowded", packets.ErrQuotaExceeded.Code, "too many connections at once"}
	errIdleTimeout                   = &disconnectReason{"timeout", packets.ErrKeepAliveTimeout.Code, "silent for too long"}
	errPacketStalled                 = &disconnectReason{"timeout", packets.ErrMalformedPacket.Code, "a packet was left unfinished"}
	errPeerNotReading                = &disconnectReason{"slow_reader", packets.ErrQuotaExceeded.Code, "not reading what the hub sends"}
	errMessageNotDurable             = &disconnectReason{"not_durable", packets.ErrServerBusy.Code, "the hub cannot store messages at present; resend what was not acknowledged"}
	errMessageTooLarge               = &disconnectReason{"too_large", packets.ErrPacketTooLarge.Code, "message too large; send at most 1 MiB at a time"}
	errTopicTooLong                  = &disconnectReason{"too_large", packets.ErrTopicNameInvalid.Code, fmt.Sprintf("topic longer than %d bytes", maxTopicBytes)}
	errUnauthorizedTopic             = &disconnectReason{"topic", 0, "wrong topic: it names a device that this one does not speak for"}
	errUnauthorizedDevicePath        = &disconnectReason{"topic", 0, "wrong path: it names a device that this one does not speak for"}
	errRevokedDevice                 = &disconnectReason{"topic", 0, "published for a revoked device; reinstate that device if it is trusted again"}
	errIncompleteBody                = &disconnectReason{"timeout", 0, "a request's body was left unfinished"}
	errSubscriptionDenied            = &disconnectReason{"topic", 0, "wrong topic: a device may subscribe only to its own errors and config"}
)

// newCertificateError converts an error from the DeviceRegistry to a disconnectReason.
func newCertificateError(err error) *disconnectReason {
	return &disconnectReason{"certificate", packets.ErrNotAuthorized.Code, err.Error()}
}

// newProtocolError converts an MQTT protocol violation code to a disconnectReason.
func newProtocolError(code packets.Code) *disconnectReason {
	return &disconnectReason{"protocol", code.Code, code.Reason}
}

// recordRejectionIfDeviceRevoked reports whether topic names a revoked device whose gateway is
// sender. If so, it notifies the ConnectionObserver of a rejection for that device.
func (h *Hub) recordRejectionIfDeviceRevoked(sender, topic string) bool {
	device := h.cfg.Registry.FindRevokedDeviceForTopic(sender, topic)
	if device != "" {
		h.cfg.Observer.OnConnectionRejected(device, "revoked: its gateway still publishes for it")
	}
	return device != ""
}

// recordRejection counts and logs the rejection of the peer at remoteAddr, and notifies the
// ConnectionObserver unless device is "", which means unidentified. It does nothing if cause has no
// metricLabel.
func (h *Hub) recordRejection(device string, remoteAddr net.Addr, cause *disconnectReason) {
	if cause.metricLabel == "" {
		return
	}
	h.metrics.rejections.WithLabelValues(cause.metricLabel).Inc()
	if device != "" {
		h.cfg.Observer.OnConnectionRejected(device, cause.message)
	}
	h.warningLogLimiter.Do(func() {
		h.cfg.Log.Warn("turned a device away", "device", device, "address", remoteAddr.String(), "reason", cause.message)
	})
}
