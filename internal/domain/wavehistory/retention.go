package wavehistory

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const devicesPerListPage = 1024

// A RetainedSpanLister returns the periods of a device, among those that overlap span, whose samples
// must outlive the retention of waveforms.
type RetainedSpanLister = func(ctx context.Context, deviceID string, span vitals.Span) ([]vitals.Span, error)

// An Expiry says which waveforms to delete. Only whole windows are deleted.
type Expiry struct {
	// AllBefore is the time before which every sample is deleted.
	AllBefore vitals.Time
	// UnretainedBefore is the time before which samples are deleted unless ListRetainedSpans, which
	// may be nil, lists part of their window.
	UnretainedBefore  vitals.Time
	ListRetainedSpans RetainedSpanLister
}

// IterateDevices yields the sorted ids of the devices that have waveforms. It stops after an error.
func IterateDevices(ctx context.Context, db store.WaveformStore) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for after := ""; ; {
			devices, err := db.ListWaveformDevices(ctx, after, devicesPerListPage)
			if err != nil {
				yield("", err)
				return
			}
			for _, after = range devices {
				if !yield(after, nil) {
					return
				}
			}
			if len(devices) < devicesPerListPage {
				return
			}
		}
	}
}

// DeleteExpired deletes the blocks that expiry selects, and returns their number.
func DeleteExpired(ctx context.Context, db store.WaveformStore, expiry Expiry) (deletedCount int, err error) {
	for device, err := range IterateDevices(ctx, db) {
		if err != nil {
			return deletedCount, err
		}
		ranges, err := expiry.listExpiredRanges(ctx, device)
		if err != nil {
			return deletedCount, err
		}
		for _, windowStartRange := range ranges {
			count, err := db.DeleteWaveformBlocks(ctx, device, windowStartRange)
			deletedCount += count
			if err != nil {
				return deletedCount, err
			}
		}
	}
	return deletedCount, nil
}

// listExpiredRanges returns the ranges in which the expired windows of device start.
func (e Expiry) listExpiredRanges(ctx context.Context, device string) (ranges []vitals.Span, err error) {
	retainable := vitals.Span{From: waveblock.GetWindowStart(e.AllBefore), To: waveblock.GetWindowStart(e.UnretainedBefore)}
	var retained []vitals.Span
	if e.ListRetainedSpans != nil && !retainable.IsEmpty() {
		if retained, err = e.ListRetainedSpans(ctx, device, retainable); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(retained, func(a, b vitals.Span) int { return cmp.Compare(a.From, b.From) })
	expired := vitals.Span{To: max(retainable.From, retainable.To)}
	for _, span := range retained {
		ranges = append(ranges, expired.Intersect(vitals.Span{To: max(waveblock.GetWindowStart(span.From), retainable.From)}))
		expired.From = max(expired.From, span.To)
	}
	return slices.DeleteFunc(append(ranges, expired), vitals.Span.IsEmpty), nil
}
