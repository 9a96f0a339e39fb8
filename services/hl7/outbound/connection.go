package outbound

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/services/hl7/mllp"
)

const (
	ackTimeout = 30 * time.Second
	// shutdownAckTimeout is how long a stopping sender waits for a pending acknowledgement.
	shutdownAckTimeout = time.Second
)

var errLeaseExpired = errors.New("the lease on sending results has lapsed")

// An mllpConnection is a connection to the results receiver, which is dialed on demand.
type mllpConnection struct {
	receiverAddress string
	tlsConfig       *tls.Config
	hasLease        func() bool
	// onLateAck is called with each acknowledgement that sendMessage is not waiting for, such as
	// the application acknowledgement of an earlier message.
	onLateAck func(context.Context, er7.Message)

	conn net.Conn
	acks chan ackReadResult // nil while conn is nil; closed after an error
}

// An ackReadResult is an acknowledgement read from the receiver, or the error that ended the
// connection.
type ackReadResult struct {
	ack er7.Message
	err error
}

func (s *Sender) newReceiverConnection() *mllpConnection {
	return &mllpConnection{receiverAddress: s.ReceiverAddress, tlsConfig: s.TLS, hasLease: s.lease.IsHeld, onLateAck: s.recordLateAck}
}

// readAcks sends each message read from conn to acks, until a read fails.
func readAcks(conn net.Conn, acks chan<- ackReadResult) {
	defer close(acks)
	for frames := bufio.NewReader(conn); ; {
		data, err := mllp.Read(frames)
		if err != nil {
			acks <- ackReadResult{err: err}
			return
		}
		if ack, err := er7.Parse(data); err == nil {
			acks <- ackReadResult{ack: ack}
		}
	}
}

// sendMessage sends m, connecting if necessary, and returns the acknowledgement with m's control
// id.
func (l *mllpConnection) sendMessage(ctx context.Context, m hl7log.Message) (er7.Message, error) {
	if l.conn != nil {
		// Reconnect after a failure: receivers close idle connections, and some close after every
		// message.
		if ack, err := l.writeAndAwaitAck(ctx, m); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			return ack, err
		}
		l.close()
	}
	dialer := &net.Dialer{Timeout: ackTimeout}
	dial := dialer.DialContext
	if l.tlsConfig != nil {
		dial = (&tls.Dialer{NetDialer: dialer, Config: l.tlsConfig}).DialContext
	}
	conn, err := dial(ctx, "tcp", l.receiverAddress)
	if err != nil {
		return nil, err
	}
	l.conn = conn
	l.acks = make(chan ackReadResult)
	go readAcks(conn, l.acks)
	return l.writeAndAwaitAck(ctx, m)
}

func (l *mllpConnection) writeAndAwaitAck(ctx context.Context, m hl7log.Message) (er7.Message, error) {
	// Check the lease before each write. A process that was paused may resume before its lease
	// timer fires, and would otherwise resend a result that the next lease holder had retracted.
	if ctx.Err() != nil || !l.hasLease() {
		return nil, errLeaseExpired
	}
	conn := l.conn
	_ = conn.SetDeadline(time.Now().Add(ackTimeout)) // if this fails, so does the write
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now().Add(shutdownAckTimeout)) })()
	// Read the acknowledgements even if the write fails, because the connection may still hold
	// those of earlier messages.
	writeErr := mllp.Write(conn, []byte(m.DecodedText))
	for next := range l.acks {
		switch {
		case next.err != nil:
			return nil, cmp.Or(writeErr, next.err)
		case next.ack.FindSegment("MSA").Field(2).String() == m.ControlID:
			_ = conn.SetDeadline(time.Time{}) // if this fails, so does the next read
			return next.ack, nil
		}
		l.onLateAck(ctx, next.ack)
	}
	return nil, net.ErrClosed
}

func (l *mllpConnection) close() {
	if l.conn == nil {
		return
	}
	_ = l.conn.Close()
	for range l.acks { //nolint:revive // it waits for readAcks to return
	}
	l.conn = nil
	l.acks = nil
}
