package notifier

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
)

const (
	// chainEvaluationInterval bounds how late a step or a retry begins.
	chainEvaluationInterval = 250 * time.Millisecond
	// endedChainRetention is how long the chain of an ended alert is kept, so that an older
	// revision of the alert cannot restart it.
	endedChainRetention = time.Minute
)

// A session holds the state and goroutines that exist while this process is the single active
// consumer of the notifier queue. It starts from that queue alone, and any failure ends it.
type session struct {
	*Notifier
	consumer   queue.Consumer
	startedAt  time.Time
	background sync.WaitGroup // the attempts inflight, and the senders being closed

	workSignal      wakeup.Signal // a chain has changed, or an attempt has ended
	saveSignal      wakeup.Signal
	historySignal   wakeup.Signal
	broadcastSignal wakeup.Signal

	mu              sync.Mutex // guards the fields below, and everything that they refer to
	chainsByAlertID map[string]*chain
	chainsByWardID  map[string]map[*chain]struct{}
	changedChains   map[*chain]struct{} // since they were last evaluated
	outboxesByID    map[string]*channelOutbox
	presence        presenceTable
	journal         journalState
	status          notifierapi.Status // replaced every statusInterval, and never modified
}

func newSession(n *Notifier, consumer queue.Consumer) *session {
	return &session{
		Notifier: n, consumer: consumer, startedAt: time.Now(),
		workSignal: wakeup.NewSignal(), saveSignal: wakeup.NewSignal(), historySignal: wakeup.NewSignal(), broadcastSignal: wakeup.NewSignal(),
		chainsByAlertID: map[string]*chain{}, chainsByWardID: map[string]map[*chain]struct{}{}, changedChains: map[*chain]struct{}{},
		outboxesByID: map[string]*channelOutbox{}, presence: presenceTable{}, journal: newJournalState(),
		status: notifierapi.Status{UnattendedWards: []notifierapi.UnattendedWard{}},
	}
}

// run recovers the chains from the queue, of which first is the oldest message, and then serves
// until a goroutine fails. It returns that goroutine's error.
func (s *session) run(ctx context.Context, first queue.Delivery) error {
	if err := s.recoverChains(ctx, first); err != nil {
		return err
	}
	s.Log.Info("this notifier is now active")
	s.metrics.isActive.Set(1)
	defer s.metrics.resetGauges()
	defer s.closeSenders()

	group, ctx := errgroup.WithContext(ctx)
	jobs := []func(context.Context) error{
		s.consumeAlertRevisions, s.runChains, s.saveChains, s.publishDeliveryHistory, s.broadcastStatus, s.reconcileWithMonitor, s.reportEscalations,
	}
	for _, job := range slices.Concat(jobs, s.listRPCServers()) {
		group.Go(func() error { return job(ctx) })
	}
	return group.Wait()
}

// withLock calls access with s.mu locked, and with the current time.
func (s *session) withLock(access func(now time.Time)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	access(time.Now())
}

// runChains evaluates each chain when it changes, and all of them every chainEvaluationInterval,
// and starts the attempts that are due.
func (s *session) runChains(ctx context.Context) error {
	ticks := time.Tick(chainEvaluationInterval)
	for isFullScan := true; ; {
		s.withLock(func(now time.Time) {
			if isFullScan {
				s.evaluateAllChains(now)
			}
			for c := range s.changedChains {
				s.evaluateChain(c, now)
				s.broadcastSignal.Send()
			}
			clear(s.changedChains)
			s.startDueAttempts(ctx, now)
		})
		select {
		case <-ticks:
			isFullScan = true
		case <-s.workSignal:
			isFullScan = false
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// evaluateAllChains evaluates every chain, and drops the deliveries and chains that are finished
// and are on their way to the store.
func (s *session) evaluateAllChains(now time.Time) {
	for _, c := range s.chainsByAlertID {
		s.evaluateChain(c, now)
		isExpired := c.Alert.EndedAt != 0 && now.Sub(c.updatedAt) >= endedChainRetention
		c.Deliveries = slices.DeleteFunc(c.Deliveries, func(d *delivery) bool {
			return (isExpired || d.Round.RaiseCount < c.Alert.RaiseCount) && !d.isRequired && d.isFinished()
		})
		if isExpired && !slices.ContainsFunc(c.Deliveries, func(d *delivery) bool { return !d.isFinished() }) {
			delete(s.chainsByAlertID, c.Alert.ID)
			delete(s.chainsByWardID[c.Alert.WardID], c)
		}
	}
}

// applyAlertRevision updates the chain of a, unless it has a later revision, and returns the chain.
func (s *session) applyAlertRevision(a alerts.Alert, now time.Time) *chain {
	if c := s.chainsByAlertID[a.ID]; c != nil && a.Revision <= c.Alert.Revision {
		return c
	}
	return s.replaceAlert(a, now)
}

// replaceAlert sets the alert of a's chain to a, and returns the chain, which it creates if
// necessary.
func (s *session) replaceAlert(a alerts.Alert, now time.Time) *chain {
	c := s.chainsByAlertID[a.ID]
	if c == nil {
		c = &chain{}
		s.chainsByAlertID[a.ID] = c
	}
	delete(s.chainsByWardID[c.Alert.WardID], c)
	if s.chainsByWardID[a.WardID] == nil {
		s.chainsByWardID[a.WardID] = map[*chain]struct{}{}
	}
	s.chainsByWardID[a.WardID][c] = struct{}{}
	c.setAlert(a, now)
	s.requestEvaluation(c)
	return c
}

func (s *session) requestEvaluation(c *chain) {
	s.changedChains[c] = struct{}{}
	s.workSignal.Send()
}
