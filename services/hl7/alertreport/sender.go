// Package alertreport sends alerts to a hospital's alarm middleware, as IHE PCD-04 messages over
// MLLP.
package alertreport

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/services/hl7/mllp"
)

// Config holds the dependencies of a Sender.
type Config struct {
	hl7.Site
	Channel notifications.Channel
	// GetCatalog returns the site's measure catalog, which gives each value's code and unit. It is nil
	// for vitals.BuiltinCatalog.
	GetCatalog func() *vitals.Catalog
	// FindPatient returns the patient with that id, or the zero Patient if the record cannot be read.
	FindPatient func(ctx context.Context, patientID string) ward.Patient
	// GetClientCertificate supplies the certificate for an mllps receiver that asks for one. It may
	// be nil.
	GetClientCertificate func(*tls.CertificateRequestInfo) (*tls.Certificate, error)
}

// A Sender is the notifications.Sender of an HL7 channel. It sends one message at a time, on one
// connection that it keeps open.
type Sender struct {
	Config
	connectionLock chan struct{} // holds a value while conn is in use
	conn           net.Conn      // nil while disconnected
	reader         *bufio.Reader
}

// NewSender returns a Sender, which connects on first use.
func NewSender(c Config) *Sender {
	if c.GetCatalog == nil {
		c.GetCatalog = func() *vitals.Catalog { return vitals.BuiltinCatalog }
	}
	return &Sender{Config: c, connectionLock: make(chan struct{}, 1)}
}

// Send sends the one notification of m, and waits for the receiver's acknowledgement.
func (s *Sender) Send(ctx context.Context, m notifications.Message) error {
	message := []byte(s.buildMessage(m, s.FindPatient(ctx, m.Notifications[0].Alert.PatientID)))
	select {
	case s.connectionLock <- struct{}{}:
		defer func() { <-s.connectionLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	wasConnected := s.conn != nil
	code, err := s.exchangeMessage(ctx, m.ID, message)
	if err != nil && wasConnected && ctx.Err() == nil { // receivers close idle connections
		code, err = s.exchangeMessage(ctx, m.ID, message)
	}
	switch {
	case err != nil:
		return errors.Join(ctx.Err(), err)
	case code == "AA" || code == "CA":
		return nil
	case slices.Contains([]string{"AE", "AR", "CE", "CR"}, code):
		return fmt.Errorf("the receiver answered %s", code) // MSA-3 is omitted, because it may name the patient
	default:
		return errors.New("the receiver's MSA-1 is not an acknowledgement code")
	}
}

// exchangeMessage writes message, connecting if necessary, and returns MSA-1 of the acknowledgement
// of controlID. It disconnects after an error.
func (s *Sender) exchangeMessage(ctx context.Context, controlID string, message []byte) (ackCode string, err error) {
	if s.conn == nil {
		if err := s.dialReceiver(ctx); err != nil {
			return "", err
		}
	}
	conn := s.conn
	stopCloseOnCancel := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer func() {
		if !stopCloseOnCancel() || err != nil {
			s.closeConnection()
		}
	}()
	if err := mllp.Write(conn, message); err != nil {
		return "", err
	}
	for {
		data, err := mllp.Read(s.reader)
		if err != nil {
			return "", err
		}
		if ack, err := er7.Parse(data); err == nil && ack.FindSegment("MSA").Field(2).String() == controlID {
			return ack.FindSegment("MSA").Field(1).String(), nil
		}
	}
}

func (s *Sender) dialReceiver(ctx context.Context) error {
	address := s.Channel.ParseURL()
	dial := (&net.Dialer{}).DialContext
	if address.Scheme == "mllps" {
		config := s.Channel.NewTLSConfig()
		config.GetClientCertificate = s.GetClientCertificate
		dial = (&tls.Dialer{Config: config}).DialContext
	}
	conn, err := dial(ctx, "tcp", address.Host)
	if err == nil {
		s.conn = conn
		s.reader = bufio.NewReader(conn)
	}
	return err
}

func (s *Sender) closeConnection() {
	if s.conn != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
}

// Close waits for any message inflight, and closes the connection.
func (s *Sender) Close() {
	s.connectionLock <- struct{}{}
	defer func() { <-s.connectionLock }()
	s.closeConnection()
}
