package wavehistory

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const (
	testDevice = "bed-1"
	testRate   = 10
)

// A historyFixture has two patients, and a recording of 20 minutes whose samples are their own indexes.
type historyFixture struct {
	*Service
	t                            *testing.T
	db                           store.Store
	origin                       vitals.Time
	recording                    waveform.Segment
	ashPatientID, birchPatientID string
}

func runWithFixture(t *testing.T, test func(*testing.T, historyFixture)) {
	t.Parallel()
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		f := historyFixture{Service: New(db, ward.NewService(db), hold.NewService(db, history.New(db))), t: t, db: db, origin: vitals.Now().Add(-10 * time.Hour).TruncateToHour()}
		must.Get(f.wards.AddWard(t.Context(), ward.Ward{ID: "icu", Name: "ICU"}))
		f.ashPatientID = must.Get(f.wards.RegisterPatient(t.Context(), ward.Demographics{MRN: "A1", FamilyName: "Ash"}, ward.Location{WardID: "icu"}, f.origin)).ID
		f.birchPatientID = must.Get(f.wards.RegisterPatient(t.Context(), ward.Demographics{MRN: "B1", FamilyName: "Birch"}, ward.Location{WardID: "icu"}, f.origin)).ID
		f.recording = waveform.Segment{Signal: waveform.Signal{Name: "resp", Rate: testRate, Scale: 1}, Start: waveform.FromMillis(f.origin)}
		for i := range int32(1200 * testRate) {
			f.recording.Samples = append(f.recording.Samples, i)
		}
		test(t, f)
	})
}

// getSpan returns the span between the times of two samples.
func (f historyFixture) getSpan(fromIndex, toIndex int) vitals.Span {
	return vitals.Span{From: f.recording.GetSampleTime(fromIndex).ToMillis(), To: f.recording.GetSampleTime(toIndex).ToMillis()}
}

func (f historyFixture) storeSamples(fromIndex, toIndex int, receivedAt vitals.Time) {
	blocks := waveblock.EncodeMessage(testDevice, receivedAt, []waveform.Segment{f.recording.Slice(fromIndex, toIndex)})
	must.NoError(f.t, f.db.InsertWaveformBlocks(f.t.Context(), CombineBlocks(blocks)))
}

func (f historyFixture) mergeAll() int {
	return must.Get(MergeWindows(f.t.Context(), f.db, vitals.Forever))
}

func (f historyFixture) listBlocks() []store.WaveformBlock {
	return must.Get(f.db.ReadWaveformBlocks(f.t.Context(), store.WaveformQuery{Device: testDevice, WindowStartRange: vitals.AllTime, Limit: 1000}))
}

// listSources returns the sources of patientID, or of the whole device if that is "".
func (f historyFixture) listSources(patientID string) []Source {
	if patientID == "" {
		return []Source{{Device: testDevice, Span: vitals.AllTime}}
	}
	return must.Get(f.ListPatientSources(f.t.Context(), patientID, vitals.AllTime))
}

// describeRuns checks that each run of patientID is a part of the recording, and returns their index ranges.
func (f historyFixture) describeRuns(patientID string) string {
	f.t.Helper()
	var ranges []string
	for _, run := range must.Get(f.ReadRuns(f.t.Context(), f.listSources(patientID), Query{Span: vitals.AllTime})) {
		from := int(run.Samples[0])
		expected := f.recording.Slice(from, from+len(run.Samples))
		if run.Start != expected.Start || !slices.Equal(run.Samples, expected.Samples) {
			f.t.Errorf("the run from sample %d differs from the recording", from)
		}
		ranges = append(ranges, fmt.Sprintf("%d-%d%s", from, from+len(run.Samples), map[bool]string{true: "(held)"}[run.IsOnHold]))
	}
	return strings.Join(ranges, " ")
}

