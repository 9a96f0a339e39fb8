package payload

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxAlarmsPerMessage limits the alarms in all the changed lists of one message. An empty list counts
// as one.
const maxAlarmsPerMessage = 10_000

var errTooManyAlarms = fmt.Errorf("the message is over the limit of %d alarms; send a backlog in smaller parts", maxAlarmsPerMessage)

// deviceStatus holds the alarm lists and the battery level that a message has given so far.
type deviceStatus struct {
	alarmReports   []devicealarms.Report
	undatedIndexes []int // the indexes in alarmReports of the reports with no valid time of their own
	alarmCount     int
	batteryReport  *devicealarms.Report

	// The remaining fields describe the entry being decoded.
	entryHasStatus bool
	entryAlarms    []devicealarms.Alarm
	entryAlarmTime *parsedTimestamp // nil if the entry has no alarm field
}

// decodeStatusField decodes m if it is an alarm or battery field of the object with scope s. It
// reports whether m must not be kept as an extra field.
func (d *decoder) decodeStatusField(m objectMember, s *objectScope) (isConsumed bool) {
	isAlarmField := equalsAnyFold(m.key, "alarms", "alarm")
	if !isAlarmField && !isBatteryFieldName(m.key) || isMeasureField(s.parentMeasure.FieldInterpretation) || m.Role != vitals.FieldRoleUnrecognized {
		return false
	}
	if _, isMapped := d.profileFieldsByName[vitals.NormalizeFieldName(m.key)]; isMapped {
		return false
	}
	if !isAlarmField {
		d.decodeBatteryField(m.node, s.measuredAt)
		return false
	}
	if d.entryAlarmTime != nil && d.entryAlarmTime.time != s.measuredAt.time {
		_ = d.completeAlarmReport() // the call for the entry's last list returns the same error
	}
	d.entryHasStatus = true
	d.entryAlarmTime = new(s.measuredAt)
	d.appendAlarms(m.node)
	return true
}

// decodeWrapperStatus decodes the alarm and battery fields among members, which belong to the object
// with scope s that wraps an array of readings. It reports whether there were any.
func (d *decoder) decodeWrapperStatus(members []objectMember, s objectScope) bool {
	d.beginEntry(0)
	for _, m := range members {
		d.decodeStatusField(m, &s)
	}
	return d.completeAlarmReport() == nil && d.entryHasStatus
}

// statusFieldNames are the normalized names of the fields that describe a device or a message, and so
// cannot be unmapped measures.
var statusFieldNames = []string{"alarm", "alarms", "id", "seq", "sequence", "rssi", "uptime", "firmware", "version"}

// isStatusOnlyEntry reports whether the current entry, which has no known measure, is valid because it
// gives alarms or a battery level. It is not if another field may be an unmapped measure, so that the
// entry is kept for a replay.
func (d *decoder) isStatusOnlyEntry() bool {
	return d.entryHasStatus && !slices.ContainsFunc(d.extraFields, func(e extraField) bool { return d.mayHoldMeasure(e.key, e.valueNode) })
}

// mayHoldMeasure reports whether the field key, whose value is at node n, may hold a measured number.
func (d *decoder) mayHoldMeasure(key string, n nodeIndex) bool {
	role := d.resolveField(key).Role
	isMetadata := role != vitals.FieldRoleUnrecognized && role != vitals.FieldRoleReadingContainer && role != vitals.FieldRoleGenericValue
	if n == noNode || isMetadata || isBatteryFieldName(key) || slices.Contains(statusFieldNames, vitals.NormalizeFieldName(key)) {
		return false
	}
	for child := range d.iterateChildren(n) {
		if d.mayHoldMeasure(d.getKey(child), child) {
			return true
		}
	}
	text := d.getText(n)
	return d.nodes[n].kind == nodeKindNumber || text != "" && isDigit(text[0])
}

func isBatteryFieldName(name string) bool {
	return len(name) >= len("battery") && strings.EqualFold(name[:len("battery")], "battery") &&
		slices.Contains([]string{"battery", "batterylevel", "batterypercent"}, vitals.NormalizeFieldName(name))
}

