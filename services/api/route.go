package api

import (
	"context"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/wardwire/wardwire/internal/domain/access"
)

const apiPrefix = "/api/v1"

// A route is one API operation and its authorization rule.
type route struct {
	operationID   string // operation id in the OpenAPI document and the audit log
	methodAndPath string // as "GET /wards/{id}", relative to apiPrefix
	summary       string
	successStatus int // by default 200, or 204 with no body

	// requiredPermission is the permission that the caller must have. If the path begins with
	// /patients/{id} or /wards/{id}, the caller also needs access to the patient's ward or the
	// named ward. A route that has no permission and is not public denies every caller.
	requiredPermission access.Permission
	isPublic           bool

	// skipAudit omits successful requests from the audit log. It is for reads that return no
	// patient data, and for session renewal.
	skipAudit bool

	bodyLimitBytes int64 // by default defaultMaxRequestBodyBytes

	// isFHIR serves the route under /fhir. Such a route parses its own query, and is described by
	// the capability statement instead of OpenAPI.
	isFHIR bool
}

// noContent is the input of a handler with no parameters, and the output of a handler with no
// response body.
type noContent = struct{}

// jsonBody is a handler input or output that consists only of a JSON body.
type jsonBody[T any] struct{ Body T }

// idInput is the input of a handler that takes only the id in its path.
type idInput struct {
	ID string `path:"id"`
}

// idBodyInput is the input of a handler that takes an id and a JSON body.
type idBodyInput[T any] struct {
	ID   string `path:"id"`
	Body T
}

// addJSONRoute registers r, which responds with handler's result as JSON.
func addJSONRoute[I, O any](s *Server, r route, handler func(context.Context, *I) (O, error)) {
	addRawRoute(s, r, func(ctx context.Context, in *I) (*jsonBody[O], error) {
		out, err := handler(ctx, in)
		return &jsonBody[O]{out}, err
	})
}

// addNoContentRoute registers a route that responds with status 204.
func addNoContentRoute[I any](s *Server, r route, handler func(context.Context, *I) error) {
	addRawRoute(s, r, func(ctx context.Context, in *I) (*noContent, error) { return nil, handler(ctx, in) })
}

// addRawRoute registers r with a handler whose output can set headers or be a stream. Every route
// is registered through addRawRoute, so every route is authorized and audited.
func addRawRoute[I, O any](s *Server, r route, handler func(context.Context, *I) (*O, error)) {
	method, path, _ := strings.Cut(r.methodAndPath, " ")
	op := huma.Operation{
		OperationID:     r.operationID,
		Method:          method,
		Path:            apiPrefix + path,
		Summary:         r.summary,
		Tags:            []string{strings.Split(path, "/")[1]},
		DefaultStatus:   r.successStatus,
		MaxBodyBytes:    r.getBodyLimitBytes(),
		BodyReadTimeout: -1, // the web server sets its own read deadlines
		Middlewares:     huma.Middlewares{s.newAuthAuditMiddleware(r)},
	}
	if r.isFHIR {
		op.Path = fhirPrefix + path
		op.Hidden = true
		op.SkipValidateParams = true
	}
	if !r.isPublic {
		op.Security = []map[string][]string{{"token": {}}, {"cookie": {}}}
	}
	s.routes = append(s.routes, r)
	handler = applyPreconditions(s, r, limitHistoryReads(s, r, handler))
	huma.Register(s.humaAPI, op, func(ctx context.Context, in *I) (*O, error) {
		out, err := handler(ctx, in)
		if err = s.writeAuditEvent(ctx, r, err); err != nil {
			return nil, err
		}
		return out, nil
	})
}

func (r route) isMutation() bool { return !strings.HasPrefix(r.methodAndPath, http.MethodGet) }

// hasCollectionItemPrefix reports whether r's path begins with /collection/{id}.
func (r route) hasCollectionItemPrefix(collection string) bool {
	return strings.Contains(r.methodAndPath, " /"+collection+"/{id}")
}
