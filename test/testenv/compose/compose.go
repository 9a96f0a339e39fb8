// Package compose runs docker-compose.yml without Docker, for tests and for scripts/cluster. The
// Wardwire services, the proxy and the script that generates the secrets run as local processes,
// with the file's own commands and environment. Only paths and addresses change. The caller
// supplies the servers.
package compose

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"

	"github.com/wardwire/wardwire/test/testenv/servers"
)

const (
	stackStartTimeout          = 2 * time.Minute
	gracefulProcessStopTimeout = 30 * time.Second
	haproxyHealthCheckPort     = 8404
)

// LoadProject reads the repository's docker-compose.yml, with every profile, and
// without the settings in any .env file. Paths in overrides are relative to root.
func LoadProject(ctx context.Context, root string, overrides ...string) (*types.Project, error) {
	paths := []string{filepath.Join(root, "docker-compose.yml")}
	for _, override := range overrides {
		paths = append(paths, filepath.Join(root, override))
	}
	return loader.LoadWithContext(ctx, types.ConfigDetails{
		WorkingDir: root, ConfigFiles: types.ToConfigFiles(paths),
	}, loader.WithProfiles([]string{"*"}), func(o *loader.Options) { o.SkipResolveEnvironment = true })
}

// Config holds the parameters of StartStack.
type Config struct {
	RepositoryRoot    string
	WorkDirectory     string // an empty directory for the volumes and the logs
	BinaryPath        string
	AMQPURL, MongoURL string
	ReplicasByRole    map[string]int // replicas after the first need the addresses 127.0.0.2 and up
	EnvFileLines      []string       // NAME=value lines, as in a .env file
}

// Stack is a running set of the services in docker-compose.yml.
type Stack struct {
	Config
	project                 *types.Project
	dns                     *dnsServer
	localPortsByServicePort map[string]int // keyed by "service:port"
	processes               []*serviceProcess
}

type serviceProcess struct {
	*exec.Cmd
	exited chan struct{}
}

// StartStack starts the services, and returns once each passes its health check.
func StartStack(ctx context.Context, c Config) (_ *Stack, err error) {
	s := &Stack{Config: c, localPortsByServicePort: map[string]int{}}
	s.project, err = LoadProject(ctx, c.RepositoryRoot)
	if err != nil {
		return nil, err
	}
	s.dns, err = startDNSServer()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, stackStartTimeout)
	defer cancel()
	for _, step := range []func(context.Context) error{s.generateSecrets, s.startWardwireServices, s.startProxy} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, s.StopAll())
		}
	}
	return s, nil
}

