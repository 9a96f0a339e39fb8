package lookup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
	"github.com/wardwire/wardwire/services/lookup/opensearch"
)

const searchQueuePrefetchCount = 256

// runIndexer applies the search queue's patient changes to the search indexes until an error
// occurs; unacknowledged changes then return to the queue. During an index rebuild, it copies one
// batch of patients after each batch of changes.
func (w *Worker) runIndexer(ctx context.Context) error {
	consumer, err := w.Broker.Consume(ctx, topology.SearchIndexQueue, searchQueuePrefetchCount)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for building := false; ; {
		last, ids, err := w.receivePatientChanges(ctx, consumer.Deliveries(), !building)
		if err != nil {
			return err
		}
		// The indexState is read after the received changes were made. An index that the indexState
		// does not list yet will be built later, and so will include those changes.
		s, err := w.reconcileIndexes(ctx)
		if err == nil {
			err = w.indexPatients(ctx, s, ids)
		}
		if err == nil && last != nil {
			err = consumer.Ack(*last)
		}
		if building = s.RebuildingIndexName != ""; err == nil && building {
			err = w.advanceIndexRebuild(ctx, s)
		}
		if err != nil {
			return err
		}
	}
}

// receivePatientChanges reads the messages waiting in deliveries, and returns the last delivery and
// the patient ids in all of them. If shouldBlock is true, it waits for the first message.
func (w *Worker) receivePatientChanges(ctx context.Context, deliveries <-chan queue.Delivery, shouldBlock bool) (lastDelivery *queue.Delivery, patientIDs []string, err error) {
	for ; len(patientIDs) < maxPatientsPerBatch && (shouldBlock || len(deliveries) > 0); shouldBlock = false {
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case d, open := <-deliveries:
			if !open {
				return nil, nil, queue.ErrClosed
			}
			var m patientChangeMessage
			unreadable := json.Unmarshal(d.Body, &m)
			if m.FormatVersion > lookupapi.ProtocolVersion {
				return nil, nil, fmt.Errorf("this worker reads format %d, not %d; upgrade it", lookupapi.ProtocolVersion, m.FormatVersion)
			}
			if unreadable != nil {
				if err := w.requestIndexRebuild(ctx, "a message in its queue cannot be read"); err != nil {
					return nil, nil, err
				}
			}
			lastDelivery, patientIDs = &d, append(patientIDs, m.PatientIDs...)
		}
	}
	return lastDelivery, patientIDs, nil
}

func (w *Worker) requestIndexRebuild(ctx context.Context, reason string) error {
	w.Log.Warn("rebuilding the search index", "because", reason)
	_, err := w.updateIndexState(ctx, (*indexState).startIndexRebuild)
	return err
}

// reconcileIndexes makes the search server match the stored indexState: it deletes the indexes
// marked for deletion, and creates or rebuilds missing ones. It returns the resulting indexState.
func (w *Worker) reconcileIndexes(ctx context.Context) (indexState, error) {
	s, err := indexStateCollection.GetOrZero(ctx, w.Store, indexStateRecordID)
	if err != nil {
		return s, err
	}
	for _, name := range s.IndexNamesToDelete {
		if err := w.SearchClient.DeleteIndex(ctx, name); err != nil {
			return s, err
		}
	}
	deleted, lost := s.IndexNamesToDelete, []string(nil)
	for _, name := range s.listLiveAndRebuildingIndexes() {
		switch exists, err := w.SearchClient.HasIndex(ctx, name); {
		case err != nil:
			return s, err
		case exists:
		case name == s.RebuildingIndexName && s.LastCopiedPatientID == "":
			if err := w.SearchClient.CreateIndex(ctx, name); err != nil {
				return s, err
			}
		default:
			w.Log.Warn("rebuilding the search index", "because", "it has gone")
			lost = append(lost, name)
		}
	}
	if len(deleted)+len(lost) == 0 {
		return s, nil
	}
	_, err = w.updateIndexState(ctx, func(s *indexState) {
		s.IndexNamesToDelete = slices.DeleteFunc(s.IndexNamesToDelete, func(name string) bool { return slices.Contains(deleted, name) })
		if slices.Contains(lost, s.LiveIndexName) {
			s.markIndexForDeletion(&s.LiveIndexName)
		}
		if slices.Contains(lost, s.RebuildingIndexName) || s.LiveIndexName == "" && s.RebuildingIndexName == "" {
			s.startIndexRebuild()
		}
	})
	if err != nil {
		return s, err
	}
	return w.reconcileIndexes(ctx)
}

