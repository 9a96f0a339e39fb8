// Package waveexport writes a patient's waveforms as an EDF+ file, or as a zip file of WFDB records.
// Both formats put samples on a regular grid, whereas each stored run has its own start.
package waveexport

import (
	"iter"
	"math"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// maxSampleDelay is how much later than its time a sample may be written, so that a run can follow
// one that it overlaps because the device's timestamps jitter.
const maxSampleDelay = 100 * waveform.Millisecond

// A RunIterator yields the runs to export, in order of their start.
type RunIterator = iter.Seq2[waveform.Run, error]

var errNoWaveforms = apperr.NotFound.New("no_waveforms_to_export", "the patient has no waveforms to export in that period")

// CheckNotEmpty returns a user's error unless runs yields a run.
func CheckNotEmpty(runs RunIterator) error {
	for _, err := range runs {
		return err
	}
	return errNoWaveforms
}

// findGridIndex returns the index of run's first sample on a grid of run's rate that starts at
// origin, and whose first usedCount positions are taken. It reports false if the run would be
// delayed by more than maxSampleDelay.
func findGridIndex(run waveform.Segment, origin waveform.Time, usedCount int) (int, bool) {
	nearestIndex := int(math.Round(float64(run.Start-origin) * run.Rate / float64(waveform.Second)))
	index := max(nearestIndex, usedCount)
	return index, run.GetDuration(index-nearestIndex) <= maxSampleDelay
}
