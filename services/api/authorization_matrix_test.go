package api_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/services/api"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// These expectations restate docs/security.md, independently of the access package's policy table.
var (
	rolesByPermission = map[access.Permission]string{
		access.PermissionReadOwnSession:  "admin clinician engineer display integration",
		access.PermissionViewWardBoard:   "admin clinician display integration",
		access.PermissionReadPatients:    "admin clinician integration",
		access.PermissionChangePatients:  "admin clinician integration",
		access.PermissionClinicalActions: "admin clinician",
		access.PermissionEmergencyAccess: "clinician",
		access.PermissionReadDevices:     "admin clinician engineer integration",
		access.PermissionManageDevices:   "admin engineer",
		access.PermissionAdministerSite:  "admin",
	}

	publicRoutePattern = regexp.MustCompile(`^(POST /session(/pair)?|GET /(openapi\.json|session/(link|methods|sso|sso/callback)|fhir/metadata))$`)

	// permittedRolesByRoute gives, for each route pattern, the largest set of roles that a matching
	// route may allow, whichever permission the route declares. The first matching pattern applies.
	permittedRolesByRoute = []struct {
		route *regexp.Regexp
		roles string
	}{
		{regexp.MustCompile(` /(users|channels|tokens|displays|sign-in-links|audit|backup|restore)\b`), "admin"},
		{regexp.MustCompile(`^(PUT|DELETE) /score-tables\b`), "admin"},
		{regexp.MustCompile(`^GET /fhir/Device`), "admin clinician engineer integration"},
		{regexp.MustCompile(` /(patients|fhir)\b|/(readings|waveforms|rejects)$`), "admin clinician integration"},
		{regexp.MustCompile(`^GET /(wards/|alerts)|/(lock|presence)$`), "admin clinician display integration"},
		{regexp.MustCompile(`^GET | /session`), "admin clinician engineer display integration"},
		{regexp.MustCompile(` /(devices|fleet|models|ca|authorities)\b`), "admin engineer"},
		{regexp.MustCompile(``), "admin clinician engineer integration"},
	}

	// wardScopedRoutePattern matches the routes that name a patient or ward, and so must deny staff
	// of other wards.
	wardScopedRoutePattern = regexp.MustCompile(` /(patients|wards|fhir/Patient)/\{`)
	// sessionEndingRoutePattern matches the routes that end or lock a session, and so need a new
	// credential for each call.
	sessionEndingRoutePattern = regexp.MustCompile(`^DELETE /session$|/lock$`)
	pathParameterPattern      = regexp.MustCompile(`([^/]*)/\{([^}]*)\}`)
)

// The leak markers are unique values in the data of one patient on ward icu. Tests search responses
// for these values to detect leaks.
const (
	leakMarkerName          = "Zqxmarkedname"
	leakMarkerMRN           = "ZQX7654321"
	leakMarkerBirthDate     = "1931-07-19"
	leakMarkerHeartRate     = "187.625"
	leakMarkerExtraField    = "zqxextrafield"
	leakMarkerRejectPayload = "zqxrefusedpayload"
)

var identifyingLeakMarkers = []string{leakMarkerName, leakMarkerMRN, leakMarkerBirthDate, leakMarkerExtraField, leakMarkerRejectPayload}

// A testCaller is a user, token or anonymous client with which each route is called.
type testCaller struct {
	actor, role    string
	isOnOtherWard  bool // limited to a ward that the patient is not on
	signIn         func() *sitetest.Site
	signedInClient *sitetest.Site
}

func (c testCaller) canReadPatient() bool {
	return !c.isOnOtherWard && (c.role == "admin" || c.role == "clinician" || c.role == "integration")
}

// An authorizationFixture is a site on which every route is called by every testCaller.
type authorizationFixture struct {
	*testing.T
	site            *sitetest.Site
	patientID       string
	parameterValues map[string]string // by parameter name or collection name
	openAPI         openAPIDocument

	mu                   sync.Mutex
	expectedAuditEntries map[string]bool // entries that the audit log must contain
}

