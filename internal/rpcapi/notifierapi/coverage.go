// Package notifierapi is the protocol between the active notifier and the other roles: the calls
// that it serves, and the status that it broadcasts. None of it accesses the store.
package notifierapi

import (
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

// CoverageEventName is the name of the server-sent event whose data is a Coverage.
const CoverageEventName = "coverage"

// Coverage says who has each bed of a ward, who can be reached, and who is being called.
type Coverage struct {
	ShiftEndsAt   vitals.Time       `json:"until,omitzero" doc:"When the shift ends, or ended. Absent if the ward has no assignments."`
	NurseIDsByBed map[string]string `json:"beds,omitempty" doc:"The user id of each bed's nurse."`
	ChargeNurseID string            `json:"charge,omitempty"`
	NursesByID    map[string]Nurse  `json:"nurses" doc:"Everyone on the shift, by user id."`

	PhoneNotifications []PhoneNotification `json:"calls" doc:"The unanswered alerts that have been sent to a user's phone."`
	FailingChannelIDs  []string            `json:"failing_channels" doc:"Those that this ward's alerts use."`
	UnattendedWards    []UnattendedWard    `json:"unattended_wards" doc:"The site's wards whose alerts are reaching no one, most urgent first, up to 100."`
}

// A Nurse is the state of one person on a shift.
type Nurse struct {
	Name               string `json:"name"`
	IsPhoneLive        bool   `json:"live" doc:"Their phone shows My patients, is live, and can sound."`
	IsOnBreak          bool   `json:"on_break,omitempty"`
	ResponsibleNurseID string `json:"responsible,omitempty" doc:"Who gets their alerts: they, or their buddy during a break. Absent if no one does."`
}

// A PhoneNotification asks the phone of one user to sound for one alert.
type PhoneNotification struct {
	DeliveryID string `json:"delivery"`
	AlertID    string `json:"alert"`
	UserID     string `json:"user"`
}

// An UnattendedWard has unanswered high or medium alerts that no board shows, no phone sounds, and
// no channel has taken.
type UnattendedWard struct {
	WardID     string `json:"ward" doc:"Empty for devices that have no ward."`
	WardName   string `json:"name"`
	HasHigh    bool   `json:"high" doc:"One of the alerts is high."`
	AlertCount int    `json:"alerts"`
}

// Status is the health of the site's notifications. The active notifier broadcasts it every second.
type Status struct {
	FailingChannels      []FailingChannel `json:"failing_channels"`
	UnattendedWards      []UnattendedWard `json:"unattended_wards"`
	HasEscalationWebhook bool             `json:"escalate_url" doc:"The active notifier was given --escalate-url."`
}

// A FailingChannel is a channel that is not delivering.
type FailingChannel struct {
	ChannelID       string   `json:"channel"`
	ErrorMessage    string   `json:"error,omitempty" doc:"Shown only to an admin."`
	WardIDs         []string `json:"wards,omitempty" doc:"The wards whose chains use it."`
	AffectsAllWards bool     `json:"all_wards,omitempty"`
}

// ListFailingChannelIDs returns the failing channels that the alerts of wardID use.
func (s Status) ListFailingChannelIDs(wardID string) []string {
	ids := []string{}
	for _, channel := range s.FailingChannels {
		if channel.AffectsAllWards || slices.Contains(channel.WardIDs, wardID) {
			ids = append(ids, channel.ChannelID)
		}
	}
	return ids
}
