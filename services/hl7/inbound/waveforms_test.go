package inbound

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// A stallingSubmitter records messages, and makes them durable at once unless they are waveforms
// and isStalled is set.
type stallingSubmitter struct {
	isStalled bool
	messages  []ingest.Message
}

func (s *stallingSubmitter) Submit(_ context.Context, m ingest.Message, onDurable func()) (ingest.Receipt, error) {
	s.messages = append(s.messages, m)
	if !m.IsWaveform || !s.isStalled {
		onDurable()
	}
	return ingest.Receipt{}, nil
}

// processTestORU passes a result with body through l, and returns it with its outcome.
func processTestORU(t *testing.T, l *Listener, submitter ingest.Submitter, body string) *inboundMessage {
	l.DeviceAuthorizer = denyOneDeviceAuthorizer("unknown")
	a := &inboundMessage{parsed: must.Get(er7.Parse([]byte(testORUHeader + body))), senderPeer: mllpPeer{submitter: submitter}}
	a.ReceivedOrQueuedAt = vitals.Now()
	must.NoError(t, l.processResults(t.Context(), a, a.submitResults))
	return a
}

func formatWaveformGroup(start time.Time) string {
	return "OBR|1||1|69121|||" + string(er7.FormatTime(start)) + "\rOBX|1|NA|131330|1|1^2" + strings.Repeat("|", 13) + "m1\rOBX|2|NM|68320|1.1|250\r"
}

func TestProcessResults_HoldIsDurableBeforeAnotherPatientsWaveform(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 a w^^1 - 0 - done", "A01 b w^^2 - 0 - done")
	must.NoError(t, u.Cache.Sync(t.Context()))
	for mrn, expected := range map[string][]string{"a": {"waveform"}, "b": {hold.MismatchEntryKind, "held waveform"}} {
		submitter := &stallingSubmitter{}
		a := processTestORU(t, u.Listener, submitter, "PID|1||"+mrn+"\r"+formatWaveformGroup(time.Now().Add(-time.Second)))
		var got []string
		for _, m := range submitter.messages {
			switch {
			case m.IsOnHold:
				got = append(got, "held waveform")
			case m.IsWaveform:
				got = append(got, "waveform")
			default:
				got = append(got, m.StoreEntries[0].Kind)
			}
		}
		must.Equal(t, got, expected)
		must.Equal(t, a.State, hl7log.StateDone)
	}
}

func TestProcessResults_StalledWaveformIsParkedAfterNumbersAreDurable(t *testing.T) {
	u := newADTFixture(t)
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		time.Sleep(time.Until(u.startTime)) // the fake clock starts in 2000
		submitter := &stallingSubmitter{isStalled: true}
		a := processTestORU(t, u.Listener, submitter, formatWaveformGroup(u.startTime)+formatOBX("2", "147842", "61", "m1"))
		must.Equal(t, a.State, hl7log.StateParked)
		must.Equal(t, time.Since(u.startTime), waveformTimeout)
		must.Equal(t, slices.IndexFunc(submitter.messages, func(m ingest.Message) bool { return m.IsWaveform }), 1)
	})
}
