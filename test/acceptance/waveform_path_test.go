package acceptance

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/fxamacker/cbor/v2"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/cli/provision"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func formatPlethMessage(start time.Time, samples string) string {
	return fmt.Sprintf(`{"time":%d,"signals":[{"name":"pleth","rate":1,"samples":[%s]}]}`, start.UnixMilli(), samples)
}

// postWaveformBody posts body to the waveforms of deviceID as sender, and returns the status.
func postWaveformBody(sender sitetest.Device, deviceID string, body []byte) int {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: sender.NewTLSConfig()}}
	defer client.CloseIdleConnections()
	response, err := client.Post("https://"+sender.Site.DeviceHTTPSAddr+"/devices/"+deviceID+"/waveforms", "application/octet-stream", bytes.NewReader(body))
	sender.Site.RequireNoError(err)
	defer response.Body.Close()
	return response.StatusCode
}

// waitForWaveformSamples waits until the runs at path have the samples in expected, such as "[1 2][4]".
func waitForWaveformSamples(site *sitetest.Site, path, expected string) {
	site.T.Helper()
	testenv.WaitUntil(site.T, path+" to return "+expected, func() bool {
		actual := ""
		for _, run := range sitetest.ListAll[waveform.Run](site, path) {
			actual += fmt.Sprint(run.Samples)
		}
		return actual == expected
	})
}

func TestWaveforms_FromGatewayToPatientHistoryAndBackup(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, backEnds sitetest.BackEnds) {
		site := sitetest.Start(t, backEnds)
		start := time.Now().Add(-time.Hour).Truncate(time.Second)
		getTime := func(second int) time.Time { return start.Add(time.Duration(second) * time.Second) }
		gateway := site.AddDevice("gateway")
		stranger := site.AddDevice("stranger")
		must.Get(provision.RegisterDevice(t.Context(), site.Client, fleet.DeviceDetails{ID: "bed-1", GatewayID: gateway.ID}))
		first := site.AdmitPatient("icu", "1", "First")
		second := site.AdmitPatient("surgery", "1", "Second")
		site.CallAPI(http.MethodPost, "/patients/"+first+"/links", sitetest.JSONObject{"device": "bed-1", "from": start, "to": getTime(3)})
		site.LinkDevice(second, "bed-1", getTime(3))

		testenv.WaitUntil(t, "the gateway to be accepted", func() bool {
			return postWaveformBody(gateway, "bed-1", []byte(formatPlethMessage(getTime(2), "2,3,null,5"))) == http.StatusAccepted
		})
		connection := must.Get(gateway.Dial())
		packed := must.Get(cbor.Marshal(sitetest.JSONObject{"time": start.UnixMilli(), "signals": []any{sitetest.JSONObject{"name": "pleth", "rate": 1, "data": []byte{0, 0, 1, 0, 2, 0}}}}))
		for range 2 {
			must.NoError(t, sitetest.WaitForMQTTToken(connection.Publish("devices/bed-1/waveforms", 1, false, packed)))
		}
		intrusion := formatPlethMessage(getTime(4), "999")
		must.Equal(t, postWaveformBody(stranger, "bed-1", []byte(intrusion)), http.StatusForbidden)
		must.NoError(t, sitetest.WaitForMQTTToken(must.Get(stranger.Dial()).Publish("devices/bed-1/waveforms", 1, false, intrusion)))
		must.Equal(t, strings.Contains(sitetest.WaitForAPIListItems[struct{ Reason string }](site, "/devices/stranger/rejects", 1)[0].Reason, "cannot send waveforms"), true)

		waitForWaveformSamples(site, "/patients/"+first+"/waveforms", "[0 1 2]")
		waitForWaveformSamples(site, "/patients/"+second+"/waveforms?signal=ecg_ii,pleth", "[3][5]")
		waitForWaveformSamples(site, "/patients/"+second+"/waveforms?signal=ecg_ii", "")
		overview := sitetest.ListAll[struct{ Minima, Maxima []int }](site, "/patients/"+first+"/waveforms?points=1")
		must.Equal(t, fmt.Sprint(overview), "[{[0] [2]}]")

		nurse := site.AddUser("ann", "clinician", "surgery")
		waitForWaveformSamples(nurse, "/devices/bed-1/waveforms", "[3][5]")
		must.Equal(t, nurse.CallAPIForErrorStatus(http.MethodGet, "/patients/"+first+"/waveforms", nil), http.StatusForbidden)
		waitForAuditEntry(site, "patient="+second, "list-device-waveforms", audit.OutcomeDone)

		// A message from a clock that is a day fast is kept, and is stored by a replay with a shift.
		must.Equal(t, postWaveformBody(gateway, "bed-1", []byte(formatPlethMessage(getTime(86400+6), "6"))), http.StatusUnprocessableEntity)
		sitetest.WaitForAPIListItems[struct{ Reason string }](site, "/devices/bed-1/rejects", 1)
		must.Equal(t, site.CallAPI(http.MethodPost, "/devices/bed-1/rejects/replay", sitetest.JSONObject{"shift_seconds": -86400})["replayed"], any(1.0))

		must.Equal(t, strings.Contains(site.MustRunCommand("backup", "--no-waveforms", filepath.Join(t.TempDir(), "small.backup")), " 0 waveform samples"), true)
		file := filepath.Join(t.TempDir(), "site.backup")
		directory := filepath.Join(t.TempDir(), "data")
		site.MustRunCommand("backup", file)
		site.MustRunCommand("restore", file, "--data", directory)
		restored := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) { c.DataDirectory = directory })
		waitForWaveformSamples(restored, "/patients/"+second+"/waveforms", "[3][5 6]")
	})
}

