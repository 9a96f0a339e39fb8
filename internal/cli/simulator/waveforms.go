package simulator

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/wfdb"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// maxTraceHistory limits how much of Config.HistoryDuration has traces.
const maxTraceHistory = 5 * time.Minute

// A WaveformSource supplies a bed's waveforms. It is [Traces] or a [*RecordReplay].
type WaveformSource interface {
	sendWaveforms(context.Context, *bedConnection) error
}

// Traces generates an ECG lead, a plethysmogram and respiration that agree with Patient's readings.
type Traces struct {
	Patient Patient
	// HasInvasiveSignals adds a second ECG lead, arterial pressure and CO2.
	HasInvasiveSignals bool
}

func (t Traces) sendWaveforms(ctx context.Context, conn *bedConnection) error {
	traces := basicTraces
	if t.HasInvasiveSignals {
		traces = intensiveCareTraces
	}
	generator := newTraceGenerator(traces, t.Patient.seed)
	measures := slices.Collect(maps.Keys(defaultReportingIntervals))
	start := time.Now().Truncate(time.Millisecond)
	// The speed changes how fast the numbers evolve. A trace stays in real time.
	for offset := -min(conn.cfg.HistoryDuration, maxTraceHistory).Truncate(time.Second); ; offset += time.Second {
		if err := retry.Sleep(ctx, time.Until(start.Add(offset+time.Second))); err != nil {
			return err
		}
		elapsed := offset
		if offset > 0 {
			elapsed = time.Duration(float64(offset) * conn.cfg.SpeedMultiplier)
		}
		reading := t.Patient.generateReading(start.Add(offset), elapsed, measures)
		if err := conn.sendWaveforms(ctx, generator.generateSecond(reading.Time, reading.Values, t.Patient.hasArrhythmia(elapsed))); err != nil {
			return err
		}
	}
}

// A RecordReplay sends the samples of a WFDB record.
type RecordReplay struct {
	// IsRealTime plays the record at its own pace. Otherwise it is sent at once, and ends now.
	IsRealTime bool

	record   *wfdb.Record
	duration time.Duration
}

// OpenRecordReplay reads the whole record whose header is at headerPath, so that an invalid one is
// reported before anything is sent.
func OpenRecordReplay(headerPath string) (*RecordReplay, error) {
	record, err := wfdb.OpenFile(headerPath)
	if err != nil {
		return nil, err
	}
	var end waveform.Time
	for window, err := range record.IterateWindows(0, time.Minute) {
		if err != nil {
			return nil, err
		}
		for _, segment := range window {
			if err := segment.Signal.Validate(); err != nil {
				return nil, err
			}
			end = max(end, segment.GetEnd())
		}
	}
	if end == 0 {
		return nil, errors.New("the record has no samples")
	}
	return &RecordReplay{record: record, duration: time.Duration(end) * time.Microsecond}, nil
}

// GetDuration returns the time from the record's start to the end of its last sample.
func (r *RecordReplay) GetDuration() time.Duration { return r.duration }

func (r *RecordReplay) sendWaveforms(ctx context.Context, conn *bedConnection) error {
	start, windowDuration := time.Now().Add(-r.duration), 10*time.Second
	if r.IsRealTime {
		start = time.Now()
		windowDuration = time.Second
	}
	for window, err := range r.record.IterateWindows(waveform.FromTime(start.Truncate(time.Millisecond)), windowDuration) {
		if err != nil {
			return err
		}
		var waveforms []device.Waveform
		for _, s := range window {
			waveforms = append(waveforms, device.Waveform{Name: s.Name, Time: s.Start.ToTime(), Rate: s.Rate, Unit: s.Unit, Scale: s.Scale, Offset: s.Offset, Samples: s.Samples})
		}
		if err := retry.Sleep(ctx, time.Until(window[0].GetEnd().ToTime())); err != nil {
			return err
		}
		if err := conn.sendWaveforms(ctx, waveforms); err != nil {
			return err
		}
	}
	return nil
}

// sendWaveforms queues waveforms for the hub, and blocks while their outbox is full. While the bed is
// offline, it buffers them for the first call after it reconnects.
func (conn *bedConnection) sendWaveforms(ctx context.Context, waveforms []device.Waveform) error {
	conn.clientMu.Lock()
	defer conn.clientMu.Unlock()
	conn.unsentWaveforms = append(conn.unsentWaveforms, waveforms...)
	if conn.client == nil {
		return nil
	}
	err := conn.client.SendWaveforms(conn.unsentWaveforms...)
	if errors.Is(err, device.ErrFull) {
		if err = conn.client.FlushWaveforms(ctx); err == nil {
			err = conn.client.SendWaveforms(conn.unsentWaveforms...)
		}
	}
	if err == nil {
		conn.unsentWaveforms = nil
	}
	return err
}

func (conn *bedConnection) countAckedSamples(waveforms []device.Waveform) {
	for _, w := range waveforms {
		conn.acknowledgedSampleCount.Add(int64(len(w.Samples)))
	}
}

// GetAcknowledgedSampleCount returns how many waveform samples the hub has acknowledged so far.
func (s *Simulator) GetAcknowledgedSampleCount() int64 { return s.acknowledgedSampleCount.Load() }
