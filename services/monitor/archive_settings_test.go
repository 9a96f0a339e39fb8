package monitor

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestArchiveSettings_EvictsOnlyExpiredStays(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		cutoff := vitals.Now().Add(-alerts.SettingArchiveDelay)
		admit := func(name string) string {
			p := must.Get(r.wardService.RegisterPatient(r.ctx, ward.Demographics{MRN: name}, ward.Location{WardID: icuWardID}, cutoff.Add(-time.Hour)))
			must.Get(r.alertService.SetStaySetting(r.ctx, p, alerts.Setting{UsesSpO2Scale2: true, UpdatedBy: name}))
			return p.ID
		}
		must.Get(r.alertService.SetWardSetting(r.ctx, alerts.Setting{WardID: icuWardID, UpdatedBy: "ward"}))
		must.Get(r.wardService.MergePatients(r.ctx, admit("staying"), admit("merged"), cutoff))
		must.Get(r.wardService.Discharge(r.ctx, admit("recent"), cutoff.Add(time.Minute)))
		past := must.Get(r.wardService.Discharge(r.ctx, admit("past"), cutoff))
		must.Get(r.wardService.Admit(r.ctx, past.ID, ward.Location{WardID: icuWardID}, vitals.Now()))
		for i := range 20 { // settings whose patient cannot be read
			must.Get(r.alertService.SetStaySetting(r.ctx, ward.Patient{ID: "gone", Stays: []ward.Stay{{ID: fmt.Sprint(i), Moves: []ward.Move{{}}}}}, alerts.Setting{UsesSpO2Scale2: true, UpdatedBy: "gone"}))
		}
		r.restartMonitor()
		r.advanceFakeTime(time.Second)
		r.waitForMonitorCacheSync()

		var cachedAuthors []string
		for _, s := range r.monitor.stateDependencies.AlertSettings.All() {
			cachedAuthors = append(cachedAuthors, s.UpdatedBy)
		}
		if slices.Sort(cachedAuthors); !slices.Equal(slices.Compact(cachedAuthors), []string{"gone", "merged", "recent", "staying", "ward"}) {
			t.Errorf("the cache holds the settings of %q", cachedAuthors)
		}
		if kept := must.Get(r.db.List(r.ctx, "past_limits", "", 10)); len(kept) != 1 {
			t.Errorf("%d past settings are on record", len(kept))
		}
	})
}
