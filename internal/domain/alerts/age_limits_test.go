package alerts

import (
	"strconv"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/age"
	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func buildLimitsAtAge(years int, wardSetting Setting, isPregnant bool) Limits {
	source := stayLimitSource{ward: wardLimitSource{DefaultLimits, wardSetting}, patientAge: age.Age{IsKnown: true, Years: years}, isPregnant: isPregnant}
	return source.buildStayPolicy(Setting{}).EffectiveLimits
}

// Each string gives the ranges whose priority is high, medium, none, medium and high. A dot is a
// range that does not exist.
func TestWithAgeDefaults_ClassifiesEveryEdge(t *testing.T) {
	measureGroups := []string{"heart_rate pulse heart_rate_2", "respiratory_rate", "systolic arterial_systolic", "mean_pressure arterial_mean", "spo2"}
	for _, c := range []struct {
		youngest, oldest int
		rangesByGroup    []string
	}{
		{0, 0, []string{"1-60 61-79 80-179 180-219 220-300", "0-9 10-19 20-69 70-150 .", "1-49 50-59 60-109 110-300 .", ". . 1-200 . .", "1-80 81-91 92-100 . ."}},
		{1, 4, []string{"1-50 51-59 60-169 170-199 200-300", "0-9 10-14 15-59 60-150 .", "1-49 50-69 70-129 130-300 .", ". . 1-200 . .", "1-80 81-91 92-100 . ."}},
		{5, 12, []string{"1-45 46-59 60-159 160-179 180-300", "0-5 6-9 10-49 50-150 .", "1-69 70-79 80-129 130-300 .", ". . 1-200 . .", "1-80 81-91 92-100 . ."}},
		{13, 15, []string{"1-35 36-49 50-129 130-159 160-300", "0-4 5-9 10-39 40-150 .", "1-79 80-89 90-139 140-300 .", "1-49 50-59 60-200 . .", "1-80 81-91 92-100 . ."}},
		{16, 17, []string{"1-30 31-40 41-130 131-159 160-300", "0-4 5-8 9-24 25-39 40-150", "1-70 71-90 91-219 220-300 .", "1-49 50-59 60-200 . .", "1-80 81-91 92-100 . ."}},
	} {
		for years := c.youngest; years <= c.oldest; years++ {
			limits := buildLimitsAtAge(years, Setting{}, false)
			for group, ranges := range c.rangesByGroup {
				for measure := range strings.FieldsSeq(measureGroups[group]) {
					assertPriorityRanges(t, limits, years, measure, ranges)
				}
			}
		}
	}
}

func assertPriorityRanges(t *testing.T, limits Limits, years int, measure, ranges string) {
	t.Helper()
	for column, edges := range strings.Fields(ranges) {
		if edges == "." {
			continue
		}
		expected := []Priority{PriorityHigh, PriorityMedium, "", PriorityMedium, PriorityHigh}[column]
		for edge := range strings.SplitSeq(edges, "-") {
			if actual := limits.classifyValue(measure, must.Get(strconv.ParseFloat(edge, 64))).Priority; actual != expected {
				t.Errorf("%s of %s at age %d is %q, expected %q", measure, edge, years, actual, expected)
			}
		}
	}
}

func TestBuildStayPolicy_BandLimitOverridesWardLimitForEveryAge(t *testing.T) {
	setting := Setting{
		LimitOverrides: parseLimits(t, `{"pulse": {"medium": {"above": 150}}}`),
		WardOptions:    WardOptions{LimitsByAgeBand: LimitsByAgeBand{age.BandUnder1: parseLimits(t, `{"pulse": {"medium": {"above": 190}}}`)}},
	}
	for years, ranges := range map[int]string{
		0:  "1-60 61-79 80-189 190-219 220-300",
		3:  "1-50 51-59 60-149 150-199 200-300",
		40: "1-30 31-40 41-149 150-159 160-300",
	} {
		assertPriorityRanges(t, buildLimitsAtAge(years, setting, false), years, "pulse", ranges)
	}
}

func TestBuildStayPolicy_PregnancyTightensLimitsOfAgeBand(t *testing.T) {
	assertPriorityRanges(t, buildLimitsAtAge(15, Setting{}, true), 15, "systolic", "1-79 80-89 90-139 140-159 160-300")
	assertPriorityRanges(t, buildLimitsAtAge(30, Setting{}, true), 30, "systolic", "1-70 71-90 91-149 150-159 160-300")
}

func TestSetWardSetting_ValidatesEachAgeBandOverItsOwnDefaults(t *testing.T) {
	s := NewService(storetest.OpenSQLite(t))
	for band, expected := range map[age.Band]string{age.BandUnder1: "", age.Band13To15: "age band 13_to_15: pulse: high.above (160)", "toddler": "is not an age band"} {
		limits := LimitsByAgeBand{band: parseLimits(t, `{"pulse": {"medium": {"above": 190}}}`)}
		_, err := s.SetWardSetting(t.Context(), Setting{WardID: "w", WardOptions: WardOptions{LimitsByAgeBand: limits}})
		if expected == "" && err != nil || expected != "" && (!apperr.Invalid.Is(err) || !strings.Contains(err.Error(), expected)) {
			t.Errorf("%s: got %v, expected %q", band, err, expected)
		}
	}
}

func TestScoreTables_RefuseUnsafeChanges(t *testing.T) {
	db := storetest.OpenSQLite(t)
	s := NewService(db)
	wardService := ward.NewService(db)
	ctx := t.Context()
	must.Get(wardService.AddWard(ctx, ward.Ward{ID: "w", Name: "W"}))
	p := must.Get(wardService.RegisterPatient(ctx, ward.Demographics{MRN: "1", FamilyName: "Ash", BirthDate: "1990-01-01"}, ward.Location{WardID: "w"}, vitals.Now()))
	definition := scores.Definition{Name: "Own", Levels: scores.NEWS2.Levels, Rows: []scores.Row{{Parameter: "pulse", Scales: []scores.Scale{{Bands: []scores.Band{{}}}}}}}
	put := func(id string) error {
		_, err := s.PutScoreTable(ctx, id, definition)
		return err
	}
	chooseForWard := func(id string) error {
		_, err := s.SetWardSetting(ctx, Setting{WardID: "w", ScoreTableID: id})
		return err
	}
	chooseForStay := func(id string) error {
		_, err := s.SetStaySetting(ctx, p, Setting{ScoreTableID: id})
		return err
	}
	for i, step := range []struct {
		err      error
		expected string
	}{
		{put("pews"), "cannot be changed"},
		{put("a b"), "id is"},
		{chooseForWard("own"), "there is no score table"},
		{put("own"), ""},
		{put("second"), "has the name"},
		{chooseForStay("pews"), "PEWS does not apply"},
		{chooseForWard("own"), ""},
		{s.DeleteScoreTable(ctx, "own"), `ward "w" uses`},
		{chooseForWard(""), ""},
		{chooseForStay("own"), ""},
		{s.DeleteScoreTable(ctx, "own"), "a patient on ward"},
		{chooseForStay(""), ""},
		{s.DeleteScoreTable(ctx, "own"), ""},
		{s.DeleteScoreTable(ctx, "own"), "there is no score table"},
		{s.DeleteScoreTable(ctx, "news2"), "cannot be changed"},
	} {
		if (step.err == nil) != (step.expected == "") || step.err != nil && !strings.Contains(step.err.Error(), step.expected) {
			t.Errorf("step %d: got %v, expected %q", i+1, step.err, step.expected)
		}
	}
}
