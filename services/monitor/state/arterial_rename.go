package state

import (
	"slices"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A deviceValueKey identifies one value that a device reported.
type deviceValueKey struct {
	deviceID        string
	attributionTime vitals.Time
	value           vitals.Value
}

// renameJournalledArterialValues corrects the samples and alerts of p that release 1.0 saved in the
// journal, where an arterial pressure has the cuff's name. Only readings, which are from the history,
// show which those are. It deletes such samples, so the caller must then restore readings.
func (state *State) renameJournalledArterialValues(p *patientState, readings []vitals.Reading, now vitals.Time) {
	arterialValues := collectArterialValuesByCuffName(readings)
	if len(arterialValues) == 0 {
		return
	}
	isArterial := func(o alerts.Observation) bool {
		return arterialValues[deviceValueKey{o.DeviceID, o.MeasuredAt, o.Value}]
	}
	getNewestObservation := func(deviceID, measure string) alerts.Observation {
		if n, hasSample := p.findLastSampleFromDevice(state.getOrCreateDevice(deviceID), measure); hasSample {
			return state.buildSampleObservation(&n)
		}
		return alerts.Observation{}
	}
	p.alertState.RenameArterialAlerts(isArterial, getNewestObservation, now)

	isArterialSample := func(n deviceSample) bool { return isArterial(state.buildSampleObservation(&n)) }
	for _, l := range p.links {
		for _, measure := range vitals.CuffPanel.Measures {
			l.device.removeSamples(measure, isArterialSample)
		}
	}
	p.latestSamples = slices.DeleteFunc(p.latestSamples, isArterialSample)
	p.deleteLastUsableSamples(isArterialSample)
	state.recomputeLatestSamples(p)
}

// collectArterialValuesByCuffName returns the pressures of the readings that are marked as arterial,
// each under the name of its cuff pressure. It omits a value that the cuff also gave at that time.
func collectArterialValuesByCuffName(readings []vitals.Reading) map[deviceValueKey]bool {
	values := map[deviceValueKey]bool{}
	for _, r := range readings {
		if !vitals.IsMarkedArterial(r.Extra) {
			continue
		}
		for _, v := range r.Values {
			if index := slices.Index(vitals.ArterialPanel.Measures[:], v.Measure); index >= 0 {
				v.Measure = vitals.CuffPanel.Measures[index]
				values[deviceValueKey{r.Device, r.AttributionTime(), v}] = true
			}
		}
	}
	for _, r := range readings {
		for _, v := range r.Values {
			delete(values, deviceValueKey{r.Device, r.AttributionTime(), v})
		}
	}
	return values
}
