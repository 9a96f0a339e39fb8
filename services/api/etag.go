package api

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
)

var errPreconditionFailed = errors.New("an If-Match or If-None-Match precondition failed")

// A resourceLoader reads the resource with the given id, so that its ETag can be computed before a
// PUT or PATCH. It reads the store and never a cache. As JSON, the result has the fields that the
// PUT or PATCH takes.
type resourceLoader func(ctx context.Context, id string) (any, error)

// getResourceLoader returns the loader of the replaceable resource at path, or
// nil. Each route of such a path has an ETag and honours preconditions.
func (s *Server) getResourceLoader(path string) resourceLoader {
	switch path {
	case "/users/{id}":
		return adaptGetHandler(s.getUser)
	case "/wards/{id}":
		return func(ctx context.Context, id string) (any, error) { return s.Wards.GetWard(ctx, id) }
	case "/wards/{id}/limits":
		return adaptGetHandler(s.getWardLimits)
	case "/wards/{id}/assignments":
		return adaptGetHandler(s.getAssignments)
	case "/wards/{id}/escalation":
		return adaptGetHandler(s.getEscalationPolicy)
	case "/channels/{id}":
		return adaptGetHandler(s.getChannel)
	case "/wards/{id}/layout":
		return adaptGetHandler(s.getWardLayout)
	case "/patients/{id}":
		return adaptGetHandler(s.getPatient)
	case "/patients/{id}/limits":
		return adaptGetHandler(s.getStayLimits)
	case "/devices/{id}", "/devices/{id}/intervals":
		return func(ctx context.Context, id string) (any, error) { return s.Fleet.GetDevice(ctx, id) }
	case "/score-tables/{id}":
		return adaptGetHandler(s.getScoreTable)
	case "/models/{id}":
		return adaptGetHandler(s.getDeviceModel)
	case "/measures/{id}":
		return adaptGetHandler(s.getSiteMeasure)
	case "/fleet/intervals":
		return func(ctx context.Context, _ string) (any, error) { return s.getFleetIntervals(ctx, nil) }
	}
	return nil
}

func adaptGetHandler[O any](handler func(context.Context, *idInput) (O, error)) resourceLoader {
	return func(ctx context.Context, id string) (any, error) { return handler(ctx, &idInput{ID: id}) }
}

// computeETag hashes the fields of resource that the PUT or PATCH at the OpenAPI path can replace.
// Read-only fields, such as a device's status, do not affect the tag.
func (s *Server) computeETag(path string, resource any) (string, error) {
	encoded, err := json.Marshal(resource)
	if err != nil {
		return "", fmt.Errorf("encode the resource at %s: %w", path, err)
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(encoded, &fields); err != nil {
		return "", fmt.Errorf("decode the resource at %s: %w", path, err)
	}
	document := s.humaAPI.OpenAPI()
	operation := document.Paths[path].Put
	if operation == nil {
		operation = document.Paths[path].Patch
	}
	schema := document.Components.Schemas.SchemaFromRef(operation.RequestBody.Content["application/json"].Schema.Ref)
	var replaceable []string
	for name := range schema.Properties {
		if value := string(fields[name]); value != "" {
			replaceable = append(replaceable, name+":"+value)
		}
	}
	slices.Sort(replaceable)
	digest := sha256.Sum256([]byte(strings.Join(replaceable, ",")))
	return fmt.Sprintf(`"%x"`, digest[:16]), nil
}

// setETag is a huma.Transformer that sets the ETag header on a 200 response for a replaceable
// resource. It derives the ETag from response itself, so that header and body always agree.
func (s *Server) setETag(hctx huma.Context, status string, response any) (any, error) {
	path := hctx.Operation().Path
	if status != "200" || s.getResourceLoader(strings.TrimPrefix(path, apiPrefix)) == nil {
		return response, nil
	}
	etag, err := s.computeETag(path, response)
	hctx.SetHeader("ETag", etag)
	return response, err
}

// applyPreconditions wraps handler so that a mutating route r honours If-Match and If-None-Match.
// The headers are evaluated inside the handler's store transaction.
func applyPreconditions[I, O any](s *Server, r route, handler func(context.Context, *I) (*O, error)) func(context.Context, *I) (*O, error) {
	method, path, _ := strings.Cut(r.methodAndPath, " ")
	load := s.getResourceLoader(path)
	if !r.isMutation() || load == nil && method != http.MethodPut && method != http.MethodPatch {
		return handler
	}
	return func(ctx context.Context, in *I) (*O, error) {
		request := getRequestContext(ctx).request
		ifMatch := request.Header.Values("If-Match")
		ifNoneMatch := request.Header.Values("If-None-Match")
		if ifMatch != nil && load == nil {
			return nil, errPreconditionFailed // a write-only resource has no ETag
		}
		if ifMatch == nil && ifNoneMatch == nil || load == nil {
			return handler(ctx, in)
		}
		return handler(store.WithPrecondition(ctx, func(ctx context.Context) error {
			etag := ""
			resource, err := load(ctx, getRequestContext(ctx).pathID)
			if err == nil {
				etag, err = s.computeETag(apiPrefix+path, resource)
			}
			if err != nil && !apperr.NotFound.Is(err) {
				return err
			}
			if ifMatch != nil && !matchesETag(ifMatch, etag) || matchesETag(ifNoneMatch, etag) {
				return errPreconditionFailed
			}
			return nil
		}), in)
	}
}

// matchesETag reports whether headerValues, from If-Match or If-None-Match, match etag, which is ""
// for a resource that does not exist. It ignores the W/ prefix, which a compressing proxy adds.
func matchesETag(headerValues []string, etag string) bool {
	return etag != "" && slices.ContainsFunc(strings.Split(strings.Join(headerValues, ","), ","), func(candidate string) bool {
		candidate = strings.TrimSpace(candidate)
		return candidate == "*" || strings.TrimPrefix(candidate, "W/") == etag
	})
}

// documentPreconditions adds the ETag, If-Match and If-None-Match headers and the 412 response to
// the OpenAPI operation, if its resource supports them.
func (s *Server) documentPreconditions(_ *huma.OpenAPI, operation *huma.Operation) {
	if s.getResourceLoader(strings.TrimPrefix(operation.Path, apiPrefix)) == nil {
		return
	}
	text := &huma.Schema{Type: huma.TypeString}
	if response := operation.Responses["200"]; response != nil {
		response.Headers = map[string]*huma.Header{"ETag": {Description: "Identifies the values of the replaceable fields.", Schema: text}}
	}
	if operation.Method == http.MethodGet {
		return
	}
	operation.Parameters = append(operation.Parameters,
		&huma.Param{Name: "If-Match", In: "header", Description: "Change the resource only if it still has this ETag.", Schema: text},
		&huma.Param{Name: "If-None-Match", In: "header", Description: "With *, change the resource only if it does not exist.", Schema: text})
	operation.Responses["412"] = &huma.Response{Description: "Precondition Failed", Content: operation.Responses["default"].Content}
}
