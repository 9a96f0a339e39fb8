package inbound

import (
	"context"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// rejectRecordingBroker is a fake queue.Broker that collects the rejects in each published
// envelope.
type rejectRecordingBroker struct {
	queue.Broker
	rejects []vitals.Reject
}

func (b *rejectRecordingBroker) Publish(_ context.Context, _ queue.Spec, body []byte) error {
	b.rejects = append(b.rejects, must.Get(envelope.Decode(body)).Rejects...)
	return nil
}

func TestProcessADT_RecentVitalSignAlertsAndParksOnce(t *testing.T) {
	u, broker := newADTFixture(t), &rejectRecordingBroker{}
	u.Broker = broker
	u.Replayer = decodeOnlyReplayer{}
	rows := "OBX||NM|8867-4^^LN||190|/min||||||||" + u.formatTimestamp("175") + "\rOBX||NM|59408-5^^LN||70|%||||||||" + u.formatTimestamp("0") + "\r"
	u.messageReplacer = strings.NewReplacer("|v1\r", "|v1\r"+rows)
	u.runADTSteps("A01 a w^^4 v1 0 - parked", "A08 a w^^4 v1 10 - done", "A08 a w^^4 v1 20 - done")

	must.Equal(t, len(broker.rejects), 1)
	reject := broker.rejects[0]
	must.Equal(t, reject.InvalidTimeValues, []vitals.Value{{Measure: vitals.HeartRate, Number: 190}})
	must.NoError(t, u.Cache.Sync(t.Context()))
	link := u.Census.ListDeviceLinks(reject.Device)[0]
	if link.PatientID != u.getPatient("a").ID || !link.Span().Contains(reject.ReceivedAt) || !reject.IsAlertOnly() {
		t.Errorf("%+v is not an alert-only reject within a link of the patient: %+v", reject, link)
	}
}
