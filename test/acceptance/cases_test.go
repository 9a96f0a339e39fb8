package acceptance

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// inputTestCase is an entry of testdata/cases.json: HL7 or JSON messages as equipment sends them, and
// the readings and alerts that they must give for one patient.
type inputTestCase struct {
	Name      string
	BirthDate *string `json:"birth_date"`
	AgeDays   *int    `json:"age_days"` // in place of BirthDate
	Send      []struct {
		HL7         []string // segments, sent over MLLP
		BeforeFrame string   `json:"before_frame"`
		JSON        string   // payload that the gateway publishes for {device}
		Acknowledge bool     // acknowledge all of the patient's open alerts
	}
	Expect inputTestCaseExpectation
}

type inputTestCaseExpectation struct {
	Stored                    []float64 // usable values in the history
	Current                   []float64 // values on the tile that are not stale
	ValuesAbsentFromHistory   []float64 `json:"not_stored"`
	ValuesAbsentFromBoardTile []float64 `json:"not_current"` // must not be on the tile, unless stale
	ValuesAbsentFromFHIR      []float64 `json:"not_in_fhir"`
	Alert                     string    // the highest open physiological priority, or "none"
	HasTechnicalAlert         bool      `json:"technical_alert"`
	HasUnacknowledgedAlert    bool      `json:"unacknowledged_alert"`
	Parked                    bool
	FirstPatientFamilyName    string `json:"family_name"`
	SecondPatientFamilyName   string `json:"family_name_of_mrn2"`
}

func TestHL7AndJSONInput_ProducesExpectedReadingsAndAlerts(t *testing.T) {
	file := must.Get(os.Open("testdata/cases.json"))
	defer file.Close()
	decoder := json.NewDecoder(file)
	decoder.DisallowUnknownFields()
	var cases []inputTestCase
	must.NoError(t, decoder.Decode(&cases))

	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := startHL7Fixture(t, b, app.HL7Options{HL7Zone: "UTC"})
		gateway := site.AddDevice("gateway")
		barrier := site.AddDevice("barrier")
		site.LinkDevice(site.AdmitPatient("barrier", "1", "Barrier"), barrier.ID, time.Now().Add(-time.Minute))
		barrierEvents := site.OpenWardEventStream("barrier")
		barrierCount := 0

		for index, c := range cases {
			site.runSubtest(c.Name, func(t *testing.T, site hl7Fixture) {
				fixture := newInputCaseFixture(site, index, c)
				fixture.sendMessagesAndAcknowledgeAlerts(c, sitetest.Device{Credentials: gateway.Credentials, Site: site.Site})

				// Readings are processed in order. Once the monitor and the writer have processed
				// this later barrier reading, they have also processed the test case's readings.
				barrier.Publish(fmt.Sprintf(`{"weight":%d}`, 50+index))
				sitetest.WaitForEvent(barrierEvents, monitorapi.ReadingEventName, func(r monitorapi.ReadingUpdate) bool { return *r.ValuesByMeasure["weight"] == float64(50+index) })
				barrierCount++
				site.WaitForReadings("/devices/barrier", barrierCount)

				var mismatches []string
				defer func() {
					if len(mismatches) > 0 {
						t.Log(strings.Join(mismatches, "\n"))
					}
				}()
				testenv.WaitUntil(t, "the expected result", func() bool {
					mismatches = fixture.listUnmetExpectations(c.Expect)
					return len(mismatches) == 0
				})
			})
		}
	})
}

// inputCaseFixture holds the wards, devices and patient that one inputTestCase uses on a shared
// site.
type inputCaseFixture struct {
	hl7Fixture
	placeholderValues   map[string]string // keyed by placeholder name
	patientID           string
	placeholderBaseTime time.Time
}

