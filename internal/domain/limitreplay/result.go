package limitreplay

import (
	"cmp"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxListedEpisodes is the most episodes that a Result lists.
const maxListedEpisodes = 200

// A Result compares the threshold alerts under the limits in force with those under the proposed ones.
type Result struct {
	From         vitals.Time `json:"from"`
	To           vitals.Time `json:"to"`
	BedDays      float64     `json:"bed_days"`
	ReadingCount int         `json:"readings"`

	Current  Totals     `json:"current" doc:"Under the limits in force."`
	Proposed Totals     `json:"proposed"`
	ByCause  []CauseRow `json:"by_cause" doc:"Most frequent first."`

	MissedCount     int       `json:"missed" doc:"The current alerts during which the proposed limits raise none for that measure."`
	DowngradedCount int       `json:"downgraded" doc:"The current alerts during which they raise only a less urgent one."`
	Episodes        []Episode `json:"episodes" doc:"Up to 200 of the missed and downgraded alerts: the most urgent, and then the longest."`
}

// Totals counts the alerts under one setting.
type Totals struct {
	AlertCount        int `json:"total"`
	HighPriorityCount int `json:"high"`
	SoundingCount     int `json:"soundings" doc:"An alert sounds again when it worsens, or its reminder is due."`
}

// A CauseRow counts the alerts of one cause under each setting.
type CauseRow struct {
	alerts.Cause
	CurrentCount  int `json:"current"`
	ProposedCount int `json:"proposed"`
}

// An Episode is an alert under the limits in force that the proposed limits miss or downgrade.
type Episode struct {
	alerts.Cause
	PatientID        string          `json:"patient,omitempty" doc:"Absent if the patient has since moved to a ward that you may not see."`
	Bed              string          `json:"bed,omitempty"`
	From             vitals.Time     `json:"from" doc:"When the first breaching value was measured."`
	To               vitals.Time     `json:"to" doc:"When the last was."`
	WorstValue       float64         `json:"value" doc:"The worst value."`
	Priority         alerts.Priority `json:"priority" enum:"high,medium,low"`
	ProposedPriority alerts.Priority `json:"proposed_priority,omitempty" enum:"medium,low" doc:"Absent if it would be missed."`
}

// A comparison accumulates the outcomes of visits.
type comparison struct {
	result      Result
	rowsByCause map[alerts.Cause]*CauseRow
}

func newComparison() *comparison { return &comparison{rowsByCause: map[alerts.Cause]*CauseRow{}} }

func (t *Totals) addAlert(a alerts.SimulatedAlert) {
	t.AlertCount++
	t.SoundingCount += a.RaiseCount
	if a.Priority == alerts.PriorityHigh {
		t.HighPriorityCount++
	}
}

func (c *comparison) getOrCreateRow(cause alerts.Cause) *CauseRow {
	if c.rowsByCause[cause] == nil {
		c.rowsByCause[cause] = &CauseRow{Cause: cause}
	}
	return c.rowsByCause[cause]
}

func (c *comparison) addVisit(v visit, outcome visitOutcome) {
	c.result.ReadingCount += outcome.readingCount
	proposed := newAlertIndex(outcome.proposed)
	for _, a := range outcome.proposed {
		if v.span.Contains(a.FirstRaisedAt) {
			c.result.Proposed.addAlert(a)
			c.getOrCreateRow(a.GetCause()).ProposedCount++
		}
	}
	for _, a := range outcome.current {
		if !v.span.Contains(a.FirstRaisedAt) {
			continue
		}
		c.result.Current.addAlert(a)
		c.getOrCreateRow(a.GetCause()).CurrentCount++
		proposedPriority := proposed.findHighestPriorityDuring(a)
		switch {
		case proposedPriority == "":
			c.result.MissedCount++
		case proposedPriority.Rank() < a.Priority.Rank():
			c.result.DowngradedCount++
		default:
			continue
		}
		c.result.Episodes = append(c.result.Episodes, Episode{
			Cause: a.GetCause(), PatientID: v.patient.ID, Bed: v.findBedAt(a.FirstRaisedAt), From: a.ConditionStartTime, To: a.LastBreachAt,
			WorstValue: *a.Value, Priority: a.Priority, ProposedPriority: proposedPriority,
		})
	}
	slices.SortFunc(c.result.Episodes, func(a, b Episode) int {
		return cmp.Or(b.Priority.Rank()-a.Priority.Rank(), cmp.Compare(b.To-b.From, a.To-a.From), cmp.Compare(a.From, b.From), cmp.Compare(a.PatientID, b.PatientID), alerts.CompareCauses(a.Cause, b.Cause))
	})
	c.result.Episodes = c.result.Episodes[:min(len(c.result.Episodes), maxListedEpisodes)]
}

func (c *comparison) buildResult() Result {
	for _, row := range c.rowsByCause {
		c.result.ByCause = append(c.result.ByCause, *row)
	}
	slices.SortFunc(c.result.ByCause, func(a, b CauseRow) int {
		return cmp.Or(b.CurrentCount-a.CurrentCount, b.ProposedCount-a.ProposedCount, alerts.CompareCauses(a.Cause, b.Cause))
	})
	return c.result
}

func (v visit) findBedAt(at vitals.Time) string {
	for _, period := range v.periods {
		if period.Contains(at) {
			return period.Bed
		}
	}
	return ""
}

// An alertIndex holds one visit's alerts by condition and measure, in order of LastBreachAt.
type alertIndex map[alertIndexKey][]*alerts.SimulatedAlert

type alertIndexKey struct {
	condition alerts.Condition
	measure   string
}

func newAlertIndex(all []alerts.SimulatedAlert) alertIndex {
	index := alertIndex{}
	for i, a := range all {
		key := alertIndexKey{a.Condition, a.Measure}
		index[key] = append(index[key], &all[i])
	}
	for _, list := range index {
		slices.SortFunc(list, func(a, b *alerts.SimulatedAlert) int { return cmp.Compare(a.LastBreachAt, b.LastBreachAt) })
	}
	return index
}

// findHighestPriorityDuring returns the highest priority of the indexed alerts that have the
// condition and measure of a, and whose breach overlaps that of a. It returns "" if there is none.
func (index alertIndex) findHighestPriorityDuring(a alerts.SimulatedAlert) (highest alerts.Priority) {
	list := index[alertIndexKey{a.Condition, a.Measure}]
	first, _ := slices.BinarySearchFunc(list, a.ConditionStartTime, func(other *alerts.SimulatedAlert, t vitals.Time) int { return cmp.Compare(other.LastBreachAt, t) })
	for _, other := range list[first:] {
		if other.ConditionStartTime > a.LastBreachAt {
			break
		}
		if other.Priority.Rank() > highest.Rank() {
			highest = other.Priority
		}
	}
	return highest
}
