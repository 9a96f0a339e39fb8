package monitor

import (
	"fmt"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/age"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// siteTimeZone is the monitors' zone. Its midnight is 3 minutes after midnight UTC, which is when
// fake time begins.
var siteTimeZone = time.FixedZone("site", -3*60)

// formatBirthDate returns the birth date of a patient who is years and days old on the current date
// in UTC.
func formatBirthDate(years, days int) string {
	return time.Now().UTC().AddDate(-years, 0, -days).Format(time.DateOnly)
}

func (r *monitorFixture) admitPatientBornOn(birthDate, bed string, devices ...string) string {
	p := must.Get(r.wardService.RegisterPatient(r.ctx, ward.Demographics{MRN: "MRN-" + bed, FamilyName: "Ash", BirthDate: birthDate}, ward.Location{WardID: icuWardID, Bed: bed}, vitals.Now()))
	for _, device := range devices {
		r.linkDevice(p.ID, device, vitals.Now())
	}
	r.waitForMonitorCacheSync()
	return p.ID
}

// advanceToSiteMidnight advances fake time to offset after the next midnight in siteTimeZone.
func (r *monitorFixture) advanceToSiteMidnight(offset time.Duration) {
	r.advanceFakeTime(time.Until(time.Now().UTC().Truncate(24 * time.Hour).Add(3*time.Minute + offset)))
}

func (r *monitorFixture) assertScoreAndAgeBand(bed, expected string) {
	r.t.Helper()
	tile := r.getTile(bed)
	if actual := fmt.Sprintf("%s %d %s", tile.Score.Name, tile.Score.TotalPoints, tile.LimitBasis.AgeBand); actual != expected {
		r.t.Fatalf("bed %q shows %q, expected %q", bed, actual, expected)
	}
}

func TestAgeLimits_WellInfantIsSilentAndBradycardiaIsHigh(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatientBornOn(formatBirthDate(0, 90), "1", "well")
		r.admitPatientBornOn(formatBirthDate(0, 90), "2", "ill")
		r.admitPatientBornOn("", "3", "unknown")
		r.sendReadings(
			newHeartRateReading("well", 162), newSingleValueReading("well", vitals.RespiratoryRate, 42, 0), newSingleValueReading("well", vitals.Systolic, 82, 0),
			newSingleValueReading("well", vitals.MeanPressure, 48, 0), newHeartRateReading("ill", 55), newSingleValueReading("ill", vitals.RespiratoryRate, 12, 0),
			newHeartRateReading("unknown", 162),
		)
		r.assertTileSummary("2", "heart_rate=55 respiratory_rate=12 high:breach")
		r.assertTileSummary("3", "heart_rate=162 high:breach")
		r.advanceFakeTime(2 * time.Minute)
		r.assertTileSummary("1", "heart_rate=162 mean_pressure=48 respiratory_rate=42 systolic=82")
		r.assertScoreAndAgeBand("1", "PEWS 1 under_1")
		r.assertScoreAndAgeBand("3", "NEWS2 0 adult")
		must.Equal(t, r.getTile("1").NEWS2.NotApplicableReason, "under_16")
		must.Equal(t, r.getTile("3").Score.NotApplicableReason, "unknown_age")
	})
}

func TestApplyBirthdays_ChangesLimitsAndScoreWithoutReading(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatientBornOn(formatBirthDate(1, 0), "1", "cuff1")
		r.admitPatientBornOn(formatBirthDate(16, 0), "2", "cuff2")
		screen := r.openFakeDashboard()
		r.sendReadings(newSingleValueReading("cuff1", vitals.Systolic, 65, 0), newSingleValueReading("cuff2", vitals.Systolic, 105, 0))
		r.advanceToSiteMidnight(-2 * time.Second)
		r.assertTileSummary("1", "systolic=65")
		r.assertScoreAndAgeBand("1", "PEWS 1 under_1")
		r.assertScoreAndAgeBand("2", "PEWS 0 13_to_15")
		r.advanceFakeTime(4 * time.Second)
		r.assertTileSummary("1", "systolic=65 medium:breach")
		r.assertScoreAndAgeBand("1", "PEWS 1 1_to_4")
		r.assertScoreAndAgeBand("2", "NEWS2 1 adult")
		r.assertDashboardMatchesSnapshot(screen)
	})
}

func TestGetLimitsAt_LateValuesHaveLimitsOfTheirOwnTime(t *testing.T) {
	for _, route := range []string{"replay", "backfill"} {
		t.Run(route, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
				infant := r.admitPatientBornOn(formatBirthDate(1, 0), "1")
				linkStart := vitals.Now()
				reading := newSingleValueReading("d", vitals.Systolic, 115, 0) // a breach only under 1
				r.advanceToSiteMidnight(time.Hour)
				if route == "backfill" {
					must.NoError(t, history.New(r.db).Append(r.ctx, []vitals.Reading{reading}))
				}
				r.linkDevice(infant, "d", linkStart)
				r.waitForMonitorCacheSync()
				if route == "replay" {
					r.publishEnvelope(envelope.Envelope{Readings: []vitals.Reading{reading}, IsReplayed: true})
				}
				r.advanceFakeTime(time.Second)
				r.broadcastWriterWatermark(vitals.Now())
				r.advanceFakeTime(10 * time.Second)
				for _, a := range r.getTile("1").Alerts {
					if a.Measure == vitals.Systolic && *a.BreachedLimit == 110 {
						return
					}
				}
				t.Errorf("got %+v, expected an alert for the limit of 110", r.getTile("1").Alerts)
			})
		})
	}
}

