package alertreport

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

const (
	sendingApplication = "WARDWIRE"
	alarmEventCode     = "196616^MDC_EVT_ALARM^MDC"
)

var (
	phasesByEvent = map[notifications.Event]er7.EscapedText{
		notifications.EventRaised: "start", notifications.EventContinued: "continue", notifications.EventAcknowledged: "update", notifications.EventEnded: "end",
	}
	priorityCodes = map[alerts.Priority]er7.EscapedText{alerts.PriorityHigh: "PH", alerts.PriorityMedium: "PM", alerts.PriorityLow: "PL"}
	kindCodes     = map[alerts.Kind]er7.EscapedText{alerts.KindPhysiological: "SP", alerts.KindTechnical: "ST"}
)

// buildMessage encodes the one notification of m as an ORU^R40 about patient. The first message of
// an alert has the alert's id in OBR-3, and each later one has it in OBR-29.2.
func (s *Sender) buildMessage(m notifications.Message, patient ward.Patient) string {
	n := m.Notifications[0]
	formatTime := func(t vitals.Time) er7.EscapedText { return er7.FormatTime(t.ToTime().In(s.TimeZone)) }
	processingID := er7.EscapedText("P")
	if m.IsTest || patient.IsSimulated {
		processingID = "T"
	}
	receiver, facility, _ := strings.Cut(s.Channel.HL7Receiver, "@")
	wardName, hospital, _ := strings.Cut(cmp.Or(s.FindWardName(n.Alert.WardID), n.Alert.WardID), "@")
	patientFields := er7.FieldsByNumber{1: "1"}
	if patient.MRN != "" {
		patientFields[3] = er7.JoinComponents(patient.MRN, "", "", s.AssigningAuthority, "MR")
		patientFields[5] = er7.JoinComponents(patient.FamilyName, patient.GivenName, "", "", "", "", "L")
		patientFields[7] = er7.JoinComponents(strings.ReplaceAll(patient.BirthDate, "-", ""))
	}
	requestFields := er7.FieldsByNumber{1: "1", 3: er7.JoinComponents(n.Alert.ID, sendingApplication), 4: alarmEventCode, 7: formatTime(n.CreatedAt)}
	if n.Event != notifications.EventRaised {
		requestFields[3] = er7.JoinComponents(n.DeliveryID, sendingApplication)
		requestFields[29] = "^" + er7.JoinComponents(n.Alert.ID) + "&" + sendingApplication
	}
	segments := []string{
		er7.FormatSegment("MSH", er7.FieldsByNumber{
			3: sendingApplication, 5: er7.JoinComponents(receiver), 6: er7.JoinComponents(facility), 7: formatTime(vitals.Now()),
			9: "ORU^R40^ORU_R40", 10: er7.JoinComponents(m.ID), 11: processingID, 12: "2.6", 15: "AL", 16: "NE", 18: "UNICODE UTF-8",
			21: "IHE_PCD_ACM_001^IHE PCD^1.3.6.1.4.1.19376.1.6.1.4.1^ISO",
		}),
		er7.FormatSegment("PID", patientFields),
		er7.FormatSegment("PV1", er7.FieldsByNumber{1: "1", 2: "I", 3: er7.JoinComponents(wardName, "", n.Alert.Bed, hospital)}),
		er7.FormatSegment("OBR", requestFields),
	}
	for index, fields := range buildObservationRows(n, s.GetCatalog(), formatTime) {
		fields[1] = er7.EscapedText(strconv.Itoa(index + 1))
		fields[4] = "1.0.0.0." + fields[1]
		fields[11] = "R"
		segments = append(segments, er7.FormatSegment("OBX", fields))
	}
	return strings.Join(segments, "")
}

