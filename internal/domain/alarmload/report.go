package alarmload

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Report describes the alerts that first sounded in a period. It names no patient.
type Report struct {
	From         vitals.Time `json:"from"`
	To           vitals.Time `json:"to"`
	TimeZone     string      `json:"time_zone" doc:"The zone of by_hour and by_day: its name, or else its abbreviation."`
	IsIncomplete bool        `json:"incomplete,omitempty" doc:"Alerts from before an upgrade are still being counted."`
	Rate

	ByPriority []PriorityRow `json:"by_priority" doc:"High, medium and low."`
	ByCause    []CauseRow    `json:"by_cause" doc:"Most frequent first."`
	ByHour     []int         `json:"by_hour" doc:"The alerts in each of the 24 hours of the day, from midnight."`
	ByDay      []DayRow      `json:"by_day" doc:"Every day of the period, oldest first."`
	ByWard     []WardRow     `json:"by_ward" doc:"Most alerts first."`
	ByBed      []BedRow      `json:"by_bed" doc:"The noisiest beds, most alerts first."`

	Answers AnswerTimes `json:"time_to_acknowledge"`
}

// Counts holds the totals of a group of alerts.
type Counts struct {
	AlertCount     int `json:"total"`
	SoundingCount  int `json:"soundings" doc:"An alert sounds again when it worsens, or its reminder is due."`
	EscalatedCount int `json:"escalated"`
}

// A Rate relates Counts to the time that patients spent in the same location.
type Rate struct {
	Counts
	BedDays         float64 `json:"bed_days" doc:"The time that patients spent there, in days."`
	AlertsPerBedDay float64 `json:"per_bed_day" doc:"0 if bed_days is 0."`
}

// A PriorityRow describes the alerts of one priority.
type PriorityRow struct {
	Priority alerts.Priority `json:"priority" enum:"high,medium,low"`
	Counts
	Answers AnswerTimes `json:"time_to_acknowledge"`
}

// A CauseRow counts the alerts of one cause and priority.
type CauseRow struct {
	alerts.Cause
	Priority alerts.Priority `json:"priority" enum:"high,medium,low"`
	Counts
}

// A DayRow counts the alerts of one calendar day.
type DayRow struct {
	Date       string `json:"date" doc:"As 2027-01-02."`
	AlertCount int    `json:"total"`
}

// A WardRow describes the alerts of one ward.
type WardRow struct {
	WardID string `json:"ward" doc:"Empty for devices that have no ward."`
	Rate
}

// A BedRow describes the alerts of one bed.
type BedRow struct {
	WardID string `json:"ward"`
	Bed    string `json:"bed"`
	Rate
}

// AnswerTimes is the distribution of the time from an alert's first sounding until someone accepted
// or acknowledged it.
type AnswerTimes struct {
	AnsweredCount   int            `json:"answered"`
	UnansweredCount int            `json:"unanswered" doc:"Those that ended by themselves, or are still open."`
	MeanSeconds     float64        `json:"mean_seconds" doc:"Of those that were answered, or 0."`
	Buckets         []AnswerBucket `json:"buckets" doc:"Quickest first. Each answered alert is in one."`
}

// An AnswerBucket counts the alerts that were answered within MaxSeconds, and not within the
// previous bucket's.
type AnswerBucket struct {
	MaxSeconds int `json:"within_seconds,omitempty" doc:"Absent from the last bucket, which has no bound."`
	AlertCount int `json:"total"`
}

func (t totals) toCounts() Counts {
	return Counts{AlertCount: t.AlertCount, SoundingCount: t.SoundingCount, EscalatedCount: t.EscalatedCount}
}

func newRate(t totals, bedDays float64) Rate {
	rate := Rate{Counts: t.toCounts(), BedDays: bedDays}
	if bedDays > 0 {
		rate.AlertsPerBedDay = float64(t.AlertCount) / bedDays
	}
	return rate
}

