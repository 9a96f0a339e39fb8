package notifications

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var (
	validSigningSecret = strings.Repeat("A", 44)
	staffNames         = map[string]string{"ann": "Ann", "bob": "Bob"}
)

func assertErrorCode(t *testing.T, err error, expected string) {
	t.Helper()
	if userError, _ := errors.AsType[*apperr.Error](err); userError == nil || userError.Code != expected {
		t.Errorf("got %v, expected the code %s", err, expected)
	}
}

func newChannel(channelType ChannelType, url, secret string) Channel {
	return Channel{ID: "pager", ChannelSettings: ChannelSettings{Type: channelType, URL: url}, Secret: secret}
}

func TestChannelValidate_RefusesUnsafeOrIncompleteSettings(t *testing.T) {
	badRecipient := newChannel(ChannelSMTP, "smtp://mail.invalid:587", "")
	badRecipient.FromAddress = "hub@example.org"
	badRecipient.ToAddresses = []string{"a@example.org\r\nBcc: b@example.org"}
	for expected, channel := range map[string]Channel{
		"insecure_channel_url":    newChannel(ChannelWebhook, "http://pager.invalid/", validSigningSecret),
		"invalid_channel_url":     newChannel(ChannelNtfy, "https://user:password@ntfy.invalid/icu", ""),
		"invalid_webhook_secret":  newChannel(ChannelWebhook, "https://pager.invalid/", "c2hvcnQ="),
		"invalid_channel_secret":  newChannel(ChannelNtfy, "https://ntfy.invalid/icu", "tk\n"),
		"ntfy_topic_required":     newChannel(ChannelNtfy, "https://ntfy.invalid/", ""),
		"invalid_smtp_url":        newChannel(ChannelSMTP, "smtp://mail.invalid", ""),
		"mail_addresses_required": newChannel(ChannelSMTP, "smtp://mail.invalid:587", ""),
		"invalid_mail_address":    badRecipient,
		"invalid_mllp_url":        newChannel(ChannelHL7, "https://middleware.invalid:1", ""),
		"mllp_unencrypted":        newChannel(ChannelHL7, "mllp://middleware.invalid:2575", ""),
	} {
		assertErrorCode(t, channel.Validate(), expected)
	}
}

func TestSetChannel_KeepsSecretOnlyForSameAddress(t *testing.T) {
	s := NewService(storetest.OpenSQLite(t))
	original := must.Get(s.SetChannel(t.Context(), newChannel(ChannelWebhook, "https://pager.invalid/?token=1", validSigningSecret)))
	must.Equal(t, original.GetRedactedSettings().URL, "https://pager.invalid/?redacted")
	must.Equal(t, must.Get(s.SetChannel(t.Context(), Channel{ID: "pager", ChannelSettings: original.GetRedactedSettings()})), original)
	_, err := s.SetChannel(t.Context(), newChannel(ChannelWebhook, "https://other.invalid/", ""))
	assertErrorCode(t, err, "invalid_webhook_secret")
	_, err = s.SetChannel(t.Context(), newChannel(ChannelWebhook, "https://other.invalid/?redacted", validSigningSecret))
	assertErrorCode(t, err, "channel_url_redacted")
}

func TestSetPolicy_ChecksTargetsAndProtectsItsChannels(t *testing.T) {
	s := NewService(storetest.OpenSQLite(t))
	setHighChain := func(target Target) (Policy, error) {
		return s.SetPolicy(t.Context(), "icu", Policy{High: []Step{{60, []Target{target}}, {0, []Target{"assigned"}}}, Medium: []Step{}}, staffNames)
	}
	for target, expected := range map[Target]string{"nurse": "unknown_notification_target", "user:eve": "user_not_ward_staff", "channel:pager": "unknown_channel"} {
		_, err := setHighChain(target)
		assertErrorCode(t, err, expected)
	}
	must.Get(s.SetChannel(t.Context(), newChannel(ChannelNtfy, "https://ntfy.invalid/icu", "")))
	must.Get(setHighChain("channel:pager"))
	expected := Policy{High: []Step{{0, []Target{"assigned"}}, {60, []Target{"channel:pager"}}}, Medium: []Step{}, Low: defaultPolicy.Low}
	must.Equal(t, must.Get(s.GetPolicy(t.Context(), "icu")), expected)
	assertErrorCode(t, s.DeleteChannel(t.Context(), "pager"), "channel_in_use")
	must.Get(setHighChain("user:bob"))
	must.NoError(t, s.DeleteChannel(t.Context(), "pager"))
}

func TestSetAssignments_ChecksShiftAndEndsWithIt(t *testing.T) {
	s := NewService(storetest.OpenSQLite(t))
	now := vitals.Now()
	shiftEnd := now.Add(time.Hour)
	setShift := func(shift Shift, at vitals.Time) (Assignments, error) {
		return s.SetAssignments(t.Context(), "icu", shift, func(bed string) bool { return bed == "1" }, staffNames, at)
	}
	for expected, shift := range map[string]Shift{
		"invalid_shift_end":        {EndsAt: now.Add(25 * time.Hour)},
		"assigned_bed_not_on_ward": {EndsAt: shiftEnd, NurseIDsByBed: map[string]string{"2": "ann"}},
		"user_not_ward_staff":      {EndsAt: shiftEnd, ChargeNurseID: "eve"},
		"buddy_is_same_nurse":      {EndsAt: shiftEnd, BuddyIDsByNurse: map[string]string{"ann": "ann"}},
	} {
		_, err := setShift(shift, now)
		assertErrorCode(t, err, expected)
	}
	shift := Shift{EndsAt: shiftEnd, NurseIDsByBed: map[string]string{"1": "ann"}}
	must.Get(setShift(shift, now))
	must.Get(s.SetBreak(t.Context(), "icu", "ann", true, now))
	must.Equal(t, must.Get(setShift(shift, now)).OnBreakNurseIDs, []string{"ann"})
	must.Equal(t, must.Get(s.GetAssignments(t.Context(), "icu", shiftEnd)), Assignments{WardID: "icu", Shift: Shift{EndsAt: shiftEnd}})
	shift.EndsAt = shiftEnd.Add(time.Hour)
	must.Equal(t, len(must.Get(setShift(shift, shiftEnd)).OnBreakNurseIDs), 0)
}
