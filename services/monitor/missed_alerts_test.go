package monitor

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func (r *monitorFixture) assertTileSummaryContains(bed string, expectedParts ...string) {
	r.t.Helper()
	for _, expected := range expectedParts {
		if got := formatTileSummary(r.getTile(bed)); !strings.Contains(got, expected) {
			r.t.Fatalf("bed %q shows %q, without %q", bed, got, expected)
		}
	}
}

func TestMerge_KeepsAlertsAndValuesOfBothRecords(t *testing.T) {
	for name, beds := range map[string][2]string{"the survivor's stay continues": {"1", "2"}, "the merged record's stay continues": {"", "1"}} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				a, b := r.admitPatient("a", beds[0], "m1"), r.admitPatient("b", beds[1], "m2")
				r.sendReadings(newHeartRateReading("m1", 20), newSingleValueReading("m2", vitals.SpO2, 70, 0))
				for range 4 { // until the breaching samples are held only by the alerts
					r.sendReadings(newHeartRateReading("m1", 70), newSingleValueReading("m2", vitals.SpO2, 97, 0))
					r.advanceFakeTime(time.Minute)
				}
				must.Get(r.wardService.MergePatients(r.ctx, a, b, vitals.Now()))
				r.waitForMonitorCacheSync()
				r.assertTileSummary("1", "heart_rate=70 spo2=97 high:breach high:breach")
				r.restartMonitor()
				r.assertTileSummary("1", "heart_rate=70 spo2=97 high:breach high:breach")
			})
		})
	}
}

func TestMerge_KeepsLimitsRoundsAndAcknowledgements(t *testing.T) {
	for name, c := range map[string]struct {
		beds    [2]string
		stopped bool
	}{
		"the survivor's stay continues":      {beds: [2]string{"1", "2"}},
		"the merged record's stay continues": {beds: [2]string{"", "1"}},
		"with no monitor running":            {beds: [2]string{"1", "2"}, stopped: true},
	} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				a, b, s := r.admitPatient("a", c.beds[0], "m1"), r.admitPatient("b", c.beds[1], "m2"), r.openFakeDashboard()
				patient := func(id string) ward.Patient { return must.Get(r.wardService.GetPatient(r.ctx, id)) }
				fever := alerts.Limits{vitals.Temperature: {MediumPriority: alerts.Thresholds{UpperLimit: new(38.0)}}}
				must.Get(r.alertService.SetStaySetting(r.ctx, patient(a), alerts.Setting{LimitOverrides: fever, UpdatedBy: nurseActor.DisplayName}))
				must.Get(r.alertService.SetStaySetting(r.ctx, patient(b), alerts.Setting{UsesSpO2Scale2: true, UpdatedBy: nurseActor.DisplayName}))
				r.recordObservationRound(b, observations.Findings{ConsciousnessLevel: "alert", IsOnOxygen: new(true)})
				r.recordObservationRound(a, observations.Findings{ConsciousnessLevel: "pain"})
				r.recordObservationRound(b, observations.Findings{IsPregnant: new(false)})
				sent := newSingleValueReading("m2", vitals.Systolic, 60, 0)
				r.sendReadings(sent)
				seen := must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile(c.beds[1]).Alerts[0].ID, nurseActor))

				if c.stopped {
					r.stopMonitor()
				}
				must.Get(r.wardService.MergePatients(r.ctx, a, b, vitals.Now()))
				if c.stopped {
					r.restartMonitor()
				}
				r.storeReadingsAndAdvanceWatermark(sent)
				r.sendReadings(newSingleValueReading("m1", vitals.Temperature, 38.5, 0), newSingleValueReading("m1", vitals.SpO2, 88, 0))
				r.assertDashboardMatchesSnapshot(s)
				r.restartMonitor()
				r.advanceFakeTime(100 * time.Second)
				r.assertTileSummary("1", "spo2=88 systolic=60 temperature=38.5 high:breach high:score medium:breach")
				r.assertAlertHistory(a, "score:", "breach:", "breach:")
				tile := r.getTile("1")
				if kept := tile.Alerts[0]; kept.ID != seen.ID || kept.PatientID != a || kept.AcknowledgedBy != nurseActor.DisplayName {
					t.Errorf("the alert is now %+v", kept)
				}
				if tile.NEWS2.TotalPoints != 9 { // pain 3, oxygen 2, systolic 3, temperature 1
					t.Errorf("the score is %+v", tile.NEWS2)
				}

				observations := observations.NewService(r.db, r.broker)
				first := must.Get(observations.ListRounds(r.ctx, patient(a), vitals.AllTime, "", 2))
				rest := must.Get(observations.ListRounds(r.ctx, patient(a), vitals.AllTime, first.NextCursor, 2))
				if all := slices.Concat(first.Items, rest.Items); len(all) != 3 || all[1].ConsciousnessLevel != "pain" || all[2].IsOnOxygen == nil || rest.NextCursor != "" {
					t.Errorf("the rounds are %+v", all)
				}

				must.Get(r.alertService.SetStaySetting(r.ctx, patient(a), alerts.Setting{UpdatedBy: nurseActor.DisplayName}))
				if p := must.Get(r.alertService.LoadStayPolicy(r.ctx, patient(a))); p.UsesSpO2Scale2 || len(p.LimitOverrides) > 0 {
					t.Errorf("new limits left %+v", p.Setting)
				}
			})
		})
	}
}

