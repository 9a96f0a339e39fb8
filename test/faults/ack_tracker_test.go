package faults

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/cli/provision"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
)

// readingKey identifies one reading. No test device takes two readings in one millisecond.
type readingKey struct {
	deviceID   string
	measuredAt vitals.Time
}

// ackedReadingTracker records every reading that a hub has acknowledged, so that a test can check
// that each one is stored exactly once.
type ackedReadingTracker struct {
	mu                             sync.Mutex
	ackedValuesAwaitingStoreCheck  map[readingKey]map[string]float64
	latestAckedReadingTimeByDevice map[string]time.Time   // time of the latest acknowledged reading, keyed by device
	ackedAlarmsAwaitingStoreCheck  map[alarmKey]time.Time // the time of a reading that listed each alarm
	readingDeliveryStats

	sendsWaveforms bool // set before any device is simulated
	ackedSamples   ackedSampleTracker
}

func newAckedReadingTracker() *ackedReadingTracker {
	return &ackedReadingTracker{ackedValuesAwaitingStoreCheck: map[readingKey]map[string]float64{}, latestAckedReadingTimeByDevice: map[string]time.Time{}, ackedAlarmsAwaitingStoreCheck: map[alarmKey]time.Time{}}
}

func (l *ackedReadingTracker) recordAcks(readings []device.Reading) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range readings {
		l.ackedValuesAwaitingStoreCheck[readingKey{r.Device, vitals.Time(r.Time.UnixMilli())}] = r.Values
		for _, alarm := range r.Alarms {
			l.ackedAlarmsAwaitingStoreCheck[alarmKey{r.Device, alarm.Code}] = r.Time
		}
		l.maxAckLatency = max(l.maxAckLatency, time.Since(r.Time))
		if r.Time.After(l.latestAckedReadingTimeByDevice[r.Device]) {
			l.latestAckedReadingTimeByDevice[r.Device] = r.Time
		}
	}
}

// countUnverifiedReadingsSince counts the acknowledged readings of measure, taken after t, that
// have not yet been compared with the stored history.
func (l *ackedReadingTracker) countUnverifiedReadingsSince(t time.Time, measure string) (readings int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for e, values := range l.ackedValuesAwaitingStoreCheck {
		if _, ok := values[measure]; ok && int64(e.measuredAt) > t.UnixMilli() {
			readings++
		}
	}
	return readings
}

// countAckedDevicesSince counts the devices with an acknowledged reading taken after t.
func (l *ackedReadingTracker) countAckedDevicesSince(t time.Time) (devices int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, newest := range l.latestAckedReadingTimeByDevice {
		if newest.After(t) {
			devices++
		}
	}
	return devices
}

// readingDeliveryStats is the result of comparing the acknowledged readings with the stored history.
type readingDeliveryStats struct {
	ackedCount, lostCount, duplicateCount int
	ackedSampleCount                      int
	ackedAlarmCount                       int
	maxAckLatency                         time.Duration // measured from a reading's time to its acknowledgement
}

