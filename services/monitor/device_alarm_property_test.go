package monitor

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// An alarmTimeline is a seeded random sequence of operations on one device, whose whole link moves
// between two patients. Its oracle uses only the lists that the device made, and none of the rules.
type alarmTimeline struct {
	*monitorFixture
	random     *rand.Rand
	patientIDs []string // the first has the device

	madeReports      []devicealarms.Report // oldest first
	heldReports      []devicealarms.Report // made while the device was offline, and not yet sent
	sentReportCount  int64
	acknowledgedAt   vitals.Time // when every open alert was last acknowledged
	wasLinkCorrected bool        // since acknowledgedAt
}

func TestDeviceAlarm_SeededTimelinesKeepInvariants_Volume(t *testing.T) {
	for seed := range uint64(testenv.ChooseCountForRaceDetector(t, int(*timelineCount)/2, 2)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			runMonitorOnFakeTime(t, func(_ *testing.T, r *monitorFixture) {
				l := &alarmTimeline{monitorFixture: r, random: rand.New(rand.NewPCG(seed, 1)), patientIDs: []string{r.admitPatient("a", "1", "m1"), r.admitPatient("b", "2")}}
				l.publishEnvelope(envelope.Envelope{BridgeID: "hub"})
				operations := []func(){l.sendList, l.sendList, l.sendList, l.holdList, l.holdList, l.dropList, l.resendList, l.correctWholeLink, l.takeOver}
				for range 5 {
					for range 6 {
						operations[l.random.IntN(len(operations))]()
						l.advanceFakeTime(time.Second)
					}
					l.sendBacklog()
					l.completeBackfills()
					l.checkInvariants()
					l.acknowledgedAt = vitals.Now()
					l.wasLinkCorrected = false
					l.acknowledgeAllAlerts()
				}
			})
		})
	}
}

func (l *alarmTimeline) makeList(operation string) devicealarms.Report {
	codes := slices.DeleteFunc([]string{"asystole", "vfib", "pause"}, func(string) bool { return l.random.IntN(3) > 0 })
	report := newAlarmReport("m1", 0, codes...)
	l.madeReports = append(l.madeReports, report)
	l.t.Log(report.Time, operation, codes)
	return report
}

func (l *alarmTimeline) publishReports(reports ...devicealarms.Report) {
	for _, report := range reports {
		report.ReceivedAt = vitals.Now()
		l.publishEnvelope(envelope.Envelope{BridgeID: "hub", PreviouslySentReportCount: l.sentReportCount, Entries: l.storeReports(report)})
		l.sentReportCount++
	}
}

func (l *alarmTimeline) sendList() { l.publishReports(l.makeList("send")) }
func (l *alarmTimeline) holdList() { l.heldReports = append(l.heldReports, l.makeList("hold")) }

func (l *alarmTimeline) sendBacklog() {
	l.publishReports(l.heldReports...)
	l.heldReports = nil
}

func (l *alarmTimeline) dropList() {
	l.storeReports(l.makeList("drop"))
	l.sentReportCount++
	l.publishEnvelope(envelope.Envelope{BridgeID: "hub", PreviouslySentReportCount: l.sentReportCount})
}

func (l *alarmTimeline) resendList() {
	if len(l.madeReports) > 0 {
		report := l.madeReports[l.random.IntN(len(l.madeReports))]
		l.t.Log(vitals.Now(), "resend the list of", report.Time)
		l.publishReports(report)
	}
}

func (l *alarmTimeline) correctWholeLink() {
	l.t.Log(vitals.Now(), "correct the link")
	must.PanicOnError(l.correctLink(l.patientIDs[0], l.getFirstLinkID(l.patientIDs[0]), vitals.AllTime, l.patientIDs[1]))
	slices.Reverse(l.patientIDs)
	l.wasLinkCorrected = true
	l.waitForMonitorCacheSync()
}

func (l *alarmTimeline) takeOver() {
	l.t.Log(vitals.Now(), "takeover")
	l.restartMonitor()
}

// checkInvariants fails the test unless only the linked patient has alerts, the newest list's alarms are
// active, and each high alarm that started since the last acknowledgement is sounding. Without a link
// correction, no alarm may sound that the device has not reported since then.
func (l *alarmTimeline) checkInvariants() {
	open := slices.DeleteFunc(l.listAllOpenAlerts(), func(a alerts.Alert) bool { return a.Condition != alerts.DeviceAlarm })
	l.t.Log(vitals.Now(), "open:", formatAlarmAlerts(open))
	if slices.ContainsFunc(open, func(a alerts.Alert) bool { return a.PatientID != l.patientIDs[0] }) {
		l.t.Fatal("a patient with no link has an alert")
	}
	for _, code := range []string{"asystole", "vfib", "pause"} {
		var isListed, hasStarted, wasListed bool
		for _, report := range l.madeReports {
			wasListedBefore := isListed
			isListed = slices.ContainsFunc(report.Alarms, func(a devicealarms.Alarm) bool { return a.Code == code })
			wasListed = wasListed || isListed && report.Time > l.acknowledgedAt
			hasStarted = hasStarted || isListed && !wasListedBefore && report.Time > l.acknowledgedAt
		}
		var activeCount, soundingCount int
		for _, a := range open {
			if string(a.Code) == code && a.RecoveredAt == 0 {
				activeCount++
			}
			if string(a.Code) == code && a.AcknowledgedAt == 0 {
				soundingCount++
			}
		}
		switch {
		case activeCount > 1 || isListed != (activeCount == 1):
			l.t.Fatalf("%s has %d active alerts, and its presence in the newest list is %t", code, activeCount, isListed)
		case hasStarted && soundingCount == 0 && (isListed || code != "pause"):
			l.t.Fatalf("%s started and is not sounding", code)
		case !wasListed && !l.wasLinkCorrected && soundingCount > 0:
			l.t.Fatalf("%s is sounding again, although it has not been reported since", code)
		}
	}
}

func TestDeviceAlarm_UnchangedListBoundsBacklogAfterTakeover(t *testing.T) {
	runMonitorOnFakeTime(t, func(t *testing.T, r *monitorFixture) {
		r.admitPatient("a", "1", "m1")
		r.sendAlarms("m1")
		held := newAlarmReport("m1", 0, "pause")
		r.advanceFakeTime(time.Second)
		r.sendAlarms("m1")
		r.advanceFakeTime(40 * time.Second)
		r.restartMonitor()
		held.ReceivedAt = vitals.Now()
		r.sendReport(held)
		must.Equal(t, formatAlarmAlerts(r.listAllOpenAlerts()), "")
	})
}
