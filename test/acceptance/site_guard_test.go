package acceptance

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestServe_RefusesRestoredSiteOnOriginalSiteVirtualHost(t *testing.T) {
	t.Parallel()
	live := sitetest.NewServerBackEnds(t)
	site := sitetest.Start(t, live)
	file := filepath.Join(t.TempDir(), "site.backup")
	site.MustRunCommand("backup", file)
	practice := sitetest.NewServerBackEnds(t)
	directory := t.TempDir()
	site.MustRunCommand(appendBackEndFlags(practice, "restore", file, "--data", directory)...)

	misconfigured := sitetest.NewProcess(t, sitetest.BackEnds{AMQPURL: live.AMQPURL, MongoURL: practice.MongoURL}, directory)
	misconfigured.Start()
	testenv.WaitUntil(t, "the copy's refusal", func() bool { return strings.Contains(misconfigured.ReadLog(), "another virtual host") })
	if exitCode := misconfigured.WaitForExitCode(); exitCode == 0 {
		t.Error("the copy exited with code 0")
	}
	sitetest.StartProcess(t, practice, directory)
}

func TestRestore_RefusesInUseVirtualHostEvenWithoutWriters(t *testing.T) {
	t.Parallel()
	live := sitetest.NewServerBackEnds(t)
	hub := sitetest.StartProcess(t, live, t.TempDir(), "--roles", "hub")
	target := sitetest.BackEnds{AMQPURL: live.AMQPURL, MongoURL: testenv.NewMongoDatabase(t)}
	_, err := hub.RunCommand(appendBackEndFlags(target, "restore", filepath.Join(storageFormat2SampleDirectory, "site.backup"), "--data", t.TempDir())...)
	must.ErrorContains(t, err, "another virtual host")
}

func TestRestore_TakesStoppedSiteQueueOnlyOnRequest(t *testing.T) {
	t.Parallel()
	live := sitetest.NewServerBackEnds(t)
	liveDirectory := t.TempDir()
	original := sitetest.StartProcess(t, live, liveDirectory, "--roles", "hub")
	original.Stop()
	assertServeRefused := func(b sitetest.BackEnds, directory string) {
		t.Helper()
		process := sitetest.NewProcess(t, b, directory)
		process.Start()
		testenv.WaitUntil(t, "the refusal", func() bool { return strings.Contains(process.ReadLog(), "belongs to a site with another database") })
		if exitCode := process.WaitForExitCode(); exitCode == 0 {
			t.Error("the server exited with code 0")
		}
	}
	assertServeRefused(sitetest.BackEnds{AMQPURL: live.AMQPURL, MongoURL: testenv.NewMongoDatabase(t)}, t.TempDir())

	target := sitetest.BackEnds{AMQPURL: live.AMQPURL, MongoURL: testenv.NewMongoDatabase(t)}
	directory := t.TempDir()
	args := appendBackEndFlags(target, "restore", filepath.Join(storageFormat2SampleDirectory, "site.backup"), "--data", directory)
	_, err := original.RunCommand(args...)
	must.ErrorContains(t, err, "--take-over-queue")
	original.MustRunCommand(append(args, "--take-over-queue")...)
	assertServeRefused(live, liveDirectory)
	sitetest.StartProcess(t, target, directory, "--roles", "writer")
}
