package monitor

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// newAlarmReport returns device's complete list of alarms, which arrives now and was made age ago. Each
// alarm is a code, optionally followed by a colon and a priority.
func newAlarmReport(device string, age time.Duration, alarms ...string) devicealarms.Report {
	r := devicealarms.Report{DeviceID: device, Time: vitals.Now().Add(-age), ReceivedAt: vitals.Now(), IsCompleteList: true}
	for _, text := range alarms {
		code, priority, _ := strings.Cut(text, ":")
		r.Alarms = append(r.Alarms, devicealarms.NewAlarm(code, "", priority, ""))
	}
	return r
}

// storeReports stores reports as a writer would, and returns their queue entries.
func (r *monitorFixture) storeReports(reports ...devicealarms.Report) (entries []envelope.Entry) {
	for _, report := range reports {
		report.Time = r.shiftTimeToServerClock(report.Time)
		report.ReceivedAt = r.shiftTimeToServerClock(report.ReceivedAt)
		must.PanicOnError(devicealarms.Save(r.ctx, r.db, []devicealarms.Report{report}))
		entries = append(entries, report.ToEntry())
	}
	return entries
}

// sendReport stores report, publishes it with readings, and advances fake time by one second.
func (r *monitorFixture) sendReport(report devicealarms.Report, readings ...vitals.Reading) {
	r.publishEnvelope(envelope.Envelope{Entries: r.storeReports(report), Readings: readings})
	r.advanceFakeTime(time.Second)
}

func (r *monitorFixture) sendAlarms(device string, alarms ...string) {
	r.sendReport(newAlarmReport(device, 0, alarms...))
}

func (r *monitorFixture) completeBackfills() {
	for range 2 {
		r.advanceFakeTime(time.Second)
		r.broadcastWriterWatermark(vitals.Now())
		r.advanceFakeTime(2 * time.Second)
	}
}

// formatAlarmAlerts formats each of list that is not about a silent device, a slow clock or a score, as
// "bed priority:code" followed by its flags.
func formatAlarmAlerts(list []alerts.Alert) string {
	var lines []string
	for _, a := range list {
		if slices.Contains([]alerts.Condition{alerts.DeviceSilent, alerts.ScoreThreshold, alerts.ClockWrong, alerts.PatientUncertain}, a.Condition) {
			continue
		}
		line := fmt.Sprintf("%s %s:%s", a.Bed, a.Priority, a.Code)
		isSetByFlag := map[string]bool{"accepted": a.AcceptedAt != 0, "acknowledged": a.AcknowledgedAt != 0, "recovered": a.RecoveredAt != 0, "silenced": a.IsSilencedAtDevice, "uncertain": a.IsTimeUncertain}
		for _, flag := range []string{"accepted", "acknowledged", "recovered", "silenced", "uncertain"} {
			if isSetByFlag[flag] {
				line += " " + flag
			}
		}
		lines = append(lines, strings.TrimSpace(line+" "+string(a.EndReason)))
	}
	slices.Sort(lines)
	return strings.Join(lines, ", ")
}

func (r *monitorFixture) listAllOpenAlerts() []alerts.Alert {
	return must.Get(r.client.ListOpenAlerts(r.ctx, monitorapi.AlertQuery{}))
}

func (r *monitorFixture) assertOpenAlarms(expected string) {
	r.t.Helper()
	if got := formatAlarmAlerts(r.listAllOpenAlerts()); got != expected {
		r.t.Fatalf("the open alerts are %q, expected %q", got, expected)
	}
}

func (r *monitorFixture) assertAlarmHistory(patientID, expected string) {
	r.t.Helper()
	if got := formatAlarmAlerts(r.loadAlertHistory(patientID)); got != expected {
		r.t.Fatalf("the history is %q, expected %q", got, expected)
	}
}

func (r *monitorFixture) acknowledgeAllAlerts() {
	for _, a := range r.listAllOpenAlerts() {
		must.Get(r.client.AcknowledgeAlert(r.ctx, a.ID, nurseActor))
	}
	r.advanceFakeTime(time.Second)
}

func (r *monitorFixture) acceptAllAlerts() {
	for _, a := range r.listAllOpenAlerts() {
		must.Get(r.client.AcceptAlert(r.ctx, a.ID, nurseActor))
	}
	r.advanceFakeTime(time.Second)
}

