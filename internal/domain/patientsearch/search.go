// Package patientsearch finds patients in the store: by name, record number, birth date, bed or
// device, and by the ward that they were on at a given time. It only reads.
package patientsearch

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/patientsearch/searchindex"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	initialIndexEntriesPerScan = 48 // index entries read per scan plan in the first round
	maxIndexEntriesPerScan     = 2000
	minHitsToSelectScanPlan    = 3 // once a scan plan has this many hits, the others are dropped

	// maxPageBytes limits the total size of the patient records on one page of results, so that the
	// page fits in one queue message.
	maxPageBytes = 8 << 20
)

// ErrInvalidCursor means that Query.PageCursor is not a cursor that the same query returned.
var ErrInvalidCursor = apperr.Invalid.New("invalid_search_cursor", "that is not a cursor that this search gave out")

// A PreparedSearch is a validated patient query. The search runs in stages: exact matches of a
// record number or device id, then each query interpretation among admitted patients, then each
// among all other patients. A patient belongs to the first stage that matches, so paging needs no
// state to avoid duplicates.
type PreparedSearch struct {
	db              store.RecordStore
	query           Query
	interpretations []queryInterpretation
	exactMatches    []ward.Patient
}

// A searchCursor is the position from which a search resumes.
type searchCursor struct {
	stageIndex, planIndex, rangeOrMatchIndex int // rangeOrMatchIndex is into the scan plan's ranges, or the exact matches
	lastIndexEntryCursor                     string
}

const searchCursorFormat = "%d.%d.%d:"

func (m searchCursor) String() string {
	return fmt.Sprintf(searchCursorFormat, m.stageIndex, m.planIndex, m.rangeOrMatchIndex) + m.lastIndexEntryCursor
}

func parseSearchCursor(text string) (m searchCursor, err error) {
	if text == "" {
		return searchCursor{}, nil
	}
	_, m.lastIndexEntryCursor, _ = strings.Cut(text, ":")
	if _, err := fmt.Sscanf(text, searchCursorFormat, &m.stageIndex, &m.planIndex, &m.rangeOrMatchIndex); err != nil || min(m.stageIndex, m.planIndex, m.rangeOrMatchIndex) < 0 {
		return searchCursor{}, ErrInvalidCursor
	}
	return m, nil
}

type searchHit struct {
	ward.Patient
	recordSizeBytes int
	nextPageCursor  searchCursor // where the next page would resume
}

// PrepareSearch validates q and returns a search for q's patients in db. wards lists the wards that
// q.SearchText may name.
func PrepareSearch(ctx context.Context, db store.RecordStore, q Query, wards []ward.Ward) (*PreparedSearch, error) {
	q.SearchText = strings.TrimSpace(q.SearchText)
	if err := q.validate(); err != nil {
		return nil, err
	}
	exact, err := findExactMatches(ctx, db, q.SearchText)
	return &PreparedSearch{
		db: db, query: q, interpretations: q.listInterpretations(wards),
		exactMatches: slices.DeleteFunc(exact, func(p ward.Patient) bool { return !q.AllowsPatient(p) }),
	}, err
}

// findExactMatches returns the patient whose record number is text, then the patients now linked to
// the device whose id is text.
func findExactMatches(ctx context.Context, db store.RecordStore, text string) ([]ward.Patient, error) {
	if text == "" {
		return nil, nil
	}
	holders, err := ward.PatientCollection().Scan(ctx, db, ward.BuildMRNIndexRange(text))
	if err != nil || !vitals.IsValidID(text) {
		return holders.Items, err
	}
	wards := ward.NewService(db)
	found := holders.Items
	now := vitals.Now()
	for _, device := range slices.Compact([]string{strings.ToUpper(text), text, strings.ToLower(text)}) {
		current, err := wards.ListDeviceLinks(ctx, device, vitals.Span{From: now, To: now + 1})
		if err != nil {
			return nil, err
		}
		for _, l := range current {
			p, err := wards.GetPatient(ctx, l.PatientID)
			if err != nil {
				return nil, err
			}
			if !containsPatient(found, p.ID) {
				found = append(found, p)
			}
		}
	}
	return found, nil
}

func containsPatient(patients []ward.Patient, id string) bool {
	return slices.ContainsFunc(patients, func(p ward.Patient) bool { return p.ID == id })
}

// MatchesPatient reports whether p is among the results of s, on any page.
func (s *PreparedSearch) MatchesPatient(p ward.Patient) bool { return s.findFirstMatchingStage(p) >= 0 }

func (s *PreparedSearch) findFirstMatchingStage(p ward.Patient) int {
	switch {
	case !s.query.AllowsPatient(p):
		return -1
	case containsPatient(s.exactMatches, p.ID):
		return 0
	}
	t := p.BuildSearchDocument().BuildTerms()
	i := slices.IndexFunc(s.interpretations, func(r queryInterpretation) bool { return r.matchesPatient(p, t) })
	switch {
	case i < 0:
		return -1
	case p.OpenStay() == nil:
		return 1 + i + len(s.interpretations)
	}
	return 1 + i
}

