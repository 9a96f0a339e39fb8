// Package amendment corrects and withdraws values that a sender has already
// reported, as HL7's result statuses C, W and D do.
//
// Stored readings never change. An amendment is a separate record that is
// applied when they are read, so the result does not depend on the order in which
// the two are stored, and the original value stays on record.
package amendment

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

// maxChangesPerAmendment is the most corrections and withdrawals kept for one value. The oldest are
// dropped.
const maxChangesPerAmendment = 100

// A ValueKey identifies what an amendment applies to: the values of one measure that a device
// reported for one measurement time.
type ValueKey struct {
	DeviceID   string      `json:"device"`
	MeasuredAt vitals.Time `json:"time"`
	Measure    string      `json:"measure"`
}

// NewValueKey returns the ValueKey of reading r's value for measure.
func NewValueKey(r *vitals.Reading, measure string) ValueKey {
	return ValueKey{DeviceID: r.Device, MeasuredAt: r.Time, Measure: measure}
}

func (t ValueKey) formatID() string {
	return strings.Join([]string{t.DeviceID, t.MeasuredAt.String(), t.Measure}, "/")
}

// A Change is one HL7 message's correction or withdrawal of the values that a ValueKey identifies.
type Change struct {
	// IsWithdrawal is true if the message withdraws StatedValue. It is false for a correction, in
	// which StatedValue replaces every other reported value. See Amendment.IsSensorAmbiguous for
	// the exceptions.
	IsWithdrawal bool     `json:"withdrawal,omitempty"`
	StatedValue  *float64 `json:"number,omitempty"` // nil if the message has no value

	MessageID  string      `json:"message_id"` // the message's control id, which is the same when it is resent
	SentAt     vitals.Time `json:"sent"`       // when the message was sent, by the sender's clock
	ReceivedAt vitals.Time `json:"received"`
}

func (c Change) matchesValue(v vitals.Value) bool {
	if c.StatedValue == nil {
		return v.IsNull
	}
	return !v.IsNull && v.Number == *c.StatedValue
}

// formatDeduplicationKey returns a key that is equal for a change and its resent copies.
func (c Change) formatDeduplicationKey() string {
	number := ""
	if c.StatedValue != nil {
		number = strconv.FormatFloat(*c.StatedValue, 'g', -1, 64)
	}
	return strings.Join([]string{c.MessageID, strconv.FormatBool(c.IsWithdrawal), number}, "/")
}

// An Amendment holds every correction and withdrawal of the values with one ValueKey, oldest first.
type Amendment struct {
	ValueKey
	Changes []Change `json:"changes"`
}

// MergeChanges returns a copy of a with changes added to a.Changes, oldest first. If a change was
// resent, only its oldest copy is kept.
func (a Amendment) MergeChanges(changes []Change) Amendment {
	merged := slices.Concat(a.Changes, changes)
	slices.SortFunc(merged, func(x, y Change) int {
		return cmp.Or(cmp.Compare(x.SentAt, y.SentAt), cmp.Compare(x.ReceivedAt, y.ReceivedAt), strings.Compare(x.formatDeduplicationKey(), y.formatDeduplicationKey()))
	})
	seen := map[string]bool{}
	merged = slices.DeleteFunc(merged, func(c Change) bool {
		identity := c.formatDeduplicationKey()
		isDuplicate := seen[identity]
		seen[identity] = true
		return isDuplicate
	})
	a.Changes = merged[max(0, len(merged)-maxChangesPerAmendment):]
	return a
}

// A ReportedValue is one of the values that a device reported for a ValueKey, with the time at
// which it first arrived.
type ReportedValue struct {
	vitals.Value
	ReceivedAt vitals.Time

	HasOtherSensors bool // its reading lists further values of the measure
}

// NewReportedValue returns value, which belongs to reading r, with r's arrival time and whether r
// lists values from other sensors.
func NewReportedValue(r *vitals.Reading, value vitals.Value) ReportedValue {
	return ReportedValue{Value: value, ReceivedAt: r.ReceivedAt, HasOtherSensors: r.HasCandidatesFor(value.Measure)}
}

func hasOtherSensors(c ReportedValue) bool { return c.HasOtherSensors }

// HasSeveralSensors reports whether reportedValues may come from different sensors: one of them has
// HasOtherSensors set, or they include several usable numbers that match none of a.Changes.
func (a Amendment) HasSeveralSensors(reportedValues []ReportedValue) bool {
	originals := map[float64]bool{}
	for _, c := range reportedValues {
		if c.IsUsable() && !slices.ContainsFunc(a.Changes, func(change Change) bool { return change.matchesValue(c.Value) }) {
			originals[c.Number] = true
		}
	}
	return len(originals) > 1 || slices.ContainsFunc(reportedValues, hasOtherSensors)
}

// IsSensorAmbiguous reports whether it is unknown which sensor's value in reportedValues is amended
// by change, an element of a.Changes. An ambiguous change supersedes no value, because another
// sensor's value may be a real breach.
func (a Amendment) IsSensorAmbiguous(change Change, reportedValues []ReportedValue) bool {
	if !change.IsWithdrawal {
		return a.HasSeveralSensors(reportedValues)
	}
	return slices.ContainsFunc(reportedValues, hasOtherSensors) && !change.matchesAnyReportedValue(reportedValues)
}

func (c Change) matchesAnyReportedValue(reportedValues []ReportedValue) bool {
	return c.StatedValue != nil && slices.ContainsFunc(reportedValues, func(reported ReportedValue) bool { return c.matchesValue(reported.Value) })
}

// SupersedesValue reports whether amendment a replaces or withdraws reported. reportedValues holds
// all the values reported for a's ValueKey, including reported.
func (a Amendment) SupersedesValue(reported ReportedValue, reportedValues []ReportedValue) bool {
	isSuperseded := false
	for _, change := range a.Changes {
		switch {
		case a.IsSensorAmbiguous(change, reportedValues):
			isSuperseded = isSuperseded && (change.IsWithdrawal || !change.matchesValue(reported.Value))
		case change.IsWithdrawal:
			isSuperseded = isSuperseded || change.withdrawsValue(reported, reportedValues)
		default:
			isSuperseded = !change.matchesValue(reported.Value)
		}
	}
	return isSuperseded
}

// withdrawsValue reports whether the withdrawal c applies to reported. If one of reportedValues
// equals c.StatedValue, only that value is withdrawn. Otherwise the values that arrived before c
// are withdrawn, so that a new result for the same time remains. If c has no value and arrived
// first, the next value to arrive is withdrawn.
func (c Change) withdrawsValue(reported ReportedValue, reportedValues []ReportedValue) bool {
	if c.matchesAnyReportedValue(reportedValues) {
		return c.matchesValue(reported.Value)
	}
	isFirst := !slices.ContainsFunc(reportedValues, func(other ReportedValue) bool { return other.ReceivedAt < reported.ReceivedAt })
	return reported.ReceivedAt < c.ReceivedAt || c.StatedValue == nil && isFirst
}

// IsOriginalValue reports whether value, which has a's ValueKey and arrived at receivedAt, is a
// value that a could amend. It returns false for a value that is only part of the amending message
// itself.
func (a Amendment) IsOriginalValue(value vitals.Value, receivedAt vitals.Time) bool {
	return slices.ContainsFunc(a.Changes, func(c Change) bool { return receivedAt != c.ReceivedAt || c.IsWithdrawal == c.matchesValue(value) })
}
