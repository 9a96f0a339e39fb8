// Package searchindex defines the store keys by which patients are searched: the keys of a
// PatientDocument, and the key ranges that contain a query's matches. Package ward writes the keys,
// so searchindex does not import ward.
package searchindex

import (
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/patientsearch/terms"
	"github.com/wardwire/wardwire/internal/platform/store"
)

// These constants name the search indexes. Each key has four parts: index name, ward scope,
// admission status and text. Each key is stored under AllWardsScope and under the patient's last
// ward, so that a user limited to one ward scans only that ward's entries. The admission status
// sorts admitted patients first.
const (
	fullNameIndexName  = "list" // the whole name
	wordIndexName      = "word" // each name, record number, birth date and bed
	mrnSuffixIndexName = "tail" // each record number, reversed
	namePairIndexName  = "pair" // each name, prefixed by the initial of each other name
)

// AllWardsScope takes the place of a ward id in the copy of each search key that is scanned by
// searches across all wards.
const AllWardsScope = ""

// These limits keep a patient's search keys within the store's limits on key count and length.
const (
	maxNameTermsPerPatient = 14
	maxRunesPerKeyPart     = 32
)

// minMRNSuffixLength is the shortest query word that can match the end of a record number.
const minMRNSuffixLength = 3

// A PatientDocument holds the searchable fields of one patient.
type PatientDocument struct {
	FamilyName, GivenName, BirthDate string
	MRNs                             []string
	Bed, LastWard                    string
	IsAdmitted                       bool
}

// BuildKeys returns the index keys by which a search finds d.
func (d PatientDocument) BuildKeys() (keys []string) {
	t := d.BuildTerms()
	order := truncateRunes(terms.NormalizeToAlphanumeric(d.FamilyName)+" "+terms.NormalizeToAlphanumeric(d.GivenName), maxRunesPerKeyPart)
	entries := [][]string{{fullNameIndexName, order}}
	for _, term := range slices.Concat(t.nameDateAndBedTerms, t.mrnTerms) {
		entries = append(entries, []string{wordIndexName, truncateRunes(term, maxRunesPerKeyPart), order})
	}
	for _, number := range t.mrnTerms {
		entries = append(entries, []string{mrnSuffixIndexName, buildReversedMRNKey(number)})
	}
	for i, a := range t.nameDateAndBedTerms {
		for j, b := range t.nameDateAndBedTerms {
			if i != j && !terms.IsBirthDateTerm(a) && !terms.IsBirthDateTerm(b) {
				entries = append(entries, []string{namePairIndexName, buildNamePairKey(a, b), truncateRunes(b, maxRunesPerKeyPart)})
			}
		}
	}

	tier := formatAdmissionKeyPart(d.IsAdmitted)
	for _, scope := range slices.Compact([]string{AllWardsScope, d.LastWard}) {
		for _, e := range entries {
			keys = append(keys, store.BuildIndexKey(append([]string{e[0], scope, tier}, e[1:]...)...))
		}
	}
	return keys
}

func formatAdmissionKeyPart(isAdmitted bool) string {
	if isAdmitted {
		return "in"
	}
	return "out"
}

// buildNamePairKey prefixes name with the initial of otherName, so that a query such as "smi jo"
// scans one range instead of every Smith or every John.
func buildNamePairKey(name, otherName string) string {
	return truncateRunes(otherName, 1) + truncateRunes(name, maxRunesPerKeyPart)
}

func buildReversedMRNKey(mrn string) string {
	letters := []rune(mrn)
	slices.Reverse(letters)
	return truncateRunes(string(letters), maxRunesPerKeyPart)
}

func truncateRunes(text string, maxRunes int) string {
	for i := range text {
		maxRunes--
		if maxRunes < 0 {
			return text[:i]
		}
	}
	return text
}

// PatientTerms holds the normalized names, birth date, bed and record numbers of one patient,
// against which query words are matched.
type PatientTerms struct {
	nameDateAndBedTerms []string
	mrnTerms            []string
}

// ListAllTerms returns all the terms that a query word can match by prefix.
func (t PatientTerms) ListAllTerms() []string {
	return slices.Concat(t.nameDateAndBedTerms, t.mrnTerms)
}

// BuildTerms returns the normalized terms of d.
func (d PatientDocument) BuildTerms() (t PatientTerms) {
	t.nameDateAndBedTerms = terms.BuildNameTerms(d.FamilyName, d.GivenName)
	t.nameDateAndBedTerms = t.nameDateAndBedTerms[:min(len(t.nameDateAndBedTerms), maxNameTermsPerPatient)]
	if d.BirthDate != "" {
		t.nameDateAndBedTerms = append(t.nameDateAndBedTerms, terms.FormatBirthDateTerm(d.BirthDate))
	}
	if bed := terms.NormalizeToAlphanumeric(d.Bed); bed != "" {
		t.nameDateAndBedTerms = append(t.nameDateAndBedTerms, bed)
	}
	for _, number := range d.MRNs {
		number = terms.NormalizeToAlphanumeric(number)
		if number != "" {
			t.mrnTerms = append(t.mrnTerms, number)
		}
	}
	return t
}

// MatchesWords reports whether each of words matches a distinct term. words must be sorted longest
// first, so that a short word cannot consume the only term that matches a long one.
func (t PatientTerms) MatchesWords(words []string) bool {
	unmatched := slices.Clone(t.nameDateAndBedTerms)
	for _, word := range words {
		begins := func(term string) bool { return strings.HasPrefix(term, word) }
		ends := func(term string) bool { return strings.HasSuffix(term, word) }
		switch i := slices.IndexFunc(unmatched, begins); {
		case i >= 0:
			unmatched = slices.Delete(unmatched, i, i+1)
		case (len(words) == 1 || terms.HasDigit(word)) && slices.ContainsFunc(t.mrnTerms, begins):
		case mayBeMRNSuffix(word) && slices.ContainsFunc(t.mrnTerms, ends):
		default:
			return false
		}
	}
	return true
}

func mayBeMRNSuffix(word string) bool {
	return len(word) >= minMRNSuffixLength && terms.HasDigit(word) && !terms.IsBirthDateTerm(word)
}
