package backup

import (
	"context"
	"errors"
	"fmt"

	"github.com/wardwire/wardwire/internal/domain/wavehistory"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const waveformBlocksPerStoreQuery = 64

// writeWaveforms encodes every device's waveform blocks to e, unless b.OmitsWaveforms. A concurrent
// merge loses no samples, because each window is read atomically.
func (b *PreparedBackup) writeWaveforms(ctx context.Context, e backupEncoder) error {
	if b.OmitsWaveforms {
		return nil
	}
	for device, err := range wavehistory.IterateDevices(ctx, b.DB) {
		if err != nil {
			return fmt.Errorf("list the devices with waveforms: %w", err)
		}
		if err := b.writeDeviceWaveforms(ctx, e, device); err != nil {
			return fmt.Errorf("copy the waveforms of device %q: %w", device, err)
		}
	}
	return nil
}

func (b *PreparedBackup) writeDeviceWaveforms(ctx context.Context, e backupEncoder, device string) error {
	var lastDamaged DamagedHour
	for q := (store.WaveformQuery{Device: device, WindowStartRange: vitals.AllTime, Limit: waveformBlocksPerStoreQuery}); ; {
		blocks, err := b.DB.ReadWaveformBlocks(ctx, q)
		if err != nil {
			return err
		}
		for _, block := range blocks {
			q.WindowStartRange.From = block.WindowStart + 1
			hour := DamagedHour{Device: device, HourStartTime: block.WindowStart.TruncateToHour(), IsWaveform: true}
			if _, err = verifyWaveformBlock(block); err == nil {
				err = e.Encode(backupLine{WaveformBlock: &block})
			} else if errors.Is(err, waveblock.ErrDamaged) {
				err = nil
				if hour != lastDamaged {
					lastDamaged = hour
					err = e.Encode(backupLine{DamagedHour: &hour})
				}
			}
			if err != nil {
				return err
			}
		}
		if len(blocks) < q.Limit {
			return nil
		}
	}
}

// verifyWaveformBlock checks the checksums and the key of block, and returns its number of samples.
func verifyWaveformBlock(block store.WaveformBlock) (sampleCount int, err error) {
	sampleCount, err = waveblock.Verify(waveblock.Key(block.WaveformWindow), block.Data)
	if err == nil && store.ValidateWaveformBlocks([]store.WaveformBlock{block}) != nil {
		return 0, waveblock.ErrDamaged
	}
	return sampleCount, err
}
