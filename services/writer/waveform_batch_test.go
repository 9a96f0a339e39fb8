package writer

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestCollectWaveformBatch_WaitsOnlyToCombineSmallBlocks(t *testing.T) {
	for blockBytes, expectedWait := range map[int]time.Duration{700: maxWaveformBatchIdleTime, minLargeBlockBytes: time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			block := waveblock.Block{Key: waveblock.Key{Device: "bed-1"}, Data: make([]byte, blockBytes)}
			deliveries := make(chan queue.Delivery, 2)
			for range cap(deliveries) {
				deliveries <- queue.Delivery{Body: waveblock.EncodeBatch([]waveblock.Block{block})}
			}
			startTime := time.Now()
			must.Equal(t, len(must.Get(collectWaveformBatch(t.Context(), deliveries)).blocks), 2)
			must.Equal(t, time.Since(startTime), expectedWait)
		})
	}
}
