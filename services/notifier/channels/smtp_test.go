package channels

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/http/httptest"
	"net/mail"
	"strings"
	"testing"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"

	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const smtpPassword = "correct horse"

type receivedMail struct {
	recipients      []string
	text            string
	isEncrypted     bool
	isAuthenticated bool
}

// An smtpSession is one connection to the test's mail server.
type smtpSession struct {
	receivedMail
	conn  *smtp.Conn
	inbox chan<- receivedMail
}

func (*smtpSession) AuthMechanisms() []string { return []string{sasl.Plain} }

func (s *smtpSession) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, username, password string) error {
		s.isAuthenticated = username == "wardwire" && password == smtpPassword
		if !s.isAuthenticated {
			return errors.New("wrong password")
		}
		return nil
	}), nil
}

func (*smtpSession) Mail(string, *smtp.MailOptions) error { return nil }

func (s *smtpSession) Rcpt(address string, _ *smtp.RcptOptions) error {
	s.recipients = append(s.recipients, address)
	return nil
}

func (s *smtpSession) Data(r io.Reader) error {
	text, err := io.ReadAll(r)
	s.text = string(text)
	_, s.isEncrypted = s.conn.TLSConnectionState()
	s.inbox <- s.receivedMail
	return err
}

func (*smtpSession) Reset()        {}
func (*smtpSession) Logout() error { return nil }

func newMailChannel(url string) notifications.Channel {
	return notifications.Channel{ID: "mail", ChannelSettings: notifications.ChannelSettings{
		Type: notifications.ChannelSMTP, URL: url, FromAddress: "Wardwire <hub@example.org>", ToAddresses: []string{"a@example.org", "b@example.org"},
	}}
}

// startSMTPServer starts a mail server on loopback, and returns a channel that signs in to it.
// scheme is "smtp" or "smtps".
func startSMTPServer(t *testing.T, scheme string, offersSTARTTLS bool) (notifications.Channel, <-chan receivedMail) {
	certificateSource := httptest.NewTLSServer(nil)
	certificateSource.Close()
	tlsConfig := &tls.Config{Certificates: certificateSource.TLS.Certificates}
	inbox := make(chan receivedMail, 1)
	server := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) { return &smtpSession{conn: conn, inbox: inbox}, nil }))
	server.AllowInsecureAuth = true
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	if scheme == "smtps" {
		listener = tls.NewListener(listener, tlsConfig)
	} else if offersSTARTTLS {
		server.TLSConfig = tlsConfig
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })

	channel := newMailChannel(scheme + "://" + listener.Addr().String())
	channel.CACertificates = encodeCertificate(certificateSource)
	channel.Username = "wardwire"
	channel.Secret = smtpPassword
	must.NoError(t, channel.Validate())
	return channel, inbox
}

func TestSMTP_DeliversOverTLSWithoutFreeText(t *testing.T) {
	for _, scheme := range []string{"smtp", "smtps"} {
		channel, inbox := startSMTPServer(t, scheme, true)
		must.NoError(t, NewSender(channel).Send(t.Context(), newGroupMessage()))
		received := <-inbox
		must.Equal(t, received.recipients, channel.ToAddresses)
		message := must.Get(mail.ReadMessage(strings.NewReader(received.text)))
		must.Equal(t, message.Header.Get("Message-Id"), "<m1@wardwire.invalid>")
		must.Equal(t, message.Header.Get("Bcc"), "")
		subject := must.Get(new(mime.WordDecoder).DecodeHeader(message.Header.Get("Subject")))
		body := string(must.Get(io.ReadAll(quotedprintable.NewReader(message.Body))))
		if !received.isEncrypted || !received.isAuthenticated || !strings.HasSuffix(subject, "bed 7: SpO2 low (82)") ||
			!strings.Contains(body, "bed 8: Device alarm") || strings.Contains(subject+body, patientName) {
			t.Errorf("%s: the server received %+v", scheme, received)
		}
	}
}

func TestSMTP_RequiresSTARTTLSUnlessLoopbackHasNoCA(t *testing.T) {
	channel, inbox := startSMTPServer(t, "smtp", false)
	must.ErrorContains(t, NewSender(channel).Send(t.Context(), newGroupMessage()), "STARTTLS")
	must.Equal(t, len(inbox), 0)
	must.NoError(t, NewSender(newMailChannel(channel.URL)).Send(t.Context(), newGroupMessage()))
	must.Equal(t, len(inbox), 1)
}

func TestSMTP_KeepsWrongPasswordOutOfError(t *testing.T) {
	channel, _ := startSMTPServer(t, "smtp", true)
	channel.Secret = "hidden-secret"
	if err := NewSender(channel).Send(t.Context(), newGroupMessage()); err == nil || strings.Contains(err.Error(), channel.Secret) {
		t.Errorf("got %v", err)
	}
}

func TestSMTP_ReturnsWhenContextEndsWhileServerIsSilent(t *testing.T) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		if conn, err := listener.Accept(); err == nil {
			cancel()
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	}()
	must.ErrorIs(t, NewSender(newMailChannel("smtp://"+listener.Addr().String())).Send(ctx, newGroupMessage()), context.Canceled)
}
