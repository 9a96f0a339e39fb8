package fhir

import (
	"slices"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/search"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// A Patient is the FHIR Patient resource that represents a ward.Patient, with the same id.
type Patient struct {
	ResourceHeader
	Identifier []identifier `json:"identifier"`
	Name       []humanName  `json:"name,omitempty"`
	BirthDate  string       `json:"birthDate,omitempty"`
}

type humanName struct {
	Family string   `json:"family,omitempty"`
	Given  []string `json:"given,omitempty"`
}

// NewPatient returns p as a FHIR Patient resource. mrnSystem is the identifier system of the site's
// record numbers.
func NewPatient(p ward.Patient, mrnSystem string) Patient {
	resource := Patient{ResourceHeader: ResourceHeader{"Patient", p.ID}, BirthDate: p.BirthDate}
	for i, number := range p.ListMRNs() {
		id := identifier{Use: "usual", Type: newTerminologyConcept("v2-0203", "MR"), System: mrnSystem, Value: number}
		if i > 0 {
			id.Use = "old"
		}
		resource.Identifier = append(resource.Identifier, id)
	}
	if p.FamilyName+p.GivenName != "" {
		resource.Name = []humanName{{Family: p.FamilyName, Given: strings.Fields(p.GivenName)}}
	}
	return resource
}

// A PatientSearch is a parsed Patient search: which patients to load, and the filters to apply to
// them.
type PatientSearch struct {
	Paging
	PatientIDs []string // if not nil, the patient ids to load
	MRNs       []string // otherwise, if not nil, the record numbers to load
	SearchText string   // otherwise, the text to search for

	mrnSystem string
	filters   []func(ward.Patient) bool
}

var patientSearchParameters = []searchParameter[PatientSearch]{
	{"_id", "token", func(s *PatientSearch, value string) error {
		ids := splitAtUnescaped(value, ',')
		s.PatientIDs, s.filters = ids, append(s.filters, func(p ward.Patient) bool { return slices.Contains(ids, p.ID) })
		return nil
	}},
	{"identifier", "token", func(s *PatientSearch, value string) error {
		numbers := append([]string{}, parseSearchTokens(value).listCodesInSystem(s.mrnSystem)...)
		s.MRNs, s.filters = numbers, append(s.filters, func(p ward.Patient) bool { return slices.ContainsFunc(numbers, p.HasMRN) })
		return nil
	}},
	{"name", "string", newNameFilter(func(p ward.Patient) string { return p.GivenName + " " + p.FamilyName })},
	{"family", "string", newNameFilter(func(p ward.Patient) string { return p.FamilyName })},
	{"given", "string", newNameFilter(func(p ward.Patient) string { return p.GivenName })},
	{"birthdate", "date", func(s *PatientSearch, value string) error {
		date := strings.TrimPrefix(value, "eq")
		if _, err := time.Parse(time.DateOnly, date); err != nil {
			return apperr.Invalid.New("invalid_search_date", "must be one whole date, as 1954-03-27")
		}
		s.SearchText, s.filters = s.SearchText+" "+date, append(s.filters, func(p ward.Patient) bool { return p.BirthDate == date })
		return nil
	}},
}

// newNameFilter returns the parser of a name parameter. A patient matches if any word of getName's
// result begins with the parameter's value, ignoring case and accents.
func newNameFilter(getName func(ward.Patient) string) func(*PatientSearch, string) error {
	return func(s *PatientSearch, value string) error {
		if err := setSingleValue(new(string), value); err != nil {
			return err
		}
		pattern := search.New(language.Und, search.Loose).CompileString(" " + unescapeSearchValue(value))
		s.SearchText, s.filters = s.SearchText+" "+unescapeSearchValue(value), append(s.filters, func(p ward.Patient) bool {
			start, _ := pattern.IndexString(" " + getName(p))
			return start >= 0
		})
		return nil
	}
}

// ParsePatientSearch parses rawQuery, the URL query of a Patient search. mrnSystem is the
// identifier system of the site's record numbers.
func ParsePatientSearch(rawQuery, mrnSystem string) (s PatientSearch, err error) {
	s.mrnSystem = mrnSystem
	s.Paging, err = parseSearchQuery(rawQuery, patientSearchParameters, &s)
	s.SearchText = strings.TrimSpace(s.SearchText)
	return s, err
}

// Matches reports whether patient p satisfies every parameter of the search.
func (s PatientSearch) Matches(p ward.Patient) bool {
	return !slices.ContainsFunc(s.filters, func(passes func(ward.Patient) bool) bool { return !passes(p) })
}

var errOnePatientRequired = apperr.Invalid.New("search_patient_required", "name one patient, with the parameter patient or patient.identifier")

// A SearchSubject identifies the patient whom a FHIR search is about, by id or by record number.
type SearchSubject struct{ PatientID, MRNToken string }

// ParseMRN returns the record number in s.MRNToken. It reports false unless the token has a number
// whose system is mrnSystem or unspecified.
func (s SearchSubject) ParseMRN(mrnSystem string) (string, bool) {
	if numbers := parseSearchTokens(s.MRNToken).listCodesInSystem(mrnSystem); len(numbers) > 0 {
		return numbers[0], true
	}
	return "", false
}

// buildSubjectParameters returns, for each of names, the parameters that select a patient by
// reference or by identifier.
func buildSubjectParameters[S any](getSubject func(*S) *SearchSubject, names ...string) (parameters []searchParameter[S]) {
	byID := func(s *S, value string) error {
		if at := strings.LastIndex(value, "Patient/"); at >= 0 && !strings.Contains(value, ",") {
			value = value[at+len("Patient/"):]
		}
		return setSingleValue(&getSubject(s).PatientID, value)
	}
	byNumber := func(s *S, value string) error { return setSingleValue(&getSubject(s).MRNToken, value) }
	for _, name := range names {
		parameters = append(parameters,
			searchParameter[S]{name, "reference", byID},
			searchParameter[S]{name + ":Patient", "", byID},
			searchParameter[S]{name + ".identifier", "", byNumber})
	}
	return parameters
}