func TestMerge_WhileMonitorIsStoppedRepeatsNoAlert(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		a, b := r.admitPatient("a", ""), r.admitPatient("b", "1", "m")
		fever := newSingleValueReading("m", vitals.Temperature, 40, 0)
		r.sendReadings(fever)
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
		normal := newSingleValueReading("m", vitals.Temperature, 37, 0)
		r.sendReadings(normal)
		r.advanceFakeTime(time.Minute)
		r.storeReadingsAndAdvanceWatermark(fever, normal)
		r.stopMonitor()
		time.Sleep(2 * time.Hour)
		r.restartMonitor()
		r.advanceFakeTime(3 * time.Second)
		r.storeReadingsAndAdvanceWatermark()
		r.stopMonitor()

		must.Get(r.wardService.MergePatients(r.ctx, a, b, vitals.Now()))
		r.restartMonitor()
		r.storeReadingsAndAdvanceWatermark()
		r.assertTileSummary("1", "temperature=37")
	})
}

func TestReadmission_DoesNotInheritAlerts(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		a := r.admitPatient("a", "1", "m1")
		r.sendReadings(newHeartRateReading("m1", 20))
		must.Get(r.wardService.Discharge(r.ctx, a, vitals.Now()))
		must.Get(r.wardService.Admit(r.ctx, a, ward.Location{WardID: icuWardID, Bed: "1"}, vitals.Now()))
		r.waitForMonitorCacheSync()
		r.assertTileSummary("1", "")
	})
}

func TestSlowClock_IsDetectedAmongOtherReadings(t *testing.T) {
	const lag = 5 * time.Minute
	for name, message := range map[string]func(elapsed time.Duration) []vitals.Reading{
		"its last cuff pressure": func(elapsed time.Duration) []vitals.Reading {
			return []vitals.Reading{newSingleValueReading("m1", vitals.Systolic, 120, lag+2*time.Minute+elapsed)}
		},
		"a reading with no time": func(time.Duration) []vitals.Reading {
			untimed := newSingleValueReading("m1", vitals.SpO2, 97, 0)
			untimed.IsHubTimestamped = true
			return []vitals.Reading{untimed}
		},
		"earlier readings again": func(elapsed time.Duration) (again []vitals.Reading) {
			for age := elapsed; age > 0; age -= 200 * time.Millisecond {
				again = append(again, newSingleValueReading("m1", vitals.SpO2, 97, lag+age))
			}
			return again
		},
	} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				r.linkDevice(r.admitPatient("a", "1"), "m1", vitals.Now().Add(-time.Hour))
				r.waitForMonitorCacheSync()
				start := time.Now()
				for _, gap := range []time.Duration{4, 15, 6, 20} {
					r.sendReadings(append(message(time.Since(start)), newSingleValueReading("m1", vitals.HeartRate, 0, lag))...)
					r.advanceFakeTime(gap * time.Second)
				}
				r.assertTileSummaryContains("1", "high:breach", "low:clock_wrong")
			})
		})
	}
}

