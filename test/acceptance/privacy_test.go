package acceptance

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// waitForAuditEntry waits until the audit query returns an entry with action and outcome, and
// returns the newest.
func waitForAuditEntry(site *sitetest.Site, query, action string, outcome audit.Outcome) (found audit.Entry) {
	site.T.Helper()
	testenv.WaitUntil(site.T, fmt.Sprint(action, " ", outcome, " in the audit log"), func() bool {
		all := sitetest.ListAll[audit.Entry](site, "/audit?"+query)
		i := slices.IndexFunc(all, func(e audit.Entry) bool { return e.Action == action && e.Outcome == outcome })
		if i >= 0 {
			found = all[i]
		}
		return i >= 0
	})
	return found
}

// expectStreamClosesAfterRevocation calls revokeAccess, waits until the server closes stream, and
// logs the delay.
func expectStreamClosesAfterRevocation(t *testing.T, stream sitetest.EventStream, revokeAccess func()) {
	t.Helper()
	sitetest.WaitForEvent[monitorapi.BoardSnapshot](stream, monitorapi.SnapshotEventName, nil)
	startTime := time.Now()
	revokeAccess()
	for timeout, open := time.After(testenv.WaitTimeout), true; open; {
		select {
		case _, open = <-stream.Events:
		case <-timeout:
			t.Fatal("the stream is still open")
		}
	}
	t.Log("the stream ended after", time.Since(startTime))
}

func TestEventStream_AppliesAccessChangesWhileOpen(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b)
		second := site
		if b != (sitetest.BackEnds{}) {
			second = sitetest.Start(t, b, func(c *app.Config) {
				c.DataDirectory = site.DataDirectory
				c.Roles = []string{"api"}
			})
		}
		stays, moves := site.AdmitPatient("icu", "1", "Stays"), site.AdmitPatient("icu", "2", "Moves")
		site.AdmitPatient("surgery", "1", "Other")
		watch := func(viewer *sitetest.Site) sitetest.EventStream {
			return second.WithToken(viewer.BearerToken).OpenWardEventStream("icu")
		}
		change := func(method, path string, in any) func() { return func() { site.CallAPI(method, path, in) } }

		expectStreamClosesAfterRevocation(t, watch(site.AddUser("ann", "clinician", "icu")),
			change(http.MethodPut, "/users/ann", sitetest.JSONObject{"role": "clinician", "wards": []string{"icu"}, "disabled": true}))
		expectStreamClosesAfterRevocation(t, watch(site.AddUser("bob", "clinician", "icu")),
			change(http.MethodPut, "/users/bob", sitetest.JSONObject{"role": "clinician", "wards": []string{"surgery"}}))
		expectStreamClosesAfterRevocation(t, watch(site.PairDisplay("corridor", "icu")), change(http.MethodDelete, "/displays/corridor", nil))
		cat := site.AddUser("cat", "clinician", "icu")
		expectStreamClosesAfterRevocation(t, watch(cat), func() { cat.CallAPI(http.MethodPost, "/wards/icu/lock", nil) })

		// The ward's event stream must omit the readings of a patient who is transferred to another
		// ward. Showing a newly admitted patient on the stream must add an audit entry.
		staying, moving := site.AddDevice("staying"), site.AddDevice("moving")
		site.LinkDevice(stays, staying.ID, time.Now())
		site.LinkDevice(moves, moving.ID, time.Now())
		dee := site.AddUser("dee", "clinician", "icu")
		stream := watch(dee)
		site.CallAPI(http.MethodPost, "/patients/"+moves+"/transfer", sitetest.JSONObject{"ward": "surgery", "bed": "2"})
		testenv.WaitUntil(t, "the move to show", func() bool {
			return !strings.Contains(site.SendRequest(http.MethodGet, "/api/v1/wards/icu/board", "").Body, moves)
		})
		moving.Publish(sitetest.FormatHeartRatePayload(time.Now(), 71))
		staying.Publish(sitetest.FormatHeartRatePayload(time.Now(), 72))
		if r := sitetest.WaitForEvent[monitorapi.ReadingUpdate](stream, monitorapi.ReadingEventName, nil); r.PatientID != stays {
			t.Errorf("the old ward was sent %+v", r)
		}
		for _, path := range []string{"/patients/" + moves, "/devices/moving/readings"} {
			if status := dee.CallAPIForErrorStatus(http.MethodGet, path, nil); status != http.StatusForbidden {
				t.Errorf("the old ward asked for %s, and got %d", path, status)
			}
		}
		waitForAuditEntry(site, "actor=user:dee&patient="+site.AdmitPatient("icu", "3", "Arrives"), "watch-ward", audit.OutcomeDone)

		dee.CallAPI(http.MethodPost, "/wards/surgery/emergency-access", sitetest.JSONObject{"reason": "cardiac arrest"})
		dee.CallAPI(http.MethodGet, "/patients/"+moves, nil)
		if e := waitForAuditEntry(site, "actor=user:dee&patient="+moves, "get-patient", audit.OutcomeDone); !e.UsedEmergencyAccess {
			t.Errorf("emergency access is not flagged in %+v", e)
		}

		// A clinician cannot backdate a link by two days, which would attribute a device's old
		// unlinked readings to a patient.
		old := sitetest.JSONObject{"device": site.AddDevice("homeless").ID, "from": time.Now().Add(-48 * time.Hour)}
		if status := dee.CallAPIForErrorStatus(http.MethodPost, "/patients/"+stays+"/links", old); status != http.StatusForbidden {
			t.Errorf("a link from two days ago gave %d", status)
		}
	})
}

