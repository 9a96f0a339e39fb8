package api

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/fleet"
)

func (s *Server) addCertificateRoutes() {
	const need, created = access.PermissionManageDevices, http.StatusCreated
	addJSONRoute(s, route{operationID: "list-certificates", methodAndPath: "GET /devices/{id}/certificates", requiredPermission: access.PermissionReadDevices, skipAudit: true,
		summary: "List every certificate that a device has had"}, s.listCertificates)
	addJSONRoute(s, route{operationID: "issue-certificate", methodAndPath: "POST /devices/{id}/certificates", requiredPermission: need, successStatus: created,
		summary: "Issue a client certificate for the key in a request"}, s.issueCertificate)
	addJSONRoute(s, route{operationID: "register-certificate", methodAndPath: "POST /devices/{id}/registrations", requiredPermission: need, successStatus: created,
		summary: "Tie a certificate from an admitted CA to a device"}, s.registerCertificate)
	addJSONRoute(s, route{operationID: "make-enrolment-token", methodAndPath: "POST /devices/{id}/tokens", requiredPermission: need, successStatus: created,
		summary: "Make a one-use enrolment token, and cancel the earlier one"}, s.createEnrolmentToken)
	addJSONRoute(s, route{operationID: "revoke-device", methodAndPath: "POST /devices/{id}/revoke", requiredPermission: need,
		summary: "Revoke every certificate of a device, and shut it out of its gateway"}, s.revokeDevice)
	addJSONRoute(s, route{operationID: "revoke-certificate", methodAndPath: "POST /devices/{id}/certificates/{serial}/revoke", requiredPermission: need,
		summary: "Revoke one certificate, by serial number or fingerprint"}, s.revokeCertificate)
	addJSONRoute(s, route{operationID: "reinstate-device", methodAndPath: "POST /devices/{id}/reinstate", requiredPermission: need,
		summary: "Let a revoked device back in; its certificates stay revoked"}, s.reinstateDevice)
	addJSONRoute(s, route{operationID: "issue-certificates", methodAndPath: "POST /fleet/certificates", requiredPermission: need, bodyLimitBytes: 32 << 20,
		summary: "Issue certificates to up to 10,000 devices"}, s.issueCertificates)
	addJSONRoute(s, route{operationID: "make-enrolment-tokens", methodAndPath: "POST /fleet/tokens", requiredPermission: need,
		summary: "Make enrolment tokens for those of up to 10,000 devices that have no certificate"}, s.createEnrolmentTokens)
}

func (s *Server) listCertificates(ctx context.Context, in *pagedIDInput) (listResponse[fleet.Certificate], error) {
	certificates, err := s.Fleet.ListCertificates(ctx, in.ID)
	return paginateByIndex(certificates, in.Paging), err
}

type certificateRequest struct {
	CSR string `json:"csr" doc:"A certificate request, as PEM. Only its public key is used."`
}

// issueCertificate signs the request's CSR for a device. It does not wait for the hubs, because a
// hub syncs its cache when it receives an unknown certificate.
func (s *Server) issueCertificate(ctx context.Context, in *idBodyInput[certificateRequest]) (fleet.IssuedCertificate, error) {
	issued, err := s.Fleet.IssueCertificate(ctx, in.ID, []byte(in.Body.CSR))
	getRequestContext(ctx).auditEvent.Detail = issued.Serial
	return issued, err
}

type pemCertificate struct {
	ChainPEM string `json:"certificate" doc:"The certificate and then any intermediates, as PEM."`
}

func (s *Server) registerCertificate(ctx context.Context, in *idBodyInput[pemCertificate]) (fleet.Certificate, error) {
	c, err := s.Fleet.RegisterCertificate(ctx, in.ID, []byte(in.Body.ChainPEM))
	getRequestContext(ctx).auditEvent.Detail = c.Serial
	return c, s.waitForFleetSync(ctx, err)
}

// TokenLifetime holds the query parameter that gives an enrolment token's lifetime, in seconds.
type TokenLifetime struct {
	LifetimeSeconds int `query:"seconds" minimum:"1" maximum:"7776000" default:"86400" doc:"How long the token lasts."`
}

