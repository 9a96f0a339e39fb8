package bench

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/certs/certstest"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/test/regiontest"
	"github.com/wardwire/wardwire/test/sitetest"
)

type jsonObject = sitetest.JSONObject

// The first generated ward, and the patient and device of that ward's first bed, exist whatever the
// site's ward count.
var (
	firstWardID           = regiontest.FormatWardID(0)
	firstGeneratedPatient = regiontest.GeneratePatient(0)
	firstDeviceID         = regiontest.FormatDeviceID(0)
)

const testPassword = "correct horse battery"

type apiRoute struct{ method, path string }

func (r apiRoute) String() string { return r.path + " " + r.method }

var pathParameterPattern = regexp.MustCompile(`\{\w+\}`)

func (r *multiWardSiteFixture) fetchOpenAPIRoutes() map[string]apiRoute {
	var document struct {
		Paths map[string]map[string]struct{ OperationID string }
	}
	r.RequireNoError(r.Do(r.T.Context(), http.MethodGet, "/openapi.json", nil, &document))
	routes := map[string]apiRoute{}
	for path, methods := range document.Paths {
		for method, operation := range methods {
			routes[operation.OperationID] = apiRoute{strings.ToUpper(method), path}
		}
	}
	return routes
}

func (r *multiWardSiteFixture) mustSendRequest(method, path, body string) sitetest.HTTPResponse {
	response := r.SendRequest(method, path, body)
	if response.Status >= http.StatusBadRequest {
		r.T.Fatalf("%s %s: %d %s", method, path, response.Status, response.Body)
	}
	return response
}

// Each optional argument of timeAPIOperation has a distinct type, so that a type switch can
// identify the argument.
type (
	queryString        string
	rawBody            string // a request body that is not JSON
	rowLabel           string // a suffix that gives the call its own row in the table
	allowedErrorStatus int    // an error status that does not fail the benchmark
)

// apiResponse is an HTTP response, with the decoded fields of its body if that is a JSON object.
type apiResponse struct {
	sitetest.HTTPResponse
	bodyFields jsonObject
}

func (r apiResponse) getStringField(name string) string { return r.bodyFields[name].(string) }

func (r apiResponse) getFirstItemID() string {
	return r.bodyFields["items"].([]any)[0].(jsonObject)["id"].(string)
}

// timeAPIOperation calls the API operation operationID and records the duration. requestOptions
// holds one string per path parameter, and optionally a queryString, rawBody, rowLabel or
// allowedErrorStatus, a *sitetest.Site whose credentials to use, and a body to send as JSON.
func (r *multiWardSiteFixture) timeAPIOperation(operationID string, requestOptions ...any) (response apiResponse) {
	route := r.routesByOperationID[operationID]
	name, path, site, body, allowed := route.String(), route.path, r.Site, "", 0
	for _, option := range requestOptions {
		switch option := option.(type) {
		case string:
			path = strings.Replace(path, pathParameterPattern.FindString(path), option, 1)
		case queryString:
			path += "?" + string(option)
		case rowLabel:
			name += " " + string(option)
		case *sitetest.Site:
			site = option
		case allowedErrorStatus:
			allowed = int(option)
		case rawBody:
			body = string(option)
		default:
			encoded, err := json.Marshal(option)
			r.RequireNoError(err)
			body = string(encoded)
		}
	}
	r.recordActionTiming(name, func() { response.HTTPResponse = site.SendRequest(route.method, path, body) })
	if response.Status >= http.StatusBadRequest && response.Status != allowed {
		r.T.Fatalf("%s %s: %d %s", route.method, path, response.Status, response.Body)
	}
	_ = json.Unmarshal([]byte(response.Body), &response.bodyFields) // not every response is JSON
	return response
}

// timeAllRoutes records the duration of a request to every API route. Each call creates resources
// under new random names, so that calls can be repeated.
func (r *multiWardSiteFixture) timeAllRoutes() {
	nurse := r.SignIn("nurse-0-0")
	for range 3 {
		r.timeReadRoutes(nurse)
		r.timeFHIRRoutes()
	}
	r.timeUserRoutes(newRandomName())
	r.timePatientRoutes(newRandomName())
	r.timeDeviceRoutes(newRandomName())
	r.timeCARoutes(newRandomName())
	r.timeHL7Operations(newRandomName())
}

func newRandomName() string { return "z" + strings.ToLower(rand.Text()[:10]) }