func (s indexState) listLiveAndRebuildingIndexes() []string {
	return slices.DeleteFunc([]string{s.LiveIndexName, s.RebuildingIndexName}, func(name string) bool { return name == "" })
}

// indexPatients writes the current records of patientIDs to the live index and to any index being
// rebuilt, as named by s.
func (w *Worker) indexPatients(ctx context.Context, s indexState, patientIDs []string) error {
	if len(patientIDs) == 0 {
		return nil
	}
	records, err := w.Store.Get(ctx, ward.PatientCollection().Name, patientIDs...)
	if err != nil {
		return err
	}
	docs, err := buildDocuments(records)
	if err != nil {
		return err
	}
	known := map[string]bool{}
	for _, d := range docs {
		known[d.PatientID] = true
	}
	for _, id := range patientIDs {
		if !known[id] {
			docs = append(docs, opensearch.PatientDocument{PatientID: id})
		}
	}
	for _, name := range s.listLiveAndRebuildingIndexes() {
		// The patient records were just read from the store, so a newer version in the index most
		// likely means that the store was restored from a backup.
		if err = w.SearchClient.PutDocuments(ctx, name, docs); errors.Is(err, opensearch.ErrVersionConflict) {
			err = nil
			if s.RebuildingIndexName == "" {
				err = w.requestIndexRebuild(ctx, opensearch.ErrVersionConflict.Error())
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// advanceIndexRebuild copies the next batch of patients to the index being rebuilt, or makes that
// index live if every patient has been copied. previous is the indexState before this step.
func (w *Worker) advanceIndexRebuild(ctx context.Context, previous indexState) error {
	records, err := w.Store.List(ctx, ward.PatientCollection().Name, previous.LastCopiedPatientID, maxPatientsPerBatch)
	if err != nil {
		return err
	}
	docs, err := buildDocuments(records)
	if err != nil {
		return err
	}
	if len(docs) == 0 {
		err = w.SearchClient.RefreshIndex(ctx, previous.RebuildingIndexName)
	} else {
		err = w.SearchClient.PutDocuments(ctx, previous.RebuildingIndexName, docs)
	}
	if err != nil && !errors.Is(err, opensearch.ErrVersionConflict) {
		return err
	}
	_, err = w.updateIndexState(ctx, func(s *indexState) {
		switch {
		case s.RebuildingIndexName != previous.RebuildingIndexName || s.LastCopiedPatientID != previous.LastCopiedPatientID:
		case len(docs) > 0:
			s.LastCopiedPatientID = docs[len(docs)-1].PatientID
			s.CopiedPatientCount += len(docs)
		default:
			s.markIndexForDeletion(&s.LiveIndexName)
			s.LiveIndexName = s.RebuildingIndexName
			s.RebuildingIndexName = ""
			s.LastCopiedPatientID = ""
		}
	})
	return err
}

func buildDocuments(records []store.Record) ([]opensearch.PatientDocument, error) {
	docs := make([]opensearch.PatientDocument, len(records))
	for i, r := range records {
		p, err := ward.PatientCollection().Decode(r)
		if err != nil {
			return nil, err
		}
		docs[i].PatientID = r.ID
		if p.MergedIntoPatientID == "" {
			docs[i] = opensearch.PatientDocument{PatientID: r.ID, RecordVersion: r.Version, SearchTerms: p.BuildSearchDocument().BuildTerms().ListAllTerms(), LastWardID: p.LastWardID(), IsAdmitted: p.OpenStay() != nil}
		}
	}
	return docs, nil
}
