package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/backup"
	"github.com/wardwire/wardwire/internal/pipeline/queueloss"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	"github.com/wardwire/wardwire/internal/platform/queue/rabbit"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/mongo"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
)

func (p *serverProcess) openBackEnds(ctx context.Context) (err error) {
	if err := cmp.Or(checkDirectoryWritable(p.DataDirectory), checkBackEndsMatchDataDir(p.DataDirectory, p.usesEmbeddedBackEnds())); err != nil {
		return err
	}
	if p.usesEmbeddedBackEnds() {
		if err := checkEmbeddedDatabasesIntact(p.DataDirectory, p.RecreateQueue); err != nil {
			return err
		}
	}
	// The queue is opened first, because its lock prevents a second embedded server from starting.
	p.broker, err = openQueue(p.DataDirectory, p.AMQP, p.Log)
	if err != nil {
		return err
	}
	p.broker = outageMarkingBroker{p.broker}
	p.addShutdownHook("queue", p.broker.Close)
	p.db, err = openStore(ctx, p.DataDirectory, p.Mongo, p.Log)
	if err != nil {
		return err
	}
	p.db = outageMarkingStore{p.db}
	p.addShutdownHook("store", p.db.Close)
	p.cache = cache.New(p.db, p.Log)
	if err := waitForStore(ctx, p.db, p.Log); err != nil {
		return err
	}
	return p.checkStoreMatchesDataDir(ctx)
}

// checkStoreMatchesDataDir fails if the data directory has a site's CA but the store is empty. The server
// would otherwise become ready without its devices, patients or history.
func (p *serverProcess) checkStoreMatchesDataDir(ctx context.Context) error {
	if !fileExists(p.DataDirectory, certs.CABundleFileName) {
		return nil
	}
	var hasCA bool
	err := retry.Do(ctx, p.Log, "reach the store", func() (err error) {
		hasCA, err = certs.HasStoredTrustList(ctx, p.db)
		return err
	})
	if err != nil || hasCA {
		return err
	}
	return fmt.Errorf("%s belongs to a site that has run, but the store has lost that site's records; check --data and --mongo, or %s", p.DataDirectory, restoreHintMessage)
}

func openQueue(dir string, urls []string, log *slog.Logger) (queue.Broker, error) {
	if len(urls) == 0 {
		return embedded.Open(filepath.Join(dir, queueFileName), log)
	}
	var nodes []string
	for _, given := range urls {
		text, err := readFlagValueOrFile("--amqp", given)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, strings.Split(text, ",")...)
	}
	return rabbit.Open(nodes, log, topology.StoreQueue, topology.WaveformQueue)
}

func openStore(ctx context.Context, dir, url string, log *slog.Logger) (store.Store, error) {
	if url == "" {
		return sqlite.Open(filepath.Join(dir, storeFileName), log)
	}
	url, err := readFlagValueOrFile("--mongo", url)
	if err != nil {
		return nil, err
	}
	return mongo.Open(ctx, url, log)
}

// readFlagValueOrFile returns value or, if it has the form file:PATH, that file's content. This keeps
// a password out of the command line and the environment.
func readFlagValueOrFile(flag, value string) (string, error) {
	path, inFile := strings.CutPrefix(value, "file:")
	if !inFile {
		return value, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("%s names a file, which must hold the URL: %w", flag, err)
	}
	return strings.TrimSpace(string(text)), nil
}

func waitForQueue(ctx context.Context, broker queue.Broker, log *slog.Logger) error {
	return retry.Do(ctx, log, "reach the queue", func() error {
		_, err := broker.GetStats(ctx, topology.ParkedQueue)
		return err
	})
}

// waitForStore retries until db is reachable. It fails immediately if db is unusable, or holds an
// unfinished restore.
func waitForStore(ctx context.Context, db store.Store, log *slog.Logger) error {
	var permanentErr error
	err := retry.Do(ctx, log, "reach the store", func() error {
		err := backup.CheckRestoreFinished(ctx, db)
		if errors.Is(err, store.ErrUnusable) || errors.Is(err, backup.ErrRestoreUnfinished) {
			permanentErr, err = err, nil
		}
		return err
	})
	return errors.Join(err, permanentErr)
}

// getQueueLossCheckInterval returns how often writers check for readings that the queue dropped. It
// returns 0, for never, with the embedded queue, which has no policies that could drop a message.
func (p *serverProcess) getQueueLossCheckInterval() time.Duration {
	if p.usesEmbeddedBackEnds() {
		return 0
	}
	return 5 * time.Second
}

// initQueueLossDetection stores the settings for detecting readings that the queue drops. It must
// be the first startup step that writes a record, because a new site is recognized by its empty
// store.
func (p *serverProcess) initQueueLossDetection(ctx context.Context) error {
	if p.getQueueLossCheckInterval() == 0 {
		return nil
	}
	return retry.Do(ctx, p.Log, "set up the detection of lost readings", func() error { return queueloss.InitializeSettings(ctx, p.db) })
}
