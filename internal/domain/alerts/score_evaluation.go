package alerts

import (
	"strings"

	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A scoreEvaluation is a patient's score, as the rule for ScoreThreshold alerts uses it. The rule
// compares effective totals: a total, raised to the lowest total of the risk that a trigger sets.
type scoreEvaluation struct {
	scores.Score
	patient scores.Patient

	effectiveTotal, lastKnownEffectiveTotal int
}

func newScoreEvaluation(patient scores.Patient, now vitals.Time) *scoreEvaluation {
	applyRisk := func(total int, risk scores.Risk) int {
		if risk.Rank() < scores.RiskMedium.Rank() {
			return total
		}
		return max(total, patient.Table.GetMinTotal(risk))
	}
	score := scores.Calculate(patient, now)
	return &scoreEvaluation{
		Score: score, patient: patient,
		effectiveTotal: applyRisk(score.TotalPoints, score.Risk), lastKnownEffectiveTotal: applyRisk(score.LastKnownTotal, score.LastKnownRisk),
	}
}

// getStoredTableID returns the value of ScoreState.TableID for s's table.
func (s *scoreEvaluation) getStoredTableID() string {
	if s.patient.Table == scores.NEWS2 {
		return ""
	}
	return s.TableID
}

// getThreshold returns the lowest effective total that raises an alert of priority.
func (s *scoreEvaluation) getThreshold(priority Priority) int {
	if priority == PriorityHigh {
		return s.patient.Table.GetMinTotal(scores.RiskHigh)
	}
	return s.patient.Table.GetMinTotal(scores.RiskMedium)
}

// getWorseningThreshold returns the lowest effective total at which a high alert with that baseline
// sounds again: one step above it, or an emergency if that is nearer.
func (s *scoreEvaluation) getWorseningThreshold(baseline int) int {
	threshold := baseline + scoreWorseningStepPoints
	if emergencyThreshold := s.patient.Table.GetMinTotal(scores.RiskEmergency); baseline < emergencyThreshold {
		return min(threshold, emergencyThreshold)
	}
	return threshold
}

// getAlertRisk returns the risk that the message of an alert of priority names.
func (s *scoreEvaluation) getAlertRisk(priority Priority) scores.Risk {
	switch {
	case priority != PriorityHigh:
		return scores.RiskMedium
	case s.LastKnownRisk == scores.RiskEmergency:
		return scores.RiskEmergency
	default:
		return scores.RiskHigh
	}
}

// getStepDownTotal returns the total that a high alert displays when it steps down to medium. That
// is at least the medium threshold, unless a trigger sustains the risk.
func (s *scoreEvaluation) getStepDownTotal() int {
	if s.lastKnownEffectiveTotal > s.LastKnownTotal {
		return s.LastKnownTotal
	}
	return max(s.LastKnownTotal, s.getThreshold(PriorityMedium))
}

// newScoreDescription returns the Description of an alert for risk on table. NEWS2 has codes of its
// own, and any other table is named in a parameter.
func newScoreDescription(table *scores.Table, risk scores.Risk) Description {
	if table == scores.NEWS2 {
		return newDescription(MessageCode("news2_"+risk), "")
	}
	code := MessageCode("score_" + risk)
	return Description{Code: code, Params: Params{ScoreName: table.Name}, Message: strings.Replace(messageTemplates[code], "{score}", table.Name, 1)}
}