// newInputCaseFixture creates the wards {ward} and {ward2}, with the devices {device} and {device2}
// assigned to their bed 1 and publishing through {gateway}. It admits patient {mrn} to {ward}
// through the API, backdated by a day. {mrn2} is unused.
func newInputCaseFixture(site hl7Fixture, index int, c inputTestCase) *inputCaseFixture {
	f := &inputCaseFixture{hl7Fixture: site, placeholderValues: map[string]string{"gateway": "gateway"}, placeholderBaseTime: time.Now().UTC()}
	for _, name := range []string{"device", "device2", "ward", "ward2", "mrn", "mrn2", "control_id"} {
		f.placeholderValues[name] = fmt.Sprintf("case%02d%s", index, strings.ReplaceAll(name, "_", ""))
	}
	for _, suffix := range []string{"", "2"} {
		device, wardID := f.placeholderValues["device"+suffix], f.placeholderValues["ward"+suffix]
		f.CallAPI(http.MethodPost, "/devices", sitetest.JSONObject{"id": device, "gateway": "gateway"})
		f.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": wardID, "name": wardID, "fixed_devices": []sitetest.JSONObject{{"bed": "1", "device": device}}})
	}
	if c.AgeDays != nil {
		c.BirthDate = new(f.placeholderBaseTime.AddDate(0, 0, -*c.AgeDays).Format(time.DateOnly))
	}
	f.patientID = f.CallAPI(http.MethodPost, "/patients", sitetest.JSONObject{
		"mrn": f.placeholderValues["mrn"], "family_name": "Test", "given_name": "", "birth_date": *cmp.Or(c.BirthDate, new("1950-01-01")),
		"ward": f.placeholderValues["ward"], "bed": "1", "at": f.placeholderBaseTime.Add(-24 * time.Hour),
	})["id"].(string)
	return f
}

var placeholderPattern = regexp.MustCompile(`\{([a-z0-9_]+)([+-]\w+)?\}`)

// expandPlaceholders returns text with placeholders such as {mrn} and {iso_time-2h} replaced by the
// test case's ids and times. stepIndex makes {control_id} unique to each message.
func (f *inputCaseFixture) expandPlaceholders(text string, stepIndex int) string {
	return placeholderPattern.ReplaceAllStringFunc(text, func(placeholder string) string {
		groups := placeholderPattern.FindStringSubmatch(placeholder)
		instant := f.placeholderBaseTime.Add(must.Get(time.ParseDuration(cmp.Or(groups[2], "0s"))))
		switch groups[1] {
		case "hl7_time":
			return instant.Format("20060102150405")
		case "iso_time":
			return instant.Format(time.RFC3339)
		case "unix_time":
			return strconv.FormatInt(instant.Unix(), 10)
		case "control_id":
			return f.placeholderValues["control_id"] + strconv.Itoa(stepIndex)
		}
		return cmp.Or(f.placeholderValues[groups[1]], placeholder)
	})
}

func (f *inputCaseFixture) sendMessagesAndAcknowledgeAlerts(c inputTestCase, gateway sitetest.Device) {
	for stepIndex, step := range c.Send {
		switch {
		case step.Acknowledge:
			testenv.WaitUntil(f.T, "a physiological alert", func() bool { return f.getHighestAlertPriority() != "none" })
			for _, alert := range f.getPatientBoardTile().Alerts {
				f.CallAPI(http.MethodPost, "/alerts/"+alert.ID+"/acknowledge", nil)
			}
		case step.JSON != "":
			connection := must.Get(gateway.Dial())
			f.RequireNoError(sitetest.WaitForMQTTToken(connection.Publish("devices/"+f.placeholderValues["device"]+"/readings", 1, false, f.expandPlaceholders(step.JSON, stepIndex))))
			connection.Disconnect(0)
		default:
			must.Get(f.Write([]byte(step.BeforeFrame)))
			f.SendAndRequireAccepted(f.expandPlaceholders(strings.Join(step.HL7, "\r"), stepIndex))
		}
	}
}

// getPatientBoardTile returns the patient's tile, on whichever ward they are now.
func (f *inputCaseFixture) getPatientBoardTile() monitorapi.Tile {
	for _, name := range []string{"ward", "ward2"} {
		var board monitorapi.BoardSnapshot
		f.RequireNoError(f.Do(f.T.Context(), http.MethodGet, "/wards/"+f.placeholderValues[name]+"/board", nil, &board))
		for _, tile := range board.Beds {
			if tile.Patient != nil && tile.Patient.ID == f.patientID {
				return tile
			}
		}
	}
	return monitorapi.Tile{}
}

func (f *inputCaseFixture) getHighestAlertPriority() string {
	highest := alerts.Priority("none")
	for _, alert := range f.getPatientBoardTile().Alerts {
		if alert.Kind == alerts.KindPhysiological && alert.Priority.Rank() > highest.Rank() {
			highest = alert.Priority
		}
	}
	return string(highest)
}

