package acceptance

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// createSelfSignedCertificate creates a self-signed certificate for 127.0.0.1. It returns the
// certificate, and the path of a PEM file that holds it and its key.
func createSelfSignedCertificate(t *testing.T, name string) (tls.Certificate, string) {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der, _ := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, _ := x509.MarshalPKCS8PrivateKey(key)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	file := filepath.Join(t.TempDir(), name+".pem")
	pair, err := tls.X509KeyPair(text, text)
	if err != nil || os.WriteFile(file, text, 0o600) != nil {
		t.Fatalf("cannot make a certificate: %v", err)
	}
	return pair, file
}

func TestMLLP_AcceptsOnlyAllowedAddressesAndCertificates(t *testing.T) {
	t.Parallel()
	admit := formatADT("A04", time.Now(), formatPatientSegments("1", ""))

	t.Run("by address", func(t *testing.T) {
		s := startHL7Fixture(t, sitetest.BackEnds{}, app.HL7Options{MLLPAllow: []string{"127.0.0.2"}})
		if _, err := s.SendAndReadAck(admit); err == nil || len(sitetest.ListAll[any](s.Site, "/hl7/messages")) > 0 {
			t.Error("an address that is not listed was served")
		}
	})

	t.Run("by certificate, both ways", func(t *testing.T) {
		server, serverFile := createSelfSignedCertificate(t, "wardwire")
		gateway, gatewayFile := createSelfSignedCertificate(t, "gateway")
		untrusted, _ := createSelfSignedCertificate(t, "gateway")
		s := startHL7Fixture(t, sitetest.BackEnds{}, app.HL7Options{MLLPCert: serverFile, MLLPKey: serverFile, MLLPCA: gatewayFile, MLLPAllow: []string{"127.0.0.0/8"}})
		roots := x509.NewCertPool()
		roots.AddCert(server.Leaf)
		dial := func(clientCertificates ...tls.Certificate) *sitetest.HL7Sender {
			return sitetest.NewHL7Sender(t, tls.Client(sitetest.DialHL7Sender(t, s.mllpAddr), &tls.Config{RootCAs: roots, ServerName: "127.0.0.1", Certificates: clientCertificates}))
		}
		for _, feed := range []*sitetest.HL7Sender{s.HL7Sender, dial(), dial(untrusted)} {
			if _, err := feed.SendAndReadAck(admit); err == nil {
				t.Error("a sender with no trusted certificate was served")
			}
		}
		// The sender named by the client certificate takes precedence over the sending application
		// in MSH-3, so the gateway cannot send as the device "other".
		s.addDevicesBehindGateway("", "gateway", "other")
		testenv.WaitUntil(t, "the gateway to be held to its own devices", func() bool {
			dial(gateway).SendAndRequireAccepted(formatORU("other", "other", time.Now(), "147842|60|/min"))
			parked := sitetest.ListAll[hl7log.Summary](s.Site, "/hl7/messages?state=parked")
			return len(parked) > 0 && strings.Contains(parked[0].StateReason, `"gateway" may not speak`)
		})

		// To test the outbound direction over TLS, a second site sends its results feed to the
		// first site's MLLP port.
		s.addDevicesBehindGateway("gateway", "m1")
		sender := startHL7Fixture(t, sitetest.BackEnds{}, app.HL7Options{
			Results: s.mllpAddr, ResultsEvery: time.Second, ResultsCA: serverFile, MLLPCert: gatewayFile, MLLPKey: gatewayFile,
		})
		device, now := sender.AddDevice("m1"), time.Now()
		sender.LinkDevice(sender.AdmitPatient("icu", "1", "Ann"), "m1", now)
		device.Publish(sitetest.FormatHeartRatePayload(now, 77))
		s.expectReadings("m1", now.UTC().Truncate(time.Millisecond).Format(time.RFC3339Nano)+" {heart_rate:77}[]")
	})
}

func TestServe_RejectsUnsafeHL7Flags(t *testing.T) {
	t.Parallel()
	for expected, options := range map[string]app.HL7Options{
		"--mllp-client-ca or --mllp-allow": {MLLP: ":0"},
		"whole internet":                   {MLLP: "127.0.0.1:0", MLLPAllow: []string{"0.0.0.0/0"}},
		"needs --mllp-cert":                {MLLP: "127.0.0.1:0", MLLPCA: "ca.pem"},
		"--hl7-zone":                       {HL7Zone: "Nowhere"},
		"--results-unencrypted":            {Results: "ehr.invalid:2576"},
		"--results-every":                  {Results: "127.0.0.1:1", ResultsEvery: time.Millisecond},
	} {
		err := app.Run(t.Context(), app.Config{
			Options: app.Options{HTTP: "127.0.0.1:0", Roles: []string{"hl7"}, HL7Options: options}, DataDirectory: t.TempDir(), Log: testenv.NewLogger(t),
			OnStarted: func(app.StartupInfo) { panic("the server started without " + expected) },
		})
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error about %s", err, expected)
		}
	}
}
