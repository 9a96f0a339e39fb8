package hub

import (
	"context"
	"sync"

	"github.com/wardwire/wardwire/internal/platform/wakeup"
)

// NotifyDeviceChanged notifies the hub that the DeviceRegistry's data for device may have changed;
// "" means every device. It does not block. The hub then closes connections whose certificates are
// no longer valid, and resends each device config that has changed.
func (h *Hub) NotifyDeviceChanged(device string) {
	h.connectionRecheckQueue.add(device)
	h.configRefreshQueue.add(device)
}

// deviceWorkQueue is a set of device ids that await processing. The id "" means all devices.
type deviceWorkQueue struct {
	mu                sync.Mutex
	pendingDeviceIDs  map[string]bool
	deviceAddedSignal wakeup.Signal
}

func newDeviceWorkQueue() *deviceWorkQueue {
	return &deviceWorkQueue{pendingDeviceIDs: map[string]bool{}, deviceAddedSignal: wakeup.NewSignal()}
}

func (l *deviceWorkQueue) add(device string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pendingDeviceIDs[device] = true
	l.deviceAddedSignal.Send()
}

// run calls processDevice with each device id that is added to the queue, until ctx ends.
func (l *deviceWorkQueue) run(ctx context.Context, processDevice func(device string)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.deviceAddedSignal:
		}
		l.mu.Lock()
		devices := l.pendingDeviceIDs
		l.pendingDeviceIDs = map[string]bool{}
		l.mu.Unlock()
		if devices[""] {
			processDevice("")
			continue
		}
		for device := range devices {
			processDevice(device)
		}
	}
}

// runPeriodicChecks schedules a check for expired certificates and timed-out sessions every
// connectionRecheckInterval, until ctx ends. Polling avoids the cost of setting a socket deadline
// for each message.
func (h *Hub) runPeriodicChecks(ctx context.Context) {
	for range wakeup.IterateTicks(ctx, h.limits.connectionRecheckInterval) {
		h.connectionRecheckQueue.add("")
	}
}

// recheckConnections closes the connections of device, or of all devices if it is "", that have
// timed out or whose certificate is no longer valid.
func (h *Hub) recheckConnections(device string) {
	h.connections.mu.Lock()
	sessions, httpsConnections := h.connections.mqttSessions.listConnections(device), h.connections.httpsConnections.listConnections(device)
	h.connections.mu.Unlock()

	now := getUptime()
	for _, s := range sessions {
		if err := h.cfg.Registry.RecheckCertificate(s.device, s.certificate); err != nil {
			s.requestClose(newCertificateError(err))
		} else if cause := s.checkTimeouts(now); cause != nil {
			s.requestClose(cause)
		}
	}
	for _, c := range httpsConnections {
		if err := h.cfg.Registry.RecheckCertificate(c.device, c.certificate); err != nil {
			h.recordRejection(c.device, c.socket.RemoteAddr(), newCertificateError(err))
			c.socket.Close()
		}
	}
}
