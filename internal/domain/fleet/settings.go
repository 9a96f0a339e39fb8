package fleet

import (
	"context"
	"maps"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const maxReportingIntervalSeconds = 24 * 60 * 60

// ReportingIntervals maps measure names to reporting intervals in seconds. A cuff measures
// systolic, diastolic and mean pressure together, so their shared interval is stored under
// "systolic".
type ReportingIntervals map[string]int

// GetIntervalKey returns the key of measure in ReportingIntervals: "systolic" for each cuff
// pressure, and otherwise measure itself.
func GetIntervalKey(measure string) string {
	if slices.Contains(vitals.CuffPanel.Measures[:], measure) {
		return vitals.CuffPanel.Measures[0]
	}
	return measure
}

// validateAndNormalize returns a copy of the intervals keyed by GetIntervalKey. It returns an error
// if a measure is neither built in nor in s.SiteMeasures, or an interval is out of range.
func (in ReportingIntervals) validateAndNormalize(s Settings) (ReportingIntervals, error) {
	out := ReportingIntervals{}
	catalog := s.BuildCatalog()
	for _, measure := range slices.Sorted(maps.Keys(in)) {
		seconds, key := in[measure], GetIntervalKey(measure)
		if catalog.Find(measure) == nil {
			return nil, apperr.Invalid.New("unknown_measure", "there is no measure {measure:.80q}", measure)
		}
		if seconds < 1 || seconds > maxReportingIntervalSeconds {
			return nil, apperr.Invalid.New("interval_out_of_range", "the interval of {measure} must be from 1 to {max_seconds} seconds", measure, maxReportingIntervalSeconds)
		}
		if other, ok := out[key]; ok && other != seconds {
			return nil, apperr.Invalid.New("pressure_intervals_differ", "the three pressures are measured together; give them one interval")
		}
		out[key] = seconds
	}
	return out, nil
}

// SetDeviceIntervals replaces the reporting intervals of deviceID with intervals. An omitted
// measure uses the interval of the device's model, or else the fleet-wide one.
func (f *Fleet) SetDeviceIntervals(ctx context.Context, deviceID string, intervals ReportingIntervals) (Device, error) {
	s, err := f.GetSettings(ctx)
	if err != nil {
		return Device{}, err
	}
	return f.updateDevice(ctx, deviceID, func(_ *store.Tx, d *Device) (err error) {
		d.ReportingIntervals, err = intervals.validateAndNormalize(s)
		return err
	})
}

// SetFleetIntervals replaces the fleet-wide default reporting intervals with intervals, and returns
// the updated settings.
func (f *Fleet) SetFleetIntervals(ctx context.Context, intervals ReportingIntervals) (Settings, error) {
	return settingsRecords.Upsert(ctx, f.db, settingsRecordID, func(s *Settings) (err error) {
		s.ReportingIntervals, err = intervals.validateAndNormalize(*s)
		return err
	})
}

// GetSettings reads the fleet-wide reporting intervals and the site-defined measures from the
// store.
func (f *Fleet) GetSettings(ctx context.Context) (Settings, error) {
	return settingsRecords.GetOrZero(ctx, f.db, settingsRecordID)
}