// checkReadingsPassStalledWaveforms sends waveforms and then an alerting reading on one MQTT 3.1.1
// connection with an inflight window of 1, while site cannot queue waveforms. It then calls endStall,
// and checks that no sample was lost.
func checkReadingsPassStalledWaveforms(site *sitetest.Site, endStall func()) {
	patient := site.AdmitPatient("icu", "1", "Stalled")
	device := site.AddDevice("bed-1")
	start := time.Now().Add(-time.Minute)
	site.LinkDevice(patient, device.ID, start)
	shared := must.Get(device.Dial())
	for i := range 2 {
		message := formatPlethMessage(start.Add(time.Duration(1+i)*time.Second), fmt.Sprint(1+i))
		site.RequireNoError(sitetest.WaitForMQTTToken(shared.Publish("devices/bed-1/waveforms", 1, false, message)))
		site.RequireNoError(sitetest.WaitForMQTTToken(shared.Publish("devices/bed-1/readings", 1, false, sitetest.FormatHeartRatePayload(time.Now(), 220+i))))
	}
	testenv.WaitUntil(site.T, "an alert on the heart rate", func() bool {
		return slices.ContainsFunc(sitetest.ListAll[alerts.Alert](site, "/alerts?ward=icu"), func(a alerts.Alert) bool { return a.Measure == vitals.HeartRate })
	})

	publishOnOwnConnection := func() mqtt.Token {
		return must.Get(device.DialWithClientID("bed-1-waveforms")).Publish("devices/bed-1/waveforms", 1, false, formatPlethMessage(start.Add(3*time.Second), "3"))
	}
	stalled := publishOnOwnConnection()
	if stalled.WaitTimeout(100*time.Millisecond) && stalled.Error() == nil || !site.IsReady() {
		site.T.Fatal("the stalled waveforms were acknowledged, or made the site unready")
	}
	endStall()
	if sitetest.WaitForMQTTToken(stalled) != nil { // the hub closes the connection after a long stall
		site.RequireNoError(sitetest.WaitForMQTTToken(publishOnOwnConnection()))
	}
	site.WaitForReadings("/patients/"+patient, 2)
	sitetest.WaitForAPIListItems[struct{ Reason string }](site, "/devices/bed-1/rejects", 2)
	site.CallAPI(http.MethodPost, "/devices/bed-1/rejects/replay", sitetest.JSONObject{})
	waitForWaveformSamples(site, "/patients/"+patient+"/waveforms", "[1 2 3]")
}

// A fast clock's samples belong to the patient at their arrival, even if they are timed in the next
// patient's link.
func TestStrips_SavedFromAFastClockStayWithTheirPatient(t *testing.T) {
	t.Parallel()
	site := sitetest.Start(t, sitetest.BackEnds{})
	device := site.AddDevice("bed-1")
	first := site.AdmitPatient("icu", "1", "First")
	second := site.AdmitPatient("icu", "2", "Second")
	linkID := site.CallAPI(http.MethodPost, "/patients/"+first+"/links", sitetest.JSONObject{"device": device.ID, "from": time.Now().Add(-time.Minute)})["id"]
	sampleTime := time.Now().Add(55 * time.Second)
	must.Equal(t, postWaveformBody(device, device.ID, []byte(formatPlethMessage(sampleTime, "7"))), http.StatusAccepted)
	waitForWaveformSamples(site, "/patients/"+first+"/waveforms", "[7]")
	site.CallAPI(http.MethodPost, fmt.Sprintf("/patients/%s/links/%s/end", first, linkID), sitetest.JSONObject{})
	site.LinkDevice(second, device.ID, time.Now())

	site.CallAPI(http.MethodPost, "/patients/"+first+"/strips", sitetest.JSONObject{"from": sampleTime.Add(-time.Second), "to": sampleTime.Add(time.Second), "note": "a pause"})
	must.Equal(t, len(sitetest.ListAll[struct{ Note string }](site, "/patients/"+first+"/strips")), 1)
	must.Equal(t, len(sitetest.ListAll[struct{ Note string }](site, "/patients/"+second+"/strips")), 0)
}

func TestWaveforms_LowDiskStallsOnlyWaveforms(t *testing.T) {
	t.Parallel()
	const diskBytes = 200 << 20
	testenv.RunOnSmallDisk(t, diskBytes, func(disk string) {
		filler := filepath.Join(disk, "filler")
		must.NoError(t, os.WriteFile(filler, make([]byte, diskBytes*91/100), 0o600))
		site := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) { c.DataDirectory = filepath.Join(disk, "data") })
		checkReadingsPassStalledWaveforms(site, func() {
			site.WaitForReadings("/devices/bed-1", 2)
			must.NoError(t, os.Remove(filler))
		})
	})
}

func TestWaveforms_FullRabbitMQQueueStallsOnlyWaveforms(t *testing.T) {
	t.Parallel()
	backEnds := sitetest.NewServerBackEnds(t)
	policyPath := "policies/" + getVirtualHost(backEnds.AMQPURL) + "/full"
	testenv.CallRabbitAdminAPI(t, http.MethodPut, policyPath, `{"pattern":"^wardwire\\.waveforms$","apply-to":"queues","definition":{"max-length":1}}`)

	site := sitetest.Start(t, backEnds, func(c *app.Config) { c.Roles = []string{"hub", "api", "monitor"} })
	flooder := must.Get(site.AddDevice("flooder").DialWithClientID("flooder-waveforms"))
	testenv.WaitUntil(t, "the waveform queue to be full", func() bool {
		return !flooder.Publish("devices/flooder/waveforms", 1, false, formatPlethMessage(time.Now(), "1")).WaitTimeout(3 * time.Second)
	})
	checkReadingsPassStalledWaveforms(site, func() { sitetest.Start(t, backEnds, func(c *app.Config) { c.Roles = []string{"writer"} }) })
}