func TestBreach_IsNotSuppressedBySecondDevice(t *testing.T) {
	for name, c := range map[string]struct {
		other    vitals.Value
		breach   float64
		expected []string
	}{
		"null":             {vitals.Value{Measure: vitals.SpO2, IsNull: true}, 84, []string{"spo2=84", "medium:breach", "medium:probe_off"}},
		"doubtful":         {vitals.Value{Measure: vitals.SpO2, Number: 127, IsDoubtful: true}, 84, []string{"spo2=84", "medium:breach"}},
		"in range":         {vitals.Value{Measure: vitals.SpO2, Number: 97}, 84, []string{"medium:breach"}},
		"null temperature": {vitals.Value{Measure: vitals.Temperature, IsNull: true}, 39.5, []string{"temperature=39.5", "medium:breach"}},
	} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				r.admitPatient("a", "1", "m1", "m2")
				r.advanceFakeTime(5 * time.Second)
				other := func() vitals.Reading {
					return vitals.Reading{Device: "m2", Time: vitals.Now(), ReceivedAt: vitals.Now(), Values: []vitals.Value{c.other}}
				}
				for range 4 {
					r.sendReadings(other(), newSingleValueReading("m1", c.other.Measure, c.breach, 2*time.Second))
					r.advanceFakeTime(5 * time.Second)
				}
				r.sendReadings(other())
				r.advanceFakeTime(40 * time.Second)
				r.assertTileSummaryContains("1", c.expected...)
			})
		})
	}
}

func TestReplay_DoesNotEndSilentDeviceAlert(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("a", "1", "m1")
		refused := newHeartRateReading("m1", 20)
		r.advanceFakeTime(4 * time.Minute)
		r.restartMonitor() // so that no tick reveals the reading's age
		r.publishEnvelope(envelope.Envelope{Readings: []vitals.Reading{refused}, IsReplayed: true})
		r.advanceFakeTime(time.Second)
		r.assertTileSummary("1", "heart_rate=20 medium:silent low:late_breach")
	})
}

func TestBreach_DelayedByHubStillSounds(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("a", "2", "m1")
		held := newHeartRateReading("m1", 20)
		r.advanceFakeTime(4 * time.Minute)
		r.sendReadings(held)
		r.assertTileSummaryContains("2", "high:breach")
	})
}

func TestStoppedClock_IsDetected(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("a", "1", "m1")
		stopped := time.Now()
		for _, rate := range []float64{70, 71, 72, 73, 0} {
			r.sendReadings(newSingleValueReading("m1", vitals.HeartRate, rate, time.Since(stopped)))
			r.advanceFakeTime(50 * time.Second)
		}
		r.assertTileSummaryContains("1", "high:breach", "low:clock_wrong")
	})
}

func TestResentCuffPressure_DoesNotReplaceNewerValue(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("a", "1", "m1", "m2")
		taken := time.Now()
		r.sendReadings(newSingleValueReading("m1", vitals.Systolic, 85, 0))
		r.sendReadings(newSingleValueReading("m2", vitals.Systolic, 120, 0))
		for range 4 {
			r.sendReadings(newHeartRateReading("m1", 70), newSingleValueReading("m1", vitals.Systolic, 85, time.Since(taken)))
			r.advanceFakeTime(10 * time.Second)
		}
		r.assertTileSummary("1", "heart_rate=70 systolic=120")
	})
}

