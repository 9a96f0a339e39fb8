package servers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// serverOperationTimeout limits each wait for a server to start, stop or respond. The timeout is
// long enough for a heavily loaded machine.
const serverOperationTimeout = 8 * time.Minute

// Process is one server process, which keeps its ports and data across restarts. It is not safe for
// concurrent use.
type Process struct {
	args                      []string
	env                       []string
	runAsNobody               bool // applies only when running as root
	checkReady                func(context.Context) error
	workingDirectory, logFile string

	cmd                *exec.Cmd
	cancelledOnExitCtx context.Context
}

// Start starts the server if it is not running, and waits until it responds.
func (p *Process) Start(ctx context.Context) error {
	if !p.IsRunning() {
		if err := p.spawnProcess(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.cancelledOnExitCtx, func() { cancel(errors.New("it exited")) })()
	if err := retryUntilSuccess(ctx, p.checkReady); err != nil {
		log := p.ReadLog()
		return fmt.Errorf("%s: %w; its log ends:\n%s", p.args[0], err, log[max(0, len(log)-4000):])
	}
	return nil
}

func (p *Process) spawnProcess() error {
	log, err := os.OpenFile(p.logFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.args[0], p.args[1:]...)
	cmd.Dir = p.workingDirectory
	cmd.Env = append(os.Environ(), p.env...)
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = newSysProcAttr(p.runAsNobody)
	if err := cmd.Start(); err != nil {
		return err
	}
	exited, exit := context.WithCancel(context.Background())
	p.cmd = cmd
	p.cancelledOnExitCtx = exited
	go func() {
		_ = cmd.Wait()
		exit()
	}()
	return nil
}

// KillWithParent configures cmd, which must not have started, to be killed when this process exits,
// where the system supports that. A test that times out then leaves nothing running.
func KillWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = newSysProcAttr(false) }

// IsRunning reports whether the server has been started and has not exited.
func (p *Process) IsRunning() bool { return p.cmd != nil && p.cancelledOnExitCtx.Err() == nil }

// Kill sends SIGKILL to the server, and waits until it has exited.
func (p *Process) Kill() { p.signalAndWait(syscall.SIGKILL) }

// Stop shuts the server down gracefully with SIGTERM, and waits until it has exited.
func (p *Process) Stop() { p.signalAndWait(syscall.SIGTERM) }

func (p *Process) signalAndWait(signal os.Signal) {
	if !p.IsRunning() {
		return
	}
	_ = p.Signal(signal) // the process may have just exited
	select {
	case <-p.cancelledOnExitCtx.Done():
	case <-time.After(serverOperationTimeout):
		p.Kill()
	}
}

// Signal sends a signal to the running server: SIGSTOP, for example, freezes it.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// ReadLog returns what the server has logged.
func (p *Process) ReadLog() string {
	log, _ := os.ReadFile(p.logFile)
	return string(log)
}

// retryUntilSuccess calls attempt every 100 ms until attempt succeeds, ctx ends or
// serverOperationTimeout passes.
func retryUntilSuccess(ctx context.Context, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, serverOperationTimeout)
	defer cancel()
	for {
		err := attempt(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("%w (%w)", context.Cause(ctx), err)
		}
	}
}

// CallJSONAPI sends a request with a JSON body to url, and returns the response body. A status of
// 300 or above is an error.
func CallJSONAPI(ctx context.Context, method, url, body string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Close = true // an idle connection would be reported as a leak
	resp, err := (&http.Client{Timeout: serverOperationTimeout}).Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	responseBody, err := io.ReadAll(resp.Body)
	if resp.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s: %s", resp.Status, responseBody)
	}
	return responseBody, err
}
