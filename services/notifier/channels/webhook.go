package channels

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A webhookSender posts JSON that is signed as the Standard Webhooks specification describes.
type webhookSender struct{ httpEndpoint }

type webhookPayload struct {
	Type      string         `json:"type"`
	Timestamp vitals.Time    `json:"timestamp"`
	Data      alerts.Alert   `json:"data"` // the most urgent alert
	Alerts    []webhookAlert `json:"alerts,omitempty"`
}

type webhookAlert struct {
	DeliveryID string `json:"delivery"`
	alerts.Alert
}

func (s webhookSender) buildPayload(m notifications.Message) webhookPayload {
	first := m.Notifications[0]
	payload := webhookPayload{Type: "alert.notified", Timestamp: first.CreatedAt, Data: removeFreeText(first.Alert)}
	if m.IsTest {
		payload.Type = "channel.test"
	} else if s.channel.ID == notifications.EscalationChannelID {
		return webhookPayload{Type: "alert.escalated", Timestamp: first.Alert.EscalatedAt, Data: payload.Data}
	}
	for _, n := range m.Notifications {
		payload.Alerts = append(payload.Alerts, webhookAlert{n.DeliveryID, removeFreeText(n.Alert)})
	}
	return payload
}

// Send implements notifications.Sender.
func (s webhookSender) Send(ctx context.Context, m notifications.Message) error {
	key, err := s.channel.DecodeSigningKey()
	if err != nil {
		return err
	}
	body, err := json.Marshal(s.buildPayload(m))
	if err != nil {
		return fmt.Errorf("encode the message: %w", err)
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%s.%s", m.ID, timestamp, body)
	return s.postBody(ctx, http.Header{
		"Content-Type":      {"application/json"},
		"Webhook-Id":        {m.ID},
		"Webhook-Timestamp": {timestamp},
		"Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))},
	}, body)
}
