package acceptance

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/domain/wavehistory"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// These constants give the location of the saved site in storage format 1, which
// testdata/format1/README.md describes, and the password of that site's user.
const (
	storageFormat1SampleDirectory = "testdata/format1"
	sampleSiteUserPassword        = "a sample, and no secret"
)

// firstSampleReadingTime is the time of the first reading in each saved site that the storage
// format tests open.
var firstSampleReadingTime = time.Date(2026, 1, 2, 10, 0, 0, 0, time.UTC)

var formatSampleOutputDirectoryFlag = flag.String("make-samples", "", "write samples of today's formats in this new directory")

func TestStorageFormat1_DataDirectoryOpensIntact(t *testing.T) {
	checkSampleDataDirectoryOpensIntact(t, storageFormat1SampleDirectory)
}

func checkSampleDataDirectoryOpensIntact(t *testing.T, sampleDirectory string) *sitetest.Site {
	t.Parallel()
	dir := t.TempDir()
	must.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(sampleDirectory, "data"))))
	site := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) { c.DataDirectory = dir })
	checkSiteHasAllSampleRecords(site, sampleDirectory)
	return site
}

func TestStorageFormat1_BackupRestoresIntact(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		checkSampleBackupRestoresIntact(t, b, storageFormat1SampleDirectory)
	})
}

func checkSampleBackupRestoresIntact(t *testing.T, b sitetest.BackEnds, sampleDirectory string) *sitetest.Site {
	dir := t.TempDir()
	tool := sitetest.Site{T: t, DataDirectory: dir, Client: new(apiclient.Client)}
	tool.MustRunCommand(appendBackEndFlags(b, "restore", filepath.Join(sampleDirectory, "site.backup"))...)
	site := sitetest.Start(t, b, func(c *app.Config) { c.DataDirectory = dir })
	site.MustRunCommand("unpark") // the backup holds the sample message as a parked message
	checkSiteHasAllSampleRecords(site, sampleDirectory)
	return site
}

func TestStorageFormat1_QueueMessageRoundTrips(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(storageFormat1SampleDirectory, "message.json"))
	must.NoError(t, err)
	e, err := envelope.Decode(text)
	must.NoError(t, err)
	var expected, got any
	must.NoError(t, errors.Join(json.Unmarshal(text, &expected), json.Unmarshal(e.Encode(), &got)))
	if !reflect.DeepEqual(got, expected) {
		t.Errorf("read %v\nfrom %v", got, expected)
	}
}

// checkSiteHasAllSampleRecords checks that site, which was opened from the sample in sampleDirectory, has
// the records that every format's sample has, and the sample message.
func checkSiteHasAllSampleRecords(site *sitetest.Site, sampleDirectory string) {
	t := site.T
	found := sitetest.WaitForAPIListItems[struct{ ID string }](site, "/patients?q=nunez", 1)
	patient := "/patients/" + found[0].ID
	site.WaitForReadings(patient, 4)
	sitetest.WaitForAPIListItems[any](site, "/devices/bed-1/rejects", 2)
	checkResponsesContain(site, map[string][]string{
		patient: {"Núñez", `"ward":"icu"`, "1950-06-15"},
		patient + "/readings": {
			`"heart_rate":72`, `"temperature":37.2`, `"diastolic":80`, `"spo2":null`, `"doubtful":["heart_rate"]`, `"battery":81`, `"time_source":"hub"`,
		},
		patient + "/limits":       {`"below":88`},
		patient + "/observations": {`"consciousness":"voice"`, `"oxygen":true`},
		patient + "/alerts":       {`"refused"`},
		"/patients?q=00235":       {"Lind", `"ward":"hdu"`},
		"/wards/icu/limits":       {`"above":120`},
		"/wards/hdu":              {"High dependency", `"device":"fixed"`},
		"/models/old":             {`"{id}/hr"`, "degF", "Europe/London"},
		"/measures":               {`"etco2"`, `"max":150`},
		"/fleet/intervals":        {`"heart_rate":30`},
		"/devices/fixed":          {`"model":"old"`},
		"/devices/bed-1":          {`"expires"`},
		"/devices/stolen":         {`"revoked"`},
		"/devices/bed-1/rejects":  {`"a sample"`},
		"/tokens":                 {`"ehr"`},
		"/audit?limit=1000":       {`"add-token"`, `"sample"`},
	})
	inBed := "/patients/" + sitetest.WaitForAPIListItems[ward.Patient](site, "/patients?q=00235", 1)[0].ID
	site.CallAPI(http.MethodPost, inBed+"/transfer", ward.Location{WardID: "hdu", Bed: "2"})
	if l := sitetest.WaitForAPIListItems[ward.Link](site, inBed+"/links", 1)[0]; l.EndTime == 0 {
		t.Errorf("device %q left the bed that it is fixed to", l.DeviceID)
	}
	site.WithToken("").CallAPI(http.MethodPost, "/session", sitetest.JSONObject{"user": "sam", "password": sampleSiteUserPassword})
	site.MustRunCommand("audit", "verify")

	// The opened site must have the same CA certificate as the saved sample, and must still be able
	// to issue device certificates with that CA.
	expected, _ := os.ReadFile(filepath.Join(sampleDirectory, "data", "ca.crt"))
	if got, err := os.ReadFile(filepath.Join(site.DataDirectory, "ca.crt")); string(got) != string(expected) {
		t.Errorf("the site has another CA: %v", err)
	}
	site.AddDevice("new").Publish(sitetest.FormatHeartRatePayload(time.Now(), 70))
}

