package devicealarms

import (
	"cmp"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Finding is what an alarm says about a measure or a device, and so which of Wardwire's own alerts
// it duplicates.
type Finding uint8

// The values of Subject.Finding.
const (
	FindingNone       Finding = iota // the alarm duplicates no alert
	FindingLow                       // the measure is below a limit
	FindingHigh                      // the measure is above a limit
	FindingLowOrHigh                 // the measure may be on either side
	FindingNoSignal                  // the measure's sensor is off
	FindingBatteryLow                // the device's battery is low
)

// A Subject is the measure that an alarm is about, which may be "", and what the alarm says of it.
type Subject struct {
	Measure string
	Finding Finding
}

// A knownCode holds the defaults of an alarm code.
type knownCode struct {
	code, text string
	priority   Priority
	Subject
	mdcCodes, aliases string // separated by spaces
}

var knownCodes = []knownCode{
	{"asystole", "Asystole", PriorityHigh, Subject{vitals.HeartRate, FindingLow}, "199684", "asys asy"},
	{"ventricular_fibrillation", "Ventricular fibrillation", PriorityHigh, Subject{vitals.HeartRate, FindingLowOrHigh}, "199806", "vfib vf vfib/vtac vfib/vtach"},
	{"ventricular_tachycardia", "Ventricular tachycardia", PriorityHigh, Subject{vitals.HeartRate, FindingHigh}, "199832", "vtach vtac vt"},
	{"extreme_bradycardia", "Extreme bradycardia", PriorityHigh, Subject{vitals.HeartRate, FindingLow}, "199694", "extreme_brady"},
	{"extreme_tachycardia", "Extreme tachycardia", PriorityHigh, Subject{vitals.HeartRate, FindingHigh}, "199730", "extreme_tachy"},
	{"apnoea", "Apnoea", PriorityHigh, Subject{vitals.RespiratoryRate, FindingLow}, "199680", "apnea"},
	{"desaturation", "Desaturation", PriorityHigh, Subject{vitals.SpO2, FindingLow}, "199854", "desat"},
	{"bradycardia", "Bradycardia", PriorityMedium, Subject{vitals.HeartRate, FindingLow}, "", "brady"},
	{"tachycardia", "Tachycardia", PriorityMedium, Subject{vitals.HeartRate, FindingHigh}, "", "tachy"},
	{"atrial_fibrillation", "Atrial fibrillation", PriorityMedium, Subject{}, "199736", "afib af"},
	{"pause", "Pause", PriorityMedium, Subject{}, "199716", ""},
	{"lead_off", "Lead off", PriorityMedium, Subject{vitals.HeartRate, FindingNoSignal}, "196880 196882", "leads_off"},
	{"sensor_disconnected", "Sensor disconnected", PriorityMedium, Subject{vitals.SpO2, FindingNoSignal}, "196916", "sensor_off probe_off"},
	{"battery_low", "Battery low", PriorityLow, Subject{Finding: FindingBatteryLow}, "196802", "low_battery"},
}

// knownCodesByName indexes knownCodes by normalized code, alias and MDC code.
var knownCodesByName = indexKnownCodes()

func indexKnownCodes() map[string]*knownCode {
	index := map[string]*knownCode{}
	for i, known := range knownCodes {
		for name := range strings.FieldsSeq(known.code + " " + known.aliases + " " + known.mdcCodes) {
			index[vitals.NormalizeFieldName(name)] = &knownCodes[i]
		}
	}
	return index
}

// FindKnownCode returns the code for which name is a spelling, an alias or the MDC code, or "".
func FindKnownCode(name string) string {
	if known := knownCodesByName[vitals.NormalizeFieldName(name)]; known != nil {
		return known.code
	}
	return ""
}

// DescribeCode returns the fixed English text and the MDC event code of the alarm code. Unlike a
// device's own text, these cannot identify a patient. Each is "" if code has none.
func DescribeCode(code string) (text, mdcCode string) {
	known := knownCodesByName[vitals.NormalizeFieldName(code)]
	if known == nil {
		return "", ""
	}
	mdcCode, _, _ = strings.Cut(known.mdcCodes, " ")
	return known.text, mdcCode
}

// FindSubject returns the subject of the alarm code. A code such as "spo2_low" is about the measure
// that it names, by a built-in name or alias or by a site's own name.
func FindSubject(code string) Subject {
	if known := knownCodesByName[vitals.NormalizeFieldName(code)]; known != nil {
		return known.Subject
	}
	for suffix, finding := range map[string]Finding{"low": FindingLow, "high": FindingHigh} {
		name, hasSuffix := strings.CutSuffix(strings.ToLower(code), suffix)
		if !hasSuffix {
			continue
		}
		if field, _ := vitals.BuiltinCatalog.LookupField(name); field.Role == vitals.FieldRoleNamedMeasure {
			return Subject{field.Measure.Name, finding}
		}
		if measure, hasSeparator := strings.CutSuffix(name, "_"); hasSeparator && vitals.IsValidMeasureName(measure) {
			return Subject{measure, finding}
		}
	}
	return Subject{}
}

var prioritiesByName = map[string]Priority{
	"high": PriorityHigh, "ph": PriorityHigh, "hi": PriorityHigh, "critical": PriorityHigh, "crisis": PriorityHigh, "emergency": PriorityHigh, "urgent": PriorityHigh, "red": PriorityHigh,
	"medium": PriorityMedium, "pm": PriorityMedium, "med": PriorityMedium, "warning": PriorityMedium, "yellow": PriorityMedium,
	"low": PriorityLow, "pl": PriorityLow, "lo": PriorityLow, "pn": PriorityLow, "advisory": PriorityLow, "info": PriorityLow,
}

// ParsePriority returns the priority that name stands for in JSON or HL7, or "".
func ParsePriority(name string) Priority { return prioritiesByName[strings.ToLower(name)] }

var isTechnicalByKindName = map[string]bool{"physiological": false, "sp": false, "technical": true, "st": true, "advisory": true, "sa": true}

// IsKindName reports whether name stands for a kind of alarm in JSON or HL7.
func IsKindName(name string) bool {
	_, isKnown := isTechnicalByKindName[strings.ToLower(name)]
	return isKnown
}

// NewAlarm returns the alarm with a device's code, text, priorityName and kindName, any of which may
// be empty or unknown. It takes what is missing from the known code that code or text names. Any
// other alarm is medium and physiological.
func NewAlarm(code, text, priorityName, kindName string) Alarm {
	text = labels.Sanitize(text)
	code = cmp.Or(labels.Sanitize(code), text, "alarm")
	defaults := cmp.Or(knownCodesByName[vitals.NormalizeFieldName(code)], knownCodesByName[vitals.NormalizeFieldName(text)], &knownCode{text: code, priority: PriorityMedium})
	isTechnical, isKindKnown := isTechnicalByKindName[strings.ToLower(kindName)]
	if !isKindKnown {
		isTechnical = defaults.Finding == FindingNoSignal || defaults.Finding == FindingBatteryLow
	}
	return Alarm{Code: code, Text: cmp.Or(text, defaults.text), Priority: cmp.Or(ParsePriority(priorityName), defaults.priority), IsTechnical: isTechnical}
}