// decodeBatteryField keeps the percentage at node n, unless the message has given a newer one.
func (d *decoder) decodeBatteryField(n nodeIndex, measuredAt parsedTimestamp) {
	percent, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(d.getText(n), "%")), 64)
	if isPercentage := percent >= 0 && percent <= 100; err != nil || !isPercentage {
		return
	}
	d.entryHasStatus = true
	r, isDated := d.newReport(measuredAt)
	if (isDated || !d.isMessageAgeUnknown) && (d.batteryReport == nil || r.Time >= d.batteryReport.Time) {
		r.BatteryPercent = &percent
		d.batteryReport = &r
	}
}

// newReport returns an empty report for the time measuredAt. isDated is false if the report has the
// message's arrival time instead.
func (d *decoder) newReport(measuredAt parsedTimestamp) (r devicealarms.Report, isDated bool) {
	r = devicealarms.Report{DeviceID: d.deviceID, Time: d.receivedAt, ReceivedAt: d.receivedAt, IsTimeUncertain: measuredAt.validationErr != nil}
	isDated = measuredAt.origin != timeOriginNone && !r.IsTimeUncertain
	if isDated {
		r.Time = measuredAt.time
	}
	return r, isDated
}

// appendAlarms appends the active alarms at node n to d.entryAlarms. n may be a code, an alarm object,
// an object of flags such as {"asystole": true}, or an array of any of these.
func (d *decoder) appendAlarms(n nodeIndex) {
	switch {
	case len(d.entryAlarms) > maxAlarmsPerMessage:
	case d.nodes[n].kind == nodeKindArray:
		for child := range d.iterateChildren(n) {
			d.appendAlarms(child)
		}
	case d.nodes[n].kind == nodeKindObject:
		d.appendAlarmObject(n)
	case d.nodes[n].kind == nodeKindBoolean && !d.isFalseValue(n):
		d.entryAlarms = append(d.entryAlarms, devicealarms.NewAlarm("", "", "", ""))
	case !d.isFalseValue(n):
		d.entryAlarms = append(d.entryAlarms, devicealarms.NewAlarm(d.getText(n), "", "", ""))
	}
}

// isFalseValue reports whether node n is one of the values with which devices say "no".
func (d *decoder) isFalseValue(n nodeIndex) bool {
	return equalsAnyFold(d.getText(n), "", "false", "0", "0.0", "none", "ok", "no", "off", "normal", "null")
}

// alarmPropertiesByFieldName maps each name of a field of an alarm object to its documented name.
var alarmPropertiesByFieldName = map[string]string{
	"code": "code", "name": "name", "type": "type", "id": "id", "text": "text", "message": "text", "description": "text",
	"priority": "priority", "severity": "priority", "level": "priority", "kind": "kind", "silenced": "silenced", "muted": "silenced", "active": "active",
}

func (d *decoder) appendAlarmObject(n nodeIndex) {
	textsByProperty := map[string]string{}
	isSetByProperty := map[string]bool{}
	for child := range d.iterateChildren(n) {
		if property := alarmPropertiesByFieldName[strings.ToLower(d.getKey(child))]; property != "" && d.nodes[child].kind != nodeKindNull {
			textsByProperty[property] = d.getText(child)
			isSetByProperty[property] = !d.isFalseValue(child)
		}
	}
	if len(textsByProperty) == 0 {
		for child := range d.iterateChildren(n) {
			if !d.isFalseValue(child) && len(d.entryAlarms) <= maxAlarmsPerMessage {
				d.entryAlarms = append(d.entryAlarms, devicealarms.NewAlarm(d.getKey(child), "", d.getText(child), ""))
			}
		}
		return
	}
	isActive, hasActiveField := isSetByProperty["active"]
	if hasActiveField && !isActive || equalsAnyFold(textsByProperty["code"], "none", "ok") {
		return
	}
	var code string
	for _, property := range []string{"id", "type", "name", "code"} { // the last one that is set is used
		if isSetByProperty[property] {
			code = textsByProperty[property]
		}
	}
	if priority := textsByProperty["priority"]; priority != "" && devicealarms.ParsePriority(priority) == "" {
		d.doubtReasons.add(d.entryNumber, "the alarm priority %s is unknown, so the code's default applies; send high, medium or low", quoteTruncated(priority))
	}
	alarm := devicealarms.NewAlarm(code, textsByProperty["text"], textsByProperty["priority"], textsByProperty["kind"])
	alarm.IsSilenced = isSetByProperty["silenced"]
	d.entryAlarms = append(d.entryAlarms, alarm)
}

