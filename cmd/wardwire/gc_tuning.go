package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// GOGC is adjusted at run time, because no single value suits both workloads: under heavy load the
// live heap is small relative to the allocation rate, while with thousands of idle devices the live
// heap is large.
const (
	idleGCPercent                  = 50       // percent of the live heap
	highLoadHeapHeadroomBytes      = 64 << 20 // additional heap growth while busy
	minHighLoadAllocBytesPerSecond = 8 << 20  // the allocation rate from which the process counts as busy
)

// startGCTuning makes the process adjust its GC percentage after each garbage collection. It does
// nothing if the GOGC variable is set.
func startGCTuning() {
	if os.Getenv("GOGC") == "" {
		adjustGCPercent(heapAllocationSample{})
	}
}

type heapAllocationSample struct {
	sampledAt      time.Time
	allocatedBytes uint64 // total since the process started
}

func adjustGCPercent(previous heapAllocationSample) {
	// Measure the allocation rate over at least a second, so that a short burst is not mistaken for
	// sustained load.
	if elapsed := time.Since(previous.sampledAt); elapsed >= time.Second {
		heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
		metrics.Read(heap)
		liveBytes, allocated := heap[0].Value.Uint64(), heap[1].Value.Uint64()
		debug.SetGCPercent(computeGCPercent(liveBytes, float64(allocated-previous.allocatedBytes)/elapsed.Seconds()))
		previous = heapAllocationSample{time.Now(), allocated}
	}
	runtime.AddCleanup(new(*byte), adjustGCPercent, previous)
}

// computeGCPercent returns the GOGC value for a live heap of liveBytes and an allocation rate of
// bytesPerSecond.
func computeGCPercent(liveBytes uint64, bytesPerSecond float64) int {
	if bytesPerSecond < minHighLoadAllocBytesPerSecond {
		return idleGCPercent
	}
	return idleGCPercent + int(100*highLoadHeapHeadroomBytes/max(liveBytes, highLoadHeapHeadroomBytes/4))
}
