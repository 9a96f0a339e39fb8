package scores

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// These constants limit the size of a Definition.
const (
	maxNameLength      = 12
	maxSourceLength    = 200
	maxRowCount        = 32
	maxScalesPerRow    = 32
	maxBandsPerScale   = 32
	maxLevelCount      = 16
	maxAgeYears        = 150
	maxDecimals        = 3
	maxBandPoints      = 20
	maxBandEdge        = 1e9
	maxIntervalMinutes = 24 * 60
)

var parameterByVariant = map[Variant]Parameter{
	VariantSpO2Scale2Air: ParameterSpO2, VariantSpO2Scale2Oxygen: ParameterSpO2,
	VariantOxygenPercent: ParameterOxygen, VariantOxygenFlow: ParameterOxygen,
}

// Validate returns an apperr.Invalid error unless d gives exactly one band for every value at every
// age, and one level for every total. It sorts each scale's numeric bands, in place, into ascending
// order. isMeasure reports whether a name is a built-in or site-defined measure.
func (d Definition) Validate(isMeasure func(name string) bool) error {
	if strings.TrimSpace(d.Name) == "" || !isPlainText(d.Name, maxNameLength) || !isPlainText(d.Source, maxSourceLength) {
		return apperr.Invalid.New("invalid_score_name", "a score needs a name of up to {name_length} characters, and a source of up to {source_length}", maxNameLength, maxSourceLength)
	}
	if !slices.Contains([]PregnancyRule{"", PregnancyRequired, PregnancyExcluded}, d.Pregnancy) {
		return apperr.Invalid.New("invalid_score_pregnancy", "pregnancy must be required or excluded, or be left out")
	}
	if err := cmp.Or(d.validateYears(d.Name), d.validateLevels()); err != nil {
		return err
	}
	if len(d.Rows) > maxRowCount || !slices.ContainsFunc(d.Rows, func(row Row) bool { return !row.IsOptional }) {
		return apperr.Invalid.New("invalid_score_row_count", "a score has up to {max} rows, of which at least one is not optional", maxRowCount)
	}
	for i, row := range d.Rows {
		if err := row.validateParameter(isMeasure); err != nil {
			return err
		}
		if slices.ContainsFunc(d.Rows[:i], func(other Row) bool { return other.Parameter == row.Parameter }) {
			return apperr.Invalid.New("duplicate_score_row", "{parameter} has two rows", row.Parameter)
		}
		if err := d.validateScales(row); err != nil {
			return err
		}
	}
	return nil
}

func isPlainText(text string, maxLength int) bool {
	return utf8.RuneCountInString(text) <= maxLength && !strings.ContainsFunc(text, unicode.IsControl)
}

func (r AgeRange) validateYears(location string) error {
	if r.FromYears < 0 || max(r.FromYears, r.UnderYears) > maxAgeYears || r.UnderYears != 0 && r.UnderYears <= r.FromYears {
		return apperr.Invalid.New("invalid_score_ages", "{location}: ages must be from 0 to {max}, with from_age less than under_age", location, maxAgeYears)
	}
	return nil
}

// validateLevels checks that risk and total never fall, and the interval never grows, from one level
// to the next. A worse score then never has a less urgent response.
func (d Definition) validateLevels() error {
	if len(d.Levels) > maxLevelCount || !d.hasLevel(RiskMedium) || !d.hasLevel(RiskHigh) {
		return apperr.Invalid.New("score_level_missing", "a score has up to {max} levels, which must include a medium and a high one", maxLevelCount)
	}
	if first := d.Levels[0]; first.MinTotal == nil || *first.MinTotal != 0 || first.Risk != RiskLow {
		return apperr.Invalid.New("invalid_first_score_level", "the first level must be low risk, from a total of 0")
	}
	previousTotal := -1
	for i, level := range d.Levels {
		previous := d.Levels[max(0, i-1)]
		switch {
		case level.IntervalMinutes < 1 || level.IntervalMinutes > min(maxIntervalMinutes, previous.IntervalMinutes):
			return apperr.Invalid.New("invalid_score_interval", "level {level}: the interval must be from 1 to {max} minutes, and no longer than that of the level before", i+1, maxIntervalMinutes)
		case level.Risk.Rank() < previous.Risk.Rank():
			return apperr.Invalid.New("score_risks_out_of_order", "level {level}: the risk must be at least {risk}, which is that of the level before", i+1, previous.Risk)
		case level.MinTotal == nil && level.Risk.Rank() < RiskMedium.Rank():
			continue
		case level.MinTotal == nil || *level.MinTotal <= previousTotal || *level.MinTotal > maxRowCount*maxBandPoints:
			return apperr.Invalid.New("score_totals_out_of_order", "level {level}: the total must be from {min} to {max}", i+1, previousTotal+1, maxRowCount*maxBandPoints)
		}
		previousTotal = *level.MinTotal
	}
	return nil
}

