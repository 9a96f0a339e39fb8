// Package state holds the active monitor's live state: each patient's links, latest values and
// alerts. It applies the alert rules to readings, census changes and timer ticks. It reads no clock,
// does no I/O and starts no goroutine: the caller passes in the time, and collects the events,
// checkpoints and backfills that result.
package state

import (
	"context"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/age"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/boardview"
	"github.com/wardwire/wardwire/services/monitor/watermark"
)

// maxSpotCheckFallbackAge is how long a spot check stays displayed while another device reports no
// value, which is often why it was taken.
const maxSpotCheckFallbackAge = time.Hour

// A ReportingIntervalProvider returns how often a device is expected to report a measure, or 0 for
// a spot check.
type ReportingIntervalProvider interface {
	GetReportingInterval(device, measure string) time.Duration
}

// A SynchronizedAccessor shares a State between goroutines. Update and WithLock each call their
// callback with the State locked.
type SynchronizedAccessor interface {
	// Update calls edit with the locked State and the current time, and then publishes the changes
	// that edit made.
	Update(ctx context.Context, edit func(live *State, now vitals.Time))
	// WithLock calls access with the locked State. It publishes nothing, so access must not change
	// a patient, an alert or a board.
	WithLock(access func(live *State))
}

// Dependencies are the in-memory tables that a State reads.
type Dependencies struct {
	Census             *ward.Census
	AlertSettings      alerts.SettingsCache
	Charts             observations.ChartCache
	ReadingHolds       hold.MismatchHoldTable
	Amendments         interface{ All() []amendment.Amendment }
	ReportingIntervals ReportingIntervalProvider

	GetDeviceHomeWard func(device string) (wardID string, isRegistered bool)
	EscalationDelays  alerts.EscalationDelays
	TimeZone          *time.Location // the zone in which a birthday begins
}

// A State holds the latest values and alert state of every ward. It is not safe for concurrent use.
type State struct {
	Boards        *boardview.BoardSet
	Watermark     *watermark.InputLagTracker
	PagingFailure PagingFailure

	Dependencies

	devices              map[string]*deviceState
	admittedPatientsByID map[string]*patientState              // the admitted patients, by id
	patientsByWard       map[string]map[*patientState]struct{} // the admitted patients, by ward id
	clockStepHistory     clockStepHistory

	lastHeartbeatAt vitals.Time
	devicesPrunedAt vitals.Time

	orphanedDevices        map[string]*orphanedDeviceState // the devices without a patient, by device id
	changedOrphanedDevices map[*orphanedDeviceState]struct{}
	unlinkedDeviceLimits   map[unlinkedLimitsKey]alerts.Limits // see getUnlinkedDeviceLimits

	devicesWithUnsavedDismissal map[*deviceState]struct{}
	unassignedBackfills         unassignedBackfills
	cacheGeneration             int // starts at 1, and is incremented by ApplyCacheChanges

	unstoredReadingHolds map[string]hold.Hold // by id; from the queue, and not yet in the cache
	amendmentsByTarget   map[amendment.ValueKey]*trackedAmendment
	amendmentsPrunedAt   vitals.Time

	alarmLogs alarmLogIndex

	deferredRejects []vitals.Reject // rejects of manual devices whose link is not in the census yet

	changedPatients []*patientState // since the last call of CollectChanges

	unsavedPatients       map[*patientState]struct{}
	unsavedAlertRevisions []alerts.Alert
	patientIDsToRestore   []string // patients who may have values that are only in the history
}

type deviceState struct {
	id             string
	series         []sampleSeries
	links          []*deviceLink
	lastReceivedAt vitals.Time // when the device's last reading arrived
	lagDetector    alerts.ClockLagDetector
	alarmLog       devicealarms.Log

	frozenValueDetector frozenValueDetector
	clockLastCorrectAt  vitals.Time // when a reading last showed a correct clock; 0 if it has since been slow

	usagePeriod               deviceUsagePeriod
	dismissal                 *deviceDismissal // nil unless the device is dismissed
	dismissalEndedAt          vitals.Time      // when a value last ended a dismissal; an earlier unlink starts no other
	placement                 devicePlacement
	lastUnlinkedReadingValues []vitals.Value // the values of the last reading that arrived with no link

	lastSlowClockAlertLinkEndTime vitals.Time // the end of the last link that checkUnlinkedDeviceClock flagged
}

