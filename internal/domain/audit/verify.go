package audit

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/store"
)

const (
	maxReportedProblems = 100
	scanPageSize        = 1000
)

// A VerifyReport says whether the audit log's hash chain and indexes are intact, and lists the
// problems found.
type VerifyReport struct {
	IsIntact               bool     `json:"intact"`
	EntryCount             int64    `json:"entries" doc:"The place of the last entry."`
	CheckpointedEntryCount int64    `json:"vouched" doc:"How many entries a checkpoint from outside the database vouches for."`
	LastEntryCheckpoint    string   `json:"checkpoint,omitempty" doc:"To be kept somewhere safe, for the next check. Absent unless the log is intact."`
	Problems               []string `json:"problems,omitempty" doc:"The first hundred."`
}

// Verify checks the whole hash chain and its indexes, and compares the chain with checkpoints that
// were stored outside the database. Writers may append concurrently.
func (l *Log) Verify(ctx context.Context, checkpoints []Checkpoint) (VerifyReport, error) {
	head, err := readHeadCheckpoint(ctx, l.db)
	if err != nil {
		return VerifyReport{}, err
	}
	// Compare the expected and stored index keys in constant memory, by adding the hashes of one
	// set and subtracting those of the other. The random seed prevents precomputed collisions.
	seed, sum := maphash.MakeSeed(), uint64(0)
	w := chainVerifier{pendingCheckpoints: sortAndDeduplicateCheckpoints(checkpoints), onEntry: func(e Entry) {
		for _, key := range e.buildIndexKeys() {
			sum += maphash.String(seed, store.EncodeCursor(key, e.ID))
		}
	}}
	if err := w.run(ctx, l); err != nil {
		return VerifyReport{}, err
	}
	if w.currentCheckpoint.Seq < head.Seq || w.currentCheckpoint.Seq == head.Seq && w.currentCheckpoint != head {
		w.addProblem("the log does not end where the store says it does, at entry %d", head.Seq)
	}

	newest := w.currentCheckpoint.Seq
	err = l.scanEntries(ctx, store.NewKeyRange(), func(cursor string, e Entry) {
		newest = max(newest, e.Seq)
		if e.Seq <= w.currentCheckpoint.Seq {
			sum -= maphash.String(seed, cursor)
		}
	})
	if err != nil {
		return VerifyReport{}, err
	}
	if head, err = readHeadCheckpoint(ctx, l.db); err != nil {
		return VerifyReport{}, err
	}
	if len(w.problems) == 0 && (sum != 0 || newest > head.Seq) {
		w.addProblem("the index does not match the entries, so a search of the log may leave some out or show false ones")
	}

	report := VerifyReport{IsIntact: len(w.problems) == 0, EntryCount: w.currentCheckpoint.Seq, CheckpointedEntryCount: w.lastMatchedCheckpointSeq, Problems: w.problems}
	if report.IsIntact && w.currentCheckpoint.Seq > 0 {
		report.LastEntryCheckpoint = w.currentCheckpoint.String()
	}
	return report, nil
}

// A chainVerifier checks the hash chain from a starting checkpoint to the last entry.
type chainVerifier struct {
	currentCheckpoint  Checkpoint
	pendingCheckpoints []Checkpoint // still to be matched, ordered by Seq
	onEntry            func(Entry)  // may be nil

	lastMatchedCheckpointSeq int64        // Seq of the last checkpoint that matched
	mismatchedCheckpoints    []Checkpoint // checkpoints that did not match
	problems                 []string
}

func (w *chainVerifier) run(ctx context.Context, l *Log) error {
	// The scan includes the starting checkpoint's entry. Otherwise a truncated log would look like
	// one with no new entries.
	start, resuming := w.currentCheckpoint, w.currentCheckpoint.Seq > 0
	r := store.NewKeyRange("seq")
	if resuming {
		r.From = store.BuildIndexKey("seq", formatSeqKey(start.Seq))
		w.pendingCheckpoints = sortAndDeduplicateCheckpoints(append(slices.DeleteFunc(w.pendingCheckpoints, func(c Checkpoint) bool { return c.Seq < start.Seq }), start))
	}
	err := l.scanEntries(ctx, r, func(_ string, e Entry) {
		if !resuming || e.Seq != start.Seq {
			w.verifyEntry(e)
		}
		resuming = false
		w.advanceAndMatchCheckpoints(e)
	})
	if err != nil {
		return err
	}
	if n := len(w.pendingCheckpoints); n > 0 {
		w.addProblem("the log has been cut short: a checkpoint shows that it once reached entry %d", w.pendingCheckpoints[n-1].Seq)
		w.mismatchedCheckpoints = append(w.mismatchedCheckpoints, w.pendingCheckpoints...)
	}
	return nil
}

func (w *chainVerifier) verifyEntry(e Entry) {
	switch expected := w.currentCheckpoint.Seq + 1; {
	case e.Seq == expected+1:
		w.addProblem("entry %d is missing", expected)
	case e.Seq > expected:
		w.addProblem("entries %d to %d are missing", expected, e.Seq-1)
	case e.Seq < expected:
		w.addProblem("what follows entry %d is out of place, or cannot be read", w.currentCheckpoint.Seq)
	case e.Hash != e.computeHash(w.currentCheckpoint.Hash):
		w.addProblem("entry %d has been altered, or the one before it has", e.Seq)
	}
	if w.onEntry != nil {
		w.onEntry(e)
	}
}

func (w *chainVerifier) advanceAndMatchCheckpoints(e Entry) {
	w.currentCheckpoint = e.toCheckpoint()
	for ; len(w.pendingCheckpoints) > 0 && w.pendingCheckpoints[0].Seq <= e.Seq; w.pendingCheckpoints = w.pendingCheckpoints[1:] {
		if c := w.pendingCheckpoints[0]; c == w.currentCheckpoint {
			w.lastMatchedCheckpointSeq = c.Seq
		} else {
			w.addProblem("the log has been rewritten: up to entry %d, it is not what a checkpoint recorded", c.Seq)
			w.mismatchedCheckpoints = append(w.mismatchedCheckpoints, c)
		}
	}
}

func (w *chainVerifier) addProblem(format string, args ...any) {
	if len(w.problems) < maxReportedProblems {
		w.problems = append(w.problems, fmt.Sprintf(format, args...))
	}
}

// scanEntries calls visit for each index entry in r. An undecodable record is passed as a zero
// Entry, which always fails chain verification.
func (l *Log) scanEntries(ctx context.Context, r store.IndexRange, visit func(cursor string, e Entry)) error {
	for r.Limit = scanPageSize; ; {
		page, err := l.db.Scan(ctx, entryCollection.Name, r)
		if err != nil {
			return fmt.Errorf("read the audit log: %w", err)
		}
		for _, found := range page {
			e, err := entryCollection.Decode(found.Record)
			if err != nil {
				e = Entry{}
			}
			visit(found.Cursor, e)
			r.AfterCursor = found.Cursor
		}
		if len(page) < scanPageSize {
			return nil
		}
	}
}
