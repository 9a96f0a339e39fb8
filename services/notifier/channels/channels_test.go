package channels

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"io"
	"mime"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const patientName = "Okafor"

var (
	signingKey    = []byte(strings.Repeat("k", 32))
	webhookSecret = "whsec_" + base64.StdEncoding.EncodeToString(signingKey)
)

// newGroupMessage returns a message of two alerts, in which every free text field has patientName.
func newGroupMessage() notifications.Message {
	breach := alerts.Alert{
		ID: "a", Bed: "7", Priority: alerts.PriorityHigh, Value: new(82.0), Description: alerts.Description{Code: "value_low", Message: "SpO2 low"}, PausedBy: patientName,
		ResponseRecord: alerts.ResponseRecord{AcceptedBy: patientName, Notes: []alerts.Note{{Text: "Mrs " + patientName}}},
	}
	deviceAlarm := alerts.Alert{ID: "b", Bed: "8", Priority: alerts.PriorityHigh, Condition: alerts.DeviceAlarm, Measure: patientName, Description: alerts.Description{Code: patientName, Message: patientName}}
	return notifications.Message{ID: "m1", Notifications: []notifications.Notification{
		{DeliveryID: "d1", WardName: "Réa\r\nBcc: x@example.org", Alert: breach}, {DeliveryID: "d2", WardName: "ICU", Alert: deviceAlarm},
	}}
}

type receivedRequest struct {
	header http.Header
	body   string
}

func encodeCertificate(server *httptest.Server) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

// sendOverHTTPS sends m over channel to a TLS server that answers with status.
func sendOverHTTPS(t *testing.T, channel notifications.Channel, m notifications.Message, status int) (receivedRequest, error) {
	requests := make(chan receivedRequest, 2)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- receivedRequest{r.Header, string(must.Get(io.ReadAll(r.Body)))}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
	}))
	defer server.Close()
	channel.URL = server.URL + "/topic"
	channel.CACertificates = encodeCertificate(server)
	must.NoError(t, channel.Validate())
	sender := NewSender(channel)
	defer sender.Close()
	err := sender.Send(t.Context(), m)
	must.Equal(t, len(requests), 1)
	return <-requests, err
}

func newWebhook(id string) notifications.Channel {
	return notifications.Channel{ID: id, Secret: webhookSecret, ChannelSettings: notifications.ChannelSettings{Type: notifications.ChannelWebhook}}
}

func TestWebhook_SignsEveryAlertOfGroupWithoutFreeText(t *testing.T) {
	request, err := sendOverHTTPS(t, newWebhook("pager"), newGroupMessage(), http.StatusNoContent)
	must.NoError(t, err)
	mac := hmac.New(sha256.New, signingKey)
	mac.Write([]byte("m1." + request.header.Get("webhook-timestamp") + "." + request.body))
	must.Equal(t, request.header.Get("webhook-id"), "m1")
	must.Equal(t, request.header.Get("webhook-signature"), "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))

	type listedAlert struct{ Delivery, Bed, Message string }
	var payload struct {
		Type   string
		Data   listedAlert
		Alerts []listedAlert
	}
	must.NoError(t, json.Unmarshal([]byte(request.body), &payload))
	must.Equal(t, payload.Alerts, []listedAlert{{"d1", "7", "SpO2 low"}, {"d2", "8", "Device alarm"}})
	if payload.Type != "alert.notified" || payload.Data.Bed != "7" || strings.Contains(request.body, patientName) {
		t.Errorf("the body is %s", request.body)
	}
}

func TestWebhook_EscalationKeepsItsReleasedPayload(t *testing.T) {
	m := newGroupMessage()
	m.Notifications[0].Alert.EscalatedAt = 1000
	request, err := sendOverHTTPS(t, newWebhook(notifications.EscalationChannelID), m, http.StatusOK)
	must.NoError(t, err)
	if !strings.HasPrefix(request.body, `{"type":"alert.escalated","timestamp":"1970-01-01T00:00:01Z","data":{"id":"a",`) || strings.Contains(request.body, `"alerts"`) {
		t.Errorf("the body is %s", request.body)
	}
}

func TestWebhook_FailsOnRedirectAndKeepsURLOutOfError(t *testing.T) {
	for _, status := range []int{http.StatusFound, http.StatusInternalServerError} {
		_, err := sendOverHTTPS(t, newWebhook("pager"), newGroupMessage(), status)
		must.ErrorContains(t, err, "the server answered")
	}
	server := httptest.NewServer(nil)
	server.Close()
	channel := newWebhook("pager")
	channel.URL = server.URL + "/hidden-token"
	if err := NewSender(channel).Send(t.Context(), newGroupMessage()); err == nil || strings.Contains(err.Error(), "hidden-token") {
		t.Errorf("with no server: %v", err)
	}
}

func TestWebhook_RetryAfterTimeoutUsesNewConnection(t *testing.T) {
	ctx, expireAttempt := context.WithCancel(t.Context())
	clientAddresses := make(chan string, 2)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		clientAddresses <- r.RemoteAddr
		if ctx.Err() == nil {
			_, _ = io.Copy(io.Discard, r.Body) // the server detects a closed connection only after the body
			expireAttempt()
			<-r.Context().Done()
		}
	}))
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	defer server.Close()
	channel := newWebhook("pager")
	channel.URL = server.URL
	channel.CACertificates = encodeCertificate(server)
	sender := NewSender(channel)
	defer sender.Close()
	must.ErrorIs(t, sender.Send(ctx, newGroupMessage()), context.Canceled)
	must.NoError(t, sender.Send(t.Context(), newGroupMessage()))
	if first, second := <-clientAddresses, <-clientAddresses; first == second {
		t.Errorf("both attempts came from %s", first)
	}
}

func TestNtfy_SendsPriorityTitleAndTokenWithinSizeLimit(t *testing.T) {
	channel := notifications.Channel{ID: "phones", Secret: "tk_1", ChannelSettings: notifications.ChannelSettings{Type: notifications.ChannelNtfy}}
	request, err := sendOverHTTPS(t, channel, newGroupMessage(), http.StatusOK)
	must.NoError(t, err)
	must.Equal(t, must.Get(new(mime.WordDecoder).DecodeHeader(request.header.Get("X-Title"))), "2 alerts, most urgent first. HIGH: Réa  Bcc: x@example.org, bed 7: SpO2 low (82)")
	must.Equal(t, request.header.Get("X-Priority"), "5")
	must.Equal(t, request.header.Get("Authorization"), "Bearer tk_1")
	if !strings.Contains(request.body, "HIGH: ICU, bed 8: Device alarm") || strings.Contains(request.body, patientName) {
		t.Errorf("the body is %s", request.body)
	}

	long := strings.Repeat("x", 300)
	longest := notifications.Notification{WardName: long, Alert: alerts.Alert{Priority: alerts.PriorityMedium, Bed: long, Description: alerts.Description{Message: long}}}
	if _, body := formatText(notifications.Message{ID: long[:20], Notifications: slices.Repeat([]notifications.Notification{longest}, 25)}); len(body) > 4096 {
		t.Errorf("the largest group has %d bytes, which ntfy would turn into an attachment", len(body))
	}
}
