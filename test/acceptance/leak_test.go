package acceptance

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

func TestLogsAndMetrics_ContainNoPatientDataOrSecrets(t *testing.T) {
	const name, mrn, value, note, password, clientSecret = "Zqxleakname", "ZQX1234567", "187.6251", "zqxpayload", "zqx long password", "zqxclientsecret"
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		secrets := []string{name, mrn, "1931-07-19", value, note, password, clientSecret}
		var proxies []*testenv.Proxy
		if b != (sitetest.BackEnds{}) {
			for _, server := range []*string{&b.AMQPURL, &b.MongoURL} {
				proxy, proxiedURL := testenv.NewProxyForURL(t, *server)
				proxies, *server = append(proxies, proxy), proxiedURL
			}
			broker, _ := url.Parse(b.AMQPURL)
			secrets = append(secrets, broker.User.String())
		}
		p := sitetest.StartProcess(t, b, t.TempDir(), "--log-level=debug",
			"--oidc-issuer=http://"+testenv.AllocateAddr(t), "--oidc-client-id=w", "--oidc-client-secret="+clientSecret, "--oidc-group=it=admin")
		site := p.Site

		site.AdmitPatient("icu", "2", "Other")
		details := sitetest.JSONObject{"mrn": mrn, "family_name": name, "given_name": name, "birth_date": "1931-07-19", "ward": "icu", "bed": "1"}
		patient := site.CallAPI(http.MethodPost, "/patients", details)["id"].(string)
		site.CallAPIForErrorStatus(http.MethodPost, "/patients", details)
		device := site.AddDevice("monitor-1")
		site.LinkDevice(patient, device.ID, time.Now().Add(-time.Hour))
		site.CallAPI(http.MethodPost, "/users", sitetest.JSONObject{"id": "nurse", "role": "clinician", "wards": []string{"icu"}, "password": password})
		nurse := site.WithToken(site.WithToken("").SendRequest(http.MethodPost, "/api/v1/session", `{"user":"nurse","password":"`+password+`"}`).GetFirstCookieValue())
		screen, link := site.PairDisplay("corridor", "icu"), site.CallAPI(http.MethodPost, "/sign-in-links", sitetest.JSONObject{})["path"].(string)
		site.SendRequest(http.MethodGet, link, "")
		secrets = append(secrets, site.BearerToken, nurse.BearerToken, screen.BearerToken, link[strings.Index(link, "=")+1:])
		nurse.OpenWardEventStream("icu")
		screen.OpenWardEventStream("icu")

		reading := func() string {
			return fmt.Sprintf(`{"time":%d,"heart_rate":%s,"name":%q,%q:1}`, time.Now().UnixMilli(), value, name, note)
		}
		device.Publish(reading(), `{"time":"`+note+`","heart_rate":`+value+`}`, name+" "+mrn, `{"spo2":`+value+`}`)
		if connection, err := device.Dial(); err == nil {
			_ = sitetest.WaitForMQTTToken(connection.Publish("devices/another/readings", 1, false, reading())) // the hub refuses this topic
		}
		site.WaitForReadings("/patients/"+patient, 2)
		for _, caller := range []*sitetest.Site{nurse, screen, site.WithToken(password)} {
			for _, path := range []string{
				"/api/v1/patients?q=" + name, "/api/v1/patients/" + mrn, "/api/v1/patients/" + patient + "/trend?from=" + name,
				"/api/v1/devices/monitor-1/rejects", "/fhir/Patient?name=" + name, "/api/v1/session/sso", "/api/v1/session/sso/callback?code=" + note, "/" + name,
			} {
				caller.SendRequest(http.MethodGet, path, "")
			}
			caller.SendRequest(http.MethodPost, "/api/v1/session", `{"user":"`+password+`","password":"`+password+`"}`)
			caller.SendRequest(http.MethodPut, "/api/v1/patients/"+patient, `{"mrn":"`+mrn)
		}

		// Disconnect the queue and the store, because error paths log the most detail and so are
		// the most likely to leak a secret.
		for _, proxy := range proxies {
			proxy.RefuseConnections()
		}
		if len(proxies) > 0 {
			testenv.WaitUntil(t, "the server to notice", func() bool { return !site.IsReady() })
		}
		output := site.SendRequest(http.MethodGet, "/metrics", "").Body + site.SendRequest(http.MethodGet, "/readyz", "").Body
		if remoteBody := site.SendRequest(http.MethodGet, "/readyz", "", "X-Forwarded-For", "192.0.2.1").Body; strings.Contains(remoteBody, "queue") {
			t.Errorf("/readyz gave a remote client the details %s", remoteBody)
		}
		for _, proxy := range proxies {
			proxy.ClearFaults()
		}
		p.WaitUntilReady()
		p.Stop()

		keys, _ := filepath.Glob(filepath.Join(site.DataDirectory, "pki", "*.pem"))
		for _, file := range keys {
			text, err := os.ReadFile(file)
			site.RequireNoError(err)
			secrets = append(secrets, strings.Split(string(text), "\n")[2])
		}
		output += p.ReadLog()
		if !strings.Contains(output, `"DEBUG"`) || !strings.Contains(output, "wardwire_") || len(keys) == 0 {
			t.Fatal("there is nothing to search")
		}
		for _, secret := range secrets {
			for _, encoded := range listSecretEncodings(secret) {
				if at := strings.Index(strings.ToLower(output), strings.ToLower(encoded)); at >= 0 {
					t.Errorf("found %q in %s", secret, output[max(0, at-200):at+len(encoded)])
				}
			}
		}
	})
}

// listSecretEncodings returns the forms in which a logger may write secret: as text, as decimal
// bytes, as hex, and as base64 at each alignment.
func listSecretEncodings(secret string) []string {
	decimal := strings.Trim(fmt.Sprintf("%d", []byte(secret)), "[]")
	all := []string{secret, url.QueryEscape(secret), decimal, strings.ReplaceAll(decimal, " ", ","), fmt.Sprintf("%x", secret)}
	for skip := range 3 {
		rest := secret[skip:]
		all = append(all, base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
	}
	return all
}

func TestLogs_OmitPasswordFromBackEndURL(t *testing.T) {
	t.Parallel()
	const credentials, password = "wardwire:zqxpassword@", "zqxpassword"
	unreachableAddr := testenv.AllocateAddr(t)
	for _, b := range []sitetest.BackEnds{
		{AMQPURL: "amqp://" + credentials + unreachableAddr, MongoURL: "mongodb://" + credentials + unreachableAddr},
		{AMQPURL: "amqp://" + credentials + unreachableAddr + ":x", MongoURL: "mongodb://" + unreachableAddr},
		{AMQPURL: "amqp://" + unreachableAddr, MongoURL: "mongodb://wardwire:zqxpassword%zz@" + unreachableAddr},
	} {
		p := sitetest.NewProcess(t, b, t.TempDir(), "--log-level=debug")
		p.Start()
		testenv.WaitUntil(t, "an error in the log", func() bool { return strings.Contains(p.ReadLog(), "error") })
		if p.Kill(); strings.Contains(p.ReadLog(), password) {
			t.Errorf("logged %s", p.ReadLog())
		}
	}
}
