package testenv

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// RunOnSmallDisk calls test with a directory on a real file system of sizeBytes. To mount one, it
// reruns the calling test in a process with its own mount namespace, so this call must be all that
// the test does. It needs Linux.
func RunOnSmallDisk(t testing.TB, sizeBytes int, test func(dir string)) {
	t.Helper()
	const variable = "WARDWIRE_TEST_SMALL_DISK"
	if dir := os.Getenv(variable); dir != "" {
		test(dir)
		return
	}
	unshare, dir := FindProgram(t, "unshare"), t.TempDir()
	runMounted := func(command ...string) ([]byte, error) {
		const script = `mount -t tmpfs -o size="$0" tmpfs "$` + variable + `" && exec "$@"`
		cmd := exec.Command(unshare, append([]string{"--map-root-user", "--mount", "sh", "-c", script, strconv.Itoa(sizeBytes)}, command...)...)
		cmd.Env = append(os.Environ(), variable+"="+dir)
		return cmd.CombinedOutput()
	}
	if out, err := runMounted("true"); err != nil {
		SkipMissingDependency(t, "this test needs to mount a file system in a user namespace: %s", out)
	}
	testPattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	out, err := runMounted(os.Args[0], "-test.v", "-test.run="+testPattern, "-test.timeout="+(3*WaitTimeout).String())
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()+" ") {
		t.Fatalf("on the small disk: %v\n%s", err, out)
	}
}
