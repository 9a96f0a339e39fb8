package hub

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
)

// httpsConnection is the state of one connection to the HTTPS port.
type httpsConnection struct {
	socket          *acceptedSocket
	submitSemaphore chan struct{} // serializes use of submitter, which HTTP/2 requests share

	mu     sync.Mutex
	closed bool
	// device, certificate and submitter are set once, by the first request that authenticates the
	// peer.
	device      string
	certificate *x509.Certificate
	submitter   ingest.Submitter
}

// authenticateRequest returns the device that sent r, or the cause of its rejection.
func (h *Hub) authenticateRequest(r *http.Request, c *httpsConnection) (device string, rejectionReason *disconnectReason) {
	chain := r.TLS.PeerCertificates
	if len(chain) == 0 {
		return "", errNoCertificate
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.device == "" {
		device, err := h.cfg.Registry.IdentifyDevice(r.Context(), chain)
		if err != nil {
			return device, newCertificateError(err)
		}
		c.device = device
		c.certificate = chain[0]
		c.submitter = h.cfg.NewSubmitter()
		if !c.closed {
			h.registerHTTPSConnection(c)
		}
	}
	if err := h.cfg.Registry.RecheckCertificate(c.device, c.certificate); err != nil {
		return c.device, newCertificateError(err)
	}
	return c.device, nil
}

const waveformsPathPattern = "/devices/{id}/waveforms"

// handleMessage serves POST /devices/{id}/readings and /devices/{id}/waveforms. It authenticates the
// client certificate, submits the body, and responds with 202 once the message is durable.
func (w *httpsServer) handleMessage(rw http.ResponseWriter, r *http.Request) {
	h := w.hub
	c := r.Context().Value(httpsConnectionContextKey{}).(*httpsConnection)
	reject := func(status int, sender string, cause *disconnectReason) {
		h.recordRejection(sender, c.socket.RemoteAddr(), cause)
		writeProblem(rw, status, cause.message, nil)
	}

	device := r.PathValue("id")
	sender, cause := h.authenticateRequest(r, c)
	switch encoding := r.Header.Get("Content-Encoding"); {
	case cause == errNoCertificate:
		reject(http.StatusUnauthorized, sender, cause)
	case cause != nil:
		rw.Header().Set("Connection", "close")
		reject(http.StatusForbidden, sender, cause)
	case device != sender && h.recordRejectionIfDeviceRevoked(sender, profile.FormatReadingsTopic(device)):
		reject(http.StatusForbidden, sender, errRevokedDevice)
	case !h.cfg.Registry.CanPublishFor(sender, device):
		reject(http.StatusForbidden, sender, errUnauthorizedDevicePath)
	case r.Method != http.MethodPost:
		rw.Header().Set("Allow", http.MethodPost)
		writeProblem(rw, http.StatusMethodNotAllowed, "send readings with POST", nil)
	case encoding != "" && encoding != "identity":
		writeProblem(rw, http.StatusUnsupportedMediaType, "send readings without compression", nil)
	default:
		switch result, err := w.submitAndWaitUntilDurable(rw, r, c, device); {
		case errors.Is(err, errMessageTooLarge):
			reject(http.StatusRequestEntityTooLarge, sender, errMessageTooLarge)
		case errors.Is(err, errIncompleteBody):
			reject(http.StatusBadRequest, sender, errIncompleteBody)
		case err != nil:
			cause := errMessageNotDurable
			if w.acceptCtx.Err() != nil || r.Context().Err() != nil {
				cause = errHubStopping // the hub is stopping or the client disconnected; neither counts as a failure
			}
			rw.Header().Set("Retry-After", "2")
			reject(http.StatusServiceUnavailable, sender, cause)
		case result.ReadingCount == 0 && len(result.RejectReasons) > 0:
			writeProblem(rw, http.StatusUnprocessableEntity, result.FirstReason, &result)
		default:
			writeJSON(rw, http.StatusAccepted, "application/json", result)
		}
	}
}

// submitAndWaitUntilDurable reads r's body, submits it as a message from device, and returns the
// result once the message is durable.
func (w *httpsServer) submitAndWaitUntilDurable(rw http.ResponseWriter, r *http.Request, c *httpsConnection, device string) (messageResult, error) {
	h := w.hub
	size := r.ContentLength
	if size > ingest.MaxPayloadBytes {
		return messageResult{}, errMessageTooLarge
	} else if size < 0 {
		size = ingest.MaxPayloadBytes + 1 // one extra byte detects an oversized body
	}
	acquireCtx, cancel := context.WithTimeout(r.Context(), h.limits.httpsDurabilityTimeout)
	body, err := h.messageBufferPool.acquire(acquireCtx, c.device, int(size))
	cancel()
	if err != nil {
		return messageResult{}, err
	}
	releaseBuffer := sync.OnceFunc(body.release)
	defer releaseBuffer()
	payload, err := w.readBody(rw, r, body.bytes)
	if err != nil {
		return messageResult{}, err
	}

	ctx, cancel := context.WithTimeout(r.Context(), h.limits.httpsDurabilityTimeout)
	defer cancel()
	defer context.AfterFunc(w.drainCtx, cancel)()
	arrived := getUptime()
	m := ingest.Message{Device: device, Payload: payload, ReceivedAt: vitals.Now(), IsWaveform: r.Pattern == waveformsPathPattern, FailsIfStalled: true}
	durable := make(chan struct{})
	receipt, err := w.submitMessage(ctx, c, m, func() { close(durable) })
	releaseBuffer()
	if err != nil {
		return messageResult{}, err
	}
	if len(receipt.RejectReasons)+len(receipt.DoubtReasons) > 0 {
		h.broker.publishErrors(m, receipt)
	}
	select {
	case <-durable:
		if !m.IsWaveform {
			h.metrics.ackLatency.Observe((getUptime() - arrived).Seconds())
		}
		return newMessageResult(m, receipt), nil
	case <-ctx.Done():
		return messageResult{}, ctx.Err()
	}
}

// readBody reads r's body into buf and returns the filled prefix of buf. The deadlines are extended
// after each maxSmallMessageBytes, so a large body that keeps arriving has no overall timeout.
func (w *httpsServer) readBody(rw http.ResponseWriter, r *http.Request, buf []byte) ([]byte, error) {
	limits, control := &w.hub.limits, http.NewResponseController(rw)
	var n, nextDeadlineOffset int
	for n < len(buf) {
		if len(buf) > maxSmallMessageBytes && n >= nextDeadlineOffset {
			nextDeadlineOffset = n + maxSmallMessageBytes
			// Errors from setting a deadline are ignored: they mean a closed connection, which the
			// next Read reports.
			_ = control.SetReadDeadline(time.Now().Add(limits.partialReadTimeout))
			_ = control.SetWriteDeadline(time.Now().Add(w.server.WriteTimeout))
		}
		got, err := r.Body.Read(buf[n:])
		n += got
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, errIncompleteBody
		}
	}
	if n > ingest.MaxPayloadBytes {
		return nil, errMessageTooLarge
	}
	return buf[:n], nil
}

func (w *httpsServer) submitMessage(ctx context.Context, c *httpsConnection, m ingest.Message, onDurable func()) (ingest.Receipt, error) {
	select {
	case c.submitSemaphore <- struct{}{}:
		defer func() { <-c.submitSemaphore }()
	case <-ctx.Done():
		return ingest.Receipt{}, ctx.Err()
	}
	if w.acceptCtx.Err() != nil {
		return ingest.Receipt{}, errHubStopping
	}
	return c.submitter.Submit(ctx, m, onDurable)
}

// writeProblem responds with status and an RFC 9457 problem document that contains detail and,
// unless result is nil, result's fields.
func writeProblem(rw http.ResponseWriter, status int, detail string, result *messageResult) {
	writeJSON(rw, status, "application/problem+json", struct {
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
		*messageResult
	}{http.StatusText(status), status, detail, result})
}

func writeJSON(rw http.ResponseWriter, status int, contentType string, body any) {
	rw.Header().Set("Content-Type", contentType)
	rw.WriteHeader(status)
	_ = json.NewEncoder(rw).Encode(body) // a device that misses the response resends
}
