package acceptance

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/services/api/fhir"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

type fhirObservationValue struct {
	Code             struct{ Text string }
	ValueQuantity    *struct{ Value float64 }
	DataAbsentReason *struct{ Coding []struct{ Code string } }
}

func (r fhirObservationValue) String() string {
	switch {
	case r.ValueQuantity != nil:
		return fmt.Sprint(r.ValueQuantity.Value)
	case r.DataAbsentReason != nil:
		return r.DataAbsentReason.Coding[0].Code
	}
	return ""
}

type fhirResource struct {
	fhirObservationValue
	ResourceType, ID string
	ValueSampledData struct{ Data string }
	Component        []fhirObservationValue
	Patient          struct{ Reference string }
	Entry            []struct{ Resource fhirResource }
	Link             []struct{ Relation, URL string }
}

// getFHIRResource returns the resource and HTTP status for path, which is either relative to /fhir
// or an absolute URL.
func getFHIRResource(site *sitetest.Site, path string) (resource fhirResource, status int) {
	site.T.Helper()
	if !strings.HasPrefix(path, "http") {
		path = site.BaseURL + "/fhir" + path
	}
	request, err := http.NewRequest(http.MethodGet, path, nil)
	site.RequireNoError(err)
	request.Header = http.Header{"Authorization": {"Bearer " + site.BearerToken}, "Accept": {fhir.MediaType}}
	response, err := site.HTTP.Do(request)
	site.RequireNoError(err)
	defer response.Body.Close()
	site.RequireNoError(json.NewDecoder(response.Body).Decode(&resource))
	if got := response.Header.Get("Content-Type"); got != fhir.MediaType || response.StatusCode != http.StatusOK && resource.ResourceType != "OperationOutcome" {
		site.T.Errorf("%s answered %d with a %q as %s", path, response.StatusCode, resource.ResourceType, got)
	}
	return resource, response.StatusCode
}

// searchFHIR returns the resources of every page of the search at path. It calls afterPage, if not
// nil, after each page.
func searchFHIR(site *sitetest.Site, path string, afterPage func()) (found []fhirResource) {
	site.T.Helper()
	for path != "" {
		page, status := getFHIRResource(site, path)
		if status != http.StatusOK {
			site.T.Fatalf("%s answered %d", path, status)
		}
		for _, e := range page.Entry {
			found = append(found, e.Resource)
		}
		path = ""
		for _, l := range page.Link {
			if l.Relation == "next" {
				path = l.URL
			}
		}
		if afterPage != nil {
			afterPage()
		}
	}
	return found
}

func formatFHIRValues(observations []fhirResource) (values []string) {
	for _, o := range observations {
		values = append(values, o.String())
		if o.Component != nil {
			values[len(values)-1] = fmt.Sprint(o.Component)
		}
	}
	return values
}

func collectFHIRIDs(resources []fhirResource) (ids []string) {
	for _, r := range resources {
		ids = append(ids, r.ID)
	}
	return ids
}

// fhirFixture is a site with one patient, who has every kind of Observation at known times.
type fhirFixture struct {
	*sitetest.Site
	device           sitetest.Device
	patientID        string
	linkID           string
	firstReadingTime time.Time
}

const fhirFixtureObservationCount = 13

func newFHIRFixture(t *testing.T, b sitetest.BackEnds) fhirFixture {
	s := fhirFixture{Site: sitetest.Start(t, b), firstReadingTime: time.Now().Add(-time.Hour).Truncate(time.Minute).UTC()}
	s.device = s.AddDevice("bed_1:monitor.a")
	s.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": "icu", "name": "ICU"})
	s.patientID = s.CallAPI(http.MethodPost, "/patients", sitetest.JSONObject{
		"mrn": "007,1", "family_name": "Núñez", "given_name": "Ana María", "birth_date": "1950-06-15", "ward": "icu", "bed": "1",
	})["id"].(string)
	s.linkID = s.LinkDevice(s.patientID, s.device.ID, s.firstReadingTime)
	for minute, values := range []string{
		`"heart_rate":70,"respiratory_rate":14,"spo2":97,"temperature":36.6,"weight":71.5,"glucose":{"value":99,"unit":"mg/dL"}`,
		`"systolic":120,"diastolic":80`,
		`"mean_pressure":61`,
		`"spo2":null,"temperature":98.6`,
		`"heart_rate":71`,
		`"heart_rate":72,"pulse":69`,
	} {
		s.device.Publish(fmt.Sprintf(`{"time":%d,%s}`, s.getTimeAfterFirstReading(minute).UnixMilli(), values))
	}
	s.WaitForReadings("/patients/"+s.patientID, 6)
	return s
}

func (s fhirFixture) getTimeAfterFirstReading(offsetMinutes int) time.Time {
	return s.firstReadingTime.Add(time.Duration(offsetMinutes) * time.Minute)
}

