package writer

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/pipeline/watermark"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// lowDiskStore reports no free space until it has been asked three times.
type lowDiskStore struct {
	store.Store
	t          *testing.T
	checkCount atomic.Int64
}

func (s *lowDiskStore) GetDiskSpace(context.Context) (store.DiskSpace, error) {
	if s.checkCount.Add(1) <= 3 {
		return store.DiskSpace{TotalBytes: 1 << 30}, nil
	}
	return store.DiskSpace{TotalBytes: 1 << 30, FreeBytes: 1 << 30}, nil
}

func (s *lowDiskStore) InsertWaveformBlocks(ctx context.Context, blocks []store.WaveformBlock) error {
	if s.checkCount.Load() <= 3 {
		s.t.Error("waveforms were stored while the disk was low")
	}
	return s.Store.InsertWaveformBlocks(ctx, blocks)
}

func encodeWaveformMessageAged(age time.Duration) []byte {
	segment := waveform.Segment{Signal: waveform.Signal{Name: "abp", Rate: 125, Scale: 1}, Start: waveform.FromTime(time.Now().Add(-age)), Samples: []int32{80}}
	return waveblock.EncodeBatch(waveblock.EncodeMessage("bed-1", vitals.Now(), []waveform.Segment{segment}))
}

func TestWaveformWriter_WaitsForSpaceParksDamageAndExpires(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	log := slog.New(slog.DiscardHandler)
	broker := must.Get(embedded.Open(filepath.Join(t.TempDir(), "queue.db"), log))
	defer broker.Close()
	db := &lowDiskStore{Store: storetest.OpenSQLite(t), t: t}
	damaged := encodeWaveformMessageAged(time.Hour)
	damaged[len(damaged)/2] ^= 1
	for _, message := range [][]byte{encodeWaveformMessageAged(3 * day), damaged, encodeWaveformMessageAged(day)} {
		must.NoError(t, broker.Publish(t.Context(), topology.WaveformQueue, message))
	}

	w := NewWaveformWriter(WaveformConfig{Broker: broker, Store: db, UnretainedPeriod: 2 * day, Log: log})
	ctx, cancel := context.WithTimeout(t.Context(), testenv.WaitTimeout)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { _ = w.Run(ctx) })
	must.NoError(t, watermark.FlushWaveformQueue(ctx, broker))

	listBlocks := func() []store.WaveformBlock {
		return must.Get(db.ReadWaveformBlocks(ctx, store.WaveformQuery{Device: "bed-1", WindowStartRange: vitals.AllTime, Limit: 10}))
	}
	stored := listBlocks()
	must.Equal(t, len(stored), 2)
	must.Equal(t, must.Get(broker.GetStats(ctx, topology.ParkedQueue)).WaitingMessageCount, 1)
	must.NoError(t, w.deleteExpiredBlocks(ctx))
	must.Equal(t, len(listBlocks()), 1)
	must.Equal(t, listBlocks()[0].WindowStart, stored[1].WindowStart)
}
