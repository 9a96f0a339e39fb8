package servers

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
)

// nobodyID is the uid and gid of the unprivileged user "nobody".
const nobodyID = 65534

// OpenSearch is one OpenSearch node, without authentication.
type OpenSearch struct {
	processGroup
	*Process
	URL string
}

// StartOpenSearch starts an OpenSearch, as conda-forge packages it, and waits until it accepts
// requests.
func StartOpenSearch(ctx context.Context) (*OpenSearch, error) {
	s := &OpenSearch{}
	return s, s.createTempDirectoryAndSetUp("opensearch", func() error { return s.configureAndStart(ctx) })
}

// gcLogOptionPattern matches the JVM options that would write a log in the installation directory.
var gcLogOptionPattern = regexp.MustCompile(`(?m)^.*logs/gc\.log.*$`)

func (s *OpenSearch) configureAndStart(ctx context.Context) error {
	program, err := FindProgram("opensearch")
	if err != nil {
		return err
	}
	installDirectory, isRoot := filepath.Dir(filepath.Dir(program)), os.Geteuid() == 0
	const home = "libexec/opensearch"
	if err := os.MkdirAll(filepath.Join(installDirectory, home, "plugins"), 0o755); err != nil {
		return err
	}
	if err := os.CopyFS(s.resolvePath("config"), os.DirFS(filepath.Join(installDirectory, home, "config"))); err != nil {
		return err
	}
	options, err := os.ReadFile(s.resolvePath("config/jvm.options"))
	if err != nil {
		return err
	}
	if err := s.writeFiles(map[string]string{"config/jvm.options": gcLogOptionPattern.ReplaceAllString(string(options), "")}); err != nil {
		return err
	}
	if isRoot {
		if installDirectory, err = s.prepareToRunAsUnprivilegedUser(ctx, installDirectory); err != nil {
			return err
		}
	}

	port := AllocatePort()
	s.URL = "http://" + formatLoopbackAddr(port)
	s.Process = s.addProcess("opensearch", &Process{
		args: []string{
			filepath.Join(installDirectory, home, "bin/opensearch"),
			"-Ediscovery.type=single-node", "-Enetwork.host=127.0.0.1",
			"-Ehttp.port=" + strconv.Itoa(port), "-Etransport.port=" + strconv.Itoa(AllocatePort()),
			"-Epath.data=" + s.resolvePath("data"), "-Epath.logs=" + s.resolvePath("logs"),
			"-Ecluster.routing.allocation.disk.threshold_enabled=false",
		},
		env: []string{
			"OPENSEARCH_JAVA_HOME=" + filepath.Join(installDirectory, "lib/jvm"),
			// TieredStopAtLevel=1 disables the JVM's optimizing compiler, since a test's server is
			// too short-lived to benefit from optimization.
			"OPENSEARCH_JAVA_OPTS=-Xms512m -Xmx512m -XX:TieredStopAtLevel=1",
			"OPENSEARCH_PATH_CONF=" + s.resolvePath("config"),
			"OPENSEARCH_TMPDIR=" + s.tempDirectory,
		},
		runAsNobody: true,
		checkReady: func(ctx context.Context) error {
			_, err := CallJSONAPI(ctx, http.MethodGet, s.URL+"/_cluster/health?wait_for_status=yellow", "")
			return err
		},
	})
	return s.Start(ctx)
}

// prepareToRunAsUnprivilegedUser makes the user "nobody" the owner of the working directory, since
// OpenSearch refuses to run as root. It returns the path of a copy of installDirectory, since
// "nobody" cannot read root's home directory.
func (s *OpenSearch) prepareToRunAsUnprivilegedUser(ctx context.Context, installDirectory string) (string, error) {
	err := filepath.WalkDir(s.tempDirectory, func(path string, _ fs.DirEntry, _ error) error {
		return os.Chown(path, nobodyID, nobodyID)
	})
	if err != nil {
		return "", err
	}
	copied := s.resolvePath("installed")
	const linkOrCopy = `cp -al "$0" "$1" 2>/dev/null || { rm -rf "$1" && cp -a "$0" "$1"; }`
	if out, err := exec.CommandContext(ctx, "sh", "-c", linkOrCopy, installDirectory, copied).CombinedOutput(); err != nil {
		return "", fmt.Errorf("copy the installation: %w: %s", err, out)
	}
	return copied, nil
}