func TestAuthorization_EveryRouteWithEveryCaller(t *testing.T) {
	endpoints, err := api.ListEndpoints()
	if err != nil {
		t.Fatal(err)
	}
	// GETs run first and DELETEs last, so that the data still exists when it is read.
	order := map[string]int{http.MethodGet: -1, http.MethodDelete: 1}
	slices.SortFunc(endpoints, func(a, b api.Endpoint) int {
		return cmp.Or(order[a.Method]-order[b.Method], cmp.Compare(a.Path, b.Path), cmp.Compare(a.Method, b.Method))
	})
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		tr := newAuthorizationFixture(t, sitetest.Start(t, b))
		tr.checkOpenAPIDocument(endpoints)
		callers := tr.createCallers()
		unauthorizedCallers := slices.DeleteFunc(slices.Clone(callers), testCaller.canReadPatient)
		authorizedCallers := slices.DeleteFunc(callers, func(c testCaller) bool { return !c.canReadPatient() })

		stateBefore := tr.snapshotPatientState()
		for _, e := range endpoints {
			if tr.checkEndpointAuthorization(e, unauthorizedCallers); e.Method == http.MethodGet {
				tr.checkEndpointAuthorization(e, authorizedCallers)
			}
		}
		if after := tr.snapshotPatientState(); after != stateBefore {
			t.Errorf("someone with no right to the patient changed\n%s\nto\n%s", stateBefore, after)
		}
		for _, e := range endpoints {
			if e.Method != http.MethodGet {
				tr.checkEndpointAuthorization(e, authorizedCallers)
			}
		}
		tr.checkAuditLog()
	})
}

func newAuthorizationFixture(t *testing.T, site *sitetest.Site) *authorizationFixture {
	site.AdmitPatient("surgery", "1", "Other")
	site.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": "icu", "name": "Intensive care"})
	patient := site.CallAPI(http.MethodPost, "/patients", sitetest.JSONObject{
		"mrn": leakMarkerMRN, "family_name": leakMarkerName, "given_name": leakMarkerName, "birth_date": leakMarkerBirthDate, "ward": "icu", "bed": "1",
	})["id"].(string)
	device := site.AddDevice("monitor-1")
	link := site.LinkDevice(patient, device.ID, time.Now().Add(-time.Hour))
	device.Publish(
		fmt.Sprintf(`{"time":%d,"heart_rate":%s,"note":%q}`, time.Now().UnixMilli(), leakMarkerHeartRate, leakMarkerExtraField),
		fmt.Sprintf(`{"time":%q,"heart_rate":%s,"name":%q}`, leakMarkerRejectPayload, leakMarkerHeartRate, leakMarkerName))
	site.WaitForReadings("/patients/"+patient, 1)
	site.AddUser("spare", "engineer")

	tr := &authorizationFixture{T: t, site: site, patientID: patient, expectedAuditEntries: map[string]bool{}, parameterValues: map[string]string{
		"patient": patient, "subject": patient, "_id": patient, "ward": "icu", "device": device.ID, "link": link, "user": "spare",
		"alert":  sitetest.WaitForAPIListItems[alerts.Alert](site, "/alerts?ward=icu", 1)[0].ID,
		"reject": sitetest.WaitForAPIListItems[struct{ ID string }](site, "/devices/monitor-1/rejects", 1)[0].ID,
		// Search terms are only prefixes of markers, so that a response that echoes the query is
		// not a leak.
		"q": leakMarkerName[:8], "name": leakMarkerName[:8], "family": leakMarkerName[:8],
	}}
	site.RequireNoError(json.Unmarshal([]byte(site.SendRequest(http.MethodGet, "/api/v1/openapi.json", "").Body), &tr.openAPI))
	var bundle struct {
		Entry []struct{ Resource struct{ ID string } }
	}
	site.RequireNoError(json.Unmarshal([]byte(site.SendRequest(http.MethodGet, "/fhir/Observation?patient="+patient, "").Body), &bundle))
	tr.parameterValues["observation"] = bundle.Entry[0].Resource.ID
	return tr
}

func (tr *authorizationFixture) createCallers() []testCaller {
	all := []testCaller{{signIn: func() *sitetest.Site { return tr.site.WithToken("") }}}
	user := func(id, role string, wards ...string) testCaller {
		tr.site.AddUser(id, role, wards...)
		return testCaller{actor: "user:" + id, role: role, signIn: func() *sitetest.Site { return tr.site.SignIn(id) }}
	}
	token := func(name, role string, wards ...string) testCaller {
		site := tr.site.AddToken(name, role, wards...)
		return testCaller{actor: "token:" + name, role: role, signIn: func() *sitetest.Site { return site }}
	}
	elsewhere := func(c testCaller) testCaller { c.isOnOtherWard = true; return c }
	all = append(all,
		user("admin", "admin"), user("nurse", "clinician", "icu"), user("engineer", "engineer"),
		token("ehr", "integration"), token("screen", "display", "icu"),
		elsewhere(user("surgeon", "clinician", "surgery")),
		elsewhere(token("theatre", "integration", "surgery")),
		elsewhere(token("corridor", "display", "surgery")))
	for i := range all {
		all[i].signedInClient = all[i].signIn()
	}
	return all
}