func (l TokenLifetime) toDuration() time.Duration {
	return time.Duration(l.LifetimeSeconds) * time.Second
}

type enrolmentTokenInput struct {
	DeviceID string `path:"id"`
	TokenLifetime
}

func (s *Server) createEnrolmentToken(ctx context.Context, in *enrolmentTokenInput) (fleet.EnrolmentToken, error) {
	return s.Fleet.NewEnrolmentToken(ctx, in.DeviceID, in.toDuration())
}

type revocationResult struct {
	fleet.Device
	UnconfirmedHubCount int `json:"hubs_behind" doc:"Hubs that have not confirmed it, including any that went silent without shutting down. Such a hub cuts the device off once it reaches the store or the queue again."`
}

func (s *Server) broadcastRevocation(ctx context.Context, d fleet.Device, serialOrFingerprint string, revokeErr error) (revocationResult, error) {
	if revokeErr != nil {
		return revocationResult{}, revokeErr
	}
	unconfirmedCount := s.Hubs.BroadcastRevocation(ctx, fleet.Revocation{DeviceID: d.ID, SerialOrFingerprint: serialOrFingerprint})
	_ = s.Cache.Sync(ctx) // the change is committed, and the cache will catch up
	return revocationResult{Device: d, UnconfirmedHubCount: unconfirmedCount}, nil
}

func (s *Server) revokeDevice(ctx context.Context, in *idInput) (revocationResult, error) {
	d, err := s.Fleet.RevokeDevice(ctx, in.ID)
	return s.broadcastRevocation(ctx, d, "", err)
}

type certificateSerialInput struct {
	DeviceID            string `path:"id"`
	SerialOrFingerprint string `path:"serial"`
}

func (s *Server) revokeCertificate(ctx context.Context, in *certificateSerialInput) (revocationResult, error) {
	getRequestContext(ctx).auditEvent.Detail = truncateForAudit(in.SerialOrFingerprint)
	d, err := s.Fleet.RevokeCertificate(ctx, in.DeviceID, in.SerialOrFingerprint)
	return s.broadcastRevocation(ctx, d, in.SerialOrFingerprint, err)
}

func (s *Server) reinstateDevice(ctx context.Context, in *idInput) (fleet.Device, error) {
	d, err := s.Fleet.ReinstateDevice(ctx, in.ID)
	return d, s.waitForFleetSync(ctx, err)
}

type certificateBatchRequest struct {
	CertificateRequests []fleet.CertificateRequest `json:"orders"`
}

func (s *Server) issueCertificates(ctx context.Context, in *jsonBody[certificateBatchRequest]) (listResponse[fleet.ItemResult], error) {
	results, err := s.Fleet.IssueCertificates(ctx, in.Body.CertificateRequests, false)
	setBatchAuditDetail(ctx, results, returnUnchanged)
	return listResponse[fleet.ItemResult]{Items: results}, s.waitForFleetSync(ctx, err)
}

type enrolmentTokenBatchInput struct {
	TokenLifetime
	Body enrolmentTokenBatch
}

type enrolmentTokenBatch struct {
	DeviceIDs []string `json:"devices"`
}

func (s *Server) createEnrolmentTokens(ctx context.Context, in *enrolmentTokenBatchInput) (listResponse[fleet.TokenResult], error) {
	tokens, err := s.Fleet.NewEnrolmentTokens(ctx, in.Body.DeviceIDs, in.toDuration())
	setBatchAuditDetail(ctx, tokens, func(t fleet.TokenResult) fleet.ItemResult { return t.ItemResult })
	return listResponse[fleet.TokenResult]{Items: tokens}, err
}

// setBatchAuditDetail sets the audit event's Detail to the number of devices that a batch request
// changed, and as many of their ids as fit. getItemResult returns the outcome of one of items.
func setBatchAuditDetail[T any](ctx context.Context, items []T, getItemResult func(T) fleet.ItemResult) {
	var changed []string
	for _, item := range items {
		if r := getItemResult(item); r.Status == fleet.ItemStatusDone {
			changed = append(changed, r.DeviceID)
		}
	}
	getRequestContext(ctx).auditEvent.Detail = truncateForAudit(fmt.Sprintf("%d devices: %s", len(changed), strings.Join(changed, " ")))
}