func (r *multiWardSiteFixture) timeReadRoutes(nurseSession *sitetest.Site) {
	for resourceID, ids := range map[string]string{
		firstWardID:              "get-ward get-board watch-ward get-ward-limits list-rounds",
		firstGeneratedPatient.ID: "get-patient list-links list-holds list-patient-readings get-trend export-readings get-stay-limits list-patient-alerts list-observations",
		firstDeviceID:            "get-device list-certificates list-device-readings",
	} {
		for id := range strings.FieldsSeq(ids) {
			r.timeAPIOperation(id, resourceID)
		}
	}
	for id := range strings.FieldsSeq("get-openapi get-session list-sign-in-methods get-ca get-fleet-intervals list-measures list-layouts list-models count-devices list-feeds") {
		r.timeAPIOperation(id)
	}
	const page = "limit=50"
	for id := range strings.FieldsSeq("list-devices search-patients list-alerts list-unclaimed list-wards list-users list-tokens list-displays list-authorities read-audit list-hl7-messages") {
		r.timeAPIOperation(id, queryString(page))
	}
	for id, filters := range map[string][]string{
		"list-devices":    {"ward=" + firstWardID, "q=" + firstDeviceID, "state=sending", "expiring=30"},
		"search-patients": {"ward=" + firstWardID, "q=smith", "q=" + firstGeneratedPatient.MRN, "q=" + firstDeviceID},
		"list-alerts":     {"ward=" + firstWardID},
		"list-unclaimed":  {"ward=" + firstWardID},
		"read-audit":      {"actor=token:admin.token"},
	} {
		for _, filter := range filters {
			r.timeAPIOperation(id, queryString(page+"&"+filter), rowLabel("?"+filter))
		}
	}
	for id := range strings.FieldsSeq("search-patients list-alerts list-unclaimed") {
		r.timeAPIOperation(id, queryString(page), nurseSession, rowLabel("by a nurse"))
	}
	r.timeAPIOperation("list-breaches", firstWardID, queryString("measure=heart_rate&above=60"))
	r.timeAPIOperation("list-dependants", r.timeAPIOperation("list-authorities").getFirstItemID(), queryString(page))
	r.timeAPIOperation("get-search-index", allowedErrorStatus(http.StatusConflict)) // there is no OpenSearch
	r.recordActionTiming("/metrics GET", func() { r.mustSendRequest(http.MethodGet, "/metrics", "") })
}

// timeFHIRRoutes records the duration of a request to each FHIR route. The routes are listed
// explicitly, since the OpenAPI document omits them.
func (r *multiWardSiteFixture) timeFHIRRoutes() {
	get := func(path, id string) (response sitetest.HTTPResponse) {
		r.recordActionTiming("/fhir/"+path+" GET", func() {
			response = r.mustSendRequest(http.MethodGet, "/fhir/"+strings.Replace(path, "{id}", id, 1), "")
		})
		return response
	}
	for _, path := range []string{
		"metadata", "Patient", "Patient?family=smith", "Patient/{id}", "Device", "Device?patient={id}", "Observation/$lastn?category=vital-signs&patient={id}",
	} {
		get(path, firstGeneratedPatient.ID)
	}
	get("Device/{id}", firstDeviceID)
	var bundle struct {
		Entry []struct{ Resource struct{ ID string } }
	}
	r.RequireNoError(json.Unmarshal([]byte(get("Observation?patient={id}", firstGeneratedPatient.ID).Body), &bundle))
	get("Observation/{id}", bundle.Entry[0].Resource.ID)
}

func (r *multiWardSiteFixture) timeUserRoutes(uniqueName string) {
	anonymous, account := r.WithToken(""), jsonObject{"role": "clinician", "wards": []string{firstWardID}}
	r.timeAPIOperation("add-user", jsonObject{"id": uniqueName, "role": "clinician"})
	r.timeAPIOperation("update-user", uniqueName, account)
	r.timeAPIOperation("get-user", uniqueName)
	r.timeAPIOperation("reset-password", uniqueName, jsonObject{"password": testPassword})
	_, code, _ := strings.Cut(r.timeAPIOperation("add-sign-in-link", jsonObject{"user": uniqueName}).getStringField("path"), "?")
	r.timeAPIOperation("lock-session", firstWardID, r.WithToken(r.timeAPIOperation("use-sign-in-link", queryString(code), anonymous).GetFirstCookieValue()))
	nurse := r.WithToken(r.timeAPIOperation("sign-in", jsonObject{"user": uniqueName, "password": testPassword}, anonymous).GetFirstCookieValue())
	r.timeAPIOperation("renew-session", nurse)
	r.timeAPIOperation("add-ward", jsonObject{"id": uniqueName, "name": uniqueName})
	r.timeAPIOperation("declare-emergency", uniqueName, jsonObject{"reason": "A benchmark"}, nurse)
	r.timeAPIOperation("sign-out", r.WithToken(r.timeAPIOperation("change-password", jsonObject{"current": testPassword, "password": testPassword + "!"}, nurse).GetFirstCookieValue()))
	r.timeAPIOperation("begin-sign-on", anonymous) // both sign-on calls return early, since no provider is configured
	r.timeAPIOperation("sign-on", anonymous)

	r.timeAPIOperation("add-token", jsonObject{"name": uniqueName, "role": "integration"})
	r.timeAPIOperation("revoke-token", uniqueName)
	r.timeAPIOperation("pair-display", jsonObject{"code": r.timeAPIOperation("add-display", jsonObject{"name": uniqueName, "ward": firstWardID}).getStringField("code")}, anonymous)
	r.timeAPIOperation("revoke-display", uniqueName)
	r.timeAPIOperation("add-join-token", jsonObject{})
	r.timeAPIOperation("unpark")
	r.timeAPIOperation("reindex", allowedErrorStatus(http.StatusConflict))
}

