package sitetest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

var cachedBinaryBuildResult struct {
	sync.Once
	path string
	err  error
}

// BuildBinary builds the wardwire program from this checkout, once per process, and returns its
// path. Test packages share one file, which go build does not rewrite if it is current.
func BuildBinary(t testing.TB) string {
	t.Helper()
	cachedBinaryBuildResult.Do(func() {
		root := testenv.FindRepositoryRoot(t)
		cachedBinaryBuildResult.path = filepath.Join(os.TempDir(), fmt.Sprintf("wardwire-test-%d-%.6x", os.Getuid(), sha256.Sum256([]byte(root))))
		lock := flock.New(cachedBinaryBuildResult.path + ".lock")
		cachedBinaryBuildResult.err = lock.Lock()
		if cachedBinaryBuildResult.err != nil {
			return
		}
		defer lock.Close()
		build := exec.Command("go", "build", "-o", cachedBinaryBuildResult.path, "./cmd/wardwire")
		build.Dir = root
		if output, err := build.CombinedOutput(); err != nil {
			cachedBinaryBuildResult.err = fmt.Errorf("%w\n%s", err, output)
		}
	})
	if cachedBinaryBuildResult.err != nil {
		t.Fatalf("build wardwire: %v", cachedBinaryBuildResult.err)
	}
	return cachedBinaryBuildResult.path
}

// A Process is `wardwire serve` as a real process, which keeps its ports and
// its log across restarts.
type Process struct {
	*Site
	Args []string // the arguments after "serve"; may be changed between starts

	logFile string
	command *exec.Cmd
	exited  chan struct{}
}

// StartProcess starts a server with the data directory dir and any extra flags, and waits until it
// is ready.
func StartProcess(t testing.TB, b BackEnds, dir string, flags ...string) *Process {
	t.Helper()
	p := NewProcess(t, b, dir, flags...)
	p.Start()
	p.WaitUntilReady()
	return p
}

// NewProcess returns a server that is not yet started. It is killed when the test ends, and its log
// is shown if the test failed.
func NewProcess(t testing.TB, b BackEnds, dir string, flags ...string) *Process {
	httpAddr, ports := testenv.AllocateAddr(t), app.StartupInfo{MQTTAddress: testenv.AllocateAddr(t), HTTPSAddress: testenv.AllocateAddr(t)}
	ports.URL = "http://" + httpAddr
	p := &Process{
		Site:    newSiteClient(t, dir, ports),
		Args:    append([]string{"--data", dir, "--http", httpAddr, "--mqtt", ports.MQTTAddress, "--https", ports.HTTPSAddress}, flags...),
		logFile: filepath.Join(t.TempDir(), "log"),
	}
	if b != (BackEnds{}) {
		p.Args = append(p.Args, "--amqp", b.AMQPURL, "--mongo", b.MongoURL)
	}
	t.Cleanup(func() {
		if p.command != nil {
			p.Kill()
		}
		if t.Failed() {
			log := p.ReadLog()
			t.Logf("wardwire serve %v:\n%s", flags, log[max(0, len(log)-8000):])
		}
	})
	return p
}

// Start launches `wardwire serve` with p.Args, and returns without waiting until the server is
// ready.
func (p *Process) Start() {
	p.T.Helper()
	log, err := os.OpenFile(p.logFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	p.RequireNoError(err)
	defer log.Close()
	command, exited := exec.Command(BuildBinary(p.T), append([]string{"serve"}, p.Args...)...), make(chan struct{})
	command.Stdout = log
	command.Stderr = log
	servers.KillWithParent(command)
	p.RequireNoError(command.Start())
	p.command = command
	p.exited = exited
	go func() {
		_ = command.Wait() // Stop reads the exit code
		close(exited)
	}()
}

// WaitUntilReady waits until /readyz succeeds.
func (p *Process) WaitUntilReady() {
	p.T.Helper()
	testenv.WaitUntil(p.T, "the server to be ready", func() bool {
		select {
		case <-p.exited:
			p.T.Fatal("the server exited")
		default:
		}
		return p.IsReady()
	})
	p.BearerToken, _ = access.ReadAdminToken(p.DataDirectory) // a writer-only data directory has no token
}

// IsReady reports whether /readyz succeeds.
func (s *Site) IsReady() bool {
	response, err := s.HTTP.Get(s.BaseURL + "/readyz")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// Kill sends SIGKILL to the process, and waits until it has exited.
func (p *Process) Kill() {
	_ = p.command.Process.Kill() // the process may have exited already
	<-p.exited
}

// Stop sends SIGTERM, and fails the test unless the process then exits cleanly.
func (p *Process) Stop() {
	p.T.Helper()
	p.Signal(syscall.SIGTERM)
	if code := p.WaitForExitCode(); code != 0 {
		p.T.Errorf("the server exited with code %d", code)
	}
}

// WaitForExitCode waits until the process exits, and returns its exit code. It fails the test after
// testenv.WaitTimeout.
func (p *Process) WaitForExitCode() int {
	p.T.Helper()
	select {
	case <-p.exited:
	case <-time.After(testenv.WaitTimeout):
		p.T.Fatal("the server has not exited")
	}
	return p.command.ProcessState.ExitCode()
}

// Signal sends signal to the server process, and fails the test if the signal cannot be sent.
func (p *Process) Signal(signal os.Signal) {
	p.T.Helper()
	p.RequireNoError(p.command.Process.Signal(signal))
}

// PID returns the id of the running process.
func (p *Process) PID() int { return p.command.Process.Pid }

// ReadLog returns the output of the process, across all its restarts.
func (p *Process) ReadLog() string {
	log, _ := os.ReadFile(p.logFile) // the file does not exist before the first start
	return string(log)
}

// RunCommand runs a wardwire command against the site, and returns its standard output. On failure,
// the error includes its standard error.
func (s *Site) RunCommand(args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(s.T.Context(), BuildBinary(s.T), args...)
	command.Env = append(os.Environ(), "WARDWIRE_URL="+s.BaseURL, "WARDWIRE_DATA="+s.DataDirectory, "WARDWIRE_TOKEN="+s.BearerToken)
	command.Stdout = &stdout
	command.Stderr = &stderr
	if err := command.Run(); err != nil {
		return stdout.String(), fmt.Errorf("wardwire %v: %w: %s", args, err, &stderr)
	}
	return stdout.String(), nil
}

// MustRunCommand is like RunCommand, but fails the test if the command fails.
func (s *Site) MustRunCommand(args ...string) string {
	s.T.Helper()
	output, err := s.RunCommand(args...)
	s.RequireNoError(err)
	return output
}
