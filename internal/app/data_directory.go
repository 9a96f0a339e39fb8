package app

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/wardwire/wardwire/certs"
)

// queueFileName and storeFileName name the SQLite files of the embedded queue and store, in the
// data directory.
const (
	queueFileName = "queue.db"
	storeFileName = "store.db"
)

const (
	// minDatabaseBytes is SQLite's smallest page size. SQLite may treat a shorter file as a new
	// database, and then deletes its write-ahead log.
	minDatabaseBytes = 512

	restoreHintMessage = "run `wardwire restore` into a new directory"
)

// checkDirectoryWritable creates dir if necessary, and checks that a file can be created in it.
func checkDirectoryWritable(dir string) error {
	var probe *os.File
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		probe, err = os.CreateTemp(dir, ".probe")
	}
	if err != nil {
		return fmt.Errorf("cannot write in the data directory; give it to this user, or choose another with --data: %w", err)
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// checkBackEndsMatchDataDir fails if dir belongs to a site with an embedded store but embedded is
// false, or the reverse. The server would otherwise start with the site's CA, but without its
// devices, patients or history.
func checkBackEndsMatchDataDir(dir string, embedded bool) error {
	const moveAdvice = "to move a site, run `wardwire backup`, and `wardwire restore` into a new directory"
	switch {
	case !embedded && fileExists(dir, storeFileName):
		return fmt.Errorf("%s holds an embedded site, so leave out --amqp and --mongo; %s", dir, moveAdvice)
	case embedded && fileExists(dir, certs.CABundleFileName) && !fileExists(dir, storeFileName):
		return fmt.Errorf("%s has a CA and no %s, as a site on RabbitMQ and MongoDB does, so give --amqp and --mongo; %s. If the site is embedded, its store is lost: %s",
			dir, storeFileName, moveAdvice, restoreHintMessage)
	}
	return nil
}

// checkEmbeddedDatabasesIntact fails if the store file in dir is truncated, or the queue file is
// missing or truncated and recreateQueue is false. It must run before SQLite can replace such a
// file with an empty one.
func checkEmbeddedDatabasesIntact(dir string, recreateQueue bool) error {
	if isDatabaseFileTruncated(dir, storeFileName) {
		return fmt.Errorf("%s is empty or cut short; put the file back, or %s", filepath.Join(dir, storeFileName), restoreHintMessage)
	}
	// The CA bundle is written only after the queue and store files are created, so a bundle
	// without a queue file means that the queue file was lost.
	queueLost := fileExists(dir, certs.CABundleFileName) && (!fileExists(dir, queueFileName) || isDatabaseFileTruncated(dir, queueFileName))
	if queueLost && !recreateQueue {
		return fmt.Errorf("%s is missing or empty, and may have held acknowledged readings that were not yet stored; "+
			"put the file back, or start once with --recreate-queue to go on without them", filepath.Join(dir, queueFileName))
	}
	return nil
}

func fileExists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return !errors.Is(err, fs.ErrNotExist)
}

func isDatabaseFileTruncated(dir, name string) bool {
	info, err := os.Stat(filepath.Join(dir, name))
	return err == nil && info.Size() < minDatabaseBytes
}
