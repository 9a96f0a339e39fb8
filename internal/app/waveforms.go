package app

import (
	"context"

	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/strips"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/domain/wavehistory"
	"github.com/wardwire/wardwire/internal/pipeline/watermark"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/services/writer"
)

func (p *serverProcess) addWaveformWriter() error {
	p.addComponent(roleWriter, "waveform writer", writer.NewWaveformWriter(writer.WaveformConfig{
		Broker:            p.broker,
		Store:             p.db,
		RetentionPeriod:   daysToDuration(p.RetentionDays),
		UnretainedPeriod:  daysToDuration(p.WaveformRetentionDays),
		ListRetainedSpans: strips.NewService(p.db).ListRetainedSpans,
		RetentionClock:    p.retentionClock,
		Log:               p.Log,
		MetricsRegistry:   p.metrics,
	}))
	return nil
}

func (p *serverProcess) newWaveformHistory() *wavehistory.Service {
	return wavehistory.New(p.db, ward.NewService(p.db), hold.NewService(p.db, p.getReadingHistory()))
}

func (p *serverProcess) flushWaveformQueue(ctx context.Context) error {
	return watermark.FlushWaveformQueue(ctx, p.broker)
}

// checkWaveformDiskSpace returns an error if the embedded queue must not take more waveforms, because
// the disk that it shares with the store is low. With RabbitMQ, the writers stop instead, and the
// waveform queue then reaches its size limit.
func (p *serverProcess) checkWaveformDiskSpace(ctx context.Context) error {
	if !p.usesEmbeddedBackEnds() {
		return nil
	}
	return wavehistory.CheckSpaceToAccept(ctx, p.db)
}

func (s outageMarkingStore) ReadWaveformBlocks(ctx context.Context, q store.WaveformQuery) ([]store.WaveformBlock, error) {
	blocks, err := s.Store.ReadWaveformBlocks(ctx, q)
	return blocks, wrapAsOutageError(err)
}
