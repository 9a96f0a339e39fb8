package acceptance

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alarmload"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/limitreplay"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func getAlertReport(s *sitetest.Site, query string) (report alarmload.Report) {
	s.T.Helper()
	s.RequireNoError(s.Do(s.T.Context(), http.MethodGet, "/reports/alerts"+query, nil, &report))
	return report
}

func replayICULimits(s *sitetest.Site, limitsJSON string) limitreplay.Result {
	s.T.Helper()
	body := s.SendRequest(http.MethodPost, "/api/v1/wards/icu/limits/replay", `{"limits":`+limitsJSON+`}`).Body
	lines := strings.Split(strings.TrimSpace(body), "\n")
	var last struct{ Result *limitreplay.Result }
	if json.Unmarshal([]byte(lines[len(lines)-1]), &last) != nil || last.Result == nil || !strings.HasPrefix(lines[0], `{"progress":`) || len(lines) < 2 {
		s.T.Fatalf("expected progress and then a result, got %s", body)
	}
	return *last.Result
}

func TestAlertReport_AndLimitReplayFollowLiveAlerts(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		s := sitetest.Start(t, b)
		patientID := s.AdmitPatient("icu", "x;=1+1", "Okafor")
		icuDevice, surgeryDevice := s.AddDevice("m1"), s.AddDevice("m2")
		s.LinkDevice(patientID, "m1", time.Now().Add(-time.Second))
		s.LinkDevice(s.AdmitPatient("surgery", "1", "Birch"), "m2", time.Now().Add(-time.Second))
		nurse := s.AddUser("nurse", "clinician", "icu")
		icuDevice.Publish(`{"heart_rate":170,"spo2":75,"temperature":39.5,"alarms":[{"code":"=cmd()","text":"Check Okafor"}]}`)
		surgeryDevice.Publish(`{"heart_rate":20}`)
		isThresholdAlert := func(a alerts.Alert) bool { return a.Condition == alerts.Breach }
		var live []alerts.Alert
		testenv.WaitUntil(t, "the alerts to be raised", func() bool {
			live = slices.DeleteFunc(sitetest.ListAll[alerts.Alert](s, "/alerts?ward=icu"), func(a alerts.Alert) bool { return !isThresholdAlert(a) })
			return len(live) == 3
		})
		nurse.CallAPI(http.MethodPost, "/alerts/"+live[0].ID+"/acknowledge", nil)
		s.WaitForReadings("/patients/"+patientID, 1)

		testenv.WaitUntil(t, "the reports to count the open alerts and the acknowledgement", func() bool {
			site := getAlertReport(s, "")
			return site.AlertCount == len(sitetest.ListAll[alerts.Alert](s, "/alerts")) && site.Answers.AnsweredCount == 1 && len(site.ByBed) == 2 &&
				slices.ContainsFunc(site.ByCause, func(c alarmload.CauseRow) bool { return c.Condition == alerts.DeviceAlarm })
		})
		own := getAlertReport(nurse, "")
		if len(own.ByWard) != 1 || own.ByWard[0].WardID != "icu" || len(own.ByBed) != 1 || own.AlertsPerBedDay <= 0 {
			t.Errorf("the nurse's report is %+v", own)
		}
		must.Equal(t, nurse.CallAPIForErrorStatus(http.MethodGet, "/reports/alerts/export?ward=surgery", nil), http.StatusForbidden)
		must.Equal(t, s.CallAPIForErrorStatus(http.MethodGet, "/reports/alerts?ward=none", nil), http.StatusNotFound)
		must.Equal(t, s.CallAPIForErrorStatus(http.MethodGet, "/reports/alerts?from=2026-02-01T00:00:00Z&to=2026-01-01T00:00:00Z", nil), http.StatusUnprocessableEntity)
		file := nurse.SendRequest(http.MethodGet, "/api/v1/reports/alerts/export", "").Body
		if !strings.Contains(file, "cause,,'=cmd(),medium,1") || !strings.Contains(file, "bed,icu,Bed x;'=1+1,") || strings.Contains(file+fmt.Sprint(own), "Okafor") || strings.Contains(file, "surgery") {
			t.Errorf("the CSV file is\n%s", file)
		}

		const unreachableLimits = `{"heart_rate":{"medium":{"above":250},"high":{"above":250}},"spo2":{"medium":{"below":50},"high":{"below":50}},"temperature":{"medium":{"above":43}}}`
		var expected, replayed []string
		for _, a := range live {
			expected = append(expected, fmt.Sprint(a.Message, a.PatientID, a.ConditionStartTime, a.Priority, *a.Value))
		}
		for _, e := range replayICULimits(nurse, unreachableLimits).Episodes {
			replayed = append(replayed, fmt.Sprint(e.Message, e.PatientID, e.From, e.Priority, e.WorstValue))
		}
		must.Equal(t, slices.Sorted(slices.Values(replayed)), slices.Sorted(slices.Values(expected)))
		unchanged := replayICULimits(nurse, `{}`)
		must.Equal(t, unchanged.Proposed, unchanged.Current)
		must.Equal(t, len(unchanged.Episodes), 0)
		testenv.WaitUntil(t, "the replay to be audited", func() bool {
			return slices.ContainsFunc(sitetest.ListAll[audit.Entry](s, "/audit"), func(e audit.Entry) bool {
				return e.Action == "replay-ward-limits" && e.WardID == "icu" && slices.Contains(e.PatientIDs, patientID) && strings.Contains(e.Detail, `"above":250`)
			})
		})

		for _, seconds := range []int{4, 61} {
			body := sitetest.JSONObject{"limits": sitetest.JSONObject{}, "medium_delay_seconds": seconds}
			must.Equal(t, nurse.CallAPIForErrorStatus(http.MethodPut, "/wards/icu/limits", body), http.StatusUnprocessableEntity)
			must.Equal(t, nurse.CallAPIForErrorStatus(http.MethodPost, "/wards/icu/limits/replay", body), http.StatusUnprocessableEntity)
		}

		s.CallAPI(http.MethodPost, "/patients/"+patientID+"/transfer", sitetest.JSONObject{"ward": "surgery", "bed": "2"})
		must.Equal(t, replayICULimits(nurse, unreachableLimits).Episodes[0].PatientID, "")
	})
}
