package wavehistory

import (
	"context"
	"fmt"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// maxReservedBytes limits the free space that waveforms leave for readings, which is otherwise a
// tenth of the disk.
const maxReservedBytes = 4 << 30

// CheckSpaceToAccept returns an error if the disk of db has only the space left that is reserved for readings.
func CheckSpaceToAccept(ctx context.Context, db store.WaveformStore) error {
	return checkFreeSpace(ctx, db, 1)
}

// CheckSpaceToStore is like CheckSpaceToAccept, but allows half of the reserve to be used, so that
// the waveforms that were accepted can leave their queue.
func CheckSpaceToStore(ctx context.Context, db store.WaveformStore) error {
	return checkFreeSpace(ctx, db, 2)
}

func checkFreeSpace(ctx context.Context, db store.WaveformStore, reserveDivisor int64) error {
	space, err := db.GetDiskSpace(ctx)
	if err != nil {
		return fmt.Errorf("read the store's free space: %w", err)
	}
	if space.FreeBytes < min(space.TotalBytes/10, maxReservedBytes)/reserveDivisor {
		return fmt.Errorf("the store's disk has %d MiB free, which is kept for readings; free some space, or set --waveform-retention-days", space.FreeBytes>>20)
	}
	return nil
}
