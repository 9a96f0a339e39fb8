//go:build browser

package dashboard_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// browserTestSemaphore limits how many test files run at once, in place of go test's -parallel
// flag. Its capacity exceeds the core count, because a file spends much of its time waiting for
// page timers.
var browserTestSemaphore = make(chan struct{}, 2*runtime.GOMAXPROCS(0))

// semaphoreExemptTestFile starts without acquiring browserTestSemaphore, so that its one-minute
// wait for a NEWS2 alert overlaps the other test files.
const semaphoreExemptTestFile = "score.test.js"

// TestPages_PassBrowserTests runs each browser test file on both back ends, or only on the embedded
// one if the file is in test/once.
func TestPages_PassBrowserTests(t *testing.T) {
	if output, err := exec.Command("node", "test/harness/chromium.js").CombinedOutput(); err != nil {
		testenv.SkipMissingDependency(t, "these tests need Node and Chromium: %v: %s", err, output)
	}
	for name, file := range listTestFiles(t, "test") {
		t.Run(name, func(t *testing.T) {
			var env []string
			if name == "firefox" {
				env = []string{"SITE_FIREFOX=" + testenv.FindProgram(t, "firefox-esr"), "SITE_PULSEAUDIO=" + testenv.FindProgram(t, "pulseaudio")}
			}
			sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) { runBrowserTestFile(t, file, b, env...) })
		})
	}
	for name, file := range listTestFiles(t, "test/once") {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runBrowserTestFile(t, file, sitetest.BackEnds{})
		})
	}
}

// listTestFiles returns the paths of the *.test.js files in dir, keyed by file name without that
// suffix.
func listTestFiles(t *testing.T, dir string) map[string]string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, "*.test.js"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no browser tests in %s: %v", dir, err)
	}
	named := map[string]string{}
	for _, file := range files {
		named[strings.TrimSuffix(filepath.Base(file), ".test.js")] = file
	}
	return named
}

// runBrowserTestFile runs file with Node.js, and passes it the program's path and the URLs in b
// through the environment. env holds additional environment variables.
func runBrowserTestFile(t *testing.T, file string, b sitetest.BackEnds, env ...string) {
	t.Helper()
	if filepath.Base(file) != semaphoreExemptTestFile {
		browserTestSemaphore <- struct{}{}
		defer func() { <-browserTestSemaphore }()
	}
	node := exec.CommandContext(t.Context(), "node", "--test-reporter=spec", file)
	node.Env = append(os.Environ(), "SITE_PROGRAM="+sitetest.BuildBinary(t), "SITE_AMQP="+b.AMQPURL, "SITE_MONGO="+b.MongoURL)
	node.Env = append(node.Env, env...)
	node.Stdout = t.Output()
	node.Stderr = t.Output()
	if err := node.Run(); err != nil {
		t.Error(err)
	}
}
