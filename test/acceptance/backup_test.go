package acceptance

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/backup"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// startPublishingReadings publishes readings from the device d, timestamped one millisecond apart
// starting at firstReadingTime, until stop is called or a publish fails. ackedCount counts the
// acknowledged readings.
func startPublishingReadings(d sitetest.Device, firstReadingTime time.Time) (ackedCount *atomic.Int64, stop func()) {
	connection, err := d.Dial()
	d.Site.RequireNoError(err)
	ackedCount = new(atomic.Int64)
	ctx, cancel := context.WithCancel(d.Site.T.Context())
	var sending sync.WaitGroup
	sending.Go(func() {
		for n := range 20_000 {
			payload := sitetest.FormatHeartRatePayload(firstReadingTime.Add(time.Duration(n)*time.Millisecond), 60+n%40)
			if ctx.Err() != nil || sitetest.WaitForMQTTToken(connection.Publish("devices/"+d.ID+"/readings", 1, false, payload)) != nil {
				return
			}
			ackedCount.Add(1)
			time.Sleep(2 * time.Millisecond) // limits the publish rate
		}
	})
	testenv.WaitUntil(d.Site.T, "the load to begin", func() bool { return ackedCount.Load() > 20 })
	return ackedCount, func() { cancel(); sending.Wait() }
}

// readAllStoreRecords returns the body and keys of each of a site's records, keyed by collection and
// id.
func readAllStoreRecords(t *testing.T, b sitetest.BackEnds, dir string) map[[2]string]string {
	var db store.Store
	if b.MongoURL != "" {
		db = storetest.OpenMongo(t, b.MongoURL)
	} else {
		file, err := sqlite.Open(filepath.Join(dir, "store.db"), testenv.NewLogger(t))
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		db = file
	}
	records := map[[2]string]string{}
	for r, err := range db.Snapshot(t.Context()) {
		if err != nil {
			t.Fatal(err)
		}
		records[[2]string{r.Collection, r.ID}] = fmt.Sprintf("%s %q", r.Body, slices.Sorted(slices.Values(r.Keys)))
	}
	return records
}

func appendBackEndFlags(b sitetest.BackEnds, args ...string) []string {
	if b.MongoURL == "" {
		return args
	}
	return append(args, "--amqp", b.AMQPURL, "--mongo", b.MongoURL)
}

func TestBackup_TakenUnderLoadRestoresOntoOtherBackEnd(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, from sitetest.BackEnds) {
		var to sitetest.BackEnds
		old := sitetest.Start(t, from)
		if from == to {
			to = sitetest.NewServerBackEnds(t)
		} else {
			sitetest.Start(t, from, func(c *app.Config) { c.Roles = []string{"writer"} })
		}
		startTime := time.Now().Add(-time.Hour)
		patient, device, stolen := old.AdmitPatient("icu", "1", "Núñez 王"), old.AddDevice("bed-1"), old.AddDevice("stolen")
		old.LinkDevice(patient, device.ID, startTime)
		old.CallAPI(http.MethodPost, "/devices/stolen/revoke", nil)
		device.Publish("not a reading")
		old.MustRunCommand("user", "add", "sam", "--role", "engineer")
		joinToken := strings.TrimSpace(old.MustRunCommand("join", "token"))

		file, dir := filepath.Join(t.TempDir(), "site.backup"), filepath.Join(t.TempDir(), "data")
		ackedCount, stop := startPublishingReadings(device, startTime)
		before, ackedBeforeBackup := readAllStoreRecords(t, from, old.DataDirectory), int(ackedCount.Load())
		old.MustRunCommand("backup", file)
		stop()
		after, sent := readAllStoreRecords(t, from, old.DataDirectory), old.WaitForReadings("/patients/"+patient, int(ackedCount.Load()))
		if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the backup is not private: %v, %v", info, err)
		}
		_, err := old.RunCommand("backup", file)
		must.ErrorContains(t, err, "exists")

		backupBytes, _ := os.ReadFile(file)
		old.RequireNoError(os.WriteFile(file+".cut", backupBytes[:len(backupBytes)-9], 0o600))
		_, err = old.RunCommand(appendBackEndFlags(to, "restore", file+".cut", "--data", dir)...)
		must.ErrorContains(t, err, "cut short")
		_, err = old.RunCommand(appendBackEndFlags(to, "restore", file, "--data", old.DataDirectory)...)
		must.ErrorContains(t, err, "not empty")
		if output := old.MustRunCommand(appendBackEndFlags(to, "restore", file, "--data", dir, "--keep-links")...); !strings.Contains(output, "revocations") ||
			!strings.Contains(output, "kept open, since --keep-links was given: 1.") {
			t.Errorf("restore printed: %s", output)
		}

		// A record that did not change during the backup must be restored unchanged. The exceptions
		// are the records that a restore deliberately drops, such as locks and join tokens.
		restored := readAllStoreRecords(t, to, dir)
		for key, expected := range before {
			ended := slices.Contains([]string{"barriers", "locks", "join_tokens", "search_index", "queue_loss_settings", "site_identity"}, key[0]) || strings.Contains(expected, `"kind":"link"`)
			if got, kept := restored[key]; ended && kept || !ended && after[key] == expected && got != expected {
				t.Errorf("%v is %q, and was %q", key, got, expected)
			}
		}

		site := sitetest.Start(t, to, func(c *app.Config) { c.DataDirectory = dir })
		got := sitetest.ListAll[vitals.View](site, "/patients/"+patient+"/readings")
		if len(got) < ackedBeforeBackup || !reflect.DeepEqual(got[:ackedBeforeBackup], sent[:ackedBeforeBackup]) {
			t.Fatalf("%d readings were restored, which are not the %d acknowledged beforehand", len(got), ackedBeforeBackup)
		}
		sitetest.WaitForAPIListItems[sitetest.JSONObject](site, "/devices/bed-1/rejects", 1)
		device.Site = site
		stolen.Site = site
		device.Publish(sitetest.FormatHeartRatePayload(time.Now(), 80))
		site.WaitForReadings("/patients/"+patient, len(got)+1)
		if _, err := stolen.Dial(); err == nil {
			t.Error("a revoked device connected")
		}
		if e := waitForAuditEntry(site, "", "restore", audit.OutcomeDone); !strings.HasSuffix(e.Detail, "device links kept: 1") {
			t.Errorf("the audit log has %+v", e)
		}
		site.MustRunCommand("audit", "verify")
		_, err = site.RunCommand("join", site.DeviceHTTPSAddr, joinToken, "--data", t.TempDir())
		must.ErrorContains(t, err, "wrong, used or expired")
	})
}

