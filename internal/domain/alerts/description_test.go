package alerts

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/golden"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestAlertCodes_MatchGoldenFile(t *testing.T) {
	golden.CompareJSON(t, "codes.golden.json", messageTemplates)
}

func TestUnmarshalJSON_DerivesMissingMessageCodes(t *testing.T) {
	expectedByMessage := map[string]Description{"Pump stopped": {Code: codeUnknown, Message: "Pump stopped"}}
	for code := range messageTemplates {
		description := newDescription(code, vitals.SpO2)
		expectedByMessage[description.Message] = description
	}
	if len(expectedByMessage) != len(messageTemplates)+1 {
		t.Error("two codes have the same message")
	}
	for message, expected := range expectedByMessage {
		fields := fmt.Sprintf(`"measure": "spo2", "message": %q`, message)
		saved := fmt.Appendf(nil, `{"episodes": [{"alert": {%[1]s, "first_value": {%[1]s}}, "stepped_from": {%[1]s}}]}`, fields)
		var state StayAlertState
		must.NoError(t, json.Unmarshal(saved, &state))
		episode := state.Episodes[0]
		for _, actual := range []Description{episode.Description, episode.FirstValue.Description, episode.WorstAlert.Description} {
			if actual != expected {
				t.Errorf("got %+v, expected %+v", actual, expected)
			}
		}
	}
}

func TestIsWorseBreach_TakesDirectionFromMessageCode(t *testing.T) {
	for _, prefix := range []MessageCode{"", lateBreachCodePrefix, noPatientCodePrefix} {
		for code, expected := range map[MessageCode]bool{codeValueLow: true, codeValueHigh: false} {
			lower := Alert{Measure: vitals.Systolic, Value: new(80.0), Description: Description{Code: prefix + code}}
			higher := lower
			higher.Value = new(85.0)
			if isWorseBreach(lower, higher) != expected || isWorseBreach(higher, lower) == expected {
				t.Errorf("%s: isWorse(80, 85) must be %v, and isWorse(85, 80) the opposite", lower.Code, expected)
			}
		}
	}
}
