package fleet

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/smallstep/pkcs7"
	"golang.org/x/time/rate"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/truncate"
)

const (
	// maxCRLRequestsPerSecond limits CRL requests, which are unauthenticated and each cost a scan
	// and a signature.
	maxCRLRequestsPerSecond = 20

	enrolmentRequestTimeout = 30 * time.Second
	auditWriteTimeout       = 5 * time.Second
	maxErrorMessageBytes    = 1000
	pemContentType          = "application/pem-certificate-chain"
)

// enrolmentHandler serves the requests that issue certificates, and records them in the audit log.
type enrolmentHandler struct {
	*Fleet
	recordAudit func(context.Context, audit.Event) error
}

// NewEnrolmentHandler returns the handler for enrolment on a hub's HTTPS port: EST (RFC 7030) under
// /.well-known/est/, and /crl, /ca.crt and /join. The listener must request a client certificate,
// but need not require or verify it. recordAudit is called with an audit event for each certificate
// issued.
func (f *Fleet) NewEnrolmentHandler(recordAudit func(context.Context, audit.Event) error) http.Handler {
	d := enrolmentHandler{f, recordAudit}
	crls := rate.NewLimiter(maxCRLRequestsPerSecond, maxCRLRequestsPerSecond)
	serveCRL := func(w http.ResponseWriter, r *http.Request) error {
		if !crls.Allow() {
			w.Header().Set("Retry-After", "1")
			http.Error(w, "too many requests for the CRL", http.StatusTooManyRequests)
			return nil
		}
		der, err := f.CreateCRL(r.Context(), r.PathValue("authority"))
		if err != nil {
			return err
		}
		return writeResponse(w, "application/pkix-crl", der)
	}
	mux := http.NewServeMux()
	for pattern, serve := range map[string]func(http.ResponseWriter, *http.Request) error{
		"GET /.well-known/est/cacerts":         f.serveCACerts,
		"POST /.well-known/est/simpleenroll":   d.serveEnrol,
		"POST /.well-known/est/simplereenroll": d.serveRenew,
		"GET /crl":                             serveCRL,
		"GET /crl/{authority}":                 serveCRL,
		"GET " + certs.CABundleURLPath:         f.serveCABundle,
		"POST " + certs.JoinURLPath:            d.serveHostJoin,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), enrolmentRequestTimeout)
			defer cancel()
			if err := serve(w, r.WithContext(ctx)); err != nil {
				f.writeError(w, r, err)
			}
		})
	}
	return mux
}

func (f *Fleet) serveCACerts(w http.ResponseWriter, _ *http.Request) error {
	return writeESTResponse(w, "application/pkcs7-mime", f.pki.TrustList().CABundle())
}

func (f *Fleet) serveCABundle(w http.ResponseWriter, _ *http.Request) error {
	return writeResponse(w, pemContentType, f.pki.TrustList().CABundle().PEM())
}

func (d enrolmentHandler) serveEnrol(w http.ResponseWriter, r *http.Request) error {
	user, password, ok := r.BasicAuth()
	if !ok {
		return errNoEnrolmentToken
	}
	// Split at the last colon: a device's id may contain colons, and a token never does.
	both := user + ":" + password
	colon := strings.LastIndexByte(both, ':')
	return d.serveCertificateRequest(w, r, "enrol-device", func(csr []byte) (IssuedCertificate, error) {
		return d.enrolDevice(r.Context(), both[:colon], both[colon+1:], csr)
	})
}

func (d enrolmentHandler) serveRenew(w http.ResponseWriter, r *http.Request) error {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return apperr.Forbidden.New("renewal_certificate_required", "connect with the device's current certificate to renew it")
	}
	return d.serveCertificateRequest(w, r, "renew-certificate", func(csr []byte) (IssuedCertificate, error) {
		return d.renewCertificate(r.Context(), r.TLS.PeerCertificates[0], csr)
	})
}

func (d enrolmentHandler) serveCertificateRequest(w http.ResponseWriter, r *http.Request, action string, issue func(csr []byte) (IssuedCertificate, error)) error {
	csr, err := readCSR(r)
	if err != nil {
		return err
	}
	issued, err := issue(csr)
	if err != nil {
		return err
	}
	id := issued.Chain[0].Subject.CommonName
	d.writeAuditEvent(r, audit.Event{Action: action, Actor: "device:" + id, TargetResource: id, Detail: issued.Serial})
	// RFC 7030 §4.2.3: the response contains only the issued certificate, with no intermediates.
	return writeESTResponse(w, "application/pkcs7-mime; smime-type=certs-only", issued.Chain[:1])
}

