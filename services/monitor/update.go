package monitor

import (
	"context"
	"fmt"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/boardview"
	"github.com/wardwire/wardwire/services/monitor/checkpoint"
	"github.com/wardwire/wardwire/services/monitor/state"
)

// Update implements state.SynchronizedAccessor. With s.mu locked, it applies the pending cache
// changes and then calls edit. After unlocking, it broadcasts the resulting board events, once
// those of every earlier update have been broadcast.
func (s *leaderSession) Update(ctx context.Context, edit func(live *state.State, now vitals.Time)) {
	s.mu.Lock()
	batches := s.applyStateEdit(edit)
	if len(batches) == 0 {
		s.mu.Unlock()
		return
	}
	previousDone := s.lastBroadcastDone
	done := make(chan struct{})
	defer close(done)
	s.lastBroadcastDone = done
	s.mu.Unlock()

	if previousDone != nil {
		<-previousDone
	}
	for _, batch := range batches {
		if batch.UnencodableEventName != "" {
			s.Log.Error("cannot encode an event; screens will take a fresh snapshot", "event", batch.UnencodableEventName)
		}
		// If the broadcast fails, viewers detect the sequence gap and request a new snapshot.
		_ = s.Broker.Broadcast(ctx, topology.FormatWardTopic(batch.WardID), batch.Encode())
	}
}

// applyStateEdit applies the pending cache changes, calls edit on the live state, requests any
// latest-value restores and checkpoint that are due, and returns the event batches to broadcast.
// The caller holds s.mu.
func (s *leaderSession) applyStateEdit(edit func(*state.State, vitals.Time)) (batches []boardview.WardEventBatch) {
	now := s.readClockAndApplyStep()
	if changes := s.cacheChanges.drainChanges(); changes != nil {
		s.liveState.ApplyCacheChanges(changes, now)
		batches = s.liveState.CollectChanges(now)
	}
	edit(s.liveState, now)
	batches = append(batches, s.liveState.CollectChanges(now)...)

	s.backfillScheduler.RequestLatestValueRestores(s.liveState.DrainPatientIDsToRestore(), now)
	if s.liveState.IsCheckpointDue() || s.unackedDeliveryCount >= monitorQueuePrefetchCount/4 {
		s.checkpointWriter.RequestSave()
	}
	return batches
}

// WithLock calls access with the live state while s.mu is locked. It implements
// state.SynchronizedAccessor.
func (s *leaderSession) WithLock(access func(*state.State)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	access(s.liveState)
}

// updateStateAndWaitForJournal runs edit through Update, and returns any error from edit. Otherwise
// it returns nil once the change is in the journal, or errNotLeader if ctx ends first.
func (s *leaderSession) updateStateAndWaitForJournal(ctx context.Context, edit func(*state.State, vitals.Time) error) (err error) {
	var saved <-chan struct{}
	s.Update(ctx, func(live *state.State, now vitals.Time) {
		if err = edit(live, now); err == nil {
			saved = s.checkpointWriter.RequestSave()
		}
	})
	if err != nil {
		return err
	}
	select {
	case <-saved:
		return nil
	case <-ctx.Done():
		return errNotLeader
	}
}

// recoverState rebuilds s.liveState at the start of the session, from the census and the
// checkpoints that earlier monitors left in the journal.
func (s *leaderSession) recoverState(ctx context.Context) error {
	recovery := s.liveState.StartRecovery(s.sessionStartedAt)
	s.recoveredAlertIDs = recovery.RecoveredAlertIDs
	return s.checkpointWriter.Recover(ctx, func(e envelope.Envelope) {
		for _, kind := range recovery.ApplyJournalMessage(e) {
			s.Log.Error("skipping an unreadable entry in the monitor's journal", "kind", kind)
		}
	}, func() {
		s.Update(ctx, func(_ *state.State, now vitals.Time) {
			if step := recovery.Finish(now); step.Offset() != 0 {
				s.logClockStep(step)
			}
		})
	})
}

// buildCheckpoint returns the journal messages for the unsaved changes, or for the entire state if
// isFull, with a function that acknowledges the queue deliveries applied so far. It implements
// checkpoint.BuildCheckpointFunc.
func (s *leaderSession) buildCheckpoint(isFull bool, unpublishedRevisions []alerts.Alert) (batch checkpoint.PendingCheckpoint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch.JournalMessages, batch.AlertRevisions = s.liveState.BuildCheckpoint(isFull, unpublishedRevisions, s.lastClockSample.wallTime)
	lastDelivery := s.lastDelivery
	hasDeliveries := s.unackedDeliveryCount > 0
	s.unackedDeliveryCount = 0
	batch.AckQueueDeliveries = func() error {
		if !hasDeliveries {
			return nil
		}
		if err := s.consumer.Ack(lastDelivery); err != nil {
			return fmt.Errorf("acknowledge readings: %w", err)
		}
		return nil
	}
	return batch
}
