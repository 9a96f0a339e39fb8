package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// PreparationTimeout is how long a backup may wait for the parked queue's lease and the store
	// queue's flush. It is under the one-minute timeout of many HTTP proxies.
	PreparationTimeout = 45 * time.Second

	devicesPerStoreQuery = 4096
	chunksPerStoreQuery  = 64
)

// optionalDataFileNames lists the files in the data directory, other than the CA files, that a
// backup includes if they exist.
var optionalDataFileNames = []string{audit.CheckpointFileName}

// A SourceSite holds the data directory, store and queue of the running site to back up.
type SourceSite struct {
	DataDirectory   string
	DB              store.Store
	Queue           queue.DurableQueues
	WardwireVersion string

	DamageReporter *history.CorruptionReporter

	// FlushStoreQueue blocks until the writers have stored or parked every message now in the store
	// queue.
	FlushStoreQueue func(context.Context) error
	// FlushWaveformQueue, unless nil, does the same for the waveform queue.
	FlushWaveformQueue func(context.Context) error

	// OmitsWaveforms leaves the waveforms out of the backup.
	OmitsWaveforms bool
}

// A PreparedBackup is the state between SourceSite.PrepareBackup, which flushes the store queue,
// and Write, which streams the site's data.
type PreparedBackup struct {
	FileHeader
	SourceSite
	caFiles                     certs.BackupFiles
	fileContentsByName          map[string][]byte
	initialReplayedMessageCount int // number of rejected messages that had been replayed before the flush
	parkedQueueLease            parkedQueueLease
}

// PrepareBackup waits up to timeout until every acknowledged message is stored or parked, and
// returns a backup that is ready to write. The result holds the lease on the parked queue until it
// is written or ctx ends.
func (s SourceSite) PrepareBackup(ctx context.Context, timeout time.Duration) (_ *PreparedBackup, err error) {
	b := &PreparedBackup{FileHeader: FileHeader{FormatVersion, vitals.Now(), s.WardwireVersion}, SourceSite: s}
	if err := b.readDataDirectoryFiles(ctx); err != nil {
		return nil, err
	}
	b.initialReplayedMessageCount, err = rejects.GetTotalReplayedCount(ctx, s.DB)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(timeout)
	b.parkedQueueLease, err = acquireParkedQueueLease(ctx, s.DB, deadline)
	if err != nil {
		return nil, err
	}
	flushCtx, cancel := context.WithDeadline(b.parkedQueueLease, deadline)
	defer cancel()
	if err := s.FlushStoreQueue(flushCtx); err != nil {
		b.parkedQueueLease.release()
		return nil, apperr.Conflict.New("backup_writers_behind", "a backup now would lack readings that were acknowledged: {reason}; see to the writers, and try again", err)
	}
	if s.OmitsWaveforms || s.FlushWaveformQueue == nil {
		return b, nil
	}
	if err := s.FlushWaveformQueue(flushCtx); err != nil {
		b.parkedQueueLease.release()
		return nil, apperr.Conflict.New("backup_waveform_writers_behind", "a backup now would lack waveforms that were acknowledged: {reason}; see to the writers, or leave the waveforms out", err)
	}
	return b, nil
}

