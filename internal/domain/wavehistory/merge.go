package wavehistory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/samplecodec"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// Blocks are combined up to these sizes, which bound the memory that a merge needs. A window with
	// more keeps several blocks.
	maxCombinedBytes   = 3 << 20
	maxCombinedSamples = 8 << 20

	windowsPerListPage = 256
	// One transaction stores merges until they replace maxReplacedBlocks or total maxCombinedBytes.
	maxReplacedBlocks = 1000
)

func newBlockKey(window store.WaveformWindow, isMerged bool) store.WaveformBlockKey {
	return store.WaveformBlockKey{WaveformWindow: window, IsMerged: isMerged, RandomSerial: 1 + rand.Int64N(math.MaxInt64)}
}

// CombineBlocks concatenates the blocks of each window into unmerged blocks for the store, sorted by
// device and window. It reorders blocks.
func CombineBlocks(blocks []waveblock.Block) []store.WaveformBlock {
	slices.SortFunc(blocks, func(a, b waveblock.Block) int {
		return cmp.Or(strings.Compare(a.Device, b.Device), cmp.Compare(a.WindowStart, b.WindowStart))
	})
	var combined []store.WaveformBlock
	for len(blocks) > 0 {
		var parts [][]byte
		var size combinedSize
		for _, block := range blocks {
			if block.Key != blocks[0].Key || !size.tryAdd(len(block.Data), block.SampleCount) {
				break
			}
			parts = append(parts, block.Data)
		}
		combined = append(combined, store.WaveformBlock{WaveformBlockKey: newBlockKey(store.WaveformWindow(blocks[0].Key), false), Data: slices.Concat(parts...)})
		blocks = blocks[len(parts):]
	}
	return combined
}

// combinedSize is the total size of the blocks that are being combined into one.
type combinedSize struct{ byteCount, sampleCount int }

// tryAdd adds a block's size unless it is not the first and would exceed a limit, and reports whether it did.
func (s *combinedSize) tryAdd(byteCount, sampleCount int) bool {
	if s.byteCount > 0 && (s.byteCount+byteCount > maxCombinedBytes || s.sampleCount+sampleCount > maxCombinedSamples) {
		return false
	}
	s.byteCount += byteCount
	s.sampleCount += sampleCount
	return true
}

func readWindow(ctx context.Context, db store.WaveformStore, window store.WaveformWindow) ([]store.WaveformBlock, error) {
	return db.ReadWaveformBlocks(ctx, store.WaveformQuery{
		Device: window.Device, WindowStartRange: vitals.Span{From: window.WindowStart, To: window.WindowStart + 1}, Limit: blocksPerQuery,
	})
}

// A merger collects replacements of blocks for one transaction.
type merger struct {
	db             store.WaveformStore
	remove         []store.WaveformBlockKey
	add            []store.WaveformBlock
	addedByteCount int

	mergedCount    int
	firstDamageErr error
}

// MergeWindows replaces the blocks of each window that has an unmerged block, and ended by endedBy,
// with one that has no repeats and has a summary. It returns the number of blocks that it wrote. A
// damaged block is left in place, and reported in the error after the other blocks are merged. Any
// number of processes may merge concurrently.
func MergeWindows(ctx context.Context, db store.WaveformStore, endedBy vitals.Time) (mergedCount int, err error) {
	m := merger{db: db}
	for after := (store.WaveformWindow{}); ; {
		windows, err := db.ListUnmergedWaveformWindows(ctx, endedBy-waveblock.WindowDuration+1, after, windowsPerListPage)
		if err != nil {
			return m.mergedCount, err
		}
		for _, after = range windows {
			if err := m.mergeWindow(ctx, after); err != nil {
				return m.mergedCount, err
			}
		}
		if len(windows) < windowsPerListPage {
			err = m.commitReplacements(ctx)
			return m.mergedCount, cmp.Or(err, m.firstDamageErr)
		}
	}
}

func (m *merger) recordDamage(window store.WaveformWindow, err error) {
	m.firstDamageErr = cmp.Or(m.firstDamageErr, fmt.Errorf("device %q, window from %v: %w", window.Device, window.WindowStart, err))
}

func (m *merger) mergeWindow(ctx context.Context, window store.WaveformWindow) error {
	blocks, err := readWindow(ctx, m.db, window)
	if errors.Is(err, store.ErrDamaged) {
		m.recordDamage(window, err)
		return nil
	} else if err != nil {
		return err
	}
	var group []store.WaveformBlock
	var size combinedSize
	for _, block := range blocks {
		sampleCount, err := waveblock.Verify(waveblock.Key(window), block.Data)
		if err != nil {
			m.recordDamage(window, err)
			continue
		}
		if !size.tryAdd(len(block.Data), sampleCount) {
			m.mergeGroup(group)
			group = nil
			size = combinedSize{len(block.Data), sampleCount}
		}
		group = append(group, block)
	}
	m.mergeGroup(group)
	if len(m.remove) < maxReplacedBlocks && m.addedByteCount < maxCombinedBytes {
		return nil
	}
	return m.commitReplacements(ctx)
}

// mergeGroup records the replacement of blocks, which are of one window, by one merged block.
func (m *merger) mergeGroup(blocks []store.WaveformBlock) {
	if !slices.ContainsFunc(blocks, func(b store.WaveformBlock) bool { return !b.IsMerged }) {
		return
	}
	window := blocks[0].WaveformWindow
	decoder := waveblock.Decoder{Span: vitals.AllTime}
	for _, block := range blocks {
		if err := decoder.Decode(waveblock.Key(window), block.Data); err != nil {
			m.recordDamage(window, err)
			return
		}
	}
	series := waveblock.Join(decoder.Series)
	merged := store.WaveformBlock{
		WaveformBlockKey: newBlockKey(window, true),
		Summary:          waveblock.EncodeSummary(waveblock.Key(window), series),
		Data:             waveblock.Encode(waveblock.Key(window), series, samplecodec.Smallest).Data,
	}
	for _, block := range blocks {
		m.remove = append(m.remove, block.WaveformBlockKey)
	}
	m.add = append(m.add, merged)
	m.addedByteCount += len(merged.Data)
}

// commitReplacements stores the recorded replacements. After a conflict with another process, it
// leaves the remaining unmerged blocks for the next call of MergeWindows.
func (m *merger) commitReplacements(ctx context.Context) error {
	if len(m.add) == 0 {
		return nil
	}
	err := m.db.ReplaceWaveformBlocks(ctx, m.remove, m.add)
	if err == nil {
		m.mergedCount += len(m.add)
	}
	m.remove = nil
	m.add = nil
	m.addedByteCount = 0
	if errors.Is(err, store.ErrConflict) {
		return nil
	}
	return err
}