func TestFHIRAPI_SupportsSearchAndReadAndRejectsBadRequests(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		s := newFHIRFixture(t, b)
		t.Run("observations are filtered as asked", s.testObservationSearchParameters)
		t.Run("patients and devices are found", s.testPatientAndDeviceSearch)
		t.Run("invalid or forbidden requests are refused", s.testBadRequestsReturnErrorStatus)
		t.Run("independent software agrees", s.testThirdPartyClientAcceptsResources)
		t.Run("ids and pages hold while data arrives, until a link is corrected", s.testIDsAndPagingSurviveNewReadings)
	})
}

func (s fhirFixture) testObservationSearchParameters(t *testing.T) {
	at := func(n int) string { return s.getTimeAfterFirstReading(n).Format(time.RFC3339) }
	eastern := url.QueryEscape(s.getTimeAfterFirstReading(4).In(time.FixedZone("", 8*3600)).Format("2006-01-02T15:04Z07:00"))
	for query, expected := range map[string]string{
		"?code=59408-5&_sort=date":                                 "[97 unknown]",
		"?code=http://loinc.org|8310-5":                            "[error 36.6]",
		"?code=29463-7,9279-1&code=29463-7":                        "[71.5]",
		"?code=http://snomed.info/sct|8310-5":                      "[]",
		"?code=8480-6":                                             "[]",
		"?combo-code=8480-6&_sort=date":                            "[[120 80] [unknown unknown 61]]",
		"?component-code=8478-0":                                   "[[unknown unknown 61]]",
		"?category=laboratory":                                     "[99]",
		"?code=147842&date=ge" + at(0) + "&date=lt" + at(5):        "[71 70]",
		"?code=147842&date=gt" + at(0) + "&date=le" + at(5):        "[72 71]",
		"?date=" + eastern:                                         "[71]",
		"?date=2019":                                               "[]",
		"/$lastn?code=147842&max=2":                                "[72 71]",
		"/$lastn?category=vital-signs&code=29463-7,85354-9,9279-1": "[71.5 [unknown unknown 61] 14]",
		"/$lastn?category=vital-signs&code=8867-4&date=lt" + at(5): "[71]",
	} {
		got := formatFHIRValues(searchFHIR(s.Site, "/Observation"+query+"&patient=Patient/"+s.patientID, nil))
		if fmt.Sprint(got) != expected {
			t.Errorf("%s gave %v, expected %s", query, got, expected)
		}
	}
	ties := formatFHIRValues(searchFHIR(s.Site, "/Observation/$lastn?code=8867-4&patient.identifier="+url.QueryEscape(`007\,1`), nil))
	if slices.Sort(ties); !slices.Equal(ties, []string{"69", "72"}) {
		t.Errorf("the newest heart rates are %v", ties)
	}
}

func (s fhirFixture) testPatientAndDeviceSearch(t *testing.T) {
	s.AdmitPatient("icu", "2", "Ana")
	long := s.AddDevice(strings.Repeat("_", 64))
	id, device := []string{s.patientID}, []string{"bed.u1.cmonitor..a"}
	for query, expected := range map[string][]string{
		"/Patient?identifier=" + url.QueryEscape(`urn:wardwire:mrn|007\,1`): id,
		"/Patient?identifier=" + url.QueryEscape(`urn:other|007\,1`):        nil,
		"/Patient?family=nun&given=MARIA":                                   id,
		"/Patient?given=ana&birthdate=1950-06-15":                           id,
		"/Patient?name=nunez&birthdate=1950-06-16":                          nil,
		"/Patient?_id=nobody," + s.patientID:                                id,
		"/Device?patient=" + s.patientID:                                    device,
		"/Device?identifier=bed_1:monitor.a":                                device,
		"/Device?_count=1":                                                  {fhir.EncodeDeviceID(long.ID), device[0]},
		"/Observation?patient=nobody":                                       nil,
	} {
		if got := collectFHIRIDs(searchFHIR(s.Site, query, nil)); !slices.Equal(got, expected) {
			t.Errorf("%s gave %v, expected %v", query, got, expected)
		}
	}
	if read, _ := getFHIRResource(s.Site, "/Device/"+device[0]); read.Patient.Reference != "Patient/"+s.patientID {
		t.Errorf("the device is %+v", read)
	}
	if _, status := getFHIRResource(s.Site, "/Device/"+fhir.EncodeDeviceID(long.ID)); status != http.StatusOK {
		t.Errorf("a device with a long id answered %d", status)
	}
}