func (d Definition) hasLevel(risk Risk) bool {
	return slices.ContainsFunc(d.Levels, func(level Level) bool { return level.Risk == risk })
}

func (r Row) validateParameter(isMeasure func(name string) bool) error {
	if parameter, isAlternative := parameterByAlternativeMeasure[string(r.Parameter)]; isAlternative {
		return apperr.Invalid.New("score_parameter_is_alternative", "{measure} is scored by the row for {parameter}", r.Parameter, parameter)
	}
	if !r.Parameter.isFinding() && !isMeasure(string(r.Parameter)) {
		return apperr.Invalid.New("unknown_score_parameter", "{parameter:.80q} is neither a measure nor a finding of a round", r.Parameter)
	}
	return nil
}

func (d Definition) validateScales(row Row) error {
	if len(row.Scales) > maxScalesPerRow {
		return apperr.Invalid.New("too_many_score_scales", "{parameter} has more than {max} scales", row.Parameter, maxScalesPerRow)
	}
	variants := []Variant{""}
	for _, scale := range row.Scales {
		if scale.Variant != "" && parameterByVariant[scale.Variant] != row.Parameter {
			return apperr.Invalid.New("invalid_score_variant", "{parameter} has no variant {variant:.80q}", row.Parameter, scale.Variant)
		}
		if err := d.validateScale(row.Parameter, scale); err != nil {
			return err
		}
		if !slices.Contains(variants, scale.Variant) {
			variants = append(variants, scale.Variant)
		}
	}
	for _, variant := range variants {
		if err := d.validateAgeCoverage(row, variant); err != nil {
			return err
		}
	}
	return nil
}

// validateAgeCoverage checks that row has exactly one scale of variant for each age of d.
func (d Definition) validateAgeCoverage(row Row, variant Variant) error {
	location := Scale{Variant: variant}.formatLocation(row.Parameter)
	for years := d.FromYears; years <= maxAgeYears && d.containsYears(years); years++ {
		scaleCount := 0
		for _, scale := range row.Scales {
			if scale.Variant == variant && scale.containsYears(years) {
				scaleCount++
			}
		}
		if scaleCount == 0 {
			return apperr.Invalid.New("score_age_gap", "{location}: no scale covers the age of {age}", location, years)
		}
		if scaleCount > 1 {
			return apperr.Invalid.New("score_age_overlap", "{location}: more than one scale covers the age of {age}", location, years)
		}
	}
	return nil
}

// formatLocation identifies the scale s of parameter in an error message.
func (s Scale) formatLocation(parameter Parameter) string {
	location := string(parameter)
	if s.Variant != "" {
		location += fmt.Sprintf(" (%s)", s.Variant)
	}
	if s.FromYears != 0 {
		location += fmt.Sprintf(" from age %d", s.FromYears)
	}
	if s.UnderYears != 0 {
		location += fmt.Sprintf(" under age %d", s.UnderYears)
	}
	return location
}

func (d Definition) validateScale(parameter Parameter, scale Scale) error {
	location := scale.formatLocation(parameter)
	if err := scale.validateYears(location); err != nil {
		return err
	}
	if len(scale.Bands) == 0 || len(scale.Bands) > maxBandsPerScale || scale.Decimals < 0 || scale.Decimals > maxDecimals {
		return apperr.Invalid.New("invalid_score_scale", "{location}: a scale has 1 to {max_bands} bands, and 0 to {max_decimals} decimals", location, maxBandsPerScale, maxDecimals)
	}
	for _, band := range scale.Bands {
		if band.Points < 0 || band.Points > maxBandPoints {
			return apperr.Invalid.New("invalid_score_points", "{location}: points must be from 0 to {max}", location, maxBandPoints)
		}
		if band.TriggerRisk != "" && !d.hasLevel(band.TriggerRisk) {
			return apperr.Invalid.New("score_trigger_has_no_level", "{location}: no level has the risk {risk:.80q}, which a band triggers", location, band.TriggerRisk)
		}
	}
	if scale.Variant == "" && parameter.ListCategories() != nil {
		return scale.validateCategoryBands(location, parameter)
	}
	return scale.validateNumberBands(location)
}

