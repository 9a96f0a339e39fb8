package acceptance

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/test/sitetest"
)

func testBadORUTimestampStillRaisesAlerts(_ *testing.T, s hl7Fixture) {
	s.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": "clocks", "name": "Clocks"})
	s.addDevicesBehindGateway("", "clock-gateway")
	stream := s.OpenWardEventStream("clocks")
	placeholder := time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)
	for device, timestamp := range map[string]string{
		"clock-fast":       formatHL7Time(time.Now().Add(10 * time.Minute)),
		"clock-unset":      formatHL7Time(time.Unix(190, 0)),
		"clock-unreadable": "yesterday",
	} {
		s.addDevicesBehindGateway("clock-gateway", device)
		s.LinkDevice(s.AdmitPatient("clocks", device, "Okafor"), device, time.Now().Add(-time.Minute))
		s.SendAndRequireAccepted(strings.ReplaceAll(formatORU("clock-gateway", device, placeholder, "147842|0|/min"), formatHL7Time(placeholder), timestamp))
		missing := []alerts.Condition{alerts.Breach, alerts.ClockWrong}
		sitetest.WaitForEvent(stream, monitorapi.AlertEventName, func(a alerts.Alert) bool {
			if a.DeviceID == device && (a.Condition != alerts.Breach || a.Priority == alerts.PriorityHigh && a.IsTimeUncertain) {
				missing = slices.DeleteFunc(missing, func(c alerts.Condition) bool { return c == a.Condition })
			}
			return len(missing) == 0
		})
	}
}
