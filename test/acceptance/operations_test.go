package acceptance

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

func TestServe_SIGTERMLosesNothingAndLogsOnlyJSON(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		p := sitetest.StartProcess(t, b, t.TempDir(), "--log-level", "debug")
		p.AdmitPatient("icu", "1", "Okafor")
		stream := p.OpenWardEventStream("icu")
		acked, stop := startPublishingReadings(p.AddDevice("bed-1"), time.Now().Add(-time.Hour))
		p.Stop()
		stop()
		for range stream.Events { // an open stream must not delay the shutdown, and must be closed by it
			continue
		}
		p.Start()
		p.WaitUntilReady()
		p.WaitForReadings("/devices/bed-1", int(acked.Load()))

		for line := range strings.Lines(p.ReadLog()) {
			var entry struct{ Time, Level, Msg string }
			if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Time == "" || entry.Msg == "" || entry.Level == "ERROR" {
				t.Errorf("logged %s", line)
			}
		}
	})
}

func TestReadiness_FollowsDependenciesOfEachRole(t *testing.T) {
	t.Parallel()
	direct, dir := sitetest.NewServerBackEnds(t), t.TempDir()
	var b sitetest.BackEnds
	var queueProxy, storeProxy *testenv.Proxy
	queueProxy, b.AMQPURL = testenv.NewProxyForURL(t, direct.AMQPURL)
	storeProxy, b.MongoURL = testenv.NewProxyForURL(t, direct.MongoURL)
	roles := map[string]*sitetest.Site{}
	for _, role := range []string{"hub", "api", "monitor", "writer", "lookup"} {
		roles[role] = sitetest.Start(t, b, func(c *app.Config) {
			c.DataDirectory = dir
			c.Roles = []string{role}
		})
	}
	expect := func(description string, ready bool, names ...string) {
		t.Helper()
		for _, role := range names {
			testenv.WaitUntil(t, role+" "+description, func() bool { return roles[role].IsReady() == ready })
		}
	}
	device := roles["api"].AddDevice("bed-1")
	device.Site = roles["hub"]
	device.Publish(sitetest.FormatHeartRatePayload(time.Now(), 70))

	storeProxy.RefuseConnections()
	late := sitetest.NewProcess(t, b, dir, "--roles", "hub,api,monitor")
	late.Start()
	device.Publish(sitetest.FormatHeartRatePayload(time.Now(), 71))
	expect("to miss the store", false, "writer", "lookup")
	for _, role := range []string{"hub", "api", "monitor"} {
		if !roles[role].IsReady() {
			t.Errorf("the %s role works without the store, and a balancer would drop it", role)
		}
	}
	testenv.WaitUntil(t, "a process that starts meanwhile to say why it is unready", func() bool {
		_, err := late.RunCommand("health")
		if err == nil {
			t.Fatal("it is ready, with no store")
		}
		return strings.Contains(err.Error(), "waiting for the store")
	})
	storeProxy.ClearFaults()
	late.WaitUntilReady()
	late.MustRunCommand("health")
	expect("to have the store again", true, "writer", "lookup")

	all := []string{"hub", "api", "monitor", "writer", "lookup"}
	queueProxy.RefuseConnections()
	expect("to miss the queue", false, all...)
	queueProxy.ClearFaults()
	expect("to have the queue again", true, all...)
}

func TestAlertRules_UseOnlyExportedMetrics(t *testing.T) {
	t.Parallel()
	site := sitetest.Start(t, sitetest.BackEnds{})
	site.AddDevice("bed-1").Publish(sitetest.FormatHeartRatePayload(time.Now(), 70), "not a reading")
	sitetest.ListAll[any](site, "/patients?q=a")
	site.CallAPI(http.MethodPut, "/channels/pager", sitetest.JSONObject{"type": "ntfy", "url": "http://127.0.0.1:1/topic"})
	testenv.WaitUntil(t, "the channel's series", func() bool {
		values, err := site.FetchMetrics()
		_, exists := values[`wardwire_notifier_failed_attempts_total{channel="pager"}`]
		return err == nil && exists
	})
	response, err := site.HTTP.Get(site.BaseURL + "/metrics")
	site.RequireNoError(err)
	defer response.Body.Close()
	exported, err := io.ReadAll(response.Body)
	site.RequireNoError(err)
	for _, file := range []string{"scripts/deploy/alerts.yml", "docs/operations.md"} {
		text, err := os.ReadFile(filepath.Join(testenv.FindRepositoryRoot(t), file))
		site.RequireNoError(err)
		names := regexp.MustCompile(`wardwire_\w+(\{[^}]*\})?`).FindAllString(string(text), -1)
		for _, name := range names {
			if !regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + `(_count)?[ {]`).Match(exported) {
				t.Errorf("%s names %s, which is not exported", file, name)
			}
		}
		if len(names) == 0 {
			t.Errorf("%s names no metric", file)
		}
	}
}

