package acceptance

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/platform/charset"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// TestDeviceInput_HandlesRetainedRevokedReplayedAndNonUTF8Data runs its subtests on one site, so
// each subtest must use its own device ids.
func TestDeviceInput_HandlesRetainedRevokedReplayedAndNonUTF8Data(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b, func(c *app.Config) { c.Encoding = must.Get(charset.Parse("windows-1251")) })
		for name, check := range map[string]func(deviceManagementFixture, *testing.T){
			"retained":  deviceManagementFixture.checkUndatedRetainedMessageIsRefused,
			"revoked":   deviceManagementFixture.checkGatewayCannotRelayRevokedDevice,
			"replay":    deviceManagementFixture.checkRejectReplaySkipsDoubtfulValues,
			"encodings": deviceManagementFixture.checkImportDecodesLegacyEncodings,
		} {
			t.Run(name, func(t *testing.T) {
				subtestSite := *site
				subtestSite.T = t
				check(deviceManagementFixture{&subtestSite}, t)
			})
		}
	})
}

// publishWithMQTTRetainFlag publishes payloads to the readings topic of deviceID with the MQTT
// retain flag set, over one new connection with the credentials of sender.
func (s deviceManagementFixture) publishWithMQTTRetainFlag(sender sitetest.Device, deviceID string, payloads ...string) {
	s.T.Helper()
	connection, err := sender.Dial()
	s.RequireNoError(err)
	defer connection.Disconnect(0)
	for _, payload := range payloads {
		s.RequireNoError(sitetest.WaitForMQTTToken(connection.Publish("devices/"+deviceID+"/readings", 1, true, payload)))
	}
}

func (s deviceManagementFixture) checkUndatedRetainedMessageIsRefused(t *testing.T) {
	gateway, direct := s.AddDevice("broker"), s.AddDevice("direct")
	s.CallAPI(http.MethodPost, "/devices", sitetest.JSONObject{"id": "bridged", "gateway": "broker"})
	s.publishWithMQTTRetainFlag(gateway, "bridged", sitetest.FormatHeartRatePayload(time.Now().Add(-time.Hour), 70))
	s.publishWithMQTTRetainFlag(gateway, "bridged", `{"hr":71}`, `{"hr":72}`)
	s.publishWithMQTTRetainFlag(gateway, "bridged", `{"hr":72}`)
	s.publishWithMQTTRetainFlag(direct, "direct", `{"hr":73}`)

	s.waitForRefusedMessages("bridged", 2, "its age is unknown")
	s.expectCommandJSONFields("replayed=0 refused=2", "rejects", "replay", "bridged")
	var rates []float64
	for _, r := range append(s.WaitForReadings("/devices/bridged", 2), s.WaitForReadings("/devices/direct", 1)...) {
		rates = append(rates, *r.ValuesByMeasure["heart_rate"])
	}
	must.Equal(t, rates, []float64{70, 72, 73})
}

func (s deviceManagementFixture) checkGatewayCannotRelayRevokedDevice(t *testing.T) {
	gateway := s.AddDevice("rack")
	s.CallAPI(http.MethodPost, "/devices", sitetest.JSONObject{"id": "stolen", "gateway": "rack"})
	s.MustRunCommand("device", "revoke", "stolen")
	s.publishToTopic(gateway, "devices/stolen/readings", `{"hr":72}`)
	s.waitForRefusedMessages("rack", 1, "device is revoked")
	s.waitForDeviceField("rack", "reason", "revoked device")
	s.waitForDeviceField("stolen", "reason", "revoked")
	if output := s.MustRunCommand("rejects", "replay", "rack"); !strings.Contains(output, "device is revoked") {
		t.Errorf("the replay printed %s", output)
	}
	if status, body := s.postToDevicePort(gateway.NewTLSConfig(), "/devices/stolen/readings", `{"hr":72}`); status != http.StatusForbidden || !strings.Contains(body, "revoked") {
		t.Errorf("HTTPS answered %d %s", status, body)
	}
}

func (s deviceManagementFixture) checkRejectReplaySkipsDoubtfulValues(t *testing.T) {
	engineer := s.newEngineerClient("doubts")
	measured := time.Now().UTC().Add(-time.Hour).Truncate(time.Minute)
	s.AddDevice("thermometer").Publish(
		fmt.Sprintf(`{"time":%q,"temp":98.6}`, measured.Add(time.Second).Format(time.DateTime)),
		fmt.Sprintf(`{"time":%q,"spo2":127,"pulse":64}`, measured.Add(2*time.Second).Format(time.DateTime)))
	s.waitForRefusedMessages("thermometer", 2, "no zone")
	s.MustRunCommand("model", "set", "imperial", "--zone", "UTC")
	s.MustRunCommand("device", "set", "thermometer", "--model", "imperial")

	output := engineer.MustRunCommand("rejects", "replay", "thermometer")
	for _, expected := range []string{"Messages replayed: 0", "dated " + measured.Format(time.RFC3339), "values of temperature: 1", "another replay: 2"} {
		if !strings.Contains(output, expected) {
			t.Errorf("the output lacks %q: %s", expected, output)
		}
	}
	s.MustRunCommand("model", "set", "imperial", "--default-unit", "temperature=degF")
	engineer.expectCommandJSONFields("replayed=1 doubtful=1", "rejects", "replay", "thermometer")
	engineer.expectCommandJSONFields("replayed=1 doubtful=0", "rejects", "replay", "thermometer", "--store-doubtful")
	stored := s.WaitForReadings("/devices/thermometer", 2)
	must.Equal(t, *stored[0].ValuesByMeasure["temperature"], 37)
	must.Equal(t, stored[1].DoubtfulMeasures, []string{"spo2"})
}

func (s deviceManagementFixture) checkImportDecodesLegacyEncodings(t *testing.T) {
	directory := t.TempDir()
	for _, c := range []struct{ name, encoding, expected string }{
		{"\xc8\xe2\xe0\xed", "", "Иван"}, // decoded with the site's default encoding
		{"Łukasz", "", "Łukasz"},
		{"\xcd\xf5\xce\xb0", "gbk", "王伟"},
	} {
		file := s.writeFile(directory, "patients.csv", "mrn,name\n1,"+c.name+"\n")
		if output := s.MustRunCommand("patient", "import", file, "--dry-run", "--json", "--encoding="+c.encoding); !strings.Contains(output, `"`+c.expected+`"`) {
			t.Errorf("expected %s in %s", c.expected, output)
		}
	}
	file := s.writeFile(directory, "devices.csv", "id,label\nlabelled,\xa3\xf3d\x9f\n")
	s.expectCommandError("line 2 has a character that is not valid utf-8", "device", "import", file, "--format", "none", "--encoding", "utf-8")
	s.MustRunCommand("device", "import", file, "--format", "none", "--encoding", "windows-1250")
	must.Equal(t, s.CallAPI(http.MethodGet, "/devices/labelled", nil)["label"], "Łódź")
	must.Equal(t, s.SendRequest(http.MethodPost, "/api/v1/fleet/import?encoding=ansi", "id\na\n").Status, http.StatusUnprocessableEntity)

	recording := s.writeFile(directory, "bed.csv", "time,temp (\xb0F)\n0,98.6\n")
	s.expectCommandError("--encoding", "sim", recording, "--hub", s.MQTTAddr)
	s.expectCommandJSONFields("sent=1 refused=0", "sim", recording, "--hub", s.MQTTAddr, "--encoding", "windows-1252")
}
