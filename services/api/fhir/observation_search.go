package fhir

import (
	"iter"
	"net/url"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

// An ObservationSearch is a parsed FHIR Observation search: one patient, a time span, an order and
// code filters.
type ObservationSearch struct {
	Paging
	Subject     SearchSubject
	Span        vitals.Span
	OldestFirst bool

	query                  url.Values
	candidateKinds         []observationKind // the kinds that can still match
	filters                []func(Observation) bool
	cursorTime             vitals.Time // the time of the Observation that Cursor names
	maxObservationsPerCode int         // the max parameter of $lastn: Observations to return for each code
}

// A ReadingIterator yields a patient's readings within an ObservationSearch's span, in that
// search's order.
type ReadingIterator = iter.Seq2[vitals.Reading, error]

var observationFilterParameters = append(
	buildSubjectParameters(func(s *ObservationSearch) *SearchSubject { return &s.Subject }, "patient", "subject"),
	searchParameter[ObservationSearch]{"category", "token", newCodeFilter(func(o Observation) []coding { return o.Category[0].Coding })},
	searchParameter[ObservationSearch]{"code", "token", newCodeFilter(func(o Observation) []coding { return o.Code.Coding })},
	searchParameter[ObservationSearch]{"component-code", "token", newCodeFilter(listComponentCodes)},
	searchParameter[ObservationSearch]{"combo-code", "token", newCodeFilter(func(o Observation) []coding {
		return append(listComponentCodes(o), o.Code.Coding...)
	})},
	searchParameter[ObservationSearch]{"status", "token", newCodeFilter(func(Observation) []coding {
		return []coding{{"http://hl7.org/fhir/observation-status", "final"}}
	})},
	searchParameter[ObservationSearch]{"date", "date", func(s *ObservationSearch, value string) error {
		span, err := parseDateSpan(value)
		s.Span = s.Span.Intersect(span)
		return err
	}},
)

var observationSearchParameters = append(slices.Clip(observationFilterParameters),
	searchParameter[ObservationSearch]{"_sort", "", func(s *ObservationSearch, value string) error {
		s.OldestFirst = value == "date"
		if !s.OldestFirst && value != "-date" {
			return apperr.Invalid.New("invalid_sort_order", "must be date or -date")
		}
		return nil
	}})

var lastNOperationParameters = append(slices.Clip(observationFilterParameters),
	searchParameter[ObservationSearch]{"max", "", func(s *ObservationSearch, value string) (err error) {
		s.maxObservationsPerCode, err = parsePositiveInt(value)
		if s.maxObservationsPerCode > maxPageSize {
			return apperr.Invalid.New("search_value_too_large", "is at most {max}", maxPageSize)
		}
		return err
	}})

func listComponentCodes(o Observation) (codes []coding) {
	for _, c := range o.Component {
		codes = append(codes, c.Code.Coding...)
	}
	return codes
}

// newCodeFilter returns the parser of a token parameter that is matched against getCodings of each
// Observation. The parser also removes the candidateKinds that cannot match, so that hours of
// history with only those kinds are not read.
func newCodeFilter(getCodings func(Observation) []coding) func(*ObservationSearch, string) error {
	return func(s *ObservationSearch, value string) error {
		requested := parseSearchTokens(value)
		passes := func(o Observation) bool { return requested.matchesAny(getCodings(o)...) }
		s.filters = append(s.filters, passes)
		s.candidateKinds = slices.DeleteFunc(s.candidateKinds, func(k observationKind) bool {
			fullest := Observation{Category: []*codeableConcept{k.category}, codedValue: codedValue{Code: k.code}}
			for _, p := range k.components {
				fullest.Component = append(fullest.Component, codedValue{Code: p.code})
			}
			return !passes(fullest)
		})
		return nil
	}
}

// ParseObservationSearch parses rawQuery, the URL query of an Observation search.
func ParseObservationSearch(rawQuery string, catalog *vitals.Catalog) (*ObservationSearch, error) {
	return parseObservationQuery(rawQuery, observationSearchParameters, catalog)
}

// ParseLastNQuery parses the URL query of the FHIR $lastn operation, which selects a patient's newest
// Observations of each code.
func ParseLastNQuery(rawQuery string, catalog *vitals.Catalog) (*ObservationSearch, error) {
	return parseObservationQuery(rawQuery, lastNOperationParameters, catalog)
}

// NewObservationIDSearch returns a search that matches only the Observation with the given resource
// id, or a NotFound error if id is malformed.
func NewObservationIDSearch(id string, catalog *vitals.Catalog) (*ObservationSearch, error) {
	patient, at, ok := ParseObservationID(id)
	if !ok {
		return nil, apperr.NotFound.New("observation_not_found", "there is no such Observation")
	}
	return &ObservationSearch{
		Paging: Paging{PageSize: 1}, Subject: SearchSubject{PatientID: patient}, Span: vitals.Span{From: at, To: at + 1}, candidateKinds: listObservationKinds(catalog),
		// Compare the ids without their patient prefix, because that patient may since have been
		// merged into another.
		filters: []func(Observation) bool{func(o Observation) bool { return trimPatientPrefix(o.ID) == trimPatientPrefix(id) }},
	}, nil
}

func trimPatientPrefix(observationID string) string {
	_, rest, _ := strings.Cut(observationID, ".")
	return rest
}

func parseObservationQuery(rawQuery string, supportedParameters []searchParameter[ObservationSearch], catalog *vitals.Catalog) (*ObservationSearch, error) {
	s := &ObservationSearch{Span: vitals.AllTime, candidateKinds: listObservationKinds(catalog), maxObservationsPerCode: 1}
	var err error
	s.Paging, err = parseSearchQuery(rawQuery, supportedParameters, s)
	if err != nil {
		return nil, err
	}
	s.query, _ = url.ParseQuery(rawQuery) // parseSearchQuery has checked it
	if (s.Subject.PatientID == "") == (s.Subject.MRNToken == "") {
		return nil, errOnePatientRequired
	}
	if s.Cursor == "" {
		return s, nil
	}
	var ok bool
	switch _, s.cursorTime, ok = ParseObservationID(s.Cursor); {
	case !ok:
		return nil, apperr.Invalid.New("invalid_next_link", "follow the bundle's next link unchanged")
	case s.OldestFirst:
		s.Span.From = max(s.Span.From, s.cursorTime)
	default:
		s.Span.To = min(s.Span.To, s.cursorTime+1)
	}
	return s, nil
}

// NeedsMeasure reports whether values of measure can still match the search, so that other history
// need not be read.
func (s *ObservationSearch) NeedsMeasure(measure string) bool {
	return slices.ContainsFunc(s.candidateKinds, func(k observationKind) bool { return k.hasMeasure(measure) })
}

// BuildPage returns one page of Observations from readings, and the next page's cursor.
// Observations with the same time are sorted by id, so a cursor stays valid while more arrive.
func (s *ObservationSearch) BuildPage(patientID string, readings ReadingIterator) (page []Observation, nextCursor string, err error) {
	err = s.forEachMatchGroupByTime(patientID, readings, func(found []Observation) bool {
		for _, o := range found {
			if o.EffectiveAt != s.cursorTime || trimPatientPrefix(o.ID) > trimPatientPrefix(s.Cursor) {
				page = append(page, o)
			}
		}
		return len(page) <= s.PageSize
	})
	if len(page) > s.PageSize {
		page, nextCursor = page[:s.PageSize], page[s.PageSize-1].ID
	}
	return page, nextCursor, err
}

// SelectLastN returns the newest s.maxObservationsPerCode Observations of each code in readings,
// grouped by code. It also returns any that have the same time as the oldest one selected.
func (s *ObservationSearch) SelectLastN(patientID string, readings ReadingIterator) (last []Observation, err error) {
	counts := map[string]int{}
	err = s.forEachMatchGroupByTime(patientID, readings, func(found []Observation) bool {
		for _, o := range found {
			last = append(last, o)
			counts[o.lastNGroupCode]++
		}
		s.candidateKinds = slices.DeleteFunc(s.candidateKinds, func(k observationKind) bool { return counts[k.lastNGroupCode] >= s.maxObservationsPerCode })
		return len(s.candidateKinds) > 0
	})
	slices.SortStableFunc(last, func(a, b Observation) int { return strings.Compare(a.lastNGroupCode, b.lastNGroupCode) })
	return last, err
}

// forEachMatchGroupByTime calls visit with each group of matching Observations that have the same
// time, sorted by id, until visit returns false.
func (s *ObservationSearch) forEachMatchGroupByTime(patientID string, readings ReadingIterator, visit func([]Observation) bool) error {
	var found []Observation
	flush := func() bool {
		slices.SortFunc(found, func(a, b Observation) int { return strings.Compare(a.ID, b.ID) })
		defer func() { found = found[:0] }()
		return visit(found)
	}
	for r, err := range readings {
		if err != nil {
			return err
		}
		if len(found) > 0 && found[0].EffectiveAt != r.Time && !flush() {
			return nil
		}
		for i := range s.candidateKinds {
			if o, ok := s.candidateKinds[i].buildObservation(patientID, r); ok && s.passesFilters(o) {
				found = append(found, o)
			}
		}
	}
	flush()
	return nil
}

func (s *ObservationSearch) passesFilters(o Observation) bool {
	return !slices.ContainsFunc(s.filters, func(passes func(Observation) bool) bool { return !passes(o) })
}