func (s Scale) validateCategoryBands(location string, parameter Parameter) error {
	bandCountByCategory := map[string]int{}
	for _, band := range s.Bands {
		if !parameter.HasCategory(band.Category) || band.Min != nil || band.Max != nil {
			return apperr.Invalid.New("invalid_score_category", "{location}: each band must have no min or max, and one of the categories {categories:q}", location, parameter.ListCategories())
		}
		bandCountByCategory[band.Category]++
	}
	for _, category := range parameter.ListCategories() {
		if bandCountByCategory[category] == 0 {
			return newGapError(location, category)
		}
		if bandCountByCategory[category] > 1 {
			return newOverlapError(location, category)
		}
	}
	return nil
}

func (s Scale) validateNumberBands(location string) error {
	for _, band := range s.Bands {
		low, high := s.getStepRange(band)
		if band.Category != "" || !s.isValidEdge(band.Min) || !s.isValidEdge(band.Max) || low > high {
			return apperr.Invalid.New("invalid_score_band", "{location}: a band has no category, a min that is at most its max, and at most {decimals} decimals", location, s.Decimals)
		}
	}
	slices.SortStableFunc(s.Bands, func(a, b Band) int {
		lowA, _ := s.getStepRange(a)
		lowB, _ := s.getStepRange(b)
		return cmp.Compare(lowA, lowB)
	})
	coveredUntil := math.Inf(-1)
	for i, band := range s.Bands {
		low, high := s.getStepRange(band)
		if low > coveredUntil+1 {
			return newGapError(location, s.formatStepRange(coveredUntil+1, low-1))
		}
		if i > 0 && low <= coveredUntil {
			return newOverlapError(location, s.formatStepRange(low, min(high, coveredUntil)))
		}
		coveredUntil = high
	}
	if !math.IsInf(coveredUntil, 1) {
		return newGapError(location, s.formatStepRange(coveredUntil+1, math.Inf(1)))
	}
	return nil
}

func (s Scale) isValidEdge(edge *float64) bool {
	factor := math.Pow10(s.Decimals)
	return edge == nil || math.Abs(*edge) <= maxBandEdge && math.Round(*edge*factor)/factor == *edge
}

// getStepRange returns the ends of band as multiples of s's precision. An open end is infinite.
func (s Scale) getStepRange(band Band) (low, high float64) {
	convertToSteps := func(edge *float64, openEnd float64) float64 {
		if edge == nil {
			return openEnd
		}
		return math.Round(*edge * math.Pow10(s.Decimals))
	}
	return convertToSteps(band.Min, math.Inf(-1)), convertToSteps(band.Max, math.Inf(1))
}

// formatStepRange formats a range from getStepRange as "≤8", "9–11", "12" or "≥25".
func (s Scale) formatStepRange(low, high float64) string {
	formatEdge := func(steps float64) string {
		return strconv.FormatFloat(steps/math.Pow10(s.Decimals), 'f', s.Decimals, 64)
	}
	switch {
	case math.IsInf(low, 0) && math.IsInf(high, 0):
		return "every value"
	case math.IsInf(low, 0):
		return "≤" + formatEdge(high)
	case math.IsInf(high, 0):
		return "≥" + formatEdge(low)
	case low == high:
		return formatEdge(low)
	default:
		return formatEdge(low) + "–" + formatEdge(high)
	}
}

func newGapError(location, values string) error {
	return apperr.Invalid.New("score_band_gap", "{location}: there is a gap, because no band covers {values}", location, values)
}

func newOverlapError(location, values string) error {
	return apperr.Invalid.New("score_band_overlap", "{location}: there is an overlap, because two bands cover {values}", location, values)
}
