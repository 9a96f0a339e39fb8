package api_test

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/services/api"
)

// openAPIDocument is the part of an OpenAPI document that the tests read.
type openAPIDocument struct {
	OpenAPI    string
	Info       struct{ Title, Version string }
	Components struct{ Schemas map[string]*openAPISchema }
	Paths      map[string]map[string]struct {
		OperationID, Summary string
		Responses            map[string]struct{ Description string }
		Security             []map[string]any
		RequestBody          struct {
			Content map[string]struct{ Schema openAPISchema }
		}
		Parameters []struct {
			Name, In string
			Required bool
			Schema   map[string]any
		}
	}
}

type openAPISchema struct {
	Ref        string `json:"$ref"`
	Type       any
	Required   []string
	Properties map[string]openAPISchema
}

// resolveSchema returns the schema that s references, or s itself if it has no $ref.
func (d openAPIDocument) resolveSchema(s openAPISchema) *openAPISchema {
	if s.Ref == "" {
		return &s
	}
	return d.Components.Schemas[strings.TrimPrefix(s.Ref, "#/components/schemas/")]
}

var schemaRefPattern = regexp.MustCompile(`"\$ref":"([^"]*)"`)

// checkOpenAPIDocument checks the served document against the OpenAPI 3.1 rules that handler types
// can violate, and against the router's endpoints.
func (tr *authorizationFixture) checkOpenAPIDocument(endpoints []api.Endpoint) {
	d := tr.openAPI
	if !strings.HasPrefix(d.OpenAPI, "3.1.") || d.Info.Title == "" || d.Info.Version == "" {
		tr.Errorf("the document begins %s %+v", d.OpenAPI, d.Info)
	}
	for _, match := range schemaRefPattern.FindAllStringSubmatch(tr.site.SendRequest(http.MethodGet, "/api/v1/openapi.json", "").Body, -1) {
		if d.resolveSchema(openAPISchema{Ref: match[1]}) == nil {
			tr.Errorf("the document refers to %s, which it lacks", match[1])
		}
	}
	ids := map[string]bool{}
	for path, operations := range d.Paths {
		for method, op := range operations {
			i := slices.IndexFunc(endpoints, func(e api.Endpoint) bool { return e.Path == path && strings.EqualFold(e.Method, method) })
			if i < 0 || ids[op.OperationID] || op.Summary == "" || len(op.Responses) == 0 || endpoints[i].IsPublic != (len(op.Security) == 0) {
				tr.Errorf("%s %s is not in the router, repeats an id, or is not fully described: %+v", method, path, op)
			}
			ids[op.OperationID] = true

			undeclared, named := path, map[string]bool{}
			for _, p := range op.Parameters {
				if named[p.In+p.Name] || p.Schema == nil || p.In == "path" && (!p.Required || !strings.Contains(path, "{"+p.Name+"}")) {
					tr.Errorf("%s %s has a bad parameter: %+v", method, path, p)
				}
				named[p.In+p.Name] = true
				if p.In == "path" {
					undeclared = strings.Replace(undeclared, "{"+p.Name+"}", "", 1)
				}
			}
			if strings.Contains(undeclared, "{") {
				tr.Errorf("%s %s does not declare all of its path's parameters", method, path)
			}
		}
	}
	for _, e := range endpoints {
		if strings.HasPrefix(e.Path, "/api/") && !ids[e.ID] {
			tr.Errorf("the document lacks %s %s", e.Method, e.Path)
		}
	}
}
