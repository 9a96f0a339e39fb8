package channels

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/wneessen/go-mail"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/platform/loopback"
)

// An smtpSender sends each message as one mail, on a connection of its own.
type smtpSender struct{ channel notifications.Channel }

// Send implements notifications.Sender.
func (s smtpSender) Send(ctx context.Context, m notifications.Message) error {
	subject, body := formatText(m)
	message := mail.NewMsg()
	if err := errors.Join(message.From(s.channel.FromAddress), message.To(s.channel.ToAddresses...)); err != nil {
		return fmt.Errorf("address the mail: %w", err)
	}
	message.Subject(subject)
	message.SetMessageIDWithValue(m.ID + "@wardwire.invalid")
	message.SetGenHeader("Auto-Submitted", "auto-generated")
	message.SetBodyString(mail.TypeTextPlain, body)
	if m.Notifications[0].Alert.Priority == alerts.PriorityHigh {
		message.SetImportance(mail.ImportanceUrgent)
	}

	ctx, closeConnection := context.WithCancel(ctx)
	defer closeConnection()
	client, err := mail.NewClient(s.channel.ParseURL().Hostname(), s.buildClientOptions(ctx)...)
	if err != nil {
		return fmt.Errorf("configure the mail client: %w", err)
	}
	if err := client.DialAndSendWithContext(ctx, message); err != nil && !message.IsDelivered() {
		return errors.Join(ctx.Err(), err)
	}
	return nil
}

// buildClientOptions returns the options of a client whose connection closes when ctx ends, since
// go-mail observes a context only while it dials. An smtp URL requires STARTTLS, except for a
// loopback host with no CA.
func (s smtpSender) buildClientOptions(ctx context.Context) []mail.Option {
	address := s.channel.ParseURL()
	dial := (&net.Dialer{}).DialContext
	startTLSPolicy := mail.TLSMandatory
	if address.Scheme == "smtps" {
		dial = (&tls.Dialer{Config: s.channel.NewTLSConfig()}).DialContext
		startTLSPolicy = mail.NoTLS
	} else if loopback.IsLoopbackHost(address.Hostname()) && s.channel.CACertificates == "" {
		startTLSPolicy = mail.NoTLS
	}
	options := []mail.Option{
		mail.WithTLSPolicy(startTLSPolicy), mail.WithTLSConfig(s.channel.NewTLSConfig()),
		mail.WithDialContextFunc(func(dialCtx context.Context, network, _ string) (net.Conn, error) {
			conn, err := dial(dialCtx, network, address.Host)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		}),
	}
	if s.channel.Username != "" {
		options = append(options, mail.WithOpportunisticSMTPAuth(mail.SMTPAuthPlain, mail.SMTPAuthLogin), mail.WithUsername(s.channel.Username), mail.WithPassword(s.channel.Secret))
	}
	return options
}

// Close implements notifications.Sender.
func (smtpSender) Close() {}
