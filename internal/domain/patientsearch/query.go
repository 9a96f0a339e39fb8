package patientsearch

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/wardwire/wardwire/internal/domain/patientsearch/searchindex"
	"github.com/wardwire/wardwire/internal/domain/patientsearch/terms"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
)

const (
	maxQueryCharacters = 200
	maxQueryWords      = 16
	maxPageSize        = 10_000
)

// An AccessScope is the set of wards whose patients a user may access. The zero value allows none.
type AccessScope struct {
	IncludesAllWards bool     `json:"all,omitempty"`
	WardIDs          []string `json:"wards,omitempty"`
}

// IncludesPatient reports whether p's last ward is within s.
func (s AccessScope) IncludesPatient(p ward.Patient) bool { return s.includesWard(p.LastWardID()) }

func (s AccessScope) includesWard(wardID string) bool {
	return s.IncludesAllWards || wardID != searchindex.AllWardsScope && slices.Contains(s.WardIDs, wardID)
}

// A Query holds the parameters of one page of a patient search.
type Query struct {
	SearchText    string      `json:"text,omitempty"` // as typed; empty matches every patient
	CurrentWardID string      `json:"ward,omitempty"` // if set, only patients now on this ward
	AccessScope   AccessScope `json:"sight"`
	PageSize      int         `json:"limit"`
	PageCursor    string      `json:"after,omitempty"` // the previous page's Next
}

// AllowsPatient reports whether p passes q.AccessScope and q.CurrentWardID, and is not a merged
// record. q.SearchText is ignored.
func (q Query) AllowsPatient(p ward.Patient) bool {
	return p.MergedIntoPatientID == "" && q.AccessScope.IncludesPatient(p) && (q.CurrentWardID == "" || p.CurrentLocation().WardID == q.CurrentWardID)
}

func (q Query) validate() error {
	switch {
	case utf8.RuneCountInString(q.SearchText) > maxQueryCharacters || len(terms.SplitWords(q.SearchText)) > maxQueryWords:
		return apperr.Invalid.New("search_too_long", "a search is at most {max_characters} characters and {max_words} words", maxQueryCharacters, maxQueryWords)
	case q.PageSize < 1 || q.PageSize > maxPageSize:
		return apperr.Invalid.New("page_size_out_of_range", "a page holds from 1 to {max} patients", maxPageSize)
	}
	return nil
}

// A queryInterpretation is one way to parse a query's text into a ward filter and search words.
type queryInterpretation struct {
	wardID      string   // if set, the patient's current ward
	searchWords []string // longest first
}

func (r queryInterpretation) matchesPatient(p ward.Patient, t searchindex.PatientTerms) bool {
	return (r.wardID == "" || r.wardID == p.CurrentLocation().WardID) && t.MatchesWords(r.searchWords)
}

// listInterpretations returns the possible interpretations of q.SearchText, most likely first. The
// text may name any of wards.
func (q Query) listInterpretations(wards []ward.Ward) (all []queryInterpretation) {
	add := func(wardID string, words []string) {
		if wardID == "" || q.AccessScope.includesWard(wardID) && (q.CurrentWardID == "" || q.CurrentWardID == wardID) {
			all = append(all, queryInterpretation{wardID, slices.SortedStableFunc(slices.Values(words), compareLongestFirst)})
		}
	}
	if q.SearchText == "" {
		add(q.CurrentWardID, nil)
		return all
	}
	words := terms.SplitWords(q.SearchText)
	for _, w := range wards {
		if rest, named := removeWardName(words, w); named {
			add(w.ID, removeBedKeyword(rest))
		}
	}
	for _, words := range terms.ListQueryInterpretations(q.SearchText) {
		add(q.CurrentWardID, words)
	}
	if rest := removeBedKeyword(words); len(rest) < len(words) {
		add(q.CurrentWardID, rest)
	}
	return all
}

// removeWardName returns words without the longest run of consecutive words that spells the id or
// name of ward w. isFound reports whether there is such a run.
func removeWardName(words []string, w ward.Ward) (rest []string, isFound bool) {
	id, name := terms.NormalizeToAlphanumeric(w.ID), terms.NormalizeToAlphanumeric(w.Name)
	longest := len("ward") + max(len(id), len(name))
	for i := range words {
		for j, run := i, ""; j < len(words) && len(run) < longest; j++ {
			run += words[j]
			bare := strings.TrimPrefix(run, "ward")
			if (run == id || run == name || bare != "" && (bare == id || bare == name)) && (!isFound || len(words)-(j+1-i) < len(rest)) {
				rest, isFound = slices.Concat(words[:i], words[j+1:]), true
			}
		}
	}
	return rest, isFound
}

// removeBedKeyword removes the word "bed" before a label, so that "bed 7" becomes "7".
func removeBedKeyword(words []string) []string {
	if i := slices.Index(words, "bed"); i >= 0 && i+1 < len(words) {
		return slices.Concat(words[:i], words[i+1:])
	}
	return words
}

func compareLongestFirst(a, b string) int {
	return cmp.Compare(utf8.RuneCountInString(b), utf8.RuneCountInString(a))
}

// listIndexScopes returns the search index scopes (ward ids, or the scope of all wards) to scan for
// r within access. isAdmitted selects admitted patients, or all other patients.
func (r queryInterpretation) listIndexScopes(access AccessScope, isAdmitted bool) []string {
	switch {
	case r.wardID != "" && isAdmitted:
		return []string{r.wardID}
	case r.wardID != "":
		return nil
	case access.IncludesAllWards:
		return []string{searchindex.AllWardsScope}
	}
	return slices.Compact(slices.Sorted(slices.Values(access.WardIDs)))
}
