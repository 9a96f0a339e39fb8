package certs_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/certs/certstest"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func newCSR(key crypto.Signer) []byte {
	return must.Get(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key))
}

func TestParseCSR_AcceptsCommonEncodings(t *testing.T) {
	key, csr, err := certs.GenerateKeyAndCSR("bed-1")
	must.PanicOnError(err)
	block, _ := pem.Decode(csr)
	expected := must.Get(x509.ParseCertificateRequest(block.Bytes)).RawSubjectPublicKeyInfo
	for name, text := range map[string]string{
		"PEM":               string(csr),
		"DER":               string(block.Bytes),
		"by Notepad":        "\uFEFF" + strings.ReplaceAll(string(csr), "\n", "\r\n"),
		"by certreq":        strings.ReplaceAll(string(csr), "CERTIFICATE", "NEW CERTIFICATE"),
		"after other parts": "Certificate Request:\n" + string(key) + strings.TrimSpace(string(csr)),
	} {
		if got, err := certs.ParseCSR([]byte(text)); err != nil || !bytes.Equal(got, expected) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestParseCSR_RejectsWeakForgedAndDamagedRequests(t *testing.T) {
	_, csr, err := certs.GenerateKeyAndCSR("bed-1")
	must.PanicOnError(err)
	forged := newCSR(must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)))
	forged[len(forged)-1]++
	for name, request := range map[string][]byte{
		"empty":     nil,
		"cut short": csr[:len(csr)/2],
		"too large": append(csr, make([]byte, certs.MaxPEMBytes)...),
		"forged":    forged,
		"RSA 1024":  newCSR(must.Get(rsa.GenerateKey(rand.Reader, 1024))),
		"P-224":     newCSR(must.Get(ecdsa.GenerateKey(elliptic.P224(), rand.Reader))),
		"Ed25519":   newCSR(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))),
	} {
		if _, err := certs.ParseCSR(request); !apperr.Invalid.Is(err) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestParseChain_RejectsDamagedBlock(t *testing.T) {
	text := certstest.NewHospitalCA(t).Chain.PEM()
	text[100] = '!'
	_, err := certs.ParseChain(text)
	must.ErrorContains(t, err, "damaged")
}

func TestEncodePKCS12_IsReadableByOpenSSL(t *testing.T) {
	openssl := testenv.FindProgram(t, "openssl")
	pki := must.Get(certs.Open(t.Context(), certstest.NewStandaloneConfig(t, storetest.OpenSQLite(t))))
	key, csr, err := certs.GenerateKeyAndCSR("bed-1")
	must.PanicOnError(err)
	chain := mustIssueClientCerts(t, pki, certs.ClientCertRequest{CommonName: "bed-1", PublicKey: must.Get(certs.ParseCSR(csr))})[0].PEM()
	bundle := pki.TrustList().CABundle().PEM()
	_, err = certs.EncodePKCS12(key, chain, bundle, "")
	must.ErrorContains(t, err, "needs a password")

	file := filepath.Join(t.TempDir(), "bed-1.p12")
	must.PanicOnError(os.WriteFile(file, must.Get(certs.EncodePKCS12(key, chain, bundle, "open sesame")), 0o600))
	out, err := exec.Command(openssl, "pkcs12", "-in", file, "-passin", "pass:open sesame", "-nodes").Output()
	if err != nil || !bytes.Contains(out, chain) || !bytes.Contains(out, bundle) || !bytes.Contains(out, []byte("PRIVATE KEY")) {
		t.Errorf("%v\n%s", err, out)
	}
}

func FuzzPEM_ParsesOrReturnsInvalidError(f *testing.F) {
	_, csr, err := certs.GenerateKeyAndCSR("bed-1")
	must.PanicOnError(err)
	f.Add(csr)
	f.Add(certstest.NewHospitalCA(f).Chain.PEM())
	f.Fuzz(func(t *testing.T, text []byte) {
		if _, err := certs.ParseCSR(text); err != nil && !apperr.Invalid.Is(err) {
			t.Errorf("not an apperr.Invalid error: %v", err)
		}
		if chain, err := certs.ParseChain(text); err == nil && !must.Get(certs.ParseChain(chain.PEM()))[0].Equal(chain[0]) {
			t.Error("a chain did not survive being written and read")
		}
	})
}