// completeAlarmReport adds the current entry's alarm list, if it has one, to d.alarmReports. Of a run
// of equal lists it keeps the first and the last. It returns an error that rejects the entry if the
// message has too many alarms.
func (d *decoder) completeAlarmReport() error {
	if d.entryAlarmTime == nil {
		return nil
	}
	r, isDated := d.newReport(*d.entryAlarmTime)
	if r.IsTimeUncertain && len(d.rawValues) == 0 {
		d.doubtReasons.add(d.entryNumber, "%v", d.entryAlarmTime.validationErr)
	}
	r.Alarms, r.IsCompleteList = devicealarms.NormalizeList(d.entryAlarms)
	d.entryAlarms = nil
	d.entryAlarmTime = nil
	if d.alarmCount >= maxAlarmsPerMessage {
		return errTooManyAlarms
	}
	if !r.IsCompleteList {
		d.doubtReasons.add(d.entryNumber, "the list is over the limit of %d alarms, so only the most urgent are shown", devicealarms.MaxAlarmsPerReport)
	}
	count := len(d.alarmReports)
	if isDated && count >= 2 && len(d.undatedIndexes) == 0 && isRunOfEqualLists(d.alarmReports[count-2], d.alarmReports[count-1], r) {
		d.alarmReports[count-1] = r
		return nil
	}
	d.alarmCount += max(1, len(r.Alarms))
	if !isDated {
		d.undatedIndexes = append(d.undatedIndexes, count)
	}
	d.alarmReports = append(d.alarmReports, r)
	return nil
}

func isRunOfEqualLists(first, middle, last devicealarms.Report) bool {
	return first.Time <= middle.Time && middle.Time <= last.Time && first.HasSameAlarms(middle) && middle.HasSameAlarms(last)
}

// listAlarmReports returns the message's alarm reports. If the message was rejected as a whole, or for
// an undated list in a retained message, only high alarms are kept, and they end no other alarm.
func (d *decoder) listAlarmReports(isMessageRejected bool) (reports []devicealarms.Report) {
	// The undated lists get consecutive times that end at the arrival, which preserves their order.
	for position, index := range d.undatedIndexes {
		d.alarmReports[index].Time -= vitals.Time(len(d.undatedIndexes) - 1 - position)
		d.alarmReports[index].IsTimeUncertain = d.alarmReports[index].IsTimeUncertain || d.isMessageAgeUnknown
	}
	for _, r := range d.alarmReports {
		isKept := true
		if isMessageRejected || d.isMessageAgeUnknown && r.IsTimeUncertain {
			r, isKept = r.KeepUnverifiedHighAlarms()
		}
		if isKept {
			reports = append(reports, r)
		}
	}
	return reports
}

// SelectRecoveredAlarmReports returns those of reports, which come from decoding reject again, that
// were not applied when the message arrived. A message that was refused for its values or times has
// already given its lists, and a copy at a corrected time would raise each alarm twice.
func SelectRecoveredAlarmReports(reject vitals.Reject, reports []devicealarms.Report) []devicealarms.Report {
	isUnverified := func(r devicealarms.Report) bool { return len(r.Alarms) > 0 && r.Alarms[0].IsExpiring }
	reports = slices.DeleteFunc(reports, isUnverified)
	isRefusedFor := func(reason string) bool { return strings.Contains(reject.Reason, reason) }
	if len(reports) == 0 || isRefusedFor(wrongTopicReason) || isRefusedFor(ingest.ErrRevokedDevice.Error()) || isRefusedFor(errTooManyAlarms.Error()) {
		return reports
	}
	reject.Topic = ""
	if len(slices.DeleteFunc(DecodeRejectedMessage(reject, DecodeOptions{}).AlarmReports, isUnverified)) > 0 {
		return nil
	}
	return reports
}
