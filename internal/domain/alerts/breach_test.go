package alerts

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

func TestObserve_SlightlySlowClockStillAlerts(t *testing.T) {
	var c StayAlertState
	c.Observe(Observation{
		Value: vitals.Value{Measure: vitals.HeartRate}, DeviceID: "m1", MeasuredAt: timeAtSecond(0), ReceivedAt: timeAtSecond(40), ReportingInterval: time.Second,
	}, Limits{}, timeAtSecond(40))
	if open := c.ListOpenAlerts(); len(open) != 1 || open[0].Priority != PriorityHigh {
		t.Errorf("open: %+v", open)
	}
}

func TestMergeFrom_RecoveryEndsBothAlertsSoNextBreachSounds(t *testing.T) {
	observe := func(c *StayAlertState, number float64, at int) {
		value := vitals.Value{Measure: vitals.Systolic, Number: number}
		c.Observe(Observation{Value: value, DeviceID: "cuff", MeasuredAt: timeAtSecond(at), ReceivedAt: timeAtSecond(at)}, DefaultLimits, timeAtSecond(at))
	}
	survivor, merged := &StayAlertState{PatientID: "a"}, &StayAlertState{PatientID: "b"}
	for _, c := range []*StayAlertState{survivor, merged} {
		observe(c, 60, 0)
		if _, err := c.Acknowledge(c.ListOpenAlerts()[0].ID, "nurse", timeAtSecond(1)); err != nil {
			t.Fatal(err)
		}
	}
	survivor.MergeFrom(merged)
	observe(survivor, 120, 100)
	survivor.RunTimers(timeAtSecond(200), nil)
	observe(survivor, 60, 300)
	if open := survivor.ListOpenAlerts(); len(open) != 1 || open[0].AcknowledgedAt != 0 {
		t.Errorf("open: %+v", open)
	}
}

func TestUpdateLinks_AlertIDIsIndependentOfLinkOrder(t *testing.T) {
	id := func(links ...vitals.DevicePeriod) string {
		var c StayAlertState
		c.UpdateLinks(links, timeAtSecond(0))
		c.ReportSilentDevice("a", timeAtSecond(0), timeAtSecond(200))
		return c.ListOpenAlerts()[0].ID
	}
	a, b := vitals.DevicePeriod{Device: "a", From: timeAtSecond(0)}, vitals.DevicePeriod{Device: "b", From: timeAtSecond(0)}
	if id(a, b) != id(b, a) {
		t.Error("the next monitor would give the alert another id")
	}
}