// snapshotPatientState returns, as text, the state that an unauthorized caller must not be able to
// change.
func (tr *authorizationFixture) snapshotPatientState() string {
	get := func(path string) string { return tr.site.SendRequest(http.MethodGet, "/api/v1"+path, "").Body }
	text := get("/patients?ward=icu") + get("/patients/"+tr.patientID+"/links") + get("/wards/icu") + get("/wards/icu/limits")
	for _, actor := range []string{"surgeon", "theatre", "corridor", "screen", "engineer"} {
		if strings.Contains(get("/alerts"), `"`+actor+`"`) {
			text += "an alert silenced by " + actor
		}
	}
	return text
}

func (tr *authorizationFixture) checkEndpointAuthorization(e api.Endpoint, callers []testCaller) {
	name := e.Method + " " + strings.TrimPrefix(e.Path, "/api/v1")
	if e.IsPublic != publicRoutePattern.MatchString(name) || !e.IsPublic && rolesByPermission[e.Permission] == "" {
		tr.Errorf("%s has no rule, or is public and should not be, or the reverse", name)
		return
	}
	for _, limit := range permittedRolesByRoute {
		if !limit.route.MatchString(name) {
			continue
		}
		for role := range strings.FieldsSeq(rolesByPermission[e.Permission]) {
			if !strings.Contains(limit.roles, role) {
				tr.Errorf("%s is open to the role %s", name, role)
			}
		}
		break
	}
	var requests sync.WaitGroup
	for _, c := range callers {
		if sessionEndingRoutePattern.MatchString(name) {
			c.signedInClient = c.signIn()
		}
		requests.Go(func() { tr.checkEndpointAsCaller(e, name, c) })
	}
	requests.Wait()
}

func (tr *authorizationFixture) checkEndpointAsCaller(e api.Endpoint, routeName string, c testCaller) {
	allowed := e.IsPublic || c.role != "" && strings.Contains(rolesByPermission[e.Permission], c.role)
	if c.isOnOtherWard && wardScopedRoutePattern.MatchString(routeName) && e.Permission != access.PermissionEmergencyAccess {
		allowed = false
	}
	if routeName == "DELETE /session" && strings.HasPrefix(c.actor, "display:") {
		allowed = false // only an admin unpairs a screen
	}
	body := ""
	switch {
	case e.Method == http.MethodGet:
	case c.canReadPatient() || e.Permission == access.PermissionEmergencyAccess:
		body = "{" // passes authorization, then fails to parse
	default:
		body = tr.buildRequestBody(e)
	}
	for _, target := range tr.buildRequestURLs(e, allowed) {
		response := c.signedInClient.SendRequest(e.Method, target, body)
		description := fmt.Sprintf("%s %s as %q answered %d %.300s", e.Method, target, c.actor, response.Status, response.Body)
		refused := response.Status == http.StatusUnauthorized || response.Status == http.StatusForbidden
		switch {
		case response.Status == http.StatusInternalServerError || response.Header.Get("Cache-Control") != "no-store":
			tr.Errorf("a failure, or an answer that may be cached: %s", description)
		case !allowed && (!refused || (response.Status == http.StatusUnauthorized) != (c.role == "")):
			tr.Errorf("not refused: %s", description)
		case allowed && refused && !e.IsPublic && (c.canReadPatient() || !c.isOnOtherWard && !strings.Contains(target, tr.patientID)):
			tr.Errorf("refused: %s", description)
		case refused && c.role != "" && !e.IsPublic:
			tr.expectAuditEntry(c.actor, e.ID, audit.OutcomeRefused)
		}

		markers := slices.Concat(identifyingLeakMarkers, []string{leakMarkerHeartRate})
		if c.canReadPatient() {
			if findLeakedMarker(response.Body, markers) != "" {
				tr.expectAuditEntry(c.actor, e.ID, "showed the patient")
			}
			continue
		}
		if c.role == "display" && !c.isOnOtherWard {
			markers = identifyingLeakMarkers
		} else if !strings.Contains(target, tr.patientID) {
			markers = append(markers, tr.patientID)
		}
		if marker := findLeakedMarker(response.Body, markers); marker != "" {
			tr.Errorf("leaked %s: %s", marker, description)
		}
	}
}

