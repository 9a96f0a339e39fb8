package api

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"strings"
	"unicode"

	"github.com/danielgtaylor/huma/v2"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/truncate"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/services/api/fhir"
)

var statusByErrorKind = map[apperr.Kind]int{
	apperr.Invalid:     http.StatusUnprocessableEntity,
	apperr.NotFound:    http.StatusNotFound,
	apperr.Conflict:    http.StatusConflict,
	apperr.Forbidden:   http.StatusForbidden,
	apperr.DataCorrupt: http.StatusInternalServerError,
}

// ErrorCode identifies an error's message, for a client that translates or handles it. It is
// exported because huma leaves an unexported embedded type out of the schema.
type ErrorCode struct {
	Code   string        `json:"code" doc:"Identifies the message, and never changes. Show the message for a code that you do not know."`
	Params apperr.Params `json:"params" doc:"The values that the message names. A reason is English text, or another code with its params."`
}

// A problemDocument is an RFC 9457 problem document with a code.
type problemDocument struct {
	huma.ErrorModel
	ErrorCode
	Errors []fieldError `json:"errors,omitempty" doc:"Optional list of individual error details"`
}

// A fieldError describes one invalid field or parameter of a request.
type fieldError struct {
	huma.ErrorDetail
	ErrorCode
}

// WriteInternalError writes a 500 response, for a request whose handler has panicked.
func WriteInternalError(w http.ResponseWriter, r *http.Request) {
	writeProblem(w, newFallbackRoute(r).newInternalProblem())
}

// toProblem converts err to an error response. An apperr.Error's message is sent to the caller. An
// unexpected error is passed to logError, and its text is not sent.
func (r route) toProblem(err error, logError func(error)) error {
	if appErr, ok := errors.AsType[*apperr.Error](err); ok {
		return r.buildProblem(statusByErrorKind[appErr.Kind], appErr.Code, appErr.Message, appErr.Params)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, access.ErrUnauthenticated):
		return addErrorHeader(r.newProblem(http.StatusUnauthorized, "unauthenticated", "sign in, or send a valid token"), "Www-Authenticate", "Bearer")
	case errors.Is(err, access.ErrThrottled):
		return addErrorHeader(r.newProblem(http.StatusTooManyRequests, "too_many_attempts", "too many failed attempts; wait a minute and try again"), "Retry-After", "60")
	case errors.Is(err, errTooManyReadsOrUploads):
		problem := r.newProblem(http.StatusTooManyRequests, "too_many_reads", "too many reads or uploads are in progress; send fewer at once, and try again")
		return addErrorHeader(problem, "Retry-After", "1")
	case errors.Is(err, errPreconditionFailed):
		return r.newProblem(http.StatusPreconditionFailed, "precondition_failed", "the resource is not as If-Match or If-None-Match requires; read it again, and reapply your change")
	case errors.Is(err, store.ErrConflict):
		return r.newProblem(http.StatusConflict, "write_conflict", "other requests kept changing the same records; try again")
	}
	if !errors.Is(err, context.Canceled) {
		logError(err)
	}
	if errors.Is(err, store.ErrDamaged) {
		return r.newProblem(http.StatusInternalServerError, "store_damaged", "the store is damaged, as the server's log describes; tell an administrator")
	}
	if problem := r.toOutageProblem(err); problem != nil {
		return addErrorHeader(problem, "Retry-After", "1")
	}
	return r.newInternalProblem()
}

