package acceptance

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

func TestExport_RefusesWhileReadingsAreQueued(t *testing.T) {
	t.Parallel()
	b := sitetest.NewServerBackEnds(t)
	site := sitetest.StartProcess(t, b, t.TempDir(), "--roles", "hub,api,monitor")
	patient := site.AdmitPatient("icu", "1", "Queued")
	device := site.AddDevice("monitor")
	site.LinkDevice(patient, device.ID, time.Now().Add(-time.Hour))
	device.Publish(sitetest.FormatHeartRatePayload(time.Now().Add(-time.Second), 137))

	path := "/api/v1/patients/" + patient + "/export"
	if answer := site.SendRequest(http.MethodGet, path, ""); answer.Status != http.StatusServiceUnavailable || !strings.Contains(answer.Body, "incomplete") {
		t.Errorf("with no writer, got status %d: %s", answer.Status, answer.Body)
	}
	sitetest.StartProcess(t, b, t.TempDir(), "--roles", "writer")
	var answer sitetest.HTTPResponse
	testenv.WaitUntil(t, "an export that is not refused", func() bool {
		answer = site.SendRequest(http.MethodGet, path, "")
		return answer.Status != http.StatusServiceUnavailable
	})
	if !strings.Contains(answer.Body, ",137,") {
		t.Errorf("with a writer, got status %d: %s", answer.Status, answer.Body)
	}
}
