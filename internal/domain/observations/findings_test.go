package observations

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func parseFindings(t *testing.T, text string) (f Findings) {
	must.NoError(t, json.Unmarshal([]byte(text), &f))
	return f
}

func TestValidateChartFindings_RefusesImpossibleFindings(t *testing.T) {
	for _, text := range []string{
		`{"respiratory_distress": "bad"}`, `{"sepsis": "yes"}`, `{"carer_concern": "worse"}`, `{"capillary_refill": -1}`, `{"capillary_refill": 31}`,
		`{"oxygen_percent": 0.4}`, `{"oxygen_percent": 21}`, `{"oxygen_percent": 101}`, `{"oxygen_flow": -1}`,
		`{"oxygen": false, "oxygen_flow": 2}`, `{"oxygen": false, "high_flow": true}`, `{"high_flow": false}`,
	} {
		if err := parseFindings(t, text).validateChartFindings(); !apperr.Invalid.Is(err) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestAddRoundFindings_OmittedOxygenDetailsDoNotLowerPEWS(t *testing.T) {
	chart := Chart{EntriesByParameter: map[scores.Parameter]ChartEntry{}}
	for _, step := range []struct{ findings, expected string }{
		{`{"oxygen": true}`, "1, missing true"},
		{`{"oxygen_percent": 55}`, "4, missing false"},
		{`{"oxygen": true}`, "4, missing false"},
		{`{"oxygen_flow": 2}`, "2, missing false"},
		{`{"high_flow": true}`, "4, missing false"},
		{`{"oxygen_percent": 25}`, "4, missing false"},
		{`{"oxygen": true, "high_flow": false}`, "1, missing false"},
		{`{"oxygen": false}`, "0, missing false"},
		{`{"oxygen": true}`, "1, missing true"},
	} {
		findings := parseFindings(t, step.findings)
		must.NoError(t, findings.validateChartFindings())
		chart.addRoundFindings(Round{RecordedAt: 1, Findings: findings})
		score := scores.Calculate(scores.Patient{Selection: scores.Selection{Table: scores.PEWS}, Inputs: chart.AppendScoreInputs(nil)}, 1)
		isMissing := len(score.MissingParameters) > len(score.UnobservedParameters)
		if actual := fmt.Sprint(score.TotalPoints, ", missing ", isMissing); actual != step.expected {
			t.Errorf("after %s: got %s, expected %s", step.findings, actual, step.expected)
		}
	}
}