func TestAudit_WardAndLogWorkDuringOutages(t *testing.T) {
	t.Parallel()
	b := sitetest.NewServerBackEnds(t)
	mongo, mongoURL := testenv.NewProxyForURL(t, b.MongoURL)
	rabbit, rabbitURL := testenv.NewProxyForURL(t, b.AMQPURL)
	site := sitetest.Start(t, sitetest.BackEnds{AMQPURL: rabbitURL, MongoURL: mongoURL})
	device, patient := site.AddDevice("monitor-1"), site.AdmitPatient("icu", "1", "Okafor")
	site.LinkDevice(patient, device.ID, time.Now().Add(-time.Minute))
	nurse := site.AddUser("nurse", "clinician", "icu")
	site.AddToken("flush", "engineer") // returns once the cache includes the nurse's session

	mongo.RefuseConnections()
	device.Publish("unreadable")
	alert := sitetest.WaitForAPIListItems[alerts.Alert](nurse, "/alerts?ward=icu", 1)[0]
	for _, path := range []string{"/session", "/wards", "/wards/icu"} {
		nurse.CallAPI(http.MethodGet, path, nil)
	}
	if board := sitetest.WaitForEvent[monitorapi.BoardSnapshot](nurse.OpenWardEventStream("icu"), monitorapi.SnapshotEventName, nil); board.Beds[0].Patient.ID != patient {
		t.Errorf("the reloaded board is %+v", board)
	}
	nurse.CallAPI(http.MethodPost, "/alerts/"+alert.ID+"/acknowledge", nil)
	mongo.ClearFaults()
	testenv.WaitUntil(t, "the store", func() bool { return site.CallAPIForErrorStatus(http.MethodGet, "/audit", nil) == 0 })
	waitForAuditEntry(site, "actor=user:nurse&patient="+patient, "watch-ward", audit.OutcomeDone)
	waitForAuditEntry(site, "actor=user:nurse&patient="+patient, "acknowledge-alert", audit.OutcomeDone)

	rabbit.RefuseConnections()
	site.CallAPI(http.MethodPost, "/devices/monitor-1/revoke", nil)
	nurse.CallAPI(http.MethodGet, "/patients/"+patient, nil)
	waitForAuditEntry(site, "", "revoke-device", audit.OutcomeDone)
	waitForAuditEntry(site, "patient="+patient, "get-patient", audit.OutcomeDone)
	rabbit.ClearFaults()
	site.MustRunCommand("audit", "verify")
}

