package lookup

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
)

const (
	// maxPatientsPerBatch is the most patients that go in one queue message or one index request.
	maxPatientsPerBatch = 2000

	// changeFeedHeartbeatInterval is how often an idle change feed saves its change log position
	// and publishes an empty message, which makes the indexer check that the search indexes exist.
	changeFeedHeartbeatInterval = 5 * time.Second
)

// A patientChangeMessage is a search queue message with the ids of changed patients. The indexer
// reads each patient's record from the store, so the message holds no patient details and can never
// be out of date.
type patientChangeMessage struct {
	FormatVersion int      `json:"format"`
	PatientIDs    []string `json:"patients,omitempty"`
}

// runChangeFeed copies the store's change log to the queue until an error occurs. It saves a
// position only after publishing all earlier changes, so a crash, or several workers running it at
// once, can only duplicate a message.
func (w *Worker) runChangeFeed(ctx context.Context) error {
	s, err := indexStateCollection.GetOrZero(ctx, w.Store, indexStateRecordID)
	if err != nil {
		return err
	}
	err = store.ErrPositionLost
	if s.ChangeLogPosition != "" {
		err = w.publishChangeLogEntries(ctx, s.ChangeLogPosition)
	}
	for errors.Is(err, store.ErrPositionLost) {
		if s, err = w.resetChangeFeedPosition(ctx); err == nil {
			err = w.publishChangeLogEntries(ctx, s.ChangeLogPosition)
		}
	}
	return err
}

// resetChangeFeedPosition moves the saved change feed position to the end of the store's change
// log, and starts an index rebuild to cover the skipped changes. It returns the updated indexState.
func (w *Worker) resetChangeFeedPosition(ctx context.Context) (indexState, error) {
	head, err := w.Store.GetHeadPosition(ctx)
	if err != nil {
		return indexState{}, err
	}
	return w.updateIndexState(ctx, func(s *indexState) {
		s.ChangeLogPosition = head
		s.startIndexRebuild()
	})
}

func (w *Worker) publishChangeLogEntries(ctx context.Context, from store.ChangePosition) error {
	var published time.Time
	return w.Store.FollowChanges(ctx, from, []string{ward.PatientCollection().Name}, func(changes []store.Record, at store.ChangePosition) error {
		if len(changes) == 0 && time.Since(published) < changeFeedHeartbeatInterval {
			return nil
		}
		published = time.Now()
		ids := make([]string, len(changes))
		for i, r := range changes {
			ids[i] = r.ID
		}
		if err := w.publishChangedPatientIDs(ctx, ids); err != nil {
			return err
		}
		_, err := w.updateIndexState(ctx, func(s *indexState) { s.ChangeLogPosition = at })
		return err
	})
}

// publishChangedPatientIDs publishes patientIDs to the search queue in batches of up to
// maxPatientsPerBatch. If patientIDs is empty, it publishes one empty message.
func (w *Worker) publishChangedPatientIDs(ctx context.Context, patientIDs []string) error {
	slices.Sort(patientIDs)
	for patientIDs = slices.Compact(patientIDs); ; {
		n := min(len(patientIDs), maxPatientsPerBatch)
		body, _ := json.Marshal(patientChangeMessage{FormatVersion: lookupapi.ProtocolVersion, PatientIDs: patientIDs[:n]}) // strings always encode
		err := w.Broker.Publish(ctx, topology.SearchIndexQueue, body)
		if patientIDs = patientIDs[n:]; err != nil || len(patientIDs) == 0 {
			return err
		}
	}
}