func (s fhirFixture) testBadRequestsReturnErrorStatus(t *testing.T) {
	newClient := func(role string, wards ...string) *sitetest.Site {
		return s.WithToken(s.CallAPI(http.MethodPost, "/tokens", sitetest.JSONObject{"name": role, "role": role, "wards": wards})["token"].(string))
	}
	otherWardClient, engineer, observationsPath := newClient("clinician", "surgery"), newClient("engineer"), "/Observation?patient="+s.patientID
	observationPath := "/Observation/" + searchFHIR(s.Site, observationsPath, nil)[0].ID
	for _, c := range []struct {
		caller *sitetest.Site
		path   string
		status int
	}{
		{s.Site, "/Observation", 400},
		{s.Site, observationsPath + "&value-quantity=gt100", 400},
		{s.Site, observationsPath + "&code:not=8867-4", 400},
		{s.Site, observationsPath + "&code=", 400},
		{s.Site, observationsPath + "&date=ne2027", 400},
		{s.Site, observationsPath + "&patient=another", 400},
		{s.Site, observationsPath + "&_cursor=x", 400},
		{s.Site, "/Patient?gender=male", 400},
		{s.Site, "/Patient/nobody", 404},
		{s.Site, "/Observation/nothing", 404},
		{s.Site, "/Encounter", 404},
		{s.WithToken(""), "/Patient", 401},
		{s.WithToken(""), "/metadata", 200},
		{engineer, observationsPath, 403},
		{engineer, "/Device?patient=" + s.patientID, 403},
		{otherWardClient, observationsPath, 403},
		{otherWardClient, observationPath, 403},
		{otherWardClient, "/Patient/" + s.patientID, 403},
		{otherWardClient, "/Observation/$lastn?patient=" + s.patientID, 403},
	} {
		if _, status := getFHIRResource(c.caller, c.path); status != c.status {
			t.Errorf("%s answered %d, expected %d", c.path, status, c.status)
		}
	}
	for _, query := range []string{"", "?family=nunez", "?_id=" + s.patientID} {
		if found := searchFHIR(otherWardClient, "/Patient"+query, nil); len(found) > 0 {
			t.Errorf("another ward's clinician found %v by %q", collectFHIRIDs(found), query)
		}
	}
	if device, _ := getFHIRResource(engineer, "/Device/"+fhir.EncodeDeviceID(s.device.ID)); device.ID == "" || device.Patient.Reference != "" {
		t.Errorf("an engineer was shown %+v", device)
	}
	testenv.WaitUntil(t, "the read and the refusal to be audited", func() bool {
		outcomes := map[string]bool{}
		for _, e := range sitetest.ListAll[struct{ Action, Outcome string }](s.Site, "/audit?patient="+s.patientID) {
			outcomes[e.Outcome] = outcomes[e.Outcome] || e.Action == "fhir-search-observations"
		}
		return outcomes["done"] && outcomes["refused"]
	})
}

func (s fhirFixture) testThirdPartyClientAcceptsResources(t *testing.T) {
	output, err := testenv.NewNodeCommand(t, "testdata/fhir", "check.js", s.BaseURL+"/fhir", s.BearerToken, s.patientID, testenv.FindDataSet(t, "fhir-r4/definitions")).Output()
	if err != nil {
		t.Fatal(err)
	}
	var seen struct {
		Pages         int
		IDs           []string
		Profiles      map[string]bool
		BrokenRefused bool
	}
	s.RequireNoError(json.Unmarshal(output, &seen))
	slices.Sort(seen.IDs)
	if seen.Pages != 4 || len(slices.Compact(seen.IDs)) != fhirFixtureObservationCount || len(seen.Profiles) != 6 || !seen.BrokenRefused {
		t.Errorf("the client reported %+v", seen)
	}
}

func (s fhirFixture) testIDsAndPagingSurviveNewReadings(t *testing.T) {
	observationsPath := "/Observation?patient=" + s.patientID
	before := searchFHIR(s.Site, observationsPath, nil)
	arrived := 0
	during := searchFHIR(s.Site, observationsPath+"&_count=2", func() {
		arrived++
		s.device.Publish(sitetest.FormatHeartRatePayload(s.getTimeAfterFirstReading(10+arrived), 80), sitetest.FormatHeartRatePayload(s.getTimeAfterFirstReading(4), 71))
		s.WaitForReadings("/patients/"+s.patientID, 6+arrived)
	})
	if len(before) != fhirFixtureObservationCount || !slices.Equal(collectFHIRIDs(during), collectFHIRIDs(before)) {
		t.Errorf("paging gave %v, expected %v", collectFHIRIDs(during), collectFHIRIDs(before))
	}
	for _, o := range before {
		if read, _ := getFHIRResource(s.Site, "/Observation/"+o.ID); read.ID != o.ID || read.String() != o.String() {
			t.Errorf("%s reads as %+v", o.ID, read)
		}
	}
	s.CallAPI(http.MethodPost, "/patients/"+s.patientID+"/links/"+s.linkID+"/correct", sitetest.JSONObject{"reason": "wrong bed"})
	if _, status := getFHIRResource(s.Site, "/Observation/"+before[0].ID); status != http.StatusNotFound {
		t.Errorf("a corrected reading answered %d", status)
	}
}