// verifyAckedReadingsStored compares the readings acknowledged so far with each patient's history, and fails
// the test if they differ. It waits up to testenv.WaitTimeout for missing readings. Devices may
// keep sending meanwhile.
func (l *ackedReadingTracker) verifyAckedReadingsStored(s *multiProcessSite, beds []provision.ProvisionedBed) {
	s.T.Helper()
	l.mu.Lock()
	acked, since := l.ackedValuesAwaitingStoreCheck, time.Now()
	l.ackedValuesAwaitingStoreCheck = map[readingKey]map[string]float64{}
	l.mu.Unlock()
	for e := range acked {
		if at := time.UnixMilli(int64(e.measuredAt)); at.Before(since) {
			since = at
		}
	}

	var lostCount, duplicateCount int
	for deadline := time.Now().Add(testenv.WaitTimeout); ; sleepUnlessTestEnds(s.T, 200*time.Millisecond) {
		// A pass over thousands of beds can outlast the timeout, so the last pass starts after it.
		isLastPass := time.Now().After(deadline)
		history, err := readStoredReadings(s, beds, since)
		if err == nil {
			lostCount, duplicateCount = countLostAndDuplicated(acked, history)
		}
		if err == nil && lostCount == 0 || isLastPass {
			s.RequireNoError(err)
			break
		}
	}
	if lostCount > 0 || duplicateCount > 0 {
		s.T.Errorf("of %d acknowledged readings, %d were lost and %d doubled", len(acked), lostCount, duplicateCount)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ackedCount += len(acked)
	l.lostCount += lostCount
	l.duplicateCount += duplicateCount
}

// verifyAndResetStats checks that every acknowledged reading, alarm and sample is stored once, and returns and resets
// the statistics accumulated since its previous call.
func (l *ackedReadingTracker) verifyAndResetStats(s *multiProcessSite, beds []provision.ProvisionedBed) (result readingDeliveryStats) {
	s.T.Helper()
	l.verifyAckedReadingsStored(s, beds)
	alarmCount := l.verifyAckedAlarmsStored(s, beds)
	sampleCount := 0
	if l.sendsWaveforms {
		sampleCount = l.ackedSamples.verifyAckedSamplesStored(s, beds)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	result = l.readingDeliveryStats
	result.ackedAlarmCount = alarmCount
	result.ackedSampleCount = sampleCount
	l.readingDeliveryStats = (readingDeliveryStats{})
	if result.ackedCount == 0 {
		s.T.Error("nothing was acknowledged")
	}
	return result
}

// countLostAndDuplicated returns how many readings in acked are missing from history, and how many
// extra copies history holds. A reading whose stored values differ counts as lost.
func countLostAndDuplicated(acked map[readingKey]map[string]float64, history map[readingKey][]vitals.View) (lostCount, duplicateCount int) {
	for e, values := range acked {
		same := func(sent float64, stored *float64) bool { return stored != nil && *stored == sent }
		if copies := history[e]; len(copies) == 0 || !maps.EqualFunc(values, copies[0].ValuesByMeasure, same) {
			lostCount++
		}
	}
	for _, copies := range history {
		duplicateCount += len(copies) - 1
	}
	return lostCount, duplicateCount
}

// readStoredReadings returns each patient's readings, keyed by the device of that patient's bed, so that a
// reading stored for the wrong patient counts as lost.
func readStoredReadings(s *multiProcessSite, beds []provision.ProvisionedBed, since time.Time) (map[readingKey][]vitals.View, error) {
	var mu sync.Mutex
	var readers errgroup.Group
	readers.SetLimit(4)
	history := map[readingKey][]vitals.View{}
	for _, bed := range beds {
		readers.Go(func() error {
			path := apiclient.FormatPath("/patients/%s/readings?limit=10000&from=%s", bed.PatientID, since.UTC().Format(time.RFC3339))
			readings, err := apiclient.ListAllItems[vitals.View](s.T.Context(), s.Client, path)
			mu.Lock()
			defer mu.Unlock()
			for _, r := range readings {
				e := readingKey{bed.DeviceCredentials.ID, r.Time}
				history[e] = append(history[e], r)
			}
			return err
		})
	}
	return history, readers.Wait()
}

// simulateDevice simulates the device of bed: it sends a heart rate and its alarms at each interval until ctx ends, and
// then returns without waiting for outstanding acknowledgements.
func (l *ackedReadingTracker) simulateDevice(ctx context.Context, s *multiProcessSite, bed provision.ProvisionedBed, interval time.Duration, heartRate func() float64) {
	credentials, err := bed.DeviceCredentials.ToDeviceCredentials()
	if err != nil {
		s.T.Error(err)
		return
	}
	recordWaveformAcks := func(waveforms []device.Waveform) { l.ackedSamples.recordAcks(bed.DeviceCredentials.ID, waveforms) }
	d, err := device.Open(device.Config{Addr: s.MQTTAddr, Credentials: credentials, OnAck: l.recordAcks, OnWaveformAck: recordWaveformAcks, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		s.T.Error(err)
		return
	}
	defer d.Close()
	var generator alarmGenerator
	var waveforms waveformGenerator
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		if l.sendsWaveforms {
			if err := d.SendWaveforms(waveforms.generateWaveform()); err != nil {
				s.T.Error(err)
				return
			}
		}
		if err := d.Send(device.Reading{Time: time.Now(), Values: map[string]float64{vitals.HeartRate: heartRate()}, Alarms: generator.listNextAlarms()}); err != nil {
			s.T.Error(err)
			return
		}
	}
}