// updatePatients calls update with the records of the patients whose ids are a and b, in one
// transaction, as the ADT feed would.
func (r *monitorFixture) updatePatients(a, b string, update func(c *ward.Transaction, a, b *ward.Patient) error) {
	must.PanicOnError(r.wardService.Update(r.ctx, func(c *ward.Transaction) error {
		return update(c, must.Get(c.GetPatient(r.ctx, a)), must.Get(c.GetPatient(r.ctx, b)))
	}))
	r.waitForMonitorCacheSync()
}

func TestAlert_FollowsPatientThroughADTChanges(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		const sounding = "systolic=60 high:breach"
		a, b := r.admitPatient("a", "1", "m1"), r.admitPatient("b", "2")
		r.sendReadings(newSingleValueReading("m1", vitals.Systolic, 60, 0))
		first := r.getTile("1").Alerts[0].ID

		r.updatePatients(a, b, func(c *ward.Transaction, a, _ *ward.Patient) error { return c.ChangeMRN(r.ctx, a, "new") })
		r.assertTileSummary("1", sounding)
		r.updatePatients(a, b, func(c *ward.Transaction, a, b *ward.Patient) error {
			return c.SwapBeds(r.ctx, a, b, b.CurrentLocation(), a.CurrentLocation(), vitals.Now())
		})
		r.assertTileSummary("1", "")
		r.assertTileSummary("2", sounding)
		r.updatePatients(a, b, func(c *ward.Transaction, a, _ *ward.Patient) error { return c.DisplacePatient(r.ctx, a, vitals.Now()) })
		r.assertTileSummary("2", "")
		r.assertTileSummary("", sounding)

		r.updatePatients(a, b, func(c *ward.Transaction, a, _ *ward.Patient) error { return c.Discharge(r.ctx, a, vitals.Now()) })
		bed := ward.Location{WardID: icuWardID, Bed: "3"}
		r.updatePatients(a, b, func(c *ward.Transaction, a, _ *ward.Patient) error {
			return c.CancelDischarge(r.ctx, a, bed, vitals.Now())
		})
		r.assertTileSummary("3", sounding)
		if r.getTile("3").Alerts[0].ID == first {
			r.t.Error("the alert has the id of one that the discharge ended")
		}

		r.updatePatients(a, b, func(c *ward.Transaction, a, _ *ward.Patient) error {
			return c.CancelAdmission(r.ctx, a, vitals.Now().Add(time.Second))
		})
		r.updatePatients(a, b, func(c *ward.Transaction, a, _ *ward.Patient) error { return c.Admit(r.ctx, a, bed, vitals.Now()) })
		r.assertTileSummary("3", "")
		r.linkDevice(a, "m2", vitals.Now())
		r.waitForMonitorCacheSync()
		r.sendReadings(newHeartRateReading("m2", 20))
		r.assertTileSummary("3", "heart_rate=20 high:breach")
	})
}

func TestBreach_OutOfOrderRelapseSoundsAfterPriorityIsLowered(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("Ash", "1", "d")
		r.sendReadings(newHeartRateReading("d", 170))
		must.Get(r.client.AcknowledgeAlert(r.ctx, r.getTile("1").Alerts[0].ID, nurseActor))
		for range 2 {
			r.advanceFakeTime(35 * time.Second)
			r.sendReadings(newHeartRateReading("d", 140))
		}
		r.assertTileSummary("1", "heart_rate=140 medium:breach")
		r.sendReadings(newSingleValueReading("d", vitals.HeartRate, 170, 10*time.Second))
		r.assertTileSummary("1", "heart_rate=140 high:breach")
	})
}

func TestMerge_AlertSurvivesSecondMerge(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		id := r.admitPatient("First", "", "d")
		r.sendReadings(newHeartRateReading("d", 20))
		for _, name := range []string{"Second", "Third"} {
			id = must.Get(r.wardService.MergePatients(r.ctx, r.admitPatient(name, ""), id, vitals.Now().Add(time.Millisecond))).ID
			r.advanceFakeTime(time.Second)
			r.waitForMonitorCacheSync()
			r.assertTileSummary("", "heart_rate=20 high:breach")
		}
	})
}