// readDataDirectoryFiles reads the CA files and optionalDataFileNames into b. It runs before the
// records are read, so that no audit checkpoint in the backup is newer than the audit records.
func (b *PreparedBackup) readDataDirectoryFiles(ctx context.Context) (err error) {
	b.caFiles, err = certs.ReadBackupFiles(ctx, b.DataDirectory, b.DB)
	if errors.Is(err, fs.ErrNotExist) {
		return apperr.Conflict.New("backup_ca_key_missing", "this api's host has no CA key, and the key is never sent between hosts; "+
			"give --url the address of an api whose data directory has pki/ca-*.pem, such as the host where the site first ran")
	} else if err != nil {
		return err
	}
	b.fileContentsByName = maps.Clone(b.caFiles)
	for _, name := range optionalDataFileNames {
		if data, err := os.ReadFile(filepath.Join(b.DataDirectory, name)); err == nil {
			b.fileContentsByName[name] = data
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Write streams the backup to w. If Write fails, the partial output does not pass Verify.
func (b *PreparedBackup) Write(ctx context.Context, w io.Writer) error {
	defer b.parkedQueueLease.release()
	e := newBackupEncoder(w)
	err := e.Encode(b.FileHeader)
	// The records come last, so that no reading is newer than the links that attribute it to a
	// patient.
	for _, writeSection := range []func(context.Context, backupEncoder) error{b.writeFiles, b.writeParkedMessages, b.writeChunks, b.writeWaveforms, b.writeRecords, b.checkNoConcurrentChanges} {
		if err == nil {
			err = writeSection(ctx, e)
		}
	}
	return e.writeTrailer(err)
}

func (b *PreparedBackup) writeFiles(_ context.Context, e backupEncoder) error {
	for _, name := range slices.Sorted(maps.Keys(b.fileContentsByName)) {
		if err := e.Encode(backupLine{File: &dataFileEntry{name, b.fileContentsByName[name]}}); err != nil {
			return err
		}
	}
	return nil
}

func (b *PreparedBackup) writeParkedMessages(_ context.Context, e backupEncoder) error {
	defer b.parkedQueueLease.release()
	load, err := b.Queue.GetStats(b.parkedQueueLease, topology.ParkedQueue)
	if err != nil {
		return err
	}
	if load.ConsumerCount > 0 {
		return errors.New("another program is reading the parked messages; stop it, and try again")
	}
	return b.Queue.Peek(b.parkedQueueLease, topology.ParkedQueue, func(body []byte) error {
		body = append([]byte{}, body...) // nil would be written as null
		return e.Encode(backupLine{ParkedMessage: &body})
	})
}

// writeChunks encodes every device's chunks of stored readings to e. A concurrent merge of chunks
// loses no readings, because each hour is read atomically.
func (b *PreparedBackup) writeChunks(ctx context.Context, e backupEncoder) error {
	for after := ""; ; {
		devices, err := b.DB.ListChunkDevices(ctx, after, devicesPerStoreQuery)
		if err != nil {
			return fmt.Errorf("list the devices with history: %w", err)
		}
		if len(devices) == 0 {
			return nil
		}
		for _, after = range devices {
			if err := b.writeDeviceHistory(ctx, e, after); err != nil {
				return fmt.Errorf("copy the history of device %q: %w", after, err)
			}
		}
	}
}

func (b *PreparedBackup) writeDeviceHistory(ctx context.Context, e backupEncoder, device string) error {
	for q := (store.ChunkQuery{Device: device, HourStartRange: vitals.AllTime, Limit: chunksPerStoreQuery}); ; {
		chunks, err := b.DB.ReadChunks(ctx, q)
		if err != nil {
			return err
		}
		var lastDamaged DamagedHour
		for _, c := range chunks {
			q.HourStartRange.From = c.Hour.Add(time.Hour)
			if !history.IsChunkCorrupt(&c) {
				err = e.Encode(backupLine{Chunk: &c})
			} else if hour := (DamagedHour{Device: c.Device, HourStartTime: c.Hour}); hour != lastDamaged {
				lastDamaged = hour
				b.DamageReporter.ReportCorruptChunk(c.ChunkKey)
				err = e.Encode(backupLine{DamagedHour: &hour})
			}
			if err != nil {
				return err
			}
		}
		if len(chunks) < q.Limit {
			return nil
		}
	}
}

func (b *PreparedBackup) writeRecords(ctx context.Context, e backupEncoder) error {
	if err := e.Encode(backupLine{RecordsSnapshotAt: vitals.Now()}); err != nil {
		return err
	}
	for r, err := range b.DB.Snapshot(ctx) {
		if err != nil {
			return fmt.Errorf("copy the records: %w", err)
		}
		if err := e.Encode(backupLine{Record: (*storeRecordEntry)(&r)}); err != nil {
			return err
		}
	}
	return nil
}

// checkNoConcurrentChanges fails if the CAs changed or rejected messages were replayed during the
// backup, since the records would then be inconsistent with the earlier sections.
func (b *PreparedBackup) checkNoConcurrentChanges(ctx context.Context, _ backupEncoder) error {
	ca, readErr := certs.ReadBackupFiles(ctx, b.DataDirectory, b.DB)
	replayed, countErr := rejects.GetTotalReplayedCount(ctx, b.DB)
	switch err := errors.Join(readErr, countErr); {
	case err != nil:
		return err
	case !maps.EqualFunc(ca, b.caFiles, bytes.Equal):
		return errors.New("the site's CAs changed meanwhile; take the backup again")
	case replayed != b.initialReplayedMessageCount: // such a message may be in neither the copied readings nor the records
		return errors.New("refused messages were replayed meanwhile; take the backup again")
	}
	return nil
}
