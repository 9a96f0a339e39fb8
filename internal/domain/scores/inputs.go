package scores

import (
	"cmp"
	"iter"
	"math"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// ManualOverlapDuration is how long a manually entered value is scored alongside newer device
// values, with the worse value counting, before a device value replaces it.
const ManualOverlapDuration = 15 * time.Minute

// An Input is the last usable value that one source gave for a parameter. A
// source is a person, or one measure of one device.
type Input struct {
	Parameter  Parameter
	Value      float64
	MeasuredAt vitals.Time
	// StaleAt is when the value goes stale or the source reported no value,
	// whichever is first. It is vitals.Forever for a spot check.
	StaleAt vitals.Time
	// ReplaceableFromTime applies to a continuously measured value: another input replaces this one
	// only if measured at or after ReplaceableFromTime. The field is 0 for a value that is not
	// continuously measured.
	ReplaceableFromTime vitals.Time

	Measure        string // the device's measure; "" if a person gave the value
	Device         string // the device id under which the value is recorded
	IsHiddenOnTile bool   // the patient's dashboard tile shows another source's value of Measure

	// Category is the value of a finding that is not a number, if it is on record. Value is then 0
	// for the normal category, and otherwise 1.
	Category string
	OxygenAmount
}

// An OxygenAmount is how much oxygen a patient is given. A field is 0 if it was not recorded.
type OxygenAmount struct {
	OxygenPercent float64 `json:"oxygen_percent,omitempty" doc:"The concentration of the oxygen that is given, above 21 and up to 100."`
	OxygenFlow    float64 `json:"oxygen_flow,omitempty" doc:"The flow of the oxygen that is given, in L/min."`
}

// NewMeasureInput returns an Input for value, of measure. The caller sets its source and times.
func NewMeasureInput(measure string, value float64) Input {
	in := Input{Parameter: GetMeasureParameter(measure), Value: value}
	switch {
	case in.Parameter != ParameterOxygen:
	case measure == vitals.FiO2 && math.Round(value) > AirOxygenPercent:
		in.Value = 1
		in.OxygenPercent = value
	case measure == vitals.OxygenFlow && value > 0:
		in.Value = 1
		in.OxygenFlow = value
	default:
		in.Value = 0
	}
	return in
}

// getCategory returns in.Category or, if that is not on record, the least abnormal of categories
// that agrees with in.Value.
func (in Input) getCategory(categories []string) string {
	return cmp.Or(in.Category, categories[min(int(in.Value), 1)])
}

func (in Input) isManuallyEntered() bool { return in.Measure == "" }
func (in Input) isContinuous() bool      { return in.ReplaceableFromTime != 0 }

// supersedesInput reports whether the receiver replaces olderInput in the score. Only measurement
// times are compared, so a replaced input is never scored again, even after the receiver goes
// stale.
func (in Input) supersedesInput(olderInput Input) bool {
	switch {
	case in.Parameter != olderInput.Parameter || in.MeasuredAt <= olderInput.MeasuredAt:
		return false
	case in.Parameter == ParameterOxygen && !in.isManuallyEntered() && in.Measure != olderInput.Measure:
		return false // one measure does not describe the whole therapy: CPAP may be given with air
	case olderInput.isManuallyEntered() && !in.isManuallyEntered():
		return in.MeasuredAt >= olderInput.MeasuredAt.Add(ManualOverlapDuration)
	default:
		return in.MeasuredAt >= olderInput.ReplaceableFromTime
	}
}

// A scoredInput is an input with its points. The zero value means no input.
type scoredInput struct {
	*Input
	points      int
	triggerRisk Risk
}

func (in scoredInput) hasValue() bool { return in.Input != nil }

func (in *scoredInput) raiseToBand(band Band) {
	in.points = max(in.points, band.Points)
	in.triggerRisk = selectHigherRisk(in.triggerRisk, band.TriggerRisk)
}

func selectHigherRisk(a, b Risk) Risk {
	if b != "" && b.Rank() > a.Rank() {
		return b
	}
	return a
}

// isPreferredTo reports whether the receiver is scored instead of other: the input with more points
// is preferred, then the higher trigger, and then the newer one. Between a continuous heart rate and pulse with equal
// points, the heart rate is preferred, so that the choice does not alternate with each reading.
func (in scoredInput) isPreferredTo(other scoredInput) bool {
	switch {
	case !other.hasValue():
		return true
	case in.points != other.points:
		return in.points > other.points
	case in.triggerRisk != other.triggerRisk:
		return in.triggerRisk.Rank() > other.triggerRisk.Rank()
	case in.isContinuous() && other.isContinuous() && in.Measure != other.Measure:
		return in.Measure == vitals.HeartRate
	default:
		return in.MeasuredAt > other.MeasuredAt
	}
}

// scoreInput returns in with the points and trigger that row gives it.
func (p Patient) scoreInput(row *Row, in *Input, isOnOxygen bool) scoredInput {
	scored := scoredInput{Input: in}
	scale := row.findScale("", p.AgeYears)
	if p.UsesSpO2Scale2 && isOnOxygen {
		scale = cmp.Or(row.findScale(VariantSpO2Scale2Oxygen, p.AgeYears), scale)
	} else if p.UsesSpO2Scale2 {
		scale = cmp.Or(row.findScale(VariantSpO2Scale2Air, p.AgeYears), scale)
	}
	if scale.Bands[0].Category == "" {
		scored.raiseToBand(scale.findNumberBand(in.Value))
		return scored
	}
	scored.raiseToBand(scale.findCategoryBand(in.getCategory(row.Parameter.ListCategories())))
	scoreAmount := func(variant Variant, amount float64) {
		if amountScale := row.findScale(variant, p.AgeYears); amountScale != nil && amount > 0 {
			scored.raiseToBand(amountScale.findNumberBand(amount))
		}
	}
	scoreAmount(VariantOxygenPercent, in.OxygenPercent)
	scoreAmount(VariantOxygenFlow, in.OxygenFlow)
	return scored
}

// lacksOxygenAmount reports whether in is oxygen therapy that is recorded without an amount that
// row can score, although row scores amounts. Its points are then a lower bound.
func (p Patient) lacksOxygenAmount(row *Row, in *Input) bool {
	if row.Parameter != ParameterOxygen || in.Value == 0 || in.Category == OxygenHighFlow {
		return false
	}
	scoresPercent := row.findScale(VariantOxygenPercent, p.AgeYears) != nil
	scoresFlow := row.findScale(VariantOxygenFlow, p.AgeYears) != nil
	hasAmount := scoresPercent && in.OxygenPercent > 0 || scoresFlow && in.OxygenFlow > 0
	return (scoresPercent || scoresFlow) && !hasAmount
}

// iterateActiveInputs yields the inputs of parameter that no newer input has superseded.
func (p Patient) iterateActiveInputs(parameter Parameter) iter.Seq[*Input] {
	return func(yield func(*Input) bool) {
		for i := range p.Inputs {
			in := &p.Inputs[i]
			if in.Parameter == parameter && !p.isSuperseded(in) && !yield(in) {
				return
			}
		}
	}
}

func (p Patient) isSuperseded(in *Input) bool {
	for i := range p.Inputs {
		if other := &p.Inputs[i]; other.MeasuredAt > in.MeasuredAt && other.supersedesInput(*in) {
			return true
		}
	}
	return false
}

// findAbnormalFinding returns an active input of parameter that satisfies include and is not in
// the normal category, or nil.
func (p Patient) findAbnormalFinding(parameter Parameter, include func(*Input) bool) *Input {
	for in := range p.iterateActiveInputs(parameter) {
		if in.Value > 0 && include(in) {
			return in
		}
	}
	return nil
}

func includeAnyInput(*Input) bool { return true }

// selectWorstInputs returns, for each row of the table, the active input with the most points among
// those that satisfy include, with the highest trigger of any of them. An optional row ignores
// include.
func (p Patient) selectWorstInputs(include func(*Input) bool) []scoredInput {
	isOnOxygen := p.UsesSpO2Scale2 && p.findAbnormalFinding(ParameterOxygen, include) != nil
	selected := make([]scoredInput, len(p.Table.Rows))
	for i := range selected {
		row := &p.Table.Rows[i]
		var triggerRisk Risk
		for in := range p.iterateActiveInputs(row.Parameter) {
			if !row.IsOptional && !include(in) {
				continue
			}
			candidate := p.scoreInput(row, in, isOnOxygen)
			triggerRisk = selectHigherRisk(triggerRisk, candidate.triggerRisk)
			if candidate.isPreferredTo(selected[i]) {
				selected[i] = candidate
			}
		}
		selected[i].triggerRisk = triggerRisk
	}
	return selected
}

// calculateTotalAndLevel returns the sum of the points of inputs, and the most urgent level that
// the sum or a trigger reaches.
func (t *Table) calculateTotalAndLevel(inputs []scoredInput) (total int, level Level) {
	var triggerRisk Risk
	for _, in := range inputs {
		total += in.points
		triggerRisk = selectHigherRisk(triggerRisk, in.triggerRisk)
	}
	return total, t.findLevel(total, triggerRisk)
}
