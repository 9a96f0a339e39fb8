//go:build unix

package sqlite

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// GetDiskSpace implements store.WaveformStore.
func (f waveformFile) GetDiskSpace(context.Context) (store.DiskSpace, error) {
	var stats unix.Statfs_t
	err := unix.Statfs(f.path, &stats)
	blockBytes := int64(stats.Bsize) //nolint:unconvert // the field's type depends on the system
	return store.DiskSpace{FreeBytes: int64(stats.Bavail) * blockBytes, TotalBytes: int64(stats.Blocks) * blockBytes}, err
}
