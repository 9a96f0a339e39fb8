package acceptance

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/test/sitetest"
)

// signInAsAdmin follows a new sign-in link, and returns the response that sets the admin's session
// cookie.
func signInAsAdmin(site *sitetest.Site) sitetest.HTTPResponse {
	return site.WithToken("").SendRequest(http.MethodGet, site.CallAPI(http.MethodPost, "/sign-in-links", sitetest.JSONObject{})["path"].(string), "")
}

// checkHTTPSOnly checks that site serves HTTP/2 with a certificate that chains to roots, and
// rejects plain HTTP.
func checkHTTPSOnly(t *testing.T, site *sitetest.Site, roots *x509.CertPool) {
	site.BaseURL = strings.Replace(site.BaseURL, "localhost", "127.0.0.1", 1)
	plain := *site.WithToken(site.BearerToken)
	plain.BaseURL = strings.Replace(site.BaseURL, "https", "http", 1)
	if response, err := plain.HTTP.Get(plain.BaseURL + "/healthz"); err == nil {
		if response.Body.Close(); response.StatusCode != http.StatusBadRequest {
			t.Errorf("plain HTTP got %s", response.Status)
		}
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
	t.Cleanup(transport.CloseIdleConnections)
	site.HTTP = &http.Client{Transport: transport}
	response, err := site.HTTP.Get(site.BaseURL + "/healthz")
	site.RequireNoError(err)
	response.Body.Close()
	if cookie := signInAsAdmin(site).Header.Get("Set-Cookie"); response.ProtoMajor != 2 || !strings.Contains(cookie, "; Secure") {
		t.Errorf("got %s, and the cookie %s", response.Proto, cookie)
	}
	site.AdmitPatient("icu", "1", "Okafor")
	sitetest.WaitForEvent[monitorapi.BoardSnapshot](site.OpenWardEventStream("icu"), monitorapi.SnapshotEventName, nil)
}

func TestWebPort_LoopbackIsPlainHTTPAndChecksHost(t *testing.T) {
	t.Parallel()
	site := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) { c.Hostname = []string{"ward.example"} })
	for host, expected := range map[string]int{
		"localhost:8080": 200, "127.0.0.1": 200, "[::1]:1": 200, "WARD.example": 200,
		"rebound.example:8080": 421, "localhost.rebound.example": 421, "127.0.0.1.rebound.example": 421,
	} {
		for _, path := range []string{"/", "/metrics", "/api/v1/wards"} {
			if got := site.SendRequest(http.MethodGet, path, "", "Host", host).Status; got != expected {
				t.Errorf("%s%s gave %d", host, path, got)
			}
		}
	}
	response := signInAsAdmin(site)
	for header, expected := range map[string]string{
		"Set-Cookie": "; HttpOnly; SameSite=Strict", "Cache-Control": "no-store", "Referrer-Policy": "no-referrer",
		"Content-Security-Policy": "default-src 'none'", "X-Content-Type-Options": "nosniff",
	} {
		if got := response.Header.Get(header); !strings.Contains(got, expected) || strings.Contains(got, "unsafe") {
			t.Errorf("%s is %q", header, got)
		}
	}
}

func TestWebPort_NonLoopbackUsesSiteCertificate(t *testing.T) {
	t.Parallel()
	site := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) { c.HTTP = "0.0.0.0:0" })
	ca, err := os.ReadFile(filepath.Join(site.DataDirectory, "ca.crt"))
	site.RequireNoError(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	checkHTTPSOnly(t, site, roots)
}

func TestWebPort_ServesConfiguredCertificate(t *testing.T) {
	t.Parallel()
	certificateSource := httptest.NewTLSServer(nil)
	certificateSource.Close()
	key, err := x509.MarshalPKCS8PrivateKey(certificateSource.TLS.Certificates[0].PrivateKey)
	file := filepath.Join(t.TempDir(), "web.pem")
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateSource.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	if err != nil || os.WriteFile(file, text, 0o600) != nil {
		t.Fatal("cannot write the certificate", err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(certificateSource.Certificate())
	checkHTTPSOnly(t, sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) {
		c.TLSCert = file
		c.TLSKey = file
	}), roots)
}

func TestWebPort_BehindProxyIsPlainHTTPWithSecureCookie(t *testing.T) {
	t.Parallel()
	site := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) {
		c.HTTP = "0.0.0.0:0"
		c.Proxy = true
	})
	site.BaseURL = strings.Replace(site.BaseURL, "localhost", "127.0.0.1", 1)
	cookie, named := signInAsAdmin(site).Header.Get("Set-Cookie"), site.SendRequest(http.MethodGet, "/", "", "Host", "ward.example")
	if !strings.HasPrefix(site.BaseURL, "http://") || !strings.Contains(cookie, "; Secure") || named.Status != http.StatusOK {
		t.Errorf("%s set %s, and gave the proxy's name %d", site.BaseURL, cookie, named.Status)
	}
}
