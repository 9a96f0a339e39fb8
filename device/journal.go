package device

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/wardwire/wardwire/internal/platform/atomicfile"
)

const (
	journalHeader = "wardwire outbox 1\n"
	// compactionThresholdReadings is how many acknowledged readings a journal may hold before it is
	// considered for compaction.
	compactionThresholdReadings = 1000
)

// journal is the append-only file that persists an outbox. After the header, each line is a
// journalRecord as JSON, preceded by its CRC-32 in eight hexadecimal digits and a space.
type journal struct {
	path           string
	fileLock       *flock.Flock
	entryCount     int  // readings in the file, acknowledged or not
	hasPartialLine bool // the last write failed, and may have left part of a line
}

// journalRecord is one line of the journal. It either adds readings to the outbox or marks readings
// as acknowledged.
type journalRecord struct {
	AddedEntries         []*outboxEntry `json:"add,omitempty"`
	AckedSequenceNumbers []uint64       `json:"ack,omitempty"`
}

func (r journalRecord) encodeLine() ([]byte, error) {
	body, err := json.Marshal(r)
	return fmt.Appendf(nil, "%08x %s\n", crc32.ChecksumIEEE(body), body), err
}

func parseJournalLine(line []byte) (r journalRecord, ok bool) {
	sum, body, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(" "))
	ok = string(sum) == fmt.Sprintf("%08x", crc32.ChecksumIEEE(body)) &&
		json.Unmarshal(body, &r) == nil && !slices.Contains(r.AddedEntries, nil)
	return r, ok
}

// openJournal locks dir against other clients, and returns the journal there and its unacknowledged
// readings, with sequence numbers reassigned from 1.
func openJournal(dir string, log *slog.Logger) (*journal, []*outboxEntry, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, err
	}
	j := &journal{path: filepath.Join(dir, "outbox"), fileLock: flock.New(filepath.Join(dir, "outbox.lock"))}
	if locked, err := j.fileLock.TryLock(); err != nil {
		return nil, nil, err
	} else if !locked {
		return nil, nil, fmt.Errorf("another client is using %s; give each its own directory", dir)
	}
	entries, err := j.recoverEntries(log)
	if err != nil {
		return nil, nil, errors.Join(err, j.close())
	}
	return j, entries, nil
}

// recoverEntries returns the unacknowledged readings in the journal file, and rewrites the file to
// hold only those readings.
func (j *journal) recoverEntries(log *slog.Logger) ([]*outboxEntry, error) {
	data, err := os.ReadFile(j.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, j.rewriteFile(nil)
	} else if err != nil {
		return nil, err
	}
	entries, corruptLineCount, err := parseJournal(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", j.path, err)
	}
	if corruptLineCount > 0 {
		// A corrupt journal is copied aside instead of causing an error, since failing to start
		// would also lose every future reading.
		copyPath := fmt.Sprintf("%s.damaged-%d", j.path, time.Now().Unix())
		if err := atomicfile.WriteFile(copyPath, data, 0o600); err != nil {
			return nil, err
		}
		log.Error("the outbox is damaged, and readings may be lost; sending the rest", "lines", corruptLineCount, "copy", copyPath)
	}
	for i, e := range entries {
		e.SequenceNumber = uint64(i + 1)
	}
	return entries, j.rewriteFile(entries)
}

// parseJournal returns the unacknowledged readings in data, and the number of corrupt lines. An
// unterminated last line does not count as corrupt, because the Send that wrote it never returned.
func parseJournal(data []byte) (entries []*outboxEntry, corruptLineCount int, err error) {
	lines, ok := bytes.CutPrefix(data, []byte(journalHeader))
	if !ok {
		return nil, 0, errors.New("not an outbox of format 1; if a newer client wrote it, use that client")
	}
	pending := map[uint64]*outboxEntry{}
	for line := range bytes.Lines(lines) {
		r, ok := parseJournalLine(line)
		if !ok {
			if len(line) > 1 && line[len(line)-1] == '\n' {
				corruptLineCount++
			}
			continue
		}
		for _, e := range r.AddedEntries {
			pending[e.SequenceNumber] = e
		}
		for _, seq := range r.AckedSequenceNumbers {
			delete(pending, seq)
		}
	}
	return sortBySequence(pending), corruptLineCount, nil
}

// appendRecord appends r to the journal, and syncs the file if r adds readings. An acknowledgement
// record is not synced, since losing it only causes a resend.
func (j *journal) appendRecord(r journalRecord) error {
	line, err := r.encodeLine()
	if err != nil {
		return err
	}
	if j.hasPartialLine {
		line = append([]byte("\n"), line...)
	}
	f, err := os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	n, err := f.Write(line)
	if n > 0 {
		j.hasPartialLine = err != nil
	}
	if err == nil && len(r.AddedEntries) > 0 {
		j.entryCount += len(r.AddedEntries)
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// needsCompaction reports whether rewriting the journal file with only its pendingCount
// unacknowledged readings would at least halve its size.
func (j *journal) needsCompaction(pendingCount int) bool {
	return j.entryCount > 2*pendingCount+compactionThresholdReadings
}

// rewriteFile atomically replaces the journal file with a new file that holds only the readings in
// entries.
func (j *journal) rewriteFile(entries []*outboxEntry) error {
	data := []byte(journalHeader)
	for one := range slices.Chunk(entries, 1) {
		line, err := journalRecord{AddedEntries: one}.encodeLine()
		if err != nil {
			return err
		}
		data = append(data, line...)
	}
	j.entryCount = len(entries) // even on failure, so that a full disk is not retried at every acknowledgement
	return atomicfile.WriteFile(j.path, data, 0o600)
}

func (j *journal) close() error { return j.fileLock.Close() }
