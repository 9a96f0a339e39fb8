package alerts

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
)

func TestDefaultLimits_ThresholdsAreInclusive(t *testing.T) {
	for measure, cases := range map[string]map[float64]Priority{
		vitals.HeartRate:       {0: PriorityHigh, 30: PriorityHigh, 31: PriorityMedium, 40: PriorityMedium, 41: "", 130: "", 131: PriorityMedium, 159: PriorityMedium, 160: PriorityHigh},
		vitals.Pulse:           {30: PriorityHigh, 31: PriorityMedium, 40: PriorityMedium, 41: "", 130: "", 131: PriorityMedium, 159: PriorityMedium, 160: PriorityHigh},
		vitals.SpO2:            {80: PriorityHigh, 81: PriorityMedium, 91: PriorityMedium, 92: "", 100: ""},
		vitals.RespiratoryRate: {4: PriorityHigh, 5: PriorityMedium, 8: PriorityMedium, 9: "", 24: "", 25: PriorityMedium, 39: PriorityMedium, 40: PriorityHigh},
		vitals.Systolic:        {70: PriorityHigh, 71: PriorityMedium, 90: PriorityMedium, 91: "", 219: "", 220: PriorityMedium, 400: PriorityMedium},
		vitals.Temperature:     {10: PriorityMedium, 35: PriorityMedium, 35.1: "", 39: "", 39.1: PriorityMedium},
		vitals.Weight:          {1: "", 600: ""},
	} {
		for number, expected := range cases {
			if got := DefaultLimits.classifyValue(measure, number).Priority; got != expected {
				t.Errorf("%s of %v is %q, expected %q", measure, number, got, expected)
			}
		}
	}
}

func parseLimits(t *testing.T, text string) (l Limits) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &l); err != nil {
		t.Fatal(err)
	}
	return l
}

func TestLoadStayPolicy_InheritsUnsetLimits(t *testing.T) {
	s := NewService(storetest.OpenSQLite(t))
	p := ward.Patient{ID: "p", Stays: []ward.Stay{{ID: "s", Moves: []ward.Move{{Location: ward.Location{WardID: "w"}}}}}}
	for range 2 {
		_, wardErr := s.SetWardSetting(t.Context(), Setting{WardID: "w", LimitOverrides: parseLimits(t, `{"pulse":{"medium":{"above":120}}}`), UpdatedBy: "a"})
		_, stayErr := s.SetStaySetting(t.Context(), p, Setting{LimitOverrides: parseLimits(t, `{"pulse":{"medium":{"below":35}}}`), UsesSpO2Scale2: true, UpdatedBy: "b"})
		if err := errors.Join(wardErr, stayErr); err != nil {
			t.Fatal(err)
		}
	}
	policy, err := s.LoadStayPolicy(t.Context(), p)
	got, _ := json.Marshal([]MeasureLimits{policy.EffectiveLimits[vitals.Pulse], policy.EffectiveLimits[vitals.SpO2]})
	const expected = `[{"medium":{"below":35,"above":120},"high":{"below":30,"above":160}},{"medium":{"below":83},"high":{"below":80}}]`
	if err != nil || string(got) != expected || policy.UpdatedBy != "b" {
		t.Errorf("got %s by %q, %v", got, policy.UpdatedBy, err)
	}
	if _, err := s.LoadStayPolicy(t.Context(), ward.Patient{}); !apperr.Conflict.Is(err) {
		t.Errorf("a patient who is not admitted gave %v", err)
	}
}

func TestSetWardSetting_RejectsInvalidLimits(t *testing.T) {
	s := NewService(storetest.OpenSQLite(t))
	for _, text := range []string{
		`{"heartrate":{"medium":{"above":120}}}`,
		`{"temperature":{"medium":{"above":101}}}`,
		`{"pulse":{"high":{"below":-1}}}`,
		`{"pulse":{"medium":{"below":100,"above":100}}}`,
		`{"pulse":{"medium":{"above":170}}}`,
		`{"spo2":{"high":{"below":95}}}`,
	} {
		if _, err := s.SetWardSetting(t.Context(), Setting{WardID: "w", LimitOverrides: parseLimits(t, text), UpdatedBy: "a"}); !apperr.Invalid.Is(err) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestSaveRevisions_KeepsHighestRevision(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		s := NewService(db)
		revision := func(id string, from, n int) json.RawMessage {
			body, _ := json.Marshal(Alert{ID: id, PatientID: "p", ConditionStartTime: timeAtSecond(from), Revision: int64(n), Description: Description{Message: "Device silent"}})
			return body
		}
		for _, bodies := range [][]json.RawMessage{
			{revision("a", 0, 1), revision("a", 0, 3), revision("a", 0, 2), revision("b", 5, 1)},
			{revision("a", 0, 2), revision("b", 5, 2), revision("b", 5, 2), revision("c", 9, 1)},
		} {
			if err := s.SaveRevisions(t.Context(), bodies); err != nil {
				t.Fatal(err)
			}
		}
		var got string
		stored, err := s.ListPatientAlerts(t.Context(), ward.Patient{ID: "p"}, vitals.Span{To: timeAtSecond(9)})
		if err != nil {
			t.Fatal(err)
		}
		for _, a := range stored {
			got += fmt.Sprint(a.ID, a.Revision)
			if a.Code != "silent" {
				t.Errorf("an alert stored without a code has code %q, expected silent", a.Code)
			}
		}
		if got != "b2a3" {
			t.Errorf("got %s", got)
		}
		if err := s.SaveRevisions(t.Context(), []json.RawMessage{[]byte(`{}`)}); !errors.Is(err, store.ErrUnstorable) {
			t.Errorf("an entry with no id gave %v", err)
		}
	})
}
