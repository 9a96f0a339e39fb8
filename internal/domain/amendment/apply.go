package amendment

import (
	"cmp"
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

// ApplyToReadings returns readings with amendments applied. Both slices must belong to one device
// and be sorted by time, and readings must have no duplicates. A reading with a superseded value
// has its Original field set, and is returned even if no value is left.
func ApplyToReadings(readings []vitals.Reading, amendments []Amendment) []vitals.Reading {
	if len(amendments) == 0 {
		return readings
	}
	amendmentsByTime := map[vitals.Time][]Amendment{}
	for _, a := range amendments {
		amendmentsByTime[a.MeasuredAt] = append(amendmentsByTime[a.MeasuredAt], a)
	}
	amended := make([]vitals.Reading, 0, len(readings))
	for len(readings) > 0 {
		count := 1
		for count < len(readings) && readings[count].Time == readings[0].Time {
			count++
		}
		group := readings[:count]
		if matching := amendmentsByTime[group[0].Time]; matching != nil {
			group = amendSameTimeReadings(group, matching)
		}
		amended = append(amended, group...)
		readings = readings[count:]
	}
	return amended
}

// amendSameTimeReadings returns stored, whose readings all have the same measurement time, with
// amendments applied. A correction arrives as a separate reading, so its value is moved into the
// reading that it corrects: a corrected systolic pressure then stays with its diastolic pressure.
func amendSameTimeReadings(stored []vitals.Reading, amendments []Amendment) []vitals.Reading {
	originals := slices.SortedStableFunc(slices.Values(stored), func(a, b vitals.Reading) int { return cmp.Compare(a.ReceivedAt, b.ReceivedAt) })
	group := slices.Clone(originals)
	for i := range group {
		group[i].Values = slices.Clone(group[i].Values)
	}
	for _, a := range amendments {
		a.replaceSupersededValues(group, originals)
	}

	// Put the amended readings first, so that removeRepeatedValues keeps their values and drops the
	// duplicates in the other readings.
	var amended, unchanged []vitals.Reading
	for _, r := range group {
		if r.BeforeAmendment != nil {
			amended = append(amended, r)
		} else {
			unchanged = append(unchanged, r)
		}
	}
	group = slices.Concat(amended, unchanged)
	removeRepeatedValues(group)
	group = slices.DeleteFunc(group, func(r vitals.Reading) bool { return len(r.Values) == 0 && r.BeforeAmendment == nil })
	slices.SortStableFunc(group, vitals.CompareReadings)
	return group
}

// replaceSupersededValues replaces or removes, in place, each value in sameTimeReadings that
// amendment a supersedes. originals holds the same readings as they were stored.
func (a Amendment) replaceSupersededValues(sameTimeReadings, originals []vitals.Reading) {
	var candidates []ReportedValue
	var readingIndexes []int
	for i := range originals {
		if value, ok := originals[i].FindValue(a.Measure); ok && NewValueKey(&originals[i], a.Measure) == a.ValueKey {
			candidates = append(candidates, NewReportedValue(&originals[i], value))
			readingIndexes = append(readingIndexes, i)
		}
	}
	replacementIndex := slices.IndexFunc(candidates, func(c ReportedValue) bool {
		isCorrection := slices.ContainsFunc(a.Changes, func(change Change) bool { return !change.IsWithdrawal && change.matchesValue(c.Value) })
		// If the primary sensor's value is withdrawn, another sensor's value can also be the
		// replacement.
		return (isCorrection || slices.ContainsFunc(candidates, hasOtherSensors)) && !a.SupersedesValue(c, candidates)
	})
	for i, candidate := range candidates {
		if !a.SupersedesValue(candidate, candidates) {
			continue
		}
		r := &sameTimeReadings[readingIndexes[i]]
		r.BeforeAmendment = &originals[readingIndexes[i]]
		valueIndex := slices.Index(r.Values, candidate.Value)
		if replacementIndex >= 0 && (candidate.HasOtherSensors || !a.HasSeveralSensors(candidates)) {
			r.Values[valueIndex] = candidates[replacementIndex].Value
		} else {
			r.Values = slices.Delete(r.Values, valueIndex, valueIndex+1)
		}
	}
}

// removeRepeatedValues deletes all but the first copy of each value in sameTimeReadings. The kept
// copy is doubtful only if every copy is, because a correction can make an impossible systolic and
// diastolic pair valid.
func removeRepeatedValues(sameTimeReadings []vitals.Reading) {
	type valueKey struct {
		target ValueKey
		number float64
		isNull bool
	}
	firstCopies := map[valueKey]*vitals.Value{}
	for i := range sameTimeReadings {
		r := &sameTimeReadings[i]
		kept := make([]vitals.Value, 0, len(r.Values)) // never reallocated, so firstCopies stays valid
		for _, v := range r.Values {
			key := valueKey{NewValueKey(r, v.Measure), v.Number, v.IsNull}
			if first := firstCopies[key]; first != nil {
				first.IsDoubtful = first.IsDoubtful && v.IsDoubtful
				continue
			}
			kept = append(kept, v)
			firstCopies[key] = &kept[len(kept)-1]
		}
		r.Values = kept
	}
}
