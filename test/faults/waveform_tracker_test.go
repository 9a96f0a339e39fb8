package faults

import (
	"maps"
	"sync"
	"time"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/cli/provision"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/testenv"
)

// Each simulated device has a sample at every multiple of sampleInterval, and sends samplesPerMessage
// of them with each reading.
const (
	sampleInterval    = 4 * time.Millisecond
	samplesPerMessage = 20
)

// waveformGenerator produces the waveforms of one simulated device. No two overlap.
type waveformGenerator struct{ nextStart time.Time }

func (g *waveformGenerator) generateWaveform() device.Waveform {
	w := device.Waveform{Name: "ecg_ii", Time: time.Now().Truncate(sampleInterval), Rate: float64(time.Second / sampleInterval)}
	if w.Time.Before(g.nextStart) {
		w.Time = g.nextStart
	}
	g.nextStart = w.Time.Add(samplesPerMessage * sampleInterval)
	for i := range int64(samplesPerMessage) {
		w.Samples = append(w.Samples, int32((w.Time.UnixMilli()+i*i)%4001))
	}
	return w
}

// ackedSampleTracker records every sample that a hub has acknowledged, keyed by its device and time.
type ackedSampleTracker struct {
	mu                        sync.Mutex
	samplesAwaitingStoreCheck map[readingKey]int32
}

func (l *ackedSampleTracker) recordAcks(deviceID string, waveforms []device.Waveform) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.samplesAwaitingStoreCheck == nil {
		l.samplesAwaitingStoreCheck = map[readingKey]int32{}
	}
	for _, w := range waveforms {
		for i, sample := range w.Samples {
			l.samplesAwaitingStoreCheck[readingKey{deviceID, vitals.FromTime(w.Time.Add(time.Duration(i) * sampleInterval))}] = sample
		}
	}
}

// verifyAckedSamplesStored fails the test unless each sample acknowledged so far is in the history of
// its device's patient exactly once. It waits up to testenv.WaitTimeout for missing samples, and returns
// how many it checked.
func (l *ackedSampleTracker) verifyAckedSamplesStored(s *multiProcessSite, beds []provision.ProvisionedBed) (sampleCount int) {
	s.T.Helper()
	s.waitUntil("a sample to be acknowledged", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.samplesAwaitingStoreCheck) > 0
	})
	l.mu.Lock()
	acked := l.samplesAwaitingStoreCheck
	l.samplesAwaitingStoreCheck = nil
	l.mu.Unlock()
	since := vitals.Now()
	for key := range acked {
		since = min(since, key.measuredAt)
	}
	for deadline := time.Now().Add(testenv.WaitTimeout); ; sleepUnlessTestEnds(s.T, 200*time.Millisecond) {
		isLastPass := time.Now().After(deadline)
		stored, err := readStoredSamples(s, beds, since)
		wrong := maps.Clone(acked)
		maps.DeleteFunc(wrong, func(key readingKey, sample int32) bool { return len(stored[key]) == 1 && stored[key][0] == sample })
		if err == nil && len(wrong) == 0 {
			return len(acked)
		}
		if isLastPass {
			s.RequireNoError(err)
			s.T.Errorf("of %d acknowledged samples, %d were lost, doubled or changed", len(acked), len(wrong))
			return len(acked)
		}
	}
}

// readStoredSamples returns each patient's samples from since, keyed by the device of that patient's bed.
func readStoredSamples(s *multiProcessSite, beds []provision.ProvisionedBed, since vitals.Time) (map[readingKey][]int32, error) {
	stored := map[readingKey][]int32{}
	for _, bed := range beds {
		runs, err := apiclient.ListAllItems[waveform.Run](s.T.Context(), s.Client, apiclient.FormatPath("/patients/%s/waveforms?from=%s", bed.PatientID, since.String()))
		if err != nil {
			return nil, err
		}
		for _, run := range runs {
			for i, sample := range run.Samples {
				key := readingKey{bed.DeviceCredentials.ID, run.GetSampleTime(i).ToMillis()}
				stored[key] = append(stored[key], sample)
			}
		}
	}
	return stored, nil
}
