package faults

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"testing"
	"time"

	"github.com/wardwire/wardwire/device"
	"github.com/wardwire/wardwire/internal/cli/provision"
	"github.com/wardwire/wardwire/internal/cli/simulator"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
)

func TestScaling_IntervalChangeLosesNothingWhileWritersAreReplaced(t *testing.T) {
	t.Parallel()
	s := startMultiProcessSite(t, sitetest.NewServerBackEnds(t), t.TempDir(), "hub", "hub", "writer", "monitor", "api")
	var beds []provision.ProvisionedBed
	for ward := range selectByFullFlag(1, 50) {
		beds = append(beds, s.addWard(fmt.Sprint("ward", ward), selectByFullFlag(10, 40))...)
	}
	setIntervals := func(seconds map[string]int) {
		s.CallAPI(http.MethodPut, "/fleet/intervals", sitetest.JSONObject{"intervals": seconds})
	}
	before := map[string]int{vitals.HeartRate: 50, vitals.Systolic: 15 * 60}
	setIntervals(before)

	acks, speed := newAckedReadingTracker(), selectByFullFlag(200.0, 15)
	stop := startPatientSimulation(s, beds, acks, speed)
	awaitEveryBed := func() {
		now := time.Now()
		s.waitUntil("every bed to be acknowledged", func() bool { return acks.countAckedDevicesSince(now) == len(beds) })
	}
	awaitEveryBed()
	initialStats := acks.verifyAndResetStats(s, beds)

	changedAt := time.Now()
	setIntervals(map[string]int{vitals.HeartRate: 30, vitals.Systolic: 5 * 60})
	addWriter := func() {
		p := s.addProcess("writer", s.backEnds)
		p.Start()
		p.WaitUntilReady()
		awaitEveryBed()
	}
	addWriter()
	addWriter()
	for _, old := range s.listProcessesWithRole("writer") {
		addWriter()
		s.removeProcess(old)
	}
	for measure, seconds := range before {
		s.waitUntil("more readings of "+measure+" than the old interval could give", func() bool {
			maxPerBed := 1 + time.Since(changedAt).Seconds()*speed/float64(seconds)
			return float64(acks.countUnverifiedReadingsSince(changedAt, measure)) > maxPerBed*float64(len(beds))
		})
	}
	stop()

	result := acks.verifyAndResetStats(s, beds)
	t.Logf("%d beds: %d acknowledged, %d lost, %d doubled; after the change the longest wait was %v", len(beds),
		initialStats.ackedCount+result.ackedCount, initialStats.lostCount+result.lostCount, initialStats.duplicateCount+result.duplicateCount, result.maxAckLatency)
	if *fullRunFlag && result.maxAckLatency > maxFaultRecoveryDuration {
		t.Errorf("a reading waited over %v", maxFaultRecoveryDuration)
	}
}

// startPatientSimulation simulates a patient in each of beds, with only heart rate and blood pressure
// measured, until stop is called.
func startPatientSimulation(s *multiProcessSite, beds []provision.ProvisionedBed, acks *ackedReadingTracker, speedMultiplier float64) (stop func()) {
	const never = 24 * time.Hour
	simulation, err := simulator.New(simulator.Config{
		HubMQTTAddr: s.MQTTAddr, SpeedMultiplier: speedMultiplier, OnAck: acks.recordAcks, Logger: slog.New(slog.DiscardHandler),
		Intervals: device.Intervals{vitals.SpO2: never, vitals.RespiratoryRate: never, vitals.Temperature: never},
	})
	s.RequireNoError(err)
	var simulatedBeds []simulator.Bed
	for i, bed := range beds {
		credentials, err := bed.DeviceCredentials.ToDeviceCredentials()
		s.RequireNoError(err)
		patient := simulator.NewPatient(1, i)
		patient.Scenario = simulator.ScenarioStable
		simulatedBeds = append(simulatedBeds, simulator.Bed{Credentials: credentials, Source: patient})
	}
	ctx, cancel := context.WithCancel(s.T.Context())
	done := make(chan struct{})
	runInBackground(s.T, func() {
		defer close(done)
		if err := simulation.Run(ctx, simulatedBeds...); err != nil {
			s.T.Log(err) // unacknowledged readings are not required to be stored
		}
	})
	return func() { cancel(); <-done }
}
