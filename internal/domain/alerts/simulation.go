package alerts

import (
	"math"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// simulatedTimerInterval is how often a Simulation runs the alert timers, as the monitor does.
const simulatedTimerInterval = vitals.Time(time.Second / time.Millisecond)

// A SimulationConfig describes the stay that a Simulation evaluates.
type SimulationConfig struct {
	Policies    PolicyTimeline
	DeviceLinks []vitals.DevicePeriod
	// RecordedAlerts are the alerts that the stay really had. They say when staff answered.
	RecordedAlerts []Alert
	// GetReportingInterval returns how often a device reports a measure, or 0 for a spot check.
	GetReportingInterval func(deviceID, measure string) time.Duration
}

// A SimulatedAlert is a Breach or LateBreach that a Simulation raised, at its worst value.
type SimulatedAlert struct {
	Alert
	LastBreachAt vitals.Time // when its last breaching value was measured
}

// A Simulation passes one stay's past readings to a StayAlertState, on a clock that follows their
// arrival times, and collects the alerts that the limits raise.
type Simulation struct {
	config           SimulationConfig
	state            StayAlertState
	policy           Policy
	policyValidUntil vitals.Time
	now              vitals.Time
	hasPendingTimer  bool // false while the only active episodes are technical alerts that are not recovering

	measures  []*simulatedMeasure
	responder simulatedResponder
	alerts    []SimulatedAlert
}

type simulatedMeasure struct {
	name          string
	latestSamples []simulatedSample // one for each device

	// Every number from minInRange to maxInRange is known to be in range. Such a number changes no
	// alert unless hasActiveEpisode is true, which lets a Simulation skip most values.
	minInRange, maxInRange float64
	hasActiveEpisode       bool
}

type simulatedSample struct {
	deviceID               string
	reportingInterval      time.Duration
	measuredAt, receivedAt vitals.Time
	number                 float64
	isNull, isDoubtful     bool
}

// NewSimulation returns a Simulation of a stay that has no alert yet.
func NewSimulation(config SimulationConfig) *Simulation {
	return &Simulation{config: config, responder: newSimulatedResponder(config.RecordedAlerts)}
}

// ObserveReading evaluates r at its arrival time. Calls must be in order of r.ReceivedAt. clockLag
// is how slow the device's clock is, or 0.
func (s *Simulation) ObserveReading(r *vitals.Reading, clockLag time.Duration) {
	s.advanceClock(r.ReceivedAt)
	if r.IsFromAdditionalSensor() {
		return
	}
	measuredAt := min(r.Time.Add(clockLag), r.ReceivedAt)
	r = s.selectEffectiveValues(r, measuredAt)
	for i := range r.Values {
		v := &r.Values[i]
		m := s.getOrCreateMeasure(v.Measure, i)
		own := s.getOrCreateSample(m, r.Device)
		if measuredAt >= own.measuredAt {
			own.measuredAt = measuredAt
			own.receivedAt = r.ReceivedAt
			own.number = v.Number
			own.isNull = v.IsNull
			own.isDoubtful = v.IsDoubtful
			if !m.hasActiveEpisode && v.IsUsable() && m.minInRange <= v.Number && v.Number <= m.maxInRange && measuredAt >= s.policy.lastBirthdayAt {
				continue
			}
		}
		s.observeValue(m, own, Observation{
			Value: *v, DeviceID: r.Device, MeasuredAt: measuredAt, ReceivedAt: r.ReceivedAt, ReportingInterval: own.reportingInterval,
			IsTimeUncertain: clockLag != 0, HasOtherSensors: r.HasCandidatesFor(v.Measure),
		}.WithComparator(r))
	}
}

// FinishSimulation runs the timers up to endTime, and returns every alert that was raised.
func (s *Simulation) FinishSimulation(endTime vitals.Time) []SimulatedAlert {
	s.advanceClock(endTime - 1)
	s.state.endMatchingAlerts(EndReasonDischarged, s.now, (*Episode).isOpen)
	s.collectChanges()
	return s.alerts
}

func (s *Simulation) selectEffectiveValues(r *vitals.Reading, measuredAt vitals.Time) *vitals.Reading {
	if HasZeroOximetry(r.Values) {
		var nearbyRate *vitals.Value
		if m := s.getOrCreateMeasure(vitals.HeartRate, 0); len(m.latestSamples) > 0 {
			if rate := m.findLatestSample(); rate.reportingInterval != 0 && rate.measuredAt.Sub(measuredAt).Abs() <= MaxOnTimeArrivalDelay {
				nearbyRate = new(rate.toObservation(m.name).Value)
			}
		}
		r = new(*r)
		r.Values = s.policy.GetLimitsAt(measuredAt).NullOximetryIfProbeOff(r.Values, nearbyRate)
	}
	if r.HasCandidateValues() {
		return new(s.policy.GetLimitsAt(measuredAt).SelectWorstSensorValues(*r))
	}
	return r
}

// observeValue applies the rules to o, a value of m. own is the latest sample from o's device.
func (s *Simulation) observeValue(m *simulatedMeasure, own *simulatedSample, o Observation) {
	latestSample := m.findLatestSample()
	if own.measuredAt == latestSample.measuredAt {
		latestSample = own
	}
	latest := LatestValue{MeasuredAt: latestSample.measuredAt}
	if latestSample != own {
		latest.IsFromOtherDevice = true
		latest.IsUsable = !latestSample.isNull && !latestSample.isDoubtful
		latest.IsObservingDeviceLinked = s.isDeviceLinked(o.DeviceID)
		latest.ObservingDeviceMeasuredAt = own.measuredAt
	}
	o = o.WithPrecedence(latest, s.now)
	s.state.Observe(o, s.policy.GetLimitsAt(o.MeasuredAt), s.now)
	if o.HasNewerValue && s.now < GetStaleTime(latestSample.measuredAt, latestSample.reportingInterval) && s.isDeviceLinked(latestSample.deviceID) {
		s.state.Observe(latestSample.toObservation(m.name), s.policy.EffectiveLimits, s.now)
	}
	if !m.hasActiveEpisode && o.IsUsable() && s.policy.EffectiveLimits.classifyValue(m.name, o.Number).Priority == "" {
		m.minInRange = min(m.minInRange, o.Number)
		m.maxInRange = max(m.maxInRange, o.Number)
	}
	s.collectChanges()
}

// advanceClock runs the timers and the staff's answers that are due by now.
func (s *Simulation) advanceClock(now vitals.Time) {
	if s.hasPendingTimer {
		for tick := s.now - s.now%simulatedTimerInterval + simulatedTimerInterval; s.hasPendingTimer && tick <= now; tick += simulatedTimerInterval {
			s.now = tick
			s.responder.acknowledgeDueAlerts(&s.state, tick)
			s.state.EndAlertsOfUnlinkedDevices(s.isDeviceLinked, tick)
			s.state.RunTimers(tick, nil)
			s.state.RunReminders(s.policy.ReminderDelays, tick)
			s.collectChanges()
		}
		if s.now < now {
			s.responder.acknowledgeDueAlerts(&s.state, now)
			s.collectChanges()
		}
	}
	s.now = max(s.now, now)
	if s.now >= s.policyValidUntil {
		s.policy, s.policyValidUntil = s.config.Policies(s.now)
		for _, m := range s.measures {
			m.clearInRangeInterval()
		}
	}
}

// collectChanges records the alerts that have ended, and updates which measures have an active
// episode.
func (s *Simulation) collectChanges() {
	revisions, _ := s.state.DrainRevisions()
	for i := range revisions {
		if a := &revisions[i]; a.EndedAt != 0 && a.isBreach() {
			s.alerts = append(s.alerts, SimulatedAlert{Alert: *a, LastBreachAt: s.state.findEpisodeByID(a.ID).LastObservation.MeasuredAt})
		}
	}
	if len(revisions) > 0 {
		s.state.PruneEndedEpisodes(s.now)
	}
	s.hasPendingTimer = false
	for _, m := range s.measures {
		m.hasActiveEpisode = false
	}
	for _, e := range s.state.Episodes {
		if e.EndedAt != 0 {
			continue
		}
		s.hasPendingTimer = s.hasPendingTimer || e.isBreach() || e.RecoveryDeadline != 0
		otherRate := GetOtherCardiacRateMeasure(e.Measure)
		for _, m := range s.measures {
			m.hasActiveEpisode = m.hasActiveEpisode || m.name == e.Measure || m.name == otherRate || e.IncludesPulseProbeOff && m.name == vitals.Pulse
		}
	}
}

func (s *Simulation) isDeviceLinked(deviceID string) bool {
	return slices.ContainsFunc(s.config.DeviceLinks, func(l vitals.DevicePeriod) bool { return l.Device == deviceID && l.Span().Contains(s.now) })
}

// getOrCreateMeasure returns the state of the measure name. It first tries s.measures[likelyIndex],
// because consecutive readings usually list the same measures.
func (s *Simulation) getOrCreateMeasure(name string, likelyIndex int) *simulatedMeasure {
	if likelyIndex < len(s.measures) && s.measures[likelyIndex].name == name {
		return s.measures[likelyIndex]
	}
	for _, m := range s.measures {
		if m.name == name {
			return m
		}
	}
	m := &simulatedMeasure{name: name}
	m.clearInRangeInterval()
	s.measures = append(s.measures, m)
	return m
}

func (s *Simulation) getOrCreateSample(m *simulatedMeasure, deviceID string) *simulatedSample {
	for i := range m.latestSamples {
		if m.latestSamples[i].deviceID == deviceID {
			return &m.latestSamples[i]
		}
	}
	m.latestSamples = append(m.latestSamples, simulatedSample{deviceID: deviceID, reportingInterval: s.config.GetReportingInterval(deviceID, m.name)})
	return &m.latestSamples[len(m.latestSamples)-1]
}

func (m *simulatedMeasure) clearInRangeInterval() {
	m.minInRange = math.Inf(1)
	m.maxInRange = math.Inf(-1)
}

// findLatestSample returns the newest of m.latestSamples, which must not be empty.
func (m *simulatedMeasure) findLatestSample() *simulatedSample {
	latest := &m.latestSamples[0]
	for i := range m.latestSamples {
		if m.latestSamples[i].measuredAt > latest.measuredAt {
			latest = &m.latestSamples[i]
		}
	}
	return latest
}

func (n *simulatedSample) toObservation(measure string) Observation {
	return Observation{
		Value:    vitals.Value{Measure: measure, Number: n.number, IsNull: n.isNull, IsDoubtful: n.isDoubtful},
		DeviceID: n.deviceID, MeasuredAt: n.measuredAt, ReceivedAt: n.receivedAt, ReportingInterval: n.reportingInterval,
	}
}
