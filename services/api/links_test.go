package api_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/sitetest"
)

func TestRoutes_RejectInvalidTimeRanges(t *testing.T) {
	t.Parallel()
	site := sitetest.Start(t, sitetest.BackEnds{})
	patient := "/patients/" + site.AdmitPatient("icu", "7", "Okafor")
	site.AddDevice("m1")
	const from, to = "2026-01-02T10:00:00Z", "2026-01-02T09:00:00Z"
	for _, path := range []string{
		patient + "/readings", patient + "/trend", patient + "/export", patient + "/links", patient + "/alerts", patient + "/observations",
		"/devices/m1/readings", "/devices/m1/rejects", "/audit",
	} {
		response := site.SendRequest(http.MethodGet, "/api/v1"+path+"?from="+from+"&to="+to, "")
		if response.Status != http.StatusUnprocessableEntity || strings.Count(response.Body, "from must be before to") != 1 {
			t.Errorf("%s answered %d %s", path, response.Status, response.Body)
		}
	}
	for path, body := range map[string]sitetest.JSONObject{
		"/alerts/x/pause?raised=0000-01-01T00:00:00%2B23:00": nil,
		"/devices/m1/rejects/replay":                         {"from": from, "to": to},
		patient + "/links/x/correct":                         {"from": from, "to": to, "reason": "wrong bed"},
	} {
		if got := site.CallAPIForErrorStatus(http.MethodPost, path, body); got != http.StatusUnprocessableEntity {
			t.Errorf("%s answered %d", path, got)
		}
	}
}

func TestAddLink_RequiresExactIDsAndValidTimes(t *testing.T) {
	t.Parallel()
	site := sitetest.Start(t, sitetest.BackEnds{})
	patient, duplicateID := site.AdmitPatient("icu", "7", "Okafor"), site.AdmitPatient("icu", "8", "Okafor")
	mrn := site.CallAPI(http.MethodPost, "/patients/"+patient+"/merge", sitetest.JSONObject{"patient": duplicateID})["mrn"].(string)
	site.CallAPI(http.MethodPost, "/devices", sitetest.JSONObject{"id": "mon-17", "label": "Pump"})

	assertLinkRejected := func(patientID string, link sitetest.JSONObject, expected int) {
		t.Helper()
		if got := site.CallAPIForErrorStatus(http.MethodPost, "/patients/"+patientID+"/links", link); got != expected {
			t.Errorf("linking %v to %q answered %d, expected %d", link, patientID, got, expected)
		}
	}
	for _, patientID := range []string{mrn, "Okafor", "7", patient[:19], strings.ToUpper(patient)} {
		assertLinkRejected(patientID, sitetest.JSONObject{"device": "mon-17"}, http.StatusNotFound)
	}
	assertLinkRejected(duplicateID, sitetest.JSONObject{"device": "mon-17"}, http.StatusConflict)
	for _, link := range []sitetest.JSONObject{
		{"device": "MON-17"}, {"device": "mon-1"}, {"device": "mon-17 "}, {"device": "Pump"}, {"device": ""},
		{"device": "mon-17", "from": ""}, {"device": "mon-17", "from": "2027-01-02T10:00:00"}, {"device": "mon-17", "form": "2027-01-02T10:00:00Z"},
	} {
		assertLinkRejected(patient, link, http.StatusUnprocessableEntity)
	}
	if links := sitetest.ListAll[sitetest.JSONObject](site, "/patients/"+patient+"/links"); len(links) != 0 {
		t.Errorf("got links %v", links)
	}
}
