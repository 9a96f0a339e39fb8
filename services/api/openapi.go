package api

import (
	"context"
	"encoding/json"
	"reflect"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/wardwire/wardwire/internal/platform/apijson"
	"github.com/wardwire/wardwire/internal/vitals"
)

// newHumaConfig returns the huma configuration, with the OpenAPI document's header. The rest of the
// document, and request validation, derive from the handlers' types.
func newHumaConfig(version string) huma.Config {
	config := huma.DefaultConfig("Wardwire", version)
	// huma's built-in pages are disabled: they would bypass authorization, and load scripts from a
	// CDN.
	config.OpenAPIPath = ""
	config.DocsPath = ""
	config.SchemasPath = ""
	config.CreateHooks = nil
	jsonFormat := huma.Format{Marshal: apijson.Write, Unmarshal: json.Unmarshal}
	config.Formats = map[string]huma.Format{"application/json": jsonFormat, "json": jsonFormat}
	// A misspelt filter parameter is an error, so that it cannot return unfiltered results.
	config.RejectUnknownQueryParameters = true

	config.Components.Schemas = huma.NewMapRegistry("#/components/schemas/", getSchemaName)
	config.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[vitals.Time](), reflect.TypeFor[optionalTime]())
	config.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[huma.ErrorModel](), reflect.TypeFor[problemDocument]())
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{
		"token":  {Type: "http", Scheme: "bearer"},
		"cookie": {Type: "apiKey", In: "cookie", Name: sessionCookieName},
	}
	return config
}

func (s *Server) addOpenAPIRoute() {
	document := sync.OnceValues(func() (json.RawMessage, error) { return json.Marshal(s.humaAPI.OpenAPI()) })
	addJSONRoute(s, route{operationID: "get-openapi", methodAndPath: "GET /openapi.json", isPublic: true, skipAudit: true, summary: "This document"},
		func(context.Context, *noContent) (json.RawMessage, error) { return document() })
}
