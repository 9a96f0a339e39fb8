package acceptance

import (
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/test/sitetest"
)

func TestBackup_RestoresHoldsAndAmendmentsOntoOtherBackEnd(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, from sitetest.BackEnds) {
		var to sitetest.BackEnds
		if from == to {
			to = sitetest.NewServerBackEnds(t)
		}
		source := startHL7Fixture(t, from, app.HL7Options{})
		source.addDevicesBehindGateway("", "central")
		ann, device := source.admitPatientWithGatewayDevice("Ann")
		bob := source.getPatient(source.AdmitPatient("icu", "Bob", "Bob"))
		start := time.Now().Add(-30 * time.Minute)
		sendResult := func(minutes time.Duration, mrn, value, status string) {
			source.SendAndRequireAccepted(formatTemperatureORU(device, mrn, start.Add(minutes*time.Minute), value, status))
		}
		sendResult(0, bob.MRN, "36.1", "F")
		sendResult(5, bob.MRN, "36.2", "F")
		sendResult(10, ann.MRN, "37.3", "F")
		sendResult(10, ann.MRN, "36.3", "C")
		sendResult(15, ann.MRN, "36.4", "F")
		sendResult(15, ann.MRN, "36.4", "W")
		source.waitForTemperatureReadings("/patients/"+ann.ID, "36.1 held 36.2 held 36.3 was:37.3 was:36.4")
		source.CallAPI(http.MethodPost, "/patients/"+ann.ID+"/holds/confirm",
			sitetest.JSONObject{"device": device, "to": start.Add(time.Minute), "reason": "wristband checked"})

		file, directory := filepath.Join(t.TempDir(), "site.backup"), filepath.Join(t.TempDir(), "data")
		source.MustRunCommand("backup", file)
		source.MustRunCommand(appendBackEndFlags(to, "restore", file, "--data", directory)...)
		restored := hl7Fixture{Site: sitetest.Start(t, to, func(c *app.Config) { c.DataDirectory = directory })}
		restored.waitForTemperatureReadings("/patients/"+ann.ID, "36.1 36.2 held 36.3 was:37.3 was:36.4")
		restored.expectExportedTemperatures(ann.ID, "36.1", "36.3")
		sitetest.WaitForAPIListItems[sitetest.JSONObject](restored.Site, "/patients/"+bob.ID+"/holds", 1)
	})
}
