// Package outbound sends results to the health record as ORU messages over MLLP, and retracts those
// that were corrected or belonged to another patient.
package outbound

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/wardwire/wardwire/internal/domain/exportlog"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/retention"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/lease"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
)

// MinReportingInterval and MaxReportingInterval are the limits of SenderConfig.ReportingInterval.
const (
	MinReportingInterval = time.Second
	MaxReportingInterval = 24 * time.Hour
)

const leasePollInterval = 500 * time.Millisecond

// senderLeaseConfig configures the lease that makes one Sender active. The active Sender renews the
// lease each time it saves the feed's status.
var senderLeaseConfig = lease.Config{
	CollectionName: "hl7_leases", RecordID: "results",
	HoldDuration: 6 * time.Second, TakeoverMargin: 4 * time.Second, ReleaseTimeout: hl7.FeedStatusSaveInterval,
	OnRecordMissing: exportlog.InitExportedSpan, // a site restored from backup has an export horizon, but no lease record
}

// SenderConfig holds the settings and dependencies of a Sender.
type SenderConfig struct {
	hl7.Site
	ReceiverAddress        string
	TLS                    *tls.Config // nil disables TLS
	ReceiverAppAndFacility string      // MSH-5 and MSH-6, as APPLICATION@FACILITY
	ReportingInterval      time.Duration

	DB      store.RecordStore
	History *history.History
	Log     *slog.Logger
	Metrics prometheus.Registerer

	RetentionClock *retention.Clock
}

// A Sender sends HL7 results from an outbox in the store, in order and at least once. Any number of
// Senders can run, but only the lease holder sends.
type Sender struct {
	SenderConfig
	lease              *lease.Lease
	wards              *ward.Service
	readingHolds       *hold.Service
	outboxQueuedSignal wakeup.Signal
	warningLogLimiter  rate.Sometimes

	isReady             atomic.Bool
	lastSendFailureText atomic.Value // a string: why the last send failed
	lastAckTime         atomic.Int64 // when the receiver last acknowledged a result, as a vitals.Time

	outboxSizeGauge       prometheus.Gauge
	answeredResultCounter *prometheus.CounterVec
}

// NewSender returns a Sender, which sends nothing until Run is called.
func NewSender(c SenderConfig) *Sender {
	with := promauto.With(c.Metrics)
	s := &Sender{
		SenderConfig: c, lease: lease.New(c.DB, senderLeaseConfig), wards: ward.NewService(c.DB), readingHolds: hold.NewService(c.DB, c.History), outboxQueuedSignal: wakeup.NewSignal(),
		warningLogLimiter: rate.Sometimes{Interval: time.Minute},
		outboxSizeGauge:   with.NewGauge(prometheus.GaugeOpts{Name: "wardwire_hl7_waiting", Help: "Results in the outbox; 0 on a standby."}),
		answeredResultCounter: with.NewCounterVec(prometheus.CounterOpts{
			Name: "wardwire_hl7_sent_total", Help: "Results that the receiver has answered, by what became of them.",
		}, []string{"state"}),
	}
	s.lastSendFailureText.Store("")
	return s
}

// Ready returns nil once the sender has reached the store. It ignores the receiver's availability,
// because messages wait in the outbox.
func (s *Sender) Ready() error {
	if !s.isReady.Load() {
		return errors.New("waiting for the store")
	}
	return nil
}

func (s *Sender) getFeedName() string { return cmp.Or(s.ReceiverAppAndFacility, "Results") }

// Run polls the lease, and sends results while this process holds it, until ctx ends.
func (s *Sender) Run(ctx context.Context) error {
	for more := true; more; more = retry.Sleep(ctx, leasePollInterval) == nil {
		isAcquired, err := s.lease.TryAcquire(ctx)
		if err != nil {
			s.logLeaseError(ctx, err)
			continue
		}
		s.isReady.Store(true)
		if isAcquired {
			s.runAsLeader(ctx)
		}
	}
	return nil
}

func (s *Sender) logLeaseError(ctx context.Context, err error) {
	if ctx.Err() == nil {
		s.warningLogLimiter.Do(func() { s.Log.Warn("cannot take the lease on sending results; check the store", "error", err) })
	}
}

// runAsLeader sends results for as long as the lease can be renewed.
func (s *Sender) runAsLeader(parent context.Context) {
	previousRenewal := s.lease.PreviousRenewalTime()
	s.Log.Info("sending results", "to", s.ReceiverAddress)
	ctx, resign := context.WithCancel(parent)
	expiry := time.AfterFunc(time.Until(s.lease.Deadline()), resign)
	defer expiry.Stop()

	var work sync.WaitGroup
	work.Go(func() { s.runOutboxFillLoop(ctx) })
	work.Go(func() {
		s.parkResultsMissingApplicationAck(ctx, previousRenewal)
		s.runDeliveryLoop(ctx)
	})
	work.Go(func() { RunRetentionLoop(ctx, s.DB, s.RetentionClock, s.Log) })

	for s.saveFeedStatus(ctx); retry.Sleep(ctx, hl7.FeedStatusSaveInterval) == nil; s.saveFeedStatus(ctx) {
		if isRenewed, err := s.lease.Renew(ctx); err != nil {
			s.logLeaseError(ctx, err)
		} else if isRenewed {
			expiry.Reset(time.Until(s.lease.Deadline()))
		} else {
			break
		}
	}
	resign()
	work.Wait()

	s.lease.Release(ctx)
	s.outboxSizeGauge.Set(0)
	if parent.Err() == nil {
		s.Log.Warn("stopped sending results, since the lease could not be renewed; check the store")
	}
}

// saveFeedStatus stores the status of the outgoing feed. It ignores a failure: the counts are
// recomputed from the outbox, so the next call by any Sender corrects them.
func (s *Sender) saveFeedStatus(ctx context.Context) {
	lastSequence, err := hl7log.GetLastOutboxSequence(ctx, s.DB)
	if err != nil {
		return
	}
	next, found, err := hl7log.PeekOldestOutboxMessage(ctx, s.DB)
	if err != nil {
		return
	}
	f := hl7log.Feed{Name: s.getFeedName(), Direction: hl7log.DirectionOut, PeerAddress: s.ReceiverAddress, MessageCount: lastSequence, LastMessageAt: vitals.Time(s.lastAckTime.Load())}
	if found {
		f.MessageCount = next.OutboxSequence - 1
		f.UnsentResultCount = max(lastSequence, next.OutboxSequence) - f.MessageCount
		f.OldestUnsentQueuedAt = next.ReceivedOrQueuedAt
		f.DeliveryErrorMessage = s.lastSendFailureText.Load().(string)
	}
	f.ParkedResultCount, err = hl7log.CountParkedOutgoingMessages(ctx, s.DB)
	if err != nil {
		return
	}
	s.outboxSizeGauge.Set(float64(f.UnsentResultCount))
	_ = store.RunTransaction(ctx, s.DB, func(tx *store.Tx) error { return hl7log.SaveFeedStatus(ctx, tx, f) })
}
