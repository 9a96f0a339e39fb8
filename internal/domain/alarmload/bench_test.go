package alarmload

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const (
	benchmarkBedsPerWard  = 32
	benchmarkAlertsPerDay = 120 * benchmarkBedsPerWard
	benchmarkStayLength   = 5 * day
	benchmarkTarget       = time.Second
)

var benchmarkWardCount = flag.Int("wards", 64, "the number of wards in BenchmarkMonthReport; its target is for the default")

// BenchmarkMonthReport builds a report of 30 days for 2,048 full beds, each with 120 alerts a day.
// The period begins and ends within a quarter of an hour, so that every level is read.
func BenchmarkMonthReport(b *testing.B) {
	b.Run("sqlite", func(b *testing.B) { benchmarkMonthReport(b, storetest.OpenSQLite(b)) })
	b.Run("mongo", func(b *testing.B) { benchmarkMonthReport(b, storetest.OpenMongo(b, testenv.NewMongoDatabase(b))) })
}

func benchmarkMonthReport(b *testing.B, db store.Store) {
	from := startTime.Add(9*time.Hour + 20*time.Minute)
	span := vitals.Span{From: from, To: from.Add(30 * day)}
	var wardIDs []string
	for i := range *benchmarkWardCount {
		wardIDs = append(wardIDs, fmt.Sprint("ward", i))
	}
	alertCount := storeSyntheticAggregates(b, db, wardIDs, span)
	storeSyntheticStays(b, db, wardIDs, span)
	for b.Loop() {
		report := must.Get(NewService(db, time.UTC).BuildReport(b.Context(), wardIDs, span))
		must.Equal(b, report.AlertCount, alertCount)
		must.Equal(b, int(report.BedDays+0.5), 30*len(wardIDs)*benchmarkBedsPerWard)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(benchmarkTarget), "of-target")
}

// storeSyntheticAggregates gives each of wardIDs the same aggregates, and returns the number of
// alerts within span. To shorten the setup, it stores shorter periods only near the ends of span.
func storeSyntheticAggregates(b *testing.B, db store.Store, wardIDs []string, span vitals.Span) (alertCount int) {
	random := rand.New(rand.NewPCG(1, 1))
	changes := make([]alerts.OccurrenceChange, 31*benchmarkAlertsPerDay)
	for i := range changes {
		measure := fmt.Sprint("measure_", random.IntN(12))
		changes[i] = alerts.OccurrenceChange{Weight: 1, Occurrence: alerts.Occurrence{
			Bed: fmt.Sprint(random.IntN(benchmarkBedsPerWard)), RaisedAt: startTime + vitals.Time(random.Int64N((31 * day).Milliseconds())),
			Cause:    alerts.Cause{Condition: alerts.Breach, Code: "value_low", Measure: measure, Message: measure + " low"},
			Priority: []alerts.Priority{alerts.PriorityHigh, alerts.PriorityMedium, alerts.PriorityLow}[random.IntN(3)], SoundingCount: 1,
			IsAnswered: random.IntN(2) == 0, AnswerDelayMillis: int64(random.ExpFloat64() * 90_000),
		}}
		alertCount += len(wardIDs) * countIf(span.Contains(changes[i].RaisedAt))
	}
	for i, l := range levels {
		aggregatesByStart := map[vitals.Time]aggregate{}
		for _, change := range changes {
			if i > 0 && !slices.ContainsFunc([]vitals.Time{span.From, span.To}, func(end vitals.Time) bool {
				return truncateTime(end, levels[i-1].periodLength) == truncateTime(change.RaisedAt, levels[i-1].periodLength)
			}) {
				continue
			}
			start := truncateTime(change.RaisedAt, l.periodLength)
			if aggregatesByStart[start] == nil {
				aggregatesByStart[start] = l.newAggregate()
			}
			aggregatesByStart[start].applyChange(change)
		}
		for start, a := range aggregatesByStart {
			encoded := must.Get(cbor.Marshal(a))
			must.NoError(b, store.RunTransaction(b.Context(), db, func(tx *store.Tx) error {
				for _, wardID := range wardIDs {
					l.getCollection().Put(tx, aggregateRecord{ID: l.formatRecordID(wardID, start), CBOR: encoded})
				}
				return nil
			}))
		}
	}
	return alertCount
}

// storeSyntheticStays fills every bed throughout span. It indexes the patients only by departure,
// but gives their records a full set of fields.
func storeSyntheticStays(b *testing.B, db store.Store, wardIDs []string, span vitals.Span) {
	patients := ward.PatientCollection()
	patients.GetIndexKeys = func(p ward.Patient) []string {
		return []string{ward.BuildDeparturesAfterRange(p.Stays[0].DischargedAt-1, p.LastWardID()).From}
	}
	for _, wardID := range wardIDs {
		must.NoError(b, store.RunTransaction(b.Context(), db, func(tx *store.Tx) error {
			for bed := range benchmarkBedsPerWard {
				for at := span.From.Add(-time.Duration(bed) * 3 * time.Hour); at < span.To; at = at.Add(benchmarkStayLength) {
					id := fmt.Sprint(wardID, "-", bed, "-", int64(at))
					patients.Put(tx, ward.Patient{
						ID: id, Demographics: ward.Demographics{MRN: id, FamilyName: "Okafor", GivenName: "Ada", BirthDate: "1950-06-15"},
						Stays: []ward.Stay{{ID: id, Moves: []ward.Move{{Location: ward.Location{WardID: wardID, Bed: fmt.Sprint(bed)}, ArrivedAt: at}}, DischargedAt: at.Add(benchmarkStayLength)}},
					})
				}
			}
			return nil
		}))
	}
}
