package embedded

import (
	"bufio"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/wardwire/wardwire/internal/platform/queue"
	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func openTestBroker(t testing.TB, path string) *Broker {
	t.Helper()
	b, err := Open(path, testenv.NewLogger(t))
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, b.Close()) })
	return b
}

func newQueuePath(t testing.TB) string { return filepath.Join(t.TempDir(), "queue #1 %20 é.db") }

func TestBroker_SatisfiesContract(t *testing.T) {
	qt.RunContractTests(t, func(t *testing.T) func() queue.Broker {
		path := newQueuePath(t)
		return func() queue.Broker { return openTestBroker(t, path) }
	})
}

func TestOpen_DurableFileSyncsEveryCommit(t *testing.T) {
	var mode string
	var level int
	db := openTestBroker(t, newQueuePath(t)).durableFile.db
	must.NoError(t, db.QueryRow(`SELECT * FROM pragma_journal_mode, pragma_synchronous`).Scan(&mode, &level))
	if mode != "wal" || level != 2 {
		t.Errorf("journal_mode=%s and synchronous=%d, expected wal and 2 (FULL)", mode, level)
	}
}

func TestOpen_FilesAreReadableOnlyByOwner(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no file modes")
	}
	path := newQueuePath(t)
	qt.Publish(t, openTestBroker(t, path), qt.DurableQueue, "a")
	entries, err := os.ReadDir(filepath.Dir(path))
	must.NoError(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		must.NoError(t, err)
		if info.Mode().Perm() != 0o600 || !strings.HasPrefix(entry.Name(), filepath.Base(path)) {
			t.Errorf("found %s with mode %v", entry.Name(), info.Mode())
		}
	}
}

func TestOpen_RejectsLockedCorruptOrNewerFile(t *testing.T) {
	for expected, makeUnusable := range map[string]func(path string){
		"another process": func(path string) { openTestBroker(t, path) },
		"not a database":  func(path string) { must.NoError(t, os.WriteFile(path, []byte(strings.Repeat("text", 500)), 0o600)) },
		"newer release": func(path string) {
			b := openTestBroker(t, path)
			_, err := b.durableFile.db.Exec(`PRAGMA user_version = 2`)
			must.NoError(t, err)
			must.NoError(t, b.Close())
		},
	} {
		path := newQueuePath(t)
		makeUnusable(path)
		if _, err := Open(path, testenv.NewLogger(t)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected mention of %q", err, expected)
		}
	}
}

// holdWriteLock blocks the commits of f until the returned transaction ends.
func holdWriteLock(t *testing.T, f *queueFile) *sql.Tx {
	tx, err := f.db.Begin()
	must.NoError(t, err)
	_, err = tx.Exec(`DELETE FROM messages WHERE id < 0`)
	must.NoError(t, err)
	return tx
}

func TestPublish_StalledLossyQueueDoesNotBlockStoreQueue(t *testing.T) {
	b := openTestBroker(t, newQueuePath(t))
	lockTx := holdWriteLock(t, b.lossyFile)
	stalled := make(chan error, 1)
	go func() { stalled <- b.Publish(t.Context(), qt.LossyQueue, []byte("a")) }()
	qt.Publish(t, b, qt.DurableQueue, "a", "b", "c")
	must.NoError(t, lockTx.Rollback())
	must.NoError(t, qt.Receive(t, stalled))
}

func TestPublish_ConcurrentCallsShareCommits(t *testing.T) {
	const publishers = 200
	b := openTestBroker(t, newQueuePath(t))
	lockTx := holdWriteLock(t, b.durableFile)
	var started, finished sync.WaitGroup
	started.Add(publishers)
	for range publishers {
		finished.Go(func() {
			started.Done()
			if err := b.Publish(t.Context(), qt.DurableQueue, []byte("a")); err != nil {
				t.Error(err)
			}
		})
	}
	started.Wait()
	must.NoError(t, lockTx.Rollback())
	finished.Wait()

	// The write-ahead log's page count bounds the number of commits, because each commit adds at
	// least two pages: one for the table and one for the index.
	var busy, pages, moved int
	must.NoError(t, b.durableFile.db.QueryRow(`PRAGMA wal_checkpoint`).Scan(&busy, &pages, &moved))
	if pages >= publishers {
		t.Errorf("%d publishes wrote %d pages", publishers, pages)
	}
}

