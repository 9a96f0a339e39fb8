// Package servers starts real RabbitMQ, MongoDB and OpenSearch servers from the installed programs,
// on loopback and in temporary directories, for tests, benchmarks and scripts. It is not for
// production use.
package servers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

// ErrNotInstalled means that a program cannot be found.
var ErrNotInstalled = errors.New("is not installed (scripts/test installs the servers)")

// FindProgram returns the path of the program called name. It checks the environment variable for
// it (WARDWIRE_TEST_CHROMIUM for chromium), then the directories where scripts/test installs
// servers, then PATH.
func FindProgram(name string) (string, error) {
	if override := os.Getenv("WARDWIRE_TEST_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))); override != "" {
		return exec.LookPath(override)
	}
	cache := os.Getenv("XDG_CACHE_HOME")
	if cache == "" {
		cache = filepath.Join(os.Getenv("HOME"), ".cache")
	}
	for _, dir := range []string{
		cache + "/wardwire/servers/bin", cache + "/wardwire/servers/sbin", cache + "/wardwire/search/bin",
		"/usr/lib/rabbitmq/bin", // the packaged wrappers on PATH work only with the system's own node
		"", "/usr/sbin",
	} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s %w", name, ErrNotInstalled)
}

// portReservations maps each allocated port to the UDP socket that reserves it. The reference keeps
// the socket open until this process exits.
var portReservations sync.Map

// AllocatePort returns a loopback TCP port on which nothing listens, and panics if there is none.
// The port stays free while a server starts or restarts: it is below the ephemeral range, and
// binding the UDP port of the same number stops every other call, in any process, from choosing it.
func AllocatePort() int {
	for range 1000 {
		port := 11000 + rand.IntN(21000) // browsers refuse some ports up to 10080
		reservation, err := net.ListenPacket("udp", formatLoopbackAddr(port))
		if err != nil {
			continue
		}
		portReservations.Store(port, reservation)
		if listener, err := net.Listen("tcp", formatLoopbackAddr(port)); err == nil {
			listener.Close()
			return port
		}
	}
	panic("no loopback port is free")
}

func formatLoopbackAddr(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// processGroup is a set of server processes and the temporary directory that they run in.
type processGroup struct {
	tempDirectory string
	processes     []*Process
}

// createTempDirectoryAndSetUp creates the temporary directory and calls setUp. If setUp fails, it kills the
// processes and deletes the directory.
func (s *processGroup) createTempDirectoryAndSetUp(name string, setUp func() error) (err error) {
	s.tempDirectory, err = os.MkdirTemp("", "wardwire-"+name+"-")
	if err != nil {
		return err
	}
	if err := setUp(); err != nil {
		return errors.Join(fmt.Errorf("start %s: %w", name, err), s.Close())
	}
	return nil
}

// Close kills the servers and deletes their data.
func (s *processGroup) Close() error {
	for _, p := range slices.Backward(s.processes) {
		p.Kill()
	}
	return os.RemoveAll(s.tempDirectory)
}

func (s *processGroup) resolvePath(name string) string { return filepath.Join(s.tempDirectory, name) }

// writeFiles writes files, a map from name to content, in the group's directory.
func (s *processGroup) writeFiles(files map[string]string) error {
	for name, content := range files {
		if err := os.WriteFile(s.resolvePath(name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// addProcess adds p, which has not been started, to the group, and sets its directory and log file.
func (s *processGroup) addProcess(name string, p *Process) *Process {
	p.workingDirectory = s.tempDirectory
	p.logFile = s.resolvePath(name + ".log")
	s.processes = append(s.processes, p)
	return p
}

// StartAll starts every server that is not running, concurrently. The members of a cluster that was
// completely down may fail to start one at a time.
func (s *processGroup) StartAll(ctx context.Context) error {
	starting, ctx := errgroup.WithContext(ctx)
	for _, p := range s.processes {
		starting.Go(func() error { return p.Start(ctx) })
	}
	return starting.Wait()
}
