package faults

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

func TestEmbedded_SurvivesKillsAndRestarts(t *testing.T) {
	t.Parallel()
	s := startMultiProcessSite(t, sitetest.BackEnds{}, t.TempDir(), allRolesCommaSeparated)
	r := newFaultHarness(s, s.Site)
	r.runScenarios(
		faultScenario{name: "Embedded: `kill -9`, again and again", inject: func() {
			for range selectByFullFlag(3, 20) {
				r.killAndRestartAllProcesses()
				r.waitForAcksAndBoardUpdates()
			}
		}},
		faultScenario{name: "Embedded: a restart", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxFaultRecoveryDuration, inject: func() {
			s.listProcesses()[0].Stop()
			s.listProcesses()[0].Start()
		}},
	)
}

func TestEmbedded_FullDiskStopsAcksAndRecovers(t *testing.T) {
	t.Parallel()
	testenv.RunOnSmallDisk(t, 64<<20, func(disk string) {
		s := startMultiProcessSite(t, sitetest.BackEnds{}, filepath.Join(disk, "data"), allRolesCommaSeparated)
		r := newFaultHarness(s, s.Site)
		r.runScenarios(faultScenario{name: "Embedded: a full disk", inject: func() {
			filler := filepath.Join(disk, "filler")
			if err := os.WriteFile(filler, make([]byte, 64<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("the disk did not fill: %v", err)
			}
			// A full disk does not stop acknowledgements at once: the embedded queue keeps
			// accepting messages until the free pages in its files are used up.
			r.waitUntil("acknowledgements to stop", func() bool {
				since := time.Now()
				r.sleepForOutageDuration()
				return r.ackedReadings.countAckedDevicesSince(since) == 0 && !r.IsReady()
			})
			r.RequireNoError(os.Remove(filler))
		}})
	})
}

func TestViewers_SurviveFaultsBehindNginx(t *testing.T) {
	t.Parallel()
	nginx := testenv.FindProgram(t, "nginx")
	s := startMultiProcessSite(t, sitetest.BackEnds{}, t.TempDir(), allRolesCommaSeparated)
	r := newFaultHarness(s, s.WithProxy(startNginx(s, nginx)))
	r.runScenarios(
		faultScenario{name: "A screen's stream cut behind nginx", maxAckLatency: maxFaultRecoveryDuration, inject: func() {
			r.apiProxy.RefuseConnections()
			r.sleepForOutageDuration()
			r.apiProxy.ClearFaults()
		}},
		faultScenario{name: "A viewer that never reads", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxFaultRecoveryDuration, inject: r.injectStalledViewer},
	)
}

// startNginx starts nginx as a reverse proxy to s, with default proxy settings, and returns its
// address.
func startNginx(s *multiProcessSite, program string) string {
	dir, addr := s.T.TempDir(), testenv.AllocateAddr(s.T)
	config := fmt.Sprintf(`daemon off; master_process off; pid pid; events {}
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	server { listen %s; location / { proxy_pass %s; } }
}`, addr, s.BaseURL)
	s.RequireNoError(os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600))
	command := exec.CommandContext(s.T.Context(), program, "-p", dir, "-c", "nginx.conf", "-e", "log")
	servers.KillWithParent(command)
	s.RequireNoError(command.Start())
	s.T.Cleanup(func() { _ = command.Wait() }) // nginx is killed when the test ends
	s.waitUntil("nginx", s.WithProxy(addr).IsReady)
	return addr
}

// injectStalledViewer opens an event stream that is never read, and sends the ward far more data
// than the socket buffers hold.
func (r *faultHarness) injectStalledViewer() {
	viewer, err := net.Dial("tcp", strings.TrimPrefix(r.listProcesses()[0].BaseURL, "http://"))
	r.RequireNoError(err)
	r.T.Cleanup(func() { viewer.Close() })
	_, err = fmt.Fprintf(viewer, "GET /api/v1/wards/icu/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n\r\n", r.BearerToken)
	r.RequireNoError(err)

	busyDevice := r.AddDevice("talker")
	r.LinkDevice(r.AdmitPatient("icu", "", "Talker"), busyDevice.ID, time.Now())
	note := strings.Repeat("x", 3000)
	for start := r.viewer.getReceivedByteCount(); r.viewer.getReceivedByteCount()-start < 10<<20; r.waitForAcksAndBoardUpdates() {
		payloads := make([]string, 1000)
		for i := range payloads {
			payloads[i] = fmt.Sprintf(`{"heart_rate":70,"note":"%d%s"}`, i, note)
		}
		busyDevice.Publish(payloads...)
	}
}
