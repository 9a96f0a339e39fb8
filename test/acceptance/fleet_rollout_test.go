package acceptance

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xuri/excelize/v2"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// writeDeviceCSV writes a list of deviceCount devices, followed by extraRows, as CSV with a byte
// order mark, semicolons and CRLF, and returns its path.
func (s deviceManagementFixture) writeDeviceCSV(deviceIDPrefix string, deviceCount int, extraRows string) string {
	var text strings.Builder
	text.WriteString("\uFEFFDevice ID;Ward;Name\r\n")
	for i := range deviceCount {
		fmt.Fprintf(&text, "%s%d;Station Süd;Monitor %d\r\n", deviceIDPrefix, i, i)
	}
	return s.writeFile(s.T.TempDir(), "devices.csv", text.String()+extraRows)
}

func (s deviceManagementFixture) testDeviceImportFromSpreadsheet(t *testing.T) {
	s.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": "south", "name": "Station Süd"})
	deviceCount := testenv.ChooseCountForRaceDetector(t, 300, 30)
	file, out := s.writeDeviceCSV("roll", deviceCount, ""), filepath.Join(t.TempDir(), "keys")
	s.expectCommandJSONFields(fmt.Sprintf("added=%d", deviceCount), "device", "import", file, "--out", out, "--dry-run")
	if _, err := os.Stat(out); err == nil || s.CallAPIForErrorStatus(http.MethodGet, "/devices/roll0", nil) != http.StatusNotFound {
		t.Error("a dry run changed something")
	}
	s.expectCommandJSONFields(fmt.Sprintf("added=%d written=%[1]d", deviceCount), "device", "import", file, "--out", out)
	var publishing sync.WaitGroup
	for i := range deviceCount {
		d := s.loadDeviceCredentials(out, fmt.Sprint("roll", i))
		publishing.Go(func() {
			connection, err := d.Dial()
			if err == nil {
				err = sitetest.WaitForMQTTToken(connection.Publish("devices/"+d.ID+"/readings", 1, false, sitetest.FormatHeartRatePayload(time.Now(), 70)))
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	publishing.Wait()
	s.WaitForReadings(fmt.Sprint("/devices/roll", deviceCount-1), 1)
	testenv.WaitUntil(t, "every device to be sending", func() bool {
		return len(sitetest.ListAll[fleet.Device](s.Site, "/devices?ward=south&state=sending&limit=70")) == deviceCount
	})

	// Importing the same file again must add no device, whichever output directory is used. An
	// import must also report invalid rows.
	key := s.readFile(out, "roll7.key")
	s.expectCommandJSONFields(fmt.Sprintf("added=0 existing=%d written=0", deviceCount), "device", "import", file, "--out", t.TempDir())
	s.expectCommandJSONFields("existing=1", "device", "import", s.writeFile(t.TempDir(), "mac.csv", "id,ward,label\nroll7,Station\u00a0Su\u0308d,\"Monitor\n7\"\n"), "--out", out)
	extendedFile := s.writeDeviceCSV("roll", deviceCount, "two words\r\nroll1\r\nroll300\r\n")
	s.expectCommandError(fmt.Sprintf(`row %d: "two words" cannot be`, deviceCount+2), "device", "import", extendedFile, "--out", out)
	s.loadDeviceCredentials(out, "roll300").Publish(`{"pulse":60}`)
	if !bytes.Equal(key, s.readFile(out, "roll7.key")) || len(sitetest.ListAll[fleet.Certificate](s.Site, "/devices/roll7/certificates")) != 1 {
		t.Error("a rerun gave a device another key")
	}

	book, workbook := excelize.NewFile(), filepath.Join(t.TempDir(), "devices.xlsx")
	s.RequireNoError(book.SetSheetCol("Sheet1", "A1", &[]any{"id", 40211, "roll7"}))
	s.RequireNoError(book.SaveAs(workbook))
	s.expectCommandJSONFields("added=1 existing=1 written=1", "device", "import", workbook, "--out", out, "--format", "token")
	_, err := device.Enrol(t.Context(), device.Enrolment{
		Addr: s.DeviceHTTPSAddr, ID: "40211", Token: strings.TrimSpace(string(s.readFile(out, "40211.token"))), CA: s.readFile(out, "ca.crt"), Dir: out,
	})
	s.RequireNoError(err)
	s.loadDeviceCredentials(out, "40211").Publish(`{"pulse":60}`)
}

// startProxyFailingCertificateResponses returns the URL of an API proxy that forwards certificate requests
// but replaces their response status with 502.
func (s deviceManagementFixture) startProxyFailingCertificateResponses() string {
	server, err := url.Parse(s.BaseURL)
	s.RequireNoError(err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.ModifyResponse = func(r *http.Response) error {
		if strings.HasSuffix(r.Request.URL.Path, "/certificates") {
			r.StatusCode = http.StatusBadGateway
		}
		return nil
	}
	lossy := httptest.NewServer(proxy)
	s.T.Cleanup(lossy.Close)
	return lossy.URL
}

func (s deviceManagementFixture) testInterruptedImportResumes(t *testing.T) {
	file, out, lossy := s.writeDeviceCSV("cut", 3, ""), t.TempDir(), s.startProxyFailingCertificateResponses()
	s.expectCommandError("run the same command again", "device", "import", file, "--out", out, "--url", lossy)
	s.expectCommandError("run the same command again", "device", "add", "cut-single", "--out", out, "--url", lossy)
	s.expectCommandJSONFields("existing=3 written=3", "device", "import", file, "--out", out)
	s.MustRunCommand("device", "add", "cut-single", "--out", out)
	s.loadDeviceCredentials(out, "cut2").Publish(`{"pulse":60}`)
	s.loadDeviceCredentials(out, "cut-single").Publish(`{"pulse":60}`)
	s.expectCommandJSONFields("written=0", "device", "import", file, "--out", out)
}

func (s deviceManagementFixture) testDeviceAddPreservesKeys(t *testing.T) {
	out, other := t.TempDir(), t.TempDir()
	s.expectCommandError("--out", "device", "add", "safe", "--out", filepath.Join(s.writeFile(other, "file", ""), "keys"))
	s.writeFile(other, "safe.key", "something else's")
	s.expectCommandError("would be lost", "device", "add", "safe", "--out", other)
	s.expectCommandError("PEM", "device", "add", "safe", "--out", out, "--csr", filepath.Join(other, "safe.key"))
	s.expectCommandError("password", "device", "add", "safe", "--out", out, "--format", "p12")
	s.expectCommandError("add it first", "device", "add", "safe", "--out", out, "--ward", "nowhere")
	s.writeFile(other, "ca.crt", "another site's")
	s.expectCommandError("holds no CA", "device", "add", "safe2", "--out", other)
	if s.CallAPIForErrorStatus(http.MethodGet, "/devices/safe", nil) != http.StatusNotFound || string(s.readFile(other, "safe.key")) != "something else's" {
		t.Error("a command that failed changed something")
	}

	s.MustRunCommand("device", "add", "safe", "--out", out)
	first := s.loadDeviceCredentials(out, "safe")
	s.expectCommandError("exists already", "device", "add", "safe", "--out", out)
	s.expectCommandError("exists already", "device", "add", "safe", "--out", t.TempDir())
	s.expectCommandError("only in case", "device", "add", "SAFE", "--out", out)
	if info, err := os.Stat(filepath.Join(out, "safe.key")); err != nil || info.Mode().Perm() != 0o600 || !bytes.Equal(first.Key, s.readFile(out, "safe.key")) {
		t.Errorf("the key was changed or is not private: %v", err)
	}
	for _, id := range []string{"ca", "00:1b:44"} {
		s.MustRunCommand("device", "add", id, "--out", out)
		s.loadDeviceCredentials(out, id).Publish(`{"pulse":60}`)
	}

	s.expectCommandJSONFields("written=1", "device", "renew", "safe", "--out", out, "--format", "p12", "--p12-password", "long enough")
	key, leaf, _, err := pkcs12.DecodeChain(s.readFile(out, "safe.p12"), "long enough")
	s.RequireNoError(err)
	packed := &tls.Config{RootCAs: first.NewTLSConfig().RootCAs, Certificates: []tls.Certificate{{Certificate: [][]byte{leaf.Raw}, PrivateKey: key}}}
	if status, body := s.postToDevicePort(packed, "/devices/safe/readings", `{"pulse":60}`); status != http.StatusAccepted {
		t.Errorf("the PKCS#12 file does not work: %s", body)
	}
	first.Publish(`{"pulse":61}`) // the old certificate stays valid after a renewal
}

func (s deviceManagementFixture) testConcurrentEnrolmentUsesTokenOnce(t *testing.T) {
	anonymous := &tls.Config{RootCAs: s.AddDevice("bystander").NewTLSConfig().RootCAs}
	s.MustRunCommand("device", "add", "racer", "--format", "none")
	token := strings.TrimSpace(s.MustRunCommand("device", "token", "racer"))
	httpClient := http.Client{Transport: &http.Transport{TLSClientConfig: anonymous, DisableKeepAlives: true}}
	var successCount, rejectedCount atomic.Int32
	var racing sync.WaitGroup
	for range 8 {
		_, csr, err := certs.GenerateKeyAndCSR("racer")
		s.RequireNoError(err)
		racing.Go(func() {
			response, err := httpClient.Post("https://racer:"+token+"@"+s.DeviceHTTPSAddr+"/.well-known/est/simpleenroll", "application/pkcs10", bytes.NewReader(csr))
			if err != nil {
				t.Error(err)
				return
			}
			defer response.Body.Close()
			_, _ = io.Copy(io.Discard, response.Body)
			switch response.StatusCode {
			case http.StatusOK:
				successCount.Add(1)
			case http.StatusUnauthorized:
				rejectedCount.Add(1)
			}
		})
	}
	racing.Wait()
	if certificates := sitetest.ListAll[fleet.Certificate](s.Site, "/devices/racer/certificates"); successCount.Load() != 1 || rejectedCount.Load() != 7 || len(certificates) != 1 {
		t.Errorf("%d won, %d lost, and the device has %d certificates", successCount.Load(), rejectedCount.Load(), len(certificates))
	}
	s.expectJSONFields(sitetest.WaitForAPIListItems[sitetest.JSONObject](s.Site, "/audit?actor=device:racer", 1)[0], "action=enrol-device subject=racer outcome=done")
}

// testTLS12ClientsCanPublish uses openssl, restricted to TLS 1.2, to send CONNECT, PUBLISH and DISCONNECT
// packets.
func (s deviceManagementFixture) testTLS12ClientsCanPublish(t *testing.T) {
	testenv.FindProgram(t, "openssl")
	for id, key := range map[string]string{"p256": "ec -pkeyopt ec_paramgen_curve:P-256", "rsa2": "rsa:2048"} {
		s.runShellScript(t.TempDir(), fmt.Sprintf(`
			openssl req -new -newkey %[2]s -nodes -subj /CN=other -keyout %[1]s.key -out request
			wardwire device add %[1]s --csr request
			printf '\x10\x0c\0\4MQTT\4\2\0\x3c\0\0\x30\x23\0\x15devices/%[1]s/readings{"pulse":60}\xe0\0' |
			openssl s_client -tls1_2 -quiet -verify_return_error -connect "$HOST:$MQTT_PORT" -CAfile ca.crt -cert %[1]s.crt -key %[1]s.key`, id, key))
		s.WaitForReadings("/devices/"+id, 1)
	}
}

func (s deviceManagementFixture) testExternalCACertRegistration(t *testing.T) {
	testenv.FindProgram(t, "openssl")
	dir := t.TempDir()
	s.runShellScript(dir, `
		key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
		openssl req -x509 $key -subj /CN=Hospital -addext keyUsage=keyCertSign -keyout root.key -out root.crt
		openssl req -new $key -subj /CN=theirs -keyout theirs.key | openssl x509 -req -CA root.crt -CAkey root.key -set_serial 7 -out theirs.crt
		wardwire device add theirs --format none
		wardwire ca bundle > ca.crt`)
	hospitalDevice := s.loadDeviceCredentials(dir, "theirs")
	s.expectDeviceRejected(hospitalDevice, "unknown issuer")
	s.MustRunCommand("ca", "admit", filepath.Join(dir, "root.crt"))
	s.expectDeviceRejected(hospitalDevice, "not registered")
	s.MustRunCommand("device", "register", "theirs", filepath.Join(dir, "theirs.crt"))
	hospitalDevice.Publish(`{"pulse":60}`)
	s.MustRunCommand("device", "revoke", "theirs", "--serial", "07")
	s.expectDeviceRejected(hospitalDevice, "revoked")
}

func (s deviceManagementFixture) testCAReplacementKeepsDevicesConnected(t *testing.T) {
	d, out := s.AddDevice("overlap"), t.TempDir()
	open, err := d.Dial()
	s.RequireNoError(err)
	old := sitetest.ListAll[certs.Authority](s.Site, "/authorities")[0].ID
	s.MustRunCommand("ca", "replace")
	s.RequireNoError(sitetest.WaitForMQTTToken(open.Publish("devices/overlap/readings", 1, false, `{"pulse":60}`)))
	d.Publish(`{"pulse":61}`)
	s.expectCommandError("still depend", "ca", "retire", old)
	s.expectCommandError("run the same command again", "device", "renew", "--issuer", old, "--out", out, "--url", s.startProxyFailingCertificateResponses())
	s.MustRunCommand("device", "renew", "--issuer", old, "--out", out)
	s.MustRunCommand("ca", "retire", old)
	renewed := s.loadDeviceCredentials(out, "overlap")
	renewed.Publish(`{"pulse":62}`)
	d.CA = renewed.CA
	s.expectDeviceRejected(d, "unknown issuer")

	testenv.FindProgram(t, "openssl")
	s.runShellScript(out, `
		key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext keyUsage=keyCertSign,cRLSign'
		openssl req -x509 $key -subj /CN=Root -days 40 -keyout root.key -out root.crt
		openssl req -x509 $key -subj /CN=Devices -days 20 -CA root.crt -CAkey root.key -keyout sub.key -out sub.crt
		cat sub.crt root.crt > chain.crt
		wardwire ca replace --chain chain.crt --key sub.key
		wardwire device add issued
		openssl verify -CAfile root.crt -untrusted sub.crt issued.crt`)
	s.loadDeviceCredentials(out, "issued").Publish(`{"pulse":60}`)
	renewed.Publish(`{"pulse":63}`)
	// The certificate of the device "issued" expires with the 20-day intermediate CA, so no other
	// certificate expires within 30 days.
	s.expectCommandJSONFields("written=1", "device", "renew", "--expiring", "30", "--out", out)
	s.expectJSONFields(s.CallAPI(http.MethodGet, "/fleet", nil), "expiring=1")
}

func TestDeviceManual_ExamplesWork(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		for _, program := range []string{"mosquitto_pub", "curl", "node"} {
			testenv.FindProgram(t, program)
		}
		if _, err := os.Stat(filepath.Join(testenv.FindRepositoryRoot(t), "examples", "node_modules", "mqtt")); err != nil {
			testenv.SkipMissingDependency(t, "this test needs MQTT.js: run npm ci in examples")
		}
		s := deviceManagementFixture{sitetest.Start(t, b)}
		var script strings.Builder
		for _, block := range regexp.MustCompile("(?s)```(\\w*)\n(.*?)```").FindAllSubmatch(s.readFile(testenv.FindRepositoryRoot(t), "docs", "devices.md"), -1) {
			if string(block[1]) != "sh" {
				t.Errorf("this test cannot run the example %s", block[0])
			}
			script.Write(block[2])
		}
		s.runShellScript(t.TempDir(), script.String())

		var got []string
		for _, r := range append(s.WaitForReadings("/devices/bed12", 6), s.WaitForReadings("/devices/pump2", 1)...) {
			for measure, value := range r.ValuesByMeasure {
				got = append(got, fmt.Sprint(measure, "=", *value))
			}
		}
		for expected := range strings.FieldsSeq("heart_rate=72 spo2=97 respiratory_rate=16 temperature=36.8 heart_rate=74 lactate=1.2 pulse=64") {
			if !slices.Contains(got, expected) {
				t.Errorf("%s is not among %v", expected, got)
			}
		}
	})
}

// BenchmarkDeviceImport_TenThousandDevices times `wardwire device import` of 10,000 devices, with their
// keys and certificates written to disk, and then a page of the fleet's list.
func BenchmarkDeviceImport_TenThousandDevices(b *testing.B) {
	benchmarkOnEachBackEnd(b, func(b *testing.B, s deviceManagementFixture) {
		for round := 0; b.Loop(); round++ {
			s.expectCommandJSONFields("written=10000", "device", "import", s.writeDeviceCSV(fmt.Sprint("d", round, "-"), 10_000, ""), "--out", b.TempDir())
		}
		startTime := time.Now()
		s.CallAPI(http.MethodGet, "/devices?limit=50&state=offline", nil)
		b.ReportMetric(float64(time.Since(startTime).Milliseconds()), "ms/page")
	})
}

func benchmarkOnEachBackEnd(b *testing.B, run func(*testing.B, deviceManagementFixture)) {
	b.Run("embedded", func(b *testing.B) {
		run(b, deviceManagementFixture{sitetest.StartProcess(b, sitetest.BackEnds{}, b.TempDir()).Site})
	})
	b.Run("servers", func(b *testing.B) {
		run(b, deviceManagementFixture{sitetest.StartProcess(b, sitetest.NewServerBackEnds(b), b.TempDir()).Site})
	})
}
