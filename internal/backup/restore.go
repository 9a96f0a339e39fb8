package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/pipeline/queueloss"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/atomicfile"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A restore writes its buffered records and chunks to the store once they number
// maxRestoreBatchItems or total maxRestoreBatchBytes.
const (
	maxRestoreBatchItems = 1000
	maxRestoreBatchBytes = 4 << 20
)

// SiteIdentityCollection names the store collection that holds the site's random id, with which
// processes detect another site on the same queue. A restore omits the collection, so a restored
// copy gets a new id.
const SiteIdentityCollection = "site_identity"

// collectionsExcludedFromRestore lists the store collections that a restore leaves empty, because
// their records are temporary or valid only in the original store.
var collectionsExcludedFromRestore = []string{
	"enrolments", "join_tokens", // single-use tokens may have been used since the backup
	"search_index",                                                           // holds a position in the old store's change log, so the index is rebuilt
	"barriers", "locks", "hl7_leases", parkedQueueLeaseConfig.CollectionName, // temporary state
	queueloss.SettingsCollectionName, SiteIdentityCollection,
}

// restoreInProgressRecord is a record that exists in a store only from the start of a restore until it
// completes.
var restoreInProgressRecord = store.Record{Collection: "restore", ID: "unfinished", Body: json.RawMessage("{}")}

// ErrRestoreUnfinished means that a store holds only part of a backup.
var ErrRestoreUnfinished = errors.New("a restore into this store did not finish; unless it is still running, " +
	"delete the data directory and the MongoDB database, if there is one, and run `wardwire restore` again")

// CheckRestoreFinished returns ErrRestoreUnfinished if a restore into db has started and not
// completed.
func CheckRestoreFinished(ctx context.Context, db store.RecordGetter) error {
	found, err := db.Get(ctx, restoreInProgressRecord.Collection, restoreInProgressRecord.ID)
	if len(found) > 0 {
		return ErrRestoreUnfinished
	}
	return err
}

// A RestoreTarget is the destination of a restore: a data directory, store and queue that no
// running site uses.
type RestoreTarget struct {
	DataDirectory string
	DB            store.Store
	Queue         queue.DurableQueues

	// KeepDeviceLinksOpen leaves patient-device links open instead of ending them at the backup's
	// time. It is safe only if no device has changed patients or beds since the backup.
	KeepDeviceLinksOpen bool

	// PreviousStore is the store that DB replaces, or nil. Revocations recorded in PreviousStore
	// after the backup are copied to DB.
	PreviousStore store.RecordStore
}

// Restore loads the backup in r into an empty store. The caller should check the backup with Verify
// first.
func (t RestoreTarget) Restore(ctx context.Context, r io.Reader) (summary RestoreSummary, err error) {
	if err := t.checkEmptyAndIdle(ctx); err != nil {
		return RestoreSummary{}, err
	}
	if err := t.DB.Commit(ctx, []store.Record{restoreInProgressRecord}); err != nil {
		return RestoreSummary{}, fmt.Errorf("begin the restore: %w", err)
	}
	l := restoreBatchWriter{RestoreTarget: t, caFiles: certs.BackupFiles{}}
	c, err := readBackup(r, func(item backupLine) error { return l.restoreLine(ctx, item) })
	if err == nil {
		summary, err = l.completeRestore(ctx, c.RecordsSnapshotAt)
	}
	if err != nil {
		return RestoreSummary{}, errors.Join(err, ErrRestoreUnfinished)
	}
	return summary, nil
}

func (t RestoreTarget) checkEmptyAndIdle(ctx context.Context) error {
	if err := CheckRestoreFinished(ctx, t.DB); err != nil {
		return err
	}
	// A store queue with consumers belongs to a running site. If two sites shared the queue, each
	// site's writers would consume, and so lose, some of the other site's readings.
	if load, err := t.Queue.GetStats(ctx, topology.StoreQueue); err != nil {
		return err
	} else if load.ConsumerCount > 0 {
		return errors.New("a running site is using this queue; stop its servers or, for a copy, name another virtual host in --amqp")
	}
	collections, err := t.DB.ListCollections(ctx)
	if err != nil {
		return err
	}
	devices, err := t.DB.ListChunkDevices(ctx, "", 1)
	if len(collections)+len(devices) > 0 {
		return errors.New("the store already holds data, and a restore never writes over any; name a new database in --mongo")
	}
	return err
}