// toOutageProblem returns a 503 response that says what is unavailable, or nil if err is not an
// outage.
func (r route) toOutageProblem(err error) error {
	const status = http.StatusServiceUnavailable
	switch {
	case errors.Is(err, errQueuedReadingsNotStored):
		return r.newProblem(status, "writers_behind", "readings may still be waiting to be stored, so the export could be incomplete; try again shortly")
	case errors.Is(err, queue.ErrNoWorker):
		return r.newProblem(status, "role_not_running", "no process with the role that answers this is running; try again shortly")
	case errors.Is(err, monitorapi.ErrNoMonitor):
		return r.newProblem(status, "monitor_unavailable", "no monitor is answering; try again shortly")
	case errors.Is(err, errHandlerTimeout), errors.Is(err, context.Canceled):
		return r.newProblem(status, "request_timeout", "the request did not finish in time; try again shortly")
	case apperr.IsOutage(err), errors.Is(err, cache.ErrLoading):
		return r.newProblem(status, "back_end_unavailable", "the store or the queue cannot be reached; try again shortly")
	}
	return nil
}

func (r route) newInternalProblem() error {
	return r.newProblem(http.StatusInternalServerError, "internal_error", "the server met an unexpected error, which is in its log; tell an administrator")
}

// newProblem returns an error response with the given HTTP status and error code. Its message is
// template, with each {name} placeholder replaced by the next of args.
func (r route) newProblem(status int, code, template string, args ...any) error {
	detail, params := apperr.Format(template, args...)
	return r.buildProblem(status, code, detail, params)
}

// buildProblem returns a problemDocument or, for a FHIR route, an OperationOutcome.
func (r route) buildProblem(status int, code, detail string, params apperr.Params) error {
	limitedDetail := sanitizeErrorText(detail, maxProblemDetailBytes)
	if r.isFHIR {
		return fhir.NewOutcome(status, limitedDetail)
	}
	return &problemDocument{
		ErrorModel: huma.ErrorModel{Status: status, Title: http.StatusText(status), Detail: limitedDetail},
		ErrorCode:  ErrorCode{code, sanitizeErrorParams(params, len(detail) > maxProblemDetailBytes)},
	}
}

func addErrorHeader(err error, name, value string) error {
	return huma.ErrorWithHeaders(err, http.Header{name: {value}})
}

// writeProblem writes err, which must be a huma.StatusError, as the response. It is for use outside
// a huma handler.
func writeProblem(w http.ResponseWriter, err error) {
	if headersErr, ok := errors.AsType[huma.HeadersError](err); ok {
		maps.Copy(w.Header(), headersErr.GetHeaders())
	}
	problem, _ := errors.AsType[huma.StatusError](err)
	w.Header().Set("Content-Type", problem.(huma.ContentTypeFilter).ContentType("application/json"))
	w.WriteHeader(problem.GetStatus())
	_ = json.NewEncoder(w).Encode(problem) // fails only if the client has disconnected
}

// newFallbackRoute returns a placeholder route for a request r that matches no route. The
// placeholder only selects the error format: FHIR or problem document.
func newFallbackRoute(r *http.Request) route {
	return route{isFHIR: strings.HasPrefix(r.URL.Path, fhirPrefix)}
}

// These constants limit the parts of a problem document, to keep an error response to a few
// kilobytes.
const (
	maxProblemDetailBytes      = 1000
	maxFieldErrorsPerProblem   = 8
	maxFieldErrorLocationBytes = 100
	maxProblemParamBytes       = 100
	maxFieldErrorMessageBytes  = 200
)

// sanitizeErrorParams returns a copy of params whose strings have no control characters. If
// isMessageTruncated is true, it also truncates each string to maxProblemParamBytes.
func sanitizeErrorParams(params apperr.Params, isMessageTruncated bool) apperr.Params {
	maxBytes := maxProblemDetailBytes
	if isMessageTruncated {
		maxBytes = maxProblemParamBytes
	}
	limited := apperr.Params{}
	for name, value := range params {
		switch value := value.(type) {
		case string:
			limited[name] = sanitizeErrorText(value, maxBytes)
		case apperr.Params:
			limited[name] = sanitizeErrorParams(value, isMessageTruncated)
		default:
			limited[name] = value
		}
	}
	return limited
}

// sanitizeErrorText truncates text to maxBytes, and replaces its control
// characters, each of which would take six bytes in JSON.
func sanitizeErrorText(text string, maxBytes int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, truncate.ToBytes(text, maxBytes))
}