// checkResponsesContain checks that the JSON response of each path contains each of its substrings.
func checkResponsesContain(site *sitetest.Site, substringsByPath map[string][]string) {
	for path, substrings := range substringsByPath {
		text, _ := json.Marshal(site.CallAPI(http.MethodGet, path, nil))
		for _, expected := range substrings {
			if !strings.Contains(string(text), expected) {
				site.T.Errorf("%s lacks %s: %s", path, expected, text)
			}
		}
	}
}

func TestMakeSamples_WritesCurrentFormat(t *testing.T) {
	out := *formatSampleOutputDirectoryFlag
	if out == "" {
		t.Skip("this makes samples, if given -make-samples")
	}
	dir := filepath.Join(out, "data")
	must.NoError(t, errors.Join(os.Mkdir(out, 0o755), os.Mkdir(dir, 0o700)))
	late := vitals.FromTime(firstSampleReadingTime.Add(2 * time.Hour))
	message := envelope.Envelope{
		HeartbeatTickTime: late, BridgeID: "K5QW7ZP2M4XA", PreviouslySentReadingCount: 3, IsReplayed: true,
		Readings: []vitals.Reading{{Device: "bed-1", Time: late, ReceivedAt: late, IsHubTimestamped: true, Extra: `{"battery":81}`, Values: []vitals.Value{
			{Measure: vitals.HeartRate, Number: 900, IsDoubtful: true}, {Measure: vitals.SpO2, IsNull: true},
		}}},
		Rejects: []vitals.Reject{{ID: "r1", Device: "bed-1", ReceivedAt: late, Topic: "devices/bed-1/readings", Reason: "a sample", Payload: []byte("72")}},
		Entries: []envelope.Entry{{Kind: "audit", Body: []byte(`{"id":"E1","time":"2026-01-02T12:00:00Z","action":"sample","outcome":"done"}`)}},
	}.Encode()
	must.NoError(t, os.WriteFile(filepath.Join(out, "message.json"), message, 0o644))
	enqueue := func(q queue.Spec, body []byte) {
		broker, err := embedded.Open(filepath.Join(dir, "queue.db"), testenv.NewLogger(t))
		must.NoError(t, err)
		must.NoError(t, errors.Join(broker.Publish(t.Context(), q, body), broker.Close()))
	}
	enqueue(topology.ParkedQueue, message)

	p := populateSampleSite(t, sitetest.BackEnds{}, dir)
	p.Stop()

	db, err := sqlite.Open(filepath.Join(dir, "store.db"), testenv.NewLogger(t))
	must.NoError(t, err)
	mergeFirstHourChunksAndCloseStore(t, db)
	p.Start()
	p.WaitUntilReady()
	p.MustRunCommand("backup", filepath.Join(out, "site.backup"))
	p.Stop()
	enqueue(topology.StoreQueue, message)
	enqueue(topology.WaveformQueue, encodeQueuedSampleWaveform())
	removeMachineSpecificFiles(t, dir)
}