func findLeakedMarker(text string, markers []string) string {
	for _, marker := range markers {
		if strings.Contains(strings.ToLower(text), strings.ToLower(marker)) {
			return marker
		}
	}
	return ""
}

// buildRequestURLs returns e's path with the patient's ids substituted. If includeFilters is
// set, it adds one target for each query parameter that could select the patient.
func (tr *authorizationFixture) buildRequestURLs(e api.Endpoint, includeFilters bool) []string {
	path := pathParameterPattern.ReplaceAllStringFunc(e.Path, func(part string) string {
		names := pathParameterPattern.FindStringSubmatch(part)
		collection := strings.TrimSuffix(strings.ToLower(names[1]), "s")
		return names[1] + "/" + cmp.Or(tr.parameterValues[names[2]], tr.parameterValues[collection], "unknown")
	})
	required, optional := url.Values{}, []url.Values{{}}
	for _, p := range tr.openAPI.Paths[e.Path][strings.ToLower(e.Method)].Parameters {
		switch value := tr.parameterValues[p.Name]; {
		case p.In != "query":
		case p.Required:
			required.Set(p.Name, cmp.Or(value, "1"))
		case value != "" && includeFilters:
			optional = append(optional, url.Values{p.Name: {value}})
		}
	}
	if strings.HasPrefix(e.Path, "/fhir/") && includeFilters { // FHIR parameters are not in the OpenAPI document
		for _, name := range []string{"patient", "subject", "_id", "name", "family"} {
			optional = append(optional, url.Values{name: {tr.parameterValues[name]}})
		}
	}
	var targets []string
	for _, query := range optional {
		maps.Copy(query, required)
		targets = append(targets, path+"?"+query.Encode())
	}
	return targets
}

// buildRequestBody returns a JSON body with e's required fields. It uses the ids of the patient,
// their ward and their device wherever a field accepts one.
func (tr *authorizationFixture) buildRequestBody(e api.Endpoint) string {
	expected := tr.openAPI.resolveSchema(tr.openAPI.Paths[e.Path][strings.ToLower(e.Method)].RequestBody.Content["application/json"].Schema)
	body := sitetest.JSONObject{}
	for name, field := range expected.Properties {
		if id := tr.parameterValues[name]; id != "" && field.Type == "string" {
			body[name] = id
		} else if slices.Contains(expected.Required, name) {
			body[name] = map[string]any{"string": "x", "integer": 1, "number": 1, "boolean": true, "<nil>": sitetest.JSONObject{}}[fmt.Sprint(field.Type)]
		}
	}
	text, _ := json.Marshal(body)
	return string(text)
}

func (tr *authorizationFixture) expectAuditEntry(actor, action string, outcome audit.Outcome) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.expectedAuditEntries[fmt.Sprint(actor, " ", action, " ", outcome)] = true
}

// checkAuditLog fails the test unless the audit log has an entry for every refused request, and for
// every response that contained a leak marker.
func (tr *authorizationFixture) checkAuditLog() {
	for _, action := range []string{"get-patient", "watch-ward", "list-device-readings", "list-rejects", "search-patients", "fhir-read-observation"} {
		if !tr.expectedAuditEntries["user:nurse "+action+" showed the patient"] {
			tr.Errorf("the nurse found no marker in %s, so the test cannot detect a leak there", action)
		}
	}
	tr.site.CallAPIForErrorStatus(http.MethodDelete, "/tokens/audit-sentinel", nil)
	testenv.WaitUntil(tr, "the audit log to catch up", func() bool {
		return strings.Contains(tr.site.SendRequest(http.MethodGet, "/api/v1/audit?actor=token:admin.token", "").Body, "audit-sentinel")
	})
	for _, e := range sitetest.ListAll[audit.Entry](tr.site, "/audit") {
		delete(tr.expectedAuditEntries, fmt.Sprint(e.Actor, " ", e.Action, " ", e.Outcome))
		if slices.Contains(e.PatientIDs, tr.patientID) {
			delete(tr.expectedAuditEntries, e.Actor+" "+e.Action+" showed the patient")
		}
	}
	for missing := range tr.expectedAuditEntries {
		tr.Errorf("the audit log lacks the entry: %s", missing)
	}
}
