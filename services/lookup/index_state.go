package lookup

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
	"github.com/wardwire/wardwire/services/lookup/opensearch"
)

// An indexState records the progress of the search index. It is kept in the store, so that any
// worker can resume after another crashes.
type indexState struct {
	ChangeLogPosition   store.ChangePosition `json:"position,omitempty"` // every change up to here is in the queue
	LiveIndexName       string               `json:"live,omitempty"`     // the index that is searched
	RebuildingIndexName string               `json:"next,omitempty"`     // the index being built to replace LiveIndexName
	LastCopiedPatientID string               `json:"after,omitempty"`    // the last patient copied to RebuildingIndexName
	CopiedPatientCount  int                  `json:"copied,omitempty"`
	IndexNamesToDelete  []string             `json:"retired,omitempty"` // indexes still to be deleted
}

const indexStateRecordID = "patients"

var indexStateCollection = store.Collection[indexState]{Name: "search_index", GetID: func(indexState) string { return indexStateRecordID }}

var errIndexNotConfigured = apperr.Conflict.New("search_index_not_configured", "there is no index, and searches need none; for typing slips to be forgiven, give every lookup process --search")

func (w *Worker) updateIndexState(ctx context.Context, change func(*indexState)) (indexState, error) {
	return indexStateCollection.Upsert(ctx, w.Store, indexStateRecordID, func(s *indexState) error {
		change(s)
		return nil
	})
}

// startIndexRebuild generates the name of a new search index to build, resets the copy progress,
// and marks any partly built index for deletion.
func (s *indexState) startIndexRebuild() {
	s.markIndexForDeletion(&s.RebuildingIndexName)
	s.RebuildingIndexName = opensearch.IndexNamePrefix + strings.ToLower(rand.Text()[:12])
	s.LastCopiedPatientID = ""
	s.CopiedPatientCount = 0
}

func (s *indexState) markIndexForDeletion(indexName *string) {
	if *indexName != "" {
		s.IndexNamesToDelete, *indexName = append(s.IndexNamesToDelete, *indexName), ""
	}
}

// getIndexStatus returns the status of the index, after starting a rebuild if r.Rebuild is set.
func (w *Worker) getIndexStatus(ctx context.Context, r lookupapi.IndexStatusRequest) (status lookupapi.IndexStatus, err error) {
	if w.SearchClient == nil {
		return status, errIndexNotConfigured
	}
	if r.ShouldStartRebuild {
		if _, err := w.updateIndexState(ctx, (*indexState).startIndexRebuild); err != nil {
			return status, err
		}
		_ = w.publishChangedPatientIDs(ctx, nil) // the error is ignored, because the next heartbeat also starts the rebuild
	}
	s, err := indexStateCollection.GetOrZero(ctx, w.Store, indexStateRecordID)
	if err != nil {
		return status, err
	}
	status = lookupapi.IndexStatus{ActiveIndexName: s.LiveIndexName, IsRebuilding: s.RebuildingIndexName != "" || s.LiveIndexName == "", RebuildRecordCount: s.CopiedPatientCount}
	ctx, cancel := context.WithTimeout(ctx, indexStatusTimeout)
	defer cancel()
	if _, problem := w.SearchClient.HasIndex(ctx, cmp.Or(s.LiveIndexName, s.RebuildingIndexName, opensearch.IndexNamePrefix)); problem != nil {
		status.UnavailableReason = problem.Error()
	}
	return status, nil
}
