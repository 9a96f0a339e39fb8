// Package hubapi reports whether a device is connected and sending, and if not, why. Nothing is
// stored: each hub tracks in memory what it has observed since it started, and the API queries all
// hubs.
package hubapi

import (
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/platform/rpc"
	"github.com/wardwire/wardwire/internal/vitals"
)

// DeviceStatus is a device's connection and message activity, as observed by the hubs. It contains
// no measured values.
type DeviceStatus struct {
	ConnectionCount      int         `json:"connections" doc:"Open MQTT connections. A device that posts over HTTPS, or has a gateway, has none."`
	LastRemoteAddress    string      `json:"address,omitempty" doc:"Where it last connected from."`
	ConnectedAt          vitals.Time `json:"connected,omitzero" doc:"When it last connected."`
	DisconnectedAt       vitals.Time `json:"disconnected,omitzero" doc:"When a connection last ended."`
	ConnectionRejectedAt vitals.Time `json:"turned_away,omitzero" doc:"When it was last refused or cut off."`
	RejectionReason      string      `json:"reason,omitempty" doc:"Why."`

	LastMessageAt         vitals.Time `json:"last_seen,omitzero" doc:"When a message last arrived, good or bad."`
	LastMessageRejectedAt vitals.Time `json:"last_refused,omitzero" doc:"When a message was last refused."`
	HasFreshValue         bool        `json:"fresh" doc:"Some value that is not doubtful is within three of its intervals, or an hour for a spot check."`
	DoubtfulMeasures      []string    `json:"doubtful,omitempty" doc:"The measures whose latest value is doubtful, and would otherwise be fresh."`
	ClockOffsetMillis     *int64      `json:"clock_offset_ms,omitempty" doc:"The newest time in its last dated message, less the arrival. It is negative for a slow clock, and during a backlog."`

	BatteryPercent    *float64    `json:"battery,omitempty" doc:"Its battery's charge in percent, if it reports one."`
	BatteryReportedAt vitals.Time `json:"battery_time,omitzero" doc:"When it reported that charge."`
}

// merge combines s and other, which are two hubs' statuses of the same device. Connection counts
// are added, and each time and its related fields come from the status in which that time is later.
func (s DeviceStatus) merge(other DeviceStatus) DeviceStatus {
	s.ConnectionCount += other.ConnectionCount
	s.DisconnectedAt, s.LastMessageRejectedAt = max(s.DisconnectedAt, other.DisconnectedAt), max(s.LastMessageRejectedAt, other.LastMessageRejectedAt)
	s.HasFreshValue = s.HasFreshValue || other.HasFreshValue
	if other.ConnectedAt > s.ConnectedAt {
		s.ConnectedAt = other.ConnectedAt
		s.LastRemoteAddress = other.LastRemoteAddress
	}
	if other.ConnectionRejectedAt > s.ConnectionRejectedAt {
		s.ConnectionRejectedAt = other.ConnectionRejectedAt
		s.RejectionReason = other.RejectionReason
	}
	if other.BatteryReportedAt > s.BatteryReportedAt {
		s.BatteryPercent = other.BatteryPercent
		s.BatteryReportedAt = other.BatteryReportedAt
	}
	if other.LastMessageAt > s.LastMessageAt {
		s.LastMessageAt = other.LastMessageAt
		s.ClockOffsetMillis = other.ClockOffsetMillis
		s.DoubtfulMeasures = other.DoubtfulMeasures
	}
	return s
}

// DeviceActivityLevel classifies a device as offline, connected or sending fresh data. The values
// are ordered from least to most active.
type DeviceActivityLevel int

// These are the activity levels of a device, from least to most active.
const (
	Offline   DeviceActivityLevel = iota
	Connected                     // connected, but with no fresh data
	Sending
)

// GetActivityLevel classifies s as Offline, Connected or Sending.
func (s DeviceStatus) GetActivityLevel() DeviceActivityLevel {
	switch {
	case s.HasFreshValue:
		return Sending
	case s.ConnectionCount > 0, len(s.DoubtfulMeasures) > 0:
		return Connected
	}
	return Offline
}

// newHubRPCMethod returns the RPC method of the hub whose announced name is name.
func newHubRPCMethod(name string) rpc.Method[hubRequest, hubResponse] {
	return rpc.Method[hubRequest, hubResponse]{Name: name, Timeout: rpcTimeout}
}

// hubRequest is an RPC request from the API to one hub.
type hubRequest struct {
	StatusDeviceIDs         []string `json:"devices,omitempty"`  // ids whose DeviceStatus is requested
	ShouldListActiveDevices bool     `json:"roll,omitempty"`     // requests every device that is not Offline
	ShouldSyncCache         bool     `json:"catch_up,omitempty"` // the hub must first apply every committed change

	Revocation *fleet.Revocation `json:"revoked,omitempty"` // the hub must enforce this, even without the store
}

type hubResponse struct {
	StatusesByDeviceID map[string]DeviceStatus          `json:"statuses,omitempty"`
	DevicesByActivity  map[DeviceActivityLevel][]string `json:"roll,omitempty"`
	RevocationApplied  bool                             `json:"revoked,omitempty"` // the hub is enforcing the requested revocation
}
