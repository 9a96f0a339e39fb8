package observations

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestRecordRound_RequiresValidFindingsAndAdmittedPatient(t *testing.T) {
	s := NewService(storetest.OpenSQLite(t), nil)
	p, validFindings := admitPatient(t, s, "1"), Findings{ConsciousnessLevel: "pain"}
	for _, f := range []Findings{
		{},
		{ConsciousnessLevel: "sleepy"},
		{ValuesByMeasure: map[string]float64{"temperature": 98.6}},
		{ValuesByMeasure: map[string]float64{"spo2": 0}},
		{ValuesByMeasure: map[string]float64{"systolic": 80, "diastolic": 120}},
		{ValuesByMeasure: map[string]float64{"oxygen": 1}},
	} {
		if _, err := s.RecordRound(t.Context(), p, f, "nurse"); !apperr.Invalid.Is(err) {
			t.Errorf("%+v gave %v", f, err)
		}
	}
	if _, err := s.RecordRound(t.Context(), ward.Patient{ID: "p"}, validFindings, "nurse"); !apperr.Conflict.Is(err) {
		t.Errorf("a patient who is not admitted gave %v", err)
	}
	if _, err := s.RecordRound(t.Context(), p, validFindings, "nurse"); err != nil {
		t.Fatal(err)
	}
	page, err := s.ListRounds(t.Context(), p, vitals.AllTime, "", 10)
	if err != nil || len(page.Items) != 1 || page.Items[0].ConsciousnessLevel != "pain" || page.Items[0].RecordedBy != "nurse" {
		t.Errorf("got %+v, %v", page, err)
	}
}

func TestChartCache_KeepsOldChartOnlyIfPregnant(t *testing.T) {
	db, roundTime := storetest.OpenSQLite(t), vitals.Now().Add(-300*24*time.Hour)
	patient := func(id string) ward.Patient { return ward.Patient{ID: id, Stays: []ward.Stay{{ID: id}}} }
	for id, pregnant := range map[string]bool{"pregnant": true, "other": false} {
		must.PanicOnError(store.RunTransaction(t.Context(), db, func(tx *store.Tx) error {
			return addRoundToChart(t.Context(), tx, patient(id), Round{RecordedAt: roundTime, Findings: Findings{IsPregnant: &pregnant}})
		}))
	}
	c := cache.New(db, testenv.NewLogger(t))
	chartCache := NewChartCache(c)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { _ = c.Run(ctx) })
	<-c.Loaded()
	if !chartCache.GetStayChart(patient("pregnant")).IsPregnant || chartCache.Len() != 1 {
		t.Errorf("the cache holds %+v", chartCache.All())
	}
}