func TestAck_FreesDiskSpaceForReuse(t *testing.T) {
	path, body := newQueuePath(t), strings.Repeat("x", 256<<10)
	b := openTestBroker(t, path)
	c := qt.Consume(t, b, qt.DurableQueue, 1)
	for range 40 {
		qt.Publish(t, b, qt.DurableQueue, body)
		must.NoError(t, c.Ack(qt.ExpectDeliveries(t, c, body)))
	}
	must.NoError(t, b.Close())
	info, err := os.Stat(path)
	must.NoError(t, err)
	if info.Size() > int64(3*len(body)) {
		t.Errorf("the file grew to %d bytes", info.Size())
	}
}

func TestPublish_FailsOnFullDiskAndRecovers(t *testing.T) {
	testenv.RunOnSmallDisk(t, 8<<20, func(dir string) {
		fillerPath := filepath.Join(dir, "ballast")
		must.NoError(t, os.WriteFile(fillerPath, make([]byte, 6<<20), 0o600))
		b := openTestBroker(t, filepath.Join(dir, "queue.db"))
		var accepted []string
		for {
			body := strconv.Itoa(len(accepted)) + strings.Repeat("x", 200_000)
			if b.Publish(t.Context(), qt.DurableQueue, []byte(body)) != nil {
				break
			}
			accepted = append(accepted, body)
		}
		if err := b.Ready(); err == nil || !strings.Contains(err.Error(), "full") {
			t.Fatalf("with the disk full, Ready returned %v", err)
		}
		c := qt.Consume(t, b, qt.DurableQueue, 100)
		must.NoError(t, c.Ack(qt.ExpectDeliveries(t, c, accepted[0])))
		qt.ExpectDeliveries(t, c, accepted[1:]...)

		must.NoError(t, os.Remove(fillerPath))
		testenv.WaitUntil(t, "Ready, with no publish to prompt it", func() bool { return b.Ready() == nil })
		qt.Publish(t, b, qt.DurableQueue, "after")
		must.NoError(t, b.Close())
		c = qt.Consume(t, openTestBroker(t, filepath.Join(dir, "queue.db")), qt.DurableQueue, 100)
		qt.ExpectDeliveries(t, c, append(accepted[1:], "after")...)
	})
}

func TestPublish_MessagesSurviveProcessKill(t *testing.T) {
	const variable = "WARDWIRE_TEST_QUEUE_FILE"
	if path := os.Getenv(variable); path != "" {
		b := openTestBroker(t, path)
		for i := range 100_000 {
			qt.Publish(t, b, qt.DurableQueue, strconv.Itoa(i))
			fmt.Println(i)
		}
		return
	}
	path := newQueuePath(t)
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+path)
	out, err := child.StdoutPipe()
	must.NoError(t, err)
	must.NoError(t, child.Start())
	var confirmed []string
	for lines := bufio.NewScanner(out); lines.Scan(); {
		confirmed = append(confirmed, lines.Text())
		if len(confirmed) == 50 {
			must.NoError(t, child.Process.Kill())
		}
	}
	if child.Wait() == nil || len(confirmed) < 50 {
		t.Fatalf("the publisher was not killed at work: %v", confirmed)
	}
	qt.ExpectDeliveries(t, qt.Consume(t, openTestBroker(t, path), qt.DurableQueue, 100), confirmed...)
}

func BenchmarkQueue_PublishDeliverAck(b *testing.B) {
	qt.RunBenchmark(b, func(b *testing.B) queue.Broker { return openTestBroker(b, newQueuePath(b)) })
}
