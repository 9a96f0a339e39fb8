package opensearch

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/wardwire/wardwire/internal/domain/patientsearch/terms"
)

// minLengthForOneEdit and minLengthForTwoEdits are the shortest word lengths, in runes, at which a
// fuzzy match allows an edit distance of one and of two.
const minLengthForOneEdit, minLengthForTwoEdits = 3, 6

// A FuzzyQuery selects the patients whose names match SearchText apart from typing errors.
type FuzzyQuery struct {
	SearchText   string
	WardIDs      []string   // if not nil, the patient's last ward is one of these
	AdmittedOnly bool       // only admitted patients
	AfterSortKey HitSortKey // the last hit of the previous page
	MaxHitCount  int
}

// A HitSortKey orders search hits: fewest edits first, then admitted patients. The key does not
// depend on other documents, so it is stable between pages.
type HitSortKey struct {
	MatchScore int
	PatientID  string
}

// A Hit is a matching patient as last indexed, which may be out of date.
type Hit struct {
	HitSortKey
	Terms []string
}

// getMaxEditDistance returns the edit distance allowed for word. It is 0 for a number, because a similar
// number belongs to another patient.
func getMaxEditDistance(word string) int {
	switch n := utf8.RuneCountInString(word); {
	case n < minLengthForOneEdit || terms.HasDigit(word):
		return 0
	case n < minLengthForTwoEdits:
		return 1
	}
	return 2
}

// SearchFuzzy returns the patients in the index indexName who match q with typing errors. Exact
// matches are excluded.
func (c *Client) SearchFuzzy(ctx context.Context, indexName string, q FuzzyQuery) ([]Hit, error) {
	var fuzzyQueries, exact []any
	for _, words := range terms.ListQueryInterpretations(q.SearchText) {
		var fuzzyClauses, exactClauses []any
		for _, word := range words {
			prefix := jsonObject{"prefix": jsonObject{"terms": word}}
			alternatives := []any{buildConstantScoreQuery(6, prefix)}
			for n := 1; n <= getMaxEditDistance(word); n++ {
				// The constant_score rewrite makes OpenSearch try every spelling within the edit
				// distance. By default it tries only the 50 closest.
				fuzzy := jsonObject{"value": word, "fuzziness": n, "rewrite": "constant_score"}
				alternatives = append(alternatives, buildConstantScoreQuery(6-2*n, jsonObject{"fuzzy": jsonObject{"terms": fuzzy}}))
			}
			fuzzyClauses, exactClauses = append(fuzzyClauses, buildDisMaxQuery(alternatives)), append(exactClauses, prefix)
		}
		exact = append(exact, jsonObject{"bool": jsonObject{"filter": exactClauses}})
		if slices.ContainsFunc(words, func(word string) bool { return getMaxEditDistance(word) > 0 }) {
			fuzzyQueries = append(fuzzyQueries, jsonObject{"bool": jsonObject{"must": fuzzyClauses}})
		}
	}
	if fuzzyQueries == nil {
		return nil, nil
	}

	admitted, filters := jsonObject{"term": jsonObject{"admitted": true}}, []any{}
	if q.WardIDs != nil {
		filters = append(filters, jsonObject{"terms": jsonObject{"ward": q.WardIDs}})
	}
	if q.AdmittedOnly {
		filters = append(filters, admitted)
	}
	request := jsonObject{
		"query": jsonObject{"bool": jsonObject{"must": buildDisMaxQuery(fuzzyQueries), "must_not": exact, "filter": filters, "should": buildConstantScoreQuery(1, admitted)}},
		"sort":  []any{"_score", "id"}, "size": q.MaxHitCount, "track_total_hits": false,
	}
	if q.AfterSortKey.PatientID != "" {
		request["search_after"] = []any{q.AfterSortKey.MatchScore, q.AfterSortKey.PatientID}
	}
	var answer struct {
		Hits *struct {
			Hits []struct {
				Score  float64         `json:"_score"`
				Source PatientDocument `json:"_source"`
			}
		}
	}
	if err := c.sendRequest(ctx, http.MethodPost, indexName+"/_search", "allow_partial_search_results=false", &answer, request); err != nil {
		return nil, err
	}
	if answer.Hits == nil {
		return nil, errors.New("the search server's answer has no list of hits")
	}
	hits := make([]Hit, len(answer.Hits.Hits))
	for i, h := range answer.Hits.Hits {
		hits[i] = Hit{HitSortKey{int(h.Score), h.Source.PatientID}, h.Source.SearchTerms}
	}
	return hits, nil
}

func buildConstantScoreQuery(score int, filter jsonObject) jsonObject {
	return jsonObject{"constant_score": jsonObject{"filter": filter, "boost": score}}
}

func buildDisMaxQuery(queries []any) jsonObject {
	return jsonObject{"dis_max": jsonObject{"queries": queries}}
}
