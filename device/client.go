// Package device sends vital signs to a Wardwire hub, from a bedside device or from a gateway that
// publishes for several.
//
// [Client.Send] puts readings in an outbox and returns. They are removed only when the hub
// acknowledges them, which it does once they are on its disk. The client connects, reconnects and
// resends automatically; the hub stores a reading once, however often it arrives.
// [Client.SendWaveforms] does the same for sampled signals.
package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

var (
	// ErrFull means that the outbox has reached OutboxLimit or WaveformOutboxBytes. Nothing was
	// dropped from it: the caller decides what to do with the new data.
	ErrFull = errors.New("the outbox is full")

	// ErrClosed means that the client has been closed.
	ErrClosed = errors.New("the client is closed")
)

// Config describes a client. Addr and Credentials are required.
//
// The callbacks run on the client's goroutines. They may call Send, but must
// return promptly and must not call Flush or Close.
type Config struct {
	// Addr is the hub's MQTT port, such as "hub.example.org:8883".
	Addr        string
	Credentials *Credentials

	// RenewAddr is the hub's HTTPS device port, such as "hub.example.org:8443". If it is set, the
	// client renews its certificate at about two thirds of its lifetime, follows a change of CA,
	// and keeps the credentials' files up to date.
	RenewAddr string

	// Behind lists the ids of the devices for which this client, as a gateway, sends readings. If
	// the hub has not assigned a listed device to this gateway, the device's readings wait in the
	// outbox until the hub assigns it.
	Behind []string

	// OutboxDir is a directory, for this client alone, in which the outbox
	// survives a crash or a power cut. If it is empty the outbox is in memory.
	OutboxDir string

	// OutboxLimit is the maximum number of unacknowledged readings in the outbox. The default is
	// 200,000, which is over two days at one a second and takes about 40 MB of memory.
	OutboxLimit int

	// WaveformOutboxBytes is the maximum size of the unacknowledged waveforms. The default is 64 MiB,
	// which is about six hours of five signals at 1,000 samples a second in all.
	WaveformOutboxBytes int

	// AckTimeout is how long the client waits for an acknowledgement before it closes the
	// connection and reconnects. The default is 10 seconds.
	AckTimeout time.Duration

	// OnAck is called with the readings that the hub has acknowledged. Each reading is reported
	// once, but may be reported again after a crash. The hub also acknowledges a rejected reading,
	// after storing it with the reason; OnProblem reports rejections.
	OnAck func([]Reading)

	// OnWaveformAck is like OnAck, for waveforms. A long waveform is reported in several parts.
	OnWaveformAck func([]Waveform)

	// OnProblem is called with the reasons why the hub rejected a reading or doubted a value.
	OnProblem func(Problem)

	// OnIntervals is called with a device's reporting intervals, on each connection and on each
	// change. [Client.Every] applies them without this callback.
	OnIntervals func(device string, intervals Intervals)

	// Logger receives messages about outages, and never measured values. The default is
	// slog.Default().
	Logger *slog.Logger
}

// A Client keeps one connection to a hub, and a second once it sends waveforms. It is safe
// for concurrent use.
type Client struct {
	cfg              Config
	allowedDeviceIDs []string // every device whose readings the outbox may hold, sorted
	readings         *stream
	waveforms        *stream
	cancelLoops      context.CancelFunc
	closedSignal     <-chan struct{}
	loopWaitGroup    sync.WaitGroup

	mu                sync.Mutex
	intervalsByDevice map[string]Intervals
	intervalsChanged  chan struct{} // closed and replaced when intervalsByDevice changes
}

func validateDeviceID(id string) error {
	if !vitals.IsValidID(id) {
		return fmt.Errorf("%q is not a device id: use "+vitals.IDRule, id)
	}
	return nil
}

func validateHostPort(addr string) error {
	if _, port, err := net.SplitHostPort(addr); err != nil || port == "" || strings.ContainsAny(addr, "/@") {
		return errors.New("give the hub's address as host:port, with no scheme")
	}
	return nil
}

