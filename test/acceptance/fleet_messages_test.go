package acceptance

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/cli/simulator"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

func (s deviceManagementFixture) newEngineerClient(name string) deviceManagementFixture {
	return deviceManagementFixture{s.WithToken(s.CallAPI(http.MethodPost, "/tokens", sitetest.JSONObject{"name": name, "role": "engineer"})["token"].(string))}
}

// waitForRefusedMessages waits until the device deviceID has expectedCount refused messages, checks
// that the newest message was refused for expectedCause, and returns the messages.
func (s deviceManagementFixture) waitForRefusedMessages(deviceID string, expectedCount int, expectedCause string) []sitetest.JSONObject {
	s.T.Helper()
	all := sitetest.WaitForAPIListItems[sitetest.JSONObject](s.Site, "/devices/"+deviceID+"/refusals", expectedCount)
	if len(all) != expectedCount || !strings.Contains(fmt.Sprint(all[0]["causes"]), expectedCause) {
		s.T.Errorf("expected %d refusals, for %q: %v", expectedCount, expectedCause, all)
	}
	return all
}

func (s deviceManagementFixture) testRejectReplayUsesUpdatedProfile(t *testing.T) {
	engineer, bare, local := s.newEngineerClient("profiles"), s.AddDevice("bed12"), s.AddDevice("thermometer")
	zone, err := time.LoadLocation("Asia/Kolkata")
	s.RequireNoError(err)
	measured := time.Now().Add(-time.Minute).Truncate(time.Second)
	inFahrenheit := func(at time.Time) string {
		return fmt.Sprintf(`{"time":%q,"temp":98.6}`, at.In(zone).Format(time.DateTime))
	}
	s.publishToTopic(bare, "bed12/hr", "72")
	local.Publish(inFahrenheit(measured))
	arrived := engineer.waitForRefusedMessages("bed12", 1, "the topic is not this device's")[0]["received"]
	engineer.waitForRefusedMessages("thermometer", 1, "the time has no zone")
	engineer.expectCommandJSONFields("replayed=0 refused=1", "rejects", "replay", "bed12")
	engineer.expectCommandJSONFields("count=1", "rejects", "preview", "bed12", "--topic", "{id}/hr=heart_rate")

	engineer.MustRunCommand("model", "set", "bare", "--topic", "{id}/hr=heart_rate")
	engineer.MustRunCommand("model", "set", "local", "--default-unit", "temperature=degF", "--zone", zone.String())
	engineer.CallAPI(http.MethodPatch, "/devices/thermometer", sitetest.JSONObject{"model": "local"})
	local.Publish(inFahrenheit(measured.Add(time.Second))) // the new profile applies immediately
	engineer.MustRunCommand("device", "set", "bed12", "--model", "bare")
	s.publishToTopic(bare, "bed12/hr", "73")
	for _, id := range []string{"bed12", "thermometer"} {
		engineer.expectCommandJSONFields("replayed=1", "rejects", "replay", id, "--dry-run")
		engineer.expectCommandJSONFields("replayed=1 readings=1 refused=0", "rejects", "replay", id)
		engineer.expectCommandJSONFields("replayed=0 refused=0", "rejects", "replay", id)
	}
	if got := s.WaitForReadings("/devices/bed12", 2); *got[0].ValuesByMeasure["heart_rate"] != 72 || got[0].Time.String() != arrived || got[0].ReceivedAt != got[0].Time {
		t.Errorf("the bare value arrived at %v, and was stored as %+v", arrived, got)
	}
	if got := s.WaitForReadings("/devices/thermometer", 2); *got[0].ValuesByMeasure["temperature"] != 37 || got[0].Time != vitals.FromTime(measured) {
		t.Errorf("the temperature was stored as %+v", got)
	}
}

