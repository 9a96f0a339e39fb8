package inbound

import (
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestParkIfUnmatched_ParksAmendmentOfUnknownSensor(t *testing.T) {
	const twoSensors, twoProbes = "|97|F |70|F", "1|97|F 2|70|F" // only probes have an OBX-4
	for _, c := range []struct {
		messages []string // each holds rows of the form OBX-4|OBX-5|OBX-11
		isParked bool     // of the last message
	}{
		{[]string{twoSensors, "|96|C"}, true},
		{[]string{twoSensors, "||W"}, true},
		{[]string{twoSensors, "|70|W"}, false},
		{[]string{twoProbes, "1|96|C 2|70|F"}, false},
		{[]string{twoProbes, "2|95|C"}, false},
		{[]string{twoProbes, "1||W"}, false},
		{[]string{"1|97|F", "2|70|F", "1|96|C"}, true},
		{[]string{twoProbes, "2|70|W"}, false},
		{[]string{"1|70|F", "1|96|C", "1|95|C"}, false},
	} {
		u, ctx := newADTFixture(t), t.Context()
		u.Replayer = decodeOnlyReplayer{}
		db := storetest.OpenSQLite(t)
		readings := history.New(db)
		probeChannels := &probeChannelRegistry{}
		var a *inboundMessage
		var problems []string
		for index, rows := range c.messages {
			text := testORUHeader
			for row := range strings.FieldsSeq(rows) {
				f := strings.Split(row, "|")
				text += "OBX||NM|150456|" + f[0] + "|" + f[1] + "||||||" + f[2] + "|||202601011130||||m1\r"
			}
			a = &inboundMessage{parsed: must.Get(er7.Parse([]byte(text)))}
			a.ReceivedOrQueuedAt = vitals.FromTime(time.Date(2026, 1, 1, 12, index, 0, 0, time.UTC))
			r := parseTestORUWithChannels(text, probeChannels)
			results := u.groupByDevice(a, r)[0]
			problems = r.parkReasons
			decoded := u.Replayer.DecodeReject(vitals.Reject{Device: "m1", Payload: results.Payload, ReceivedAt: a.ReceivedOrQueuedAt}, nil, 0)
			must.NoError(t, readings.Append(ctx, decoded.Readings))
			must.NoError(t, amendment.Save(ctx, db, results.amendments))
			must.NoError(t, parkIfAmendmentUnmatched(ctx, readings, &a.Message, results.amendments))
		}
		reason := a.StateReason + strings.Join(problems, "; ")
		if isParked := a.State == hl7log.StateParked || len(problems) > 0; isParked != c.isParked || isParked && !strings.Contains(reason, "several values") {
			t.Errorf("%q: parked is %v (%s), expected %v", c.messages, isParked, reason, c.isParked)
		}
	}
}
