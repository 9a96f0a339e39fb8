package alerts

import (
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

// SelectWorstSensorValues returns a copy of r in which a measure that several sensors report has
// the value that breaches l most severely, if any does. The alert rules then see one value for each
// measure and time, so an in-range sensor cannot end or delay another sensor's alert.
func (l Limits) SelectWorstSensorValues(r vitals.Reading) vitals.Reading {
	selected := r
	selected.Values = slices.Clone(r.Values)
	for index, value := range r.Values {
		var worst vitals.Bound
		var worstFinding BreachedLimit
		for _, candidate := range r.ListCandidateValues(value.Measure) {
			o := Observation{Value: vitals.Value{Measure: value.Measure, Number: candidate.Number}, Comparator: candidate.Comparator}
			isMaskedZero := value.IsNull && !value.IsDoubtful && candidate.Number == 0 // a zero removed by NullOximetryIfProbeOff
			if isMaskedZero || !l.markUsableIfComparatorBreaches(o).IsUsable() {
				continue
			}
			f := l.classifyValue(value.Measure, candidate.Number)
			isMoreExtreme := candidate.Number < worst.Number
			if worstFinding.IsUpperLimit && f.IsUpperLimit {
				isMoreExtreme = candidate.Number > worst.Number
			}
			if f.Priority.Rank() > worstFinding.Priority.Rank() || f.Priority == worstFinding.Priority && isMoreExtreme {
				worst = candidate
				worstFinding = f
			}
		}
		switch {
		case worstFinding.Priority == "":
		case worst.Comparator == "":
			selected.Values[index] = vitals.Value{Measure: value.Measure, Number: worst.Number}
		default:
			selected.Values[index] = vitals.Value{Measure: value.Measure, IsNull: true, IsDoubtful: true}
			selected.AppendExtraJSONMembers(vitals.FormatJSONMember(value.Measure+vitals.OffScaleBoundKeySuffix, worst.FormatWithComparator()))
		}
	}
	return selected
}

// WithComparator returns o, which is one of r's values, with Comparator and Number set if the
// device gave an inequality such as "<30" instead of a number.
func (o Observation) WithComparator(r *vitals.Reading) Observation {
	if !o.IsDoubtful {
		return o
	}
	if comparator, number := r.FindOffScaleBound(o.Value); comparator != "" {
		o.Comparator = comparator
		o.Number = number
	}
	return o
}

// markUsableIfComparatorBreaches handles an observation that is an inequality, such as "<30". It
// returns o marked usable only if the inequality guarantees a breach of l. Any other inequality is
// marked unusable, and neither raises nor ends an alert.
func (l Limits) markUsableIfComparatorBreaches(o Observation) Observation {
	if o.Comparator == "" {
		return o
	}
	f := l.classifyValue(o.Measure, o.Number)
	breaches := f.Priority != "" && f.IsUpperLimit == (o.Comparator == vitals.GreaterThan)
	o.IsNull = !breaches
	o.IsDoubtful = !breaches
	return o
}
