package acceptance

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/testenv"
)

// smokeTestShellScript starts a new site, immediately adds a device and publishes one reading, and
// succeeds once the API returns that reading.
const smokeTestShellScript = `
wardwire serve & server=$!
trap 'kill $server; wait $server' EXIT
wardwire device add bed-1 --out keys
mosquitto_pub -h localhost -p "${WARDWIRE_MQTT#*:}" --cafile keys/ca.crt --cert keys/bed-1.crt --key keys/bed-1.key \
	-q 1 -t devices/bed-1/readings -m '{"heart_rate": 72}'
for try in $(seq 100); do
	curl -sS -H "Authorization: Bearer $(cat wardwire-data/admin.token)" "$WARDWIRE_URL/api/v1/devices/bed-1/readings" |
		grep '"heart_rate":72' && exit
	sleep 0.1
done
exit 1`

// runShellScriptInDirectory runs script with sh in dir, with args as its positional parameters, and
// returns the combined output. It fails the test if the script fails.
func runShellScriptInDirectory(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	shell := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	shell.Dir = dir
	output, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// runSmokeTestOnReleaseBinary runs smokeTestShellScript with the wardwire program in binDirectory,
// in an empty directory and as a user other than root.
func runSmokeTestOnReleaseBinary(t *testing.T, binDirectory string) {
	t.Helper()
	home, httpAddr := t.TempDir(), testenv.AllocateAddr(t)
	command := []string{
		"env", "-i", "PATH=" + binDirectory + ":/usr/bin:/bin", "WARDWIRE_HTTP=" + httpAddr, "WARDWIRE_URL=http://" + httpAddr,
		"WARDWIRE_MQTT=" + testenv.AllocateAddr(t), "WARDWIRE_HTTPS=" + testenv.AllocateAddr(t), "sh", "-ec", smokeTestShellScript,
	}
	if os.Getuid() == 0 {
		runShellScriptInDirectory(t, home, "chmod -R a+rX .. && chown 65534 .")
		command = append([]string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}, command...)
	}
	runShellScriptInDirectory(t, home, `"$@"`, command...)
}

// TestRelease_ArtifactsInstallAndRun checks the files that scripts/release has built, on Debian.
func TestRelease_ArtifactsInstallAndRun(t *testing.T) {
	releaseDirectory := os.Getenv("WARDWIRE_TEST_RELEASE")
	if releaseDirectory == "" {
		t.Skip("set WARDWIRE_TEST_RELEASE to a directory that scripts/release has filled")
	}
	if checked := runShellScriptInDirectory(t, releaseDirectory, "shasum -a 256 -c SHA256SUMS"); strings.Count(checked, ": OK") != 8 {
		t.Fatalf("expected six archives and two packages, got\n%s", checked)
	}
	version := strings.Split(runShellScriptInDirectory(t, releaseDirectory, "cat SHA256SUMS"), "_")[1]
	prefix := "wardwire_" + version + "_"

	for _, target := range []string{"linux_amd64", "linux_arm64", "darwin_amd64", "darwin_arm64", "windows_amd64", "windows_arm64"} {
		t.Run(target, func(t *testing.T) {
			system, processor, _ := strings.Cut(target, "_")
			unpack, program := `tar xzf "$1.tar.gz"`, "wardwire"
			if system == "windows" {
				unpack, program = `unzip -q "$1.zip"`, "wardwire.exe"
			}
			dir := t.TempDir()
			runShellScriptInDirectory(t, dir, unpack, filepath.Join(releaseDirectory, prefix+target))
			dir = filepath.Join(dir, prefix+target)
			runShellScriptInDirectory(t, dir, "ls README.md LICENSE docs/install.md && grep -q modernc.org/sqlite THIRD-PARTY-LICENSES")
			info, err := buildinfo.ReadFile(filepath.Join(dir, program))
			if err != nil {
				t.Fatal(err)
			}
			for key, value := range map[string]string{"GOOS": system, "GOARCH": processor, "CGO_ENABLED": "0"} {
				if !slices.Contains(info.Settings, debug.BuildSetting{Key: key, Value: value}) {
					t.Errorf("it was not built with %s=%s", key, value)
				}
			}
			if system == runtime.GOOS && processor == runtime.GOARCH {
				if output := runShellScriptInDirectory(t, dir, "./wardwire version"); output != "wardwire v"+version+"\n" {
					t.Errorf("it says that it is %s", output)
				}
				runSmokeTestOnReleaseBinary(t, dir)
			}
		})
	}
	t.Run("deb", func(t *testing.T) {
		root := t.TempDir()
		runShellScriptInDirectory(t, root, `dpkg-deb --extract "$1" .`, filepath.Join(releaseDirectory, prefix+runtime.GOARCH+".deb"))
		runSmokeTestOnReleaseBinary(t, filepath.Join(root, "usr/bin"))
		runShellScriptInDirectory(t, root, `sed "s|=/usr/bin|=$PWD/usr/bin|" usr/lib/systemd/system/wardwire.service >wardwire.service
			systemd-analyze verify --recursive-errors=no ./wardwire.service
			systemd-analyze security --offline=true --threshold=20 ./wardwire.service`)
	})
	t.Run("go install", func(t *testing.T) {
		dir := t.TempDir()
		runShellScriptInDirectory(t, dir, `git clone -q "file://$1" clone && GOBIN=$PWD/bin go -C clone install ./cmd/wardwire && rm -rf clone`, testenv.FindRepositoryRoot(t))
		runSmokeTestOnReleaseBinary(t, filepath.Join(dir, "bin"))
	})
}
