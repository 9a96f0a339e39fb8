package lookup

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/patientsearch"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxConcurrentHistoryReads is how many patients' histories one breach query reads at a time.
const maxConcurrentHistoryReads = 4

func (w *Worker) findBreaches(ctx context.Context, q lookupapi.BreachQuery) (lookupapi.BreachResult, error) {
	if _, err := w.wardService.GetWard(ctx, q.WardID); err != nil {
		return lookupapi.BreachResult{}, err
	}
	span := vitals.Span{From: q.StartTime, To: q.EndTime}
	present, err := patientsearch.ListWardPresences(ctx, w.Store, q.WardID, span)
	if err != nil {
		return lookupapi.BreachResult{}, err
	}
	var mu sync.Mutex
	answer := lookupapi.BreachResult{PatientBreaches: []lookupapi.PatientBreach{}}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentHistoryReads)
	for _, p := range present {
		group.Go(func() error {
			sources, err := w.listOnWardHistorySources(ctx, p, span)
			if err != nil || len(p.PeriodsOnWard)+len(sources) == 0 {
				return err
			}
			isVisible := q.AccessScope.IncludesPatient(p.Patient)
			var breach history.Breach
			if isVisible {
				if breach, err = w.history.SummarizeBreaches(ctx, sources, span, q.Threshold); err != nil {
					return err
				}
			}
			mu.Lock()
			defer mu.Unlock()
			if isVisible {
				answer.SearchedPatientCount++
			} else {
				answer.OutOfScopePatientCount++
			}
			if breach.ReadingCount > 0 {
				answer.PatientBreaches = append(answer.PatientBreaches, lookupapi.PatientBreach{Patient: p.Patient, BedAtFirstBreach: findBedAtTime(p, breach.FirstReadingAt), Breach: breach})
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return lookupapi.BreachResult{}, err
	}
	return answer, nil
}

// listOnWardHistorySources returns the devices and periods to read from the history for presence's
// patient: the parts of their links during which they were on the ward, or were about to be
// admitted to it.
func (w *Worker) listOnWardHistorySources(ctx context.Context, presence patientsearch.WardPresence, span vitals.Span) (sources []history.DeviceSpan, err error) {
	links, err := w.wardService.ListPatientLinks(ctx, presence.Patient.ID, span)
	periods := slices.Concat(presence.PreAdmissionPeriods, presence.PeriodsOnWard)
	for _, l := range links {
		for _, period := range periods {
			if both := l.Span().Intersect(period.Span); !both.IsEmpty() {
				sources = append(sources, history.DeviceSpan{Device: l.DeviceID, Span: both})
			}
		}
	}
	return sources, err
}

// findBedAtTime returns the patient's bed at the time at: the bed of presence's last period that
// has started by then, or of the first period if none has.
func findBedAtTime(presence patientsearch.WardPresence, at vitals.Time) (bed string) {
	periods := slices.Concat(presence.PreAdmissionPeriods, presence.PeriodsOnWard)
	slices.SortStableFunc(periods, func(a, b ward.LocationPeriod) int { return cmp.Compare(a.From, b.From) })
	for i, period := range periods {
		if i == 0 || period.From <= at {
			bed = period.Bed
		}
	}
	return bed
}