func (s deviceManagementFixture) testRejectReplayAttributesReadings(t *testing.T) {
	engineer, gateway, now := s.newEngineerClient("replays"), s.AddDevice("rack"), time.Now()
	s.AddDevice("pump")
	s.publishToTopic(gateway, "devices/pump/readings", sitetest.FormatHeartRatePayload(now, 80))
	s.waitForRefusedMessages("rack", 1, "the topic is not this device's")
	s.MustRunCommand("model", "set", "loose", "--topic", "+/+/+")
	s.MustRunCommand("device", "set", "rack", "--model", "loose")
	engineer.expectCommandJSONFields("replayed=0 refused=1", "rejects", "replay", "rack")
	s.MustRunCommand("device", "set", "pump", "--gateway", "rack")
	engineer.expectCommandJSONFields("replayed=1", "rejects", "replay", "rack")
	if s.WaitForReadings("/devices/pump", 1); len(s.WaitForReadings("/devices/rack", 0)) > 0 {
		t.Error("the gateway was given its device's reading")
	}

	// The clock of the device "fast" is an hour ahead, and the device was relinked to another
	// patient half an hour ago, so the replay's time shift decides which patient gets the reading.
	fast, before, after := s.AddDevice("fast"), s.AdmitPatient("replay", "1", "Before"), s.AdmitPatient("replay", "2", "After")
	changed := now.Add(-30 * time.Minute)
	s.CallAPI(http.MethodPost, "/patients/"+before+"/links", sitetest.JSONObject{"device": "fast", "from": now.Add(-3 * time.Hour), "to": changed})
	s.LinkDevice(after, "fast", changed)
	fast.Publish("[" + sitetest.FormatHeartRatePayload(now.Add(time.Hour), 81) + "," + sitetest.FormatHeartRatePayload(now.Add(9*time.Hour), 82) + "]")
	s.waitForRefusedMessages("fast", 1, "ahead")
	engineer.expectCommandJSONFields("replayed=0 held=1", "rejects", "replay", "fast", "--shift=-2h")
	engineer.expectCommandError("do not allow", "rejects", "replay", "fast", "--shift=-2h", "--across-links")
	engineer.expectCommandJSONFields("replayed=1 readings=1 refused=1", "rejects", "replay", "fast", "--shift=-1h")
	if got := s.WaitForReadings("/patients/"+after, 1); got[0].Time != vitals.FromTime(now) || len(s.WaitForReadings("/patients/"+before, 0)) > 0 {
		t.Errorf("the reading was stored as %+v", got)
	}
	s.waitForRefusedMessages("fast", 1, "ahead")
	s.expectCommandJSONFields("replayed=1 held=0", "rejects", "replay", "fast", "--shift=-10h", "--across-links")
	s.WaitForReadings("/patients/"+before, 1)

	s.MustRunCommand("device", "revoke", "fast")
	s.expectCommandError("is revoked", "rejects", "replay", "fast")
}

func (s deviceManagementFixture) testPayloadsAreHiddenFromEngineers(t *testing.T) {
	engineer, d := s.newEngineerClient("privacy"), s.AddDevice("private")
	d.Publish(`{"Okafor":1}`, `{"time":"Okafor","hr":60}`, `{"time":"1950-06-15T00:00:00Z","hr":60}`, `{"Okafor":1,"beat":61.375,"spo2":777.5}`, `{"Okafor":1,"beat":61.375,"sat":777.5}`)
	shown := fmt.Sprint(s.waitForRefusedMessages("private", 4, "no known measure"))
	profileFlags := []string{"--field", "beat=heart_rate", "--field", "sat=spo2"}
	for _, r := range sitetest.ListAll[sitetest.JSONObject](engineer.Site, "/devices/private/refusals") {
		shown += engineer.MustRunCommand(append([]string{"rejects", "preview", "private", r["id"].(string), "--json"}, profileFlags...)...)
	}
	shown += engineer.MustRunCommand("rejects", "replay", "private", "--json") + engineer.MustRunCommand("device", "show", "private", "--json") + engineer.MustRunCommand("rejects", "private")
	for _, secret := range []string{"Okafor", "1950-", "61.375", "777.5"} {
		if strings.Contains(shown, secret) {
			t.Errorf("an engineer was shown %s in %s", secret, shown)
		}
	}
	engineer.expectCommandError("only an admin", "rejects", "preview", "private", "--field", "beat=time", "--shift=490000h")
	for _, path := range []string{"/devices/private/readings", "/devices/private/rejects"} {
		if status := engineer.CallAPIForErrorStatus(http.MethodGet, path, nil); status != http.StatusForbidden {
			t.Errorf("%s gave an engineer %d", path, status)
		}
	}
	if full := s.MustRunCommand(append([]string{"rejects", "preview", "private"}, profileFlags...)...); !strings.Contains(full, "heart_rate=61.375") {
		t.Errorf("an admin was shown only %s", full)
	}
}

func (s deviceManagementFixture) testBacklogDoesNotBlockOtherDevices(t *testing.T) {
	readingCount := testenv.ChooseCountForRaceDetector(t, 24*3600, 6*3600) // one reading per second
	away, other := s.AddDevice("away"), s.AddDevice("present")
	credentials, err := away.ToDeviceCredentials()
	s.RequireNoError(err)
	client, err := device.Open(device.Config{Addr: s.MQTTAddr, Credentials: credentials, Logger: testenv.NewLogger(t)})
	s.RequireNoError(err)
	defer client.Close()
	connection, err := other.Dial()
	s.RequireNoError(err)

	start := time.Now().Add(-time.Duration(readingCount) * time.Second)
	backlog := make([]device.Reading, readingCount)
	for i := range backlog {
		backlog[i] = device.Reading{Time: start.Add(time.Duration(i) * time.Second), Values: map[string]float64{"heart_rate": 70}}
	}
	s.RequireNoError(client.Send(backlog...))
	startTime, ackCount, slowest := time.Now(), 0, time.Duration(0)
	for ; client.Pending() > 0; ackCount++ {
		sent := time.Now()
		s.RequireNoError(sitetest.WaitForMQTTToken(connection.Publish("devices/present/readings", 1, false, `{"pulse":60}`)))
		slowest = max(slowest, time.Since(sent))
	}
	t.Logf("the backlog took %v; meanwhile another device had %d acknowledgements, the slowest in %v", time.Since(startTime), ackCount, slowest)
	if ackCount < 2 {
		t.Error("the other device waited for the whole backlog")
	}
	testenv.WaitUntil(t, "the backlog's end", func() bool {
		return len(sitetest.ListAll[struct{}](s.Site, fmt.Sprintf("/devices/away/readings?from=%v", vitals.FromTime(backlog[readingCount-1].Time)))) > 0
	})
	if got := sitetest.WaitForAPIListItems[struct{}](s.Site, "/devices/away/readings", readingCount); len(got) != readingCount {
		t.Errorf("%d readings were stored", len(got))
	}
}

