package vitals

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	maxUnitLength         = 32
	maxLabelLength        = 40
	maxAbbreviationLength = 10
	maxHL7Codes           = 20
	maxHL7CodeLength      = 64
	maxDecimals           = 4
	maxIntervalSeconds    = 24 * 60 * 60

	defaultDecimals = 2
	// defaultStepsPerRange is the number of default worsening steps in a measure's possible range.
	defaultStepsPerRange = 20
)

// A Measure is a site's definition of a quantity that its devices report.
type Measure struct {
	Name string `json:"name"`
	MeasureSettings
}

// MeasureSettings holds everything about a site-defined measure but its name. Only the unit and the
// range are required.
type MeasureSettings struct {
	Unit        string  `json:"unit"`
	MinPossible float64 `json:"min" doc:"The lowest possible value."`
	MaxPossible float64 `json:"max" doc:"The highest possible value."`

	Label           string `json:"label,omitempty" doc:"The name on screens and in alerts."`
	Abbreviation    string `json:"abbreviation,omitempty" doc:"The name on a tile."`
	Colour          string `json:"colour,omitempty" doc:"text, heart, oxygen, respiration, pressure, arterial, venous, gas or temperature."`
	Decimals        *int   `json:"decimals,omitempty" doc:"The decimal places at which values are shown and compared with limits."`
	IntervalSeconds int    `json:"interval,omitempty" doc:"The seconds between values, unless an interval is set. Absent for a spot check."`

	DefaultLimits MeasureLimits `json:"limits,omitzero" required:"false" doc:"The limits that hold where a ward or a patient has none."`
	WorseningStep float64       `json:"step,omitempty" doc:"How much worse an acknowledged breach must become to sound again. By default, a twentieth of the range."`

	LOINCCode string   `json:"loinc,omitempty" doc:"The LOINC code, for HL7 and FHIR."`
	MDCCode   int      `json:"mdc,omitempty" doc:"The ISO/IEEE 11073-10101 code, for HL7 and FHIR."`
	HL7Codes  []string `json:"hl7_codes,omitempty" doc:"Further OBX-3 identifiers of the measure, in any coding system."`
}

// buildDefinition returns m as a row of a catalog. builtin is the built-in measure of the same name,
// or nil. If builtin accepts m's unit, the two are one quantity, and builtin supplies what m omits.
// Its reporting interval is not inherited, since an absent interval means a spot check.
func (m Measure) buildDefinition(builtin *MeasureDefinition) *MeasureDefinition {
	var d MeasureDefinition
	if builtin != nil && builtin.AcceptsUnit(m.Unit) {
		d = builtin.convertToUnit(m.Unit)
	} else {
		step := (m.MaxPossible - m.MinPossible) / defaultStepsPerRange
		label := cmp.Or(m.Label, strings.ReplaceAll(m.Name, "_", " "))
		d = MeasureDefinition{
			Name: m.Name, DisplayName: label, Abbreviation: label, Colour: Colours[0],
			AcceptedUnits: []Unit{newSiteUnit(m.Unit)}, Decimals: defaultDecimals, WorseningSteps: WorseningSteps{step, step},
		}
	}
	d.IsSiteDefined = true
	d.Unit = m.Unit
	d.MinPossible = m.MinPossible
	d.MaxPossible = m.MaxPossible
	d.DisplayName = cmp.Or(m.Label, d.DisplayName)
	d.ScreenName = cmp.Or(m.Label, d.ScreenName)
	d.Abbreviation = cmp.Or(m.Abbreviation, d.Abbreviation)
	d.Colour = cmp.Or(m.Colour, d.Colour)
	d.Decimals = *cmp.Or(m.Decimals, &d.Decimals)
	d.DefaultReportingInterval = time.Duration(m.IntervalSeconds) * time.Second
	d.DefaultLimits = cmp.Or(m.DefaultLimits, d.DefaultLimits)
	d.WorseningSteps = cmp.Or(WorseningSteps{m.WorseningStep, m.WorseningStep}, d.WorseningSteps)
	d.MDCCode = cmp.Or(m.MDCCode, d.MDCCode)
	d.HL7Codes = m.HL7Codes
	if m.LOINCCode != "" {
		d.LOINCCodes = []string{m.LOINCCode}
	}
	return &d
}

// ValidateNewMeasure checks that a site whose catalog is c, and which has not defined a measure
// named m.Name, may define m. Its errors are suitable for display to the administrator.
func (c *Catalog) ValidateNewMeasure(m Measure) error {
	if !IsValidMeasureName(m.Name) {
		return fmt.Errorf("the name %q must be 1 to 64 of a-z, 0-9 and _, starting with a letter", m.Name)
	}
	if d := c.Find(m.Name); d != nil && d.IsOptional && d.Channel == 1 {
		if d.findUnit(m.Unit) != &d.AcceptedUnits[0] {
			return fmt.Errorf("%s is built in, and its history is in %s; devices may send it in %s", d.Name, d.Unit, d.FormatUnitNames())
		}
		return nil
	}
	field, isTaken := c.LookupField(m.Name)
	if isTaken && field.Role == FieldRoleNamedMeasure && field.Measure.IsSiteDefined && field.Measure.Channel == 1 {
		return fmt.Errorf("the names %q and %q are spelt too alike; choose another", field.Measure.Name, m.Name)
	}
	if isTaken || m.Name == "extra" {
		return fmt.Errorf("the name %q already has a meaning in a reading; choose another", m.Name)
	}
	return nil
}

