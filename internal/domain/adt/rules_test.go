package adt

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"os"
	"path"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/testenv/must"
)

// documentedActionNames maps each action's method to the name that docs/integration.md gives it.
var documentedActionNames = map[string]string{
	"placePatient": "place", "placeIfWardNamed": "place if a ward is named", "placeIfBedNamed": "place if a bed is named",
	"placeIfLocationIsNew": "place if the location is new", "ignoreEvent": "ignore", "recordAbsence": "ignore and record",
	"dischargePatient": "discharge", "reviewEndedStay": "review", "cancelAdmission": "void", "cancelTransfer": "undo transfer",
	"resumeStay": "resume", "swapBeds": "swap", "mergeRecords": "merge",
}

// documentedOptionNames holds the name that docs/integration.md gives each ruleOption, by bit
// index.
var documentedOptionNames = []string{"visit", "bed", "details", "stated time", "backdate"}

func getDocumentedActionName(action any) string {
	function := reflect.ValueOf(action)
	if function.IsNil() {
		return "nothing"
	}
	name := strings.TrimPrefix(path.Ext(runtime.FuncForPC(function.Pointer()).Name()), ".")
	return cmp.Or(documentedActionNames[name], name)
}

func formatDecisionTableRow(event string, r eventRule) string {
	var options []string
	for i := range bits.Len(uint(r.options)) {
		if r.hasOption(1 << i) {
			options = append(options, documentedOptionNames[i])
		}
	}
	actions := getDocumentedActionName(r.actionIfNotAdmitted) + " | " + getDocumentedActionName(r.actionIfAdmitted)
	if r.multiPatientAction != nil {
		actions = getDocumentedActionName(r.multiPatientAction) + " | " + getDocumentedActionName(r.multiPatientAction)
	}
	return fmt.Sprintf("| %s | %s | %s | %s |", event, r.kind, actions, cmp.Or(strings.Join(options, ", "), "none"))
}

func TestRules_MatchDocumentedDecisionTable(t *testing.T) {
	var expected []string
	for _, event := range slices.Sorted(maps.Keys(rulesByTriggerEvent)) {
		expected = append(expected, formatDecisionTableRow(event, rulesByTriggerEvent[event]))
	}
	_, section, _ := strings.Cut(string(must.Get(os.ReadFile("../../../docs/integration.md"))), "### Decision table")
	section, _, _ = strings.Cut(section, "\n#")
	must.Equal(t, regexp.MustCompile(`(?m)^\| A\d.*$`).FindAllString(section, -1), expected)
}