func TestRestore_NewReadingsHaveNoPatientUntilDeviceIsRelinked(t *testing.T) {
	t.Parallel()
	old := sitetest.Start(t, sitetest.BackEnds{})
	first, second := old.AdmitPatient("icu", "1", "First"), old.AdmitPatient("icu", "2", "Second")
	portable, fixed := old.AddDevice("loose"), old.AddDevice("fixed")
	layout := sitetest.JSONObject{"name": "icu", "fixed_devices": []sitetest.JSONObject{{"bed": "1", "device": fixed.ID}}}
	old.CallAPI(http.MethodPut, "/wards/icu", layout)
	for _, d := range []sitetest.Device{portable, fixed} {
		old.LinkDevice(first, d.ID, time.Now().Add(-time.Hour))
		d.Publish(sitetest.FormatHeartRatePayload(time.Now().Add(-time.Second), 70))
	}
	file, dir := filepath.Join(t.TempDir(), "site.backup"), t.TempDir()
	old.MustRunCommand("backup", file)
	backupTime := must.Get(backup.Verify(bytes.NewReader(must.Get(os.ReadFile(file))))).RecordsSnapshotAt.ToTime()

	if output := old.MustRunCommand("restore", file, "--data", dir); !strings.Contains(output, fmt.Sprintf("links ended at %s: 2.", vitals.FromTime(backupTime))) {
		t.Errorf("restore printed: %s", output)
	}
	site := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) { c.DataDirectory = dir })
	if e := waitForAuditEntry(site, "", "restore", audit.OutcomeDone); !strings.HasSuffix(e.Detail, "device links ended: 2") {
		t.Errorf("the audit log has %+v", e)
	}
	site.CallAPI(http.MethodPut, "/wards/icu", layout) // updating the ward must not relink its fixed device
	for _, d := range []sitetest.Device{portable, fixed} {
		d.Site = site
		d.Publish(sitetest.FormatHeartRatePayload(time.Now(), 150))
		site.WaitForReadings("/devices/"+d.ID, 2)
	}
	sitetest.WaitForAPIListItems[any](site, "/unclaimed", 2)
	expect := func(phase string, expected map[string]int) {
		for patient, n := range expected {
			if got := sitetest.ListAll[vitals.View](site, "/patients/"+patient+"/readings"); len(got) != n {
				t.Errorf("%s, a patient has %v, and should have %d readings", phase, got, n)
			}
		}
	}
	expect("after the restore", map[string]int{first: 2, second: 0})

	site.LinkDevice(second, portable.ID, backupTime)
	site.LinkDevice(first, fixed.ID, backupTime)
	expect("after the claims", map[string]int{first: 3, second: 1})
}

func TestRestore_FixedDevicesDoNotLinkUntilWardIsConfirmed(t *testing.T) {
	t.Parallel()
	old := sitetest.Start(t, sitetest.BackEnds{})
	fixed := []sitetest.JSONObject{{"bed": "1", "device": old.AddDevice("moved").ID}, {"bed": "2", "device": old.AddDevice("stayed").ID}}
	old.CallAPI(http.MethodPost, "/wards", sitetest.JSONObject{"id": "icu", "name": "icu", "fixed_devices": fixed})
	old.AdmitPatient("bare", "1", "Elsewhere")
	file, dir := filepath.Join(t.TempDir(), "site.backup"), t.TempDir()
	old.MustRunCommand("backup", file)
	if output := old.MustRunCommand("restore", file, "--data", dir); !strings.Contains(output, "Wards whose fixed devices are unconfirmed: 1.") {
		t.Errorf("restore printed: %s", output)
	}

	site := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) { c.DataDirectory = dir })
	if site.CallAPI(http.MethodPut, "/wards/icu", sitetest.JSONObject{"name": "Renamed"})["unconfirmed"] != true {
		t.Error("a new name confirmed the ward")
	}
	patient := site.AdmitPatient("icu", "1", "First")
	if links := sitetest.ListAll[ward.Link](site, "/patients/"+patient+"/links"); len(links) > 0 {
		t.Fatalf("a bed that may have lost its device gave %v", links)
	}
	confirmed := vitals.Now()
	site.CallAPI(http.MethodPut, "/wards/icu", sitetest.JSONObject{"name": "icu", "fixed_devices": fixed[1:]})
	site.CallAPI(http.MethodPost, "/patients/"+patient+"/transfer", sitetest.JSONObject{"ward": "icu", "bed": "2"})
	if links := sitetest.ListAll[ward.Link](site, "/patients/"+patient+"/links"); len(links) != 1 || links[0].DeviceID != "stayed" || links[0].StartTime < confirmed {
		t.Errorf("once the ward was confirmed, the patient had %v", links)
	}
}
