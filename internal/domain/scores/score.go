// Package scores calculates early-warning scores. NEWS2, PEWS and a site's own score are each a
// Table, which Calculate evaluates. The package reads no clock and does no I/O.
package scores

import (
	"cmp"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// maxUnscoredObservationInterval is the longest time allowed between observations of a patient to
// whom no table applies.
const maxUnscoredObservationInterval = 4 * time.Hour

// A Patient holds all the data that a score depends on.
type Patient struct {
	Selection
	UsesSpO2Scale2 bool
	Inputs         []Input
}

// A Score is one patient's early-warning score: the total, the risk band, the points per
// parameter, and the parameters that are missing.
type Score struct {
	TableID    string      `json:"table" doc:"The id of the score table. It is news2 if no table applies."`
	Name       string      `json:"name" doc:"The table's name."`
	Parameters []Parameter `json:"parameters" doc:"The table's rows, in order."`

	NotApplicableReason  string           `json:"invalid,omitempty" enum:"under_16,pregnant,unknown_age,other_table" doc:"Why the score does not apply. If present, there is no total, risk or part."`
	TotalPoints          int              `json:"total" doc:"While anything is missing, show it as at least this."`
	Risk                 Risk             `json:"risk,omitempty" enum:"low,low-medium,medium,high,emergency" doc:"Of the total and the triggers, so likewise the least that it can be."`
	MissingParameters    []Parameter      `json:"missing" doc:"Never given, stale, or older than the observation interval."`
	ParameterScores      []ParameterScore `json:"parts" doc:"Those that count, in the chart's order."`
	UsesSpO2Scale2       bool             `json:"spo2_scale_2,omitempty"`
	NextObservationDueAt vitals.Time      `json:"due,omitzero" doc:"When the oldest spot check or lost value must be repeated; the patient is overdue after it. Absent until there is one."`

	LastKnownTotal             int         `json:"last_known_total" doc:"The total with each missing input at its last value. Losing data never lowers it."`
	LastKnownRisk              Risk        `json:"last_known_risk,omitempty" enum:"low,low-medium,medium,high,emergency" doc:"Of the last known values."`
	LastKnownTriggers          []Trigger   `json:"triggers,omitempty" doc:"The findings, however old, that set a least risk."`
	UnobservedParameters       []Parameter `json:"unobserved,omitempty" doc:"Missing, with no earlier value either. The patient is overdue while there is one."`
	ImpairedConsciousnessLevel string      `json:"not_alert,omitempty" enum:"confusion,voice,pain,unresponsive,unspecified" doc:"The last level of consciousness, however old, unless it was alert. Present with no score too."`
	IsOnOxygen                 bool        `json:"on_oxygen,omitempty" doc:"The patient was on oxygen when last observed. Present with no score too."`
}

// A Trigger is a finding that sets a score's least risk, whatever the total.
type Trigger struct {
	Parameter Parameter `json:"parameter"`
	Category  string    `json:"category"`
	Risk      Risk      `json:"risk" enum:"low,low-medium,medium,high,emergency"`
}

// IsOverdue reports whether an observation is overdue at now: an input is too old, or a parameter
// has never been observed.
func (s Score) IsOverdue(now vitals.Time) bool {
	return s.NextObservationDueAt != 0 && now > s.NextObservationDueAt || len(s.UnobservedParameters) > 0
}

// A ParameterScore is one parameter's contribution to a score.
type ParameterScore struct {
	Parameter      Parameter   `json:"parameter"`
	Points         int         `json:"points"`
	MeasureName    string      `json:"measure,omitempty" doc:"Which measure was scored: the tile's value of it, unless device is present. Absent if a person gave the value."`
	SourceDeviceID string      `json:"device,omitempty" doc:"Whose value was scored, if the tile shows a newer one from another source."`
	Value          float64     `json:"value,omitempty" doc:"What a person or that device gave. Oxygen is 1 on oxygen, and consciousness 1 unless alert; 0 is left out."`
	MeasuredAt     vitals.Time `json:"time,omitzero" doc:"When they gave it."`

	Category    string `json:"category,omitempty" doc:"The value of a finding that is not a number."`
	TriggerRisk Risk   `json:"trigger,omitempty" enum:"low,low-medium,medium,high,emergency" doc:"The least risk that the value sets."`
	OxygenAmount
}

// Calculate returns the score of p at the time now. An input that is missing or too old is never
// assumed to be normal, and is never replaced by an older input.
func Calculate(p Patient, now vitals.Time) Score {
	rowCount := len(p.Table.Rows)
	s := Score{
		TableID: p.Table.ID, Name: p.Table.Name, NotApplicableReason: p.NotApplicableReason,
		Parameters: make([]Parameter, rowCount), MissingParameters: []Parameter{}, ParameterScores: make([]ParameterScore, 0, rowCount),
		UsesSpO2Scale2: p.UsesSpO2Scale2 && p.hasSpO2Scale2(), IsOnOxygen: p.findAbnormalFinding(ParameterOxygen, includeAnyInput) != nil,
	}
	if consciousness := p.findAbnormalFinding(ParameterConsciousness, includeAnyInput); consciousness != nil {
		s.ImpairedConsciousnessLevel = cmp.Or(consciousness.Category, "unspecified")
	}

	// The observation interval is computed from the last known values, including stale ones, so
	// that losing an abnormal value cannot lengthen the interval.
	known := p.selectWorstInputs(includeAnyInput)
	knownTotal, knownLevel := p.Table.calculateTotalAndLevel(known)
	interval := time.Duration(knownLevel.IntervalMinutes) * time.Minute
	if p.NotApplicableReason != "" {
		interval = min(interval, maxUnscoredObservationInterval)
	}
	isCurrent := func(in *Input) bool { return now < in.StaleAt && now <= in.MeasuredAt.Add(interval) }
	current := p.selectWorstInputs(isCurrent)

	for i, last := range known {
		row := &p.Table.Rows[i]
		s.Parameters[i] = row.Parameter
		isMissing := false
		if !row.IsOptional {
			isMissing = !last.hasValue() || !isCurrent(last.Input) && !current[i].corroborates(last) || p.lacksOxygenAmount(row, last.Input) || current[i].triggerRisk != last.triggerRisk
			s.addObservationStatus(row.Parameter, last, isMissing, interval)
		}
		if p.NotApplicableReason != "" {
			continue
		}
		// While a parameter is missing, the score is a lower bound, so another source's value is
		// listed only if it raises the score.
		if current[i].hasValue() && (!isMissing || current[i].raisesScore()) {
			s.ParameterScores = append(s.ParameterScores, newParameterScore(current[i]))
		}
		if last.triggerRisk != "" && last.Category != "" {
			s.LastKnownTriggers = append(s.LastKnownTriggers, Trigger{Parameter: row.Parameter, Category: last.Category, Risk: last.triggerRisk})
		}
	}
	if p.NotApplicableReason == "" {
		total, level := p.Table.calculateTotalAndLevel(current)
		s.TotalPoints = total
		s.Risk = level.Risk
		s.LastKnownTotal = knownTotal
		s.LastKnownRisk = knownLevel.Risk
	}
	return s
}

func (p Patient) hasSpO2Scale2() bool {
	index := p.Table.findRowIndex(ParameterSpO2)
	return index >= 0 && cmp.Or(p.Table.Rows[index].findScale(VariantSpO2Scale2Air, p.AgeYears), p.Table.Rows[index].findScale(VariantSpO2Scale2Oxygen, p.AgeYears)) != nil
}

// corroborates reports whether the receiver is measured continuously and scores at least as much
// as lost, so that the parameter is not missing.
func (in scoredInput) corroborates(lost scoredInput) bool {
	return in.hasValue() && in.isContinuous() && in.points >= lost.points
}

func (in scoredInput) raisesScore() bool { return in.points > 0 || in.triggerRisk != "" }

// addObservationStatus records in s whether parameter, whose last known input is last, is missing
// or unobserved, and when it is next due.
func (s *Score) addObservationStatus(parameter Parameter, last scoredInput, isMissing bool, interval time.Duration) {
	if isMissing {
		s.MissingParameters = append(s.MissingParameters, parameter)
	}
	if !last.hasValue() {
		s.UnobservedParameters = append(s.UnobservedParameters, parameter)
		return
	}
	due := last.MeasuredAt.Add(interval)
	if (isMissing || last.StaleAt == vitals.Forever) && (s.NextObservationDueAt == 0 || due < s.NextObservationDueAt) {
		s.NextObservationDueAt = due
	}
}

// ConvertToNEWS2 returns score if its table is NEWS2. Otherwise it returns a NEWS2 that does not
// apply, with the findings and the due time of score.
func (s Selection) ConvertToNEWS2(score *Score) *Score {
	if s.Table == NEWS2 {
		return score
	}
	return &Score{
		TableID: NEWS2.ID, Name: NEWS2.Name, NotApplicableReason: s.news2NotApplicableReason, Parameters: []Parameter{}, ParameterScores: []ParameterScore{},
		MissingParameters: score.MissingParameters, UnobservedParameters: score.UnobservedParameters, NextObservationDueAt: score.NextObservationDueAt,
		ImpairedConsciousnessLevel: score.ImpairedConsciousnessLevel, IsOnOxygen: score.IsOnOxygen,
	}
}

// ListScoringInputs returns the inputs that contribute points or a trigger to p's last known score.
func ListScoringInputs(p Patient) (inputs []Input) {
	for _, in := range p.selectWorstInputs(includeAnyInput) {
		if in.raisesScore() {
			inputs = append(inputs, *in.Input)
		}
	}
	return inputs
}

// newParameterScore converts input to a ParameterScore. The value and time are omitted if the
// patient's dashboard tile already shows them, so that a Score does not change with every reading.
func newParameterScore(input scoredInput) ParameterScore {
	parameterScore := ParameterScore{Parameter: input.Parameter, Points: input.points, MeasureName: input.Measure, TriggerRisk: input.triggerRisk}
	if categories := input.Parameter.ListCategories(); categories != nil && (input.Category != "" || input.Value == 0 || input.Parameter == ParameterOxygen) {
		parameterScore.Category = input.getCategory(categories)
	}
	if input.isManuallyEntered() || input.IsHiddenOnTile {
		parameterScore.Value = input.Value
		parameterScore.OxygenAmount = input.OxygenAmount
		parameterScore.MeasuredAt = input.MeasuredAt
	}
	if input.IsHiddenOnTile {
		parameterScore.SourceDeviceID = input.Device
	}
	return parameterScore
}
