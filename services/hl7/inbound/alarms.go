package inbound

import (
	"cmp"
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

// A reportedAlarm is one alarm of a PCD-04 message, with the segments that give its patient and device.
type reportedAlarm struct {
	alarmRows
	scope       obrGroupContext
	deviceNames []string // from OBX-18: the event row's, and then the other rows'
}

// listReportedAlarms returns the alarms in m, and nil unless m is an ORU^R40.
func listReportedAlarms(m er7.Message) (reported []reportedAlarm) {
	if messageType := m.Header().Field(9); messageType.String() != "ORU" || messageType.Component(2).String() != "R40" {
		return nil
	}
	var scope obrGroupContext
	for index, head := range m {
		switch head.Name() {
		case "PID":
			scope = obrGroupContext{pidSegment: head}
		case "PV1":
			scope.bed = hl7.ParseLocation(head.Field(3))
		case "OBR":
			rows := m[index+1:]
			if next := slices.IndexFunc(rows, func(s er7.Segment) bool { return s.Name() == "OBR" }); next >= 0 {
				rows = rows[:next]
			}
			rows = slices.DeleteFunc(slices.Clone(rows), func(s er7.Segment) bool { return s.Name() != "OBX" })
			var groupDeviceNames []string
			for _, row := range rows {
				if groupDeviceNames == nil {
					groupDeviceNames = parseEquipmentIDs(row.Field(18))
				}
			}
			for _, group := range splitAlarmRows(head, rows) {
				scope.timestampText = cmp.Or(group.event.Field(14).String(), head.Field(7).String(), m.Header().Field(7).String())
				alarm := reportedAlarm{alarmRows: group, scope: scope, deviceNames: parseEquipmentIDs(group.event.Field(18))}
				if alarm.deviceNames == nil {
					alarm.deviceNames = groupDeviceNames
				}
				reported = append(reported, alarm)
			}
		}
	}
	return reported
}

// processAlarms passes reported, the alarms in message a, to publishResults, and returns once they
// are durable. If a must be parked, its high alarms still alert. It does not use the store.
func (l *Listener) processAlarms(ctx context.Context, a *inboundMessage, reported []reportedAlarm, publishResults resultsPublishFunc) error {
	r := newParsedORU(a.parsed, l.newORUContext(a))
	if hl7.IsTestMessage(a.parsed) && !a.isRetry() {
		a.parkReasonErr = errResultsMarkedAsTest
	}
	if a.parkReasonErr != nil {
		r.addParkReason("%v", a.parkReasonErr)
	}
	var messages []*oruDeviceResults
	for _, alarm := range reported {
		if mdcCode, _, _ := alarm.parseEvent(); mdcCode == heartbeatMDCCode {
			continue
		}
		device, isAuthorized := l.findAlarmDevice(a, r, alarm)
		report := a.newAlarmReport(r, device, alarm)
		results := &oruDeviceResults{Message: ingest.Message{Device: device, ReceivedAt: a.ReceivedOrQueuedAt}}
		isReportable := device != ""
		if isAuthorized && a.parkReasonErr == nil {
			l.checkAlarmPatient(results, r, alarm, min(report.Time, report.ReceivedAt))
		} else if isReportable {
			report, isReportable = report.KeepUnverifiedHighAlarms()
		}
		if !isReportable {
			continue
		}
		if patient := r.findLinkedPatient(device, report.Time); patient != "" {
			a.addPatientForAudit(patient)
		}
		results.DeviceReportEntries = []envelope.Entry{report.ToEntry()}
		messages = append(messages, results)
	}
	if err := publishResults(ctx, messages, func(string, string) {}); err != nil {
		return err
	}
	if a.setOutcome(hl7log.StateDone); len(r.parkReasons) > 0 {
		a.setOutcome(hl7log.StateParked, r.parkReasons...)
	}
	return nil
}

// isRetry reports whether a is a parked message that an analyst is retrying.
func (a *inboundMessage) isRetry() bool { return a.senderPeer.submitter == nil }

// findAlarmDevice returns the device of alarm, and whether the sender may report for it. If not, it
// adds a park reason to r, and returns the registered device that alarm names, or else a device of the
// patient in PID-3, or "".
func (l *Listener) findAlarmDevice(a *inboundMessage, r *parsedORU, alarm reportedAlarm) (device string, isAuthorized bool) {
	names := alarm.deviceNames
	if names == nil {
		names = r.listDefaultDevices(alarm.scope.bed)
	}
	if index := slices.IndexFunc(names, func(name string) bool { return l.DeviceAuthorizer.CanPublishFor(r.senderDeviceID, name) }); index >= 0 {
		return names[index], true
	}
	r.addUnauthorizedDeviceReason(names)
	for _, name := range names {
		if l.DeviceAuthorizer.CanPublishFor(name, name) {
			return name, false
		}
		if r.findLinkedPatient(name, a.ReceivedOrQueuedAt) != "" {
			return "", false // the device is revoked
		}
	}
	return l.findDeviceLinkedToPIDPatient(&pendingReading{pidSegment: alarm.scope.pidSegment}, a.ReceivedOrQueuedAt), false
}

// newAlarmReport returns the report of alarm for device. It has a's arrival time if the alarm's own
// time is invalid, or if a is parked.
func (a *inboundMessage) newAlarmReport(r *parsedORU, device string, alarm reportedAlarm) devicealarms.Report {
	report := devicealarms.Report{DeviceID: device, Time: a.ReceivedOrQueuedAt, ReceivedAt: a.ReceivedOrQueuedAt, Alarms: []devicealarms.Alarm{alarm.parseAlarm(r.catalog)}}
	parsed, isReadable := r.timestampParser.ParseTime(alarm.scope.timestampText)
	if at := vitals.FromTime(parsed); isReadable && a.parkReasonErr == nil && at >= vitals.MinValidTime && at <= report.ReceivedAt.Add(vitals.MaxDeviceClockLead) {
		report.Time = at
	} else {
		report.IsTimeUncertain = alarm.scope.timestampText != ""
	}
	return report
}

// checkAlarmPatient adds a patient mismatch to results if alarm's PID-3 does not name the patient whom
// the device was linked to at attributionTime.
func (l *Listener) checkAlarmPatient(results *oruDeviceResults, r *parsedORU, alarm reportedAlarm, attributionTime vitals.Time) {
	id := l.SelectPatientIdentifier(alarm.scope.pidSegment.Field(3))
	owner, isAdmitted := l.Census.AdmittedPatients.Get(r.findLinkedPatient(results.Device, attributionTime))
	if id.InvalidMRNErr == nil && isAdmitted && !owner.HasMRN(id.MRN) {
		results.addMismatch(hold.MRNMismatch{DeviceID: results.Device, ReportedMRN: id.MRN, ReadingTimes: []vitals.Time{attributionTime}})
		l.addMismatchHolds(results)
	}
}