func (r *multiWardSiteFixture) timePatientRoutes(uniqueName string) {
	r.timeAPIOperation("add-ward", jsonObject{"id": uniqueName, "name": uniqueName})
	r.timeAPIOperation("update-ward", uniqueName, jsonObject{"name": uniqueName, "beds": []string{"1", "2", "3"}})
	r.timeAPIOperation("set-ward-limits", firstWardID, jsonObject{"limits": jsonObject{}})
	r.timeAPIOperation("add-device", jsonObject{"id": uniqueName, "gateway": sharedGatewayDeviceID})
	id := r.timeAPIOperation("add-patient", jsonObject{"mrn": uniqueName, "family_name": "Okafor"}).getStringField("id")
	r.timeAPIOperation("update-patient", id, jsonObject{"mrn": uniqueName, "family_name": "Okafor", "given_name": "Ada"})
	r.timeAPIOperation("admit-patient", id, jsonObject{"ward": uniqueName, "bed": "1"})
	r.timeAPIOperation("transfer-patient", id, jsonObject{"ward": uniqueName, "bed": "2"})
	r.timeAPIOperation("set-stay-limits", id, jsonObject{"limits": jsonObject{}, "spo2_scale_2": true})
	r.timeAPIOperation("add-observations", id, jsonObject{"consciousness": "alert", "oxygen": false})
	link := r.timeAPIOperation("add-link", id, jsonObject{"device": uniqueName, "from": time.Now().Add(-time.Minute)}).getStringField("id")
	r.publishViaGateway(uniqueName, sitetest.FormatHeartRatePayload(time.Now(), 200))
	alert := sitetest.WaitForAPIListItems[alerts.Alert](r.Site, "/alerts?ward="+uniqueName, 1)[0].ID
	r.timeAPIOperation("pause-alert", alert)
	r.timeAPIOperation("acknowledge-alert", alert)
	r.timeAPIOperation("dismiss-device", uniqueName, uniqueName, allowedErrorStatus(http.StatusNotFound))
	r.timeAPIOperation("set-away", id, jsonObject{"minutes": 5})
	r.timeAPIOperation("confirm-holds", id, jsonObject{"device": uniqueName, "reason": "A benchmark"}, allowedErrorStatus(http.StatusConflict))
	r.timeAPIOperation("end-link", id, link)
	r.timeAPIOperation("correct-link", id, link, jsonObject{"reason": "A benchmark"})
	duplicate := r.timeAPIOperation("import-patients", rawBody("mrn,family name\n"+uniqueName+"-twin,Okafor\n")).bodyFields["rows"].([]any)[0].(jsonObject)["patient"]
	r.timeAPIOperation("merge-patient", id, jsonObject{"patient": duplicate})
	r.timeAPIOperation("discharge-patient", id)
}

func (r *multiWardSiteFixture) publishViaGateway(device, payload string) {
	connection, err := r.gateway.Dial()
	r.RequireNoError(err)
	defer connection.Disconnect(0)
	r.RequireNoError(sitetest.WaitForMQTTToken(connection.Publish("devices/"+device+"/readings", 1, false, payload)))
}

// publishInvalidMessage publishes an invalid payload for deviceID, and returns the id of the record
// that the server stores for the rejected message.
func (r *multiWardSiteFixture) publishInvalidMessage(deviceID string) string {
	r.publishViaGateway(deviceID, `{"HRT": 70}`)
	return sitetest.WaitForAPIListItems[struct{ ID string }](r.Site, "/devices/"+deviceID+"/refusals", 1)[0].ID
}

