package wavehistory

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

const (
	// MaxSamplesPerPage is the size at which a page ends, after the window that reaches it.
	MaxSamplesPerPage = 4_000_000
	// samplesPerRunOverhead is how many samples a run's other fields count as.
	samplesPerRunOverhead = 32
)

// A Page is some of the runs that a query selects, oldest first.
type Page struct {
	Runs []waveform.Run
	// PatientIDs lists, once each, the patients whose samples are in Runs.
	PatientIDs []string
	// NextWindowStart is where the next page begins, or 0 if this page is the last.
	NextWindowStart vitals.Time
}

// ReadPage returns the runs of sources that q selects, from firstWindowStart, which is 0 or the
// previous page's NextWindowStart. A run that continues past a page's end is cut there.
func (s *Service) ReadPage(ctx context.Context, sources []Source, q Query, firstWindowStart vitals.Time) (Page, error) {
	return readPage(ctx, s.newSourceReaders(sources, q, firstWindowStart), MaxSamplesPerPage)
}

// ReadRuns returns all the runs of sources that q selects, oldest first. It returns a user's error
// if they need more than one page.
func (s *Service) ReadRuns(ctx context.Context, sources []Source, q Query) ([]waveform.Run, error) {
	page, err := s.ReadPage(ctx, sources, q, 0)
	if err == nil && page.NextWindowStart != 0 {
		return nil, errTooManySamples
	}
	return page.Runs, err
}

// IterateRuns yields the runs of sources that q selects, oldest first, one window at a time. A run is
// therefore cut at each window's end. The sequence stops after an error.
func (s *Service) IterateRuns(ctx context.Context, sources []Source, q Query) iter.Seq2[waveform.Run, error] {
	return func(yield func(waveform.Run, error) bool) {
		for readers := s.newSourceReaders(sources, q, 0); ; {
			page, err := readPage(ctx, readers, 1)
			if err != nil {
				yield(waveform.Run{}, err)
				return
			}
			for _, run := range page.Runs {
				if !yield(run, nil) {
					return
				}
			}
			if page.NextWindowStart == 0 {
				return
			}
		}
	}
}

func (s *Service) newSourceReaders(sources []Source, q Query, firstWindowStart vitals.Time) []*sourceReader {
	readers := make([]*sourceReader, len(sources))
	for i, source := range sources {
		readers[i] = s.newSourceReader(source, q, firstWindowStart)
	}
	slices.SortFunc(readers, func(a, b *sourceReader) int { return cmp.Compare(a.Span.From, b.Span.From) })
	return readers
}

// findEarliestReader returns the one of readers whose next window is earliest, and that window's
// start. It returns nil if no reader has a window. readers is sorted by the start of Span.
func findEarliestReader(ctx context.Context, readers []*sourceReader) (earliest *sourceReader, windowStart vitals.Time, err error) {
	windowStart = vitals.Forever
	for _, reader := range readers {
		if waveblock.GetWindowStart(reader.Span.From-1) >= windowStart {
			break // so that a later link's blocks are not buffered yet
		}
		start, err := reader.peekWindowStart(ctx)
		if err != nil {
			return nil, 0, err
		}
		if start < windowStart {
			earliest = reader
			windowStart = start
		}
	}
	return earliest, windowStart, ctx.Err()
}

func readPage(ctx context.Context, readers []*sourceReader, maxSampleCount int) (page Page, err error) {
	seriesByGroup := map[seriesGroup][]waveblock.Series{}
	sampleCount := 0
	for previousWindowStart := vitals.Time(0); ; {
		reader, windowStart, err := findEarliestReader(ctx, readers)
		if err != nil {
			return Page{}, err
		}
		if reader == nil {
			break
		}
		if sampleCount >= maxSampleCount && windowStart != previousWindowStart {
			page.NextWindowStart = windowStart
			break
		}
		previousWindowStart = windowStart
		err = reader.decodeWindow(reader.takeWindow(), func(group seriesGroup, series waveblock.Series) {
			seriesByGroup[group] = append(seriesByGroup[group], series)
			sampleCount += len(series.Samples) + samplesPerRunOverhead
		})
		if err != nil {
			return Page{}, err
		}
	}
	for group, allSeries := range seriesByGroup {
		page.PatientIDs = appendPatientID(page.PatientIDs, group.patientID)
		for _, series := range waveblock.Join(allSeries) {
			page.Runs = append(page.Runs, waveform.Run{Device: group.device, Segment: series.Segment, IsOnHold: group.isOnHold})
		}
	}
	slices.SortStableFunc(page.Runs, func(a, b waveform.Run) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), strings.Compare(a.Device, b.Device), waveblock.CompareSignals(a.Signal, b.Signal))
	})
	return page, nil
}

func appendPatientID(patientIDs []string, patientID string) []string {
	if patientID == "" || slices.Contains(patientIDs, patientID) {
		return patientIDs
	}
	return append(patientIDs, patientID)
}
