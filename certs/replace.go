package certs

import (
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
)

// maxTrustedAuthorities is the maximum number of authorities that are not retired.
const maxTrustedAuthorities = 32

// Replacement specifies the CA that ReplaceCA makes the issuing CA. If ChainPEM and PrivateKeyPEM
// are empty, a new CA is generated.
type Replacement struct {
	ChainPEM      string `json:"chain,omitempty" doc:"The hospital's intermediate, then its issuers up to the root, as PEM."`
	PrivateKeyPEM string `json:"key,omitempty" doc:"The intermediate's private key, as unencrypted PEM."`
	// IsCurrentKeyLost allows the replacement on a host that lacks the current CA's key. By default
	// the host must hold that key, because the new key is stored only on this host and must be
	// included in backups.
	IsCurrentKeyLost bool `json:"key_lost,omitempty" doc:"Go ahead although this host lacks the present CA's key."`
}

// ReplaceCA makes the CA described by r the issuing CA, and saves the CA's key in this host's data
// directory. Devices are unaffected: the old CA stays trusted, and continues to sign server
// certificates, until it is retired.
func (p *PKI) ReplaceCA(ctx context.Context, r Replacement) (Authority, error) {
	if !r.IsCurrentKeyLost && !p.dir.hasCAKey(p.TrustList().IssuingAuthority().ID) {
		return Authority{}, apperr.Conflict.New("ca_key_not_on_host", "this host does not hold the CA's key; send the request to the one that does")
	}
	key, err := p.prepareReplacementKey(r)
	if err != nil {
		return Authority{}, err
	}
	err = p.updateTrustList(ctx, func(t *TrustList) error {
		for i, old := range t.Authorities {
			// Reject a CA that reuses a site CA's key. The certificates that the two CAs issue
			// would be indistinguishable: a device would renew repeatedly, and each CA's CRL would
			// verify as the other's.
			if old.IsSiteOwned() && slices.Equal(old.Chain[0].RawSubjectPublicKeyInfo, key.chain[0].RawSubjectPublicKeyInfo) {
				return apperr.Conflict.New("ca_key_reused", "the site already signs with this key, as CA {authority}; a new intermediate needs a new key", old.ID)
			}
			if r.IsCurrentKeyLost && old.IsSiteOwned() && !p.dir.hasCAKey(old.ID) {
				t.Authorities[i].IsKeyLost = true
			}
		}
		t.setIssuingAuthority(key.chain)
		// Writing the key is idempotent, so a retried transaction is harmless.
		return p.dir.withLock(ctx, func() error { return p.dir.writeCAKey(key) })
	})
	if err != nil {
		return Authority{}, err
	}
	return newAuthority(key.chain, RoleIssuing), nil
}

func (d dataDir) hasCAKey(authorityID string) bool {
	_, err := os.Stat(d.resolvePath(formatCAKeyFileName(authorityID)))
	return err == nil
}

func (p *PKI) prepareReplacementKey(r Replacement) (*caKey, error) {
	if r.ChainPEM == "" && r.PrivateKeyPEM == "" {
		return newCAKey()
	}
	key, err := parseCAKey([]byte(r.ChainPEM), []byte(r.PrivateKeyPEM))
	if err != nil {
		return nil, err
	}
	if err := validateCAChain(key.chain); err != nil {
		return nil, err
	}
	if root := key.chain[len(key.chain)-1]; !slices.Equal(root.RawIssuer, root.RawSubject) {
		return nil, apperr.Invalid.New("chain_root_missing", "the chain must end with its root; add the certificate of {issuer:q}", root.Issuer)
	}
	if _, err := key.signCRL(nil); err != nil {
		return nil, apperr.Invalid.New("ca_cannot_sign_crl", "this CA cannot sign a CRL: {reason}", err)
	}
	for _, hosts := range [][]string{nil, p.serverCertHostnames} {
		if err := key.issueAndVerifyTestCertificate(hosts); err != nil {
			return nil, apperr.Invalid.New("ca_cannot_issue", "this CA cannot issue the client and server certificates that the site needs: {reason}", err)
		}
	}
	return key, nil
}

