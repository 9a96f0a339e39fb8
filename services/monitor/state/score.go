package state

import (
	"reflect"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

// recalculateScore brings the score on p's tile up to date, and reports whether it changed.
func (state *State) recalculateScore(p *patientState, now vitals.Time) bool {
	before := p.score
	p.score = new(scores.Calculate(state.collectScoreInputs(p), now))
	return !reflect.DeepEqual(before, p.score)
}

func (p *patientState) buildScoreUpdate() monitorapi.ScoreUpdate {
	return monitorapi.ScoreUpdate{PatientID: p.identity.ID, Score: *p.score, NEWS2: *p.scoreSelection.ConvertToNEWS2(p.score)}
}

func (p *patientState) fillTileScoreAndLimits(t *monitorapi.Tile) {
	t.Score = p.score
	t.NEWS2 = p.scoreSelection.ConvertToNEWS2(p.score)
	t.LimitBasis = p.alertPolicy.Basis
}

func (state *State) collectScoreInputs(p *patientState) scores.Patient {
	inputs := make([]scores.Input, 0, len(p.observationChart.EntriesByParameter)+len(p.lastUsableSamples))
	inputs = p.observationChart.AppendScoreInputs(inputs)
	for i := range p.lastUsableSamples {
		if measure := state.getScoredMeasure(p.lastUsableSamples[i].measure); p.scoreSelection.ScoresMeasure(measure) {
			inputs = append(inputs, state.toScoreInput(p, &p.lastUsableSamples[i], measure))
		}
	}
	return scores.Patient{Selection: p.scoreSelection, UsesSpO2Scale2: p.alertPolicy.UsesSpO2Scale2, Inputs: inputs}
}

// getScoredMeasure returns the measure as which the values of channel are scored. It returns "" for
// a further source of a parameter, such as an arterial pressure, that the site has redefined in
// another unit.
func (state *State) getScoredMeasure(channel string) string {
	d := state.AlertSettings.GetCatalog().Find(channel)
	if d == nil {
		return ""
	}
	name := d.Base.Name
	if d.IsSiteDefined && string(scores.GetMeasureParameter(name)) != name && d.Unit != vitals.BuiltinCatalog.FindOrDefault(name).Unit {
		return ""
	}
	return name
}

// getScoreParameter returns the score parameter of which channel is a source, or "".
func (state *State) getScoreParameter(channel string) scores.Parameter {
	return scores.GetMeasureParameter(state.getScoredMeasure(channel))
}

func (state *State) toScoreInput(p *patientState, s *lastUsableSample, scoredMeasure string) scores.Input {
	o := state.buildSampleObservation(&s.deviceSample)
	in := scores.NewMeasureInput(scoredMeasure, s.numericValue)
	in.MeasuredAt = s.attributionTime
	in.StaleAt = alerts.GetStaleTime(o.MeasuredAt, o.ReportingInterval)
	in.Device = o.DeviceID
	// An amount of oxygen that is entered as a measure counts as a device's, so that it does not
	// replace the round's fuller oxygen finding.
	if observations.IsManualDevice(o.DeviceID) && in.Parameter != scores.ParameterOxygen {
		return in
	}
	in.Measure = s.measure
	in.IsHiddenOnTile = !p.isSampleOnTile(s.deviceSample)
	if s.hasLaterUnusableSample() {
		in.StaleAt = min(in.StaleAt, s.firstUnusableSample.attributionTime)
	}
	if o.IsContinuous() {
		in.ReplaceableFromTime = in.StaleAt
		if l := s.device.findLinkAt(s.attributionTime); l != nil {
			in.ReplaceableFromTime = min(in.ReplaceableFromTime, l.span.To)
		}
	}
	return in
}

// evaluateScoreAlert raises or ends the score alert of the patient p, whether or not the ward is
// watched. RunTimers calls it, so that processing a reading does not pay for the evaluation.
func (state *State) evaluateScoreAlert(p *patientState, now vitals.Time) {
	if !p.isScoreDirty && !p.alertState.HasRunningScoreTimer() {
		return
	}
	p.isScoreDirty = false
	state.markPatientChanged(p)
	if p.alertPolicy.AreScoreAlertsDisabled {
		p.alertState.EndScoreAlert(now)
		return
	}
	p.alertState.ObserveScore(state.collectScoreInputs(p), now)
}
