package certs

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
)

const (
	// maxCertificatesPerChain is the most certificates that a chain may hold.
	maxCertificatesPerChain = 8
	// serverCASwitchLeadTime is how long before a CA expires that servers stop using that CA. The
	// time lets each server detect the change and get a certificate from the next CA while its
	// current certificate is still valid.
	serverCASwitchLeadTime = 3 * serverCertRenewalCheckInterval
)

// AuthorityRole is the status of a CA in the site's trust list: issuing, replaced, external or
// retired.
type AuthorityRole string

// Each CA in the trust list has exactly one of these roles, which determines whether the CA signs
// certificates and whether it is trusted.
const (
	RoleIssuing  AuthorityRole = "issuing"  // signs new device certificates; a site has exactly one
	RoleReplaced AuthorityRole = "replaced" // was issuing, and is trusted until it is retired
	RoleExternal AuthorityRole = "admitted" // external; its certificates may be registered to devices
	RoleRetired  AuthorityRole = "retired"  // no longer trusted
)

// Authority is a CA in the site's trust list, with its role.
type Authority struct {
	ID    string        `json:"id"`
	Role  AuthorityRole `json:"role" enum:"issuing,replaced,admitted,retired"`
	Chain Chain         `json:"chain" doc:"Its certificate and then its issuers', as PEM."`

	IsKeyLost bool `json:"key_lost,omitempty" doc:"It was replaced without its key, which backups therefore lack."`
}

func newAuthority(chain Chain, role AuthorityRole) Authority {
	return Authority{ID: computeAuthorityID(chain[0]), Role: role, Chain: chain}
}

func computeAuthorityID(cert *x509.Certificate) string { return ComputeSHA256Hex(cert.Raw)[:16] }

// IsSiteOwned reports whether a is one of the site's own unretired CAs, which sign certificates or
// CRLs for the site.
func (a Authority) IsSiteOwned() bool { return a.Role == RoleIssuing || a.Role == RoleReplaced }

// buildChain returns leaf followed by the certificates of a, as presented in a TLS handshake. The
// root is omitted, since the peer must already have it.
func (a Authority) buildChain(leaf *x509.Certificate) Chain {
	return append(Chain{leaf}, a.Chain[:len(a.Chain)-1]...)
}

// TrustList is the site's list of certificate authorities, oldest first. The list is kept in the
// store, so that every process uses the same CAs.
type TrustList struct {
	Authorities []Authority `json:"authorities"`
}

const singletonRecordID = "site"

var trustListRecords = store.Collection[TrustList]{Name: "trust", GetID: func(TrustList) string { return singletonRecordID }}

// WatchTrustList calls onChange with the site's TrustList once the cache c has loaded the list, and
// again after each change. onChange must not block.
func WatchTrustList(c *cache.Cache, onChange func(TrustList)) {
	cache.NewTable(c, trustListRecords, cache.TableOptions[TrustList]{}).AddObserver(func(_, after *TrustList) {
		if after != nil {
			onChange(*after)
		}
	})
}

// FindAuthority returns the CA whose ID is authorityID. The second result is false if that CA is
// unknown or retired.
func (t TrustList) FindAuthority(authorityID string) (Authority, bool) {
	return t.findFirstAuthority(func(a Authority) bool { return a.ID == authorityID && a.Role != RoleRetired })
}

// IssuingAuthority returns the authority that signs new device certificates.
func (t TrustList) IssuingAuthority() Authority {
	a, _ := t.findFirstAuthority(func(a Authority) bool { return a.Role == RoleIssuing })
	return a
}

// ServerCertAuthority returns the CA that signs server certificates: the site's oldest CA that is
// not retired or about to expire, since every device is sure to trust that CA.
func (t TrustList) ServerCertAuthority() Authority {
	for _, a := range t.Authorities {
		if a.IsSiteOwned() && time.Until(a.Chain.ExpiresAt()) > serverCASwitchLeadTime {
			return a
		}
	}
	return t.IssuingAuthority()
}

func (t TrustList) findFirstAuthority(match func(Authority) bool) (Authority, bool) {
	if i := slices.IndexFunc(t.Authorities, match); i >= 0 {
		return t.Authorities[i], true
	}
	return Authority{}, false
}

// CABundle returns the contents of ca.crt: the certificates of the site's own unretired CAs. With
// them a device can verify the site's servers both before and after a replaced CA is retired.
func (t TrustList) CABundle() (bundle Chain) {
	for _, a := range t.Authorities {
		for _, cert := range a.Chain {
			if a.IsSiteOwned() && !slices.ContainsFunc(bundle, cert.Equal) {
				bundle = append(bundle, cert)
			}
		}
	}
	return bundle
}

// FindIssuer returns the trusted CA that issued chain[0], directly or through the intermediates in
// chain. The validity period and key usage of chain[0] are ignored.
func (t TrustList) FindIssuer(chain Chain) (Authority, bool) {
	leaf, now := *chain[0], time.Now()
	leaf.NotBefore = now
	leaf.NotAfter = now
	options := x509.VerifyOptions{
		Roots:         x509.NewCertPool(),
		Intermediates: chain[1:min(len(chain), maxCertificatesPerChain)].ToCertPool(),
		CurrentTime:   now,
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	}
	for _, a := range t.Authorities {
		if a.Role != RoleRetired {
			options.Roots.AddCert(a.Chain[0])
		}
	}
	paths, err := leaf.Verify(options)
	if err != nil {
		return Authority{}, false
	}
	nearest := slices.MinFunc(paths, func(a, b []*x509.Certificate) int { return len(a) - len(b) })
	return t.FindAuthority(computeAuthorityID(nearest[len(nearest)-1]))
}