func TestMergeWindows_StoresRepeatsAndOverlapsOnceInAnyOrder(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f historyFixture) {
		for i, part := range rand.New(rand.NewPCG(1, 2)).Perm(24) {
			if part != 5 {
				f.storeSamples(part*500, part*500+500, vitals.Now())
				f.storeSamples(part*500+100, part*500+300, vitals.Now())
			}
			if i%10 == 0 {
				f.mergeAll()
			}
		}
		must.Equal(t, f.describeRuns(""), "0-2500 3000-12000")
		f.mergeAll()
		must.Equal(t, f.describeRuns(""), "0-2500 3000-12000")
		must.Equal(t, f.mergeAll(), 0)
		storedCount := 0
		for _, block := range f.listBlocks() {
			storedCount += must.Get(waveblock.Verify(waveblock.Key(block.WaveformWindow), block.Data))
		}
		must.Equal(t, storedCount, 11500)
		must.Equal(t, len(f.listBlocks()), 10)
		must.NoError(t, f.db.ReleaseWaveformSpace(t.Context()))
		must.NoError(t, CheckSpaceToStore(t.Context(), f.db))
	})
}

func TestReplaceWaveformBlocks_ChangesNothingAfterAConflict(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f historyFixture) {
		f.storeSamples(0, 100, vitals.Now())
		stored := f.listBlocks()
		must.NoError(t, f.db.InsertWaveformBlocks(t.Context(), stored))
		missing := newBlockKey(stored[0].WaveformWindow, true)
		must.ErrorIs(t, f.db.ReplaceWaveformBlocks(t.Context(), []store.WaveformBlockKey{stored[0].WaveformBlockKey, missing}, nil), store.ErrConflict)
		must.Equal(t, len(f.listBlocks()), 1)
	})
}

func TestReadRuns_SplitsAtPatientChangesAndHolds(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f historyFixture) {
		must.Get(f.wards.LinkDevice(t.Context(), f.ashPatientID, testDevice, f.getSpan(0, 5003)))
		must.Get(f.wards.LinkDevice(t.Context(), f.birchPatientID, testDevice, f.getSpan(5003, 12000)))
		must.NoError(t, hold.SaveHolds(t.Context(), f.db, []hold.Hold{{
			ID: "hold", DeviceID: testDevice, Reason: hold.ReasonPatientMismatch, LikelyPatientID: f.ashPatientID, HeldPeriods: []vitals.Period{vitals.Period(f.getSpan(8500, 8600))},
		}}))
		f.storeSamples(0, 12000, vitals.Now())
		for range 2 {
			must.Equal(t, f.describeRuns(f.ashPatientID), "0-5003")
			must.Equal(t, f.describeRuns(f.birchPatientID), "5003-8500 8500-8600(held) 8600-12000")
			overview := must.Get(f.ReadOverview(t.Context(), f.listSources(f.birchPatientID), Query{Span: f.getSpan(0, 12000)}, 2))
			var extremes []string
			for _, run := range overview.Runs {
				extremes = append(extremes, fmt.Sprint(run.Minima, run.Maxima, run.IsOnHold))
			}
			must.Equal(t, strings.Join(extremes, "; "), "[5003 6000] [5999 11999] false; [8500] [8599] true")
			f.mergeAll()
		}

		// These samples arrive before the change of patient, from a clock that is 20 s fast.
		f.storeSamples(5003, 5200, f.getSpan(5000, 5000).From)
		must.Equal(t, f.describeRuns(f.ashPatientID), "0-5200")
		must.Equal(t, f.describeRuns(f.birchPatientID), "5200-8500 8500-8600(held) 8600-12000")
	})
}

