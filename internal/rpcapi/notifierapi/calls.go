package notifierapi

import (
	"time"

	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/platform/rpc"
)

const (
	callTimeout        = 3 * time.Second
	channelTestTimeout = 20 * time.Second
)

// The methods that the active notifier serves. Every call is safe to repeat.
var (
	// ReportPresence records a Presence, and returns the coverage of its ward.
	ReportPresence = rpc.Method[Presence, Coverage]{Name: "notifier-presence", Timeout: callTimeout}
	// PassOnAlert starts the next step of an alert's chain in place of one user.
	PassOnAlert = rpc.Method[PassOnRequest, struct{}]{Name: "notifier-pass-on", Timeout: callTimeout}
	// ListDeliveries takes an alert's id, and returns what the notifier holds of it.
	ListDeliveries = rpc.Method[string, AlertDeliveries]{Name: "notifier-deliveries", Timeout: callTimeout}
	// GetStatus returns the site's Status.
	GetStatus = rpc.Method[struct{}, Status]{Name: "notifier-status", Timeout: callTimeout}
	// TestChannel takes a channel's id, and sends one test message over it.
	TestChannel = rpc.Method[string, ChannelTestResult]{Name: "notifier-test", Timeout: channelTestTimeout}
)

// A Presence is a live screen's periodic report. One that sets only WardID only subscribes to
// changes of the coverage.
type Presence struct {
	WardID  string `json:"ward"`
	IsBoard bool   `json:"board,omitempty"`
	// PhoneUserID is the user whose phone reports, and ReceivedDeliveryIDs holds the
	// PhoneNotification.DeliveryID of each alert that the phone shows.
	PhoneUserID         string   `json:"user,omitempty"`
	ReceivedDeliveryIDs []string `json:"received,omitempty"`
}

// A PassOnRequest says that UserID cannot attend to the alert AlertID.
type PassOnRequest struct {
	AlertID string `json:"alert"`
	UserID  string `json:"user"`
}

// AlertDeliveries holds the recent deliveries of an alert, some of which may not be stored yet.
type AlertDeliveries struct {
	IsKnown    bool                     `json:"known"`
	WardID     string                   `json:"ward"`
	PatientID  string                   `json:"patient"`
	Deliveries []notifications.Delivery `json:"deliveries"`
}

// A ChannelTestResult is the outcome of a test message.
type ChannelTestResult struct {
	State        notifications.DeliveryState `json:"state" enum:"delivered,failed"`
	ErrorMessage string                      `json:"error,omitempty"`
}
