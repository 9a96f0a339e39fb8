package certs

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/rpc"
)

const (
	// DefaultDeviceCertLifetime is the default maximum lifetime of a device's certificate.
	DefaultDeviceCertLifetime = 2 * 365 * oneDay

	// lifetimeJitterFraction is the largest fraction by which a device certificate's lifetime is
	// randomly shortened, so that certificates issued together do not all expire at once.
	lifetimeJitterFraction = 0.05

	remoteSigningTimeout         = 30 * time.Second
	maxConcurrentSigningRequests = 4
)

// signingRequest asks the host with a CA's key to sign leaf certificates or a CRL. The request
// carries certificate fields rather than a digest to sign, so that no caller can obtain a signed CA
// certificate.
type signingRequest struct {
	FormatVersion int               `json:"format"`
	LeafRequests  []leafCertRequest `json:"leaves,omitempty"`
	CRL           *crlRequest       `json:"crl,omitempty"`
}

// leafCertRequest describes a certificate to sign: a server certificate if ServerHostnames is set,
// and otherwise a client certificate.
type leafCertRequest struct {
	CommonName      string        `json:"name"`
	ServerHostnames []string      `json:"hosts,omitempty"`
	PublicKey       PublicKey     `json:"key"`
	Lifetime        time.Duration `json:"lifetime_ns"`
}

type crlRequest struct {
	Revoked []CRLEntry `json:"revoked"`
}

type signingResponse struct {
	SignedDER [][]byte `json:"signed,omitempty"` // one DER certificate for each leaf, or the DER CRL
}

// CRLEntry is one revoked certificate in a CRL.
type CRLEntry struct {
	SerialHex string    `json:"serial"` // hexadecimal
	RevokedAt time.Time `json:"at"`
}

// ClientCertRequest is the name and public key of a device that needs a certificate.
type ClientCertRequest struct {
	CommonName string
	PublicKey  PublicKey
}

// IssueClientCerts returns one certificate chain for each of clients, and the id of the signing CA.
// Each leaf certificate has clientAuth as its only extended key usage.
func (p *PKI) IssueClientCerts(ctx context.Context, clients ...ClientCertRequest) (chains []Chain, issuerID string, err error) {
	a := p.TrustList().IssuingAuthority()
	lifetime := min(p.deviceCertLifetime, time.Until(a.Chain.ExpiresAt()))
	leaves := make([]leafCertRequest, len(clients))
	for i, c := range clients {
		cut := time.Duration(rand.Float64() * lifetimeJitterFraction * float64(lifetime))
		leaves[i] = leafCertRequest{CommonName: c.CommonName, PublicKey: c.PublicKey, Lifetime: lifetime - cut}
	}
	chains, err = p.issueCertificateChains(ctx, a, leaves...)
	return chains, a.ID, err
}

// CreateCRL returns a DER revocation list of revoked, signed by the CA authorityID, which must be
// one of the site's own CAs.
func (p *PKI) CreateCRL(ctx context.Context, authorityID string, revoked []CRLEntry) ([]byte, error) {
	a, ok := p.TrustList().FindAuthority(authorityID)
	if !ok || !a.IsSiteOwned() {
		return nil, apperr.NotFound.New("signing_ca_not_found", "this site signs with no CA {authority:q}", authorityID)
	}
	signed, err := p.signWithAuthority(ctx, a, signingRequest{CRL: &crlRequest{Revoked: revoked}})
	if err != nil {
		return nil, err
	}
	return signed[0], nil
}

func (p *PKI) issueCertificateChains(ctx context.Context, a Authority, leaves ...leafCertRequest) ([]Chain, error) {
	if len(leaves) == 0 {
		return nil, nil
	}
	signed, err := p.signWithAuthority(ctx, a, signingRequest{LeafRequests: leaves})
	if err != nil {
		return nil, err
	}
	chains := make([]Chain, len(signed))
	for i, der := range signed {
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, fmt.Errorf("read a new certificate: %w", err)
		}
		chains[i] = a.buildChain(cert)
	}
	return chains, nil
}

// signWithAuthority signs request with the key of the CA a: locally if the data directory holds the
// key, and otherwise by RPC to another host. The key file is looked up on each call, since another
// process that shares the directory may have added it.
func (p *PKI) signWithAuthority(ctx context.Context, a Authority, request signingRequest) ([][]byte, error) {
	var response signingResponse
	key, err := p.dir.readCAKey(a.ID)
	switch {
	case err == nil:
		response, err = key.signLeavesOrCRL(request)
	case errors.Is(err, fs.ErrNotExist):
		response, err = p.signRemotely(ctx, a.ID, request)
	default:
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("sign with CA %s: %w", a.ID, err)
	}
	return response.SignedDER, nil
}

// newSigningRPCMethod returns the RPC method that signs with the key of the CA authorityID. Each CA
// has a separate method, since CA keys may be on different hosts.
func newSigningRPCMethod(authorityID string) rpc.Method[signingRequest, signingResponse] {
	return rpc.Method[signingRequest, signingResponse]{Name: "sign." + authorityID, Timeout: remoteSigningTimeout}
}

func (p *PKI) signRemotely(ctx context.Context, authorityID string, request signingRequest) (signingResponse, error) {
	request.FormatVersion = pkiFormatVersion
	response, err := newSigningRPCMethod(authorityID).Call(ctx, p.rpcTransport, request)
	switch _, isRemote := errors.AsType[rpc.RemoteError](err); {
	case isRemote:
		err = fmt.Errorf("the key holder refused: %w", err)
	case err != nil:
		err = fmt.Errorf("call a process whose data directory holds the key: %w", err)
	case len(response.SignedDER) != max(len(request.LeafRequests), 1):
		err = errors.New("the key holder refused, and gave no reason that this version can read; upgrade it")
	}
	return response, err
}

// serveSigningRequests answers, using key, the signing RPCs from hosts that do not hold that CA
// key. It returns when ctx ends.
func (p *PKI) serveSigningRequests(ctx context.Context, key *caKey) {
	config := rpc.ServerConfig{Transport: p.rpcTransport, Log: p.log, Concurrency: maxConcurrentSigningRequests}
	newSigningRPCMethod(key.getAuthorityID()).Serve(ctx, config, func(_ context.Context, request signingRequest) (signingResponse, error) {
		if request.FormatVersion != pkiFormatVersion {
			return signingResponse{}, fmt.Errorf("it reads format %d, not %d; upgrade it", pkiFormatVersion, request.FormatVersion)
		}
		return key.signLeavesOrCRL(request)
	})
}
