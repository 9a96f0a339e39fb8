// Package vitals defines readings, their measures and the units of those measures. It imports only
// the standard library.
package vitals

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// MaxDeviceClockLead is the most by which a reading's Time may be later than its ReceivedAt.
const MaxDeviceClockLead = time.Minute

// MinValidTime is the start of 2020. An earlier time indicates a device clock that was never set.
const MinValidTime Time = 1577836800000

// Reading is the set of values that one device measured at one instant. It has no patient field:
// the patient is determined by the device's link at AttributionTime.
type Reading struct {
	Device           string
	Time             Time
	ReceivedAt       Time
	IsHubTimestamped bool    // the device sent no usable time, so Time is from the hub's clock
	IsOnHold         bool    // withheld from exports because it may be another patient's; computed on read, never stored
	Values           []Value // sorted by measure, one for each
	Extra            string  // the fields that are not measures, as a JSON object, or ""

	// BeforeAmendment is the reading as first stored, or nil unless the sender has since corrected
	// or withdrawn one of its values. The field is set when readings are loaded from the history.
	BeforeAmendment *Reading
}

// Value is one measure of a reading, in the measure's canonical unit.
type Value struct {
	Measure    string  `json:"Measure"`
	Number     float64 `json:"Number"`   // always finite; 0 when IsNull
	IsNull     bool    `json:"Null"`     // the device reported no value, as when a probe is off
	IsDoubtful bool    `json:"Doubtful"` // stored as sent, and never shown or scored as a vital sign
}

// IsUsable reports whether v may be shown and scored.
func (v Value) IsUsable() bool { return !v.IsNull && !v.IsDoubtful }

// AttributionTime returns the instant that determines r's patient: the earlier of Time and
// ReceivedAt, so that a fast device clock cannot attribute a reading to the next patient.
func (r Reading) AttributionTime() Time { return min(r.Time, r.ReceivedAt) }

// FindValue returns r's value for measure, and false if r has none.
func (r Reading) FindValue(measure string) (Value, bool) {
	for _, v := range r.Values {
		if v.Measure == measure {
			return v, true
		}
	}
	return Value{}, false
}

// CompareReadings orders readings by time, then device, then values. It returns 0
// exactly when a and b are the same reading, however often each was sent.
func CompareReadings(a, b Reading) int {
	if a.Time != b.Time {
		return cmp.Compare(a.Time, b.Time)
	}
	if a.Device != b.Device {
		return strings.Compare(a.Device, b.Device)
	}
	return slices.CompareFunc(a.Values, b.Values, compareValues)
}

func compareValues(a, b Value) int {
	return cmp.Or(
		strings.Compare(a.Measure, b.Measure),
		compareBools(a.IsNull, b.IsNull),
		compareBools(a.IsDoubtful, b.IsDoubtful),
		cmp.Compare(a.Number, b.Number),
	)
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	default:
		return 1
	}
}

// SortAndDeduplicate sorts readings in place and removes duplicates, keeping the copy that arrived
// first.
func SortAndDeduplicate(readings []Reading) []Reading {
	slices.SortFunc(readings, func(a, b Reading) int {
		if c := CompareReadings(a, b); c != 0 {
			return c
		}
		return cmp.Or(cmp.Compare(a.ReceivedAt, b.ReceivedAt), strings.Compare(a.Extra, b.Extra))
	})
	return slices.CompactFunc(readings, func(a, b Reading) bool { return CompareReadings(a, b) == 0 })
}

// Reject is a message, or one entry of a message, that was rejected. It is stored so that it can be
// inspected and replayed.
type Reject struct {
	ID         string `json:"id"` // unique, so that storing it is idempotent
	Device     string `json:"device"`
	ReceivedAt Time   `json:"received"`
	Topic      string `json:"topic,omitempty"`
	Reason     string `json:"reason"`
	Payload    []byte `json:"payload"`

	// InvalidTimeValues holds the newest usable values of the message entries that were rejected
	// only for their timestamp, sorted by measure. These values can raise alerts, but are not
	// stored as history. A measure appears more than once if the message does not show which of its
	// values is newest.
	InvalidTimeValues []Value `json:"untimed,omitempty"`
	// OffScaleValues holds the off-scale results, such as "<30", of the entries that were rejected only for
	// their timestamp.
	OffScaleValues []Bound `json:"bounds,omitempty"`
	// HasUnverifiedValues is true if InvalidTimeValues and OffScaleValues come from a message that
	// was rejected for its format or its source. Such values may be parsed wrongly, or belong to
	// another patient.
	HasUnverifiedValues bool `json:"unconfirmed,omitempty"`
}

// RetainedMessageReasonPrefix begins Reject.Reason for a retained MQTT message, which may be of any
// age. The prefix is stored in rejects, so it must not change.
const RetainedMessageReasonPrefix = "retained message: "

// IsRetained reports whether r came from a retained MQTT message, whose arrival time does not
// indicate the age of its values.
func (r Reject) IsRetained() bool { return strings.HasPrefix(r.Reason, RetainedMessageReasonPrefix) }

// IsAlertOnly reports whether r's values may belong to another patient. Such values can raise an
// alert, but never end an alert and are never shown as current.
func (r Reject) IsAlertOnly() bool { return r.HasUnverifiedValues || r.IsRetained() }
