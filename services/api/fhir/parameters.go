package fhir

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	cursorParameter = "_cursor"
	defaultPageSize = 100
	maxPageSize     = 1000
	// maxSearchValues limits the total number of parameter values in one search query.
	maxSearchValues = 200
)

// A searchParameter is a parameter that a search of type S supports. One table of them serves both
// to parse a search and to describe it in the CapabilityStatement.
type searchParameter[S any] struct {
	name, fhirType string
	parse          func(s *S, value string) error // called for each occurrence
}

// Paging holds the page size and cursor of a search.
type Paging struct {
	PageSize int
	Cursor   string
}

// parseSearchQuery parses rawQuery into the search s, and returns its paging. It rejects any
// parameter that is not in supportedParameters, because ignoring a filter would return unrequested
// results.
func parseSearchQuery[S any](rawQuery string, supportedParameters []searchParameter[S], s *S) (Paging, error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return Paging{}, apperr.Invalid.New("unreadable_query", "the query cannot be read: {reason}", err)
	}
	if strings.Count(rawQuery, "&")+strings.Count(rawQuery, ",")+strings.Count(strings.ToUpper(rawQuery), "%2C") > maxSearchValues {
		return Paging{}, apperr.Invalid.New("too_many_search_values", "a search takes at most {max} values", maxSearchValues)
	}
	paging := Paging{PageSize: defaultPageSize}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		for _, value := range query[name] {
			known := slices.IndexFunc(supportedParameters, func(p searchParameter[S]) bool { return p.name == name })
			switch {
			case name == "_format" && strings.Contains(value, "json"), name == "_pretty":
			case value == "":
				err = apperr.Invalid.New("search_value_missing", "has no value")
			case name == cursorParameter:
				paging.Cursor = value
			case name == "_count":
				paging.PageSize, err = parsePositiveInt(value)
				paging.PageSize = min(paging.PageSize, maxPageSize)
			case known >= 0:
				err = supportedParameters[known].parse(s, value)
			default:
				err = apperr.Invalid.New("search_parameter_unsupported", "is not supported here; see /fhir/metadata")
			}
			if err != nil {
				return Paging{}, apperr.Invalid.New("invalid_search_parameter", "the parameter {parameter:q} {reason}", name, err)
			}
		}
	}
	return paging, nil
}

func parsePositiveInt(value string) (int, error) {
	if n, err := strconv.Atoi(value); err == nil && n > 0 {
		return n, nil
	}
	return 0, apperr.Invalid.New("search_value_not_positive", "must be a whole number above 0")
}

// setSingleValue stores value in *target. It returns an error if value is empty, is a list, or
// differs from a value already in *target.
func setSingleValue(target *string, value string) error {
	if value == "" || *target != "" && *target != value || len(splitAtUnescaped(value, ',')) > 1 {
		return apperr.Invalid.New("search_value_repeated", "takes one value")
	}
	*target = value
	return nil
}

// splitAtUnescaped cuts value at each separator that no backslash escapes.
func splitAtUnescaped(value string, separator byte) (parts []string) {
	start := 0
	for i := 0; i < len(value); i++ {
		switch value[i] {
		case '\\':
			i++
		case separator:
			parts, start = append(parts, value[start:i]), i+1
		}
	}
	return append(parts, value[start:])
}

var unescapeSearchValue = strings.NewReplacer(`\\`, `\`, `\,`, ",", `\|`, "|", `\$`, "$").Replace

// A searchToken is a value of a token parameter: "code", "system|code" or "system|".
type searchToken struct {
	system, code     string
	matchesAnySystem bool
}

// A searchTokenList holds the comma-separated tokens of one search parameter, any of which may
// match.
type searchTokenList []searchToken

func parseSearchTokens(value string) (tokens searchTokenList) {
	for _, text := range splitAtUnescaped(value, ',') {
		system := splitAtUnescaped(text, '|')[0]
		if system == text {
			tokens = append(tokens, searchToken{code: unescapeSearchValue(text), matchesAnySystem: true})
		} else {
			tokens = append(tokens, searchToken{system: unescapeSearchValue(system), code: unescapeSearchValue(text[len(system)+1:])})
		}
	}
	return tokens
}

func (tokens searchTokenList) matchesAny(codings ...coding) bool {
	return slices.ContainsFunc(tokens, func(t searchToken) bool {
		return slices.ContainsFunc(codings, func(c coding) bool {
			return (t.matchesAnySystem || t.system == c.System) && (t.code == c.Code || t.code == "" && !t.matchesAnySystem)
		})
	})
}

// listCodesInSystem returns the code of each token whose system is either the given system or
// unspecified.
func (tokens searchTokenList) listCodesInSystem(system string) (codes []string) {
	for _, t := range tokens {
		if (t.matchesAnySystem || t.system == system) && t.code != "" {
			codes = append(codes, t.code)
		}
	}
	return codes
}

// datePrecisions lists the accepted date layouts, each with the length of the period that it
// denotes. A date with no zone is in UTC.
var datePrecisions = []struct {
	layout  string
	y, m, d int
	clock   time.Duration
}{
	{layout: "2006", y: 1},
	{layout: "2006-01", m: 1},
	{layout: time.DateOnly, d: 1},
	{layout: "2006-01-02T15:04Z07:00", clock: time.Minute},
	{layout: "2006-01-02T15:04", clock: time.Minute},
	{layout: time.RFC3339, clock: time.Second},
	{layout: "2006-01-02T15:04:05", clock: time.Second},
}

// parseDateSpan returns the span that the value of a date parameter selects.
func parseDateSpan(value string) (vitals.Span, error) {
	prefix := "eq"
	if len(value) > 2 && value[0] > '9' {
		prefix, value = value[:2], value[2:]
	}
	value = strings.ReplaceAll(value, " ", "+") // restores an offset's unescaped +
	for _, p := range datePrecisions {
		start, err := time.Parse(p.layout, value)
		if err != nil {
			continue
		}
		if strings.Contains(value, ".") {
			p.clock = time.Millisecond
		}
		from, to := vitals.FromTime(start), vitals.FromTime(start.AddDate(p.y, p.m, p.d).Add(p.clock))
		switch prefix {
		case "eq":
			return vitals.Span{From: from, To: to}, nil
		case "ge":
			return vitals.Span{From: from, To: vitals.Forever}, nil
		case "gt", "sa":
			return vitals.Span{From: to, To: vitals.Forever}, nil
		case "le":
			return vitals.Span{To: to}, nil
		case "lt", "eb":
			return vitals.Span{To: from}, nil
		}
	}
	return vitals.Span{}, apperr.Invalid.New("invalid_search_time", "must be one date or time, after eq, ge, gt, le, lt, sa or eb if need be")
}
