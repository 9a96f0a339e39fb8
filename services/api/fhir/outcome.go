package fhir

import (
	"cmp"
	"net/http"
)

// An Outcome is a FHIR OperationOutcome resource that describes a failed request. It implements
// error.
type Outcome struct {
	ResourceHeader
	Issue      [1]outcomeIssue `json:"issue"`
	httpStatus int
}

type outcomeIssue struct {
	Severity    string `json:"severity"`
	Code        string `json:"code"`
	Diagnostics string `json:"diagnostics"`
}

var issueCodeByHTTPStatus = map[int]string{
	http.StatusBadRequest:         "invalid",
	http.StatusUnauthorized:       "login",
	http.StatusForbidden:          "forbidden",
	http.StatusNotFound:           "not-found",
	http.StatusMethodNotAllowed:   "not-supported",
	http.StatusTooManyRequests:    "throttled",
	http.StatusServiceUnavailable: "transient",
}

// NewOutcome returns the OperationOutcome for an HTTP error status, with detail as its diagnostics
// text.
func NewOutcome(status int, detail string) *Outcome {
	if status == http.StatusUnprocessableEntity { // FHIR reserves 422 for resources that break a rule
		status = http.StatusBadRequest
	}
	return &Outcome{
		ResourceHeader: ResourceHeader{Type: "OperationOutcome"},
		Issue:          [1]outcomeIssue{{Severity: "error", Code: cmp.Or(issueCodeByHTTPStatus[status], "exception"), Diagnostics: detail}},
		httpStatus:     status,
	}
}

func (o *Outcome) Error() string { return o.Issue[0].Diagnostics }

// GetStatus returns the HTTP status code of the error response.
func (o *Outcome) GetStatus() int { return o.httpStatus }

// ContentType returns MediaType, whichever type was negotiated.
func (*Outcome) ContentType(string) string { return MediaType }
