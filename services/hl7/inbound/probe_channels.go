package inbound

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// maxProbesPerDevice bounds a device's record. A sender that exceeds it has no constant OBX-4, and
	// its record starts again.
	maxProbesPerDevice = 128
	maxProbeIDBytes    = 160
)

// deviceProbeChannels holds the channel of each probe that a device has reported beside another probe
// of the same measure. ChannelsByProbeID is replaced, never modified.
type deviceProbeChannels struct {
	DeviceID          string         `json:"device"`
	ChannelsByProbeID map[string]int `json:"channels"`
}

var probeChannelRecords = store.Collection[deviceProbeChannels]{Name: "hl7_probe_channels", GetID: func(d deviceProbeChannels) string { return d.DeviceID }}

// A probeChannelRegistry keeps each probe on its channel when the other probes are absent, across
// restarts and listeners. It works from memory, so that results never wait for the store.
type probeChannelRegistry struct {
	mu               sync.Mutex
	channelsByDevice map[string]map[string]int
	unsavedDeviceIDs []string
}

// newProbeChannelRegistry returns a registry that follows the records in c, which must not be running yet.
func newProbeChannelRegistry(c *cache.Cache) *probeChannelRegistry {
	registry := &probeChannelRegistry{}
	cache.NewTable(c, probeChannelRecords, cache.TableOptions[deviceProbeChannels]{}).AddObserver(func(_, after *deviceProbeChannels) {
		registry.mu.Lock()
		defer registry.mu.Unlock()
		if after != nil && !slices.Contains(registry.unsavedDeviceIDs, after.DeviceID) {
			registry.setChannels(after.DeviceID, after.ChannelsByProbeID)
		}
	})
	return registry
}

func (p *probeChannelRegistry) setChannels(deviceID string, channelsByProbeID map[string]int) {
	if p.channelsByDevice == nil {
		p.channelsByDevice = map[string]map[string]int{}
	}
	p.channelsByDevice[deviceID] = channelsByProbeID
}

// assignChannels returns the channel of each of probeIDs, the probes of one measure that deviceID
// reports at one time. A known probe keeps its channel, and each other takes the lowest free one. A
// probe beyond vitals.MaxChannels shares the first.
func (p *probeChannelRegistry) assignChannels(deviceID string, probeIDs []string) map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.channelsByDevice[deviceID]
	assigned := map[string]int{}
	var isUsed [vitals.MaxChannels + 1]bool
	for _, id := range probeIDs {
		if channel := known[id]; channel >= 1 && channel <= vitals.MaxChannels && !isUsed[channel] {
			assigned[id] = channel
			isUsed[channel] = true
		}
	}
	added := map[string]int{}
	for _, id := range probeIDs {
		if assigned[id] != 0 {
			continue
		}
		assigned[id] = max(1, 1+slices.Index(isUsed[1:], false))
		isUsed[assigned[id]] = true
		if known[id] != assigned[id] && len(id) <= maxProbeIDBytes {
			added[id] = assigned[id]
		}
	}
	if len(assigned) > 1 && len(added) > 0 {
		merged := map[string]int{}
		if len(known)+len(added) <= maxProbesPerDevice {
			maps.Copy(merged, known)
		}
		maps.Copy(merged, added)
		p.setChannels(deviceID, merged)
		p.markUnsaved(deviceID)
	}
	return assigned
}

func (p *probeChannelRegistry) markUnsaved(deviceID string) {
	if !slices.Contains(p.unsavedDeviceIDs, deviceID) {
		p.unsavedDeviceIDs = append(p.unsavedDeviceIDs, deviceID)
	}
}

// flush writes the changed records to db. After an error, the next call writes the rest.
func (p *probeChannelRegistry) flush(ctx context.Context, db store.RecordStore) error {
	p.mu.Lock()
	var records []deviceProbeChannels
	for _, deviceID := range p.unsavedDeviceIDs {
		records = append(records, deviceProbeChannels{DeviceID: deviceID, ChannelsByProbeID: p.channelsByDevice[deviceID]})
	}
	p.mu.Unlock()
	for _, record := range records {
		if err := store.RunTransaction(ctx, db, func(tx *store.Tx) error { return probeChannelRecords.Overwrite(ctx, tx, record) }); err != nil {
			return err
		}
		p.mu.Lock()
		if maps.Equal(p.channelsByDevice[record.DeviceID], record.ChannelsByProbeID) {
			p.unsavedDeviceIDs = slices.DeleteFunc(p.unsavedDeviceIDs, func(id string) bool { return id == record.DeviceID })
		}
		p.mu.Unlock()
	}
	return nil
}
