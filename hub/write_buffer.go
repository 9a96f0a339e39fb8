package hub

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// writeBuffer accumulates a session's outgoing packets until flush. mochi writes to it instead of
// the connection, so mochi never blocks on a peer.
type writeBuffer struct {
	net.Conn

	mu               sync.Mutex
	unsentBytes      []byte
	isFlushScheduled bool // a goroutine has been started to call flush

	writeMu               sync.Mutex
	spareBuffer           []byte       // guarded by writeMu
	writeStartUptimeNanos atomic.Int64 // uptime at which the write in progress began, or 0
}

// Write appends p, which must contain whole packets, to the buffer.
func (o *writeBuffer) Write(p []byte) (int, error) {
	o.appendBytes(p...)
	return len(p), nil
}

func (o *writeBuffer) appendBytes(p ...byte) {
	o.mu.Lock()
	o.unsentBytes = append(o.unsentBytes, p...)
	o.mu.Unlock()
}

// flush sends the buffered packets in one write. It may block on the peer, so only the session's
// own goroutines call it; others use flushAsync.
func (o *writeBuffer) flush() error {
	o.writeMu.Lock()
	defer o.writeMu.Unlock()
	o.mu.Lock()
	p := o.unsentBytes
	o.unsentBytes = o.spareBuffer[:0]
	o.isFlushScheduled = false
	o.mu.Unlock()

	o.spareBuffer = p
	if cap(p) > 512 {
		o.spareBuffer = nil // too large to keep while idle
	}
	if len(p) == 0 {
		return nil
	}
	o.writeStartUptimeNanos.Store(int64(getUptime()))
	_, err := o.Conn.Write(p)
	o.writeStartUptimeNanos.Store(0)
	return err
}

// flushAsync schedules a flush without blocking. It returns false if more than maxWriteBufferBytes
// are buffered.
func (o *writeBuffer) flushAsync() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.isFlushScheduled {
		o.isFlushScheduled = true
		go o.flush() // after a write error, the reader fails too
	}
	return len(o.unsentBytes) <= maxWriteBufferBytes
}

// isWriteBlocked reports whether, at currentUptime, a write to the connection has been in progress
// for longer than timeout.
func (o *writeBuffer) isWriteBlocked(currentUptime, timeout time.Duration) bool {
	since := time.Duration(o.writeStartUptimeNanos.Load())
	return since != 0 && currentUptime-since > timeout
}
