package acceptance

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestSiteMeasure_HasThePowersOfABuiltInOne(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := startHL7Fixture(t, b, app.HL7Options{HL7Zone: "UTC"})
		device := site.AddDevice("m1")
		patientID := site.AdmitPatient("icu", "1", "Ash")
		site.LinkDevice(patientID, device.ID, time.Now().Add(-time.Minute))
		requireStatus := func(method, path, body string, expected int) {
			t.Helper()
			must.Equal(t, site.SendRequest(method, "/api/v1"+path, body).Status, expected)
		}
		waitForText := func(path string, expected ...string) {
			t.Helper()
			for _, text := range expected {
				testenv.WaitUntil(t, path+" to hold "+text, func() bool { return strings.Contains(site.SendRequest(http.MethodGet, path, "").Body, text) })
			}
		}

		const lactate = `{"name":"lactate","unit":"mmol/L","min":0,"max":30,"label":"Lactate","decimals":1,"interval":600,"loinc":"2524-7","limits":{"high":{"above":4}}}`
		requireStatus(http.MethodPost, "/measures", lactate, http.StatusCreated)
		requireStatus(http.MethodPost, "/measures", lactate, http.StatusConflict)
		requireStatus(http.MethodPost, "/measures", `{"name":"etco2","unit":"mm[Hg]","min":0,"max":9}`, http.StatusConflict)
		requireStatus(http.MethodPut, "/wards/icu/layout", `{"measures":["lactose"]}`, http.StatusUnprocessableEntity)
		requireStatus(http.MethodPut, "/wards/icu/layout", `{"measures":["lactate","arterial_pressure"]}`, http.StatusOK)
		requireStatus(http.MethodPut, "/wards/icu", `{"name":"Renamed"}`, http.StatusOK)

		device.Publish(`{"lactate":1.2,"lactate_2":3.96,"abp":"120/70"}`)
		waitForText("/api/v1/wards/icu/board", `"tile_measures":["lactate","arterial_pressure"]`, `"Lactate 2 high"`, `"parameter":"systolic"`)
		waitForText("/api/v1/wards/icu/breaches?measure=lactate&above=3.98", `"worst":3.96`)
		waitForText("/api/v1/patients/"+patientID+"/export", "lactate (mmol/L)", "arterial_systolic (mmHg)", "lactate_2 (mmol/L)")
		waitForText("/fhir/Observation?patient="+patientID+"&code=2524-7", `"value":1.2`, `"code":"lactate_2"`)
		waitForText("/fhir/Observation?patient="+patientID+"&code=76215-3", `"value":120`)
		if body := site.SendRequest(http.MethodGet, "/fhir/Observation?patient="+patientID+"&code=85354-9", "").Body; strings.Contains(body, "valueQuantity") {
			t.Errorf("a search for the cuff's pressure found %s", body)
		}
	})
}
