package api_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/strips"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

type traceEvent struct {
	Patient        string
	Link           string
	Runs           []waveform.Run
	OmittedSignals []string `json:"omitted_signals"`
	NotLive        bool     `json:"not_live"`
}

// formatWaveformPayload returns a message of two signals at 100 Hz, whose samples all equal sample.
func formatWaveformPayload(end time.Time, duration time.Duration, sample int) string {
	samples := must.Get(json.Marshal(slices.Repeat([]int{sample}, int(duration/(10*time.Millisecond)))))
	return fmt.Sprintf(`{"time":%d,"signals":[{"name":"ecg_ii","rate":100,"unit":"mV","samples":%[2]s},{"name":"pleth","rate":100,"samples":%[2]s}]}`,
		end.Add(-duration).UnixMilli(), samples)
}

// publishLiveWaveforms sends the last two seconds of device every 50 ms, until ctx ends.
func publishLiveWaveforms(ctx context.Context, device sitetest.Device) {
	client := must.Get(device.Dial())
	go func() {
		defer client.Disconnect(0)
		for ticks := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-ticks {
			client.Publish("devices/"+device.ID+"/waveforms", 1, false, formatWaveformPayload(time.Now(), 2*time.Second, 1))
		}
	}()
}

func publishWaveforms(t *testing.T, device sitetest.Device, payload string) {
	client := must.Get(device.Dial())
	defer client.Disconnect(0)
	must.NoError(t, sitetest.WaitForMQTTToken(client.Publish("devices/"+device.ID+"/waveforms", 1, false, payload)))
}

func TestWaveforms_LiveStreamAndStrips(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b)
		t.Run("stream", func(t *testing.T) { checkTraceStream(t, site) })
		t.Run("strips", func(t *testing.T) { checkStrips(t, site) })
	})
}

func checkTraceStream(t *testing.T, site *sitetest.Site) {
	ashID := site.AdmitPatient("icu", "1", "Ash")
	birchID := site.AdmitPatient("icu", "2", "Birch")
	device := site.AddDevice("live-1")
	linkID := site.LinkDevice(ashID, device.ID, time.Now().Add(-time.Hour))
	stream := site.PairDisplay("wall", "icu").OpenEventStream("/wards/icu/traces?signal=ecg_ii")
	ctx, stopPublishing := context.WithCancel(t.Context())
	defer stopPublishing()
	publishLiveWaveforms(ctx, device)

	first := sitetest.WaitForEvent[traceEvent](stream, "trace", nil)
	must.Equal(t, first.Patient, ashID)
	must.Equal(t, first.Runs[0].Samples, slices.Repeat([]int32{1}, 200))
	must.Equal(t, first.OmittedSignals, []string{"pleth"})
	bedStream := site.OpenEventStream("/wards/icu/traces?signal=ecg_ii&patient=" + ashID)
	must.Equal(t, len(sitetest.WaitForEvent[traceEvent](bedStream, "trace", nil).Runs), 2)
	testenv.WaitUntil(t, "the view to be audited", func() bool {
		return slices.ContainsFunc(sitetest.ListAll[audit.Entry](site, "/audit?patient="+ashID), func(e audit.Entry) bool {
			return e.Action == "watch-traces" && e.Actor == "display:wall"
		})
	})

	// Each message reaches back two seconds, so the first ones after the change span both links.
	changedAt := time.Now().Truncate(time.Millisecond)
	site.CallAPI(http.MethodPost, "/patients/"+ashID+"/links/"+linkID+"/correct", sitetest.JSONObject{"from": changedAt, "patient": birchID, "reason": "moved"})
	sitetest.WaitForEvent(stream, "links", func(e struct{ Links []string }) bool { return !slices.Contains(e.Links, first.Link) })
	for range 3 {
		event := sitetest.WaitForEvent[traceEvent](stream, "trace", nil)
		if event.Patient != birchID || event.Runs[0].Start < waveform.FromTime(changedAt) {
			t.Fatalf("after the link changed at %v, patient %s was sent samples from %v", changedAt, event.Patient, event.Runs[0].Start)
		}
	}

	stopPublishing()
	publishWaveforms(t, device, formatWaveformPayload(time.Now().Add(-time.Minute), time.Second, 2))
	backlog := sitetest.WaitForEvent(stream, "trace", func(e traceEvent) bool { return e.NotLive || e.Runs[0].Samples[0] == 2 })
	must.Equal(t, backlog.Runs, nil)

	site.CallAPI(http.MethodDelete, "/displays/wall", nil)
	testenv.WaitUntil(t, "the revoked display's stream to close", func() bool {
		_, isOpen := <-stream.Events
		return !isOpen
	})
}

func checkStrips(t *testing.T, site *sitetest.Site) {
	cedarID := site.AdmitPatient("cardiac", "1", "Cedar")
	damsonID := site.AdmitPatient("surgery", "1", "Damson")
	device := site.AddDevice("stored-1")
	linkID := site.LinkDevice(cedarID, device.ID, time.Now().Add(-time.Hour))
	alertTime := time.Now().Truncate(time.Second)
	publishWaveforms(t, device, formatWaveformPayload(alertTime, time.Minute, 3))
	device.Publish(sitetest.FormatHeartRatePayload(alertTime, 190))
	alert := sitetest.WaitForAPIListItems[alerts.Alert](site, "/alerts?ward=cardiac", 1)[0]
	stripPath := "/alerts/" + alert.ID + "/strip"

	display := site.AddToken("corridor", "display", "cardiac")
	run := sitetest.WaitForAPIListItems[waveform.Run](display, stripPath, 2)[0]
	must.Equal(t, run.Start, waveform.FromTime(alertTime.Add(-10*time.Second)))
	must.Equal(t, run.Samples, slices.Repeat([]int32{3}, 1000))

	nurse := site.AddUser("ines", "clinician", "cardiac")
	newStripRequest := func(from, to time.Duration) sitetest.JSONObject {
		return sitetest.JSONObject{"from": alertTime.Add(from), "to": alertTime.Add(to), "note": "Broad complexes"}
	}
	cedarStripsPath := "/patients/" + cedarID + "/strips"
	must.Equal(t, nurse.CallAPIForErrorStatus(http.MethodPost, cedarStripsPath, newStripRequest(-time.Hour, 0)), http.StatusUnprocessableEntity)
	must.Equal(t, nurse.CallAPIForErrorStatus(http.MethodPost, cedarStripsPath, newStripRequest(-3*time.Minute, -2*time.Minute)), http.StatusConflict)
	nurse.CallAPI(http.MethodPost, cedarStripsPath, newStripRequest(-30*time.Second, 0))

	site.CallAPI(http.MethodPost, "/patients/"+cedarID+"/links/"+linkID+"/correct", sitetest.JSONObject{"patient": damsonID, "reason": "wrong bed"})
	must.Equal(t, nurse.CallAPIForErrorStatus(http.MethodGet, stripPath, nil), http.StatusForbidden)
	must.Equal(t, site.CallAPI(http.MethodGet, stripPath, nil)["patient"], any(damsonID))
	must.Equal(t, len(sitetest.ListAll[strips.Strip](nurse, cedarStripsPath)), 0)
	moved := sitetest.ListAll[strips.Strip](site, "/patients/"+damsonID+"/strips")
	must.Equal(t, moved[0].Note, "Broad complexes")
	must.Equal(t, moved[0].To, vitals.FromTime(alertTime))
}
