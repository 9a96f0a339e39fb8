package inbound

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/bridge/payload"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// decodeOnlyReplayer is a fake Replayer that implements only DecodeReject. It decodes a payload as
// the bridge does for a device with no profile.
type decodeOnlyReplayer struct{ rejects.Replayer }

func (decodeOnlyReplayer) DecodeReject(r vitals.Reject, _ *profile.Profile, _ time.Duration) rejects.DecodeResult {
	return rejects.DecodeResult{Readings: payload.DecodeRejectedMessage(r, payload.DecodeOptions{}).Readings}
}

func TestGroupByDevice_BuildsAmendments(t *testing.T) {
	u := newADTFixture(t)
	u.Replayer = decodeOnlyReplayer{}
	for _, c := range []struct {
		rows     []testOBXRow
		expected string
	}{
		{[]testOBXRow{{code: "8310-5", value: "39.8", status: "F"}}, ""},
		{[]testOBXRow{{code: "8310-5", value: "104", unit: "[degF]", status: "W"}}, "withdraw temperature=40"},
		{[]testOBXRow{{code: "8310-5", status: "D"}}, "withdraw temperature"},
		{[]testOBXRow{{code: "8310-5", value: "39.8", status: "F"}, {code: "8310-5", value: "36.8", status: "C"}}, "correct temperature=36.8"},
		{[]testOBXRow{{code: "8310-5", value: "39.8", status: "W"}, {code: "8310-5", value: "36.8", status: "F"}}, "withdraw temperature=39.8"},
		{[]testOBXRow{{code: "85354-9", status: "D"}}, "withdraw diastolic; withdraw mean_pressure; withdraw systolic"},
		{[]testOBXRow{{code: "85354-9", value: "120/80", status: "C"}}, "correct diastolic=80; correct systolic=120"},
		{[]testOBXRow{{code: "150033", value: "90", status: "W"}}, "withdraw arterial_systolic=90"},
		{[]testOBXRow{{code: "8310-5", value: "39.8", status: "W", time: "200001011200"}}, "parked"},
		{[]testOBXRow{{code: "8310-5", value: "39.8", status: "W", time: " "}}, "withdraw temperature=39.8; parked"},
	} {
		message := testORUHeader
		for _, row := range c.rows {
			row.valueType, row.device, row.time = "NM", "m1", cmp.Or(row.time, "202601011130")
			message += row.String()
		}
		r := parseTestORU(message)
		a := &inboundMessage{parsed: must.Get(er7.Parse([]byte(message)))}
		a.ReceivedOrQueuedAt = vitals.FromTime(time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC))
		var parts []string
		for _, device := range u.groupByDevice(a, r) {
			for _, amendment := range device.amendments {
				change := amendment.Changes[0]
				text := map[bool]string{false: "correct ", true: "withdraw "}[change.IsWithdrawal] + amendment.Measure
				if change.StatedValue != nil {
					text += fmt.Sprint("=", *change.StatedValue)
				}
				parts = append(parts, text)
			}
		}
		slices.Sort(parts)
		if len(r.parkReasons) > 0 {
			parts = append(parts, "parked")
		}
		if actual := strings.Join(parts, "; "); actual != c.expected {
			t.Errorf("%v gives %q, expected %q", c.rows, actual, c.expected)
		}
	}
}
