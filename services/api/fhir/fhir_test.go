package fhir

import (
	"regexp"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

func FuzzParseSearch_SucceedsOrReturnsInvalid(f *testing.F) {
	for _, seed := range []string{
		"patient=Patient/a&code=http://loinc.org|8867-4,x&date=ge2027-01-02T10:00:00.5+01:00&_sort=-date&_count=5",
		`identifier=a\|b\,c|d\&name=%C3%A9&birthdate=eq1950-01-01`, "patient=a&_cursor=a.0.b&max=2", "%",
	} {
		f.Add(seed)
	}
	readings := func(yield func(vitals.Reading, error) bool) {
		yield(vitals.Reading{Device: "d", Time: 1, Values: []vitals.Value{{Measure: vitals.Systolic, Number: 120}}}, nil)
	}
	f.Fuzz(func(t *testing.T, query string) {
		read := func(err error) bool {
			if err != nil && !apperr.Invalid.Is(err) {
				t.Errorf("got %v, expected an Invalid error", err)
			}
			return err == nil
		}
		if s, err := ParseObservationSearch(query, vitals.BuiltinCatalog); read(err) {
			if page, _, err := s.BuildPage("a", readings); err != nil || len(page) > 1 {
				t.Errorf("one reading gave %v, %v", page, err)
			}
		}
		if s, err := ParsePatientSearch(query, "urn:x"); read(err) {
			s.Matches(ward.Patient{})
		}
		if s, err := ParseDeviceSearch(query); read(err) {
			s.Matches(fleet.Device{})
		}
	})
}

func FuzzEncodeDeviceID_IsValidAndRoundTrips(f *testing.F) {
	for _, seed := range []string{"bed-1", "a.u", "a_:.h", strings.Repeat(".", 64), strings.Repeat("x", 63) + "_"} {
		f.Add(seed)
	}
	valid := regexp.MustCompile(`^[A-Za-z0-9.-]{1,64}$`)
	f.Fuzz(func(t *testing.T, device string) {
		if !vitals.IsValidID(device) {
			t.Skip()
		}
		id := EncodeDeviceID(device)
		named, whole := DecodeDeviceID(id)
		if !valid.MatchString(id) || !strings.HasPrefix(device, named) || whole != (named == device) {
			t.Errorf("%q has the id %q, which leads to %q", device, id, named)
		}
	})
}

func TestObservationSearch_FindsSiteMeasureByCode(t *testing.T) {
	s, err := ParseObservationSearch("patient=a&code=urn:wardwire:measure|etco2", vitals.NewCatalog(vitals.Measure{Name: "etco2", MeasureSettings: vitals.MeasureSettings{Unit: "kPa"}}))
	if err != nil {
		t.Fatal(err)
	}
	page, _, _ := s.BuildPage("a", func(yield func(vitals.Reading, error) bool) {
		yield(vitals.Reading{Time: 1, Values: []vitals.Value{{Measure: "etco2", Number: 5.1}, {Measure: vitals.SpO2, Number: 97}}}, nil)
	})
	if len(page) != 1 || *page[0].Value != (quantity{Value: 5.1, Unit: "kPa", UnitSystem: ucumSystemURI, UnitCode: "kPa"}) || s.NeedsMeasure(vitals.SpO2) {
		t.Errorf("got %+v", page)
	}
}

func TestParseDeviceSearch_RejectsInvalidPatientFilter(t *testing.T) {
	for _, query := range []string{"patient=Patient/", "patient=a&patient.identifier=b"} {
		if _, err := ParseDeviceSearch(query); !apperr.Invalid.Is(err) {
			t.Errorf("%s gave %v", query, err)
		}
	}
}