func newReport(loads []wardLoad, span vitals.Span, zone *time.Location) Report {
	report := Report{From: span.From, To: span.To, TimeZone: zone.String()}
	if report.TimeZone == "Local" {
		report.TimeZone, _ = span.To.ToTime().In(zone).Zone()
	}
	site := newSummary()
	var bedDays float64
	for _, load := range loads {
		site.addSummary(load.summary)
		bedDays += report.addWard(load)
	}
	slices.SortFunc(report.ByWard, func(a, b WardRow) int { return cmp.Or(b.AlertCount-a.AlertCount, cmp.Compare(a.WardID, b.WardID)) })
	slices.SortFunc(report.ByBed, func(a, b BedRow) int {
		return cmp.Or(b.AlertCount-a.AlertCount, cmp.Compare(a.WardID, b.WardID), cmp.Compare(a.Bed, b.Bed))
	})

	var siteTotals totals
	siteTotals, report.Answers = site.computeAnswerTimes("")
	report.Rate = newRate(siteTotals, bedDays)
	for _, priority := range []alerts.Priority{alerts.PriorityHigh, alerts.PriorityMedium, alerts.PriorityLow} {
		priorityTotals, answers := site.computeAnswerTimes(priority)
		report.ByPriority = append(report.ByPriority, PriorityRow{Priority: priority, Counts: priorityTotals.toCounts(), Answers: answers})
	}
	report.ByCause = site.listCauseRows()
	report.ByHour, report.ByDay = site.countByLocalTime(span, zone)
	return report
}

// addWard appends the rows of load's ward and beds to r, and returns the ward's bed-days.
func (r *Report) addWard(load wardLoad) (bedDays float64) {
	var wardTotals totals
	for bed, bedTotals := range load.TotalsByBed {
		wardTotals.add(bedTotals)
		if bed != "" {
			r.ByBed = append(r.ByBed, BedRow{WardID: load.wardID, Bed: bed, Rate: newRate(bedTotals, load.bedDaysByBed[bed])})
		}
	}
	for _, bed := range slices.Sorted(maps.Keys(load.bedDaysByBed)) { // in a fixed order, so that the sum is repeatable
		bedDays += load.bedDaysByBed[bed]
	}
	if load.wardID != "" || wardTotals.AlertCount != 0 {
		r.ByWard = append(r.ByWard, WardRow{WardID: load.wardID, Rate: newRate(wardTotals, bedDays)})
	}
	return bedDays
}

// computeAnswerTimes returns the totals and answer times of the alerts of priority, or of all alerts
// if priority is "".
func (s *summary) computeAnswerTimes(priority alerts.Priority) (sum totals, answers AnswerTimes) {
	answers.Buckets = make([]AnswerBucket, len(answerBucketSeconds)+1)
	for i, seconds := range answerBucketSeconds {
		answers.Buckets[i].MaxSeconds = seconds
	}
	for key, amount := range s.TotalsByAnswer {
		if priority != "" && key.Priority != priority {
			continue
		}
		sum.add(amount)
		if key.BucketIndex == unansweredBucket {
			answers.UnansweredCount += amount.AlertCount
		} else {
			answers.AnsweredCount += amount.AlertCount
			answers.Buckets[key.BucketIndex].AlertCount += amount.AlertCount
		}
	}
	if answers.AnsweredCount > 0 {
		answers.MeanSeconds = float64(sum.AnswerDelayMillis) / 1000 / float64(answers.AnsweredCount)
	}
	return sum, answers
}

func (s *summary) listCauseRows() (rows []CauseRow) {
	for key, amount := range s.TotalsByCause {
		rows = append(rows, CauseRow{Cause: key.Cause, Priority: key.Priority, Counts: amount.toCounts()})
	}
	slices.SortFunc(rows, func(a, b CauseRow) int {
		return cmp.Or(b.AlertCount-a.AlertCount, b.Priority.Rank()-a.Priority.Rank(), alerts.CompareCauses(a.Cause, b.Cause))
	})
	return rows
}

// countByLocalTime counts the alerts of s by hour of the day and by date, in zone.
func (s *summary) countByLocalTime(span vitals.Span, zone *time.Location) (byHour []int, byDay []DayRow) {
	byHour = make([]int, 24)
	for start := truncateTime(span.From, quarterHour); start < span.To; start = start.Add(quarterHour) {
		local := start.ToTime().In(zone)
		if date := local.Format(time.DateOnly); len(byDay) == 0 || byDay[len(byDay)-1].Date < date {
			byDay = append(byDay, DayRow{Date: date})
		}
		byHour[local.Hour()] += s.CountsByQuarterHour[start]
		byDay[len(byDay)-1].AlertCount += s.CountsByQuarterHour[start]
	}
	return byHour, byDay
}
