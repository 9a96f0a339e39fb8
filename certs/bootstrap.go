package certs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
)

// initializeTrustList returns the site's list of trusted CAs, first storing the data directory's CA
// if the store has none. The caller must hold the directory's lock.
//
// A new key is written to disk before it is recorded in the store, and ca.crt is written last, so
// that the next start can complete a first start that crashed at any step.
func (p *PKI) initializeTrustList(ctx context.Context) (TrustList, error) {
	bundle, err := p.dir.readCABundle()
	if err != nil {
		return TrustList{}, err
	}
	keys, err := p.dir.readCAKeys()
	if err != nil {
		return TrustList{}, err
	}
	trust, err := p.loadOrStoreTrustList(ctx, buildTrustListFromFiles(bundle, keys))
	if err != nil {
		return TrustList{}, err
	}
	if len(trust.Authorities) == 0 {
		if bundle != nil {
			return TrustList{}, fmt.Errorf("%s belongs to a site whose CA key it does not hold, and this store has no CA: check --mongo, or start the host that holds the key first", p.dir)
		}
		return p.createFirstCA(ctx)
	}

	known := slices.Clone(bundle)
	for _, key := range keys {
		known = append(known, key.chain[0])
	}
	for _, a := range trust.Authorities {
		if a.Role != RoleExternal && slices.ContainsFunc(known, a.Chain[0].Equal) {
			return trust, nil
		}
	}
	if bundle == nil {
		return TrustList{}, p.newJoinRequiredError()
	}
	return TrustList{}, fmt.Errorf("the CA in %s is not this store's: check --data and --mongo, or run `wardwire join` with a new directory", p.dir)
}

func (p *PKI) newJoinRequiredError() error {
	return fmt.Errorf("this store already has a CA, and %s does not: run `wardwire join` to set this host up", p.dir)
}

// createFirstCA generates and stores the site's first CA. It returns an error if another host
// concurrently stores a CA first.
func (p *PKI) createFirstCA(ctx context.Context) (TrustList, error) {
	key, err := newCAKey()
	if err != nil {
		return TrustList{}, err
	}
	if err := p.dir.writeCAKey(key); err != nil {
		return TrustList{}, fmt.Errorf("save the CA's key: %w", err)
	}
	trust, err := p.loadOrStoreTrustList(ctx, buildTrustListFromFiles(nil, []*caKey{key}))
	if err != nil {
		return TrustList{}, err
	}
	if _, won := trust.FindAuthority(key.getAuthorityID()); !won {
		return TrustList{}, errors.Join(p.newJoinRequiredError(), os.Remove(p.dir.resolvePath(formatCAKeyFileName(key.getAuthorityID()))))
	}
	p.log.Info("made a certificate authority", "id", key.getAuthorityID(), "certificate", p.dir.resolvePath(CABundleFileName))
	return trust, nil
}

// buildTrustListFromFiles builds a TrustList from a data directory's CA bundle and CA keys. A
// non-nil bundle determines the order of the CAs, and a key that is absent from bundle is omitted
// as retired.
func buildTrustListFromFiles(bundle Chain, keys []*caKey) (t TrustList) {
	if bundle == nil && len(keys) > 0 {
		bundle = keys[len(keys)-1].chain
	}
	for _, cert := range bundle {
		if i := slices.IndexFunc(keys, func(key *caKey) bool { return key.chain[0].Equal(cert) }); i >= 0 {
			t.setIssuingAuthority(keys[i].chain)
		}
	}
	return t
}

// setIssuingAuthority makes chain the issuing authority, and marks the previous one RoleReplaced.
func (t *TrustList) setIssuingAuthority(chain Chain) {
	for i, a := range t.Authorities {
		if a.Role == RoleIssuing {
			t.Authorities[i].Role = RoleReplaced
		}
	}
	t.putAuthority(newAuthority(chain, RoleIssuing))
}

// putAuthority adds a as the newest authority, replacing any with the same ID.
func (t *TrustList) putAuthority(a Authority) {
	t.Authorities = append(slices.DeleteFunc(t.Authorities, func(old Authority) bool { return old.ID == a.ID }), a)
}

// loadOrStoreTrustList returns the TrustList in the store. If the store has none, the result is
// proposed, which is also stored unless it has no authorities.
func (p *PKI) loadOrStoreTrustList(ctx context.Context, proposed TrustList) (trust TrustList, err error) {
	err = retry.Do(ctx, p.log, "read the site's CA from the store", func() error {
		return store.RunTransaction(ctx, p.db, func(tx *store.Tx) (err error) {
			if trust, err = trustListRecords.Get(ctx, tx, singletonRecordID); !errors.Is(err, store.ErrNotFound) {
				return err
			}
			trust = proposed
			if len(trust.Authorities) > 0 {
				trustListRecords.Put(tx, trust)
			}
			return nil
		})
	})
	return trust, err
}

// HasStoredTrustList reports whether db holds the site's TrustList. The list is stored before
// CABundleFileName is written to any data directory.
func HasStoredTrustList(ctx context.Context, db store.RecordGetter) (bool, error) {
	records, err := db.Get(ctx, trustListRecords.Name, singletonRecordID)
	return len(records) > 0, err
}
