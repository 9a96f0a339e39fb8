// Package simulator simulates bedside devices, using the same MQTT client as real ones. It sends
// the readings of synthetic patients, or recordings of real ones.
package simulator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/platform/apperr"
)

const (
	// finalAckTimeout is how long a stopped run waits for outstanding acknowledgements.
	finalAckTimeout = 10 * time.Second
	// bedConnectStaggerDelay is the delay between successive beds' connections, which spreads their TLS
	// handshakes.
	bedConnectStaggerDelay = time.Millisecond

	minSpeed, maxSpeed = 0.01, 100_000
	maxHistoryDuration = 366 * 24 * time.Hour
)

// Config describes a simulation. Only HubMQTTAddr is required.
type Config struct {
	HubMQTTAddr string // the hub's MQTT port, as host:port

	// Intervals overrides how often each measure is reported; "systolic" covers all cuff pressures.
	// Intervals that the hub sends take precedence.
	Intervals device.Intervals

	// SpeedMultiplier is the number of simulated seconds per real second; 1 by default. Readings' timestamps
	// always come from the real clock.
	SpeedMultiplier float64

	// HistoryDuration is the length of the period before the run for which each synthetic patient's
	// readings are generated and sent at the start.
	HistoryDuration time.Duration

	// OnAck is called with the readings that the hub acknowledges, concurrently from every bed's
	// goroutines.
	OnAck func([]device.Reading)

	Logger *slog.Logger
}

// A Bed is one simulated device and the source of its readings.
type Bed struct {
	Credentials *device.Credentials
	Source      ReadingSource
	Waveforms   WaveformSource // nil for none
}

// A ReadingSource supplies a bed's readings. It is a [Patient], a [*Recording] or a [ReadingBatch].
type ReadingSource interface {
	sendReadings(context.Context, *bedConnection) error
}

// A ReadingBatch is a list of readings with fixed timestamps. As a [ReadingSource], it is sent as
// fast as the hub accepts it.
type ReadingBatch []device.Reading

func (b ReadingBatch) sendReadings(ctx context.Context, conn *bedConnection) error {
	return conn.send(ctx, b)
}

// ReadingCounts holds the numbers of readings sent, acknowledged and refused. Resends are not
// counted.
type ReadingCounts struct {
	Sent         int64 `json:"sent"`
	Acknowledged int64 `json:"acknowledged"` // readings covered by a PUBACK, including those refused
	RefusedByHub int64 `json:"refused"`
}

// A Simulator runs simulated beds, and counts their readings.
type Simulator struct {
	cfg                                        Config
	sentCount, acknowledgedCount, refusedCount atomic.Int64
	acknowledgedSampleCount                    atomic.Int64
}

// New validates cfg and returns a Simulator, which does nothing until Run is called.
func New(cfg Config) (*Simulator, error) {
	cfg.SpeedMultiplier = cmp.Or(cfg.SpeedMultiplier, 1)
	if valid := minSpeed <= cfg.SpeedMultiplier && cfg.SpeedMultiplier <= maxSpeed; !valid {
		return nil, apperr.Invalid.New("speed_out_of_range", "the speed must be from {min} to {max}", minSpeed, maxSpeed)
	}
	if cfg.HistoryDuration < 0 || cfg.HistoryDuration > maxHistoryDuration {
		return nil, apperr.Invalid.New("history_out_of_range", "the history must be from nothing to a year")
	}
	for measure, interval := range cfg.Intervals {
		if defaultReportingIntervals[measure] == 0 {
			return nil, apperr.Invalid.New("measure_not_simulated", "{measure:q} is not simulated; choose from {measures}", measure, slices.Sorted(maps.Keys(defaultReportingIntervals)))
		}
		if interval < time.Millisecond {
			return nil, apperr.Invalid.New("simulated_interval_too_short", "the interval of {measure} must be a millisecond at least", measure)
		}
	}
	return &Simulator{cfg: cfg}, nil
}

// GetReadingCounts returns how many readings have been sent, acknowledged and refused so far. The
// counts are final once Run has returned.
func (s *Simulator) GetReadingCounts() ReadingCounts {
	return ReadingCounts{RefusedByHub: s.refusedCount.Load(), Acknowledged: s.acknowledgedCount.Load(), Sent: s.sentCount.Load()}
}

// Run sends each bed's readings over its own connection, until all sources are exhausted or ctx
// ends. It returns nil if every sent reading was acknowledged.
func (s *Simulator) Run(ctx context.Context, beds ...Bed) error {
	group, ctx := errgroup.WithContext(ctx)
	for i, bed := range beds {
		group.Go(func() error {
			select {
			case <-time.After(time.Duration(i) * bedConnectStaggerDelay):
			case <-ctx.Done():
				return nil
			}
			if err := s.runBed(ctx, bed); err != nil {
				return fmt.Errorf("device %s: %w", bed.Credentials.ID(), err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (s *Simulator) runBed(ctx context.Context, bed Bed) error {
	conn := &bedConnection{Simulator: s, credentials: bed.Credentials, intervalUpdates: make(chan device.Intervals, 1)}
	if err := conn.setOffline(ctx, false); err != nil {
		return err
	}
	senders, senderCtx := errgroup.WithContext(ctx)
	senders.Go(func() error { return bed.Source.sendReadings(senderCtx, conn) })
	if bed.Waveforms != nil {
		senders.Go(func() error { return bed.Waveforms.sendWaveforms(senderCtx, conn) })
	}
	err := senders.Wait()
	if err == nil {
		err = cmp.Or(conn.client.Flush(ctx), conn.client.FlushWaveforms(ctx))
	}
	if errors.Is(err, ctx.Err()) {
		err = nil
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalAckTimeout)
	defer cancel()
	err = cmp.Or(err, conn.setOffline(ctx, false))
	if conn.client == nil {
		return err
	}
	return cmp.Or(err, conn.client.Flush(ctx), conn.sendWaveforms(ctx, nil), conn.client.FlushWaveforms(ctx), conn.client.Close())
}
