// Package inbound receives patient movements (ADT) and monitors' results (ORU) over MLLP.
package inbound

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/net/netutil"
	"golang.org/x/time/rate"

	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/domain/retention"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/rpc"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/mllp"
	"github.com/wardwire/wardwire/services/hl7/outbound"
)

const (
	maxMLLPConnections = 1000
	// connectionOperationTimeout limits a TLS handshake, a write, and making one message durable.
	// When the timeout expires, the connection is closed without an acknowledgement, and the sender
	// resends.
	connectionOperationTimeout = 10 * time.Second
)

// A DeviceAuthorizer reports, without I/O, which devices a sender may submit readings for.
type DeviceAuthorizer interface {
	CanPublishFor(sender, device string) bool
	IsGateway(device string) bool
}

// ListenerConfig holds the settings and dependencies of a Listener.
type ListenerConfig struct {
	hl7.Site
	NetListener     net.Listener
	TLS             *tls.Config    // nil disables TLS
	AllowedNetworks []netip.Prefix // empty allows any address

	DB               store.RecordStore
	History          *history.History
	Broker           queue.Broker
	Cache            *cache.Cache
	Census           *ward.Census     // the cached patients and device links; backed by Cache
	DeviceAuthorizer DeviceAuthorizer // which devices each sender may report for; backed by Cache
	NewSubmitter     func() ingest.Submitter
	Replayer         rejects.Replayer // for the results that an analyst retries
	AuditRecorder    *audit.Recorder

	RetentionClock *retention.Clock

	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// A Listener receives HL7 messages over MLLP. It acknowledges a message only once the message or
// its effect is on disk. Any number can run concurrently.
type Listener struct {
	ListenerConfig
	wards                  *ward.Service
	feeds                  *cache.Table[hl7log.Feed]
	feedStats              feedStatsBuffer
	catalog                atomic.Pointer[vitals.Catalog]
	probeChannels          *probeChannelRegistry
	patientMatches         patientMatchBuffer
	seenVitalSigns         seenOBXRowSet
	receivedMessageCounter *prometheus.CounterVec
	warningLogLimiter      rate.Sometimes
	isServing              atomic.Bool
}

// NewListener returns a Listener, which accepts no connection until Run is called.
func NewListener(c ListenerConfig) *Listener {
	l := &Listener{
		ListenerConfig: c, wards: ward.NewService(c.DB), warningLogLimiter: rate.Sometimes{First: 5, Interval: 10 * time.Second},
		feeds: hl7log.NewFeedTable(c.Cache), probeChannels: newProbeChannelRegistry(c.Cache),
		receivedMessageCounter: promauto.With(c.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "wardwire_hl7_received_total", Help: "HL7 messages taken in, by what became of them.",
		}, []string{"state"}),
	}
	l.catalog.Store(vitals.BuiltinCatalog)
	fleet.WatchCatalog(c.Cache, l.catalog.Store)
	return l
}

// Ready returns nil once the Listener is serving MLLP messages and requests to retry parked
// messages.
func (l *Listener) Ready() error {
	if !l.isServing.Load() {
		return errors.New("waiting for the store and the queue")
	}
	return nil
}

