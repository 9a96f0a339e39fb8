package vitals

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func newTestMeasure(name, unit string) Measure {
	return Measure{Name: name, MeasureSettings: MeasureSettings{Unit: unit, MaxPossible: 20}}
}

func TestNewCatalog_SiteMeasureKeepsItsDefinition(t *testing.T) {
	c := NewCatalog(newTestMeasure(EtCO2, "kPa"), newTestMeasure(ICP, "ug/L"), newTestMeasure("temperature_2", "1"), newTestMeasure("abp", "1"))

	capnography := c.Find(EtCO2)
	converted, _ := capnography.ConvertToCanonicalUnit(38, "mmHg")
	if capnography.Unit != "kPa" || capnography.MaxPossible != 20 || converted != 5.07 || *capnography.DefaultLimits.HighPriority.UpperLimit != 9.33 || c.FindCode("151708", "MDC") == nil {
		t.Errorf("etco2 in kPa is %+v, and converts 38 mmHg to %v", capnography, converted)
	}
	if unrelated := c.Find(ICP); unrelated.AcceptsUnit("mmHg") || unrelated.MDCCode != 0 || c.FindCode("153611", "MDC") != nil {
		t.Errorf("icp in ug/L inherited from the built-in measure: %+v", unrelated)
	}
	for _, name := range []string{"temperature_2", "abp"} {
		if field, _ := c.LookupField(name); field.Measure == nil || !field.Measure.IsSiteDefined || field.Measure.Name != name {
			t.Errorf("%s means %+v", name, field)
		}
	}
	if *BuiltinCatalog.Find(EtCO2).DefaultLimits.HighPriority.UpperLimit != 70 {
		t.Error("a site's catalog changed the built-in one")
	}
}

func TestValidateNewMeasure_RejectsConflictingNames(t *testing.T) {
	c := NewCatalog(newTestMeasure("pain_score", "1"))
	for name, isValid := range map[string]bool{
		"lactate": true, "painscore": false, "h_r": false, "time": false, "extra": false, "Pain": false, "spo2": false, "spo2_2": false, "pain_score_2": false, EtCO2: false,
	} {
		if err := c.ValidateNewMeasure(newTestMeasure(name, "%")); (err == nil) != isValid {
			t.Errorf("%s gives %v", name, err)
		}
	}
	if err := c.ValidateNewMeasure(newTestMeasure(EtCO2, "mmHg")); err != nil {
		t.Errorf("etco2 cannot be redefined in its own unit: %v", err)
	}
}

func TestMeasureValidate_RejectsInvalidSettings(t *testing.T) {
	for description, edit := range map[string]func(*Measure){
		"no unit":               func(m *Measure) { m.Unit = "" },
		"no range":              func(m *Measure) { m.MaxPossible = math.NaN() },
		"a control character":   func(m *Measure) { m.Label = "a\rb" },
		"an unknown colour":     func(m *Measure) { m.Colour = "red" },
		"a limit out of range":  func(m *Measure) { m.DefaultLimits.HighPriority.UpperLimit = new(21.0) },
		"limits out of order":   func(m *Measure) { m.DefaultLimits.MediumPriority = Thresholds{new(5.0), new(5.0)} },
		"the heart rate's code": func(m *Measure) { m.HL7Codes = []string{"147842"} },
		"a delimiter in a code": func(m *Measure) { m.HL7Codes = []string{"a^b"} },
	} {
		m := newTestMeasure("lactate", "mmol/L")
		if err := m.Validate(BuiltinCatalog); err != nil {
			t.Fatal(err)
		}
		if edit(&m); m.Validate(BuiltinCatalog) == nil {
			t.Errorf("a measure with %s was accepted", description)
		}
	}
}

func TestFindCode_RecognizesTheCodesThatAreSent(t *testing.T) {
	for _, d := range BuiltinCatalog.ListMeasures() {
		if code := BuiltinCatalog.FindCode(strconv.Itoa(d.MDCCode), "MDC"); d.MDCCode != 0 && (code == nil || code.Measure != d.Name) {
			t.Errorf("%s is sent as %d, which is read as %+v", d.Name, d.MDCCode, code)
		}
		if unit := d.FindMDCUnit(); unit == nil || unit.UCUM != d.Unit {
			t.Errorf("%s is sent in %+v", d.Name, unit)
		}
	}
}

// A LOINC code ends in a Luhn check digit, which detects a mistyped one.
func TestBuiltinCodes_LOINCCheckDigitsAreValid(t *testing.T) {
	for code := range BuiltinCatalog.codes.byLOINC {
		digits := []byte(strings.Replace(code, "-", "", 1))
		slices.Reverse(digits)
		sum := 0
		for index, digit := range digits {
			weighted := int(digit-'0') * (1 + index%2)
			sum += weighted/10 + weighted%10
		}
		if sum%10 != 0 {
			t.Errorf("%s has the wrong check digit", code)
		}
	}
}
