package api

import (
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/wardwire/wardwire/internal/domain/access"
)

// An Endpoint is a method and path that the router serves, with its authorization rule if it has
// one.
type Endpoint struct {
	Method, Path, ID string
	Permission       access.Permission
	IsPublic         bool
}

// ListEndpoints returns every endpoint that a Server serves. It walks the router, so it also finds
// handlers that were registered without addRawRoute.
func ListEndpoints() (all []Endpoint, err error) {
	s := New(Config{Log: slog.New(slog.DiscardHandler)})
	err = chi.Walk(s.router, func(method, path string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		e := Endpoint{Method: method, Path: path}
		rest, isFHIR := strings.CutPrefix(path, fhirPrefix)
		pattern := method + " " + strings.TrimPrefix(rest, apiPrefix)
		if i := slices.IndexFunc(s.routes, func(r route) bool { return r.methodAndPath == pattern && r.isFHIR == isFHIR }); i >= 0 {
			e.ID = s.routes[i].operationID
			e.Permission = s.routes[i].requiredPermission
			e.IsPublic = s.routes[i].isPublic
		}
		all = append(all, e)
		return nil
	})
	return all, err
}
