package certs

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// JoinSite requests these URL paths on a hub's HTTPS port.
const (
	// CABundleURLPath is the URL path at which a GET request returns the site's ca.crt.
	CABundleURLPath = "/ca.crt"
	// JoinURLPath is the URL path to which a joining host POSTs a certificate request, with a
	// "host" parameter for each hostname and the join token as the bearer token. The response is a
	// PEM certificate chain.
	JoinURLPath = "/join"
)

const (
	// DefaultJoinTokenLifetime is how long a join token is valid unless an admin specifies
	// otherwise.
	DefaultJoinTokenLifetime = time.Hour
	maxJoinTokenLifetime     = 7 * oneDay
	maxUnusedJoinTokens      = 1000
	joinTimeout              = time.Minute
)

// JoinToken is a single-use credential that an additional server host exchanges for its first
// server certificate.
type JoinToken struct {
	// Token has the form SECRET.FINGERPRINT, where FINGERPRINT is the SHA-256 hash of the CA
	// certificate that issues the hubs' server certificates.
	Token     string      `json:"token"`
	ExpiresAt vitals.Time `json:"expires"`
}

type joinTokenSet struct {
	ExpiryByTokenHash map[string]vitals.Time `json:"expires"` // expiry time, keyed by the token's SHA-256 hash
}

var joinTokenRecords = store.Collection[joinTokenSet]{Name: "join_tokens", GetID: func(joinTokenSet) string { return singletonRecordID }}

// NewJoinToken returns a single-use token that expires after lifetime.
func (p *PKI) NewJoinToken(ctx context.Context, lifetime time.Duration) (JoinToken, error) {
	if lifetime <= 0 || lifetime > maxJoinTokenLifetime {
		return JoinToken{}, apperr.Invalid.New("join_token_lifetime", "a join token lasts for up to 7 days")
	}
	t := JoinToken{Token: rand.Text() + "." + ComputeSHA256Hex(p.TrustList().ServerCertAuthority().Chain[0].Raw), ExpiresAt: vitals.Now().Add(lifetime)}
	err := p.updateJoinTokens(ctx, func(unusedTokens map[string]vitals.Time) error {
		if len(unusedTokens) >= maxUnusedJoinTokens {
			return apperr.Conflict.New("too_many_join_tokens", "{max} join tokens are unused; wait for some to expire", maxUnusedJoinTokens)
		}
		unusedTokens[ComputeSHA256Hex([]byte(t.Token))] = t.ExpiresAt
		return nil
	})
	if err != nil {
		return JoinToken{}, err
	}
	return t, nil
}

// RedeemJoinToken consumes token and returns a server certificate chain for hosts and the key in
// csr. If it returns an error, token remains unused.
func (p *PKI) RedeemJoinToken(ctx context.Context, token string, csr []byte, hosts []string) (Chain, error) {
	var chains []Chain
	err := p.updateJoinTokens(ctx, func(unusedTokens map[string]vitals.Time) error {
		digest := ComputeSHA256Hex([]byte(token))
		if _, ok := unusedTokens[digest]; !ok {
			return apperr.Forbidden.New("join_token_rejected", "the join token is wrong, used or expired; make a new one")
		}
		delete(unusedTokens, digest)
		key, err := ParseCSR(csr)
		if err != nil {
			return err
		}
		hosts, err := normalizeHostnames(hosts)
		if err != nil {
			return err
		}
		chains, err = p.issueCertificateChains(ctx, p.TrustList().ServerCertAuthority(), newServerLeafRequest(key, hosts))
		return err
	})
	if err != nil {
		return nil, err
	}
	return chains[0], nil
}

// updateJoinTokens calls edit, in a transaction, with the expiry time of each unused and unexpired
// join token by token hash, and stores the edited map.
func (p *PKI) updateJoinTokens(ctx context.Context, edit func(unusedTokens map[string]vitals.Time) error) error {
	_, err := joinTokenRecords.Upsert(ctx, p.db, singletonRecordID, func(tokens *joinTokenSet) error {
		if tokens.ExpiryByTokenHash == nil {
			tokens.ExpiryByTokenHash = map[string]vitals.Time{}
		}
		maps.DeleteFunc(tokens.ExpiryByTokenHash, func(_ string, expires vitals.Time) bool { return expires <= vitals.Now() })
		return edit(tokens.ExpiryByTokenHash)
	})
	return err
}

