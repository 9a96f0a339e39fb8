// Package rpc provides typed calls between processes, over the queue's RPC transport.
//
// A request is the JSON of a method's request type. A reply is the JSON of its response type, or
// else an error object, which begins with the key "fault" or "failure". A response type must not
// use those two keys.
package rpc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// A Method defines one remote procedure for both its callers and its servers: the name, the request
// and response types, and the timeout.
type Method[Request, Response any] struct {
	Name    string
	Timeout time.Duration // the longest that a caller waits
}

// A Caller is the part of a queue.RPCTransport that sends requests.
type Caller interface {
	Call(ctx context.Context, name string, request []byte) ([]byte, error)
}

// A RemoteError is a handler's error that is not an *apperr.Error. Only its text is transmitted.
type RemoteError string

func (e RemoteError) Error() string { return string(e) }

// Call sends request to one server of m, and returns its response. A handler's *apperr.Error is
// returned with all its fields. Any other error of a handler is a RemoteError, which is marked as
// an outage if the original was. The transport's errors are returned unchanged.
func (m Method[Request, Response]) Call(ctx context.Context, caller Caller, request Request) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, m.Timeout)
	defer cancel()
	var response, zero Response
	body, err := json.Marshal(request)
	if err != nil {
		return zero, fmt.Errorf("encode a request to %s: %w", m.Name, err)
	}
	reply, err := caller.Call(ctx, m.Name, body)
	if err != nil {
		return zero, err
	}
	if isErrorReply(reply) {
		return zero, decodeError(reply)
	}
	if json.Unmarshal(reply, &response) != nil {
		return zero, errUnreadableReply
	}
	return response, nil
}

// errUnreadableRequest and errUnreadableReply are returned instead of the errors of json.Unmarshal,
// whose text may quote patient data.
var (
	errUnreadableRequest = errors.New("the request cannot be read; upgrade every process to the same version")
	errUnreadableReply   = errors.New("the reply cannot be read; upgrade every process to the same version")
)

// An errorReply is the encoding of a handler's error. It has either UserError or Message.
type errorReply struct {
	UserError *apperr.Error `json:"fault,omitempty"`
	Message   *string       `json:"failure,omitempty"`
	IsOutage  bool          `json:"outage,omitempty"`
}

// isErrorReply reports whether reply encodes an error instead of a response. It checks only the
// first JSON key, so that a response of several megabytes is not parsed twice.
func isErrorReply(reply []byte) bool {
	return bytes.HasPrefix(reply, []byte(`{"fault":`)) || bytes.HasPrefix(reply, []byte(`{"failure":`))
}

func encodeError(err error) []byte {
	reply := errorReply{Message: new(err.Error()), IsOutage: apperr.IsOutage(err)}
	if userError, ok := errors.AsType[*apperr.Error](err); ok {
		reply = errorReply{UserError: userError}
	}
	body, _ := json.Marshal(reply) // Call reports an empty body as errUnreadableReply
	return body
}

func decodeError(body []byte) error {
	var reply errorReply
	switch err := json.Unmarshal(body, &reply); {
	case err == nil && reply.UserError != nil:
		return reply.UserError
	case err != nil || reply.Message == nil:
		return errUnreadableReply
	case reply.IsOutage:
		return apperr.MarkOutage(RemoteError(*reply.Message))
	}
	return RemoteError(*reply.Message)
}
