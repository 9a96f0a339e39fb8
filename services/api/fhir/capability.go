package fhir

import (
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

type jsonObject = map[string]any

// BuildCapabilityStatement returns the FHIR CapabilityStatement of the server at baseURL, which
// runs the given software version.
func BuildCapabilityStatement(baseURL, version string) any {
	observation := buildResourceCapability("Observation", observationSearchParameters)
	observation["operation"] = []jsonObject{{"name": "lastn", "definition": "http://hl7.org/fhir/OperationDefinition/Observation-lastn"}}
	var supported []string
	for _, k := range listObservationKinds(vitals.BuiltinCatalog) {
		if k.profileURL != "" && !slices.Contains(supported, k.profileURL) {
			supported = append(supported, k.profileURL)
		}
	}
	observation["supportedProfile"] = supported

	return jsonObject{
		"resourceType": "CapabilityStatement", "status": "active", "kind": "instance", "date": vitals.Now(),
		"fhirVersion": "4.0.1", "format": []string{"json"},
		"software":       jsonObject{"name": "Wardwire", "version": version},
		"implementation": jsonObject{"description": "Vital signs from bedside devices", "url": baseURL},
		"rest": []jsonObject{{
			"mode":     "server",
			"security": jsonObject{"description": "Send a Wardwire token as a bearer token."},
			"resource": []jsonObject{buildResourceCapability("Patient", patientSearchParameters), buildResourceCapability("Device", deviceSearchParameters), observation},
		}},
	}
}

// buildResourceCapability returns the CapabilityStatement entry for resourceType. It omits the
// parameters with no fhirType, which are modifiers, chains and result options.
func buildResourceCapability[S any](resourceType string, supportedParameters []searchParameter[S]) jsonObject {
	var parameters []jsonObject
	for _, p := range supportedParameters {
		if p.fhirType != "" {
			parameters = append(parameters, jsonObject{"name": p.name, "type": p.fhirType})
		}
	}
	return jsonObject{"type": resourceType, "interaction": []jsonObject{{"code": "read"}, {"code": "search-type"}}, "searchParam": parameters}
}