// A deviceLink is the part of a ward.Link that falls in a patient's current stay.
type deviceLink struct {
	span    vitals.Span
	device  *deviceState
	patient *patientState

	isActiveNow       bool        // span contained the current time when last checked
	loadedAt          vitals.Time // when this monitor loaded the link
	nextNoDataCheckAt vitals.Time // when to check next whether the device is silent
}

// A patientState holds one admitted patient's links, latest values and alerts for the length of one
// stay.
type patientState struct {
	identity          monitorapi.PatientIdentity
	links             []*deviceLink
	latestSamples     []deviceSample
	lastUsableSamples []lastUsableSample
	age               age.Age
	alertPolicy       alerts.Policy
	observationChart  observations.Chart
	stayIDs           []string // the ids of this stay and of the merged stays that it continues
	scoreSelection    scores.Selection
	score             *scores.Score          // as last sent to the ward's screens
	alertState        *alerts.StayAlertState // also identifies the stay, its ward and its bed

	unmonitoredSince vitals.Time // when one of the stay's links was lost, or 0

	hasUnpublishedChanges    bool
	needsRedraw              bool // the whole tile must be sent again
	eventBatchSparklineCount int  // the number of sparklines in the current batch
	isAlertStateUnsaved      bool
	isScoreDirty             bool // an input may have changed since the score alert was last evaluated
}

// A deviceSample is a sample together with its measure and the device that reported it.
type deviceSample struct {
	sample
	measure     string
	device      *deviceState
	isInJournal bool
}

// New returns an empty State that reads the tables in d. Call StartRecovery on it before any other
// method.
func New(d Dependencies, now vitals.Time) *State {
	state := &State{
		Dependencies: d,
		devices:      map[string]*deviceState{}, admittedPatientsByID: map[string]*patientState{},
		patientsByWard: map[string]map[*patientState]struct{}{}, unsavedPatients: map[*patientState]struct{}{},
		unstoredReadingHolds: map[string]hold.Hold{}, amendmentsByTarget: map[amendment.ValueKey]*trackedAmendment{},
		orphanedDevices: map[string]*orphanedDeviceState{}, changedOrphanedDevices: map[*orphanedDeviceState]struct{}{}, unlinkedDeviceLimits: map[unlinkedLimitsKey]alerts.Limits{},
		devicesWithUnsavedDismissal: map[*deviceState]struct{}{}, cacheGeneration: 1,
		alarmLogs: newAlarmLogIndex(),
		Watermark: watermark.NewInputLagTracker(now),
	}
	state.Boards = boardview.NewBoardSet(state)
	return state
}

func (state *State) getOrCreateDevice(deviceID string) *deviceState {
	d := state.devices[deviceID]
	if d == nil {
		d = &deviceState{id: deviceID}
		state.devices[deviceID] = d
	}
	return d
}

func (state *State) markPatientChanged(p *patientState) {
	if !p.hasUnpublishedChanges {
		p.hasUnpublishedChanges = true
		state.changedPatients = append(state.changedPatients, p)
	}
}

func (state *State) getSampleReportingInterval(n *deviceSample) time.Duration {
	return state.getExpectedInterval(n.device.id, n.measure)
}

// getExpectedInterval returns how often device should report measure. It is 0 for a spot check,
// which includes every manually entered value.
func (s Dependencies) getExpectedInterval(device, measure string) time.Duration {
	if observations.IsManualDevice(device) {
		return 0
	}
	return s.ReportingIntervals.GetReportingInterval(device, measure)
}

// findLinkAt returns the link that assigns d's readings at t to a patient, or nil.
func (d *deviceState) findLinkAt(t vitals.Time) *deviceLink {
	for _, l := range d.links {
		if l.span.Contains(t) {
			return l
		}
	}
	return nil
}

