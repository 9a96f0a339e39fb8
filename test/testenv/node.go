package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

var npmInstallMutex sync.Mutex

// NewNodeCommand returns a command that runs Node.js with args in dir. It first installs the
// packages in dir's lock file if they are missing or out of date.
func NewNodeCommand(t testing.TB, dir string, args ...string) *exec.Cmd {
	t.Helper()
	node, npm := FindProgram(t, "node"), FindProgram(t, "npm")

	npmInstallMutex.Lock()
	defer npmInstallMutex.Unlock()
	expected, err := os.Stat(filepath.Join(dir, "package-lock.json"))
	if err != nil {
		t.Fatal(err)
	}
	installed, err := os.Stat(filepath.Join(dir, "node_modules", ".package-lock.json"))
	if err != nil || installed.ModTime().Before(expected.ModTime()) {
		if output, err := exec.CommandContext(t.Context(), npm, "--prefix", dir, "ci", "--no-audit", "--no-fund").CombinedOutput(); err != nil {
			SkipMissingDependency(t, "npm ci in %s: %v\n%s", dir, err, output)
		}
	}
	command := exec.CommandContext(t.Context(), node, args...)
	command.Dir = dir
	command.Stderr = t.Output()
	return command
}
