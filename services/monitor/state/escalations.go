package state

import "slices"

// A PagingFailure names the wards whose heartbeats report that notifications are not being
// delivered.
type PagingFailure struct {
	AffectsAllWards bool
	WardIDs         []string
}

func (f PagingFailure) affectsWard(wardID string) bool {
	return f.AffectsAllWards || slices.Contains(f.WardIDs, wardID)
}

// MarkAlertsEscalated records that the chain of each of alertIDs has escalated. It skips an unknown id.
func (state *State) MarkAlertsEscalated(alertIDs []string) {
	for _, id := range alertIDs {
		if c := state.findAlertStateByAlertID(id); c != nil {
			c.MarkEscalated(id)
		}
	}
}
