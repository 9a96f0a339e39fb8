package store

import (
	"context"
	"fmt"

	"github.com/wardwire/wardwire/internal/vitals"
)

// MaxWaveformBlockBytes limits the size of a WaveformBlock's Summary and Data together. It is below
// MongoDB's limit on a document.
const MaxWaveformBlockBytes = 15 << 20

// A WaveformWindow identifies all the waveform blocks of one device that start at one time.
type WaveformWindow struct {
	Device      string      `json:"device"`
	WindowStart vitals.Time `json:"window"`
}

// WaveformBlockKey uniquely identifies a waveform block.
type WaveformBlockKey struct {
	WaveformWindow
	IsMerged     bool  `json:"merged,omitempty"`
	RandomSerial int64 `json:"serial,string"` // random and positive; distinguishes the blocks of one window
}

// A WaveformBlock holds encoded samples, which are opaque to the store and carry their own checksums.
// It is immutable. Its JSON encoding is part of the backup format.
type WaveformBlock struct {
	WaveformBlockKey
	Summary []byte `json:"summary,omitempty"` // set only if IsMerged
	Data    []byte `json:"data"`
}

// A WaveformQuery selects the waveform blocks of one device. The result holds either all or none of
// a window's blocks.
type WaveformQuery struct {
	Device           string
	WindowStartRange vitals.Span
	Limit            int  // stop after the window in which this block count is reached; must be positive
	SummariesOnly    bool // omit the Data of merged blocks
}

// IsLimitReached reports whether a result that holds blocks is complete, if its next block is in the
// window that starts at windowStart.
func (q WaveformQuery) IsLimitReached(blocks []WaveformBlock, windowStart vitals.Time) bool {
	return len(blocks) >= q.Limit && blocks[len(blocks)-1].WindowStart != windowStart
}

// DiskSpace holds the free and total bytes of a file system. Both are 0 if they are unknown.
type DiskSpace struct{ FreeBytes, TotalBytes int64 }

// WaveformStore stores waveform blocks. Writing them does not block the writes of records or chunks.
type WaveformStore interface {
	// InsertWaveformBlocks inserts blocks, not necessarily atomically. A block whose key already exists
	// is skipped, so the call is idempotent.
	InsertWaveformBlocks(ctx context.Context, blocks []WaveformBlock) error

	// ReadWaveformBlocks returns the blocks that match q, oldest window first, from one snapshot.
	ReadWaveformBlocks(ctx context.Context, q WaveformQuery) ([]WaveformBlock, error)

	// ReplaceWaveformBlocks atomically deletes remove and inserts add. It returns ErrConflict if a
	// block in remove does not exist.
	ReplaceWaveformBlocks(ctx context.Context, remove []WaveformBlockKey, add []WaveformBlock) error

	// ListUnmergedWaveformWindows returns up to limit windows that start earlier than before and have
	// an unmerged block, sorted by device and then start. after is the last item of the previous page,
	// or the zero value.
	ListUnmergedWaveformWindows(ctx context.Context, before vitals.Time, after WaveformWindow, limit int) ([]WaveformWindow, error)

	// ListWaveformDevices returns up to limit sorted ids, greater than after, of devices that have blocks.
	ListWaveformDevices(ctx context.Context, after string, limit int) ([]string, error)

	// DeleteWaveformBlocks deletes the blocks of device whose window starts in windowStartRange, not
	// necessarily atomically, and returns their number.
	DeleteWaveformBlocks(ctx context.Context, device string, windowStartRange vitals.Span) (int, error)

	// ReleaseWaveformSpace returns the space of deleted blocks to the file system, if the back end can.
	ReleaseWaveformSpace(ctx context.Context) error

	// GetDiskSpace returns the space of the file system that holds the blocks.
	GetDiskSpace(ctx context.Context) (DiskSpace, error)
}

// ValidateWaveformBlocks returns ErrUnstorable if one of blocks has an invalid key or size.
func ValidateWaveformBlocks(blocks []WaveformBlock) error {
	for _, b := range blocks {
		if !vitals.IsValidID(b.Device) || b.WindowStart < 0 || b.WindowStart > vitals.MaxRFC3339Time || b.RandomSerial <= 0 ||
			len(b.Data) == 0 || len(b.Summary)+len(b.Data) > MaxWaveformBlockBytes {
			return fmt.Errorf("%w: a waveform block of device %.64q has an invalid key or size", ErrUnstorable, b.Device)
		}
	}
	return nil
}
