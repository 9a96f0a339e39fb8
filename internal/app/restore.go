package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/backup"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
)

// RestoreResult describes the restored backup and the device links that it affected.
type RestoreResult struct {
	backup.ContentSummary
	backup.RestoreSummary
}

// Restore restores the backup in file into dir and, if o names them, into the RabbitMQ and MongoDB
// servers. It changes nothing unless the backup passes verification and dir is empty.
func Restore(ctx context.Context, file io.ReadSeeker, dir string, o Options, restoreOptions RestoreOptions, log *slog.Logger) (r RestoreResult, err error) {
	if err := errors.Join(o.validate(), checkDirectoryEmpty(dir)); err != nil {
		return r, err
	}
	r.ContentSummary, err = backup.Verify(file)
	if err != nil {
		return r, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return r, fmt.Errorf("a backup is read twice, so give a file and not a pipe: %w", err)
	}
	previous, err := restoreOptions.openPreviousStore(ctx, log)
	if err != nil {
		return r, err
	}
	if previous != nil {
		defer func() { err = errors.Join(err, previous.Close()) }()
	}
	if err := checkDirectoryWritable(dir); err != nil {
		return r, err
	}
	broker, err := openQueue(dir, o.AMQP, log)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, broker.Close()) }()
	db, err := openStore(ctx, dir, o.Mongo, log)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if err := errors.Join(waitForQueue(ctx, broker, log), waitForStore(ctx, db, log)); err != nil {
		return r, err
	}
	if err := checkNoOtherSiteUsesQueue(ctx, broker, "", log); err != nil {
		return r, err
	}
	if !restoreOptions.TakesOverQueue {
		if err := checkQueueUnused(ctx, broker); err != nil {
			return r, err
		}
	}
	target := backup.RestoreTarget{DataDirectory: dir, DB: db, Queue: broker, KeepDeviceLinksOpen: restoreOptions.KeepDeviceLinksOpen, PreviousStore: previous}
	r.RestoreSummary, err = target.Restore(ctx, file)
	if err != nil {
		return r, err
	}
	if len(o.AMQP) > 0 {
		if err := transferQueueOwnership(ctx, broker, db); err != nil {
			return r, fmt.Errorf("the site is restored, but is not recorded as the queue's owner; delete the queue wardwire.site-owner: %w", err)
		}
	}
	links := "ended"
	if restoreOptions.KeepDeviceLinksOpen {
		links = "kept"
	}
	err = audit.NewRecorder(broker, audit.NewLog(db), log).Record(ctx, audit.Event{
		Action: "restore", Outcome: audit.OutcomeDone,
		Detail: fmt.Sprintf("records as of %s; later revocations copied: %d; device links %s: %d", r.RecordsSnapshotAt, r.Revocations.CopiedCount, links, r.OpenDeviceLinkCount),
	})
	if err != nil {
		return r, fmt.Errorf("the site is restored, but its audit log does not say so: %w", err)
	}
	return r, nil
}

func checkDirectoryEmpty(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A lost+found entry is ignored, because dir may be the root of a newly formatted file system.
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != "lost+found" }) {
		return fmt.Errorf("%s is not empty, and a restore never writes over data; give --data a new directory", dir)
	}
	return nil
}

const previousStorePingTimeout = 15 * time.Second

// RestoreOptions sets whether a restore keeps patient-device links open, and locates the store
// being replaced, from which the restore copies revocations made after the backup.
type RestoreOptions struct {
	KeepDeviceLinksOpen bool // keep device links open; if false, they end at the backup's time
	TakesOverQueue      bool // allow a virtual host that a stopped site has used

	// PreviousDirectory and PreviousMongoURL locate the store that the restore replaces, by data
	// directory or MongoDB URL. If either is set, the restore fails unless that store is readable.
	PreviousDirectory, PreviousMongoURL string
	// FallbackPreviousDirectory is the data directory in which to look for the store being replaced
	// if neither PreviousDirectory nor PreviousMongoURL is set. The directory need not hold a
	// store.
	FallbackPreviousDirectory string
}

// openPreviousStore opens the store that the restore replaces. It returns nil if o names none and
// FallbackPreviousDirectory has no readable store.
func (o RestoreOptions) openPreviousStore(ctx context.Context, log *slog.Logger) (store.Store, error) {
	switch {
	case o.PreviousMongoURL != "":
		db, err := openStore(ctx, "", o.PreviousMongoURL, log)
		if err != nil {
			return nil, fmt.Errorf("--previous-mongo: %w", err)
		}
		pingCtx, cancel := context.WithTimeout(ctx, previousStorePingTimeout)
		defer cancel()
		if err := db.Ping(pingCtx); err != nil {
			return nil, errors.Join(fmt.Errorf("--previous-mongo: %w", err), db.Close())
		}
		return db, nil
	case o.PreviousDirectory != "":
		db, err := sqlite.OpenReadOnly(ctx, filepath.Join(o.PreviousDirectory, storeFileName))
		if err != nil {
			return nil, fmt.Errorf("--previous-data: %w", err)
		}
		return db, nil
	case o.FallbackPreviousDirectory != "" && fileExists(o.FallbackPreviousDirectory, storeFileName):
		db, err := sqlite.OpenReadOnly(ctx, filepath.Join(o.FallbackPreviousDirectory, storeFileName))
		if err == nil {
			return db, nil
		}
		log.Warn("cannot read the previous store", "error", err)
	}
	return nil, nil //nolint:nilnil // a restore needs no previous store
}
