package acceptance

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// parsedAlarm is a PCD-04 message as the independent HL7 library reads it.
type parsedAlarm struct {
	Type, Profile, Patient, Bed, Alarm, Parent string
	Rows                                       []string
}

// startAlarmReceiver starts an MLLP receiver that is built on the independent library. It returns
// its address, and a function that waits for its next message.
func startAlarmReceiver(t *testing.T) (address string, readAlarm func() parsedAlarm) {
	address = testenv.AllocateAddr(t)
	_, port, _ := net.SplitHostPort(address)
	receiver := testenv.NewNodeCommand(t, filepath.Join("testdata", "hl7peer"), "alarm-receiver.js", port)
	lines := bufio.NewScanner(must.Get(receiver.StdoutPipe()))
	must.NoError(t, receiver.Start())
	killTimer := time.AfterFunc(3*testenv.WaitTimeout, func() { _ = receiver.Process.Kill() })
	t.Cleanup(func() {
		killTimer.Stop()
		_ = receiver.Process.Kill()
		_ = receiver.Wait()
	})
	lines.Scan()
	must.Equal(t, lines.Text(), "listening")
	return address, func() (alarm parsedAlarm) {
		t.Helper()
		lines.Scan()
		must.NoError(t, json.Unmarshal(lines.Bytes(), &alarm))
		return alarm
	}
}

