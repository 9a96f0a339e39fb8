// Package apperr marks the errors that a user can correct. The message of such an error is written
// for that user; the message of any other error is for the log.
package apperr

import "errors"

// Kind is the category of an Error.
type Kind int

// These constants are the categories of user-facing errors.
const (
	Invalid     Kind = iota + 1 // the request is malformed
	NotFound                    // the request names something that does not exist
	Conflict                    // the request conflicts with stored state
	Forbidden                   // the caller lacks permission
	DataCorrupt                 // the requested stored data is corrupt
)

// Error is a user-facing error. Its message may contain patient data, so it is returned to the
// caller and never logged.
type Error struct {
	Kind    Kind   `json:"Kind"`
	Message string `json:"Message"`
	Code    string `json:"Code"`   // identifies the message; a released code never changes
	Params  Params `json:"Params"` // the values that the message names
}

func (e *Error) Error() string { return e.Message }

// New returns an *Error of kind k, whose message is template with its {name} placeholders replaced
// by args. code and template must be constants, and each code has one template.
func (k Kind) New(code, template string, args ...any) error {
	message, params := Format(template, args...)
	return &Error{Kind: k, Message: message, Code: code, Params: params}
}

// Is reports whether err is, or wraps, an *Error of kind k.
func (k Kind) Is(err error) bool {
	f, ok := errors.AsType[*Error](err)
	return ok && f.Kind == k
}