// Run serves connections until ctx ends, and then acknowledges the messages in progress.
func (l *Listener) Run(ctx context.Context) error {
	select {
	case <-l.Cache.Loaded():
	case <-ctx.Done():
		return nil
	}
	var work sync.WaitGroup
	defer work.Wait()
	work.Go(func() { outbound.RunRetentionLoop(ctx, l.DB, l.RetentionClock, l.Log) })
	work.Go(func() {
		flushStats := func(ctx context.Context, _ bool) error { return l.feedStats.flush(ctx, l.DB) }
		l.savePeriodically(ctx, hl7.FeedStatusSaveInterval, flushStats, "cannot record the state of the HL7 feeds")
	})
	work.Go(func() {
		flushChannels := func(ctx context.Context, _ bool) error { return l.probeChannels.flush(ctx, l.DB) }
		l.savePeriodically(ctx, hl7.FeedStatusSaveInterval, flushChannels, "cannot store the channels of the devices' probes")
	})
	work.Go(func() {
		l.savePeriodically(ctx, patientMatchCheckInterval, l.savePatientMatches, "cannot store which patients the HL7 results named")
	})
	work.Go(func() {
		config := rpc.ServerConfig{Transport: l.Broker, Log: l.Log, Concurrency: 1, IsServing: &l.isServing}
		hl7log.RetryMessageRPC.Serve(ctx, config, func(ctx context.Context, id string) (struct{}, error) {
			return struct{}{}, l.reprocessMessage(ctx, id)
		})
	})

	port := netutil.LimitListener(l.NetListener, maxMLLPConnections)
	context.AfterFunc(ctx, func() { _ = port.Close() })
	for ctx.Err() == nil {
		_ = retry.Do(ctx, l.Log, "accept an MLLP connection", func() error { // fails only when ctx ends
			conn, err := port.Accept()
			if err == nil {
				work.Go(func() { l.serveConnection(ctx, conn) })
			}
			return err
		})
	}
	return nil
}

// savePeriodically calls save after each interval, and once more with isLast set when ctx ends. If
// save fails, it logs failureLogMessage as a warning.
func (l *Listener) savePeriodically(ctx context.Context, interval time.Duration, save func(ctx context.Context, isLast bool) error, failureLogMessage string) {
	for isLast := false; !isLast; {
		isLast = retry.Sleep(ctx, interval) != nil
		saveCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), hl7.FeedStatusSaveInterval)
		if err := save(saveCtx, isLast); err != nil {
			l.warningLogLimiter.Do(func() { l.Log.Warn(failureLogMessage, "error", err) })
		}
		cancel()
	}
}

// An mllpPeer is the remote sender on one MLLP connection, with the submitter that queues its
// readings.
type mllpPeer struct {
	ipAddress             string
	certificateCommonName string // the common name in its certificate, if it has one
	submitter             ingest.Submitter
}

func (l *Listener) serveConnection(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	address := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("")
	if err := l.receiveMessages(ctx, conn, address); !errors.Is(err, io.EOF) && ctx.Err() == nil {
		l.warningLogLimiter.Do(func() { l.Log.Warn("closed an MLLP connection", "address", address, "error", err) })
	}
}

func (l *Listener) receiveMessages(ctx context.Context, conn net.Conn, address netip.Addr) error {
	if len(l.AllowedNetworks) > 0 && !slices.ContainsFunc(l.AllowedNetworks, func(p netip.Prefix) bool { return p.Contains(address) }) {
		return errors.New("its address is not in --mllp-allow")
	}
	from := mllpPeer{ipAddress: address.String(), submitter: l.NewSubmitter()}
	if l.TLS != nil {
		secure := tls.Server(conn, l.TLS)
		handshake, cancel := context.WithTimeout(ctx, connectionOperationTimeout)
		defer cancel()
		if err := secure.HandshakeContext(handshake); err != nil {
			return err
		}
		if chain := secure.ConnectionState().PeerCertificates; len(chain) > 0 {
			from.certificateCommonName = chain[0].Subject.CommonName
		}
		conn = secure
	}
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()

	for frames := bufio.NewReader(conn); ctx.Err() == nil; {
		data, err := mllp.Read(frames)
		if err != nil && !errors.Is(err, mllp.ErrTooLarge) {
			return err
		}
		ack, err := l.receiveFrame(ctx, from, data, err)
		if err != nil {
			return err
		}
		if ack != nil {
			_ = conn.SetWriteDeadline(time.Now().Add(connectionOperationTimeout)) // if this fails, so does the write
			if err := mllp.Write(conn, ack); err != nil {
				return err
			}
		}
	}
	return nil
}