func TestReadOverview_MatchesTheSamplesAtEveryZoom(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f historyFixture) {
		f.storeSamples(0, 11000, vitals.Now())
		f.mergeAll()
		f.storeSamples(11000, 12000, vitals.Now())
		span := f.getSpan(37, 11950)
		for _, points := range []int{1, 7, 100, 1000, 10000, 20000} {
			runs := must.Get(f.ReadOverview(t.Context(), f.listSources(""), Query{Span: span}, points)).Runs
			if len(runs) != 1 || len(runs[0].Minima) > points {
				t.Fatalf("%d points gave %d runs, or too many buckets", points, len(runs))
			}
			for i := range runs[0].Minima {
				bucket := vitals.Span{From: (runs[0].Start + runs[0].GetDuration(i)).ToMillis(), To: (runs[0].Start + runs[0].GetDuration(i+1)).ToMillis()}
				samples := f.recording.Clip(bucket.Intersect(span)).Samples
				must.Equal(t, [2]int32{runs[0].Minima[i], runs[0].Maxima[i]}, [2]int32{samples[0], samples[len(samples)-1]})
			}
			must.Equal(t, [2]int32{runs[0].Minima[0], slices.Max(runs[0].Maxima)}, [2]int32{37, 11949})
		}
	})
}

func TestReadPage_ContinuesWithoutLossOrRepeats(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f historyFixture) {
		f.storeSamples(0, 12000, vitals.Now())
		var paged, iterated []int32
		for next, pageCount := vitals.Time(0), 0; next != 0 || pageCount == 0; pageCount++ {
			page := must.Get(readPage(t.Context(), f.newSourceReaders(f.listSources(""), Query{Span: vitals.AllTime}, next), 3000))
			paged = append(paged, page.Runs[0].Samples...)
			next = page.NextWindowStart
		}
		for run, err := range f.IterateRuns(t.Context(), f.listSources(""), Query{Span: vitals.AllTime}) {
			must.NoError(t, err)
			iterated = append(iterated, run.Samples...)
		}
		must.Equal(t, slices.Equal(paged, f.recording.Samples) && slices.Equal(iterated, f.recording.Samples), true)
	})
}

func TestDamagedBlock_IsAnErrorAndIsNeverMerged(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f historyFixture) {
		f.storeSamples(0, 2400, vitals.Now())
		damaged := f.listBlocks()[0]
		damaged.Data[len(damaged.Data)-1] ^= 1 // only the checksum can detect this
		must.NoError(t, f.db.ReplaceWaveformBlocks(t.Context(), []store.WaveformBlockKey{damaged.WaveformBlockKey}, []store.WaveformBlock{damaged}))
		mergedCount, err := MergeWindows(t.Context(), f.db, vitals.Forever)
		must.ErrorIs(t, err, waveblock.ErrDamaged)
		must.Equal(t, mergedCount, 1)
		_, err = f.ReadRuns(t.Context(), f.listSources(""), Query{Span: vitals.AllTime})
		must.Equal(t, apperr.DataCorrupt.Is(err), true)
		must.Get(f.ReadRuns(t.Context(), f.listSources(""), Query{Span: f.getSpan(1300, 2400)}))
	})
}

func TestDeleteExpired_KeepsRetainedWindowsUntilEverythingExpires(t *testing.T) {
	runWithFixture(t, func(t *testing.T, f historyFixture) {
		f.storeSamples(0, 9000, vitals.Now())
		f.mergeAll()
		f.storeSamples(9000, 12000, vitals.Now())
		listErr := errors.New("the strips cannot be read")
		expiry := Expiry{UnretainedBefore: f.getSpan(0, 10000).To, ListRetainedSpans: func(context.Context, string, vitals.Span) ([]vitals.Span, error) {
			return []vitals.Span{f.getSpan(4700, 5000), f.getSpan(100, 400)}, listErr
		}}
		_, err := DeleteExpired(t.Context(), f.db, expiry)
		must.ErrorIs(t, err, listErr)
		must.Equal(t, f.describeRuns(""), "0-12000")

		listErr = nil
		must.Get(DeleteExpired(t.Context(), f.db, expiry))
		must.Equal(t, f.describeRuns(""), "0-1200 3600-6000 9600-12000")
		expiry.AllBefore = f.getSpan(0, 4900).To
		must.Get(DeleteExpired(t.Context(), f.db, expiry))
		must.Equal(t, f.describeRuns(""), "4800-6000 9600-12000")
	})
}
