package alertreport_test

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/alertreport"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestSender_ReportsRefusalAndReconnectsAndEscapesDeviceText(t *testing.T) {
	const deviceText = "Asystole|\rOBX^1"
	receiver := sitetest.NewHL7Receiver(t)
	proxy := testenv.NewProxy(t, receiver.Address)
	sender := alertreport.NewSender(alertreport.Config{
		Site:        hl7.Site{TimeZone: time.UTC},
		Channel:     notifications.Channel{ChannelSettings: notifications.ChannelSettings{URL: "mllp://" + proxy.Addr()}},
		FindPatient: func(context.Context, string) ward.Patient { return ward.Patient{} },
	})
	defer sender.Close()
	alarm := alerts.Alert{ID: "a", Condition: alerts.DeviceAlarm, Priority: alerts.PriorityHigh, Description: alerts.Description{Code: "asystole", Message: deviceText}}
	message := notifications.Message{ID: "m1", Notifications: []notifications.Notification{{Event: notifications.EventRaised, Alert: alarm}}}

	receiver.SetAckCode("AR")
	must.ErrorContains(t, sender.Send(t.Context(), message), "the receiver answered AR")
	receiver.SetAckCode("AA")
	proxy.CloseConnections()
	must.NoError(t, sender.Send(t.Context(), message))
	eventRow := receiver.AcceptedMessages()[0].FindSegment("OBX")
	must.Equal(t, eventRow.Field(3).String(), "199684")
	must.Equal(t, eventRow.Field(5).String(), deviceText)

	proxy.StartBlackHole()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	must.ErrorIs(t, sender.Send(ctx, message), context.DeadlineExceeded)
}

func TestSender_MLLPSVerifiesReceiverAndOffersClientCertificate(t *testing.T) {
	certificateSource := httptest.NewTLSServer(nil)
	certificateSource.Close()
	keyPair := certificateSource.TLS.Certificates[0]
	receiver := sitetest.ServeHL7Receiver(t, must.Get(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{keyPair}, ClientAuth: tls.RequireAnyClientCert})))
	config := alertreport.Config{
		Site:        hl7.Site{TimeZone: time.UTC},
		Channel:     notifications.Channel{ChannelSettings: notifications.ChannelSettings{URL: "mllps://" + receiver.Address}},
		FindPatient: func(context.Context, string) ward.Patient { return ward.Patient{} },
	}
	sendMessage := func() error {
		sender := alertreport.NewSender(config)
		defer sender.Close()
		return sender.Send(t.Context(), notifications.Message{ID: "m1", Notifications: []notifications.Notification{{Event: notifications.EventRaised}}})
	}

	must.ErrorContains(t, sendMessage(), "failed to verify certificate")
	config.Channel.CACertificates = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: keyPair.Certificate[0]}))
	if sendMessage() == nil {
		t.Error("the message was sent without the client certificate that the receiver requires")
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &keyPair, nil }
	must.NoError(t, sendMessage())
	must.Equal(t, len(receiver.AcceptedMessages()), 1)
}