func TestGetUnlinkedDeviceLimits_FollowAgesOfWardsPatients(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		countAlerts := func(device string, heartRate float64) (count int) {
			r.homeWardByDevice.Store(device, icuWardID)
			r.sendReadings(newHeartRateReading(device, heartRate))
			for _, a := range must.Get(r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{})) {
				if a.DeviceID == device {
					count++
				}
			}
			return count
		}
		must.Equal(t, countAlerts("empty-ward", 55), 0)
		r.admitPatientBornOn(formatBirthDate(0, 90), "1")
		must.Equal(t, countAlerts("infant-slow", 55), 1)
		must.Equal(t, countAlerts("infant-well", 162), 0)
		r.admitPatient("Birch", "2")
		must.Equal(t, countAlerts("mixed-slow", 55), 1)
		must.Equal(t, countAlerts("mixed-fast", 162), 1)
	})
}

func TestSetWardSetting_AgeBandLimitAppliesToValuesOnShow(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatientBornOn(formatBirthDate(0, 90), "1", "infant")
		r.admitPatientBornOn(formatBirthDate(3, 90), "2", "child")
		r.sendReadings(newSingleValueReading("infant", vitals.Temperature, 38.2, 0), newSingleValueReading("child", vitals.Temperature, 38.2, 0))
		fever := alerts.Limits{vitals.Temperature: {MediumPriority: alerts.Thresholds{UpperLimit: new(38.0)}}}
		must.Get(r.alertService.SetWardSetting(r.ctx, alerts.Setting{WardID: icuWardID, WardOptions: alerts.WardOptions{LimitsByAgeBand: alerts.LimitsByAgeBand{age.BandUnder1: fever}}}))
		r.waitForMonitorCacheSync()
		r.assertTileSummary("1", "temperature=38.2 medium:breach")
		r.assertTileSummary("2", "temperature=38.2")
	})
}

func TestEvaluateScoreAlert_PEWSTriggerSoundsOnceThroughTakeover(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		round := r.recordObservationRound(r.admitPatientBornOn(formatBirthDate(3, 90), "1", "d"), observations.Findings{Sepsis: "shock", RespiratoryDistress: "mild"})
		r.sendReadings(newSingleValueReading("d", vitals.ArterialSystolic, 75, 0))
		r.advanceFakeTime(65 * time.Second)
		r.assertScoreAndAgeBand("1", "PEWS 2 1_to_4")
		must.Equal(t, r.getTile("1").Score.NextObservationDueAt, round.RecordedAt.Add(30*time.Minute))
		acknowledged := must.Get(r.client.AcknowledgeAlert(r.ctx, r.listScoreAlerts()[0].ID, nurseActor))
		must.Equal(t, acknowledged.Message, "PEWS high risk")
		r.restartMonitor()
		r.advanceFakeTime(2 * time.Minute)
		if open := r.listScoreAlerts(); len(open) != 1 || open[0].ID != acknowledged.ID || open[0].AcknowledgedAt == 0 {
			t.Errorf("after a takeover got %+v, expected the acknowledged alert", open)
		}
	})
}

func TestSelectScoreTable_WardsTableScoresPatientsItAppliesTo(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		putTable := func(points int) {
			bands := []scores.Band{{Max: new(89.0)}, {Min: new(90.0), Points: points}}
			must.Get(r.alertService.PutScoreTable(r.ctx, "maternity", scores.Definition{
				Name: "MEWS", Pregnancy: scores.PregnancyRequired, Levels: scores.NEWS2.Levels,
				Rows: []scores.Row{{Parameter: vitals.Diastolic, Scales: []scores.Scale{{Bands: bands}}}},
			}))
			r.waitForMonitorCacheSync()
		}
		putTable(2)
		must.Get(r.alertService.SetWardSetting(r.ctx, alerts.Setting{WardID: icuWardID, ScoreTableID: "maternity"}))
		r.admitPatientBornOn(formatBirthDate(0, 2), "2")
		r.recordObservationRound(r.admitPatientBornOn(formatBirthDate(30, 9), "1"), observations.Findings{IsPregnant: new(true), ValuesByMeasure: map[string]float64{vitals.Diastolic: 95}})
		r.advanceFakeTime(time.Second)
		r.assertScoreAndAgeBand("1", "MEWS 2 adult")
		r.assertScoreAndAgeBand("2", "PEWS 0 under_1")
		putTable(7)
		r.advanceFakeTime(65 * time.Second)
		r.assertTileSummary("1", "diastolic=95 high:score")
	})
}
