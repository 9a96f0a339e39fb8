package alerts

import (
	"encoding/json"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

// A MessageCode identifies an alert's message. Clients use it as a translation key, so a released
// code never changes. The code of a technical alert equals its Condition.
type MessageCode string

// The message codes of Breach alerts. lateBreachCodePrefix is prepended for a LateBreach, and
// noPatientCodePrefix for a breach on a device with no patient.
const (
	codeValueHigh            MessageCode = "value_high"
	codeValueLow             MessageCode = "value_low"
	codeZeroHeartRateOrPulse MessageCode = "zero_rate"

	lateBreachCodePrefix MessageCode = "late_"
	noPatientCodePrefix  MessageCode = "no_patient_"
)

// codeUnknown is the code of a stored alert whose message matches no template.
const codeUnknown MessageCode = "unknown"

const measurePlaceholder = "{measure}"

// messageTemplates holds the English message of each code.
var messageTemplates = addConditionMessages(map[MessageCode]string{
	"value_high":            "{measure} high",
	"value_low":             "{measure} low",
	"zero_rate":             "Check patient",
	"late_value_high":       "Earlier: {measure} high",
	"late_value_low":        "Earlier: {measure} low",
	"late_zero_rate":        "Earlier: Check patient",
	"no_patient_value_high": "No patient linked: {measure} high",
	"no_patient_value_low":  "No patient linked: {measure} low",
	"no_patient_zero_rate":  "No patient linked: Check patient",
	"news2_high":            "NEWS2 high risk",
	"news2_medium":          "NEWS2 medium risk",
	"score_emergency":       "{score} emergency",
	"score_high":            "{score} high risk",
	"score_medium":          "{score} medium risk",
})

// A Description is an alert's message: a stable code with its parameters, and the English text
// rendered from them.
type Description struct {
	Code    MessageCode `json:"code" doc:"Identifies the message, and never changes. Show message for a code that you do not know."`
	Params  Params      `json:"params" doc:"The values that the message names."`
	Message string      `json:"message" doc:"A few words for a screen. They hold no value, time or name."`
}

// Params holds the values that are substituted into an alert's message template.
type Params struct {
	Measure   string `json:"measure,omitempty" doc:"The measure's name, such as spo2."`
	ScoreName string `json:"score,omitempty" doc:"The name of the score's table, such as PEWS."`
}

// newDescription returns the Description for code, with the English message rendered. measure is
// ignored unless the code's template contains {measure}.
func newDescription(code MessageCode, measure string) Description {
	return newLabelledDescription(code, measure, vitals.BuiltinCatalog.FindOrDefault(measure).DisplayName)
}

// newLabelledDescription is newDescription for a measure whose display name is label.
func newLabelledDescription(code MessageCode, measure, label string) Description {
	template := messageTemplates[code]
	if !strings.Contains(template, measurePlaceholder) {
		return Description{Code: code, Message: template}
	}
	return Description{Code: code, Params: Params{Measure: measure}, Message: strings.Replace(template, measurePlaceholder, label, 1)}
}

// isBelowLimit reports whether c is the code of a breach of a lower limit.
func (c MessageCode) isBelowLimit() bool {
	return c == codeValueLow || c == lateBreachCodePrefix+codeValueLow || c == noPatientCodePrefix+codeValueLow
}

// fillMissingCode sets the code and parameters of a description that was stored with only a message.
func (d *Description) fillMissingCode(measure string) {
	if d.Code != "" || d.Message == "" {
		return
	}
	d.Code = codeUnknown
	for code := range messageTemplates {
		if candidate := newDescription(code, measure); candidate.Message == d.Message {
			*d = candidate
		}
	}
}

// fillMissingCodes derives the missing message code of a, and of its first and last values, from
// the stored English message.
func (a *Alert) fillMissingCodes() {
	a.fillMissingCode(a.Measure)
	for _, value := range []*AlertValue{a.FirstValue, a.LastValue} {
		if value != nil {
			value.fillMissingCode(value.Measure)
		}
	}
}

// UnmarshalJSON decodes a saved StayAlertState, and derives the message code of each alert that was
// saved without a code.
func (c *StayAlertState) UnmarshalJSON(data []byte) error {
	type plainState StayAlertState // has no UnmarshalJSON method
	if err := json.Unmarshal(data, (*plainState)(c)); err != nil {
		return err
	}
	for _, e := range c.Episodes {
		e.fillMissingCodes()
		if e.WorstAlert != nil {
			e.WorstAlert.fillMissingCodes()
		}
	}
	return nil
}
