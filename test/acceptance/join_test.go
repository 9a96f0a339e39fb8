package acceptance

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// startTCPBalancer runs HAProxy as a plain TCP balancer, and returns its address.
func startTCPBalancer(t *testing.T, targets ...string) string {
	address, file := testenv.AllocateAddr(t), filepath.Join(t.TempDir(), "haproxy.cfg")
	config := "listen all\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n option redispatch 1\n bind " + address + "\n"
	for i, target := range targets {
		config += fmt.Sprintf(" server s%d %s\n", i, target)
	}
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	proxy := exec.CommandContext(t.Context(), testenv.FindProgram(t, "haproxy"), "-f", file)
	if err := proxy.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = proxy.Wait() })
	testenv.WaitUntil(t, "HAProxy to listen", func() bool {
		connection, err := net.Dial("tcp", address)
		return err == nil && connection.Close() == nil
	})
	return address
}

func TestJoin_JoinedHostServesWithoutCAKey(t *testing.T) {
	t.Parallel()
	b := sitetest.NewServerBackEnds(t)
	first := sitetest.StartProcess(t, b, t.TempDir())
	countCAKeys := func(dir string) int {
		found, _ := filepath.Glob(filepath.Join(dir, "pki", "ca-*"))
		return len(found)
	}

	dir := t.TempDir()
	second := sitetest.NewProcess(t, b, dir, "--roles", "hub,api")
	mqtt, https := startTCPBalancer(t, first.MQTTAddr, second.MQTTAddr), startTCPBalancer(t, first.DeviceHTTPSAddr, second.DeviceHTTPSAddr)
	web := startTCPBalancer(t, strings.TrimPrefix(second.BaseURL, "http://"))
	second.Start()
	if second.WaitForExitCode() == 0 || !strings.Contains(second.ReadLog(), "wardwire join") || countCAKeys(dir) > 0 {
		t.Fatalf("an empty directory was not sent to join: %s", second.ReadLog())
	}

	token := strings.TrimSpace(first.MustRunCommand("join", "token"))
	first.MustRunCommand("join", https, token, "--data", dir, "--hostname", "vitals.example.org")
	_, err := first.RunCommand("join", https, token, "--data", t.TempDir())
	must.ErrorContains(t, err, "wrong, used or expired")
	second.Start()
	second.WaitUntilReady()

	balanced := second.WithToken(second.BearerToken)
	balanced.BaseURL = "http://" + web
	balanced.MQTTAddr = mqtt
	device := balanced.AddDevice("bed-1")
	for n := range 4 { // each publish opens a new connection, so both hubs receive some
		device.Publish(sitetest.FormatHeartRatePayload(time.Now(), 60+n))
	}
	balanced.WaitForReadings("/devices/bed-1", 4)
	if second.FetchMetricValue("wardwire_bridge_readings_total") == 0 || countCAKeys(dir) > 0 {
		t.Error("the joined hub took no reading, or has a key")
	}
	_, err = balanced.RunCommand("backup", filepath.Join(t.TempDir(), "site.backup"))
	must.ErrorContains(t, err, "pki/ca-*.pem")

	// After the only process with the CA key stops, devices must still be able to publish, and only
	// issuing a certificate must fail.
	first.Stop()
	device.Publish(sitetest.FormatHeartRatePayload(time.Now(), 70))
	if _, err := balanced.RunCommand("device", "add", "bed-2", "--out", t.TempDir()); err == nil {
		t.Error("a certificate was issued with no key")
	}
	if status := balanced.WithToken("wrong").CallAPIForErrorStatus(http.MethodPost, "/join-tokens", sitetest.JSONObject{}); status != http.StatusUnauthorized {
		t.Errorf("a stranger's request for a join token got %d", status)
	}
}
