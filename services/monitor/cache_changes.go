package monitor

import (
	"cmp"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
	"github.com/wardwire/wardwire/services/monitor/state"
)

// pendingCacheChanges buffers the changes reported by the cache, whose goroutine must never wait
// for the lock on the state.
type pendingCacheChanges struct {
	changeSignal wakeup.Signal

	mu      sync.Mutex
	changes *state.CacheChanges // nil if there are none
}

// drainChanges returns the buffered changes, or nil, and clears them.
func (p *pendingCacheChanges) drainChanges() *state.CacheChanges {
	p.mu.Lock()
	defer p.mu.Unlock()
	changes := p.changes
	p.changes = nil
	return changes
}

// recordCacheChange calls addChange with the current leaderSession's pending cache changes, under
// their lock. It does nothing while the monitor is a standby.
func (m *Monitor) recordCacheChange(addChange func(*state.CacheChanges)) {
	if p := m.sessionCacheChanges.Load(); p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.changes = cmp.Or(p.changes, &state.CacheChanges{})
		addChange(p.changes)
	}
}

// recordChangeOfEveryWard makes the current leaderSession reload every ward and its patients.
func (m *Monitor) recordChangeOfEveryWard() {
	m.recordCacheChange(func(c *state.CacheChanges) {
		for _, w := range m.Census.Wards.All() {
			c.WardIDs = append(c.WardIDs, w.ID)
		}
	})
}

// subscribeToCacheChanges adds the monitor's tables to the cache, passes their changes and those of
// the census to the current leaderSession, and sets m.stateDependencies.
func (m *Monitor) subscribeToCacheChanges() {
	amendments := amendment.NewCacheTable(m.Cache)
	m.stateDependencies = state.Dependencies{
		Census: m.Census, AlertSettings: alerts.NewSettingsCache(m.Cache), Charts: observations.NewChartCache(m.Cache),
		ReadingHolds: hold.NewMismatchHoldTable(m.Cache), Amendments: amendments, ReportingIntervals: m.ReportingIntervals, GetDeviceHomeWard: m.Devices.GetHomeWard,
		EscalationDelays: m.EscalationDelays, TimeZone: cmp.Or(m.TimeZone, time.Local),
	}
	m.Census.Wards.AddObserver(newChangeObserver(m, func(w *ward.Ward) (string, string) { return "", w.ID }))
	m.Census.AdmittedPatients.AddObserver(newChangeObserver(m, func(p *ward.Patient) (string, string) { return p.ID, "" }))
	m.Census.RecentLinks.AddObserver(newChangeObserver(m, func(l *ward.Link) (string, string) { return l.PatientID, "" }))
	m.stateDependencies.Charts.AddObserver(newChangeObserver(m, func(c *observations.Chart) (string, string) { return c.PatientID, "" }))
	m.stateDependencies.AlertSettings.AddObserver(newChangeObserver(m, func(s *alerts.Setting) (string, string) { return s.PatientID, s.WardID }))
	m.stateDependencies.AlertSettings.ScoreTables.AddObserver(func(_, _ *scores.Table) { m.recordChangeOfEveryWard() })
	m.stateDependencies.AlertSettings.AddCatalogObserver(m.recordChangeOfEveryWard)
	m.Census.OrphanedDevices.AddObserver(func(before, after *ward.OrphanedDevice) {
		m.recordCacheChange(func(c *state.CacheChanges) {
			c.OrphanedDeviceIDs = append(c.OrphanedDeviceIDs, cmp.Or(after, before).DeviceID)
		})
	})
	// An empty change is enough to invalidate the state's cached device placements.
	m.Devices.OnDeviceChanged(func(string) { m.recordCacheChange(func(*state.CacheChanges) {}) })
	m.subscribeToReadingHoldChanges()
	amendments.AddObserver(func(_, after *amendment.Amendment) { // a stored amendment is applied too, because the monitor queue may drop its copy
		if after != nil {
			m.recordCacheChange(func(c *state.CacheChanges) { c.Amendments = append(c.Amendments, *after) })
		}
	})
	m.Cache.AddCommitObserver(func() {
		if p := m.sessionCacheChanges.Load(); p != nil {
			p.changeSignal.Send()
		}
	})
}

// subscribeToReadingHoldChanges registers cache observers for the reading hold and device link
// changes that can raise or end a patient mismatch alert. The linked patient is refreshed by the
// census link observer.
func (m *Monitor) subscribeToReadingHoldChanges() {
	m.stateDependencies.ReadingHolds.AddObserver(func(before, after *hold.Hold) {
		m.recordCacheChange(func(c *state.CacheChanges) {
			c.ReadingHoldDeviceIDs = append(c.ReadingHoldDeviceIDs, cmp.Or(after, before).DeviceID)
			if after == nil {
				c.PatientIDs = append(c.PatientIDs, before.LikelyPatientID)
			}
		})
	})
	m.Census.RecentLinks.AddObserver(func(before, after *ward.Link) {
		if device := cmp.Or(after, before).DeviceID; len(m.stateDependencies.ReadingHolds.ListByDevice(device)) > 0 {
			m.recordCacheChange(func(c *state.CacheChanges) { c.ReadingHoldDeviceIDs = append(c.ReadingHoldDeviceIDs, device) })
		}
	})
}

// newChangeObserver returns a cache observer that adds to m's pending changes the patient or ward
// id that getAffectedIDs returns for the old and the new record.
func newChangeObserver[T any](m *Monitor, getAffectedIDs func(*T) (patientID, wardID string)) func(before, after *T) {
	return func(before, after *T) {
		m.recordCacheChange(func(c *state.CacheChanges) {
			for _, item := range []*T{before, after} {
				if item == nil {
					continue
				}
				if patientID, wardID := getAffectedIDs(item); patientID != "" {
					c.PatientIDs = append(c.PatientIDs, patientID)
				} else {
					c.WardIDs = append(c.WardIDs, wardID)
				}
			}
		})
	}
}
