package api

import (
	"context"
	"net/http"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/vitals"
)

func (s *Server) addCertificateAuthorityRoutes() {
	const read, admin = access.PermissionReadDevices, access.PermissionAdministerSite
	addJSONRoute(s, route{operationID: "get-ca", methodAndPath: "GET /ca", requiredPermission: read, skipAudit: true,
		summary: "Show the certificates by which devices know the hub"}, s.getCABundle)
	addJSONRoute(s, route{operationID: "list-authorities", methodAndPath: "GET /authorities", requiredPermission: read, skipAudit: true,
		summary: "List the certificate authorities that the site knows"}, s.listCertificateAuthorities)
	addJSONRoute(s, route{operationID: "admit-authority", methodAndPath: "POST /authorities", requiredPermission: admin, successStatus: http.StatusCreated,
		summary: "Admit someone else's CA, so that its certificates can be registered to devices"}, s.trustExternalCA)
	addJSONRoute(s, route{operationID: "replace-ca", methodAndPath: "POST /ca/replace", requiredPermission: admin, successStatus: http.StatusCreated,
		summary: "Issue from a new CA, or the hospital's intermediate; the old one stays trusted"}, s.replaceCA)
	addJSONRoute(s, route{operationID: "list-dependants", methodAndPath: "GET /authorities/{id}/devices", requiredPermission: read, skipAudit: true,
		summary: "List the devices that retiring an authority would cut off"}, s.listDevicesDependingOnCA)
	addNoContentRoute(s, route{operationID: "retire-authority", methodAndPath: "POST /authorities/{id}/retire", requiredPermission: admin,
		summary: "End the trust in an authority"}, s.retireCertificateAuthority)
}

type caBundle struct {
	CertificatesPEM string `json:"bundle" doc:"The content of ca.crt."`
}

func (s *Server) getCABundle(context.Context, *noContent) (caBundle, error) {
	return caBundle{CertificatesPEM: string(s.PKI.TrustList().CABundle().PEM())}, nil
}

type authorityView struct {
	certs.Authority
	SubjectName string      `json:"name"`
	ExpiresAt   vitals.Time `json:"expires"`
}

func (s *Server) syncAndAuditAuthorityChange(ctx context.Context, a certs.Authority, changeErr error) (authorityView, error) {
	if s.waitForFleetSync(ctx, changeErr) != nil {
		return authorityView{}, changeErr
	}
	getRequestContext(ctx).auditEvent.TargetResource = a.ID
	return newAuthorityView(a), nil
}

func newAuthorityView(a certs.Authority) authorityView {
	return authorityView{Authority: a, SubjectName: a.Chain[0].Subject.String(), ExpiresAt: vitals.FromTime(a.Chain.ExpiresAt())}
}

func (s *Server) listCertificateAuthorities(_ context.Context, in *Paging) (listResponse[authorityView], error) {
	var all []authorityView
	for _, a := range s.PKI.TrustList().Authorities {
		all = append(all, newAuthorityView(a))
	}
	return paginateByIndex(all, *in), nil
}

func (s *Server) trustExternalCA(ctx context.Context, in *jsonBody[pemCertificate]) (authorityView, error) {
	a, err := s.PKI.TrustExternalCA(ctx, []byte(in.Body.ChainPEM))
	return s.syncAndAuditAuthorityChange(ctx, a, err)
}

func (s *Server) replaceCA(ctx context.Context, in *jsonBody[certs.Replacement]) (authorityView, error) {
	a, err := s.PKI.ReplaceCA(ctx, in.Body)
	return s.syncAndAuditAuthorityChange(ctx, a, err)
}

func (s *Server) listDevicesDependingOnCA(ctx context.Context, in *pagedIDInput) (listResponse[string], error) {
	page, err := s.Fleet.ListDevicesDependingOnCA(ctx, in.ID, in.Cursor.afterKey, in.Limit)
	return newListResponse(page, returnUnchanged), err
}

type retireAuthorityInput struct {
	AuthorityID            string `path:"id"`
	IgnoreDependentDevices bool   `query:"force" doc:"Cut off the devices that still depend on it."`
}

func (s *Server) retireCertificateAuthority(ctx context.Context, in *retireAuthorityInput) error {
	return s.waitForFleetSync(ctx, s.Fleet.RetireCA(ctx, in.AuthorityID, in.IgnoreDependentDevices))
}