func TestDeviceAlarm_HighLatchesAndOthersEndWithDevice(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		patient, screen := r.admitPatient("a", "1", "m1"), r.openFakeDashboard()
		start := newAlarmReport("m1", 0, "asystole", "x17")
		r.sendReport(start)
		r.advanceFakeTime(2 * time.Minute) // the device is silent
		r.restartMonitor()
		r.assertOpenAlarms("1 high:asystole, 1 medium:x17")

		silenced := newAlarmReport("m1", 0, "asystole:low", "x17:low")
		silenced.Alarms[0].IsSilenced = true
		r.sendReport(silenced)
		r.assertOpenAlarms("1 high:asystole silenced, 1 low:x17")
		r.sendAlarms("m1")
		r.assertOpenAlarms("1 high:asystole recovered")
		r.acknowledgeAllAlerts()
		start.ReceivedAt = vitals.Now()
		r.sendReport(start)
		r.assertOpenAlarms("")
		r.assertAlarmHistory(patient, "1 high:asystole acknowledged recovered resolved, 1 medium:x17 resolved")
		r.advanceFakeTime(5 * time.Second)
		r.assertDashboardMatchesSnapshot(screen)
	})
}

func TestDeviceAlarm_SoundsAgainIfItWorsensLastsOrRestarts(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("a", "1", "m1")
		r.sendAlarms("m1", "x17")
		r.acknowledgeAllAlerts()
		r.sendAlarms("m1", "x17:high")
		r.assertOpenAlarms("1 high:x17")
		r.acknowledgeAllAlerts()
		for range 6 {
			r.assertOpenAlarms("1 high:x17 acknowledged")
			r.sendAlarms("m1", "x17:high")
			r.advanceFakeTime(30 * time.Second)
		}
		r.assertOpenAlarms("1 high:x17")
		r.acknowledgeAllAlerts()
		r.publishEnvelope(envelope.Envelope{Entries: r.storeReports(newAlarmReport("m1", 500*time.Millisecond), newAlarmReport("m1", 0, "x17:high"))})
		r.advanceFakeTime(time.Second)
		r.assertOpenAlarms("1 high:x17")
	})
}

func TestDeviceAlarm_IsOneAlertWithBreach(t *testing.T) {
	for name, test := range map[string]func(r *monitorFixture, patient string){
		"together, and ending together": func(r *monitorFixture, patient string) {
			r.sendReport(newAlarmReport("m1", 0, "asystole"), newHeartRateReading("m1", 0))
			r.restartMonitor()
			r.assertOpenAlarms("1 high:asystole")
			r.sendAlarms("m1")
			r.sendReadings(newHeartRateReading("m1", 70))
			r.assertOpenAlarms("1 high:asystole recovered")
			r.acknowledgeAllAlerts()
			r.advanceFakeTime(time.Minute)
			r.assertAlarmHistory(patient, "1 high:asystole acknowledged recovered resolved")
		},
		"the breach first": func(r *monitorFixture, patient string) {
			r.sendReadings(newHeartRateReading("m1", 0))
			r.sendAlarms("m1", "asystole")
			r.assertOpenAlarms("1 high:asystole")
			r.assertAlarmHistory(patient, "1 high:asystole, 1 high:zero_rate merged")
		},
		"the breach outlasts the alarm": func(r *monitorFixture, _ string) {
			r.sendReport(newAlarmReport("m1", 0, "extreme_bradycardia"), newHeartRateReading("m1", 28))
			r.acknowledgeAllAlerts()
			r.sendAlarms("m1")
			r.advanceFakeTime(10 * time.Second)
			r.assertOpenAlarms("1 high:value_low acknowledged")
		},
		"the breach worsens": func(r *monitorFixture, _ string) {
			r.sendReport(newAlarmReport("m1", 0, "hr_low"), newHeartRateReading("m1", 28))
			r.assertOpenAlarms("1 high:hr_low")
			r.acknowledgeAllAlerts()
			r.sendReport(newAlarmReport("m1", 0, "hr_low"), newHeartRateReading("m1", 27))
			r.assertOpenAlarms("1 high:hr_low acknowledged")
			r.sendReadings(newHeartRateReading("m1", 0))
			r.assertOpenAlarms("1 high:hr_low")
		},
		"an unanswered breach keeps its escalation time": func(r *monitorFixture, _ string) {
			r.sendReadings(newHeartRateReading("m1", 28))
			r.advanceFakeTime(100 * time.Second)
			r.sendReport(newAlarmReport("m1", 0, "hr_low"), newHeartRateReading("m1", 28))
			r.advanceFakeTime(25 * time.Second)
			r.assertOpenAlarms("1 high:hr_low")
			if alarm := filterPhysiologicalAlerts(r.getTile("1").Alerts)[0]; alarm.Condition != alerts.DeviceAlarm || alarm.EscalatedAt == 0 {
				r.t.Errorf("got %+v, expected an escalated device alarm", alarm)
			}
		},
		"an acceptance lasts until the breach worsens": func(r *monitorFixture, _ string) {
			r.sendReport(newAlarmReport("m1", 0, "hr_low"), newHeartRateReading("m1", 28))
			r.acceptAllAlerts()
			r.sendReport(newAlarmReport("m1", 0, "hr_low"), newHeartRateReading("m1", 27))
			r.assertOpenAlarms("1 high:hr_low accepted")
			r.sendReadings(newHeartRateReading("m1", 0))
			r.assertOpenAlarms("1 high:hr_low")
			r.acceptAllAlerts()
			r.advanceFakeTime(3 * time.Minute)
			r.assertOpenAlarms("1 high:hr_low")
		},
		"a high breach begins after an acceptance": func(r *monitorFixture, _ string) {
			r.sendAlarms("m1", "hr_low:high")
			r.acceptAllAlerts()
			r.sendReadings(newHeartRateReading("m1", 0))
			r.assertOpenAlarms("1 high:hr_low")
		},
		"the opposite limit": func(r *monitorFixture, _ string) {
			r.sendReport(newAlarmReport("m1", 0, "tachycardia"), newHeartRateReading("m1", 0))
			r.assertOpenAlarms("1 high:zero_rate, 1 medium:tachycardia")
		},
	} {
		t.Run(name, func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) { test(r, r.admitPatient("a", "1", "m1")) })
		})
	}
}

