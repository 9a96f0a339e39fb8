package audit

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/internal/platform/metrics"
	"github.com/wardwire/wardwire/internal/platform/retry"
)

const (
	checkpointInterval = time.Second
	// checkpointLogInterval is how often a checkpoint is written to the process log.
	checkpointLogInterval = time.Minute
	// permanentCheckpointInterval is how often a checkpoint is kept in the checkpoint file
	// permanently. These checkpoints show roughly from which entry a tampered log was rewritten.
	permanentCheckpointInterval = 24 * time.Hour
	// finalCheckpointTimeout is the time limit for verifying new entries and saving a checkpoint at
	// shutdown.
	finalCheckpointTimeout = 2 * time.Second
)

// A CheckpointStore keeps checkpoints of the audit log in a data directory, outside the database. A
// checkpoint is replaced only after the hash chain from it to a later checkpoint is verified, so
// one that no longer matches the log remains as evidence of tampering. No secret key is needed.
type CheckpointStore struct {
	auditLog               *Log
	dir                    string
	logger                 *slog.Logger
	tamperDetectionCounter prometheus.Counter

	mu                  sync.Mutex
	appendedCheckpoints []Checkpoint // from AppendEvents, not yet verified

	lastVerifiedCheckpoint                         Checkpoint
	isStartCheckpointLoaded                        bool
	lastLoggedCheckpoint                           Checkpoint
	nextCheckpointLogAt, nextPermanentCheckpointAt time.Time // earliest times to log a checkpoint, and to keep one permanently
}

// NewCheckpointStore returns a CheckpointStore that verifies log and saves its checkpoints in the
// directory dir.
func NewCheckpointStore(log *Log, dir string, logger *slog.Logger, registry prometheus.Registerer) *CheckpointStore {
	tamperCount := metrics.NewCounter(registry, "wardwire_audit_breaches_total", "Times that the audit log was found altered or cut short.")
	return &CheckpointStore{auditLog: log, dir: dir, logger: logger, tamperDetectionCounter: tamperCount}
}

// AppendEvents appends JSON-encoded events to the audit log; the writer service calls it. It
// retains the last appended entry's checkpoint, so that an entry deleted before the next
// verification is still detected.
func (w *CheckpointStore) AppendEvents(ctx context.Context, events []json.RawMessage) error {
	last, err := w.auditLog.appendEvents(ctx, events)
	if last.Seq > 0 {
		w.mu.Lock()
		defer w.mu.Unlock()
		// Bound appendedCheckpoints in case verification keeps failing: keep the oldest 100
		// checkpoints and the newest one.
		w.appendedCheckpoints = append(w.appendedCheckpoints[:min(len(w.appendedCheckpoints), 100)], last)
	}
	return err
}

// Run verifies new entries and saves a checkpoint every checkpointInterval, and once more after ctx
// ends.
func (w *CheckpointStore) Run(ctx context.Context) error {
	for ctx.Err() == nil { // the calls below fail only when ctx ends
		_ = retry.Do(ctx, w.logger, "take a checkpoint of the audit log", func() error { return w.verifyNewEntries(ctx) })
		_ = retry.Sleep(ctx, checkpointInterval)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalCheckpointTimeout)
	defer cancel()
	w.nextCheckpointLogAt = time.Time{}
	if err := w.verifyNewEntries(ctx); err != nil {
		w.logger.Warn("cannot take a last checkpoint of the audit log", "error", err)
	}
	return nil
}

