package searchindex

import (
	"github.com/wardwire/wardwire/internal/domain/patientsearch/terms"
	"github.com/wardwire/wardwire/internal/platform/store"
)

// BuildScanPlans returns alternative scan plans for the patients who match words, with the plan
// that is likely to be fastest first. Each plan is a list of index ranges that together contain
// every match. Each of scopes is a ward id or AllWardsScope. isAdmitted selects admitted patients,
// or all other patients.
func BuildScanPlans(words, scopes []string, isAdmitted bool) (plans [][]store.IndexRange) {
	ranges := func(kind, prefix string) (ranges []store.IndexRange) {
		for _, scope := range scopes {
			ranges = append(ranges, store.NewKeyPrefixRange(kind, scope, formatAdmissionKeyPart(isAdmitted), prefix))
		}
		return ranges
	}
	// buildPairRanges returns two ranges per scope. The first treats name as a complete name and is
	// narrowed by otherName, so "John Smith" does not scan every James Smith. The second covers the
	// longer names that start with name.
	buildPairRanges := func(name, otherName string) (ranges []store.IndexRange) {
		for _, scope := range scopes {
			tier, pair := formatAdmissionKeyPart(isAdmitted), buildNamePairKey(name, otherName)
			longer := store.NewKeyPrefixRange(namePairIndexName, scope, tier, pair)
			longer.From += " " // sorts after the part separator, before any letter
			ranges = append(ranges, store.NewKeyPrefixRange(namePairIndexName, scope, tier, pair, truncateRunes(otherName, maxRunesPerKeyPart)), longer)
		}
		return ranges
	}
	if len(words) == 0 {
		return [][]store.IndexRange{ranges(fullNameIndexName, "")}
	}

	var names []string
	var others [][]store.IndexRange
	for _, word := range words {
		plan := ranges(wordIndexName, truncateRunes(word, maxRunesPerKeyPart))
		switch {
		case mayBeMRNSuffix(word):
			plans = append(plans, append(plan, ranges(mrnSuffixIndexName, buildReversedMRNKey(word))...))
		case terms.IsBirthDateTerm(word):
			plans = append(plans, plan)
		case !terms.HasDigit(word):
			names = append(names, word)
			if len(names) > 2 {
				others = append(others, plan)
			}
		default:
			others = append(others, plan)
		}
	}
	if len(names) == 1 {
		plans = append(plans, ranges(wordIndexName, truncateRunes(names[0], maxRunesPerKeyPart)))
	} else if len(names) > 1 {
		plans = append(plans, buildPairRanges(names[0], names[1]), buildPairRanges(names[1], names[0]))
	}
	return append(plans, others...)
}
