package simulator

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

func TestGenerateReading_IntensiveCareSendsPossibleValuesAndAlarms(t *testing.T) {
	p := NewPatient(1, 0).WithProfile(ProfileIntensiveCare, 0, time.Now())
	p.Scenario = ScenarioArrhythmia
	for elapsed, expectedAlarmCount := range map[time.Duration]int{0: 0, 70 * time.Second: 1, 3 * time.Minute: 0} {
		r := p.generateReading(time.Now(), elapsed, []string{vitals.HeartRate})
		if r.Alarms == nil || len(r.Alarms) != expectedAlarmCount || (r.Values[vitals.HeartRate] > 150) != (expectedAlarmCount == 1) || len(r.Values) != 10 {
			t.Errorf("at %v the reading is %+v, expected 10 values and %d alarms", elapsed, r, expectedAlarmCount)
		}
		for name, number := range r.Values {
			if definition := vitals.BuiltinCatalog.Find(name); !definition.IsInPossibleRange(number) || definition.IsUnitRequired && r.Units[name] == "" {
				t.Errorf("%s is %v %q, which the hub would mark as doubtful", name, number, r.Units[name])
			}
		}
	}
}

func TestWithProfile_ChildHasRatesForAgeAndBattery(t *testing.T) {
	today := time.Date(2027, 6, 15, 0, 0, 0, 0, time.UTC)
	p := NewPatient(1, 0).WithProfile(ProfileChildren, 0, today)
	p.Scenario = ScenarioLowBattery
	r := p.generateReading(today, 2*time.Minute, []string{vitals.HeartRate})
	if rate := r.Values[vitals.HeartRate]; p.BirthDate != "2027-02-15" || rate < 110 || rate > 149 || r.Values["battery"] != 9 {
		t.Errorf("an infant born %s has the values %v", p.BirthDate, r.Values)
	}
}
