package amendment

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const testMeasurementTime = vitals.Time(1_800_000_000_000)

// parseMessages converts messages such as "C:systolic=120 F:diastolic=80" into the readings and
// amendments that the HL7 listener would queue. The prefix is the result status: F for final, C for
// corrected, W for withdrawn. messages is in sending order. arrivalOrder lists their indexes in
// arrival order; a repeated index is a resend.
func parseMessages(messages []string, arrivalOrder []int) (readings []vitals.Reading, amendments []Amendment) {
	for arrivalIndex, messageIndex := range arrivalOrder {
		r := vitals.Reading{Device: "d", Time: testMeasurementTime, ReceivedAt: testMeasurementTime + vitals.Time(arrivalIndex)}
		for row := range strings.FieldsSeq(messages[messageIndex]) {
			if row == "sensors" {
				r.Extra = `{"spo2.candidates":"97 70"}`
				continue
			}
			status, assignment, _ := strings.Cut(row, ":")
			measure, text, hasNumber := strings.Cut(assignment, "=")
			change := Change{IsWithdrawal: status == "W", MessageID: strconv.Itoa(messageIndex), SentAt: testMeasurementTime + vitals.Time(messageIndex), ReceivedAt: r.ReceivedAt}
			if hasNumber {
				change.StatedValue = new(must.Get(strconv.ParseFloat(text, 64)))
			}
			if status != "W" {
				r.Values = append(r.Values, vitals.Value{Measure: measure, Number: *change.StatedValue})
			}
			if status == "F" {
				continue
			}
			target := NewValueKey(&r, measure)
			i := slices.IndexFunc(amendments, func(a Amendment) bool { return a.ValueKey == target })
			if i < 0 {
				i = len(amendments)
				amendments = append(amendments, Amendment{ValueKey: target})
			}
			amendments[i] = amendments[i].MergeChanges([]Change{change})
		}
		if len(r.Values) > 0 {
			readings = append(readings, r)
		}
	}
	return vitals.SortAndDeduplicate(readings), amendments
}

// formatReadings returns the current values of readings, followed by the superseded numbers in
// brackets, as in "temperature=36.8 [39.8]".
func formatReadings(readings []vitals.Reading) string {
	var current, superseded []string
	for _, r := range readings {
		var values []string
		for _, v := range r.Values {
			values = append(values, fmt.Sprint(v.Measure, "=", v.Number))
		}
		if len(values) > 0 {
			current = append(current, strings.Join(values, " "))
		}
		for _, v := range r.ListSupersededValues() {
			superseded = append(superseded, fmt.Sprint(v.Number))
		}
	}
	slices.Sort(superseded)
	return fmt.Sprint(strings.Join(current, "; "), " ", superseded)
}

func TestApply_ResultIsIndependentOfArrivalOrderAndResends(t *testing.T) {
	for _, c := range []struct {
		messages []string
		expected string
	}{
		{[]string{"F:temperature=39.8", "C:temperature=36.8"}, "temperature=36.8 [39.8]"},
		{[]string{"F:temperature=39.8", "W:temperature=39.8"}, " [39.8]"},
		{[]string{"F:temperature=39.8", "W:temperature"}, " [39.8]"},
		{[]string{"F:temperature=39.8", "W:temperature=39.8", "F:temperature=36.8"}, "temperature=36.8 [39.8]"},
		{[]string{"F:temperature=39.8", "C:temperature=36.8", "C:temperature=37"}, "temperature=37 [36.8 39.8]"},
		{[]string{"F:temperature=39.8", "C:temperature=36.8", "C:temperature=39.8"}, "temperature=39.8 [36.8]"},
		{[]string{"F:temperature=39.8", "C:temperature=36.8", "W:temperature=36.8"}, " [36.8 39.8]"},
		{[]string{"F:temperature=39.8", "W:temperature=39.8", "C:temperature=39.8"}, "temperature=39.8 []"},
		{[]string{"F:diastolic=80 F:systolic=190", "C:systolic=120"}, "diastolic=80 systolic=120 [190]"},
		{[]string{"F:diastolic=80 F:systolic=190", "C:diastolic=80 C:systolic=120"}, "diastolic=80 systolic=120 [190]"},
		{[]string{"F:pulse=170 F:spo2=97", "C:pulse=70 F:spo2=97"}, "pulse=70 spo2=97 [170]"},
		{[]string{"F:pulse=170 F:spo2=97", "W:pulse=170 F:spo2=97"}, "spo2=97 [170]"},
		{[]string{"F:spo2=97", "F:spo2=70", "C:spo2=96"}, "spo2=70; spo2=96; spo2=97 []"},
		{[]string{"sensors F:spo2=97", "F:spo2=70", "C:spo2=70"}, "spo2=70; spo2=97 []"},
		{[]string{"sensors F:spo2=97", "F:spo2=70", "W:spo2"}, "spo2=70; spo2=97 []"},
		{[]string{"sensors F:spo2=97", "F:spo2=70", "W:spo2=70"}, "spo2=97 [70]"},
		{[]string{"sensors F:pulse=72 F:spo2=97", "F:spo2=70", "W:spo2=97"}, "pulse=72 spo2=70 [97]"},
		{[]string{"F:arterial_systolic=95", "F:systolic=190", "C:systolic=120"}, "arterial_systolic=95; systolic=120 [190]"},
	} {
		for seed := range uint64(50) {
			random := rand.New(rand.NewPCG(seed, 0))
			order := slices.Concat(random.Perm(len(c.messages)), random.Perm(len(c.messages)))
			if actual := formatReadings(ApplyToReadings(parseMessages(c.messages, order))); actual != c.expected {
				t.Fatalf("%q arriving in order %v gives %q, expected %q", c.messages, order, actual, c.expected)
			}
		}
	}
}

func TestApply_WithdrawalOfUnknownValueKeepsLaterResult(t *testing.T) {
	for _, withdrawal := range []string{"W:temperature", "W:temperature=0"} {
		messages := []string{"F:temperature=39.8", withdrawal, "F:temperature=36.8"}
		must.Equal(t, formatReadings(ApplyToReadings(parseMessages(messages, []int{0, 1, 2, 1, 0}))), "temperature=36.8 [39.8]")
	}
}
