package sqlite

import (
	"context"
	"path/filepath"

	"golang.org/x/sys/windows"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// GetDiskSpace implements store.WaveformStore.
func (f waveformFile) GetDiskSpace(context.Context) (store.DiskSpace, error) {
	directory, err := windows.UTF16PtrFromString(filepath.Dir(f.path))
	if err != nil {
		return store.DiskSpace{}, err
	}
	var freeBytes, totalBytes uint64
	err = windows.GetDiskFreeSpaceEx(directory, &freeBytes, &totalBytes, nil)
	return store.DiskSpace{FreeBytes: int64(freeBytes), TotalBytes: int64(totalBytes)}, err
}
