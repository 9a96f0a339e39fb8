package alerts

import (
	"cmp"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// assumedAnswerDelay is how long a simulated alert sounds when no record says when it was answered.
const assumedAnswerDelay = time.Minute

// A simulatedResponder acknowledges a Simulation's alerts when the staff really did. The number of
// alerts depends on it: a high alert stays open until it is acknowledged, and includes any relapse
// before then.
type simulatedResponder struct {
	recordedBySubject map[alertSubject][]Alert // in order of ConditionStartTime
}

// An alertSubject identifies alerts of which a stay has at most one open at a time.
type alertSubject struct {
	condition       Condition
	measureOrDevice string
}

func (a *Alert) getSubject() alertSubject {
	if a.Condition == LateBreach {
		return alertSubject{a.Condition, a.DeviceID}
	}
	return alertSubject{a.Condition, a.Measure}
}

func newSimulatedResponder(recorded []Alert) simulatedResponder {
	r := simulatedResponder{recordedBySubject: map[alertSubject][]Alert{}}
	for _, a := range recorded {
		r.recordedBySubject[a.getSubject()] = append(r.recordedBySubject[a.getSubject()], a)
	}
	for _, list := range r.recordedBySubject {
		slices.SortFunc(list, func(a, b Alert) int { return cmp.Compare(a.ConditionStartTime, b.ConditionStartTime) })
	}
	return r
}

// findRecordedAlert returns the real alert with e's subject that was open when e last sounded, or nil.
func (r simulatedResponder) findRecordedAlert(e *Episode) *Alert {
	list := r.recordedBySubject[e.getSubject()]
	if len(list) == 0 {
		return nil
	}
	index, _ := slices.BinarySearchFunc(list, e.RaisedAt+1, func(a Alert, t vitals.Time) int { return cmp.Compare(a.ConditionStartTime, t) })
	if index == 0 || list[index-1].EndedAt != 0 && list[index-1].EndedAt <= e.RaisedAt {
		return nil
	}
	return &list[index-1]
}

// acknowledgeDueAlerts acknowledges each open breach of c whose answer is due by now.
func (r simulatedResponder) acknowledgeDueAlerts(c *StayAlertState, now vitals.Time) {
	for _, e := range c.Episodes {
		hasRecovered := e.RecoveredAt != 0 || e.RecoveryDeadline != 0 && now >= e.RecoveryDeadline
		if !e.isOpen() || !e.isBreach() || e.AcknowledgedAt != 0 && !hasRecovered {
			continue
		}
		recorded := r.findRecordedAlert(e)
		if hasRecovered && e.isStillUnacknowledgedAs(recorded, now) {
			e.AcknowledgedAt = 0 // it was an acceptance, or was assumed, and must not end the alert
		} else if due := getAnswerTime(e.RaisedAt, recorded); due <= now {
			_, _ = c.Acknowledge(e.ID, "", max(due, e.RecoveredAt)) // cannot fail, since e is open
		}
	}
}

// isStillUnacknowledgedAs reports whether recorded is the same alert as e, and was open and had not
// had its last acknowledgement at now.
func (e *Episode) isStillUnacknowledgedAs(recorded *Alert, now vitals.Time) bool {
	return recorded != nil && recorded.ConditionStartTime == e.ConditionStartTime &&
		now < cmp.Or(recorded.AcknowledgedAt, recorded.EndedAt, vitals.Forever)
}

// getAnswerTime returns when an alert that sounded at raisedAt is acknowledged. recorded is the real
// alert that was open then, or nil. It holds the times of only its first and last answers.
func getAnswerTime(raisedAt vitals.Time, recorded *Alert) vitals.Time {
	assumed := raisedAt.Add(assumedAnswerDelay)
	switch {
	case recorded == nil:
		return assumed
	case raisedAt <= recorded.FirstAnsweredAt:
		return recorded.FirstAnsweredAt
	case recorded.FirstAnsweredAt != 0 && assumed < recorded.RaisedAt:
		return assumed
	case raisedAt <= recorded.AcknowledgedAt:
		return recorded.AcknowledgedAt
	case recorded.AcknowledgedAt != 0:
		return assumed
	default:
		return cmp.Or(recorded.EndedAt, vitals.Forever).Add(assumedAnswerDelay)
	}
}
