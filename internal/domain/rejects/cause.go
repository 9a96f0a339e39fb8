package rejects

import (
	"regexp"
	"strings"
)

// UnknownCauseMessage is the explanation that SanitizeReason returns for a reject reason that
// matches none of sanitizedCauseRules.
const UnknownCauseMessage = "the message cannot be read"

// sanitizedCauseRules maps a substring of a reject's reason to a fixed explanation that contains no patient
// data.
var sanitizedCauseRules = []struct{ substring, cause string }{
	{"cannot send readings on the topic", "the topic is not this device's; add it to the model's profile, or assign its device to this gateway"},
	{"the topic's device is revoked", "the topic's device is revoked; reinstate it if it is trusted again"},
	{"its age is unknown", "a retained message has no time, so its age is unknown; send a time, or publish without the retain flag"},
	{"the time has no zone", "the time has no zone; set a zone in the model's profile"},
	{"is before 2020", "the time is before 2020, so the device's clock has not been set"},
	{"over a minute ahead", "the time is over a minute ahead of the hub's; check the device's clock and its offset from UTC"},
	{"cannot be read; send RFC 3339", "the time cannot be read; send RFC 3339 or Unix time"},
	{"offset from UTC is impossible", "the time's offset from UTC is impossible"},
	{"when the clocks changed", "the local time was skipped, or came twice, when the clocks changed"},
	{"two fields give different times", "two fields give different times; map one to extra in the model's profile"},
	{"may be the time of another event", "a field with an unknown name holds an old time; map it to time or extra in the model's profile"},
	{"has no time of its own", "an entry of an array has no time of its own"},
	{"no known measure", "no known measure; map the device's field names in the model's profile"},
	{"no longer a measure", "the profile names a measure that does not exist"},
	{"may mix several devices", "the message may mix several devices' or patients' readings"},
	{"a bare value needs a profile", "a bare value needs a profile that names its topic's measure"},
	{"takes one value", "the topic takes one value, not an array"},
	{"must be a JSON object", "a reading must be a JSON object"},
	{"is empty", "the message is empty"},
	{"the limit of", "the message is over a limit of size, nesting or count"},
	{"is cut short", "the JSON is cut short; check the size of the device's buffer"},
	{"and more follows", "more follows the JSON; put several readings in an array"},
	{"not valid UTF-8 JSON", "the message is not valid UTF-8 JSON"},
	{"cannot send waveforms on the topic", "the waveforms topic is not this device's; assign its device to this gateway"},
	{"waveforms were not being stored", "waveforms were not being stored at that time; replay the message to store its samples"},
	{"signal : name must", "a signal's name is not valid"},
	{"signal : rate is", "a signal's rate is missing or out of range"},
	{"signal : scale is", "a signal's scale is out of range"},
	{"either samples or data", "a signal needs either samples or data"},
	{"as JSON or CBOR", "a waveform message must be an object with signals, or an array of them"},
	{"is not valid JSON", "the waveform message is not valid JSON"},
	{"not waveforms in CBOR", "the waveform message is not valid CBOR"},
	{"SenML record", "a SenML record is not valid"},
}

var quotedStringPattern = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// SanitizeReason converts a reject's reason, which may quote the device's message, to explanations
// for a user who is not allowed to read patient data. The explanations are fixed strings, so
// nothing that a device sent can leak.
func SanitizeReason(reason string) []string {
	reason = quotedStringPattern.ReplaceAllString(reason, "")
	var found []string
	for _, c := range sanitizedCauseRules {
		if strings.Contains(reason, c.substring) {
			found = append(found, c.cause)
		}
	}
	if found == nil {
		return []string{UnknownCauseMessage}
	}
	return found
}