func (w *CheckpointStore) verifyNewEntries(ctx context.Context) error {
	if err := w.loadStartCheckpoint(ctx); err != nil {
		return err
	}
	w.mu.Lock()
	written := slices.Clone(w.appendedCheckpoints)
	w.mu.Unlock()

	verifier := chainVerifier{currentCheckpoint: w.lastVerifiedCheckpoint, pendingCheckpoints: sortAndDeduplicateCheckpoints(written)}
	if err := verifier.run(ctx, w.auditLog); err != nil {
		return err
	}
	if err := w.saveVerificationResult(ctx, verifier); err != nil {
		return err
	}
	w.mu.Lock()
	w.appendedCheckpoints = slices.DeleteFunc(w.appendedCheckpoints, func(c Checkpoint) bool { return slices.Contains(written, c) })
	w.mu.Unlock()

	if now := time.Now(); w.lastVerifiedCheckpoint != w.lastLoggedCheckpoint && !now.Before(w.nextCheckpointLogAt) {
		w.logger.Info("audit checkpoint", "checkpoint", w.lastVerifiedCheckpoint.String())
		w.lastLoggedCheckpoint = w.lastVerifiedCheckpoint
		w.nextCheckpointLogAt = now.Add(checkpointLogInterval)
	}
	return nil
}

// loadStartCheckpoint sets lastVerifiedCheckpoint, once, to the directory's newest checkpoint or,
// if it has none, to the log's last entry.
func (w *CheckpointStore) loadStartCheckpoint(ctx context.Context) error {
	if w.isStartCheckpointLoaded {
		return nil
	}
	saved, err := ReadCheckpoints(w.dir)
	if err != nil {
		return err
	}
	if len(saved) > 0 {
		w.lastVerifiedCheckpoint = saved[len(saved)-1]
	} else if err := w.resetToLastEntry(ctx, nil); err != nil {
		return err
	}
	w.isStartCheckpointLoaded = true
	return nil
}

func (w *CheckpointStore) saveVerificationResult(ctx context.Context, verifier chainVerifier) error {
	if len(verifier.problems) > 0 {
		if err := w.resetToLastEntry(ctx, append(verifier.mismatchedCheckpoints, w.lastVerifiedCheckpoint)); err != nil {
			return err
		}
		w.tamperDetectionCounter.Inc()
		w.logger.Error("the audit log has been tampered with, or the store has lost data; run `wardwire audit verify`",
			"problem", verifier.problems[0], "checkpoints", formatCheckpoints(verifier.mismatchedCheckpoints))
		return nil
	}
	if verifier.currentCheckpoint == w.lastVerifiedCheckpoint {
		return nil
	}
	superseded := w.lastVerifiedCheckpoint
	if now := time.Now(); !now.Before(w.nextPermanentCheckpointAt) {
		superseded = Checkpoint{}
		w.nextPermanentCheckpointAt = now.Add(permanentCheckpointInterval)
	}
	if err := saveCheckpoints(w.dir, []Checkpoint{verifier.currentCheckpoint}, superseded); err != nil {
		return err
	}
	w.lastVerifiedCheckpoint = verifier.currentCheckpoint
	return nil
}

// resetToLastEntry sets lastVerifiedCheckpoint to the log's last entry without verifying the
// earlier entries. It also saves evidenceCheckpoints permanently in the checkpoint file.
func (w *CheckpointStore) resetToLastEntry(ctx context.Context, evidenceCheckpoints []Checkpoint) error {
	head, err := w.auditLog.readLastCheckpoint(ctx)
	if err != nil {
		return err
	}
	// head comes from the database, which is untrusted. Discard malformed checkpoints, so that they
	// cannot corrupt the checkpoint file.
	isMalformed := func(c Checkpoint) bool { return !checkpointPattern.MatchString(c.String()) }
	if isMalformed(head) {
		head = Checkpoint{}
	}
	if keep := slices.DeleteFunc(append(evidenceCheckpoints, head), isMalformed); len(keep) > 0 {
		if err := saveCheckpoints(w.dir, keep, Checkpoint{}); err != nil {
			return err
		}
	}
	w.lastVerifiedCheckpoint = head
	w.nextPermanentCheckpointAt = time.Time{}
	return nil
}

func formatCheckpoints(all []Checkpoint) (texts []string) {
	for _, c := range all {
		texts = append(texts, c.String())
	}
	return texts
}
