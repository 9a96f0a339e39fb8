package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestWriteFile_ReplacesSymlinkAndCleansUpOnFailure(t *testing.T) {
	dir := t.TempDir()
	target, link, subdirectory := filepath.Join(dir, "target"), filepath.Join(dir, "link"), filepath.Join(dir, "folder")
	err := errors.Join(WriteFile(target, []byte("old"), 0o644), os.Symlink(target, link), os.Mkdir(subdirectory, 0o700), WriteFile(link, []byte("new"), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	if text, _ := os.ReadFile(target); string(text) != "old" {
		t.Errorf("the link's target holds %q", text)
	}
	if info, err := os.Lstat(link); err != nil || info.Mode() != 0o600 {
		t.Errorf("the new file is %v, %v", info, err)
	}
	if err := WriteFile(subdirectory, []byte("secret"), 0o600); err == nil {
		t.Error("a directory was replaced")
	}
	if left, _ := os.ReadDir(dir); len(left) != 3 {
		t.Errorf("the directory holds %v", left)
	}
}
