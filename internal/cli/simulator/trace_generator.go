package simulator

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// traceStepRate is the number of simulation steps in a second, and the highest sampling rate.
	traceStepRate = 250
	// defaultEndTidalCO2 is used, in mmHg, for a patient who reports none.
	defaultEndTidalCO2 = 36
	// arrestPressure is the pressure in mmHg toward which an artery drains with no heartbeat.
	arrestPressure = 15
)

// A traceDefinition describes one simulated signal.
type traceDefinition struct {
	name           string
	unit           string
	scale          float64
	stepsPerSample int
	// computeValue returns the signal's value at the generator's current step, or NaN for no sample.
	computeValue func(*traceGenerator) float64
}

var (
	basicTraces = []traceDefinition{
		{"ecg_ii", "mV", 0.005, 1, func(g *traceGenerator) float64 { return g.computeECG(ecgShape{0.14, -0.08, 1.1, -0.22, 0.28}) }},
		{"pleth", "", 0.001, 2, (*traceGenerator).computePleth},
		{"resp", "Ohm", 0.002, 5, func(g *traceGenerator) float64 { return g.computeLungVolume() + 0.004*g.random.NormFloat64() }},
	}
	intensiveCareTraces = append([]traceDefinition{
		{"ecg_v", "mV", 0.005, 1, func(g *traceGenerator) float64 { return g.computeECG(ecgShape{0.06, 0, 0.35, -0.9, 0.22}) }},
		{"abp", "mmHg", 0.125, 2, (*traceGenerator).computeArterialPressure},
		{"co2", "mmHg", 0.1, 5, (*traceGenerator).computeCO2},
	}, basicTraces...)
)

// A cycleTimer tracks a periodic event, such as a heartbeat, whose rate changes between events.
type cycleTimer struct {
	elapsedSeconds float64 // since the latest event
	periodSeconds  float64 // fixed at the latest event
}

// advanceStep moves c one step on. No event starts while ratePerMinute is 0.
func (c *cycleTimer) advanceStep(ratePerMinute float64) {
	c.elapsedSeconds += 1.0 / traceStepRate
	if overrun := c.elapsedSeconds - c.periodSeconds; overrun >= 0 && ratePerMinute > 0 {
		c.elapsedSeconds = math.Mod(overrun, 1.0/traceStepRate)
		c.periodSeconds = 60 / ratePerMinute
	}
}

// getPhase returns the fraction of the period that has passed. It exceeds 1 once the events stop.
func (c *cycleTimer) getPhase() float64 { return c.elapsedSeconds / c.periodSeconds }

// A traceGenerator produces continuous traces that follow a patient's numbers.
type traceGenerator struct {
	traces            []traceDefinition
	random            *rand.Rand
	values            map[string]float64
	isVentricular     bool // the rhythm is ventricular tachycardia
	heartbeat, breath cycleTimer
	diastolicPressure float64 // mmHg; it follows values gradually
}

func newTraceGenerator(traces []traceDefinition, seed uint64) *traceGenerator {
	random := rand.New(rand.NewPCG(seed, 0))
	return &traceGenerator{traces: traces, random: random, heartbeat: cycleTimer{random.Float64(), 1}, breath: cycleTimer{4 * random.Float64(), 4}}
}

// generateSecond returns the next second of each trace, which begins at start and shows values.
func (g *traceGenerator) generateSecond(start time.Time, values map[string]float64, isVentricular bool) []device.Waveform {
	g.isVentricular = isVentricular
	g.values = values
	waveforms := make([]device.Waveform, len(g.traces))
	for i, trace := range g.traces {
		waveforms[i] = device.Waveform{Name: trace.name, Time: start, Rate: float64(traceStepRate / trace.stepsPerSample), Unit: trace.unit, Scale: trace.scale}
	}
	for step := range traceStepRate {
		g.heartbeat.advanceStep(values[vitals.HeartRate])
		g.breath.advanceStep(values[vitals.RespiratoryRate])
		for i, trace := range g.traces {
			if step%trace.stepsPerSample != 0 {
				continue
			}
			sample := device.NoSample
			if value := trace.computeValue(g); !math.IsNaN(value) {
				sample = int32(math.Round(value / trace.scale))
			}
			waveforms[i].Samples = append(waveforms[i].Samples, sample)
		}
	}
	return waveforms
}

