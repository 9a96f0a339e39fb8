// Package limitreplay evaluates a ward's history under its limits in force and under proposed ones,
// and compares the alerts. It changes nothing.
package limitreplay

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	maxPeriodDays = 31
	maxBedDays    = 5000
)

// A Service plans replays.
type Service struct {
	Wards   *ward.Service
	Alerts  *alerts.Service
	History *history.History
	// GetReportingInterval returns how often a device reports a measure, or 0 for a spot check.
	GetReportingInterval func(deviceID, measure string) time.Duration
}

// A Replay is a validated plan to evaluate one ward's history. It can be run once.
type Replay struct {
	service  Service
	proposal alerts.WardProposal
	span     vitals.Span
	visits   []visit

	totalMillis     int64 // the summed length of the visits
	completedMillis atomic.Int64
}

// A visit is an unbroken period that a patient spent on the ward, within the replay's span.
type visit struct {
	patient   ward.Patient
	stayIndex int
	span      vitals.Span
	periods   []ward.LocationPeriod // one for each bed, in order
}

// PlanReplay returns a replay of span for the ward proposed.WardID. It returns an apperr.Invalid
// error if the ward could not save proposed, or if span holds too much history.
func (s Service) PlanReplay(ctx context.Context, proposed alerts.Setting, span vitals.Span) (*Replay, error) {
	if span.To.Sub(span.From) > maxPeriodDays*24*time.Hour {
		return nil, apperr.Invalid.New("replay_period_too_long", "a replay can cover up to {max} days", maxPeriodDays)
	}
	proposal, err := s.Alerts.LoadWardProposal(ctx, proposed)
	if err != nil {
		return nil, err
	}
	r := &Replay{service: s, proposal: proposal, span: span}
	if err := s.Wards.ForEachOccupant(ctx, proposed.WardID, span, func(p ward.Patient) { r.addVisits(p, proposed.WardID) }); err != nil {
		return nil, err
	}
	if r.getBedDays() > maxBedDays {
		return nil, apperr.Invalid.New("replay_too_large", "a replay can cover up to {max} bed-days; choose a shorter period", maxBedDays)
	}
	return r, nil
}

func (r *Replay) addVisits(p ward.Patient, wardID string) {
	uncovered := r.span // after a merge, stays may overlap
	for stayIndex := range p.Stays {
		firstVisitIndex := len(r.visits)
		for _, period := range (ward.Patient{Stays: p.Stays[stayIndex : stayIndex+1]}).ListPeriodsOnWard(wardID, uncovered) {
			if len(r.visits) == firstVisitIndex || r.visits[len(r.visits)-1].span.To != period.From {
				r.visits = append(r.visits, visit{patient: p, stayIndex: stayIndex, span: period.Span})
			}
			v := &r.visits[len(r.visits)-1]
			v.span.To = period.To
			v.periods = append(v.periods, period)
			r.totalMillis += int64(period.To - period.From)
			uncovered.From = period.To
		}
	}
}

func (r *Replay) getBedDays() float64 {
	return float64(r.totalMillis) / float64((24 * time.Hour).Milliseconds())
}

// ListPatients returns the patients whose history r reads. A patient may be listed more than once.
func (r *Replay) ListPatients() (patients []ward.Patient) {
	for _, v := range r.visits {
		patients = append(patients, v.patient)
	}
	return patients
}

// GetProgress returns the completed fraction of r, from 0 to 1. It may be called while Run runs.
func (r *Replay) GetProgress() float64 {
	return float64(r.completedMillis.Load()) / float64(max(r.totalMillis, 1))
}

// Run evaluates the history, and returns the comparison. It stops with an error when ctx ends.
func (r *Replay) Run(ctx context.Context) (Result, error) {
	// Start the longest visits first, so that the workers finish together.
	visits := slices.SortedFunc(slices.Values(r.visits), func(a, b visit) int { return int((b.span.To - b.span.From) - (a.span.To - a.span.From)) })
	c := newComparison()
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(max(2, runtime.GOMAXPROCS(0)/2)) // leaves half of the processors to ingest and the live feed
	for _, v := range visits {
		group.Go(func() error {
			outcome, err := r.simulateVisit(ctx, v)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			c.addVisit(v, outcome)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return Result{}, err
	}
	result := c.buildResult()
	result.From = r.span.From
	result.To = r.span.To
	result.BedDays = r.getBedDays()
	return result, nil
}