func (d enrolmentHandler) serveHostJoin(w http.ResponseWriter, r *http.Request) error {
	csr, err := readCSR(r)
	if err != nil {
		return err
	}
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	chain, err := d.pki.RedeemJoinToken(r.Context(), token, csr, r.URL.Query()["host"])
	if err != nil {
		return err
	}
	d.writeAuditEvent(r, audit.Event{Action: "join-host", Detail: strings.Join(chain[0].DNSNames, " ")})
	return writeResponse(w, pemContentType, chain.PEM())
}

// writeAuditEvent records e in the audit log. A failure is only logged, since the certificate has
// already been issued.
func (d enrolmentHandler) writeAuditEvent(r *http.Request, e audit.Event) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), auditWriteTimeout)
	defer cancel()
	e.Outcome = audit.OutcomeDone
	e.ClientAddress, _, _ = net.SplitHostPort(r.RemoteAddr)
	if err := d.recordAudit(ctx, e); err != nil {
		d.log.Error("a new certificate is missing from the audit log", "action", e.Action, "device", e.TargetResource, "detail", e.Detail, "error", err)
	}
}

// readCSR returns the certificate request in r's body. EST sends base64; any other body is returned
// unchanged, since it may be PEM or DER.
func readCSR(r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r.Body, certs.MaxPEMBytes+1))
	if err != nil || len(body) > certs.MaxPEMBytes {
		return nil, apperr.Invalid.New("csr_incomplete", "send a whole certificate request, of at most {max_kib} KiB", certs.MaxPEMBytes>>10)
	}
	if der, err := base64.StdEncoding.AppendDecode(nil, bytes.Join(bytes.Fields(body), nil)); err == nil {
		return der, nil
	}
	return body, nil
}

// writeESTResponse sends chain as certs-only CMS, in base64 with the short lines that openssl
// needs.
func writeESTResponse(w http.ResponseWriter, contentType string, chain certs.Chain) error {
	var der, text []byte
	for _, cert := range chain {
		der = append(der, cert.Raw...)
	}
	cms, err := pkcs7.DegenerateCertificate(der)
	if err != nil {
		return err
	}
	for line := range slices.Chunk(cms, 48) {
		text = append(base64.StdEncoding.AppendEncode(text, line), '\n')
	}
	w.Header().Set("Content-Transfer-Encoding", "base64")
	return writeResponse(w, contentType, text)
}

func writeResponse(w http.ResponseWriter, contentType string, body []byte) error {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	_, _ = w.Write(body) // a write error means that the peer has disconnected
	return nil
}

var httpStatusByErrorKind = map[apperr.Kind]int{
	apperr.Invalid:     http.StatusBadRequest,
	apperr.NotFound:    http.StatusNotFound,
	apperr.Conflict:    http.StatusConflict,
	apperr.Forbidden:   http.StatusForbidden,
	apperr.DataCorrupt: http.StatusInternalServerError,
}

// isTransientError reports whether err is an outage, conflict or cancellation, after which the same
// request may succeed.
func isTransientError(err error) bool {
	transientErrors := []error{queue.ErrNoWorker, store.ErrConflict, context.Canceled}
	return apperr.IsOutage(err) || slices.ContainsFunc(transientErrors, func(target error) bool { return errors.Is(err, target) })
}

// writeError sends err as a plain text response, as RFC 7030 §4.2.3 allows.
func (f *Fleet) writeError(w http.ResponseWriter, r *http.Request, err error) {
	switch userErr, ok := errors.AsType[*apperr.Error](err); {
	case errors.Is(err, errNoEnrolmentToken) || errors.Is(err, errInvalidEnrolmentToken):
		w.Header().Set("WWW-Authenticate", `Basic realm="Wardwire enrolment"`)
		http.Error(w, userErr.Message, http.StatusUnauthorized)
	case ok:
		http.Error(w, truncate.ToBytes(userErr.Message, maxErrorMessageBytes), httpStatusByErrorKind[userErr.Kind])
	default:
		if r.Context().Err() == nil {
			f.log.Error("cannot answer a request about certificates", "route", r.Pattern, "error", err)
		}
		if !isTransientError(err) {
			http.Error(w, "the server met an unexpected error, which is in its log", http.StatusInternalServerError)
			return
		}
		w.Header().Set("Retry-After", "5")
		http.Error(w, "the store or the CA cannot be reached; try again", http.StatusServiceUnavailable)
	}
}
