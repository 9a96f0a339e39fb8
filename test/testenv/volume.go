package testenv

import (
	"strings"
	"testing"
)

// volumeTestSuffix ends the name of each test that processes too much data for the race detector.
// scripts/test-suites runs these tests a second time, without the detector.
const volumeTestSuffix = "_Volume"

// ChooseCountForRaceDetector returns reducedCount under the race detector, and otherwise fullCount. The name of
// the top-level test must end in "_Volume".
func ChooseCountForRaceDetector(t testing.TB, fullCount, reducedCount int) int {
	t.Helper()
	requireVolumeSuffixInTestName(t)
	if isRaceDetectorEnabled {
		return reducedCount
	}
	return fullCount
}

// SkipUnderRaceDetector skips the test if the race detector is enabled. It is for a
// single-goroutine test with too much data for the detector. The name of the top-level test must
// end in "_Volume".
func SkipUnderRaceDetector(t testing.TB) {
	t.Helper()
	requireVolumeSuffixInTestName(t)
	if isRaceDetectorEnabled {
		t.Skip("this test runs only without the race detector")
	}
}

func requireVolumeSuffixInTestName(t testing.TB) {
	t.Helper()
	if name, _, _ := strings.Cut(t.Name(), "/"); !strings.HasSuffix(name, volumeTestSuffix) {
		t.Fatalf("the name %s must end in %s, or CI would never run the test at its full size", name, volumeTestSuffix)
	}
}
