package state

import (
	"slices"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
)

// A lastUsableSample is the newest sample, neither null nor doubtful, of one measure that one
// device reported for a patient. It is kept after the device's series drops it and across a
// takeover, so that an older value from another device never replaces a lost value.
type lastUsableSample struct {
	deviceSample
	firstUnusableSample sample // the first null or doubtful sample after the usable one; zero if there is none
}

func (s *lastUsableSample) hasLaterUnusableSample() bool {
	return s.firstUnusableSample.attributionTime != 0
}

func (s *lastUsableSample) getFirstUnusableSample() deviceSample {
	return deviceSample{sample: s.firstUnusableSample, measure: s.measure, device: s.device}
}

// findLastUsableSample returns p's last usable sample of measure from the device d, or nil.
func (p *patientState) findLastUsableSample(d *deviceState, measure string) *lastUsableSample {
	for i := range p.lastUsableSamples {
		if s := &p.lastUsableSamples[i]; s.device == d && s.measure == measure {
			return s
		}
	}
	return nil
}

// updateLastUsableSample updates p's lastUsableSample for the device and measure of n, a sample
// that may arrive out of order. n replaces a sample with the same timestamp unless isDuplicate.
func (p *patientState) updateLastUsableSample(n deviceSample, isDuplicate bool) {
	s := p.findLastUsableSample(n.device, n.measure)
	if s != nil && (n.isBefore(s.sample) || isDuplicate && !s.isBefore(n.sample)) {
		return
	}
	usable := !n.isNull && !n.isDoubtful
	switch {
	case usable && s == nil:
		p.lastUsableSamples = append(p.lastUsableSamples, lastUsableSample{deviceSample: n})
		s = &p.lastUsableSamples[len(p.lastUsableSamples)-1]
	case usable:
		s.sample = n.sample
	case s != nil && (!s.hasLaterUnusableSample() || n.isBefore(s.firstUnusableSample)):
		s.firstUnusableSample = n.sample
	default:
		return
	}
	if usable && !n.isBefore(s.firstUnusableSample) {
		s.firstUnusableSample = p.findUnusableSampleAfter(n)
	}
	s.isInJournal = false
	p.isScoreDirty = true
}

// findUnusableSampleAfter returns the first null or doubtful sample of the patient p that follows n
// in the device's series, or the zero sample. Such a sample exists only if n arrived out of order.
func (p *patientState) findUnusableSampleAfter(n deviceSample) (unusable sample) {
	x := n.device.findSeries(n.measure)
	if x == nil {
		return unusable
	}
	for _, s := range slices.Backward(x.samples) {
		if !n.isBefore(s) {
			break
		}
		if (s.isNull || s.isDoubtful) && p.wasLinkedToDeviceAt(n.device.id, s.attributionTime) {
			unusable = s
		}
	}
	return unusable
}

// deleteLastUsableSamples deletes each of p.lastUsableSamples for which match is true, and reports
// whether it deleted any. It also clears each firstUnusableSample for which match is true.
func (p *patientState) deleteLastUsableSamples(match func(deviceSample) bool) bool {
	count := len(p.lastUsableSamples)
	p.lastUsableSamples = slices.DeleteFunc(p.lastUsableSamples, func(s lastUsableSample) bool { return match(s.deviceSample) })
	for i := range p.lastUsableSamples {
		if s := &p.lastUsableSamples[i]; s.hasLaterUnusableSample() && match(s.getFirstUnusableSample()) {
			s.firstUnusableSample = sample{}
		}
	}
	p.isScoreDirty = true
	return len(p.lastUsableSamples) < count
}

// isSampleOnTile reports whether n is the sample that p's tile shows for its measure.
func (p *patientState) isSampleOnTile(n deviceSample) bool {
	displayed := p.findLatestSample(n.measure)
	return displayed != nil && displayed.device == n.device && displayed.sample == n.sample
}

// addLastUsableSamplesToCheckpoint adds the unsaved p.lastUsableSamples to the journal message e,
// or all of them if isFull. It omits the samples that are also in p.latestSamples, which are saved
// separately.
func (p *patientState) addLastUsableSamplesToCheckpoint(e *envelope.Envelope, isFull bool) {
	for i := range p.lastUsableSamples {
		s := &p.lastUsableSamples[i]
		if s.isInJournal && !isFull {
			continue
		}
		s.isInJournal = true
		if !p.isSampleOnTile(s.deviceSample) {
			e.Readings = append(e.Readings, s.toReading())
		}
		if s.hasLaterUnusableSample() {
			e.Readings = append(e.Readings, s.getFirstUnusableSample().toReading())
		}
	}
}

// hasUnsavedValues reports whether any of p.latestSamples or p.lastUsableSamples is not yet in the
// journal.
func (p *patientState) hasUnsavedValues() bool {
	return slices.ContainsFunc(p.latestSamples, func(n deviceSample) bool { return !n.isInJournal }) ||
		slices.ContainsFunc(p.lastUsableSamples, func(s lastUsableSample) bool { return !s.isInJournal })
}
