package acceptance

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// deviceManagementFixture is a site with helpers for device management tests.
type deviceManagementFixture struct{ *sitetest.Site }

// TestFleet_EndToEndScenarios runs the device management scenarios as subtests on one site, so each
// subtest must use its own device ids.
func TestFleet_EndToEndScenarios(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b)
		for _, check := range []struct {
			name string
			run  func(deviceManagementFixture, *testing.T)
		}{
			{"an import that was cut short is finished by a rerun", deviceManagementFixture.testInterruptedImportResumes},
			{"adding a device loses no key and blocks no rerun", deviceManagementFixture.testDeviceAddPreservesKeys},
			{"two racing uses of a token give one certificate", deviceManagementFixture.testConcurrentEnrolmentUsesTokenOnce},
			{"TLS 1.2 clients connect with P-256 and RSA keys", deviceManagementFixture.testTLS12ClientsCanPublish},
			{"refused messages replay once there is a profile", deviceManagementFixture.testRejectReplayUsesUpdatedProfile},
			{"a replay never gives a reading to the wrong device or patient", deviceManagementFixture.testRejectReplayAttributesReadings},
			{"an engineer sees no patient data", deviceManagementFixture.testPayloadsAreHiddenFromEngineers},
			{"intervals reach clients and change staleness", deviceManagementFixture.testIntervalChangeReachesDeviceAndBoard},
			{"unauthorized peers are rejected without affecting other devices", deviceManagementFixture.testUnauthorizedPeersAreRejected},
			{"a hospital's certificate counts once registered", deviceManagementFixture.testExternalCACertRegistration},
			{"the CA is replaced with no device dropped", deviceManagementFixture.testCAReplacementKeepsDevicesConnected},
		} {
			t.Run(check.name, func(t *testing.T) {
				subtestSite := *site
				subtestSite.T = t
				check.run(deviceManagementFixture{&subtestSite}, t)
			})
		}
	})
}

func TestDeviceImport_TakesDevicesFromSpreadsheetToPublishing_Volume(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		deviceManagementFixture{sitetest.Start(t, b)}.testDeviceImportFromSpreadsheet(t)
	})
}

func TestBacklog_IsStoredWhileOtherDevicesAreServed_Volume(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		deviceManagementFixture{sitetest.Start(t, b)}.testBacklogDoesNotBlockOtherDevices(t)
	})
}

// runJSONCommand runs a command with --json, and returns its decoded output and its error.
func (s deviceManagementFixture) runJSONCommand(args ...string) (result sitetest.JSONObject, err error) {
	s.T.Helper()
	output, err := s.RunCommand(append(args, "--json")...)
	if json.Unmarshal([]byte(output), &result) != nil {
		s.T.Fatalf("%v printed %q, and failed with %v", args, output, err)
	}
	return result, err
}

// expectJSONFields checks that result has fields, a space-separated list of name=value pairs.
func (s deviceManagementFixture) expectJSONFields(result sitetest.JSONObject, fields string) {
	s.T.Helper()
	for field := range strings.FieldsSeq(fields) {
		if name, expected, _ := strings.Cut(field, "="); fmt.Sprint(result[name]) != expected {
			s.T.Errorf("expected %s in %v", field, result)
		}
	}
}

// expectCommandJSONFields runs a command that must succeed, and checks that its JSON output has
// fields, a space-separated list of name=value pairs.
func (s deviceManagementFixture) expectCommandJSONFields(fields string, args ...string) {
	s.T.Helper()
	result, err := s.runJSONCommand(args...)
	s.RequireNoError(err)
	s.expectJSONFields(result, fields)
}

// expectCommandError runs a command that must fail with an error that contains substring.
func (s deviceManagementFixture) expectCommandError(substring string, args ...string) {
	s.T.Helper()
	if _, err := s.RunCommand(args...); err == nil || !strings.Contains(err.Error(), substring) {
		s.T.Errorf("%v: got %v, expected %q", args, err, substring)
	}
}

// waitForDeviceField polls the API's record of the device deviceID until the JSON field named field
// contains substring.
func (s deviceManagementFixture) waitForDeviceField(deviceID, field, substring string) {
	s.T.Helper()
	testenv.WaitUntil(s.T, fmt.Sprintf("%s to have the %s %q", deviceID, field, substring), func() bool {
		return strings.Contains(fmt.Sprint(s.CallAPI(http.MethodGet, "/devices/"+deviceID, nil)[field]), substring)
	})
}

// loadDeviceCredentials returns a Device for deviceID, with the certificate, key and CA certificate
// read from the files in dir.
func (s deviceManagementFixture) loadDeviceCredentials(dir, deviceID string) sitetest.Device {
	s.T.Helper()
	d, stem := sitetest.Device{Site: s.Site}, device.FileStem(deviceID)
	d.ID = deviceID
	d.Cert = s.readFile(dir, stem+".crt")
	d.Key = s.readFile(dir, stem+".key")
	d.CA = s.readFile(dir, "ca.crt")
	return d
}

func (s deviceManagementFixture) readFile(path ...string) []byte {
	s.T.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	s.RequireNoError(err)
	return data
}

func (s deviceManagementFixture) writeFile(dir, name, text string) string {
	s.T.Helper()
	s.RequireNoError(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	return filepath.Join(dir, name)
}

// publishToTopic publishes payload to the MQTT topic with the credentials of sender, and waits for
// the hub's acknowledgement.
func (s deviceManagementFixture) publishToTopic(sender sitetest.Device, topic, payload string) {
	s.T.Helper()
	connection, err := sender.Dial()
	s.RequireNoError(err)
	defer connection.Disconnect(0)
	s.RequireNoError(sitetest.WaitForMQTTToken(connection.Publish(topic, 1, false, payload)))
}

// postToDevicePort posts body to path on the HTTPS device port, over a new connection. The status
// is 0 if the handshake fails.
func (s deviceManagementFixture) postToDevicePort(config *tls.Config, path, body string) (status int, responseBody string) {
	httpClient := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}, Timeout: testenv.WaitTimeout}
	response, err := httpClient.Post("https://"+s.DeviceHTTPSAddr+path, "application/json", strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(answer)
}

// runShellScript runs script with bash in dir, with wardwire on PATH and configured to use the
// site.
func (s deviceManagementFixture) runShellScript(dir, script string) {
	s.T.Helper()
	bin := s.T.TempDir()
	s.RequireNoError(os.Symlink(sitetest.BuildBinary(s.T), filepath.Join(bin, "wardwire")))
	_, mqttPort, _ := strings.Cut(s.MQTTAddr, ":")
	_, httpsPort, _ := strings.Cut(s.DeviceHTTPSAddr, ":")
	command := exec.CommandContext(s.T.Context(), testenv.FindProgram(s.T, "bash"), "-euc", script)
	command.Dir = dir
	command.Env = append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"), "WARDWIRE_URL="+s.BaseURL, "WARDWIRE_DATA="+s.DataDirectory,
		"HOST=127.0.0.1", "MQTT_PORT="+mqttPort, "HTTPS_PORT="+httpsPort, "CHECKOUT="+testenv.FindRepositoryRoot(s.T))
	if output, err := command.CombinedOutput(); err != nil {
		s.T.Fatalf("%v\n%s", err, output)
	}
}
