package waveblock

import (
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// SummaryInterval is the period that each minimum and maximum of a summary covers, in milliseconds.
const SummaryInterval vitals.Time = 10_000

const intervalsPerWindow = int(WindowDuration / SummaryInterval)

// Extremes holds the smallest and the largest sample of one period.
type Extremes struct {
	Start    vitals.Time
	Min, Max int32
}

// ComputeExtremes returns the extremes of segment in each period that has samples. The periods last
// interval milliseconds, and follow one another from origin, which is not after the segment's start.
func ComputeExtremes(segment waveform.Segment, origin, interval vitals.Time) []Extremes {
	var all []Extremes
	for from := 0; from < len(segment.Samples); {
		start := origin + (segment.GetSampleTime(from).ToMillis()-origin)/interval*interval
		to := max(from+1, segment.CountSamplesBefore(waveform.FromMillis(start+interval)))
		all = append(all, Extremes{start, slices.Min(segment.Samples[from:to]), slices.Max(segment.Samples[from:to])})
		from = to
	}
	return all
}

// EncodeSummary returns the extremes of allSeries, which are in the window of key and sorted by
// signal, in each SummaryInterval.
func EncodeSummary(key Key, allSeries []Series) []byte {
	body := beginPart(256)
	for len(allSeries) > 0 {
		signal := allSeries[0].Signal
		var intervals [intervalsPerWindow]Extremes
		var presenceMask int
		for ; len(allSeries) > 0 && allSeries[0].Signal == signal; allSeries = allSeries[1:] {
			for _, extremes := range ComputeExtremes(allSeries[0].Segment, key.WindowStart, SummaryInterval) {
				// Joining can move the last sample up to maxSkew past the window's end.
				index := min(int((extremes.Start-key.WindowStart)/SummaryInterval), intervalsPerWindow-1)
				if presenceMask>>index&1 == 1 {
					extremes.Min = min(extremes.Min, intervals[index].Min)
					extremes.Max = max(extremes.Max, intervals[index].Max)
				}
				intervals[index] = extremes
				presenceMask |= 1 << index
			}
		}
		body = appendCount(appendSignal(body, signal), presenceMask)
		var previous Extremes
		for index, extremes := range intervals {
			if presenceMask>>index&1 == 1 {
				body = appendInteger(appendInteger(body, extremes.Min-previous.Min), extremes.Max-previous.Max)
				previous = extremes
			}
		}
	}
	return key.endPart(body)
}

// DecodeSummary calls visit with each signal in summary and its extremes, which visit must not retain.
func DecodeSummary(key Key, summary []byte, visit func(waveform.Signal, []Extremes)) error {
	return key.forEachPart(summary, func(r *fieldReader) error {
		all := make([]Extremes, 0, intervalsPerWindow)
		for len(r.remaining) > 0 {
			signal := r.readSignal()
			presenceMask := r.readCount(1<<intervalsPerWindow - 1)
			all = all[:0]
			var extremes Extremes
			for index := range intervalsPerWindow {
				if presenceMask>>index&1 == 1 {
					extremes.Start = key.WindowStart + vitals.Time(index)*SummaryInterval
					extremes.Min += int32(r.readInteger())
					extremes.Max += int32(r.readInteger())
					all = append(all, extremes)
				}
			}
			if !r.isMalformed {
				visit(signal, all)
			}
		}
		return nil
	})
}