// generateSecrets runs the secrets script, and then overwrites its AMQP and MongoDB URLs with those
// of the configured servers.
func (s *Stack) generateSecrets(ctx context.Context) error {
	if err := os.Mkdir(s.resolveWorkDirectoryPath("secrets"), 0o700); err != nil {
		return err
	}
	if output, err := s.newCommand(ctx, "secrets", 1, s.project.Services["secrets"].Entrypoint...).CombinedOutput(); err != nil {
		return fmt.Errorf("make the secrets: %w\n%s", err, output)
	}
	for name, url := range map[string]string{"secrets/amqp.url": s.AMQPURL, "secrets/mongo.url": s.MongoURL} {
		if err := errors.Join(os.Remove(s.resolveWorkDirectoryPath(name)), os.WriteFile(s.resolveWorkDirectoryPath(name), []byte(url), 0o600)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stack) startWardwireServices(ctx context.Context) error {
	var checks []func() error
	for _, name := range s.project.ServiceNames() {
		service := s.project.Services[name]
		if service.Build == nil || len(service.Profiles) > 0 {
			continue
		}
		for replica := 1; replica <= max(1, s.ReplicasByRole[name]); replica++ {
			p, err := s.startProcess(name, replica, append([]string{"wardwire"}, service.Command...)...)
			if err != nil {
				return err
			}
			checks = append(checks, func() error {
				defer s.dns.addRecord(name, getReplicaIP(replica))
				return p.waitUntilHealthy(ctx, func() error { return s.newCommand(ctx, name, replica, service.HealthCheck.Test[1:]...).Run() })
			})
		}
	}
	for _, check := range checks {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

// StartClientService runs a client service, such as demo, until StopAll is called.
func (s *Stack) StartClientService(service string) error {
	_, err := s.startProcess(service, 1, append([]string{"wardwire"}, s.project.Services[service].Command...)...)
	return err
}

// NewAdminCommand returns the equivalent of `docker compose run admin` with args.
func (s *Stack) NewAdminCommand(ctx context.Context, args ...string) *exec.Cmd {
	return s.newCommand(ctx, "admin", 1, append([]string{"wardwire"}, args...)...)
}

// GetEnvironment returns the environment variables of one replica of service, as NAME=value.
func (s *Stack) GetEnvironment(service string, replica int) (env []string) {
	if len(s.project.Services[service].EnvFiles) > 0 {
		env = slices.Clone(s.EnvFileLines)
	}
	for name, value := range s.project.Services[service].Environment {
		env = append(env, name+"="+s.rewriteForLocalHost(service, replica, *value))
	}
	return env
}

// GetLocalAddrForPublishedPort returns the loopback host:port that is used in place of port, a port
// that the proxy service publishes in docker-compose.yml.
func (s *Stack) GetLocalAddrForPublishedPort(port int) string {
	return "127.0.0.1:" + s.getLocalPort("proxy", port)
}

// StopReplica stops one replica of service, as `docker stop` does, and returns an error if it did
// not exit cleanly.
func (s *Stack) StopReplica(service string, replica int) error {
	i := slices.IndexFunc(s.processes, func(p *serviceProcess) bool { return p.getLogPath() == s.getLogPath(service, replica) })
	return s.processes[i].stop()
}

// StopAll stops the stack's processes in reverse order of starting, closes its DNS server, and
// returns the joined errors.
func (s *Stack) StopAll() (err error) {
	for _, p := range slices.Backward(s.processes) {
		err = errors.Join(err, p.stop())
	}
	s.processes = nil
	return errors.Join(err, s.dns.Close())
}

func (s *Stack) resolveWorkDirectoryPath(name string) string {
	return filepath.Join(s.WorkDirectory, name)
}

func (s *Stack) getLogPath(service string, replica int) string {
	return s.resolveWorkDirectoryPath(fmt.Sprintf("%s-%d.log", service, replica))
}

func getReplicaIP(replica int) string { return "127.0.0." + strconv.Itoa(replica) }

// getLocalPort returns the local port that replaces the container port of service, and allocates it
// on first use.
func (s *Stack) getLocalPort(service string, port int) string {
	key := fmt.Sprint(service, ":", port)
	if s.localPortsByServicePort[key] == 0 {
		s.localPortsByServicePort[key] = servers.AllocatePort()
	}
	return strconv.Itoa(s.localPortsByServicePort[key])
}

// rewriteForLocalHost replaces the container paths and addresses in text with their equivalents on
// this machine.
func (s *Stack) rewriteForLocalHost(service string, replica int, text string) string {
	if host, shared := strings.CutPrefix(s.project.Services[service].NetworkMode, "service:"); shared {
		service = host
	}
	pairs := []string{"/data", s.resolveWorkDirectoryPath("data"), "/secrets", s.resolveWorkDirectoryPath("secrets"), "/deploy/", s.RepositoryRoot + "/scripts/deploy/"}
	for _, port := range []int{8080, 8443, 8883, haproxyHealthCheckPort} {
		old, local := fmt.Sprint(":", port), ":"+s.getLocalPort(service, port)
		pairs = append(pairs, "localhost"+old, "localhost"+local, "127.0.0.1"+old, getReplicaIP(replica)+local, old, getReplicaIP(replica)+local)
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func (s *Stack) newCommand(ctx context.Context, service string, replica int, args ...string) *exec.Cmd {
	args = slices.Clone(args)
	if args[0] == "wardwire" {
		args[0] = s.BinaryPath
	} else if service == "secrets" {
		for i, arg := range args {
			args[i] = s.rewriteForLocalHost(service, replica, arg)
		}
	}
	command := exec.CommandContext(ctx, args[0], args[1:]...)
	command.Env = append(s.GetEnvironment(service, replica), "PATH="+os.Getenv("PATH"))
	return command
}

func (s *Stack) startProcess(service string, replica int, args ...string) (*serviceProcess, error) {
	log, err := os.Create(s.getLogPath(service, replica))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &serviceProcess{Cmd: s.newCommand(context.Background(), service, replica, args...), exited: make(chan struct{})}
	p.Stdout = log
	p.Stderr = log
	if err := p.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.Wait() // stop reads the exit status
		close(p.exited)
	}()
	s.processes = append(s.processes, p)
	return p, nil
}

func (p *serviceProcess) getLogPath() string { return p.Stdout.(*os.File).Name() }

func (p *serviceProcess) newErrorWithLogTail(reason string) error {
	log, _ := os.ReadFile(p.getLogPath())
	return fmt.Errorf("%s %s:\n%s", strings.Join(p.Args, " "), reason, log[max(0, len(log)-4000):])
}

func (p *serviceProcess) waitUntilHealthy(ctx context.Context, checkHealth func() error) error {
	for checkHealth() != nil {
		select {
		case <-p.exited:
			return p.newErrorWithLogTail("exited")
		case <-ctx.Done():
			return p.newErrorWithLogTail("did not become healthy")
		case <-time.After(200 * time.Millisecond):
		}
	}
	return nil
}

func (p *serviceProcess) stop() error {
	_ = p.Process.Signal(syscall.SIGTERM) // the process may have exited already
	defer time.AfterFunc(gracefulProcessStopTimeout, func() { _ = p.Process.Kill() }).Stop()
	<-p.exited
	// HAProxy is terminated by the signal, so its exit status is not a success.
	if !p.ProcessState.Success() && filepath.Base(p.Path) != "haproxy" {
		return p.newErrorWithLogTail("ended with " + p.ProcessState.String())
	}
	return nil
}
