package channels

import (
	"context"
	"mime"
	"net/http"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
)

// ntfyPriorities maps an alert's priority to ntfy's, of which 3 is the default and 5 the highest.
var ntfyPriorities = map[alerts.Priority]string{alerts.PriorityHigh: "5", alerts.PriorityMedium: "4", alerts.PriorityLow: "3"}

// An ntfySender publishes to an ntfy topic. The channel's secret, if any, is an access token.
type ntfySender struct{ httpEndpoint }

// Send implements notifications.Sender.
func (s ntfySender) Send(ctx context.Context, m notifications.Message) error {
	title, body := formatText(m)
	header := http.Header{
		"Content-Type": {"text/plain; charset=utf-8"},
		"X-Title":      {mime.BEncoding.Encode("UTF-8", title)},
		"X-Priority":   {ntfyPriorities[m.Notifications[0].Alert.Priority]},
	}
	if s.channel.Secret != "" {
		header.Set("Authorization", "Bearer "+s.channel.Secret)
	}
	return s.postBody(ctx, header, []byte(body))
}
