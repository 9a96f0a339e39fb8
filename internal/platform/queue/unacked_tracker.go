package queue

import (
	"errors"
	"sync/atomic"
)

// UnackedTracker records, for a back end, the deliveries that one consumer has not acknowledged.
// Tags are unique across trackers, so a delivery from a lost subscription can never acknowledge a
// message of the next one.
//
// The zero value is empty. It is not safe for concurrent use.
type UnackedTracker[T any] struct {
	baseTag         uint64 // one less than the first tag
	ackedCount      uint64
	unackedMessages []T
}

// tagSequenceBits is the number of low bits of a tag that hold the delivery's sequence number. The
// high bits hold the tracker's number.
const tagSequenceBits = 40

var lastTrackerNumber atomic.Uint64

// Add records message as delivered and unacknowledged, and returns the tag with which AckUpTo
// acknowledges it.
func (l *UnackedTracker[T]) Add(message T) uint64 {
	if l.baseTag == 0 {
		l.baseTag = lastTrackerNumber.Add(1) << tagSequenceBits
	}
	l.unackedMessages = append(l.unackedMessages, message)
	return l.baseTag + l.ackedCount + uint64(len(l.unackedMessages))
}

// AckUpTo removes and returns the deliveries up to and including tag. It returns none if tag is
// already acknowledged, and an error if this tracker did not issue tag.
func (l *UnackedTracker[T]) AckUpTo(tag uint64) ([]T, error) {
	if tag <= l.baseTag || tag-l.baseTag > l.ackedCount+uint64(len(l.unackedMessages)) {
		return nil, errors.New("the delivery is not this consumer's")
	}
	n := max(tag-l.baseTag, l.ackedCount) - l.ackedCount
	acked := l.unackedMessages[:n:n]
	l.unackedMessages = l.unackedMessages[n:]
	l.ackedCount += n
	return acked, nil
}

// Unacked returns the unacknowledged deliveries, oldest first.
func (l *UnackedTracker[T]) Unacked() []T { return l.unackedMessages }

// CloseAndDrain closes the delivery channel of a consumer that has ended, and discards its unread
// deliveries, since they will be redelivered to another consumer.
func CloseAndDrain(deliveries chan Delivery) {
	close(deliveries)
	for range deliveries {
		continue
	}
}
