package queueloss

import (
	"cmp"
	"slices"
)

// maxSequenceRangesPerBridge keeps a bridge's progress record far below the store's size limit.
// Beyond this number, the oldest ranges are joined, and the sequence numbers between them are not
// counted as lost.
const maxSequenceRangesPerBridge = 20_000

// sequenceRange is a half-open range [start, end) of reading sequence numbers. A bridge numbers its
// readings from 0.
type sequenceRange [2]int64

// bridgeSequenceProgress holds the sequence numbers that the writers have received from one run of one
// bridge.
type bridgeSequenceProgress struct {
	BridgeID string `json:"bridge"`
	// ReceivedRanges are sorted and disjoint after a call to merge. An empty range comes from a
	// heartbeat with no readings, and shows only how many readings the bridge had sent before that
	// heartbeat.
	ReceivedRanges []sequenceRange `json:"ranges"`
	// LastSentAtMillis is the time of the newest message, in Unix milliseconds.
	LastSentAtMillis int64 `json:"last_sent"`
}

// merge adds the received ranges of other to p. Merging the same ranges again changes nothing.
func (p *bridgeSequenceProgress) merge(other bridgeSequenceProgress) {
	p.BridgeID = other.BridgeID
	p.LastSentAtMillis = max(p.LastSentAtMillis, other.LastSentAtMillis)
	all := slices.Concat(p.ReceivedRanges, other.ReceivedRanges)
	slices.SortFunc(all, func(a, b sequenceRange) int { return cmp.Compare(a[0], b[0]) })
	p.ReceivedRanges = nil
	for _, next := range all {
		lastIndex := len(p.ReceivedRanges) - 1
		if lastIndex >= 0 && next[0] <= p.ReceivedRanges[lastIndex][1] {
			p.ReceivedRanges[lastIndex][1] = max(p.ReceivedRanges[lastIndex][1], next[1])
		} else {
			p.ReceivedRanges = append(p.ReceivedRanges, next)
		}
	}
	if excess := len(p.ReceivedRanges) - maxSequenceRangesPerBridge; excess > 0 {
		p.ReceivedRanges[excess][0] = p.ReceivedRanges[0][0]
		p.ReceivedRanges = p.ReceivedRanges[excess:]
	}
}

// getSentReadingCount returns how many readings the bridge is known to have sent.
func (p *bridgeSequenceProgress) getSentReadingCount() int64 {
	if len(p.ReceivedRanges) == 0 {
		return 0
	}
	return p.ReceivedRanges[len(p.ReceivedRanges)-1][1]
}

// countMissingSequenceNumbers returns how many sequence numbers below limit are in no range.
func (p *bridgeSequenceProgress) countMissingSequenceNumbers(limit int64) int64 {
	missingCount := limit
	for _, received := range p.ReceivedRanges {
		missingCount -= min(received[1], limit) - min(received[0], limit)
	}
	return missingCount
}
