package alerts

// A HighBreachKey identifies a kind of high-priority breach, as "MEASURE/above", "MEASURE/below"
// or "MEASURE/zero".
type HighBreachKey string

// ListHighBreachKeys returns the keys of measure's breaches of an upper limit, of a lower limit,
// and by the number 0.
func ListHighBreachKeys(measure string) (above, below, zero HighBreachKey) {
	return HighBreachKey(measure + "/above"), HighBreachKey(measure + "/below"), HighBreachKey(measure + "/zero")
}

// GetHighBreachKey returns the kind of high-priority breach of l that o is, or "" if it is none.
func (l Limits) GetHighBreachKey(o Observation) HighBreachKey {
	if !l.IsHighPriorityBreach(o) {
		return ""
	}
	above, below, zero := ListHighBreachKeys(o.Measure)
	switch {
	case o.Number == 0:
		return zero
	case l.classifyValue(o.Measure, o.Number).IsUpperLimit:
		return above
	}
	return below
}

// IsWorseByStep reports whether o, a breach of the kind key, is more extreme than reference by at
// least its measure's worsening step.
func (o Observation) IsWorseByStep(key HighBreachKey, reference float64) bool {
	steps := o.getDefinition().WorseningSteps
	if above, _, _ := ListHighBreachKeys(o.Measure); key == above {
		return o.Number >= reference+steps.Up
	}
	return o.Number <= reference-steps.Down
}
