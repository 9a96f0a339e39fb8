// Package fhir converts patients, devices and readings to FHIR R4 resources, and parses the
// searches for them. It does no I/O and no access control.
package fhir

import (
	"net/url"

	"github.com/wardwire/wardwire/internal/vitals"
)

// MediaType is the content type of every FHIR response.
const MediaType = "application/fhir+json"

// These URIs name the code systems and identifier systems in the resources that this package
// builds.
const (
	loincSystemURI     = "http://loinc.org"
	ucumSystemURI      = "http://unitsofmeasure.org"
	mdcSystemURI       = "urn:iso:std:iso:11073:10101"
	terminologyBaseURL = "http://terminology.hl7.org/CodeSystem/"

	siteMeasureSystemURI = "urn:wardwire:measure"
	deviceIDSystemURI    = "urn:wardwire:device"
)

// A Resource is a FHIR resource that has a URL, and so can be an entry of a Bundle.
type Resource interface{ getRelativeURL() string }

// ResourceHeader holds the type and id fields that every resource has.
type ResourceHeader struct {
	Type string `json:"resourceType"`
	ID   string `json:"id,omitempty"`
}

func (h ResourceHeader) getRelativeURL() string { return h.Type + "/" + h.ID }

type coding struct {
	System string `json:"system"`
	Code   string `json:"code"`
}

type codeableConcept struct {
	Coding []coding `json:"coding"`
	Text   string   `json:"text,omitempty"`
}

func newTerminologyConcept(codeSystemName, code string) *codeableConcept {
	return &codeableConcept{Coding: []coding{{terminologyBaseURL + codeSystemName, code}}}
}

type identifier struct {
	Use    string           `json:"use,omitempty"`
	Type   *codeableConcept `json:"type,omitempty"`
	System string           `json:"system"`
	Value  string           `json:"value"`
}

type reference struct {
	RelativeURL string `json:"reference"`
}

// A Bundle is a FHIR searchset Bundle resource, which holds one page of a search's results.
type Bundle struct {
	ResourceHeader
	BundleType string        `json:"type"`
	Timestamp  vitals.Time   `json:"timestamp"`
	Links      []bundleLink  `json:"link"`
	Entries    []bundleEntry `json:"entry,omitempty"`
}

type bundleLink struct {
	Relation string `json:"relation"`
	URL      string `json:"url"`
}

type bundleEntry struct {
	FullURL  string   `json:"fullUrl"`
	Resource Resource `json:"resource"`
	Search   struct {
		Mode string `json:"mode"`
	} `json:"search"`
}

// NewBundle returns a searchset Bundle that holds resources, the results of searchURL on the server
// at baseURL. nextCursor is the cursor of the following page, or "" on the last page.
func NewBundle[R Resource](baseURL string, searchURL url.URL, resources []R, nextCursor string) Bundle {
	b := Bundle{ResourceHeader: ResourceHeader{Type: "Bundle"}, BundleType: "searchset", Timestamp: vitals.Now(), Links: []bundleLink{{"self", searchURL.String()}}}
	if nextCursor != "" {
		query := searchURL.Query()
		query.Set(cursorParameter, nextCursor)
		searchURL.RawQuery = query.Encode()
		b.Links = append(b.Links, bundleLink{"next", searchURL.String()})
	}
	for _, r := range resources {
		e := bundleEntry{FullURL: baseURL + "/" + r.getRelativeURL(), Resource: r}
		e.Search.Mode = "match"
		b.Entries = append(b.Entries, e)
	}
	return b
}
