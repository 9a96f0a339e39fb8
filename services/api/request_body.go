package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// These constants limit a request body. They bound the cost of schema validation, which allocates
// an error and a path for each invalid value.
const (
	defaultMaxRequestBodyBytes  = 1 << 20
	maxUnauthenticatedBodyBytes = 64 << 10 // applies to a route that needs no credentials
	maxJSONNestingDepth         = 16
	maxJSONObjectFields         = 1000
	maxJSONFieldNameBytes       = 512
	maxBodyJSONValues           = 50_000
)

// getBodyLimitBytes returns the size of the largest body that r accepts, in bytes.
func (r route) getBodyLimitBytes() int64 {
	if r.isPublic {
		return maxUnauthenticatedBodyBytes
	}
	return cmp.Or(r.bodyLimitBytes, defaultMaxRequestBodyBytes)
}

// checkBodyLimits returns an error if request's body exceeds r's size limit or the JSON limits, and
// leaves the body readable. schema is the body that the route declares, or nil if it declares none.
func (r route) checkBodyLimits(request *http.Request, schema *huma.RequestBody) error {
	limit := r.getBodyLimitBytes()
	isTooLarge := request.ContentLength > limit
	isUpload := schema != nil && schema.Content["application/json"] == nil
	if request.ContentLength == 0 || isUpload && !isTooLarge {
		return nil // huma reads an upload, under the same limit
	}
	var content []byte
	if !isTooLarge {
		var err error
		if content, err = io.ReadAll(io.LimitReader(request.Body, limit+1)); err != nil {
			return r.newProblem(http.StatusRequestTimeout, "body_incomplete", "the request body ended early or arrived too slowly")
		}
	}
	if isTooLarge || int64(len(content)) > limit {
		return r.newProblem(http.StatusRequestEntityTooLarge, "body_too_large", "the request body is over this route's limit of {max_bytes} bytes", limit)
	}
	request.Body = io.NopCloser(bytes.NewReader(content))
	if err := checkJSONLimits(content); err != nil || schema != nil {
		return err
	}
	return r.checkBodyHasNoFields(content)
}

// checkBodyHasNoFields returns an error unless content, the body sent to a route that takes none,
// is blank, null or an empty object.
func (r route) checkBodyHasNoFields(content []byte) error {
	if len(bytes.TrimSpace(content)) == 0 {
		return nil
	}
	var fields map[string]json.RawMessage
	err := json.Unmarshal(content, &fields)
	if _, isSyntaxError := errors.AsType[*json.SyntaxError](err); isSyntaxError {
		return r.newProblem(http.StatusBadRequest, "body_not_json", "the request body is not JSON, and this route takes no body")
	}
	if err != nil || len(fields) > 0 {
		return apperr.Invalid.New("body_fields_not_allowed", "this route takes no body fields; send no body, or {}")
	}
	return nil
}

// A jsonContainer is an object or an array that checkJSONLimits has entered.
type jsonContainer struct {
	isObject   bool
	childCount int // elements of an array; for an object, its names plus its values
}

// checkJSONLimits returns a validation error if content exceeds a limit on depth, fields, name
// length or values. It stops at a syntax error, which it leaves for the decoder to report.
func checkJSONLimits(content []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber() // otherwise 1e999 would end the scan of valid JSON
	stack := []jsonContainer{{}}
	valueCount := 0
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		if token == json.Delim('}') || token == json.Delim(']') {
			stack = stack[:len(stack)-1]
			continue
		}
		parent := &stack[len(stack)-1]
		parent.childCount++
		if name, isString := token.(string); isString && parent.isObject && parent.childCount%2 == 1 {
			if len(name) > maxJSONFieldNameBytes {
				return apperr.Invalid.New("field_name_too_long", "a field name in the request body is over {max_bytes} bytes", maxJSONFieldNameBytes)
			}
			if parent.childCount > 2*maxJSONObjectFields {
				return apperr.Invalid.New("too_many_fields", "an object in the request body has over {max} fields", maxJSONObjectFields)
			}
			continue
		}
		valueCount++
		if valueCount > maxBodyJSONValues {
			return apperr.Invalid.New("too_many_values", "the request body has over {max} values", maxBodyJSONValues)
		}
		if delimiter, isContainer := token.(json.Delim); isContainer {
			if len(stack) > maxJSONNestingDepth {
				return apperr.Invalid.New("body_too_deep", "the request body is nested over {max} levels deep", maxJSONNestingDepth)
			}
			stack = append(stack, jsonContainer{isObject: delimiter == '{'})
		}
	}
	return nil
}
