package fleet

import (
	"context"
	"iter"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// certificatePageSize is how many certificates scanNewestCertificates reads at a time.
const certificatePageSize = 1000

// ListDevicesDependingOnCA returns a page of ids of the devices that retiring the CA authorityID
// could disconnect, based on each device's newest valid certificate. A device is listed if
// authorityID issued that certificate. If authorityID signs the server certificates, devices with a
// certificate from an admitted external CA are listed too, because they may not have the new
// ca.crt. A limit of 0 means no limit.
func (f *Fleet) ListDevicesDependingOnCA(ctx context.Context, authorityID, afterDeviceID string, limit int) (page store.Page[string], err error) {
	trust := f.pki.TrustList()
	if _, ok := trust.FindAuthority(authorityID); !ok {
		return page, apperr.NotFound.New("ca_not_trusted", "the site trusts no CA {authority:.80q}", authorityID)
	}
	serving := trust.ServerCertAuthority().ID == authorityID
	for c, err := range f.scanNewestCertificates(ctx, trust, afterDeviceID) {
		switch issuer, _ := trust.FindAuthority(c.IssuerID); {
		case err != nil:
			return page, err
		case c.IssuerID != authorityID && (!serving || issuer.IsSiteOwned()):
		case limit > 0 && len(page.Items) == limit:
			page.NextCursor = page.Items[limit-1]
			return page, nil
		default:
			page.Items = append(page.Items, c.DeviceID)
		}
	}
	return page, nil
}

// scanNewestCertificates yields, in device id order, the newest valid certificate of each device
// whose id is greater than afterDeviceID.
func (f *Fleet) scanNewestCertificates(ctx context.Context, trust certs.TrustList, afterDeviceID string) iter.Seq2[Certificate, error] {
	return func(yield func(Certificate, error) bool) {
		var newest Certificate
		r, now := store.NewKeyRange("device"), vitals.Now()
		r.From = store.BuildIndexKey("device", afterDeviceID)
		r.Limit = certificatePageSize
		for more := true; more; {
			page, err := certificateRecords.Scan(ctx, f.db, r)
			if err != nil {
				yield(Certificate{}, err)
				return
			}
			for _, c := range page.Items {
				if _, trusted := trust.FindAuthority(c.IssuerID); !trusted || c.RevokedAt != 0 || c.ExpiresAt < now || c.DeviceID == afterDeviceID {
					continue
				}
				if newest.DeviceID != "" && newest.DeviceID != c.DeviceID && !yield(newest, nil) {
					return
				}
				if newest.DeviceID != c.DeviceID || c.IssuedAt > newest.IssuedAt {
					newest = c
				}
			}
			r.AfterCursor = page.NextCursor
			more = page.NextCursor != ""
		}
		if newest.DeviceID != "" {
			yield(newest, nil)
		}
	}
}

// RetireCA removes the CA authorityID from the site's trusted CAs. Unless force is true, it fails
// while any device depends on that CA.
func (f *Fleet) RetireCA(ctx context.Context, authorityID string, force bool) error {
	if !force && authorityID != f.pki.TrustList().IssuingAuthority().ID {
		dependants, err := f.ListDevicesDependingOnCA(ctx, authorityID, "", 0)
		if err != nil {
			return err
		}
		if n := len(dependants.Items); n > 0 {
			return apperr.Conflict.New("ca_in_use", "devices still depend on CA {authority} ({count}, such as {devices}); renew them, or force it and cut them off",
				authorityID, n, dependants.Items[:min(n, 5)])
		}
	}
	return f.pki.RetireCA(ctx, authorityID)
}
