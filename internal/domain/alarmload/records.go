package alarmload

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxOccurrencesPerList keeps an occurrenceList within the size of a record. Further occurrences are
// still in the summaries, and are omitted only from a partial hour at either end of a report.
const maxOccurrencesPerList = 5000

// An aggregate is the content of one ward's record for one period.
type aggregate interface {
	applyChange(alerts.OccurrenceChange)
	// addToSummary adds the aggregate's occurrences within span to target.
	addToSummary(target *summary, span vitals.Span)
}

// A level is a collection of aggregates whose periods have one length.
type level struct {
	collectionName string
	periodLength   time.Duration
	newAggregate   func() aggregate
}

// levels lists the levels, longest period first. Each occurrence is in one record of every level. A
// report reads whole days, then whole hours, and single occurrences only for what remains.
var levels = []level{
	{"alert_days", 24 * time.Hour, func() aggregate { return newSummary() }},
	{"alert_hours", time.Hour, func() aggregate { return newSummary() }},
	{"alert_quarter_hours", quarterHour, func() aggregate { return &occurrenceList{} }},
}

// An aggregateRecord holds an aggregate as CBOR, which is a fraction of the size of JSON, and which
// MongoDB does not convert field by field.
type aggregateRecord struct {
	ID   string `json:"id"`
	CBOR []byte `json:"cbor"`
}

func (l level) getCollection() store.Collection[aggregateRecord] {
	return store.Collection[aggregateRecord]{Name: l.collectionName, GetID: func(r aggregateRecord) string { return r.ID }}
}

func (l level) formatRecordID(wardID string, at vitals.Time) string {
	return wardID + "/" + truncateTime(at, l.periodLength).String()
}

// loadAggregates returns the stored aggregates that have the given ids, by id.
func (l level) loadAggregates(ctx context.Context, getter store.RecordGetter, ids []string) (map[string]aggregate, error) {
	aggregates := make(map[string]aggregate, len(ids))
	if len(ids) == 0 {
		return aggregates, nil
	}
	records, err := l.getCollection().GetMany(ctx, getter, ids...)
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		aggregates[record.ID] = l.newAggregate()
		if err := cbor.Unmarshal(record.CBOR, aggregates[record.ID]); err != nil {
			return nil, fmt.Errorf("decode %s %q: %w", l.collectionName, record.ID, err)
		}
	}
	return aggregates, nil
}

// applyChanges applies changes to the records of l when tx commits.
func (l level) applyChanges(ctx context.Context, tx *store.Tx, changes []alerts.OccurrenceChange) error {
	ids := make([]string, len(changes))
	for i, change := range changes {
		ids[i] = l.formatRecordID(change.WardID, change.RaisedAt)
	}
	aggregates, err := l.loadAggregates(ctx, tx, slices.Compact(slices.Sorted(slices.Values(ids))))
	if err != nil {
		return err
	}
	for i, id := range ids {
		if aggregates[id] == nil {
			aggregates[id] = l.newAggregate()
		}
		aggregates[id].applyChange(changes[i])
	}
	for id, a := range aggregates {
		encoded, err := cbor.Marshal(a)
		if err != nil {
			return fmt.Errorf("encode %s %q: %w", l.collectionName, id, err)
		}
		l.getCollection().Put(tx, aggregateRecord{ID: id, CBOR: encoded})
	}
	return nil
}

// loadWardSummary returns the summary of the occurrences on wardID that were raised within span.
func loadWardSummary(ctx context.Context, db store.RecordGetter, wardID string, span vitals.Span) (*summary, error) {
	total := newSummary()
	uncovered := []vitals.Span{span}
	for levelIndex, l := range levels {
		isLastLevel := levelIndex == len(levels)-1
		var ids []string
		var remainder []vitals.Span
		for _, part := range uncovered {
			for start := truncateTime(part.From, l.periodLength); start < part.To; start = start.Add(l.periodLength) {
				period := vitals.Span{From: start, To: start.Add(l.periodLength)}
				if overlap := period.Intersect(part); overlap == period || isLastLevel {
					ids = append(ids, l.formatRecordID(wardID, start))
				} else {
					remainder = append(remainder, overlap)
				}
			}
		}
		aggregates, err := l.loadAggregates(ctx, db, ids)
		if err != nil {
			return nil, err
		}
		for _, a := range aggregates {
			a.addToSummary(total, span)
		}
		uncovered = remainder
	}
	return total, nil
}

// addToSummary adds all of s to target. A summary is read only if span covers its whole period.
func (s *summary) addToSummary(target *summary, _ vitals.Span) { target.addSummary(s) }

// An occurrenceList holds the net change of each distinct occurrence in a period.
type occurrenceList []alerts.OccurrenceChange

func (l *occurrenceList) applyChange(change alerts.OccurrenceChange) {
	index := slices.IndexFunc(*l, func(c alerts.OccurrenceChange) bool {
		return c.RaisedAt == change.RaisedAt && c.Occurrence == change.Occurrence
	})
	switch {
	case index < 0 && len(*l) < maxOccurrencesPerList:
		*l = append(*l, change)
	case index < 0:
	case (*l)[index].Weight+change.Weight == 0:
		*l = slices.Delete(*l, index, index+1)
	default:
		(*l)[index].Weight += change.Weight
	}
}

func (l *occurrenceList) addToSummary(target *summary, span vitals.Span) {
	for _, change := range *l {
		if span.Contains(change.RaisedAt) {
			target.applyChange(change)
		}
	}
}