func computeGaussian(x, center, width float64) float64 {
	return math.Exp(-(x - center) * (x - center) / (2 * width * width))
}

// An ecgShape holds the height of each wave of a heartbeat in one lead, in mV.
type ecgShape struct{ p, q, r, s, t float64 }

func (g *traceGenerator) computeECG(shape ecgShape) float64 {
	if math.IsNaN(g.values[vitals.HeartRate]) {
		return math.NaN() // a lead is off
	}
	if g.isVentricular { // wide complexes with no P wave, and a T wave of the opposite sign
		phase := g.heartbeat.getPhase()
		return (shape.r+shape.s)*(1.4*computeGaussian(phase, 0.3, 0.1)-0.75*computeGaussian(phase, 0.68, 0.12)) + 0.005*g.random.NormFloat64()
	}
	seconds := g.heartbeat.elapsedSeconds
	timeScale := min(1, g.heartbeat.periodSeconds/0.72) // the PR and QT intervals shorten at high rates
	peakSeconds := 0.22 * timeScale
	return shape.p*computeGaussian(seconds, 0.07*timeScale, 0.02*timeScale) +
		shape.q*computeGaussian(seconds, peakSeconds-0.025, 0.008) +
		shape.r*computeGaussian(seconds, peakSeconds, 0.01) +
		shape.s*computeGaussian(seconds, peakSeconds+0.027, 0.01) +
		shape.t*computeGaussian(seconds, 0.48*timeScale, 0.045*timeScale) +
		0.04*g.computeLungVolume() + 0.005*g.random.NormFloat64()
}

// computePulse returns a pulse wave from 0 to 1, with a dicrotic notch. It starts delaySeconds after
// the heartbeat does at an ordinary rate.
func (g *traceGenerator) computePulse(delaySeconds float64) float64 {
	const peakPhase = 0.15
	phase := g.heartbeat.getPhase() - delaySeconds/max(0.72, g.heartbeat.periodSeconds)
	if phase < 0 {
		phase++ // the end of the previous pulse
	}
	if phase < peakPhase {
		return (1 - math.Cos(math.Pi*phase/peakPhase)) / 2
	}
	decay := max(0, 1-phase) / (1 - peakPhase)
	return 0.55*computeGaussian(phase, peakPhase, 0.11) + 0.45*decay + 0.09*computeGaussian(phase, 0.5, 0.06)
}

func (g *traceGenerator) computePleth() float64 {
	if math.IsNaN(g.values[vitals.SpO2]) {
		return math.NaN() // the probe is off
	}
	return 0.2 + (0.6-0.05*g.computeLungVolume())*g.computePulse(0.42)
}

func (g *traceGenerator) computeArterialPressure() float64 {
	systolic := cmp.Or(g.values[vitals.ArterialSystolic], g.values[vitals.Systolic])
	diastolic := cmp.Or(g.values[vitals.ArterialDiastolic], g.values[vitals.Diastolic])
	target := diastolic
	if g.heartbeat.getPhase() > 1.5 {
		target = arrestPressure
	}
	g.diastolicPressure = cmp.Or(g.diastolicPressure, target)
	g.diastolicPressure += (target - g.diastolicPressure) / 100
	return g.diastolicPressure + (systolic-diastolic)*g.computePulse(0.32)
}

// inspirationFraction is the part of each breath spent breathing in.
const inspirationFraction = 0.35

// computeLungVolume returns 0 at the end of expiration and 1 at the end of inspiration.
func (g *traceGenerator) computeLungVolume() float64 {
	phase := min(1, g.breath.getPhase())
	if phase < inspirationFraction {
		return (1 - math.Cos(math.Pi*phase/inspirationFraction)) / 2
	}
	return (1 + math.Cos(math.Pi*(phase-inspirationFraction)/(1-inspirationFraction))) / 2
}

// computeCO2 returns a capnogram: zero in inspiration, then a steep rise to a sloping plateau.
func (g *traceGenerator) computeCO2() float64 {
	expiration := (g.breath.getPhase() - inspirationFraction) / (1 - inspirationFraction)
	if expiration < 0 || expiration > 1 {
		return 0
	}
	plateau := cmp.Or(g.values[vitals.EtCO2], defaultEndTidalCO2) * min(1, 0.88+0.13*expiration)
	return plateau * (1 - math.Exp(-expiration*expiration*150)) * min(1, (1-expiration)*16)
}
