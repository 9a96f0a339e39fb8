package inbound

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

// The MDC codes of IHE PCD-04, Report Alert.
const (
	heartbeatMDCCode    = "196614"
	genericAlarmMDCCode = "196616"
	alarmSourceMDCCode  = "68480"
	phaseMDCCode        = "68481"
	stateMDCCode        = "68482"
	inactivationMDCCode = "68483"
	priorityMDCCode     = "68484"
	alarmKindMDCCode    = "68485"

	// An MDC code is its partition times mdcPartitionSize, plus its term.
	mdcPartitionSize  = 1 << 16
	mdcEventPartition = 3
)

// directionsByMDCCode maps the events that report a value past a limit to the suffix of their alarm code.
var directionsByMDCCode = map[string]string{"196648": "high", "196652": "high", "196670": "low", "196674": "low"}

var silencedInactivationStates = []string{"audio-paused", "audio-off", "alarm-paused", "alarm-off", "alert-acknowledged"}

// alarmRows are the segments of one alarm in a PCD-04 message.
type alarmRows struct {
	obr   er7.Segment
	event er7.Segment   // the OBX that names the alarm
	rows  []er7.Segment // the OBX rows after event: the alarm's source and attributes
}

// splitAlarmRows returns the alarms in rows, the OBX rows that follow obr. It returns nil if the
// group holds something else, such as the waveform around an alarm.
func splitAlarmRows(obr er7.Segment, rows []er7.Segment) (groups []alarmRows) {
	hasPhase := slices.ContainsFunc(rows, func(row er7.Segment) bool { return row.Field(3).String() == phaseMDCCode })
	if obr.Field(4).String() != genericAlarmMDCCode && !hasPhase {
		return nil
	}
	for _, row := range rows {
		if isAlarmEventRow(row) {
			groups = append(groups, alarmRows{obr: obr, event: row})
		} else if len(groups) > 0 {
			groups[len(groups)-1].rows = append(groups[len(groups)-1].rows, row)
		}
	}
	// A vendor's own event may have neither an MDC code nor a containment path.
	if index := slices.IndexFunc(rows, func(row er7.Segment) bool { return row.Field(5).FullText() != "" }); groups == nil && index >= 0 {
		return []alarmRows{{obr: obr, event: rows[index], rows: rows[index:]}}
	}
	return groups
}

func isAlarmEventRow(row er7.Segment) bool {
	code, _ := strconv.Atoi(row.Field(3).String())
	path := row.Field(4).String()
	return code/mdcPartitionSize == mdcEventPartition || strings.Count(path, ".") == 4 && strings.HasSuffix(path, ".1")
}

// findAttribute returns OBX-5 of g's row with mdcCode, which is empty if there is no such row.
func (g alarmRows) findAttribute(mdcCode string) er7.FieldValue {
	for _, row := range g.rows {
		if row.Field(3).String() == mdcCode {
			return row.Field(5)
		}
	}
	return er7.Segment{}.Field(5)
}

// findSource returns the coded measure or channel that g's alarm is about, which may be empty.
func (g alarmRows) findSource() er7.FieldValue {
	for _, row := range g.rows {
		if strings.HasSuffix(row.Field(4).String(), ".2") && row.Field(3).String() != alarmSourceMDCCode {
			return row.Field(3)
		}
	}
	return g.findAttribute(alarmSourceMDCCode)
}

// parseEvent returns the MDC code and name of g's event, and the device's text for it. Each may be "".
func (g alarmRows) parseEvent() (mdcCode, name, text string) {
	coded, value := g.event.Field(3), g.event.Field(5)
	isValueCoded := value.Component(2).String() != "" || value.Component(9).String() != ""
	if _, err := strconv.Atoi(value.String()); coded.String() == genericAlarmMDCCode && (isValueCoded || err == nil) {
		coded = value
	} else if !isValueCoded {
		text = value.FullText()
	}
	return coded.String(), coded.Component(2).String(), cmp.Or(value.Component(9).String(), text)
}

// parseCodeAndText returns the alarm code and the text of g's event. catalog supplies the measure of
// a limit alarm.
func (g alarmRows) parseCodeAndText(catalog *vitals.Catalog) (code, text string) {
	mdcCode, name, text := g.parseEvent()
	if known := devicealarms.FindKnownCode(mdcCode); known != "" {
		return known, text
	}
	if direction := directionsByMDCCode[mdcCode]; direction != "" {
		source := g.findSource()
		if found := catalog.FindCode(source.String(), source.Component(3).String()); found != nil {
			return found.Measure + "_" + direction, cmp.Or(text, catalog.FindOrDefault(found.Measure).DisplayName+" "+direction)
		}
		return direction, cmp.Or(text, labels.JoinNonEmpty(" ", cmp.Or(source.Component(2).String(), source.String()), direction))
	}
	if mdcCode == "0" || mdcCode == genericAlarmMDCCode { // these identify no event
		return cmp.Or(text, name), text
	}
	return cmp.Or(mdcCode, name), cmp.Or(text, name)
}

// parseAlarm returns the alarm that g reports.
func (g alarmRows) parseAlarm(catalog *vitals.Catalog) devicealarms.Alarm {
	priority, kind := g.findAttribute(priorityMDCCode).String(), g.findAttribute(alarmKindMDCCode).String()
	for flag := range g.event.Field(8).Repetitions() {
		if name := flag.String(); devicealarms.ParsePriority(priority) == "" && strings.HasPrefix(name, "P") {
			priority = name
		} else if !devicealarms.IsKindName(kind) {
			kind = name
		}
	}
	code, text := g.parseCodeAndText(catalog)
	a := devicealarms.NewAlarm(code, text, priority, kind)
	a.Source = labels.Sanitize(g.findSource().String())
	parentID := g.obr.Field(29).Component(2).String()
	a.EventID = labels.Sanitize(cmp.Or(parentID, g.obr.Field(3).String()))
	a.IsFollowUp = parentID != ""
	for inactivation := range g.findAttribute(inactivationMDCCode).Repetitions() {
		a.IsSilenced = a.IsSilenced || slices.Contains(silencedInactivationStates, strings.ToLower(inactivation.String()))
	}
	switch strings.ToLower(g.findAttribute(phaseMDCCode).String()) {
	case "tpoint", "start_only":
		a.IsExpiring = true
	case "end", "reset", "stop":
		a.HasEnded = true
	case "start":
	default:
		a.HasEnded = strings.EqualFold(g.findAttribute(stateMDCCode).String(), "inactive")
	}
	return a
}
