package acceptance

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// followSignInLink opens the sign-in link found in commandOutput, as a browser does, and returns a
// Site that authenticates only with the resulting cookie.
func followSignInLink(t *testing.T, commandOutput string) *sitetest.Site {
	t.Helper()
	link, err := url.Parse(regexp.MustCompile(`http://\S+code=\w+`).FindString(commandOutput))
	if err != nil || link.Host == "" {
		t.Fatalf("there is no sign-in link in %q", commandOutput)
	}
	open := func() *sitetest.Site {
		jar, _ := cookiejar.New(nil)
		browser := &sitetest.Site{T: t, Client: &apiclient.Client{BaseURL: "http://" + link.Host, HTTP: &http.Client{Jar: jar}}}
		response, err := browser.HTTP.Get(link.String())
		browser.RequireNoError(err)
		browser.RequireNoError(response.Body.Close())
		return browser
	}
	browser := open()
	if status := open().CallAPIForErrorStatus(http.MethodGet, "/wards", nil); status != http.StatusUnauthorized {
		t.Errorf("after using the link again, another browser was answered %d", status)
	}
	return browser
}

func TestREADME_QuickStartShowsReadingOnBoard(t *testing.T) {
	readme, err := os.ReadFile(filepath.Join(testenv.FindRepositoryRoot(t), "README.md"))
	if err != nil {
		t.Fatal(err)
	}
	block := regexp.MustCompile("(?s)## Your own first reading.*?```sh\n(.*?)\n```").FindSubmatch(readme)
	steps := strings.Split(string(block[1]), "\n")
	if len(steps) > 5 || steps[0] != "go install ./cmd/wardwire" || steps[1] != "wardwire serve &" {
		t.Fatalf("the steps are %q", steps)
	}
	publisher := testenv.FindProgram(t, "mosquitto_pub")

	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		home := t.TempDir()
		server := sitetest.StartProcess(t, b, filepath.Join(home, "wardwire-data"))
		_, port, _ := net.SplitHostPort(server.MQTTAddr)
		script := strings.NewReplacer("wardwire ", sitetest.BuildBinary(t)+" ", "mosquitto_pub", publisher, "8883", port).
			Replace(strings.Join(append(steps[2:len(steps):len(steps)], "wardwire user link"), "\n"))
		shell := exec.Command("sh", "-ec", script)
		shell.Dir = home
		shell.Env = append(os.Environ(), "WARDWIRE_URL="+server.BaseURL)
		output, err := shell.CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		browser := followSignInLink(t, string(output))
		testenv.WaitUntil(t, "the reading to be on the board", func() bool {
			var board monitorapi.BoardSnapshot
			browser.RequireNoError(browser.Do(t.Context(), http.MethodGet, "/wards/icu/board", nil, &board))
			shown := board.Beds[0].LatestValuesByMeasure[vitals.HeartRate].Number
			return shown != nil && *shown == 72 && board.Beds[0].Patient.FamilyName == "Okafor"
		})
	})
}

func TestDemo_ShowsWardWithHistoryAndRemovesItsFiles(t *testing.T) {
	t.Parallel()
	temporary := t.TempDir()
	demo := exec.CommandContext(t.Context(), sitetest.BuildBinary(t), "demo")
	demo.Env = append(os.Environ(), "TMPDIR="+temporary)
	demo.Stderr = t.Output()
	stdout, err := demo.StdoutPipe()
	if err != nil || demo.Start() != nil {
		t.Fatal("cannot start the demo", err)
	}
	lines := bufio.NewScanner(stdout)
	for lines.Scan() && !strings.Contains(lines.Text(), "code=") {
		continue
	}
	browser := followSignInLink(t, lines.Text())

	startTime := vitals.Now()
	reading := sitetest.WaitForEvent(browser.OpenWardEventStream("acute"), monitorapi.ReadingEventName, func(r monitorapi.ReadingUpdate) bool { return r.Time > startTime })
	testenv.WaitUntil(t, "hours of history", func() bool {
		return startTime.Sub(browser.WaitForReadings("/patients/"+reading.PatientID, 1)[0].Time) > 5*time.Hour
	})

	browser.RequireNoError(demo.Process.Signal(os.Interrupt))
	_, _ = io.Copy(io.Discard, stdout)
	browser.RequireNoError(demo.Wait())
	if left, _ := os.ReadDir(temporary); len(left) > 0 {
		t.Errorf("the demo left %v", left)
	}
}