func (r *multiWardSiteFixture) timeDeviceRoutes(deviceID string) {
	_, csr, err := certs.GenerateKeyAndCSR(deviceID)
	r.RequireNoError(err)
	r.timeAPIOperation("import-devices", rawBody("id,gateway\n"+deviceID+","+sharedGatewayDeviceID+"\n"))
	r.timeAPIOperation("update-device", deviceID, jsonObject{"label": "A benchmark", "ward": firstWardID})
	r.timeAPIOperation("put-measure", "tcpco2", jsonObject{"unit": "kPa", "min": 0, "max": 20})
	r.timeAPIOperation("get-measure", "tcpco2")
	r.timeAPIOperation("create-measure", jsonObject{"name": "lactate", "unit": "mmol/L", "min": 0, "max": 30}, allowedErrorStatus(http.StatusConflict)) // a repeat conflicts
	r.timeAPIOperation("set-ward-layout", regiontest.FormatWardID(0), jsonObject{"preset": "general"})
	r.timeAPIOperation("get-ward-layout", regiontest.FormatWardID(0))
	r.timeAPIOperation("put-model", deviceID, jsonObject{})
	r.timeAPIOperation("get-model", deviceID)
	r.timeAPIOperation("delete-model", deviceID)
	r.timeAPIOperation("set-fleet-intervals", oneSecondHeartRateIntervalBody)
	r.timeAPIOperation("set-device-intervals", deviceID, oneSecondHeartRateIntervalBody)
	r.timeAPIOperation("get-device-intervals", deviceID)

	r.timeAPIOperation("preview-reject", deviceID, r.publishInvalidMessage(deviceID), jsonObject{})
	r.timeAPIOperation("list-rejects", deviceID)
	r.timeAPIOperation("list-refusals", deviceID)
	r.timeAPIOperation("replay-rejects", deviceID, jsonObject{})

	r.timeAPIOperation("make-enrolment-token", deviceID)
	r.timeAPIOperation("make-enrolment-tokens", jsonObject{"devices": []string{deviceID}})
	r.timeAPIOperation("issue-certificates", jsonObject{"orders": []fleet.CertificateRequest{{DeviceID: deviceID, CSR: string(csr)}}})
	r.timeAPIOperation("revoke-certificate", deviceID, r.timeAPIOperation("issue-certificate", deviceID, jsonObject{"csr": string(csr)}).getStringField("serial"))
	r.timeAPIOperation("revoke-device", deviceID)
	r.timeAPIOperation("reinstate-device", deviceID)
}

func (r *multiWardSiteFixture) timeCARoutes(deviceID string) {
	hospital := certstest.NewHospitalCA(r.T)
	admitted := r.timeAPIOperation("admit-authority", jsonObject{"certificate": string(hospital.Chain[:1].PEM())}).getStringField("id")
	r.timeAPIOperation("add-device", jsonObject{"id": deviceID})
	r.timeAPIOperation("register-certificate", deviceID, jsonObject{"certificate": string(hospital.IssueCertificate(r.T, deviceID).Chain[:1].PEM())})
	r.timeAPIOperation("revoke-device", deviceID)
	r.timeAPIOperation("retire-authority", admitted, queryString("force=true"))
	r.timeAPIOperation("replace-ca", jsonObject{})
	r.retireReplacedCAs()
}

// retireReplacedCAs retires every CA except the first and the newest, and issues the gateway a new
// certificate.
func (r *multiWardSiteFixture) retireReplacedCAs() {
	for _, a := range sitetest.ListAll[certs.Authority](r.Site, "/authorities")[1:] {
		if a.Role == certs.RoleReplaced {
			r.CallAPI(http.MethodPost, "/authorities/"+a.ID+"/retire?force=true", nil)
		}
	}
	r.issueGatewayCredentials()
}

func (r *multiWardSiteFixture) timeHL7Operations(uniqueName string) {
	r.timeAPIOperation("add-ward", jsonObject{"id": uniqueName, "name": uniqueName})
	feed := sitetest.DialHL7Sender(r.T, r.mllpAddr)
	defer feed.Close()
	send := func(kind, segments string) {
		message := fmt.Sprintf("MSH|^~\\&|PAS|GH|||%s||%s|%s|P|2.5\r%s\r", time.Now().Format("20060102150405.000-0700"), kind, newRandomName(), segments)
		r.recordActionTiming("HL7 "+kind, func() { feed.SendAndRequireAccepted(message) })
	}
	patientSegments := fmt.Sprintf("PID|||%s||Okafor^Ada||19540327\rPV1||I|%[1]s^^1", uniqueName)
	send("ADT^A01", patientSegments)
	send("ADT^A03", patientSegments)

	_, err := feed.SendAndReadAck("MSH|^~\\&|PAS|GH|||20270101000000||ADT^A01|" + newRandomName() + "|P|2.5\r") // has no patient, so it is parked
	r.RequireNoError(err)
	parked := sitetest.WaitForAPIListItems[hl7log.Summary](r.Site, "/hl7/messages?state=parked", 1)[0].ID
	r.timeAPIOperation("get-hl7-message", parked)
	r.timeAPIOperation("retry-hl7-message", parked)
	r.timeAPIOperation("dismiss-hl7-message", parked)
}
