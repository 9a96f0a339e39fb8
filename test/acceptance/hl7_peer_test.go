package acceptance

import (
	"bufio"
	"fmt"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

func TestHL7_InteroperatesWithIndependentLibrary(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		const family, given = "Ñúñez&O'Neil|Łoś", "Zoë^花子~"
		receiver := testenv.AllocateAddr(t)
		s := startHL7Fixture(t, b, app.HL7Options{Results: receiver, ResultsEvery: time.Second, HL7Zone: "Asia/Kolkata"})

		_, mllpPort, _ := net.SplitHostPort(s.mllpAddr)
		_, resultsPort, _ := net.SplitHostPort(receiver)
		peer := testenv.NewNodeCommand(t, filepath.Join("testdata", "hl7peer"), "peer.js", mllpPort, resultsPort, family, given)
		output, err := peer.StdoutPipe()
		s.RequireNoError(err)
		s.RequireNoError(peer.Start())
		stop := func() { _ = peer.Process.Kill() }
		killTimer := time.AfterFunc(2*testenv.WaitTimeout, stop)
		defer func() { killTimer.Stop(); stop(); _ = peer.Wait() }()
		lines := bufio.NewScanner(output)
		expected := func(line string) {
			t.Helper()
			if lines.Scan(); lines.Text() != line {
				t.Fatalf("the library read\n%s\nexpected\n%s", lines.Text(), line)
			}
		}

		expected(`{"code":"AA","control":"N1"}`)
		p := s.expectPatientInBed("0042", "node/1")
		if p.FamilyName != family || p.GivenName != given {
			t.Errorf("the patient is %+v", p.Demographics)
		}
		at := time.Now().Truncate(time.Millisecond)
		device := s.AddDevice("m1")
		s.LinkDevice(p.ID, "m1", at)
		device.Publish(fmt.Sprintf(`{"time":%d,"heart_rate":72,"temperature":37.2}`, at.UnixMilli()))
		expected(fmt.Sprintf(`{"type":"ORU^R01","version":"2.6","patient":["0042",%q,%q],"bed":"1",`+
			`"rows":["147842 72 264864 R m1","150364 37.2 268192 R m1"],"time":"%s"}`, family, given, at.In(time.FixedZone("", 19800)).Format("20060102150405.999-0700")))
	})
}
