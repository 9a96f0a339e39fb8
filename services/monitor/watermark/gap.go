package watermark

import (
	"cmp"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
)

// GetEvaluationWatermark returns the time before which the monitor has evaluated every reading that
// a hub sent, or 0 if that time is unknown.
func (t *InputLagTracker) GetEvaluationWatermark() vitals.Time {
	return cmp.Or(t.possibleReadingLossSpan.From, t.latestTickByHubClock)
}

// RestoreEvaluationWatermark opens an input gap at savedWatermark, the time up to which the
// previous monitor had evaluated readings, because later readings may have been lost.
func (t *InputLagTracker) RestoreEvaluationWatermark(savedWatermark vitals.Time) {
	t.possibleReadingLossSpan.From = savedWatermark
}

// GetInputGapStart returns the start of the input gap, the period whose readings the monitor queue
// may have lost. It returns now if there is no gap.
func (t *InputLagTracker) GetInputGapStart(now vitals.Time) vitals.Time {
	return cmp.Or(t.possibleReadingLossSpan.From, now)
}

// CloseInputGapIfStored clears the input gap, the period whose readings the monitor queue may have
// lost, once the input is up to date and storedUntil, the writers' watermark, has reached the gap's
// end. If the gap was cleared, it returns true and the span of arrival times that the caller must
// backfill from the store.
func (t *InputLagTracker) CloseInputGapIfStored(storedUntil, now vitals.Time) (vitals.Span, bool) {
	if t.possibleReadingLossSpan.From == 0 || storedUntil < t.possibleReadingLossSpan.To || !t.IsInputUpToDate(now) {
		return vitals.Span{}, false
	}
	from := t.possibleReadingLossSpan.From.Add(-MaxHubClockSkew) // allows for the slowest hub clock
	t.possibleReadingLossSpan = vitals.Span{}
	return vitals.Span{From: from, To: storedUntil + 1}, true
}

// recordInputGap records that the monitor queue may have lost the readings that a hub received
// between gapStart and now.
func (t *InputLagTracker) recordInputGap(gapStart, now vitals.Time) {
	t.possibleReadingLossSpan = vitals.Span{From: min(t.GetEvaluationWatermark(), cmp.Or(gapStart, now)), To: now}
}

// A bridgeProgress records how many readings one bridge has published, and when, so that the
// monitor can detect readings missing from its queue.
type bridgeProgress struct {
	publishedReadingCount int64
	publishedReportCount  int64
	lastReadingReceivedAt vitals.Time // when the bridge received the newest reading consumed
	nextEnvelopeDeadline  vitals.Time // after this time, the bridge is assumed to have stopped
}

// CheckBridgeSequenceForGap updates the reading count of the bridge that published message. It
// records an input gap if message.PreviouslySentReadingCount shows that earlier readings from that bridge
// never arrived, and likewise for device reports.
func (t *InputLagTracker) CheckBridgeSequenceForGap(message envelope.Envelope, now vitals.Time) {
	b, known := t.progressByBridgeID[message.BridgeID]
	if known && (message.PreviouslySentReadingCount > b.publishedReadingCount || message.PreviouslySentReportCount > b.publishedReportCount) {
		t.recordInputGap(b.lastReadingReceivedAt, now)
	}
	b.lastReadingReceivedAt = t.latestTickByHubClock
	if len(message.Readings) > 0 {
		b.lastReadingReceivedAt = message.Readings[len(message.Readings)-1].ReceivedAt
	}
	b.publishedReadingCount = max(b.publishedReadingCount, message.PreviouslySentReadingCount+int64(len(message.Readings)))
	b.publishedReportCount = max(b.publishedReportCount, message.PreviouslySentReportCount+message.CountDeviceReports())
	b.nextEnvelopeDeadline = now.Add(maxCurrentTickAge)
	t.progressByBridgeID[message.BridgeID] = b
}

// RecordGapsForSilentBridges records an input gap for each bridge whose nextEnvelopeDeadline is
// before now, because a bridge that has stopped may have acknowledged readings without forwarding
// them.
func (t *InputLagTracker) RecordGapsForSilentBridges(now vitals.Time) {
	for name, b := range t.progressByBridgeID {
		if now > b.nextEnvelopeDeadline {
			t.recordInputGap(b.lastReadingReceivedAt, now)
			b.nextEnvelopeDeadline = vitals.Forever
			t.progressByBridgeID[name] = b
		} else if now > b.lastReadingReceivedAt.Add(24*time.Hour) && b.nextEnvelopeDeadline == vitals.Forever {
			delete(t.progressByBridgeID, name)
		}
	}
}
