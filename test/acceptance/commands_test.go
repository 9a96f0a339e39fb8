package acceptance

import (
	"regexp"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestPatientCommands_PrintPatientIdentity(t *testing.T) {
	t.Parallel()
	site := sitetest.Start(t, sitetest.BackEnds{})
	site.AddDevice("bed-1")
	site.AddDevice("cuff-1")
	site.MustRunCommand("ward", "add", "icu", "--bed-labels", "1,2")
	output := site.MustRunCommand("patient", "add", "H123", "--family-name", "Okafor", "--birth-date", "1954-03-27", "--ward", "icu", "--bed", "1", "--device", "bed-1")
	id := regexp.MustCompile(`as patient (\S+)\.`).FindStringSubmatch(output)[1]
	output += site.MustRunCommand("patient", "link", id, "cuff-1") + site.MustRunCommand("patient", "discharge", id)
	const identity = "Okafor, record H123, born 1954-03-27"
	for _, expected := range []string{"Added " + identity, "Linked bed-1.", "Linked cuff-1 to " + identity + ", ward icu, bed 1", "Discharged " + identity} {
		if !strings.Contains(output, expected) {
			t.Errorf("expected %q in %s", expected, output)
		}
	}

	site.AdmitPatient("icu", "2", "Berg")
	for limit, expected := range map[string]int{"1": 1, "0": 2} {
		if table := site.MustRunCommand("patient", "list", "--limit", limit); strings.Count(table, "\n") != 1+expected {
			t.Errorf("--limit %s gave %s", limit, table)
		}
	}
}

func TestDeviceRevoke_RejectsEmptySerialAndRevokesDevice(t *testing.T) {
	t.Parallel()
	site := sitetest.Start(t, sitetest.BackEnds{})
	device := site.AddDevice("bed-1")
	_, err := site.RunCommand("device", "revoke", "bed-1", "--serial", "")
	must.ErrorContains(t, err, "--serial is empty")
	if _, err := device.Dial(); err != nil {
		t.Fatal(err)
	}
	site.MustRunCommand("device", "revoke", "bed-1")
	if _, err := device.Dial(); err == nil {
		t.Error("the revoked device connected")
	}
}
