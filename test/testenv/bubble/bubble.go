// Package bubble runs tests on a fake clock.
package bubble

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

var gomaxprocsMutex sync.Mutex

// RunWithFakeClock runs test under synctest.Test with GOMAXPROCS=1. In Go 1.26 the threads that
// fire a synctest bubble's timers share one race detector context, which can crash if two use it at
// once. The detector needs no second processor to find a race.
func RunWithFakeClock(t *testing.T, test func(*testing.T)) {
	t.Helper()
	gomaxprocsMutex.Lock()
	defer gomaxprocsMutex.Unlock()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, test)
}
