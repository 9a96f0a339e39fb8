package api_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/test/sitetest"
)

func TestListAlerts_PagesByUrgency(t *testing.T) {
	t.Parallel()
	site := sitetest.Start(t, sitetest.BackEnds{})
	for i, bed := range []struct {
		ward string
		rate int
	}{{"icu", 140}, {"hdu", 170}, {"icu", 171}, {"icu", 141}, {"hdu", 142}, {"icu", 172}} {
		site.CallAPI(http.MethodPost, "/patients/"+site.AdmitPatient(bed.ward, fmt.Sprint(i), "Okafor")+"/observations",
			sitetest.JSONObject{"values": sitetest.JSONObject{"heart_rate": bed.rate}})
		sitetest.WaitForAPIListItems[alerts.Alert](site, "/alerts", i+1)
	}
	for expected, caller := range map[string]*sitetest.Site{
		"[170 171 172 140 141 142]": site,
		"[171 172 140 141]":         site.AddUser("nurse", "clinician", "icu", "closed"),
		"[]":                        site.AddUser("newcomer", "clinician"),
	} {
		var got []float64
		for _, a := range sitetest.ListAll[alerts.Alert](caller, "/alerts?limit=1") {
			got = append(got, *a.Value)
		}
		if fmt.Sprint(got) != expected {
			t.Errorf("got %v, expected %s", got, expected)
		}
	}
}

func TestListUnclaimedDevices_ScansBeyondFirstBatch(t *testing.T) {
	t.Parallel()
	site, rows := sitetest.Start(t, sitetest.BackEnds{}), []string{"id"}
	for n := range 2000 { // equals maxDevicesPerMonitorRequest
		rows = append(rows, fmt.Sprint("idle-", n))
	}
	if answer := site.SendRequest(http.MethodPost, "/api/v1/fleet/import", strings.Join(rows, "\n")); answer.Status != http.StatusOK {
		t.Fatal(answer)
	}
	type unclaimed struct{ Device string }
	expected := []unclaimed{{"a"}, {"y"}, {"z"}}
	for _, u := range expected {
		site.AddDevice(u.Device).Publish(sitetest.FormatHeartRatePayload(time.Now(), 70))
	}
	if got := sitetest.WaitForAPIListItems[unclaimed](site, "/unclaimed?limit=1", len(expected)); !slices.Equal(got, expected) {
		t.Errorf("got %v, expected %v", got, expected)
	}
}