// populateSampleSite starts a server on dir and gives it one record of each kind.
func populateSampleSite(t *testing.T, b sitetest.BackEnds, dir string) *sitetest.Process {
	mllp := testenv.AllocateAddr(t)
	p := sitetest.StartProcess(t, b, dir, "--mllp", mllp)
	device, patient := p.AddDevice("bed-1"), p.AdmitPatient("icu", "1", "Núñez")
	p.LinkDevice(patient, device.ID, firstSampleReadingTime.Add(-time.Hour))
	p.CallAPI(http.MethodPut, "/wards/icu/limits", json.RawMessage(`{"limits":{"heart_rate":{"medium":{"above":120}}}}`))
	p.CallAPI(http.MethodPut, "/patients/"+patient+"/limits", json.RawMessage(`{"limits":{"spo2":{"medium":{"below":88}}}}`))
	p.CallAPI(http.MethodPost, "/patients/"+patient+"/observations", sitetest.JSONObject{"consciousness": "voice", "oxygen": true})
	p.MustRunCommand("model", "set", "old", "--topic", "{id}/hr=heart_rate", "--default-unit", "temperature=degF", "--zone", "Europe/London")
	p.MustRunCommand("measure", "set", "etco2", "--unit", "mm[Hg]", "--min", "0", "--max", "150")
	p.MustRunCommand("intervals", "heart_rate=30s")
	p.MustRunCommand("device", "add", "fixed", "--model", "old", "--format", "none")
	p.CallAPI(http.MethodPost, "/wards", json.RawMessage(`{"id":"hdu","name":"High dependency","fixed_devices":[{"bed":"1","device":"fixed"}]}`))
	sitetest.DialHL7Sender(t, mllp).SendAndRequireAccepted("MSH|^~\\&|PAS|GH|||20260102100000+0000||ADT^A01|1|P|2.5\rPID|||00235^^^GH^MR||Lind^Erik||19500615\rPV1||I|hdu^^1")
	p.AddDevice("stolen")
	p.MustRunCommand("device", "revoke", "stolen")
	p.MustRunCommand("token", "add", "ehr")
	p.MustRunCommand("user", "add", "sam", "--role", "clinician", "--wards", "icu")
	p.CallAPI(http.MethodPut, "/users/sam/password", sitetest.JSONObject{"password": sampleSiteUserPassword})
	device.Publish(sitetest.FormatHeartRatePayload(firstSampleReadingTime, 72), `{"time":"2026-01-02T10:01:00Z","temperature":37.2}`,
		`{"time":"2026-01-02T11:00:00Z","systolic":120,"diastolic":80}`, "not a reading")
	p.WaitForReadings("/devices/bed-1", 3)
	addFormat2Records(p.Site)
	return p
}

// mergeFirstHourChunksAndCloseStore merges the reading chunks and the waveform blocks of the hour of
// firstSampleReadingTime, and closes db.
func mergeFirstHourChunksAndCloseStore(t *testing.T, db store.Store) {
	endTime := vitals.FromTime(firstSampleReadingTime.Add(time.Hour))
	_, readingErr := history.New(db).MergeHours(t.Context(), endTime, func(context.Context, time.Duration) error { return nil })
	_, waveformErr := wavehistory.MergeWindows(t.Context(), db, endTime)
	must.NoError(t, errors.Join(readingErr, waveformErr, db.Close()))
}

// removeMachineSpecificFiles removes the files in dir that are machine-specific, grant access, or are lock
// files.
func removeMachineSpecificFiles(t *testing.T, dir string) {
	for _, pattern := range []string{"pki/server.pem", "admin.token", "*lock", "pki/lock"} {
		names, _ := filepath.Glob(filepath.Join(dir, pattern))
		for _, name := range names {
			must.NoError(t, os.Remove(name))
		}
	}
}