// buildObservationRows returns the fields of the seven OBX rows of n, in the order of the last
// element of their OBX-4.
func buildObservationRows(n notifications.Notification, catalog *vitals.Catalog, formatTime func(vitals.Time) er7.EscapedText) []er7.FieldsByNumber {
	a := n.Alert
	state := er7.EscapedText("active")
	if n.Event == notifications.EventEnded {
		state = "inactive"
	} else if a.RecoveredAt != 0 {
		state = "latched"
	}
	inactivation := er7.EscapedText("enabled")
	if a.AcknowledgedAt != 0 {
		inactivation = "alert-acknowledged"
	}
	eventTime := a.RaisedAt
	if n.Event.IsFollowUp() {
		eventTime = cmp.Or(a.EndedAt, a.AcknowledgedAt)
	}
	return []er7.FieldsByNumber{
		{2: "ST", 3: getEventCode(a), 5: er7.JoinComponents(a.Message), 8: priorityCodes[a.Priority] + "~" + kindCodes[a.Kind], 14: formatTime(eventTime), 18: er7.JoinComponents(a.DeviceID)},
		buildSourceRow(a, catalog, formatTime),
		{2: "ST", 3: "68481^MDC_ATTR_EVENT_PHASE^MDC", 5: phasesByEvent[n.Event]},
		{2: "ST", 3: "68482^MDC_ATTR_ALARM_STATE^MDC", 5: state},
		{2: "ST", 3: "68483^MDC_ATTR_ALARM_INACTIVATION_STATE^MDC", 5: inactivation},
		{2: "ST", 3: "68484^MDC_ATTR_ALARM_PRIORITY^MDC", 5: priorityCodes[a.Priority]},
		{2: "ST", 3: "68485^MDC_ATTR_ALERT_TYPE^MDC", 5: kindCodes[a.Kind]},
	}
}

func isBelowLimit(a alerts.Alert) bool { return strings.HasSuffix(string(a.Code), "value_low") }
func isAboveLimit(a alerts.Alert) bool { return strings.HasSuffix(string(a.Code), "value_high") }

func getEventCode(a alerts.Alert) er7.EscapedText {
	text, mdcCode := devicealarms.DescribeCode(string(a.Code))
	switch {
	case a.Condition == alerts.DeviceAlarm && mdcCode != "":
		return er7.JoinComponents(mdcCode, text, "MDC")
	case isBelowLimit(a):
		return "196670^MDC_EVT_LO^MDC"
	case isAboveLimit(a):
		return "196648^MDC_EVT_HI^MDC"
	default:
		return alarmEventCode
	}
}

// buildSourceRow returns the row that holds a's value and limit or, if a has no value, its device.
// A measure that has no code is sent under its name, in a local coding system.
func buildSourceRow(a alerts.Alert, catalog *vitals.Catalog, formatTime func(vitals.Time) er7.EscapedText) er7.FieldsByNumber {
	if a.Value == nil {
		return er7.FieldsByNumber{2: "ST", 3: "68480^MDC_ATTR_ALERT_SOURCE^MDC", 5: er7.JoinComponents(cmp.Or(a.DeviceID, sendingApplication))}
	}
	formatNumber := func(number float64) er7.EscapedText { return er7.EscapedText(strconv.FormatFloat(number, 'f', -1, 64)) }
	row := er7.FieldsByNumber{2: "NM", 3: er7.JoinComponents(cmp.Or(a.Measure, string(a.Condition)), "", "99WARDWIRE"), 5: formatNumber(*a.Value)}
	if a.Comparator != "" {
		row[2] = "SN"
		row[5] = er7.JoinComponents(string(a.Comparator)) + "^" + row[5]
	}
	if definition := catalog.Find(a.Measure); definition != nil {
		row[6] = hl7.FormatUnit(definition)
		if hl7.HasCode(definition) {
			row[3] = hl7.FormatObservationID(definition, catalog)
		}
	}
	if a.BreachedLimit != nil && isBelowLimit(a) {
		row[7] = ">" + formatNumber(*a.BreachedLimit) // OBX-7 is the normal range
	} else if a.BreachedLimit != nil && isAboveLimit(a) {
		row[7] = "<" + formatNumber(*a.BreachedLimit)
	}
	if a.MeasuredAt != 0 {
		row[14] = formatTime(a.MeasuredAt)
	}
	return row
}
