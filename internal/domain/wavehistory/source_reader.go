package wavehistory

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// These are the numbers of blocks that one store query returns, with and without their samples.
const (
	blocksPerQuery    = 32
	summariesPerQuery = 1024
)

// A sourceReader reads the windows of one Source, oldest first.
type sourceReader struct {
	Source
	service *Service
	query   Query

	nextQuery      store.WaveformQuery // its range is empty once the store has no more blocks
	bufferedBlocks []store.WaveformBlock
	heldSpans      []hold.HeldSpan // those that can apply to bufferedBlocks
}

// newSourceReader returns a reader of the windows that start at or after firstWindowStart.
func (s *Service) newSourceReader(source Source, q Query, firstWindowStart vitals.Time) *sourceReader {
	sampleTimes := q.Span.Intersect(vitals.Span{From: source.Span.From, To: source.Span.To.Add(vitals.MaxDeviceClockLead)})
	r := &sourceReader{Source: source, service: s, query: q}
	if !sampleTimes.IsEmpty() {
		// Joining can move a sample up to 1 ms out of its block's window.
		from := max(waveblock.GetWindowStart(sampleTimes.From-1), firstWindowStart)
		r.nextQuery = store.WaveformQuery{Device: source.Device, WindowStartRange: vitals.Span{From: from, To: sampleTimes.To + 1}, Limit: blocksPerQuery}
	}
	return r
}

// peekWindowStart returns the start of the next window, or vitals.Forever if there is none.
func (r *sourceReader) peekWindowStart(ctx context.Context) (vitals.Time, error) {
	if len(r.bufferedBlocks) == 0 && !r.nextQuery.WindowStartRange.IsEmpty() {
		if err := r.fillBuffer(ctx); err != nil {
			return 0, err
		}
	}
	if len(r.bufferedBlocks) == 0 {
		return vitals.Forever, nil
	}
	return r.bufferedBlocks[0].WindowStart, nil
}

// fillBuffer reads the next blocks, and then their holds, so that no earlier hold is missed.
func (r *sourceReader) fillBuffer(ctx context.Context) (err error) {
	remaining := &r.nextQuery.WindowStartRange
	r.bufferedBlocks, err = r.service.db.ReadWaveformBlocks(ctx, r.nextQuery)
	if err != nil {
		return convertDecodeError(store.WaveformWindow{Device: r.Device, WindowStart: remaining.From}, err)
	}
	if len(r.bufferedBlocks) < r.nextQuery.Limit {
		*remaining = vitals.Span{}
	}
	if len(r.bufferedBlocks) == 0 {
		return nil
	}
	lastWindowStart := r.bufferedBlocks[len(r.bufferedBlocks)-1].WindowStart
	remaining.From = lastWindowStart + 1
	if r.PatientID != "" {
		buffered := vitals.Span{From: getAttributionSpan(r.bufferedBlocks[0].WindowStart).From, To: getAttributionSpan(lastWindowStart).To}
		r.heldSpans, err = r.service.holds.ListHeldSpans(ctx, r.Device, r.PatientID, buffered.Intersect(r.Span))
	}
	return err
}

// getAttributionSpan returns a span that contains the attribution time of every sample in a window.
func getAttributionSpan(windowStart vitals.Time) vitals.Span {
	return vitals.Span{From: windowStart.Add(-vitals.MaxDeviceClockLead) - 1, To: windowStart + waveblock.WindowDuration + 1}
}

// takeWindow removes the blocks of the window that peekWindowStart found from the buffer.
func (r *sourceReader) takeWindow() []store.WaveformBlock {
	count := countFirstWindowBlocks(r.bufferedBlocks)
	blocks := r.bufferedBlocks[:count]
	r.bufferedBlocks = r.bufferedBlocks[count:]
	return blocks
}

func countFirstWindowBlocks(blocks []store.WaveformBlock) int {
	if index := slices.IndexFunc(blocks, func(b store.WaveformBlock) bool { return b.WindowStart != blocks[0].WindowStart }); index >= 0 {
		return index
	}
	return len(blocks)
}

// A seriesGroup identifies the series that may be joined with one another.
type seriesGroup struct {
	device, patientID string
	isOnHold          bool
}

// decodeWindow decodes the blocks of one window, and calls visit with each part that r selects.
func (r *sourceReader) decodeWindow(blocks []store.WaveformBlock, visit func(seriesGroup, waveblock.Series)) error {
	decoder := waveblock.Decoder{Span: r.query.Span, SignalNames: r.query.SignalNames}
	for _, block := range blocks {
		if err := decoder.Decode(waveblock.Key(block.WaveformWindow), block.Data); err != nil {
			return convertDecodeError(block.WaveformWindow, err)
		}
	}
	// Repeats are removed before attribution, because a sample's first arrival decides its patient.
	for _, series := range waveblock.Join(decoder.Series) {
		released := []vitals.Span{r.Span}
		for _, held := range r.heldSpans {
			if series.LastReceivedAt < held.MinReceivedAt {
				continue
			}
			var remaining []vitals.Span
			for _, span := range released {
				remaining = append(remaining, span.Subtract(held.Span)...)
				if overlap := span.Intersect(held.Span); !overlap.IsEmpty() {
					r.visitAttributed(series, overlap, true, visit)
				}
			}
			released = remaining
		}
		for _, span := range released {
			r.visitAttributed(series, span, false, visit)
		}
	}
	return nil
}

func (r *sourceReader) visitAttributed(series waveblock.Series, span vitals.Span, isOnHold bool, visit func(seriesGroup, waveblock.Series)) {
	for _, part := range series.SelectAttributed(span) {
		visit(seriesGroup{r.Device, r.PatientID, isOnHold}, part)
	}
}
