package app

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/platform/retry"
)

var (
	errProcessStarting = errors.New("starting: waiting for the store")
	errProcessStopping = errors.New("stopping")
)

// A supervisedComponent runs for the lifetime of the process. When the context passed to Run ends,
// Run finishes outstanding work and returns. If the component also has a Ready() error method, the
// process's readiness check calls that method.
type supervisedComponent interface {
	Run(ctx context.Context) error
}

// A registeredComponent is a supervisedComponent with its name and the process role that needs it.
type registeredComponent struct {
	role, name string
	component  supervisedComponent
}

// A supervisor runs a process's components. At shutdown, or after a failed start, it stops the
// components and runs the shutdown hooks, newest first.
type supervisor struct {
	log                  *slog.Logger
	cancelProcess        context.CancelFunc // stops the process
	registeredComponents []registeredComponent
	shutdownHooks        []shutdownHook

	mu                    sync.Mutex
	startingOrStoppingErr error // errProcessStarting, errProcessStopping, or nil while running
	runningComponents     []registeredComponent
}

type shutdownHook struct {
	name  string
	close func() error
}

// newSupervisor returns a supervisor, and a context that ends when ctx does or any component
// returns.
func newSupervisor(ctx context.Context, log *slog.Logger) (*supervisor, context.Context) {
	ctx, cancelProcess := context.WithCancel(ctx)
	return &supervisor{log: log, cancelProcess: cancelProcess, startingOrStoppingErr: errProcessStarting}, ctx
}

// addShutdownHook registers f to run at shutdown. Hooks run in reverse order of registration.
func (s *supervisor) addShutdownHook(name string, f func() error) {
	s.shutdownHooks = append(s.shutdownHooks, shutdownHook{name, f})
}

// addComponent registers c for startComponents, which starts components in the order of
// registration.
func (s *supervisor) addComponent(role, name string, c supervisedComponent) {
	s.registeredComponents = append(s.registeredComponents, registeredComponent{role, name, c})
}

func (s *supervisor) startComponents(ctx context.Context) error {
	for _, entry := range s.registeredComponents {
		s.startComponent(ctx, entry)
	}
	s.setStartingOrStoppingErr(nil)
	return nil
}

// startComponent runs entry's component in a new goroutine. The component gets a context that only
// its own shutdown hook cancels, so it keeps running while components that started later shut down.
func (s *supervisor) startComponent(ctx context.Context, entry registeredComponent) {
	s.mu.Lock()
	s.runningComponents = append(s.runningComponents, entry)
	s.mu.Unlock()
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	result := make(chan error, 1)
	go func() {
		result <- entry.component.Run(ctx)
		s.cancelProcess()
	}()
	s.addShutdownHook(entry.name, func() error {
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	})
}

// checkReadiness returns nil if every component that role needs is ready.
func (s *supervisor) checkReadiness(role string) (err error) {
	s.mu.Lock()
	lifecycleErr, running := s.startingOrStoppingErr, s.runningComponents
	s.mu.Unlock()
	if lifecycleErr != nil {
		return lifecycleErr
	}
	for _, entry := range running {
		checked, ok := entry.component.(interface{ Ready() error })
		if needed := role == anyRole || entry.role == anyRole || entry.role == role; !ok || !needed {
			continue
		}
		if componentErr := checked.Ready(); componentErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", entry.name, componentErr))
		}
	}
	return err
}

func (s *supervisor) waitUntilReady(ctx context.Context) error {
	for delay := time.Millisecond; s.checkReadiness(anyRole) != nil; delay = min(2*delay, 100*time.Millisecond) {
		if err := retry.Sleep(ctx, delay); err != nil {
			return err
		}
	}
	return nil
}

func (s *supervisor) stop() (err error) {
	s.setStartingOrStoppingErr(errProcessStopping)
	for _, hook := range slices.Backward(s.shutdownHooks) {
		s.log.Debug("stopping", "part", hook.name)
		if closeErr := hook.close(); closeErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", hook.name, closeErr))
		}
	}
	return err
}

func (s *supervisor) setStartingOrStoppingErr(lifecycleErr error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startingOrStoppingErr = lifecycleErr
}
