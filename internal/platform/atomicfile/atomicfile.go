// Package atomicfile writes files atomically, so that they survive a crash or power loss.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// WriteFile atomically replaces the file at path, and returns once it is on disk. A crash leaves
// either the old contents or the new. A symbolic link at path is replaced, not followed.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	if err := WriteFileWithoutDirSync(path, data, mode); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// WriteFileWithoutDirSync atomically replaces the file at path, but does not sync its directory,
// which suits writing many files to one directory. Until SyncDir is called, power loss may restore
// the old contents.
func WriteFileWithoutDirSync(path string, data []byte, mode fs.FileMode) error {
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name()) // best-effort cleanup; err is the error to report
	}
	return err
}

// SyncDir flushes the directory entries of dir to disk.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a directory
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