func TestAudit_RecordsAccessAndDetectsTampering(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b)
		if b != (sitetest.BackEnds{}) { // a second writer, on a host with no certificates
			sitetest.Start(t, b, func(c *app.Config) { c.Roles = []string{"writer"} })
		}
		patient, unauthenticated := site.AdmitPatient("icu", "1", "Okafor"), site.WithToken("made-up")
		nurse := site.AddUser("nurse", "clinician", "icu")

		var flood sync.WaitGroup
		for range 50 {
			flood.Go(func() { unauthenticated.SendRequest(http.MethodGet, "/api/v1/patients/"+patient, "") })
		}
		flood.Wait()
		unauthenticated.SendRequest(http.MethodPost, "/api/v1/session", `{"user":"nurse","password":"a guess"}`)
		unauthenticated.SendRequest(http.MethodPost, "/api/v1/session", `{"user":"a password in the wrong box","password":""}`)
		cookie := []string{"Cookie", "wardwire_session=" + nurse.BearerToken}
		forged := site.WithToken("").SendRequest(http.MethodPost, "/api/v1/patients/"+patient+"/discharge", "{}", append(cookie, "Sec-Fetch-Site", "same-site")...)
		if readResponse := site.WithToken("").SendRequest(http.MethodGet, "/api/v1/patients/"+patient, "", cookie...); forged.Status != http.StatusForbidden || strings.Contains(readResponse.Body, "discharged") {
			t.Errorf("another site's page got %d, and left %s", forged.Status, readResponse.Body)
		}
		if status := nurse.SendRequest(http.MethodPut, "/api/v1/patients/"+patient, strings.Repeat(" ", 1<<20+1)).Status; status != http.StatusRequestEntityTooLarge {
			t.Errorf("a huge body gave %d", status)
		}

		waitForAuditEntry(site, "actor=user:nurse", "get-patient", audit.OutcomeDone)
		waitForAuditEntry(site, "actor=user:nurse", "discharge-patient", audit.OutcomeRefused)
		waitForAuditEntry(site, "actor=user:nurse", "update-patient", audit.OutcomeFailed)
		if e := waitForAuditEntry(site, "", "sign-in", audit.OutcomeRefused); e.TargetResource != "nurse" || e.ClientAddress != "127.0.0.1" {
			t.Errorf("the guess is recorded as %+v", e)
		}
		waitForAuditEntry(site, "patient="+patient, "read-audit", audit.OutcomeDone)
		survivor := site.CallAPI(http.MethodPost, "/patients", sitetest.JSONObject{"mrn": "2", "family_name": "Okafor"})["id"].(string)
		site.CallAPI(http.MethodPost, "/patients/"+survivor+"/merge", sitetest.JSONObject{"patient": patient})
		waitForAuditEntry(site, "actor=Nurse&patient="+survivor, "get-patient", audit.OutcomeDone)
		if status := site.CallAPIForErrorStatus(http.MethodGet, "/audit?patient=2", nil); status != http.StatusNotFound {
			t.Errorf("a record number in place of an id gave %d, as if no one had looked", status)
		}
		if listed := site.MustRunCommand("audit", "list", "--limit=0"); strings.Count(listed, " refused ") > 15 || strings.Contains(listed, "wrong box") {
			t.Errorf("the log holds\n%s", listed)
		}

		verified := strings.Fields(site.MustRunCommand("audit", "verify"))
		checkpointFile := filepath.Join(t.TempDir(), "kept")
		site.RequireNoError(os.WriteFile(checkpointFile, []byte(verified[len(verified)-1]+"\r\n"), 0o600))
		site.MustRunCommand("audit", "verify", "--file", checkpointFile)
		if _, err := site.RunCommand("audit", "verify", "--checkpoint", "1:1:"+strings.Repeat("0", 64)); err == nil || !strings.Contains(err.Error(), "rewritten") {
			t.Errorf("another log's checkpoint gave %v", err)
		}

		// Simulate tampering by a database administrator who deletes every audit entry and the head
		// record, so that only the saved checkpoint can reveal the deletion.
		testenv.WaitUntil(t, "a checkpoint", func() bool { return site.CallAPI(http.MethodPost, "/audit/verify", nil)["vouched"].(float64) > 5 })
		var db store.Store
		if b.MongoURL != "" {
			db = storetest.OpenMongo(t, b.MongoURL)
		} else {
			var err error
			db, err = sqlite.Open(filepath.Join(site.DataDirectory, "store.db"), testenv.NewLogger(t))
			site.RequireNoError(err)
			defer db.Close()
		}
		testenv.WaitUntil(t, "the log to be emptied", func() bool {
			head, _ := db.List(t.Context(), "audit-head", "", 0)
			all, _ := db.List(t.Context(), "audit", "", 0)
			all = append(all, head...)
			for i := range all {
				all[i].Body = nil
			}
			return len(head) == 1 && db.Commit(t.Context(), all) == nil
		})
		if _, err := site.RunCommand("audit", "verify"); err == nil || !strings.Contains(err.Error(), "not intact") {
			t.Errorf("an emptied log gave %v", err)
		}
		testenv.WaitUntil(t, "the alarm", func() bool { return site.FetchMetricValue("wardwire_audit_breaches_total") > 0 })
	})
}

