package vitals

import "slices"

// ListSupersededValues returns the values of r.BeforeAmendment that the sender has since corrected
// or withdrawn.
func (r Reading) ListSupersededValues() []Value {
	if r.BeforeAmendment == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.BeforeAmendment.Values), func(original Value) bool {
		current, ok := r.FindValue(original.Measure)
		return ok && current.Number == original.Number && current.IsNull == original.IsNull
	})
}
