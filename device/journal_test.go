package device

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/fakehub"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestJournal_SurvivesProcessKill(t *testing.T) {
	const variable, n = "WARDWIRE_TEST_OUTBOX", 25
	hub := fakehub.Start(t)
	if dir := os.Getenv(variable); dir != "" { // running as the child process
		hub.SetPublishHandler(newConstantActionHandler(fakehub.ActionWithholdAck))
		c := openTestClient(t, hub, Config{OutboxDir: dir})
		for i := range 10_000 {
			must.NoError(t, c.Send(newHeartRateReading(time.Now(), i)))
			fmt.Println("sent")
		}
		return
	}
	t.Parallel()
	dir := t.TempDir()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+dir)
	out, err := child.StdoutPipe()
	must.NoError(t, err)
	must.NoError(t, child.Start())
	sent := 0
	for lines := bufio.NewScanner(out); lines.Scan() && lines.Text() == "sent"; {
		sent++
		if sent == n {
			must.NoError(t, child.Process.Kill())
		}
	}
	_ = child.Wait() // the error reports the kill

	flushClientOrFail(t, openTestClient(t, hub, Config{OutboxDir: dir}))
	if got := listAckedHeartRates(hub, "bed"); sent < n || len(got) < sent || got[sent-1] != sent-1 {
		t.Errorf("Send returned %d times, and the hub got %v", sent, got)
	}
}

// newJournalFile returns the journal contents of an outbox to which three readings were added, one
// at a time.
func newJournalFile(t testing.TB) []byte {
	dir := t.TempDir()
	o, err := openOutbox(dir, newReadingLimit(3), discardLogger)
	must.NoError(t, err)
	for i := range 3 {
		must.NoError(t, o.add([]*outboxEntry{{Device: "bed", Payload: fmt.Appendf(nil, `{"heart_rate":%d}`, i)}}))
	}
	must.NoError(t, o.close())
	data, err := os.ReadFile(filepath.Join(dir, "outbox"))
	must.NoError(t, err)
	return data
}

func TestParseJournal_TruncationLosesOnlyLastRecord(t *testing.T) {
	data := newJournalFile(t)
	for size := len(journalHeader); size < len(data); size++ {
		entries, damaged, err := parseJournal(data[:size])
		if expected := bytes.Count(data[:size+1], []byte("\n")) - 1; err != nil || damaged != 0 || len(entries) != expected {
			t.Fatalf("cut at %d: %d readings, expected %d; %d damaged, %v", size, len(entries), expected, damaged, err)
		}
	}
}

func TestJournal_CopiesDamagedFileAndSendsValidRecords(t *testing.T) {
	hub, dir := fakehub.Start(t), t.TempDir()
	data := bytes.Replace(newJournalFile(t), []byte(`"heart_rate":1`), []byte(`"heart_rate":7`), 1)
	must.NoError(t, os.WriteFile(filepath.Join(dir, "outbox"), append(data, "torn"...), 0o600))
	c := openTestClient(t, hub, Config{OutboxDir: dir})
	must.NoError(t, c.Send(newHeartRateReading(time.Now(), 3)))
	flushClientOrFail(t, c)
	copies, _ := filepath.Glob(filepath.Join(dir, "outbox.damaged-*"))
	if got := listAckedHeartRates(hub, "bed"); !slices.Equal(got, []int{0, 2, 3}) || len(copies) != 1 {
		t.Errorf("the hub got %v; copies: %v", got, copies)
	}
}

func TestJournal_CompactsAcknowledgedReadings(t *testing.T) {
	hub, dir := fakehub.Start(t), t.TempDir()
	hub.SetDeniedDevices("held")
	c := openTestClient(t, hub, Config{OutboxDir: dir, Behind: []string{"held"}})
	held := newHeartRateReading(time.Now(), 72)
	held.Device = "held"
	must.NoError(t, c.Send(append(newBacklogReadings(10*compactionThresholdReadings), held)...))
	testenv.WaitUntil(t, "the backlog", func() bool { return c.Pending() == 1 })
	must.NoError(t, c.Close())
	data, err := os.ReadFile(filepath.Join(dir, "outbox"))
	must.NoError(t, err)
	if n := bytes.Count(data, []byte("heart_rate")); n > 2*compactionThresholdReadings {
		t.Errorf("the file still holds %d readings", n)
	}

	// After the client is reopened, the unacknowledged reading of device "held" is sent under that
	// id, although Config.Behind no longer lists the device.
	hub = fakehub.Start(t)
	flushClientOrFail(t, openTestClient(t, hub, Config{OutboxDir: dir}))
	if got := hub.Messages(); len(got) != 1 || !slices.Equal(listAckedHeartRates(hub, "held"), []int{72}) {
		t.Errorf("the hub got %d messages", len(got))
	}
}

func TestSend_FailsOnJournalWriteError(t *testing.T) {
	dir := t.TempDir()
	c := openTestClient(t, fakehub.Start(t), Config{OutboxDir: dir})
	must.NoError(t, os.Remove(filepath.Join(dir, "outbox")))
	if err := c.Send(newHeartRateReading(time.Now(), 72)); err == nil || c.Pending() != 0 {
		t.Errorf("got %v, with %d pending", err, c.Pending())
	}
}

func TestOpenOutbox_RejectsLockedOrNewerJournal(t *testing.T) {
	inUse, newer := t.TempDir(), t.TempDir()
	openTestClient(t, fakehub.Start(t), Config{OutboxDir: inUse})
	must.NoError(t, os.WriteFile(filepath.Join(newer, "outbox"), []byte("wardwire outbox 2\n"), 0o600))
	for dir, expected := range map[string]string{inUse: "another client", newer: "newer client"} {
		if _, err := openOutbox(dir, newReadingLimit(1), discardLogger); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected a mention of %q", err, expected)
		}
	}
}

func FuzzParsers_HandleArbitraryInput(f *testing.F) {
	f.Add(newJournalFile(f))
	f.Add([]byte(`{"intervals": {"heart_rate": 30}}`))
	f.Add([]byte(`{"time": "2027-01-02T10:00:00Z", "a": null, "b": {"value": 1, "unit": "kg"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _, _ = parseJournal(data)
		_, _ = decodeReading("bed", data)
		intervals, _ := parseIntervals(data)
		for _, d := range intervals {
			if d < minReportingInterval || d > maxReportingInterval {
				t.Errorf("an interval of %v", d)
			}
		}
	})
}