func (d *deviceState) findSeries(measure string) *sampleSeries {
	for i := range d.series {
		if d.series[i].measure == measure {
			return &d.series[i]
		}
	}
	return nil
}

func (d *deviceState) addSample(measure string, s sample) (first sample, isDuplicate bool) {
	x := d.findSeries(measure)
	if x == nil {
		d.series = append(d.series, sampleSeries{measure: measure, samples: make([]sample, 0, maxSeriesLengthForUnlinkedDevice+1)})
		x = &d.series[len(d.series)-1]
		for _, l := range d.links {
			l.nextNoDataCheckAt = 0 // the new measure may be expected sooner
		}
	}
	return x.add(s, d)
}

func (p *patientState) findLatestSample(measure string) *deviceSample {
	for i := range p.latestSamples {
		if p.latestSamples[i].measure == measure {
			return &p.latestSamples[i]
		}
	}
	return nil
}

// updateLatestSample stores n as p's latest sample of n's measure unless p has a newer one, and
// reports whether the latest sample changed. n replaces a sample with the same timestamp unless
// isDuplicate. A null or doubtful sample may be replaced by another device's usable value.
func (state *State) updateLatestSample(p *patientState, n deviceSample, isDuplicate bool) bool {
	p.updateLastUsableSample(n, isDuplicate)
	current := p.findLatestSample(n.measure)
	if current == nil {
		p.latestSamples = append(p.latestSamples, state.selectFallbackForUnusableSample(p, n))
		return true
	}
	if newer := current.isBefore(n.sample) || !isDuplicate && !n.isBefore(current.sample); !newer {
		n = *current
	}
	n = state.selectFallbackForUnusableSample(p, n)
	if n.device == current.device && n.sample == current.sample {
		return false
	}
	*current = n
	return true
}

// selectFallbackForUnusableSample returns the sample to display for n. If n is null or doubtful,
// that is the last sample from another of p's devices, provided that it is usable, was still fresh
// at n's time, and is no older than the last usable sample from n's device. Otherwise it is n.
func (state *State) selectFallbackForUnusableSample(p *patientState, n deviceSample) deviceSample {
	if n.getDisplayedNumber() != nil {
		return n
	}
	best := n
	lastUsable := p.findLastUsableSample(n.device, n.measure)
	for _, l := range p.links {
		other, ok := p.findLastSampleFromDevice(l.device, n.measure)
		if !ok || l.device == n.device || other.getDisplayedNumber() == nil || lastUsable != nil && other.isBefore(lastUsable.sample) {
			continue
		}
		until := alerts.GetStaleTime(other.attributionTime, state.getSampleReportingInterval(&other))
		if until == vitals.Forever {
			until = other.attributionTime.Add(maxSpotCheckFallbackAge)
		}
		if n.attributionTime < until && (best.getDisplayedNumber() == nil || best.isBefore(other.sample)) {
			best = other
		}
	}
	return best
}

// findLastSampleFromDevice returns the device d's newest sample of measure that lies within a link
// to the patient p, and whether there is one.
func (p *patientState) findLastSampleFromDevice(d *deviceState, measure string) (deviceSample, bool) {
	if x := d.findSeries(measure); x != nil {
		for _, s := range slices.Backward(x.samples) {
			if p.wasLinkedToDeviceAt(d.id, s.attributionTime) {
				return deviceSample{sample: s, measure: measure, device: d}, true
			}
		}
	}
	return deviceSample{}, false
}

func (p *patientState) wasLinkedToDeviceAt(device string, at vitals.Time) bool {
	return hasLinkAt(p.links, device, at)
}

func hasLinkAt(links []*deviceLink, device string, at vitals.Time) bool {
	return slices.ContainsFunc(links, func(l *deviceLink) bool { return l.device.id == device && l.span.Contains(at) })
}

// isLinkedToDevice reports whether device is currently linked to p.
func (p *patientState) isLinkedToDevice(device string) bool {
	return slices.ContainsFunc(p.links, func(l *deviceLink) bool { return l.isActiveNow && l.device.id == device })
}
