package alerts

// A conditionRule holds the kind, priority, message and ending behaviour shared by all alerts of
// one Condition.
type conditionRule struct {
	kind            Kind
	priority        Priority // "" if it depends on the value
	messageTemplate string   // the template of the MessageCode that equals the Condition; "" if the code depends on the value

	// endsOnAcknowledgement is true if the alert has no recovery to wait for, so that acknowledgement ends it.
	endsOnAcknowledgement bool
	// isAboutPatientAttribution is true if the alert is about which patient a device belongs to. Such an
	// alert stays with its patient when the device is unlinked, the link is corrected or the patient
	// is away.
	isAboutPatientAttribution bool
}

// conditionRules maps each Condition to the kind, priority and message of its alerts.
var conditionRules = map[Condition]conditionRule{
	Breach:           {kind: KindPhysiological},
	LateBreach:       {kind: KindPhysiological, priority: PriorityLow, endsOnAcknowledgement: true},
	ScoreThreshold:   {kind: KindPhysiological},
	DeviceAlarm:      {kind: KindPhysiological}, // the device may say that it is technical
	BatteryLow:       {kind: KindTechnical, priority: PriorityLow, messageTemplate: "Battery low"},
	DeviceSilent:     {kind: KindTechnical, priority: PriorityMedium, messageTemplate: "Device silent"},
	ProbeOff:         {kind: KindTechnical, priority: PriorityMedium, messageTemplate: "{measure} probe off"},
	DoubtfulValue:    {kind: KindTechnical, priority: PriorityLow, messageTemplate: "{measure} doubtful"},
	MessageRefused:   {kind: KindTechnical, priority: PriorityLow, messageTemplate: "Message refused"},
	ClockWrong:       {kind: KindTechnical, priority: PriorityLow, messageTemplate: "Device clock wrong"},
	ValuesFrozen:     {kind: KindTechnical, priority: PriorityLow, messageTemplate: "Values frozen"},
	PatientUncertain: {kind: KindTechnical, priority: PriorityLow, messageTemplate: "Check whose readings these are", endsOnAcknowledgement: true, isAboutPatientAttribution: true},
	Unmonitored:      {kind: KindTechnical, priority: PriorityMedium, messageTemplate: "No longer monitored", endsOnAcknowledgement: true, isAboutPatientAttribution: true},
	PatientMismatch:  {kind: KindTechnical, priority: PriorityMedium, messageTemplate: "Patient mismatch", isAboutPatientAttribution: true},
}

// addConditionMessages adds the message template of each entry of conditionRules to templates, and
// returns templates.
func addConditionMessages(templates map[MessageCode]string) map[MessageCode]string {
	for condition, rule := range conditionRules {
		if rule.messageTemplate != "" {
			templates[MessageCode(condition)] = rule.messageTemplate
		}
	}
	return templates
}