func TestDeviceAlarm_DroppedMessageIsFoundInStore(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("a", "1", "m1")
		r.homeWardByDevice.Store("m2", icuWardID)
		r.completeBackfills()
		r.publishEnvelope(envelope.Envelope{BridgeID: "hub"})
		r.storeReports(newAlarmReport("m1", 0, "asystole"), newAlarmReport("m2", 0, "vfib"))
		for range 4 { // the bridge stays active, so only its count shows the loss
			r.publishEnvelope(envelope.Envelope{BridgeID: "hub", PreviouslySentReportCount: 2})
			r.advanceFakeTime(time.Second)
			r.broadcastWriterWatermark(vitals.Now())
		}
		r.assertOpenAlarms("1 high:asystole, high:vfib")
	})
}

func TestDeviceAlarm_FollowsLinks(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		first, second := r.admitPatient("a", "1", "m1"), r.admitPatient("b", "2")
		r.sendAlarms("m1", "pause")
		r.sendAlarms("m1", "asystole")
		must.PanicOnError(r.correctLink(first, r.getFirstLinkID(first), vitals.AllTime, second))
		r.waitForMonitorCacheSync()
		r.assertOpenAlarms("2 high:asystole")
		r.completeBackfills()
		r.assertAlarmHistory(first, "1 high:asystole reassigned, 1 medium:pause reassigned")
		r.assertAlarmHistory(second, "2 high:asystole, 2 medium:pause resolved")

		r.sendAlarms("m1")
		r.acknowledgeAllAlerts()
		r.advanceFakeTime(10 * time.Second)
		r.unlinkFirstDevice(second)
		r.linkDevice(first, "m1", vitals.Now())
		r.waitForMonitorCacheSync()
		r.sendReport(newAlarmReport("m1", 8*time.Second, "vfib"))
		r.sendReport(newAlarmReport("m1", 7*time.Second))
		r.assertOpenAlarms("2 high:vfib recovered")
	})
}

func TestDeviceAlarm_LateLinkBringsStoredAlarms(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		patient := must.Get(r.wardService.RegisterPatient(r.ctx, ward.Demographics{MRN: "1", BirthDate: "1950-01-01"}, ward.Location{WardID: icuWardID, Bed: "1"}, vitals.Now().Add(-4*time.Hour))).ID
		for _, report := range []devicealarms.Report{newAlarmReport("m1", 3*time.Hour, "pause"), newAlarmReport("m1", 2*time.Hour, "vfib"), newAlarmReport("m1", time.Hour)} {
			report.ReceivedAt = report.Time
			r.storeReports(report)
		}
		r.linkDevice(patient, "m1", vitals.Now().Add(-4*time.Hour))
		r.waitForMonitorCacheSync()
		r.completeBackfills()
		r.assertAlarmHistory(patient, "1 high:vfib recovered, 1 medium:pause resolved")
	})
}