func (f *inputCaseFixture) listUsableHistoryValues() (numbers []float64) {
	for _, reading := range sitetest.ListAll[vitals.View](f.Site, "/patients/"+f.patientID+"/readings") {
		for measure, number := range reading.ValuesByMeasure {
			if number != nil && !slices.Contains(reading.DoubtfulMeasures, measure) {
				numbers = append(numbers, *number)
			}
		}
	}
	return numbers
}

var fhirValuePattern = regexp.MustCompile(`"value":([0-9.]+)`)

func (f *inputCaseFixture) listFHIRObservationValues() (numbers []float64) {
	response := f.SendRequest(http.MethodGet, "/fhir/Observation?patient="+f.patientID, "")
	must.Equal(f.T, response.Status, http.StatusOK)
	for _, groups := range fhirValuePattern.FindAllStringSubmatch(response.Body, -1) {
		numbers = append(numbers, must.Get(strconv.ParseFloat(groups[1], 64)))
	}
	return numbers
}

// listUnmetExpectations describes each way in which the site differs from expected.
func (f *inputCaseFixture) listUnmetExpectations(expected inputTestCaseExpectation) (mismatches []string) {
	check := func(isSatisfied bool, format string, args ...any) {
		if !isSatisfied {
			mismatches = append(mismatches, fmt.Sprintf(format, args...))
		}
	}
	checkNumbers := func(source string, actual, numbers []float64, expectPresent bool) {
		for _, number := range numbers {
			isPresent := slices.ContainsFunc(actual, func(n float64) bool { return math.Abs(n-number) < 0.01 })
			check(isPresent == expectPresent, "%s has %v; expected %v to be present: %t", source, actual, number, expectPresent)
		}
	}
	tile := f.getPatientBoardTile()
	check(tile.Patient != nil, "the patient is on neither board")
	var current []float64
	for _, value := range tile.LatestValuesByMeasure {
		if value.Number != nil && (value.StaleAt == 0 || value.StaleAt > vitals.Now()) {
			current = append(current, *value.Number)
		}
	}
	stored := f.listUsableHistoryValues()
	checkNumbers("the history", stored, expected.Stored, true)
	checkNumbers("the history", stored, expected.ValuesAbsentFromHistory, false)
	checkNumbers("the tile", current, expected.Current, true)
	checkNumbers("the tile", current, expected.ValuesAbsentFromBoardTile, false)
	checkNumbers("FHIR", f.listFHIRObservationValues(), expected.ValuesAbsentFromFHIR, false)

	// DeviceSilent alerts are ignored, because a device that has never reported raises one
	// regardless of the test case's input.
	hasTechnical := slices.ContainsFunc(tile.Alerts, func(a alerts.Alert) bool { return a.Kind == alerts.KindTechnical && a.Condition != alerts.DeviceSilent })
	hasUnacknowledged := slices.ContainsFunc(tile.Alerts, func(a alerts.Alert) bool { return a.Kind == alerts.KindPhysiological && a.AcknowledgedAt == 0 })
	check(expected.Alert == "" || expected.Alert == f.getHighestAlertPriority(), "expected priority %s among %+v", expected.Alert, tile.Alerts)
	check(hasTechnical || !expected.HasTechnicalAlert, "expected a technical alert among %+v", tile.Alerts)
	check(hasUnacknowledged || !expected.HasUnacknowledgedAlert, "expected an unacknowledged alert among %+v", tile.Alerts)

	if expected.Parked {
		parked := sitetest.ListAll[hl7log.Message](f.Site, "/hl7/messages?state=parked")
		check(slices.ContainsFunc(parked, func(m hl7log.Message) bool { return strings.HasPrefix(m.ControlID, f.placeholderValues["control_id"]) }), "no message is parked")
	}
	for name, familyName := range map[string]string{"mrn": expected.FirstPatientFamilyName, "mrn2": expected.SecondPatientFamilyName} {
		if familyName != "" {
			patients := sitetest.ListAll[ward.Patient](f.Site, "/patients?q="+f.placeholderValues[name])
			check(slices.ContainsFunc(patients, func(p ward.Patient) bool {
				return strings.EqualFold(p.MRN, f.placeholderValues[name]) && p.FamilyName == familyName
			}),
				"expected the family name %s for {%s} among %+v", familyName, name, patients)
		}
	}
	return mismatches
}
