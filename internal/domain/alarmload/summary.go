package alarmload

import (
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// quarterHour is the unit of a summary's timeline. Every time zone's offset is a multiple of it,
	// so stored summaries do not depend on the site's zone.
	quarterHour = 15 * time.Minute

	// maxCausesPerSummary bounds the size of a stored summary, since devices choose their own alarm
	// codes. Further causes are counted as otherCause.
	maxCausesPerSummary = 2000

	// unansweredBucket is the answer bucket of an alert that no one accepted or acknowledged.
	unansweredBucket = -1
)

// answerBucketSeconds holds the inclusive upper bounds of the buckets of the time to answer. One
// more bucket holds every longer time. Stored summaries refer to buckets by index.
var answerBucketSeconds = []int{10, 20, 30, 45, 60, 90, 120, 180, 300, 600, 1800}

var otherCause = alerts.Cause{Condition: alerts.DeviceAlarm, Code: "other", Message: "Other causes"}

// A summary holds the sums of one ward's occurrences in some period. Sums commute, so changes may be
// applied in any order.
type summary struct {
	_                   struct{} `cbor:",toarray"`
	TotalsByCause       totalsMap[causeKey]
	TotalsByBed         totalsMap[string]
	TotalsByAnswer      totalsMap[answerKey]
	CountsByQuarterHour map[vitals.Time]int
}

type causeKey struct {
	_        struct{} `cbor:",toarray"`
	Cause    alerts.Cause
	Priority alerts.Priority
}

type answerKey struct {
	_           struct{} `cbor:",toarray"`
	Priority    alerts.Priority
	BucketIndex int
}

type totals struct {
	_                 struct{} `cbor:",toarray"`
	AlertCount        int
	SoundingCount     int
	EscalatedCount    int
	AnswerDelayMillis int64
}

func (t *totals) add(other totals) {
	t.AlertCount += other.AlertCount
	t.SoundingCount += other.SoundingCount
	t.EscalatedCount += other.EscalatedCount
	t.AnswerDelayMillis += other.AnswerDelayMillis
}

// A totalsMap has no entry whose totals are all 0.
type totalsMap[K comparable] map[K]totals

func (m totalsMap[K]) add(key K, amount totals) {
	amount.add(m[key])
	if amount == (totals{}) {
		delete(m, key)
	} else {
		m[key] = amount
	}
}

func (m totalsMap[K]) addAll(other totalsMap[K]) {
	for key, amount := range other {
		m.add(key, amount)
	}
}

func newSummary() *summary {
	return &summary{TotalsByCause: totalsMap[causeKey]{}, TotalsByBed: totalsMap[string]{}, TotalsByAnswer: totalsMap[answerKey]{}, CountsByQuarterHour: map[vitals.Time]int{}}
}

func (s *summary) applyChange(c alerts.OccurrenceChange) {
	amount := totals{AlertCount: c.Weight, SoundingCount: c.Weight * c.SoundingCount, AnswerDelayMillis: int64(c.Weight) * c.AnswerDelayMillis}
	if c.HasEscalated {
		amount.EscalatedCount = c.Weight
	}
	cause := causeKey{Cause: c.Cause, Priority: c.Priority}
	if _, isListed := s.TotalsByCause[cause]; !isListed && len(s.TotalsByCause) >= maxCausesPerSummary {
		cause.Cause = otherCause
	}
	s.TotalsByCause.add(cause, amount)
	s.TotalsByBed.add(c.Bed, amount)
	s.TotalsByAnswer.add(answerKey{Priority: c.Priority, BucketIndex: findAnswerBucket(c.Occurrence)}, amount)
	s.CountsByQuarterHour[truncateTime(c.RaisedAt, quarterHour)] += c.Weight
}

func (s *summary) addSummary(other *summary) {
	s.TotalsByCause.addAll(other.TotalsByCause)
	s.TotalsByBed.addAll(other.TotalsByBed)
	s.TotalsByAnswer.addAll(other.TotalsByAnswer)
	for start, count := range other.CountsByQuarterHour {
		s.CountsByQuarterHour[start] += count
	}
}

func findAnswerBucket(o alerts.Occurrence) int {
	if !o.IsAnswered {
		return unansweredBucket
	}
	index, _ := slices.BinarySearch(answerBucketSeconds, int((o.AnswerDelayMillis+999)/1000))
	return index
}

// truncateTime rounds t, which is not negative, down to a multiple of unit.
func truncateTime(t vitals.Time, unit time.Duration) vitals.Time {
	return t - t%vitals.Time(unit.Milliseconds())
}
