package alerts

import "github.com/wardwire/wardwire/internal/vitals"

// A ReplayEvaluator selects, from one device's past values, the breaches that would have alerted if
// each had been observed when it was measured. It acknowledges every alert at once, so that no
// episode hides the next.
type ReplayEvaluator struct {
	Limits Limits

	state                             StayAlertState
	breaches                          []Observation
	latestHighPriorityBreachByMeasure map[string]Observation
}

// Observe evaluates the past value o as if it had arrived when it was measured. Calls must be in
// order of o.MeasuredAt.
func (r *ReplayEvaluator) Observe(o Observation) {
	o.ReceivedAt = o.MeasuredAt
	r.runTimers(o.MeasuredAt)
	r.state.Observe(o, r.Limits, o.MeasuredAt)
	o = r.Limits.markUsableIfComparatorBreaches(o)
	if o.IsUsable() && r.Limits.classifyValue(o.Measure, o.Number).Priority == PriorityHigh {
		if r.latestHighPriorityBreachByMeasure == nil {
			r.latestHighPriorityBreachByMeasure = map[string]Observation{}
		}
		r.latestHighPriorityBreachByMeasure[o.Measure] = o
	}
	r.collectBreaches(o.MeasuredAt)
}

// FinishReplay runs the timers up to endTime. For each episode that has alerted, it returns the
// first, worst and last breaching observations, and the last one of high priority.
func (r *ReplayEvaluator) FinishReplay(endTime vitals.Time) []Observation {
	r.runTimers(endTime)
	for _, e := range r.state.Episodes {
		if e.Condition == Breach && e.isOpen() {
			r.addLastBreachesOfEpisode(e)
		}
	}
	return r.breaches
}

func (r *ReplayEvaluator) runTimers(now vitals.Time) {
	r.state.RunTimers(now, nil)
	r.collectBreaches(now)
}

func (r *ReplayEvaluator) collectBreaches(now vitals.Time) {
	r.state.deleteEpisodes(func(e *Episode) bool {
		if e.Condition == Breach && e.ID != "" {
			if e.AcknowledgedAt == 0 {
				e.AcknowledgedAt = now
				r.addBreaches(e.FirstObservation, e.WorstObservation)
			}
			if e.EndedAt != 0 {
				r.addLastBreachesOfEpisode(e)
			}
		}
		return e.EndedAt != 0
	})
	r.state.DrainRevisions()
}

func (r *ReplayEvaluator) addLastBreachesOfEpisode(e *Episode) {
	if high, ok := r.latestHighPriorityBreachByMeasure[e.Measure]; ok && high.MeasuredAt >= e.FirstObservation.MeasuredAt && high.MeasuredAt <= e.LastObservation.MeasuredAt {
		r.addBreaches(high)
	}
	r.addBreaches(e.LastObservation)
}

func (r *ReplayEvaluator) addBreaches(breaches ...Observation) {
	for _, o := range breaches {
		o.IsBreachConfirmed = o.IsContinuous()
		r.breaches = append(r.breaches, o)
	}
}