func (s deviceManagementFixture) testIntervalChangeReachesDeviceAndBoard(t *testing.T) {
	// The simulator uses the device client package, which applies interval changes. The initial
	// interval is so long that, unless the change arrives, the next heart rate is sent after an
	// hour.
	d := s.AddDevice("paced")
	credentials, err := d.ToDeviceCredentials()
	s.RequireNoError(err)
	simulation, err := simulator.New(simulator.Config{HubMQTTAddr: s.MQTTAddr, SpeedMultiplier: 10, Intervals: device.Intervals{"heart_rate": 10 * time.Hour}, Logger: testenv.NewLogger(t)})
	s.RequireNoError(err)
	ctx, stop := context.WithCancel(t.Context())
	var simulations sync.WaitGroup
	defer simulations.Wait()
	defer stop()
	simulations.Go(func() {
		_ = simulation.Run(ctx, simulator.Bed{Credentials: credentials, Source: simulator.NewPatient(1, 0)})
	})
	s.waitForDeviceField("paced", "connections", "1")
	s.MustRunCommand("intervals", "--device", "paced", "heart_rate=1s")
	testenv.WaitUntil(t, "the simulator to speed up", func() bool {
		return strings.Count(fmt.Sprint(s.WaitForReadings("/devices/paced", 0)), "heart_rate") >= 4
	})

	slow, measured := s.AddDevice("slow"), time.Now().Add(-time.Minute)
	s.LinkDevice(s.AdmitPatient("intervals", "1", "Slow"), "slow", measured.Add(-time.Hour))
	s.MustRunCommand("model", "set", "slow")
	s.MustRunCommand("device", "set", "slow", "--model", "slow")
	_, err = slow.Dial()
	s.RequireNoError(err)
	slow.Publish(sitetest.FormatHeartRatePayload(measured, 70))
	for _, step := range []struct {
		change   string
		interval time.Duration
		state    string
	}{
		{"heart_rate=10m", 10 * time.Minute, "sending"},
		{"--model slow heart_rate=5s", 5 * time.Second, "connected"},
		{"--device slow heart_rate=20m", 20 * time.Minute, "sending"},
		{"--device slow heart_rate=0", 5 * time.Second, "connected"},
	} {
		s.MustRunCommand(strings.Fields("intervals " + step.change)...)
		s.waitForDeviceField("slow", "state", step.state)
		testenv.WaitUntil(t, "the board to follow "+step.change, func() bool {
			board := sitetest.WaitForEvent[monitorapi.BoardSnapshot](s.OpenWardEventStream("intervals"), monitorapi.SnapshotEventName, nil)
			return board.Beds[0].LatestValuesByMeasure["heart_rate"].StaleAt == vitals.FromTime(measured.Add(3*step.interval))
		})
	}
	if offset := s.CallAPI(http.MethodGet, "/devices/slow", nil)["clock_offset_ms"].(float64); offset > -60_000 {
		t.Errorf("the clock's offset is %v ms", offset)
	}
}

// BenchmarkFlood_ValidReadingLatency measures the time from sending a valid reading until it can be
// read from the history, while 200 devices send invalid messages at the maximum rate.
func BenchmarkFlood_ValidReadingLatency(b *testing.B) {
	benchmarkOnEachBackEnd(b, func(b *testing.B, s deviceManagementFixture) {
		ctx, stop := context.WithCancel(b.Context())
		var flood sync.WaitGroup
		defer flood.Wait()
		defer stop()
		good, err := s.AddDevice("good").Dial()
		s.RequireNoError(err)
		for i := range 200 {
			d := s.AddDevice(fmt.Sprint("bad", i))
			connection, err := d.Dial()
			s.RequireNoError(err)
			flood.Go(func() {
				for ctx.Err() == nil && sitetest.WaitForMQTTToken(connection.Publish("devices/"+d.ID+"/readings", 1, false, "nonsense")) == nil {
					continue
				}
			})
		}
		n, slowest := 0, time.Duration(0)
		for b.Loop() {
			sent := time.Now()
			s.RequireNoError(sitetest.WaitForMQTTToken(good.Publish("devices/good/readings", 1, false, sitetest.FormatHeartRatePayload(sent, 70))))
			n, slowest = n+1, max(slowest, time.Since(sent))
			s.WaitForReadings("/devices/good", n)
		}
		b.ReportMetric(float64(slowest.Milliseconds()), "ms/slowest-ack")
	})
}