// issueAndVerifyTestCertificate signs a certificate for hosts and verifies it as a TLS peer would,
// so that a CA whose name, usage or path length constraints are unsuitable is rejected before any
// device depends on it.
func (k *caKey) issueAndVerifyTestCertificate(hosts []string) error {
	der, err := k.signLeafCertificate(leafCertRequest{CommonName: "rehearsal", ServerHostnames: hosts, PublicKey: k.chain[0].RawSubjectPublicKeyInfo, Lifetime: time.Minute})
	if err != nil {
		return err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return err
	}
	last := len(k.chain) - 1
	_, err = cert.Verify(x509.VerifyOptions{Roots: k.chain[last:].ToCertPool(), Intermediates: k.chain[:last].ToCertPool(), KeyUsages: cert.ExtKeyUsage})
	return err
}

func validateCAChain(chain Chain) error {
	if len(chain) > maxCertificatesPerChain {
		return apperr.Invalid.New("chain_too_long", "a chain may hold at most {max} certificates", maxCertificatesPerChain)
	}
	for i, cert := range chain {
		switch now := time.Now(); {
		case !cert.IsCA:
			return apperr.Invalid.New("certificate_not_ca", "{subject:q} is not a CA's certificate", cert.Subject)
		case now.Before(cert.NotBefore) || now.After(cert.NotAfter):
			return apperr.Invalid.New("certificate_not_current", "{subject:q} is expired or not yet valid", cert.Subject)
		case i > 0 && chain[i-1].CheckSignatureFrom(cert) != nil:
			return apperr.Invalid.New("chain_out_of_order", "{subject:q} was not signed by {issuer:q}; follow each certificate with its issuer's", chain[i-1].Subject, cert.Subject)
		}
	}
	return nil
}

// TrustExternalCA adds the first certificate in certificatePEM to the trust list as an external CA.
// A certificate from that CA authenticates a device only after it is also registered to the device.
func (p *PKI) TrustExternalCA(ctx context.Context, certificatePEM []byte) (Authority, error) {
	chain, err := ParseChain(certificatePEM)
	if err != nil {
		return Authority{}, err
	}
	if err := validateCAChain(chain); err != nil {
		return Authority{}, err
	}
	a := newAuthority(chain, RoleExternal)
	err = p.updateTrustList(ctx, func(t *TrustList) error {
		if _, ok := t.FindAuthority(a.ID); ok {
			return apperr.Conflict.New("ca_already_trusted", "CA {authority} is trusted already", a.ID)
		}
		t.putAuthority(a)
		return nil
	})
	if err != nil {
		return Authority{}, err
	}
	return a, nil
}

// RetireCA marks the CA authorityID as no longer trusted. It does not check whether devices still
// depend on the CA; Fleet.RetireCA makes that check.
func (p *PKI) RetireCA(ctx context.Context, authorityID string) error {
	return p.updateTrustList(ctx, func(t *TrustList) error {
		switch i := slices.IndexFunc(t.Authorities, func(a Authority) bool { return a.ID == authorityID }); {
		case i < 0:
			return apperr.NotFound.New("ca_not_found", "there is no CA {authority:.80q}", authorityID)
		case t.Authorities[i].Role == RoleIssuing:
			return apperr.Conflict.New("ca_is_issuer", "CA {authority} is the one that issues certificates; replace it first", authorityID)
		default:
			t.Authorities[i].Role = RoleRetired
			return nil
		}
	})
}

// updateTrustList applies edit to the stored TrustList in a transaction, and returns once this
// process's cache reflects the change.
func (p *PKI) updateTrustList(ctx context.Context, edit func(*TrustList) error) error {
	err := store.RunTransaction(ctx, p.db, func(tx *store.Tx) error {
		t, err := trustListRecords.Get(ctx, tx, singletonRecordID)
		if err != nil {
			return err
		}
		if err := edit(&t); err != nil {
			return err
		}
		if inUse := slices.DeleteFunc(slices.Clone(t.Authorities), func(a Authority) bool { return a.Role == RoleRetired }); len(inUse) > maxTrustedAuthorities {
			return apperr.Conflict.New("too_many_cas", "a site may trust {max} CAs at once; retire one", maxTrustedAuthorities)
		}
		trustListRecords.Put(tx, t)
		return nil
	})
	if err != nil {
		return err
	}
	if err := p.cache.Sync(ctx); err != nil {
		return fmt.Errorf("the change is recorded, but this process could not %w", err)
	}
	return nil
}
