package lookup

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/patientsearch"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/services/lookup/opensearch"
)

const (
	// A search waits up to fuzzySearchTimeout for the index. After a failure, searches skip the
	// index for indexRetryDelay.
	fuzzySearchTimeout = 500 * time.Millisecond
	indexRetryDelay    = 3 * time.Second

	// fuzzyPageCursorFormat is the fmt format of the cursor of a result page that starts among the
	// fuzzy matches. Its arguments are the score and patient id of the previous hit.
	fuzzyPageCursorFormat = "near %d %s"
	// maxFuzzyHits is the most fuzzy matches that one index query requests.
	maxFuzzyHits = 1000
)

type patientPage = store.Page[ward.Patient]

// searchPatients returns the store's matches, followed by the index's fuzzy matches. An index that
// is stale or down can therefore affect only the fuzzy matches.
func (w *Worker) searchPatients(ctx context.Context, q patientsearch.Query) (page patientPage, err error) {
	wards := w.wardTable.All()
	slices.SortFunc(wards, func(a, b ward.Ward) int { return strings.Compare(a.ID, b.ID) })
	s, err := patientsearch.PrepareSearch(ctx, w.Store, q, wards)
	if err != nil {
		return patientPage{}, err
	}
	var after opensearch.HitSortKey
	if _, cursorErr := fmt.Sscanf(q.PageCursor, fuzzyPageCursorFormat, &after.MatchScore, &after.PatientID); cursorErr != nil {
		if page, err = s.FetchPage(ctx); err != nil || page.NextCursor != "" {
			return page, err
		}
		after = opensearch.HitSortKey{MatchScore: math.MaxInt16, PatientID: "-"} // sorts before every hit
	}
	return w.appendFuzzyMatches(ctx, page, q, s, after)
}

func (w *Worker) appendFuzzyMatches(ctx context.Context, page patientPage, q patientsearch.Query, exactSearch *patientsearch.PreparedSearch, afterSortKey opensearch.HitSortKey) (patientPage, error) {
	fuzzyQuery := opensearch.FuzzyQuery{SearchText: q.SearchText, AfterSortKey: afterSortKey}
	switch {
	case q.CurrentWardID != "":
		fuzzyQuery.WardIDs = []string{q.CurrentWardID}
		fuzzyQuery.AdmittedOnly = true
	case !q.AccessScope.IncludesAllWards:
		fuzzyQuery.WardIDs = append([]string{}, q.AccessScope.WardIDs...)
	}
	for {
		fuzzyQuery.MaxHitCount = min(q.PageSize-len(page.Items)+10, maxFuzzyHits)
		hits := w.searchFuzzyIndex(ctx, fuzzyQuery)
		current, err := w.loadHitPatients(ctx, hits)
		if err != nil {
			return patientPage{}, err
		}
		for _, h := range hits {
			if p, ok := current[h.PatientID]; ok && q.AllowsPatient(p) && !exactSearch.MatchesPatient(p) && slices.Equal(h.Terms, p.BuildSearchDocument().BuildTerms().ListAllTerms()) {
				if len(page.Items) == q.PageSize {
					page.NextCursor = fmt.Sprintf(fuzzyPageCursorFormat, fuzzyQuery.AfterSortKey.MatchScore, fuzzyQuery.AfterSortKey.PatientID)
					return page, nil
				}
				page.Items = append(page.Items, p)
			}
			fuzzyQuery.AfterSortKey = h.HitSortKey
		}
		if len(hits) < fuzzyQuery.MaxHitCount {
			return page, nil
		}
	}
}

// searchFuzzyIndex returns the fuzzy hits for q, or nil if the search index is not configured or is
// unavailable.
func (w *Worker) searchFuzzyIndex(ctx context.Context, q opensearch.FuzzyQuery) []opensearch.Hit {
	if w.SearchClient == nil {
		return nil
	}
	state, _ := w.indexStateTable.Get(indexStateRecordID)
	if state.LiveIndexName == "" || time.Now().UnixMilli() < w.indexRetryAtUnixMillis.Load() {
		w.searchWithoutIndexCounter.Inc()
		return nil
	}
	queryCtx, cancel := context.WithTimeout(ctx, fuzzySearchTimeout)
	defer cancel()
	hits, err := w.SearchClient.SearchFuzzy(queryCtx, state.LiveIndexName, q)
	if err != nil { // a rebuild may have finished since the cache was updated
		if now, _ := indexStateCollection.GetOrZero(queryCtx, w.Store, indexStateRecordID); now.LiveIndexName != "" && now.LiveIndexName != state.LiveIndexName {
			hits, err = w.SearchClient.SearchFuzzy(queryCtx, now.LiveIndexName, q)
		}
	}
	if err != nil && ctx.Err() == nil {
		w.searchWithoutIndexCounter.Inc()
		w.indexRetryAtUnixMillis.Store(time.Now().Add(indexRetryDelay).UnixMilli())
		w.Log.Warn("searching without the index", "error", err)
	}
	return hits
}

// loadHitPatients reads the current records of the patients in hits, and returns them by id.
func (w *Worker) loadHitPatients(ctx context.Context, hits []opensearch.Hit) (map[string]ward.Patient, error) {
	if len(hits) == 0 {
		return nil, nil
	}
	ids := make([]string, len(hits))
	for i, h := range hits {
		ids[i] = h.PatientID
	}
	patients, err := ward.PatientCollection().GetMany(ctx, w.Store, ids...)
	byID := make(map[string]ward.Patient, len(patients))
	for _, p := range patients {
		byID[p.ID] = p
	}
	return byID, err
}
