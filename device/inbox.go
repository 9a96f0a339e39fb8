package device

import (
	"context"
	"encoding/json"
	"maps"
	"strings"
	"time"
)

// Problem is the hub's report on a message in which it rejected readings or marked values as
// doubtful. Refusals and Doubts may quote measured values.
type Problem struct {
	Device   string   `json:"-"`
	Refused  int      `json:"refused"`  // how many readings were refused
	Refusals []string `json:"refusals"` // the reasons for the first few refused readings
	Doubts   []string `json:"doubts"`   // why values were stored but will not be shown
}

// Intervals maps measure names to the reporting intervals that the hub requests. It holds only
// those that an administrator has set. "systolic" stands for the blood pressure cuff.
type Intervals map[string]time.Duration

// The client ignores a reporting interval from the hub that is below minReportingInterval or above
// maxReportingInterval.
const (
	minReportingInterval = 10 * time.Millisecond
	maxReportingInterval = 366 * 24 * time.Hour
)

func parseIntervals(payload []byte) (Intervals, error) {
	var config struct {
		Seconds map[string]float64 `json:"intervals"`
	}
	if err := json.Unmarshal(payload, &config); err != nil {
		return nil, err
	}
	intervals := Intervals{}
	for measure, seconds := range config.Seconds {
		if minReportingInterval.Seconds() <= seconds && seconds <= maxReportingInterval.Seconds() {
			intervals[measure] = time.Duration(seconds * float64(time.Second))
		}
	}
	return intervals, nil
}

// handleHubMessage handles a message from the hub on a device's errors or config topic.
func (c *Client) handleHubMessage(topic string, payload []byte) {
	device, leaf, _ := strings.Cut(strings.TrimPrefix(topic, "devices/"), "/")
	switch leaf {
	case "errors":
		p := Problem{Device: device}
		if err := json.Unmarshal(payload, &p); err != nil {
			c.cfg.Logger.Warn("cannot read the hub's account of a problem", "for", device)
		} else if c.cfg.OnProblem != nil {
			c.cfg.OnProblem(p)
		} else {
			c.cfg.Logger.Warn("the hub refused or doubted readings; set OnProblem to hear why", "for", device)
		}
	case "config":
		intervals, err := parseIntervals(payload)
		if err != nil {
			c.cfg.Logger.Warn("cannot read the hub's config; keeping the last", "for", device, "error", err)
			return
		}
		c.mu.Lock()
		c.intervalsByDevice[device] = intervals
		close(c.intervalsChanged)
		c.intervalsChanged = make(chan struct{})
		c.mu.Unlock()
		if c.cfg.OnIntervals != nil {
			c.cfg.OnIntervals(device, maps.Clone(intervals))
		}
	}
}

// Every calls takeReading immediately, and then at the interval that the hub has set for the device
// and measure, or at defaultInterval while it has set none. A change applies to the wait in
// progress. Every returns takeReading's first error, ctx's error or [ErrClosed].
func (c *Client) Every(ctx context.Context, device, measure string, defaultInterval time.Duration, takeReading func() error) error {
	var last time.Time
	for {
		c.mu.Lock()
		interval, isSet := c.intervalsByDevice[device][measure]
		reconfigured := c.intervalsChanged
		c.mu.Unlock()
		if !isSet {
			interval = max(defaultInterval, minReportingInterval)
		}
		select {
		case last = <-time.After(time.Until(last.Add(interval))):
			if err := takeReading(); err != nil {
				return err
			}
		case <-reconfigured:
		case <-c.closedSignal:
			return ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