func TestAPI_TreatsInjectionStringsAsText(t *testing.T) {
	names := []string{`<img src=x onerror="alert(1)">`, `O'Brien"; DROP TABLE records;--`, `{"$ne": null}`, `$where`, `.*(a+)+[\`, "%00%s{id}"}
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		site := sitetest.Start(t, b)
		for i, name := range names {
			ward := fmt.Sprint("w", i)
			site.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": ward, "name": name})
			patient := site.CallAPI(http.MethodPost, "/patients", sitetest.JSONObject{"mrn": name, "family_name": name, "given_name": name, "ward": ward, "bed": "1"})["id"].(string)
			site.CallAPI(http.MethodPost, "/users", sitetest.JSONObject{"id": ward, "name": name, "role": "clinician"})
			site.SignIn(ward).CallAPI(http.MethodPost, "/wards/"+ward+"/emergency-access", sitetest.JSONObject{"reason": name})
			board := sitetest.WaitForEvent[monitorapi.BoardSnapshot](site.OpenWardEventStream(ward), monitorapi.SnapshotEventName, nil)
			for where, got := range map[string]any{
				"patient": site.CallAPI(http.MethodGet, "/patients/"+patient, nil)["family_name"],
				"user":    site.CallAPI(http.MethodGet, "/users/"+ward, nil)["name"],
				"board":   board.Beds[0].Patient.MRN,
				"ward":    board.Ward.Name,
				"audit":   waitForAuditEntry(site, "actor=user:"+ward, "declare-emergency", audit.OutcomeDone).Detail,
			} {
				if got != name {
					t.Errorf("the %s has %q for %q", where, got, name)
				}
			}
			// The injection string is also the user's full name. As an audit filter, the string
			// must match only that user's entries.
			for _, entry := range sitetest.ListAll[audit.Entry](site, apiclient.FormatPath("/audit?actor=%s", name)) {
				if entry.Actor != "user:"+ward {
					t.Errorf("%q matched %+v", name, entry)
				}
			}
			if status := site.CallAPIForErrorStatus(http.MethodPost, "/session", sitetest.JSONObject{"user": name, "password": name}); status != http.StatusUnauthorized {
				t.Errorf("signing in as %q gave %d", name, status)
			}
		}
		site.CallAPI(http.MethodPut, "/users/w0", sitetest.JSONObject{"name": "a\x1b[2Jb", "role": "clinician"})
		if listed := site.MustRunCommand("user", "list"); strings.Contains(listed, "\x1b") || !strings.Contains(listed, names[5]) {
			t.Errorf("the command printed %q", listed)
		}
	})
}
