package simulator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/wardwire/wardwire/device"
)

// A bedConnection is one simulated bed's MQTT connection to the hub.
type bedConnection struct {
	*Simulator
	credentials     *device.Credentials
	intervalUpdates chan device.Intervals // holds only the hub's latest update
	client          *device.Client        // nil while offline
	offlineReadings ReadingBatch          // readings buffered while offline

	// clientMu is held to change client, and by the waveform goroutine to use it.
	clientMu        sync.Mutex
	unsentWaveforms []device.Waveform
}

// toRealDuration converts a simulated duration to real time, using Config.SpeedMultiplier.
func (conn *bedConnection) toRealDuration(simulated time.Duration) time.Duration {
	return time.Duration(float64(simulated) / conn.cfg.SpeedMultiplier)
}

// setOffline disconnects the bed if offline is true. Otherwise it connects the bed and sends the
// readings buffered while the bed was offline.
func (conn *bedConnection) setOffline(ctx context.Context, offline bool) (err error) {
	if offline == (conn.client == nil) {
		return nil
	}
	conn.clientMu.Lock()
	defer conn.clientMu.Unlock()
	if offline {
		if err := cmp.Or(conn.client.Flush(ctx), conn.client.FlushWaveforms(ctx)); err != nil {
			return err
		}
		err = conn.client.Close()
		conn.client = nil
		return err
	}
	conn.client, err = device.Open(device.Config{
		Addr:          conn.cfg.HubMQTTAddr,
		Credentials:   conn.credentials,
		OnAck:         conn.handleAck,
		OnWaveformAck: conn.countAckedSamples,
		OnProblem:     conn.countRefusedReadings,
		OnIntervals:   conn.handleIntervalUpdate,
		Logger:        conn.cfg.Logger,
	})
	if err != nil {
		return err
	}
	buffered := conn.offlineReadings
	conn.offlineReadings = nil
	return conn.send(ctx, buffered)
}

// send queues readings for the hub, and blocks while the outbox is full. While the bed is offline,
// it buffers them.
func (conn *bedConnection) send(ctx context.Context, readings ReadingBatch) error {
	if conn.client == nil {
		conn.offlineReadings = append(conn.offlineReadings, readings...)
		return nil
	}
	for batch := range slices.Chunk(readings, 1000) {
		conn.sentCount.Add(int64(len(batch))) // before sending, so that it is never less than the acknowledged count
		err := conn.client.Send(batch...)
		if errors.Is(err, device.ErrFull) {
			if err = conn.client.Flush(ctx); err == nil {
				err = conn.client.Send(batch...)
			}
		}
		if err != nil {
			conn.sentCount.Add(-int64(len(batch)))
			return err
		}
	}
	return nil
}

func (conn *bedConnection) handleAck(readings []device.Reading) {
	conn.acknowledgedCount.Add(int64(len(readings)))
	if conn.cfg.OnAck != nil {
		conn.cfg.OnAck(readings)
	}
}

func (conn *bedConnection) countRefusedReadings(p device.Problem) {
	conn.refusedCount.Add(int64(p.Refused))
}

func (conn *bedConnection) handleIntervalUpdate(_ string, intervals device.Intervals) {
	for {
		select {
		case conn.intervalUpdates <- intervals:
			return
		case <-conn.intervalUpdates:
		}
	}
}