// A restoreBatchWriter writes a backup's items to a RestoreTarget in batches.
type restoreBatchWriter struct {
	RestoreTarget
	caFiles         certs.BackupFiles
	bufferedRecords []store.Record
	bufferedChunks  []store.Chunk
	bufferedBlocks  []store.WaveformBlock
	batchByteCount  int
}

func (l *restoreBatchWriter) restoreLine(ctx context.Context, item backupLine) error {
	switch {
	case item.Record != nil:
		if r := store.Record(*item.Record); shouldRestoreRecord(r) {
			l.bufferedRecords = append(l.bufferedRecords, r)
			l.batchByteCount += len(r.Body)
		}
	case item.Chunk != nil:
		l.bufferedChunks = append(l.bufferedChunks, history.SeparateArterialPressures(*item.Chunk))
		l.batchByteCount += item.Chunk.MaxEncodedSize()
	case item.WaveformBlock != nil:
		l.bufferedBlocks = append(l.bufferedBlocks, *item.WaveformBlock)
		l.batchByteCount += len(item.WaveformBlock.Data)
	case item.ParkedMessage != nil:
		return l.Queue.Publish(ctx, topology.ParkedQueue, *item.ParkedMessage)
	case slices.Contains(optionalDataFileNames, item.File.Name):
		return atomicfile.WriteFile(filepath.Join(l.DataDirectory, item.File.Name), item.File.Data, 0o600)
	default:
		l.caFiles[item.File.Name] = item.File.Data
	}
	if len(l.bufferedRecords)+len(l.bufferedChunks) < maxRestoreBatchItems && l.batchByteCount < maxRestoreBatchBytes {
		return nil
	}
	return l.writeBufferedBatch(ctx)
}

func (l *restoreBatchWriter) writeBufferedBatch(ctx context.Context) error {
	if err := l.DB.InsertChunks(ctx, l.bufferedChunks); err != nil {
		return fmt.Errorf("store readings: %w", err)
	}
	if err := l.DB.InsertWaveformBlocks(ctx, l.bufferedBlocks); err != nil {
		return fmt.Errorf("store waveforms: %w", err)
	}
	if err := l.DB.Commit(ctx, l.bufferedRecords); err != nil {
		return fmt.Errorf("store records: %w", err)
	}
	l.bufferedRecords = nil
	l.bufferedChunks = nil
	l.bufferedBlocks = nil
	l.batchByteCount = 0
	return nil
}

func (l *restoreBatchWriter) completeRestore(ctx context.Context, snapshotTime vitals.Time) (summary RestoreSummary, err error) {
	if err := l.writeBufferedBatch(ctx); err != nil {
		return RestoreSummary{}, err
	}
	if summary, err = l.endOpenDeviceLinks(ctx, snapshotTime); err != nil {
		return RestoreSummary{}, err
	}
	summary.Revocations = l.copyRevocations(ctx)
	if err := certs.RestoreBackupFiles(ctx, l.DataDirectory, l.caFiles); err != nil {
		return RestoreSummary{}, err
	}
	return summary, l.DB.Commit(ctx, []store.Record{{Collection: restoreInProgressRecord.Collection, ID: restoreInProgressRecord.ID, Version: 1}})
}

// shouldRestoreRecord reports whether a restore writes r. It excludes
// collectionsExcludedFromRestore, and all credentials except API tokens and paired displays.
// Display credentials are restored so that wall displays work without being paired again.
func shouldRestoreRecord(r store.Record) bool {
	if r.Collection != "credentials" {
		return !slices.Contains(collectionsExcludedFromRestore, r.Collection)
	}
	var c access.Credential
	return json.Unmarshal(r.Body, &c) == nil && (c.Kind == access.KindAPIToken || c.Kind == access.KindPairedDisplay)
}
