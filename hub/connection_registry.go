package hub

import (
	"cmp"
	"slices"
	"sync"
)

// connectionRegistry tracks the authenticated MQTT and HTTPS connections.
type connectionRegistry struct {
	mu               sync.Mutex
	mqttSessions     connectionsByDevice[*mqttSession]
	httpsConnections connectionsByDevice[*httpsConnection]
	isDraining       bool
}

// connectionsByDevice holds each device's connections, oldest first.
type connectionsByDevice[T comparable] map[string][]T

func (m connectionsByDevice[T]) remove(device string, conn T) {
	m[device] = slices.DeleteFunc(m[device], func(c T) bool { return c == conn })
	if len(m[device]) == 0 {
		delete(m, device)
	}
}

// listConnections returns a new slice of the connections of device, or of every device if device is
// "".
func (m connectionsByDevice[T]) listConnections(device string) []T {
	if device != "" {
		return slices.Clone(m[device])
	}
	all := make([]T, 0, len(m))
	for _, conns := range m {
		all = append(all, conns...)
	}
	return all
}

// registerSession adds s to the registry. If its device already has maxSessionsPerDevice, the
// longest-idle session is closed, since its peer has most likely disappeared.
func (h *Hub) registerSession(s *mqttSession) {
	r := &h.connections
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isDraining {
		s.requestClose(errHubStopping)
	}
	if others := r.mqttSessions[s.device]; len(others) >= maxSessionsPerDevice {
		longestIdle := slices.MinFunc(others, func(a, b *mqttSession) int {
			return cmp.Compare(a.getReaderWaitStartUptime(), b.getReaderWaitStartUptime())
		})
		longestIdle.requestClose(errTooManyConnections)
		r.mqttSessions.remove(s.device, longestIdle)
	}
	r.mqttSessions[s.device] = append(r.mqttSessions[s.device], s)
}

// assignClientID sets s's client id, and ends any session of the same device with that id
// [MQTT-3.1.4-2]. Other devices' sessions are unaffected.
func (h *Hub) assignClientID(s *mqttSession, clientID string) {
	h.connections.mu.Lock()
	defer h.connections.mu.Unlock()
	for _, other := range h.connections.mqttSessions[s.device] {
		if clientID != "" && other.clientID == clientID {
			other.requestClose(errSessionTakenOver)
		}
	}
	s.clientID = clientID
}

func (h *Hub) unregisterSession(s *mqttSession) {
	h.connections.mu.Lock()
	defer h.connections.mu.Unlock()
	h.connections.mqttSessions.remove(s.device, s)
}

// registerHTTPSConnection adds c to the registry. If its device already has
// maxHTTPSConnectionsPerDevice, the oldest connection is closed.
func (h *Hub) registerHTTPSConnection(c *httpsConnection) {
	c.socket.markAuthenticated()
	h.metrics.httpsConnections.Inc()
	r := &h.connections
	r.mu.Lock()
	defer r.mu.Unlock()
	if others := r.httpsConnections[c.device]; len(others) >= maxHTTPSConnectionsPerDevice {
		h.recordRejection(c.device, others[0].socket.RemoteAddr(), errTooManyConnections)
		others[0].socket.Close()
		r.httpsConnections.remove(c.device, others[0])
	}
	r.httpsConnections[c.device] = append(r.httpsConnections[c.device], c)
}

// unregisterHTTPSConnection removes c, whose connection has closed, from the registry.
func (h *Hub) unregisterHTTPSConnection(c *httpsConnection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	if c.device != "" {
		h.metrics.httpsConnections.Dec()
		h.connections.mu.Lock()
		defer h.connections.mu.Unlock()
		h.connections.httpsConnections.remove(c.device, c)
	}
}

// drainAllSessions asks every MQTT session to send its pending acks and close, for shutdown.
// Sessions registered afterwards are closed immediately.
func (h *Hub) drainAllSessions() {
	h.connections.mu.Lock()
	defer h.connections.mu.Unlock()
	h.connections.isDraining = true
	for _, s := range h.connections.mqttSessions.listConnections("") {
		s.requestClose(errHubStopping)
	}
}