func TestMetrics_BacklogAgeIsExportedWithoutWriter(t *testing.T) {
	t.Parallel()
	site := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) { c.Roles = []string{"hub", "monitor"} })
	testenv.WaitUntil(t, "the age to grow", func() bool { return site.FetchMetricValue("wardwire_monitor_oldest_unstored_seconds") > 1 })
}

func TestUnpark_RequeuesMessagesForWriters(t *testing.T) {
	t.Parallel()
	dir, now := t.TempDir(), vitals.Now()
	broker, err := embedded.Open(filepath.Join(dir, "queue.db"), testenv.NewLogger(t))
	if err != nil {
		t.Fatal(err)
	}
	reading := vitals.Reading{Device: "bed-1", Time: now, ReceivedAt: now, Values: []vitals.Value{{Measure: vitals.HeartRate, Number: 70}}}
	err = broker.Publish(t.Context(), topology.ParkedQueue, envelope.Envelope{Readings: []vitals.Reading{reading}}.Encode())
	broker.Close()
	site := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) { c.DataDirectory = dir })
	site.RequireNoError(err)
	site.AddDevice("bed-1")
	if output := site.MustRunCommand("backup", filepath.Join(t.TempDir(), "b")) + site.MustRunCommand("unpark"); !strings.Contains(output, "1 parked") || !strings.Contains(output, "Moved 1 ") {
		t.Errorf("the commands said %s", output)
	}
	site.WaitForReadings("/devices/bed-1", 1)
}

// expectStartupError starts a server that must exit with an error, and log expectedHint but no
// password.
func expectStartupError(t *testing.T, expectedHint, dir string, flags ...string) {
	t.Helper()
	p := sitetest.NewProcess(t, sitetest.BackEnds{}, dir, flags...)
	p.Start()
	if p.WaitForExitCode() == 0 || !strings.Contains(p.ReadLog(), expectedHint) || strings.Contains(p.ReadLog(), "hunter2") {
		t.Errorf("expected a refusal that says %q, got %s", expectedHint, p.ReadLog())
	}
}

func TestServe_ConfigurationErrorsIncludeHint(t *testing.T) {
	t.Parallel()
	running := sitetest.Start(t, sitetest.BackEnds{})
	unreachableAddr := testenv.AllocateAddr(t)
	amqp, mongo := "amqp://u:hunter2@"+unreachableAddr, "mongodb://u:hunter2@"+unreachableAddr
	joined := t.TempDir()
	running.MustRunCommand("join", running.DeviceHTTPSAddr, strings.TrimSpace(running.MustRunCommand("join", "token")), "--data", joined)

	expectStartupError(t, "give --mqtt another", t.TempDir(), "--mqtt", running.MQTTAddr)
	expectStartupError(t, "stop it, or use --amqp and --mongo", running.DataDirectory)
	expectStartupError(t, "choose another with --data", filepath.Join(running.DataDirectory, "ca.crt", "data"))
	if os.Getuid() != 0 { // root can write anywhere
		readOnly := t.TempDir()
		running.RequireNoError(os.Chmod(readOnly, 0o500))
		expectStartupError(t, "give it to this user", readOnly)
	}
	expectStartupError(t, "give both --amqp and --mongo", t.TempDir(), "--mongo", mongo)
	expectStartupError(t, "amqp://", t.TempDir(), "--amqp", mongo, "--mongo", mongo)
	expectStartupError(t, "write it as mongodb://", t.TempDir(), "--amqp", amqp, "--mongo", amqp)
	expectStartupError(t, "must hold the URL", t.TempDir(), "--amqp", "file:absent", "--mongo", mongo)
	expectStartupError(t, "leave out --amqp and --mongo", running.DataDirectory, "--amqp", amqp, "--mongo", mongo)
	expectStartupError(t, "so give --amqp and --mongo", joined)
	_, err := running.RunCommand("health", "--url", "http://"+unreachableAddr)
	must.ErrorContains(t, err, "is --url right")
}

func TestServe_RejectsUnusableStore(t *testing.T) {
	t.Parallel()
	amqp, halfRestored := "amqp://"+testenv.AllocateAddr(t), testenv.NewMongoDatabase(t)
	if err := storetest.OpenMongo(t, halfRestored).Commit(t.Context(), []store.Record{{Collection: "restore", ID: "unfinished", Body: []byte("{}")}}); err != nil {
		t.Fatal(err)
	}
	expectStartupError(t, "run `wardwire restore` again", t.TempDir(), "--amqp", amqp, "--mongo", halfRestored)
	standalone := testenv.StartPrivateMongo(t, servers.MongoConfig{Standalone: true})
	expectStartupError(t, "--replSet", t.TempDir(), "--amqp", amqp, "--mongo", standalone.URL)
}
