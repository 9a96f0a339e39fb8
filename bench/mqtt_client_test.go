package bench

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"
)

// mqttLogin holds the address and credentials of one connection, and the devices whose readings it
// sends.
type mqttLogin struct {
	brokerAddr     string
	tlsConfig      *tls.Config
	clientID       string
	user, password string // for a broker that requires them in addition to the certificate
	deviceIDs      []string
}

// mqttConn is a minimal MQTT 3.1.1 client that publishes at QoS 1. A full client would use more of
// the shared CPU cores than the servers do.
type mqttConn struct {
	net.Conn
	reader       *bufio.Reader
	writeBuffer  []byte
	lastPacketID uint16
}

func (l mqttLogin) dialBroker() (*mqttConn, error) {
	socket, err := tls.DialWithDialer(&net.Dialer{Timeout: time.Minute, KeepAlive: -1}, "tcp", l.brokerAddr, l.tlsConfig)
	if err != nil {
		return nil, err
	}
	const cleanSession, withUser = 0x02, 0xc0
	body := appendMQTTString(append(appendMQTTString(nil, "MQTT"), 4, cleanSession, 0x0e, 0x10), l.clientID) // keepalive: an hour
	if l.user != "" {
		body[7] |= withUser
		body = appendMQTTString(appendMQTTString(body, l.user), l.password)
	}
	c := &mqttConn{Conn: socket, reader: bufio.NewReaderSize(socket, 256)}
	c.writeBuffer = append(binary.AppendUvarint([]byte{0x10}, uint64(len(body))), body...)

	var connack [4]byte
	if err = c.flush(); err == nil {
		_ = c.SetReadDeadline(time.Now().Add(time.Minute))
		_, err = io.ReadFull(c.reader, connack[:])
	}
	if err == nil && (connack[0] != 0x20 || connack[3] != 0) {
		err = fmt.Errorf("CONNECT was answered % x", connack)
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// enqueuePublish appends a PUBLISH packet to the buffer that flush sends.
func (c *mqttConn) enqueuePublish(topic string, payload []byte) {
	c.lastPacketID = c.lastPacketID%65535 + 1
	c.writeBuffer = binary.AppendUvarint(append(c.writeBuffer, 0x32), uint64(2+len(topic)+2+len(payload)))
	c.writeBuffer = append(binary.BigEndian.AppendUint16(appendMQTTString(c.writeBuffer, topic), c.lastPacketID), payload...)
}

func (c *mqttConn) flush() error {
	_, err := c.Write(c.writeBuffer)
	c.writeBuffer = c.writeBuffer[:0]
	return err
}

// readAcks blocks until at least one PUBACK packet arrives, and returns the number of PUBACK
// packets read.
func (c *mqttConn) readAcks() (ackCount int, err error) {
	for ; ackCount == 0 || c.reader.Buffered() >= 4; ackCount++ {
		packet, err := c.reader.Peek(4)
		if err != nil {
			return ackCount, err
		}
		if packet[0] != 0x40 {
			return ackCount, fmt.Errorf("got % x where a PUBACK was due", packet)
		}
		_, _ = c.reader.Discard(4) // cannot fail, since the bytes are buffered
	}
	return ackCount, nil
}

func appendMQTTString(b []byte, text string) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(text))), text...)
}