var loincCodePattern = regexp.MustCompile(`^\d{1,7}-\d$`)

// Validate checks m's settings, and that none of its codes belongs to another measure of c. Its
// errors are suitable for display to the administrator.
func (m Measure) Validate(c *Catalog) error {
	switch {
	case m.Unit == "" || len(m.Unit) > maxUnitLength || !isPlainText(m.Unit, maxUnitLength):
		return fmt.Errorf(`the unit must be 1 to %d bytes of plain text, such as "mm[Hg]", or "1" for a score`, maxUnitLength)
	case !(m.MinPossible < m.MaxPossible) || math.IsInf(m.MaxPossible-m.MinPossible, 0):
		return errors.New("the possible range needs a min below its max")
	case !isPlainText(m.Label, maxLabelLength):
		return fmt.Errorf("the label must be plain text of up to %d characters", maxLabelLength)
	case !isPlainText(m.Abbreviation, maxAbbreviationLength):
		return fmt.Errorf("the abbreviation must be plain text of up to %d characters", maxAbbreviationLength)
	case m.Colour != "" && !slices.Contains(Colours, m.Colour):
		return fmt.Errorf("the colour must be one of %s", strings.Join(Colours, ", "))
	case m.Decimals != nil && (*m.Decimals < 0 || *m.Decimals > maxDecimals):
		return fmt.Errorf("the decimals must be from 0 to %d", maxDecimals)
	case m.IntervalSeconds < 0 || m.IntervalSeconds > maxIntervalSeconds:
		return fmt.Errorf("the interval must be from 1 to %d seconds, or absent for a spot check", maxIntervalSeconds)
	case !(m.WorseningStep >= 0 && m.WorseningStep <= m.MaxPossible-m.MinPossible):
		return errors.New("the step must be positive, and no larger than the possible range")
	}
	return cmp.Or(m.validateLimits(), m.validateCodes(c))
}

func (m Measure) validateLimits() error {
	medium, high := m.DefaultLimits.MediumPriority, m.DefaultLimits.HighPriority
	ascending := []*float64{high.LowerLimit, medium.LowerLimit, medium.UpperLimit, high.UpperLimit}
	for i, limit := range ascending {
		if limit == nil {
			continue
		}
		if !(m.MinPossible <= *limit && *limit <= m.MaxPossible) {
			return fmt.Errorf("each limit must be from %g to %g %s", m.MinPossible, m.MaxPossible, m.Unit)
		}
		for j, lower := range ascending[:i] {
			// The two priorities of one direction may be equal, but a lower limit must be less than an upper one.
			if lower != nil && (*lower > *limit || *lower == *limit && i/2 != j/2) {
				return errors.New("the limits must ascend: high below, medium below, medium above, high above")
			}
		}
	}
	return nil
}

func (m Measure) validateCodes(c *Catalog) error {
	switch {
	case m.LOINCCode != "" && !loincCodePattern.MatchString(m.LOINCCode):
		return errors.New("the LOINC code must have the form 8867-4")
	case m.MDCCode < 0 || m.MDCCode > math.MaxInt32:
		return errors.New("the MDC code must be a positive 32-bit number, such as 147842")
	case len(m.HL7Codes) > maxHL7Codes:
		return fmt.Errorf("a measure may have %d HL7 codes", maxHL7Codes)
	}
	for _, code := range m.HL7Codes {
		if code == "" || !isPlainText(code, maxHL7CodeLength) || strings.ContainsAny(code, `|^~\&`) {
			return fmt.Errorf("an HL7 code must be the first component of OBX-3, in up to %d characters", maxHL7CodeLength)
		}
	}
	for _, code := range m.listCodeIdentifiers() {
		if other := c.FindCode(code, ""); other != nil && other.Measure != m.Name {
			return fmt.Errorf("the code %q already belongs to %s", code, other.Measure)
		}
	}
	return nil
}

// isPlainText reports whether text is valid UTF-8 of at most maxLength characters, with no control
// character and no surrounding space.
func isPlainText(text string, maxLength int) bool {
	return utf8.ValidString(text) && utf8.RuneCountInString(text) <= maxLength && text == strings.TrimSpace(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// IsValidMeasureName reports whether name is 1 to 64 of a-z, 0-9 and _, and
// starts with a letter.
func IsValidMeasureName(name string) bool {
	return name != "" && len(name) <= 64 && 'a' <= name[0] && name[0] <= 'z' &&
		strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_") == ""
}