// Open validates cfg and returns a Client that connects in the background. Open does not wait for
// the hub, so a device can start measuring while the network is down.
func Open(cfg Config) (*Client, error) {
	if cfg.Credentials == nil {
		return nil, errors.New("the client needs Credentials")
	}
	if err := validateHostPort(cfg.Addr); err != nil {
		return nil, err
	}
	if cfg.RenewAddr != "" {
		if err := validateHostPort(cfg.RenewAddr); err != nil {
			return nil, err
		}
		if cfg.Credentials.dir == "" {
			return nil, errors.New("a renewed certificate needs a file to go in; get the credentials from LoadCredentials or Enrol")
		}
	}
	if cfg.OutboxLimit < 0 || cfg.WaveformOutboxBytes < 0 || cfg.AckTimeout < 0 {
		return nil, errors.New("OutboxLimit, WaveformOutboxBytes and AckTimeout cannot be negative")
	}
	for _, id := range cfg.Behind {
		if err := validateDeviceID(id); err != nil {
			return nil, err
		}
	}
	cfg.AckTimeout = cmp.Or(cfg.AckTimeout, 10*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("device", cfg.Credentials.id)

	box, err := openOutbox(cfg.OutboxDir, newReadingLimit(cmp.Or(cfg.OutboxLimit, 200_000)), cfg.Logger)
	if err != nil {
		return nil, fmt.Errorf("open the outbox: %w", err)
	}
	waveformDir := ""
	if cfg.OutboxDir != "" {
		waveformDir = filepath.Join(cfg.OutboxDir, "waveforms")
	}
	waveformBox, err := openOutbox(waveformDir, newWaveformLimit(cmp.Or(cfg.WaveformOutboxBytes, defaultWaveformOutboxBytes)), cfg.Logger)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the waveform outbox: %w", err), box.close())
	}
	devices := slices.Concat([]string{cfg.Credentials.id}, cfg.Behind, box.listPendingDevices(), waveformBox.listPendingDevices())
	slices.Sort(devices)

	ctx, stop := context.WithCancel(context.Background())
	c := &Client{
		cfg:               cfg,
		allowedDeviceIDs:  slices.Compact(devices),
		cancelLoops:       stop,
		closedSignal:      ctx.Done(),
		intervalsByDevice: map[string]Intervals{},
		intervalsChanged:  make(chan struct{}),
	}
	c.readings = newStream("readings", box, c.reportAckedReadings)
	c.waveforms = newStream("waveforms", waveformBox, c.reportAckedWaveforms)
	c.loopWaitGroup.Go(func() { c.runConnectionLoop(ctx, c.readings) })
	c.loopWaitGroup.Go(func() { c.runWaveformLoop(ctx) })
	if cfg.RenewAddr != "" {
		c.loopWaitGroup.Go(func() { c.runRenewalLoop(ctx) })
	}
	return c, nil
}

// Send adds readings to the outbox atomically: on an error, such as [ErrFull], none is added. If
// Config.OutboxDir is set, the readings are on disk when Send returns. Send never waits for the
// network.
func (c *Client) Send(readings ...Reading) error {
	entries := make([]*outboxEntry, len(readings))
	for i, r := range readings {
		device, err := c.resolveDeviceID(r.Device)
		if err != nil {
			return err
		}
		payload, err := r.encode()
		if err != nil {
			return fmt.Errorf("cannot send reading %d of %d: %w", i+1, len(readings), err)
		}
		entries[i] = &outboxEntry{Device: device, MeasuredAtMillis: r.Time.UnixMilli(), Payload: payload}
	}
	return c.readings.outbox.add(entries)
}

// resolveDeviceID returns id, or the client's own id if id is empty. It returns an error unless the
// client may send for that device.
func (c *Client) resolveDeviceID(id string) (string, error) {
	id = cmp.Or(id, c.cfg.Credentials.id)
	if _, isAllowed := slices.BinarySearch(c.allowedDeviceIDs, id); !isAllowed {
		return "", fmt.Errorf("cannot send for %q: list it in Config.Behind", id)
	}
	return id, nil
}

// Pending returns how many readings the hub has yet to acknowledge.
func (c *Client) Pending() int { return c.readings.outbox.countPending() }

// Ready returns nil while the client is connected for readings, and otherwise the connection error.
func (c *Client) Ready() error { return c.readings.getConnectionErr() }

// Flush waits until the hub has acknowledged every reading sent before the call.
func (c *Client) Flush(ctx context.Context) error { return c.flushStream(ctx, c.readings) }

// Close disconnects at once; call Flush and FlushWaveforms first to wait for the hub. Data left in
// an OutboxDir is sent after the next Open. Data left in memory is lost, and Close returns an error
// that counts it.
func (c *Client) Close() error {
	c.cancelLoops()
	c.loopWaitGroup.Wait()
	c.readings.setConnectionErr(ErrClosed)
	return errors.Join(c.readings.outbox.close(), c.waveforms.outbox.close())
}
