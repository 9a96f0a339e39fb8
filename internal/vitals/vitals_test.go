package vitals

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestIsValidID_ChecksLengthAndCharacters(t *testing.T) {
	for id, expected := range map[string]bool{
		"a": true, "Bed-12_a.b:c": true, strings.Repeat("a", 64): true,
		"": false, strings.Repeat("a", 65): false, "a/b": false, "a b": false, "+": false, "é": false, "a\n": false,
	} {
		if IsValidID(id) != expected {
			t.Errorf("ValidID(%q) is not %v", id, expected)
		}
	}
}

func TestConvertToCanonicalUnit_RoundsResult(t *testing.T) {
	for _, c := range []struct {
		measure, unit  string
		sent, expected float64
	}{
		{Temperature, "°F", 98.6, 37}, {Temperature, "[degF]", 100.5, 38.06}, {Temperature, "k", 310.15, 37}, {Temperature, "CEL", 36.625, 36.625},
		{HeartRate, "1/s", 1.2, 72}, {SpO2, "/", 0.57, 57}, {Systolic, "kPa", 16, 120}, {Weight, "g", 3255, 3.255},
		{Weight, "lb", 100, 45.359}, {Glucose, "mmol/l", 10, 180.2},
	} {
		if got, ok := BuiltinCatalog.Find(c.measure).ConvertToCanonicalUnit(c.sent, c.unit); !ok || got != c.expected {
			t.Errorf("%v %s gave %v, %v", c.sent, c.unit, got, ok)
		}
	}
	for measure, unit := range map[string]string{Glucose: "", HeartRate: "breaths/min", RespiratoryRate: "beat/min", Weight: "st"} {
		if _, ok := BuiltinCatalog.Find(measure).ConvertToCanonicalUnit(1, unit); ok {
			t.Errorf("%s was accepted in %q", measure, unit)
		}
	}
}

func TestIsInPossibleRange_RejectsSentinelValues(t *testing.T) {
	for _, d := range BuiltinCatalog.ListMeasures() {
		for _, marker := range []float64{8388607, -999, -1, -32768, -17.8, math.NaN(), math.Inf(1)} {
			if isNegativePressure := d.MinPossible < 0 && marker > -20 && marker < 0; d.IsInPossibleRange(marker) && !isNegativePressure {
				t.Errorf("%s may be %v", d.Name, marker)
			}
		}
	}
	spo2, rate := BuiltinCatalog.Find(SpO2), BuiltinCatalog.Find(HeartRate)
	if spo2.IsInPossibleRange(0) || spo2.IsInPossibleRange(127) || !spo2.IsInPossibleRange(100) || !rate.IsInPossibleRange(0) || !rate.IsInPossibleRange(350) {
		t.Error("IsPossible is wrong at a range boundary")
	}
}

func TestLookupField_NamesAreUnambiguous(t *testing.T) {
	for _, d := range BuiltinCatalog.ListMeasures() {
		if d.AcceptedUnits[0].Spellings[0] != d.Unit || d.AcceptedUnits[0].scale != 0 {
			t.Errorf("the first unit of %s is not its own", d.Name)
		}
		for _, name := range append([]string{d.Name}, d.Aliases...) {
			if got, _ := BuiltinCatalog.LookupField(strings.ToUpper(name)); got != (FieldInterpretation{Role: FieldRoleNamedMeasure, Measure: d}) {
				t.Errorf("%s means %+v", name, got)
			}
			for _, unit := range d.AcceptedUnits {
				for _, suffix := range unit.FieldNameSuffixes {
					if got, _ := BuiltinCatalog.LookupField(name + "_" + suffix); got.Measure != d || got.Unit != unit.Spellings[0] {
						t.Errorf("%s_%s means %+v", name, suffix, got)
					}
				}
			}
		}
	}
	for role, names := range fieldNamesByRole {
		for _, name := range names {
			if got, _ := BuiltinCatalog.LookupField(name); got.Role != role {
				t.Errorf("%s means %+v", name, got)
			}
		}
	}
}

func TestSortAndDeduplicate_RemovesOnlyIdenticalReadings(t *testing.T) {
	reading := func(received Time, v Value) Reading {
		return Reading{Device: "a", Time: 10, ReceivedAt: received, Values: []Value{v}}
	}
	var got []Time
	for _, r := range SortAndDeduplicate([]Reading{
		reading(30, Value{Measure: Pulse}), reading(20, Value{Measure: Pulse}), reading(40, Value{Measure: Pulse, Number: 1}),
		reading(50, Value{Measure: Pulse, IsDoubtful: true}), reading(60, Value{Measure: Pulse, IsNull: true}),
	}) {
		got = append(got, r.ReceivedAt)
	}
	if !slices.Equal(got, []Time{20, 40, 50, 60}) {
		t.Errorf("kept those received at %v", got)
	}
}

func TestAttributionTime_IsNeverAfterArrival(t *testing.T) {
	if fast, late := (Reading{Time: 20, ReceivedAt: 10}), (Reading{Time: 5, ReceivedAt: 10}); fast.AttributionTime() != 10 || late.AttributionTime() != 5 {
		t.Errorf("attribution times are %d and %d", fast.AttributionTime(), late.AttributionTime())
	}
}

func TestView_EncodesNullAndDoubtfulValues(t *testing.T) {
	at := FromTime(time.Date(2027, 1, 2, 11, 0, 0, 250_999_999, time.FixedZone("", 3600)))
	got, err := json.Marshal(Reading{
		Device: "a", Time: at, ReceivedAt: at.TruncateToHour(), IsHubTimestamped: true,
		Values: []Value{{Measure: Pulse, Number: 400, IsDoubtful: true}, {Measure: SpO2, IsNull: true}},
	}.ToAPIView())
	expected := `{"time":"2027-01-02T10:00:00.25Z","received":"2027-01-02T10:00:00Z","device":"a",` +
		`"values":{"pulse":400,"spo2":null},"doubtful":["pulse"],"extra":{},"time_source":"hub"}`
	if err != nil || string(got) != expected {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestSpan_IsHalfOpen(t *testing.T) {
	s := Span{From: 10, To: 20}
	if !s.Contains(10) || s.Contains(20) || s.Overlaps(Span{From: 20, To: 30}) || !s.Overlaps(Span{From: 19, To: Forever}) {
		t.Error("Contains or Overlaps is wrong at a span boundary")
	}
}

func TestTimeSub_DoesNotOverflow(t *testing.T) {
	times := []Time{-MaxRFC3339Time, -1, 0, 1, Now(), MaxRFC3339Time, Forever}
	for _, a := range times {
		for _, b := range times {
			if got, expected := a.Sub(b), a.ToTime().Sub(b.ToTime()).Truncate(time.Millisecond); got != expected {
				t.Errorf("%d less %d is %s, expected %s", a, b, got, expected)
			}
		}
	}
}