// JoinSite sets up directory as the data directory of an additional host. It generates a key, and
// fetches ca.crt and a server certificate from hubAddress, a hub's HTTPS port. extraHostnames are
// saved, and included in every renewal of the certificate.
func JoinSite(ctx context.Context, directory, hubAddress, token string, extraHostnames []string) error {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	base, err := url.Parse("https://" + strings.TrimPrefix(hubAddress, "https://"))
	if err != nil || base.Port() == "" {
		return apperr.Invalid.New("invalid_hub_address", "give the hub's HTTPS address with its port, such as hub.example.org:8443")
	}
	d := dataDir(filepath.Clean(directory))
	hosts, err := d.listHostnames(extraHostnames)
	if err != nil {
		return err
	}
	return d.withLock(ctx, func() error {
		if bundle, err := d.readCABundle(); err != nil {
			return err
		} else if bundle != nil {
			return apperr.Conflict.New("directory_already_joined", "{directory} already belongs to a site; join with a new directory", d)
		}
		bundle, server, err := fetchBundleAndServerCert(ctx, base, strings.TrimSpace(token), hosts)
		if err != nil {
			return err
		}
		if err := errors.Join(d.writeFile(serverKeyPairFile, server), d.writeFile(extraHostnamesFile, []byte(strings.Join(extraHostnames, "\n")))); err != nil {
			return err
		}
		return d.writeFile(CABundleFileName, bundle.PEM())
	})
}

// fetchBundleAndServerCert fetches the CA bundle from the hub at hubURL, generates a server key,
// and requests a certificate for hosts. token is sent only after the server is verified against the
// CA fingerprint in token.
func fetchBundleAndServerCert(ctx context.Context, hubURL *url.URL, token string, hosts []string) (bundle Chain, serverKeyPairPEM []byte, err error) {
	_, pin, _ := strings.Cut(token, ".")
	if len(pin) != len(ComputeSHA256Hex(nil)) {
		return nil, nil, apperr.Invalid.New("join_token_malformed", "that is not a whole join token; copy it again")
	}
	bundleURL := hubURL.JoinPath(CABundleURLPath)
	offered, err := fetchChain(ctx, &tls.Config{InsecureSkipVerify: true}, http.MethodGet, bundleURL, "", nil)
	if err != nil {
		return nil, nil, err
	}
	pinned := slices.DeleteFunc(offered, func(c *x509.Certificate) bool { return ComputeSHA256Hex(c.Raw) != pin })
	if len(pinned) == 0 {
		return nil, nil, apperr.Invalid.New("hub_of_other_site", "{host} is not a hub of the site that made this token", hubURL.Host)
	}
	verified := &tls.Config{RootCAs: pinned.ToCertPool()}
	if bundle, err = fetchChain(ctx, verified, http.MethodGet, bundleURL, "", nil); err != nil {
		return nil, nil, err
	}

	key, csr, err := GenerateKeyAndCSR("")
	if err != nil {
		return nil, nil, err
	}
	joinURL := hubURL.JoinPath(JoinURLPath)
	joinURL.RawQuery = url.Values{"host": hosts}.Encode()
	chain, err := fetchChain(ctx, verified, http.MethodPost, joinURL, token, csr)
	return bundle, append(key, chain.PEM()...), err
}

// fetchChain sends an HTTPS request, without following redirects, and returns the certificates in
// the response.
func fetchChain(ctx context.Context, config *tls.Config, method string, u *url.URL, token string, body []byte) (Chain, error) {
	request, err := http.NewRequestWithContext(ctx, method, u.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("reach the hub at %s: %w; give a hub's --https port (8443 by default), by a name in its certificate", u.Host, err)
	}
	defer response.Body.Close()
	responseBody, err := io.ReadAll(io.LimitReader(response.Body, MaxPEMBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read the hub's answer: %w", err)
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d: %.200q", u.Host, response.StatusCode, bytes.TrimSpace(responseBody))
	}
	return ParseChain(responseBody)
}
