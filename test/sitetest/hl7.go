package sitetest

import (
	"bufio"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/services/hl7/mllp"
	"github.com/wardwire/wardwire/test/testenv"
)

// HL7Sender simulates a hospital system that sends messages to the MLLP port.
type HL7Sender struct {
	net.Conn
	t      testing.TB
	reader *bufio.Reader
}

// DialHL7Sender connects to the MLLP port at address. The connection is closed when the test ends.
func DialHL7Sender(t testing.TB, address string) *HL7Sender {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	return NewHL7Sender(t, conn)
}

// NewHL7Sender returns a sender that uses conn, and closes conn when the test ends.
func NewHL7Sender(t testing.TB, conn net.Conn) *HL7Sender {
	t.Cleanup(func() { _ = conn.Close() })
	return &HL7Sender{Conn: conn, t: t, reader: bufio.NewReader(conn)}
}

// SendAndReadAck sends the HL7 message, and returns the acknowledgement in the next MLLP frame. If
// that frame holds a batch, the batch's last acknowledgement is returned.
func (f *HL7Sender) SendAndReadAck(message string) (er7.Message, error) {
	_ = f.SetDeadline(time.Now().Add(testenv.WaitTimeout)) // if this fails, the write fails too
	if err := mllp.Write(f, []byte(message)); err != nil {
		return nil, err
	}
	data, err := mllp.Read(f.reader)
	if err != nil {
		return nil, err
	}
	acks, err := er7.SplitBatch(data)
	if err != nil || len(acks.Messages) == 0 {
		return nil, err
	}
	return er7.Parse(acks.Messages[len(acks.Messages)-1])
}

// SendAndRequireAccepted sends each of messages in turn, and fails the test unless each is
// acknowledged with the code AA or CA.
func (f *HL7Sender) SendAndRequireAccepted(messages ...string) {
	f.t.Helper()
	for _, message := range messages {
		ack, err := f.SendAndReadAck(message)
		if code := ack.FindSegment("MSA").Field(1).String(); code != "AA" && code != "CA" {
			f.t.Fatalf("the answer is %q (%v)", ack.String(), err)
		}
	}
}

// HL7Receiver simulates the health record system that receives the outbound results feed.
type HL7Receiver struct {
	Address string

	mu               sync.Mutex
	ackCode          string
	acceptedMessages []er7.Message
}

// NewHL7Receiver listens on loopback until the test ends, and accepts every message.
func NewHL7Receiver(t testing.TB) *HL7Receiver {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return ServeHL7Receiver(t, listener)
}

// ServeHL7Receiver is like NewHL7Receiver, but serves listener, which it closes when the test ends.
func ServeHL7Receiver(t testing.TB, listener net.Listener) *HL7Receiver {
	t.Cleanup(func() { _ = listener.Close() })
	r := &HL7Receiver{Address: listener.Addr().String(), ackCode: "AA"}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go r.serveConnection(conn)
		}
	}()
	return r
}

func (r *HL7Receiver) serveConnection(conn net.Conn) {
	defer conn.Close()
	for reader := bufio.NewReader(conn); ; {
		data, err := mllp.Read(reader)
		if err != nil {
			return
		}
		m, _ := er7.Parse(data) // a parse error fails the test's later assertions
		r.mu.Lock()
		ackCode := r.ackCode
		if ackCode == "AA" {
			r.acceptedMessages = append(r.acceptedMessages, m)
		}
		r.mu.Unlock()
		ack := strings.NewReplacer("MSA|AA", "MSA|"+ackCode, "MSA|CA", "MSA|"+ackCode).Replace(string(m.BuildAck("", time.Now())))
		if ackCode == "" || mllp.Write(conn, []byte(ack)) != nil {
			return
		}
	}
}

// SetAckCode sets the MSA-1 code of subsequent acknowledgements. With "", the receiver closes the
// connection instead.
func (r *HL7Receiver) SetAckCode(code string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ackCode = code
}

// AcceptedMessages returns the messages that were acknowledged with AA, in order.
func (r *HL7Receiver) AcceptedMessages() []er7.Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.acceptedMessages)
}
