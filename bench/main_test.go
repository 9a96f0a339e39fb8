package bench

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"
)

var (
	runsPerSystem       = flag.Int("runs", 3, "how many times to run each system")
	secondsPerRun       = flag.Int("seconds", 10, "how long each run sends for, unless its row says")
	throughputChartPath = flag.String("chart", "", "where to draw the throughput rows, as SVG")
)

func getRunDuration() time.Duration { return time.Duration(*secondsPerRun) * time.Second }

func TestMain(m *testing.M) {
	// The helper programs of the comparison systems run as this test binary, re-executed with
	// helperProgramEnvVar set to the program's name.
	if name := os.Getenv(helperProgramEnvVar); name != "" {
		fmt.Fprintln(os.Stderr, name+":", helperProgramsByName[name](os.Args[1:]))
		os.Exit(1)
	}
	code := m.Run()
	if err := benchmarkReport.writeTableAndChart(os.Stdout, *throughputChartPath); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}
