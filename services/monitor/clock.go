package monitor

import (
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/state"
)

// A clockSample is one reading of the wall clock and of the monotonic clock.
type clockSample struct {
	wallTime      vitals.Time
	monotonicTime time.Time
}

func (m *Monitor) readClock() clockSample {
	now := time.Now()
	return clockSample{wallTime: m.ToWallTime(now), monotonicTime: now}
}

// readClockAndApplyStep returns the wall time. If the wall clock has been stepped since the last
// call, it first applies the step to the live state, so that every timer follows the monotonic
// clock. The caller holds s.mu.
func (s *leaderSession) readClockAndApplyStep() vitals.Time {
	previous := s.lastClockSample
	s.lastClockSample = s.readClock()
	step := alerts.ClockStep{OldClockTime: previous.wallTime.Add(s.lastClockSample.monotonicTime.Sub(previous.monotonicTime)), NewClockTime: s.lastClockSample.wallTime}
	if step.Offset().Abs() >= state.MinClockStep {
		stored := s.getWriterWatermark()
		step.ShiftTimes(&stored, &s.startedAt)
		s.writerWatermark.Store(int64(min(stored, step.NewClockTime)))
		s.logClockStep(step)
		s.liveState.ApplyClockStep(step)
	}
	return step.NewClockTime
}

func (m *Monitor) logClockStep(step alerts.ClockStep) {
	m.Log.Warn("the server's clock moved", "offset", step.Offset())
}