// FetchPage returns up to Query.PageSize matching patients, starting at Query.PageCursor.
func (s *PreparedSearch) FetchPage(ctx context.Context) (page store.Page[ward.Patient], err error) {
	from, err := parseSearchCursor(s.query.PageCursor)
	if err != nil {
		return page, err
	}
	var hits []searchHit
	if from.stageIndex == 0 {
		for i := from.rangeOrMatchIndex; i < len(s.exactMatches); i++ {
			hits = append(hits, searchHit{Patient: s.exactMatches[i], nextPageCursor: searchCursor{rangeOrMatchIndex: i + 1}})
		}
		from = searchCursor{stageIndex: 1}
	}
	for ; from.stageIndex <= 2*len(s.interpretations) && len(hits) <= s.query.PageSize; from = (searchCursor{stageIndex: from.stageIndex + 1}) {
		more, err := s.scanStage(ctx, from, s.query.PageSize+1-len(hits))
		if err != nil {
			return page, err
		}
		hits = append(hits, more...)
	}
	size := 0
	for i, h := range hits {
		size += h.recordSizeBytes
		if i == s.query.PageSize || size > maxPageBytes {
			page.NextCursor = hits[i-1].nextPageCursor.String()
			break
		}
		page.Items = append(page.Items, h.Patient)
	}
	return page, nil
}

// scanStage returns up to maxHits hits of the search stage in startCursor. There are no statistics
// on which query word is selective, so the alternative scan plans are scanned in rotation until one
// plan ends or has minHitsToSelectScanPlan hits. A later page uses the plan recorded in
// startCursor.
func (s *PreparedSearch) scanStage(ctx context.Context, startCursor searchCursor, maxHits int) ([]searchHit, error) {
	interpretation := s.interpretations[(startCursor.stageIndex-1)%len(s.interpretations)]
	admitted := startCursor.stageIndex <= len(s.interpretations)
	var scanners []*planScanner
	for i, ranges := range searchindex.BuildScanPlans(interpretation.searchWords, interpretation.listIndexScopes(s.query.AccessScope, admitted), admitted) {
		if startCursor.lastIndexEntryCursor == "" || i == startCursor.planIndex {
			at := startCursor
			at.planIndex = i
			scanners = append(scanners, &planScanner{PreparedSearch: s, indexRanges: ranges, cursor: at, maxHits: maxHits})
		}
	}
	if len(scanners) == 0 {
		return nil, ErrInvalidCursor
	}
	for budget := min(initialIndexEntriesPerScan, maxHits+maxHits/2+8); ; budget = min(2*budget, maxIndexEntriesPerScan) {
		for i, w := range scanners {
			share := budget
			if i > 0 {
				share /= 3 // later plans are less selective, and get a third of the budget
			}
			if err := w.scanEntries(ctx, share); err != nil || w.isFullOrExhausted() {
				return w.hits, err
			}
			if len(w.hits) >= minHitsToSelectScanPlan {
				scanners = []*planScanner{w}
				break
			}
		}
	}
}

// A planScanner scans the index ranges of one scan plan, which together contain every match, and
// collects the matching patients.
type planScanner struct {
	*PreparedSearch
	indexRanges []store.IndexRange
	cursor      searchCursor
	maxHits     int
	hits        []searchHit
}

func (w *planScanner) isFullOrExhausted() bool {
	return len(w.hits) == w.maxHits || w.cursor.rangeOrMatchIndex >= len(w.indexRanges)
}

// scanEntries reads up to maxEntryCount more index entries, and adds the matching patients to
// w.hits.
func (w *planScanner) scanEntries(ctx context.Context, maxEntryCount int) error {
	for maxEntryCount > 0 && !w.isFullOrExhausted() {
		r := w.indexRanges[w.cursor.rangeOrMatchIndex]
		r.AfterCursor = w.cursor.lastIndexEntryCursor
		r.Limit = maxEntryCount
		entries, err := w.db.Scan(ctx, ward.PatientCollection().Name, r)
		if err != nil {
			return fmt.Errorf("search patients: %w", err)
		}
		for _, e := range entries {
			if err := w.addHitIfEntryMatches(e); err != nil || w.isFullOrExhausted() {
				return err
			}
		}
		maxEntryCount -= len(entries)
		if maxEntryCount > 0 {
			w.cursor.rangeOrMatchIndex++
			w.cursor.lastIndexEntryCursor = ""
		}
	}
	return nil
}

func (w *planScanner) addHitIfEntryMatches(e store.IndexEntry) error {
	w.cursor.lastIndexEntryCursor = e.Cursor
	if e.Cursor != w.findFirstEntryCursor(e.Record) {
		return nil
	}
	p, err := ward.PatientCollection().Decode(e.Record)
	if err == nil && w.findFirstMatchingStage(p) == w.cursor.stageIndex {
		w.hits = append(w.hits, searchHit{Patient: p, recordSizeBytes: len(e.Record.Body), nextPageCursor: w.cursor})
	}
	return err
}

// findFirstEntryCursor returns the cursor of patient's first index entry in w.indexRanges. The
// ranges may contain several keys of one patient, and only the first counts as a hit.
func (w *planScanner) findFirstEntryCursor(patient store.Record) string {
	for _, r := range w.indexRanges {
		var first string
		for _, key := range patient.Keys {
			if r.Contains(key) && (first == "" || key < first) {
				first = key
			}
		}
		if first != "" {
			return store.EncodeCursor(first, patient.ID)
		}
	}
	return ""
}
