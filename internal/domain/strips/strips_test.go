package strips

import (
	"cmp"
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/domain/wavehistory"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// A fixture has two patients. The devices "ecg" and "oximeter" are linked to Ash for an hour from
// startTime, and "spare" to Birch. Times are in seconds after startTime.
type fixture struct {
	*Service
	store          store.Store
	t              *testing.T
	startTime      vitals.Time
	ashID, birchID string
	ecgLinkID      string
}

func newFixture(t *testing.T) fixture {
	db := storetest.OpenSQLite(t)
	f := fixture{Service: NewService(db), store: db, t: t, startTime: vitals.Now().Add(-10 * time.Hour)}
	must.Get(f.wards.AddWard(t.Context(), ward.Ward{ID: "icu", Name: "ICU"}))
	f.ashID = must.Get(f.wards.RegisterPatient(t.Context(), ward.Demographics{MRN: "A1"}, ward.Location{WardID: "icu"}, f.startTime)).ID
	f.birchID = must.Get(f.wards.RegisterPatient(t.Context(), ward.Demographics{MRN: "B1"}, ward.Location{WardID: "icu"}, f.startTime)).ID
	f.ecgLinkID = must.Get(f.wards.LinkDevice(t.Context(), f.ashID, "ecg", f.newSpan(0, 3600))).ID
	must.Get(f.wards.LinkDevice(t.Context(), f.ashID, "oximeter", f.newSpan(0, 3600)))
	must.Get(f.wards.LinkDevice(t.Context(), f.birchID, "spare", f.newSpan(0, 3600)))
	return f
}

func (f fixture) getTime(second int) vitals.Time {
	return f.startTime.Add(time.Duration(second) * time.Second)
}

func (f fixture) newSpan(fromSecond, toSecond int) vitals.Span {
	return vitals.Span{From: f.getTime(fromSecond), To: f.getTime(toSecond)}
}

// storeAlert stores an ended alert of Ash's.
func (f fixture) storeAlert(kind alerts.Kind, condition alerts.Condition, deviceID string, onsetSecond, valueSecond int) alerts.Alert {
	alert := alerts.Alert{
		ID: f.getTime(onsetSecond).String(), Revision: 1, PatientID: f.ashID, Kind: kind, Condition: condition, DeviceID: deviceID,
		ConditionStartTime: f.getTime(onsetSecond), MeasuredAt: f.getTime(valueSecond), EndedAt: f.getTime(valueSecond + 60),
	}
	must.NoError(f.t, f.alerts.SaveRevisions(f.t.Context(), []json.RawMessage{must.Get(json.Marshal(alert))}))
	return alert
}

func (f fixture) saveStrip(deviceID string, fromSecond, toSecond int) Strip {
	return must.Get(f.SaveStrip(f.t.Context(), Strip{From: f.getTime(fromSecond), To: f.getTime(toSecond), DeviceID: deviceID, AnchorTime: f.getTime(fromSecond)}))
}

func (f fixture) reassignECGLink(newPatientID string) {
	must.NoError(f.t, f.wards.Update(f.t.Context(), func(tx *ward.Transaction) error {
		_, err := tx.ReassignLink(f.t.Context(), f.ashID, f.ecgLinkID, vitals.AllTime, newPatientID)
		return err
	}))
}

func (f fixture) assertRetainedSpans(deviceID string, span vitals.Span, expected ...vitals.Span) {
	f.t.Helper()
	retained := must.Get(f.ListRetainedSpans(f.t.Context(), deviceID, span))
	slices.SortFunc(retained, func(a, b vitals.Span) int { return cmp.Compare(a.From, b.From) })
	must.Equal(f.t, append([]vitals.Span(nil), slices.Compact(retained)...), expected)
}

func TestListRetainedSpans_CoversEveryDeviceOfTheStripsPatient(t *testing.T) {
	f := newFixture(t)
	f.storeAlert(alerts.KindPhysiological, alerts.Breach, "oximeter", 100, 1000)
	f.storeAlert(alerts.KindTechnical, alerts.ProbeOff, "oximeter", 1500, 1500)
	f.storeAlert(alerts.KindPhysiological, alerts.ScoreThreshold, "", 2000, 2000)
	f.saveStrip("oximeter", 3000, 3030)

	f.assertRetainedSpans("ecg", vitals.AllTime, f.newSpan(90, 120), f.newSpan(990, 1020), f.newSpan(1990, 2020), f.newSpan(3000, 3030))
	f.assertRetainedSpans("ecg", f.newSpan(1010, 1990), f.newSpan(990, 1020))
	f.assertRetainedSpans("spare", vitals.AllTime)
}

func TestStrips_FollowLinkCorrection(t *testing.T) {
	f := newFixture(t)
	alert := f.storeAlert(alerts.KindPhysiological, alerts.Breach, "ecg", 100, 100)
	strip := f.saveStrip("ecg", 200, 230)
	must.Equal(t, must.Get(f.FindAlertPatientID(t.Context(), alert)), f.ashID)
	must.Equal(t, must.Get(f.ListPatientStrips(t.Context(), f.ashID, vitals.AllTime)), []Strip{strip})

	f.reassignECGLink(f.birchID)
	must.Equal(t, must.Get(f.FindAlertPatientID(t.Context(), alert)), f.birchID)
	must.Equal(t, must.Get(f.ListPatientStrips(t.Context(), f.ashID, vitals.AllTime)), nil)
	must.ErrorContains(t, f.DeleteStrip(t.Context(), f.ashID, strip.ID), "no strip")
	must.Equal(t, must.Get(f.ListPatientStrips(t.Context(), f.birchID, vitals.AllTime)), []Strip{strip})
	f.assertRetainedSpans("spare", vitals.AllTime, f.newSpan(90, 120), f.newSpan(200, 230))

	must.NoError(t, f.DeleteStrip(t.Context(), f.birchID, strip.ID))
	f.assertRetainedSpans("spare", vitals.AllTime, f.newSpan(90, 120))
}

func TestFindAlertPatientID_RemovedLinkLeavesStripWithNoPatient(t *testing.T) {
	f := newFixture(t)
	alert := f.storeAlert(alerts.KindPhysiological, alerts.Breach, "ecg", 100, 100)
	f.reassignECGLink("")
	must.Equal(t, must.Get(f.FindAlertPatientID(t.Context(), alert)), "")
	f.assertRetainedSpans("ecg", vitals.AllTime, f.newSpan(90, 120))
}

func TestGetAlertSpan_IncludesRecentOnset(t *testing.T) {
	const second = 1000
	alert := alerts.Alert{DeviceID: "ecg", ConditionStartTime: 100 * second, MeasuredAt: 115 * second}
	must.Equal(t, GetAlertSpan(alert), vitals.Span{From: 90 * second, To: 135 * second})
}

func TestStrips_OutliveWaveformRetention(t *testing.T) {
	f := newFixture(t)
	db := f.store
	f.storeAlert(alerts.KindPhysiological, alerts.Breach, "oximeter", 1000, 1000)
	f.saveStrip("ecg", 3000, 3030)
	hour := waveform.Segment{Signal: waveform.Signal{Name: "ecg_ii", Rate: 1, Scale: 1}, Start: waveform.FromMillis(f.startTime), Samples: make([]int32, 3600)}
	must.NoError(t, db.InsertWaveformBlocks(t.Context(), wavehistory.CombineBlocks(waveblock.EncodeMessage("ecg", f.getTime(3600), []waveform.Segment{hour}))))

	must.Get(wavehistory.DeleteExpired(t.Context(), db, wavehistory.Expiry{UnretainedBefore: vitals.Now(), ListRetainedSpans: f.ListRetainedSpans}))

	reader := wavehistory.New(db, f.wards, hold.NewService(db, history.New(db)))
	for span, expectedCount := range map[vitals.Span]int{f.newSpan(990, 1020): 30, f.newSpan(3000, 3030): 30, f.newSpan(1500, 2500): 0} {
		sampleCount := 0
		for _, run := range must.Get(reader.ReadRuns(t.Context(), must.Get(reader.ListPatientSources(t.Context(), f.ashID, span)), wavehistory.Query{Span: span})) {
			sampleCount += len(run.Samples)
		}
		must.Equal(t, sampleCount, expectedCount)
	}
}
