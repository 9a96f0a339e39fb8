package rejects

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// A failingReplayer decodes every message as one reading. Its Publish fails after remainingBatches
// calls.
type failingReplayer struct{ remainingBatches, publishedCount int }

func (*failingReplayer) DecodeReject(vitals.Reject, *profile.Profile, time.Duration) DecodeResult {
	return DecodeResult{Readings: make([]vitals.Reading, 1)}
}

func (*failingReplayer) PublishAlarms(context.Context, []devicealarms.Report) error { return nil }

func (p *failingReplayer) Publish(_ context.Context, readings []vitals.Reading, _ []vitals.Reject) error {
	if p.remainingBatches == 0 {
		return errors.New("the queue is down")
	}
	p.remainingBatches--
	p.publishedCount += len(readings)
	return nil
}

func TestReplay_DeletesRejectOnlyAfterPublish(t *testing.T) {
	b, all, replayer := NewStore(storetest.OpenSQLite(t)), newTestRejects("a", maxRejectsPerBatch+10), &failingReplayer{remainingBatches: 1}
	must.NoError(t, b.Add(t.Context(), all))
	replay := ReplayRequest{DeviceID: "a", ArrivalSpan: vitals.AllTime, ShouldKeepUnreplayed: func([]vitals.Reading) (bool, error) { return false, nil }}
	if _, err := b.Replay(t.Context(), replayer, replay); err == nil {
		t.Fatal("the replay succeeded with the queue down")
	}
	assertStoredRejects(t, b, "a", all[maxRejectsPerBatch:], 0)

	replayer.remainingBatches = 1
	report, err := b.Replay(t.Context(), replayer, replay)
	must.NoError(t, err)
	must.Equal(t, []int{report.ReplayedMessageCount, replayer.publishedCount}, []int{10, len(all)})
}

func TestSanitizeReason_OmitsMessageContent(t *testing.T) {
	must.Equal(t, SanitizeReason("Okafor, 72"), []string{UnknownCauseMessage})
	must.Equal(t, SanitizeReason(`entry 2: no known measure among ["Okafor \" is empty"]`), SanitizeReason("no known measure"))
}
