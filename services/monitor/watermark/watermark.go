// Package watermark tracks how current the monitor's input is, and the period in which the monitor
// queue may have lost readings. It reads no clock and does no I/O.
package watermark

import (
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// MaxHubClockSkew is the furthest that a hub's clock may be behind the monitor's clock. Beyond
	// this limit, the monitor's input is no longer treated as up to date.
	MaxHubClockSkew = 30 * time.Second

	// maxCurrentTickAge is the maximum age at which a tick, a hub's periodic timestamp, still shows
	// that the monitor's input is up to date.
	maxCurrentTickAge = 3 * time.Second
	// maxIdleQueueLatency is the longest that a message takes through a queue with no backlog.
	maxIdleQueueLatency   = time.Second
	minQueueProbeInterval = 800 * time.Millisecond
)

// An InputLagTracker measures how far the monitor is behind its queue, from the hubs' ticks
// (periodic timestamps), and detects lost readings from the bridges' sequence numbers. An old tick
// means either a backlog or a slow hub clock. To distinguish the two, the monitor sends a probe
// through the same queue. An InputLagTracker is not safe for concurrent use.
type InputLagTracker struct {
	latestTickByHubClock           vitals.Time   // the newest tick, by its hub's clock
	tickAgeOnArrival, hubClockSkew time.Duration // the newest tick's age on arrival, and the part due to the hub's clock
	lastQueueProbeRequestedAt      vitals.Time   // when an old tick last triggered a probe

	latestTickByLocalClock vitals.Time // the newest tick, by this process's clock
	lastTickArrivedAt      vitals.Time // when the last tick arrived
	inputCurrentSince      vitals.Time

	// possibleReadingLossSpan is the input gap: the period whose readings the monitor queue may
	// have lost. Its From field is 0 if there is no gap.
	possibleReadingLossSpan vitals.Span
	progressByBridgeID      map[string]bridgeProgress
}

// NewInputLagTracker returns a tracker that starts at now. Until a first tick arrives, the tracker
// reports a backlog for up to maxCurrentTickAge.
func NewInputLagTracker(now vitals.Time) *InputLagTracker {
	return &InputLagTracker{lastTickArrivedAt: now, progressByBridgeID: map[string]bridgeProgress{}}
}

// RecordHubTick records that a hub's tick with the timestamp tickTime arrived at now. If the
// monitor's input was not up to date, it also extends the period in which readings may have been
// lost.
func (t *InputLagTracker) RecordHubTick(tickTime, now vitals.Time) {
	tickTime = min(tickTime, now)
	if !t.IsInputUpToDate(now) {
		t.inputCurrentSince = now
		t.possibleReadingLossSpan = vitals.Span{From: t.GetEvaluationWatermark(), To: max(t.possibleReadingLossSpan.To, t.latestTickByHubClock, tickTime)}
	}
	if tickTime >= t.latestTickByHubClock {
		t.latestTickByHubClock = tickTime
		t.tickAgeOnArrival = now.Sub(tickTime)
		t.hubClockSkew = min(t.hubClockSkew, t.tickAgeOnArrival)
	}
	t.latestTickByLocalClock = max(t.latestTickByLocalClock, t.latestTickByHubClock.Add(t.hubClockSkew))
	t.lastTickArrivedAt = now
}

// GetLatestHubTickTime returns the timestamp of the newest tick received from any hub, uncorrected
// for that hub's clock skew.
func (t *InputLagTracker) GetLatestHubTickTime() vitals.Time { return t.latestTickByHubClock }

// GetInputCatchUpTime returns the time at which the monitor's input last became up to date after a
// delay.
func (t *InputLagTracker) GetInputCatchUpTime() vitals.Time { return t.inputCurrentSince }

// IsInputUpToDate reports whether the monitor has read every queue message that was sent more than
// maxCurrentTickAge before now.
func (t *InputLagTracker) IsInputUpToDate(now vitals.Time) bool {
	return now <= t.latestTickByLocalClock.Add(maxCurrentTickAge)
}

// IsConsumingBacklog reports whether the monitor is reading a backlog at now: hub ticks are still
// arriving, but are older than maxCurrentTickAge.
func (t *InputLagTracker) IsConsumingBacklog(now vitals.Time) bool {
	return !t.IsInputUpToDate(now) && now <= t.lastTickArrivedAt.Add(maxCurrentTickAge)
}

// ShouldSendQueueLatencyProbe reports whether the monitor should measure its queue's latency,
// because the newest tick arrived later than the known hub clock skew explains. It returns true at
// most once per minQueueProbeInterval.
func (t *InputLagTracker) ShouldSendQueueLatencyProbe(now vitals.Time) bool {
	if t.tickAgeOnArrival-t.hubClockSkew <= maxIdleQueueLatency || now < t.lastQueueProbeRequestedAt.Add(minQueueProbeInterval) {
		return false
	}
	t.lastQueueProbeRequestedAt = now
	return true
}

// RecordQueueProbeArrival records that a latency probe published at sentAt arrived at now. A prompt
// arrival shows that the queue has no backlog, so the newest tick's age is then recorded as hub
// clock skew.
func (t *InputLagTracker) RecordQueueProbeArrival(sentAt, now vitals.Time) {
	if now.Sub(sentAt).Abs() <= maxIdleQueueLatency && t.tickAgeOnArrival <= MaxHubClockSkew && now <= t.lastTickArrivedAt.Add(2*maxIdleQueueLatency) {
		t.hubClockSkew = t.tickAgeOnArrival
	}
}

// ApplyClockStep shifts the tracker's timestamps by step, a jump of the server's clock, so that
// they stay comparable with the current time.
func (t *InputLagTracker) ApplyClockStep(step alerts.ClockStep) {
	step.ShiftTimes(&t.latestTickByHubClock, &t.lastQueueProbeRequestedAt, &t.latestTickByLocalClock, &t.lastTickArrivedAt, &t.inputCurrentSince)
	isBackward := step.Offset() < 0 // a forward shift would exclude readings from a backfill
	if isBackward {
		step.ShiftTimes(&t.possibleReadingLossSpan.From, &t.possibleReadingLossSpan.To)
	}
	for name, b := range t.progressByBridgeID {
		step.ShiftTimes(&b.nextEnvelopeDeadline)
		if isBackward {
			step.ShiftTimes(&b.lastReadingReceivedAt)
		}
		t.progressByBridgeID[name] = b
	}
}