func TestNotifications_ReachChannelsAndAreRecorded(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		const familyName, note = "Okafor&Sons|Ltd", "Sat Mrs Okafor up"
		secret := strings.Repeat("S", 44)
		posts := make(chan string, 10)
		webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/dead" {
				w.WriteHeader(http.StatusBadGateway)
				return
			}
			posts <- string(must.Get(io.ReadAll(r.Body)))
		}))
		t.Cleanup(webhook.Close)
		middlewareAddress, readAlarm := startAlarmReceiver(t)
		site := sitetest.Start(t, b)
		patientID := site.AdmitPatient("icu", "1", familyName)
		device := site.AddDevice("m1")
		site.LinkDevice(patientID, device.ID, time.Now().Add(-time.Minute))
		nurse := site.AddUser("ann", "clinician", "icu")

		for id, channel := range map[string]sitetest.JSONObject{
			"pager":      {"type": "webhook", "url": webhook.URL + "/pager?token=" + secret, "secret": secret},
			"dead":       {"type": "ntfy", "url": webhook.URL + "/dead", "secret": secret},
			"middleware": {"type": "hl7", "url": "mllp://" + middlewareAddress},
		} {
			saved := site.CallAPI(http.MethodPut, "/channels/"+id, channel)
			result := site.CallAPI(http.MethodPost, "/channels/"+id+"/test", nil)
			if (result["state"] == "delivered") == (id == "dead") || strings.Contains(fmt.Sprint(saved, result), secret) {
				t.Fatalf("%s was saved as %v, and its test gave %v", id, saved, result)
			}
		}
		must.Equal(t, strings.Contains(<-posts, `"channel.test"`), true)
		must.Equal(t, readAlarm().Patient, "")
		nurse.CallAPI(http.MethodPut, "/wards/icu/assignments", sitetest.JSONObject{"beds": sitetest.JSONObject{"1": "ann"}, "until": time.Now().Add(time.Hour)})
		site.CallAPI(http.MethodPut, "/wards/icu/escalation", sitetest.JSONObject{"medium": []any{}, "high": []sitetest.JSONObject{
			{"after_seconds": 0, "notify": []string{"assigned"}},
			{"after_seconds": 600, "notify": []string{"channel:dead", "channel:pager", "channel:middleware"}},
		}})

		// The nurse's phone is not live, so the second step begins at once.
		device.Publish(sitetest.FormatHeartRatePayload(time.Now(), 20))
		alertID := sitetest.WaitForAPIListItems[alerts.Alert](site, "/alerts", 1)[0].ID
		must.Equal(t, readAlarm(), parsedAlarm{Type: "ORU^R40", Profile: "IHE_PCD_ACM_001", Patient: familyName, Bed: "1", Alarm: alertID, Rows: []string{
			"1.0.0.0.1 196670 Heart rate low", "1.0.0.0.2 147842 20", "1.0.0.0.3 68481 start", "1.0.0.0.4 68482 active",
			"1.0.0.0.5 68483 enabled", "1.0.0.0.6 68484 PH", "1.0.0.0.7 68485 SP",
		}})
		testenv.WaitUntil(t, "the delivery records", func() bool {
			var states []string
			for _, d := range sitetest.ListAll[notifications.Delivery](nurse, "/alerts/"+alertID+"/deliveries") {
				states = append(states, fmt.Sprint(d.Target, " ", d.State))
			}
			slices.Sort(states)
			return strings.Join(states, ", ") == "channel:dead failed, channel:middleware delivered, channel:pager delivered, user:ann failed"
		})
		<-posts
		board := site.OpenWardEventStream("icu")
		sitetest.WaitForEvent(board, monitorapi.HeartbeatEventName, func(h monitorapi.Heartbeat) bool { return h.IsPagingFailing })
		must.Equal(t, site.FetchMetricValue(`wardwire_notifier_channel_failing{channel="dead"}`), 1.0)
		nurse.CallAPI(http.MethodPost, "/wards/icu/presence", sitetest.JSONObject{"screen": "phone"})
		sitetest.WaitForEvent(board, notifierapi.CoverageEventName, func(c notifierapi.Coverage) bool {
			return c.NursesByID["ann"].IsPhoneLive && len(c.PhoneNotifications) == 1 && slices.Equal(c.FailingChannelIDs, []string{"dead"})
		})

		nurse.CallAPI(http.MethodPost, "/alerts/"+alertID+"/acknowledge", sitetest.JSONObject{"note": note})
		if update := readAlarm(); update.Parent != alertID || update.Alarm == alertID || update.Rows[4] != "1.0.0.0.5 68483 alert-acknowledged" {
			t.Errorf("the acknowledgement was sent as %+v", update)
		}
		device.Publish(sitetest.FormatHeartRatePayload(time.Now(), 0)) // worsening restarts the chain
		must.Equal(t, nurse.CallAPIForErrorStatus(http.MethodPost, "/alerts/unknown/pass-on", nil), http.StatusConflict)
		testenv.WaitUntil(t, "the nurse to pass the alert on, or her step to time out", func() bool {
			return nurse.CallAPIForErrorStatus(http.MethodPost, "/alerts/"+alertID+"/pass-on", nil) == 0 || len(posts) > 0
		})
		must.Equal(t, readAlarm().Rows[2], "1.0.0.0.3 68481 continue")
		if post := <-posts; !strings.Contains(post, alertID) || strings.Contains(post, "Okafor") {
			t.Errorf("the webhook was sent %s", post)
		}
		testenv.WaitUntil(t, "the note and the escalation to be in the history", func() bool {
			stored := sitetest.ListAll[alerts.Alert](site, "/patients/"+patientID+"/alerts")
			return len(stored) == 1 && len(stored[0].Notes) == 1 && stored[0].Notes[0].Text == note && stored[0].HasEscalated && stored[0].FirstAnsweredAt != 0
		})
		for _, path := range []string{"/channels", "/notifier", "/audit", "/alerts", "/wards/icu/board", "/alerts/" + alertID + "/deliveries"} {
			if response := site.SendRequest(http.MethodGet, "/api/v1"+path, ""); response.Status != http.StatusOK || strings.Contains(response.Body, secret) || strings.Contains(response.Body, note) {
				t.Errorf("%s gave %v", path, response)
			}
		}
		site.CallAPI(http.MethodPost, "/patients/"+patientID+"/discharge", sitetest.JSONObject{})
		if ended := readAlarm(); ended.Patient != familyName || ended.Rows[2] != "1.0.0.0.3 68481 end" || ended.Rows[3] != "1.0.0.0.4 68482 inactive" {
			t.Errorf("the end was sent as %+v", ended)
		}
	})
}
