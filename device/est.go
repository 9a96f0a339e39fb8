package device

import (
	"bytes"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/smallstep/pkcs7"
)

const (
	estRequestTimeout   = time.Minute
	maxESTResponseBytes = 1 << 20
)

// estClient calls a hub's EST enrolment service (RFC 7030).
type estClient struct {
	addr      string
	tlsConfig *tls.Config
}

// fetchCAs fetches the hub's CA certificates. It returns an error if they do not verify the hub's
// own TLS certificate, since a device that trusted only those CAs could not connect.
func (s estClient) fetchCAs(ctx context.Context) ([]*x509.Certificate, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.formatURL("cacerts"), nil)
	if err != nil {
		return nil, err
	}
	authorities, hubChain, err := s.sendRequest(request)
	if err != nil {
		return nil, fmt.Errorf("fetch the CAs: %w", err)
	}
	if _, err := hubChain[0].Verify(x509.VerifyOptions{Roots: newCertPool(authorities), Intermediates: newCertPool(hubChain[1:])}); err != nil {
		return nil, fmt.Errorf("the hub's CAs do not vouch for the hub: %w", err)
	}
	return authorities, nil
}

// requestCertificate returns a PEM certificate for device id and key. It enrols with token or, if
// token is "", renews the client certificate in s.tlsConfig.
func (s estClient) requestCertificate(ctx context.Context, id, token string, key crypto.Signer) ([]byte, error) {
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: id}}, key)
	if err != nil {
		return nil, err
	}
	operation := "simpleenroll"
	if token == "" {
		operation = "simplereenroll"
	}
	body := bytes.NewReader(base64.StdEncoding.AppendEncode(nil, csr))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.formatURL(operation), body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/pkcs10")
	if token != "" {
		request.SetBasicAuth(id, token)
	}
	issued, _, err := s.sendRequest(request)
	if err != nil {
		return nil, err
	}
	return encodeCertificatesPEM(issued), nil
}

func (s estClient) formatURL(operation string) string {
	return "https://" + s.addr + "/.well-known/est/" + operation
}

// sendRequest sends an EST request. responseCerts are the certificates in the response body, and
// hubChain is the chain that the hub presented in the TLS handshake.
func (s estClient) sendRequest(request *http.Request) (responseCerts, hubChain []*x509.Certificate, err error) {
	client := http.Client{
		Transport:     &http.Transport{TLSClientConfig: s.tlsConfig, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       estRequestTimeout,
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxESTResponseBytes))
	if err != nil {
		return nil, nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, nil, fmt.Errorf("the hub answered %s: %.300s", response.Status, bytes.TrimSpace(body))
	}
	responseCerts, err = parseCertsOnlyCMS(body)
	return responseCerts, response.TLS.PeerCertificates, err
}

// parseCertsOnlyCMS decodes a base64 certs-only CMS message (RFC 7030, section 4.1.3).
func parseCertsOnlyCMS(body []byte) ([]*x509.Certificate, error) {
	der, err := base64.StdEncoding.AppendDecode(nil, body)
	if err != nil {
		return nil, fmt.Errorf("the answer is not base64: %w", err)
	}
	cms, err := pkcs7.Parse(der)
	if err != nil {
		return nil, fmt.Errorf("the answer is not CMS: %w", err)
	}
	if len(cms.Certificates) == 0 {
		return nil, errors.New("the answer holds no certificate")
	}
	return cms.Certificates, nil
}

func encodeCertificatesPEM(certificates []*x509.Certificate) (text []byte) {
	for _, c := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return text
}

func newCertPool(certificates []*x509.Certificate) *x509.CertPool {
	p := x509.NewCertPool()
	for _, c := range certificates {
		p.AddCert(c)
	}
	return p
}