func TestDeviceAlarm_BacklogOfDischargedPatientStaysOffNextPatient(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		first := r.admitPatient("a", "1", "m1")
		r.advanceFakeTime(10 * time.Second)
		must.Get(r.wardService.Discharge(r.ctx, first, vitals.Now()))
		r.admitPatient("b", "1", "m1")
		r.advanceFakeTime(2 * time.Minute)
		r.publishEnvelope(envelope.Envelope{Entries: r.storeReports(newAlarmReport("m1", 128*time.Second, "vfib"), newAlarmReport("m1", 125*time.Second))})
		r.advanceFakeTime(time.Second)
		r.assertOpenAlarms("")
		r.assertAlarmHistory(first, "high:vfib recovered discharged")
	})
}

func TestDeviceAlarm_HighSoundsWhenTimeOrPatientIsInDoubt(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		patient := r.admitPatient("a", "1", "m1")
		r.sendReport(newAlarmReport("m1", 7*time.Hour, "asystole"))
		r.sendReport(newAlarmReport("m1", 7*time.Hour))
		r.assertOpenAlarms("1 high:asystole recovered uncertain")
		r.acknowledgeAllAlerts()

		r.homeWardByDevice.Store("m2", icuWardID)
		r.sendAlarms("m2", "vfib", "pause")
		r.assertOpenAlarms("high:vfib")
		must.PanicOnError(r.client.DismissUnassignedDevice(r.ctx, icuWardID, "m2"))
		r.restartMonitor()
		r.sendAlarms("m2", "vfib")
		r.assertOpenAlarms("")
		r.sendAlarms("m2", "asystole")
		r.assertOpenAlarms("high:asystole")
		r.linkDevice(patient, "m2", vitals.Now())
		r.waitForMonitorCacheSync()
		r.advanceFakeTime(2 * time.Second)
		r.assertOpenAlarms("1 high:asystole")
	})
}

func TestDeviceAlarm_UnverifiedAlarmExpires(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		r.admitPatient("a", "1", "m1")
		report, _ := newAlarmReport("m1", 0, "asystole").KeepUnverifiedHighAlarms()
		r.sendReport(report)
		r.assertOpenAlarms("1 high:asystole")
		r.advanceFakeTime(time.Minute + time.Second)
		r.assertOpenAlarms("1 high:asystole recovered")
	})
}

func TestDeviceAlarm_SurvivesBackwardClockStep(t *testing.T) {
	runClockCorrectionSubtests(t, func(_ *testing.T, r *monitorFixture, correctClock func()) {
		r.admitPatient("a", "1", "m1")
		r.sendAlarms("m1", "x17", "x18")
		correctClock()
		r.advanceFakeTime(time.Second)
		r.sendAlarms("m1", "x17", "x19")
		r.assertOpenAlarms("1 medium:x17, 1 medium:x19")
	})
}

func TestDeviceAlarm_AwaySuppressesOnlyTechnicalAlarmsBelowHigh(t *testing.T) {
	runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
		patient := r.admitPatient("a", "1", "m1")
		r.sendAlarms("m1", "lead_off", "pause", "battery_low:high")
		must.PanicOnError(r.client.SetPatientAway(r.ctx, patient, time.Minute, nurseActor))
		r.advanceFakeTime(2 * time.Second)
		r.assertOpenAlarms("1 high:battery_low, 1 medium:pause")
		r.advanceFakeTime(time.Minute)
		r.assertOpenAlarms("1 high:battery_low, 1 medium:lead_off, 1 medium:pause")
	})
}

func TestBattery_ShowsOnTileAndAlerts(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("a", "1", "m1")
		screen := r.openFakeDashboard()
		for _, step := range []struct {
			percent  float64
			expected string
		}{{11, ""}, {10, "1 low:battery_low"}, {12, "1 low:battery_low"}, {5, "1 medium:battery_low"}, {80, ""}} {
			r.sendReport(devicealarms.Report{DeviceID: "m1", Time: vitals.Now(), ReceivedAt: vitals.Now(), BatteryPercent: &step.percent})
			r.assertOpenAlarms(step.expected)
			r.assertDashboardMatchesSnapshot(screen)
		}
		r.advanceFakeTime(2 * time.Second)
		r.restartMonitor()
		if got := r.getTile("1").BatteryPercentByDevice["m1"]; got != 80 {
			t.Errorf("after a takeover the tile shows %d%%, expected 80%%", got)
		}
	})
}
