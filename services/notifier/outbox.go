package notifier

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
)

const (
	retryDelay = 5 * time.Second

	// maxUndeliveredAge is how long a delivery may wait before its channel counts as failing, even
	// if no attempt has failed.
	maxUndeliveredAge = time.Minute
	// failureNoticeDuration is how long a channel counts as failing after a failed attempt, unless
	// a later attempt succeeds.
	failureNoticeDuration = 15 * time.Minute

	// A partition sends up to maxUngroupedBurst deliveries singly, and regains one every groupInterval.
	// Beyond that it sends groups, once every groupInterval.
	maxUngroupedBurst = 20
	groupInterval     = time.Second
)

// channelLimits holds the limits that depend on a channel's protocol.
type channelLimits struct {
	attemptTimeout   time.Duration
	maxInflightHigh  int // messages about high alerts
	maxInflightOther int
	maxGroupSize     int
}

var limitsByChannelType = map[notifications.ChannelType]channelLimits{
	notifications.ChannelWebhook: {5 * time.Second, 32, 8, 100},
	notifications.ChannelNtfy:    {5 * time.Second, 32, 8, 25}, // 25 lines fit ntfy's limit of 4,096 bytes
	notifications.ChannelSMTP:    {15 * time.Second, 8, 2, 200},
	notifications.ChannelHL7:     {10 * time.Second, 1, 1, 1},
}

func getChannelLimits(channel notifications.Channel) channelLimits {
	limits := limitsByChannelType[cmp.Or(channel.Type, notifications.ChannelWebhook)]
	if channel.ID == notifications.EscalationChannelID {
		limits.maxGroupSize = 1 // its released payload holds one alert
	}
	return limits
}

// A channelOutbox holds the outstanding deliveries of one channel, and decides which to send next.
// It does no I/O. Channels share nothing, so one that is dead delays no other.
type channelOutbox struct {
	channel notifications.Channel // the configuration of sender
	sender  notifications.Sender  // nil until the first attempt

	deliveries                    map[*delivery]struct{}
	highPartition, otherPartition priorityPartition
	lastFailureAt                 time.Time // zero if the last attempt succeeded
	lastErrorMessage              string
	logLimiter                    rate.Sometimes
}

// A priorityPartition is the share of a channel that high alerts have, or that the others have, so that a
// high alert never waits for a lower one.
type priorityPartition struct {
	inflightCount       int
	inflightCountByWard map[string]int
	ungroupedLimiter    *rate.Limiter
	nextGroupAt         time.Time
}

// An attempt is one transmission of one message.
type attempt struct {
	deliveries []*delivery // most urgent first
	partition  *priorityPartition
	wardID     string // that of the first delivery, when the attempt was built
}

func newChannelOutbox() *channelOutbox {
	newPartition := func() priorityPartition {
		return priorityPartition{inflightCountByWard: map[string]int{}, ungroupedLimiter: rate.NewLimiter(rate.Every(groupInterval), maxUngroupedBurst)}
	}
	return &channelOutbox{deliveries: map[*delivery]struct{}{}, highPartition: newPartition(), otherPartition: newPartition(), logLimiter: rate.Sometimes{Interval: retryDelay}}
}

// listDueDeliveries returns the deliveries that may be sent at now, for high alerts and for the
// others. A follow-up waits for its alert's earlier message, which would otherwise overtake it.
func (o *channelOutbox) listDueDeliveries(now time.Time) (high, other []*delivery) {
	for d := range o.deliveries {
		isInflightToSameTarget := func(earlier *delivery) bool { return earlier.isInflight && earlier.Target == d.Target }
		switch {
		case now.Before(d.retryAt) || slices.ContainsFunc(d.chain.Deliveries, isInflightToSameTarget):
		case cmp.Or(d.Round.Priority, d.chain.Alert.Priority) == alerts.PriorityHigh && !d.Event.IsFollowUp():
			high = append(high, d)
		default:
			other = append(other, d)
		}
	}
	return high, other
}

// assignMessageIDs gives each delivery in due that has no message id its own id or, in a storm,
// that of a group of up to maxGroupSize. It returns the deliveries that it changed. A delivery
// keeps its message id, so that every repeat carries the same one.
func (p *priorityPartition) assignMessageIDs(due []*delivery, maxGroupSize int, now time.Time) (assigned []*delivery) {
	assigned = slices.DeleteFunc(slices.Clone(due), func(d *delivery) bool { return d.MessageID != "" })
	switch {
	case len(assigned) == 0:
		return nil
	case maxGroupSize == 1 || !now.Before(p.nextGroupAt) && p.ungroupedLimiter.AllowN(now, len(assigned)):
		maxGroupSize = 1
	case now.Before(p.nextGroupAt):
		return nil
	default:
		p.nextGroupAt = now.Add(groupInterval)
		p.ungroupedLimiter.AllowN(now, int(p.ungroupedLimiter.TokensAt(now)))
	}
	slices.SortFunc(assigned, compareByUrgency)
	for group := range slices.Chunk(assigned, maxGroupSize) {
		messageID := group[0].ID
		for _, d := range group[1:] {
			messageID = hashToID(messageID, d.ID)
		}
		for _, d := range group {
			d.MessageID = messageID
		}
	}
	return assigned
}

func compareByUrgency(a, b *delivery) int {
	return cmp.Or(alerts.CompareByUrgency(a.chain.Alert, b.chain.Alert), cmp.Compare(a.CreatedAt, b.CreatedAt), cmp.Compare(a.StepNumber, b.StepNumber))
}

// startAttempts marks as inflight, and returns, as many messages of due as maxInflight allows. The
// ward with the fewest messages inflight is next, and within a ward the message with the fewest
// attempts, then the most urgent.
func (p *priorityPartition) startAttempts(due []*delivery, maxInflight int) (started []*attempt) {
	if p.inflightCount >= maxInflight {
		return nil
	}
	attemptsByMessageID := map[string]*attempt{}
	for _, d := range due {
		if d.MessageID == "" {
			continue
		}
		if attemptsByMessageID[d.MessageID] == nil {
			attemptsByMessageID[d.MessageID] = &attempt{partition: p, wardID: d.chain.Alert.WardID}
		}
		attemptsByMessageID[d.MessageID].deliveries = append(attemptsByMessageID[d.MessageID].deliveries, d)
	}
	candidates := slices.Collect(maps.Values(attemptsByMessageID))
	for _, a := range candidates {
		slices.SortFunc(a.deliveries, compareByUrgency)
	}
	for p.inflightCount < maxInflight && len(candidates) > 0 {
		next := slices.MinFunc(candidates, p.compareAttempts)
		candidates = slices.DeleteFunc(candidates, func(a *attempt) bool { return a == next })
		next.setInflight(true)
		started = append(started, next)
	}
	return started
}

func (p *priorityPartition) compareAttempts(a, b *attempt) int {
	if order := cmp.Or(p.inflightCountByWard[a.wardID]-p.inflightCountByWard[b.wardID], a.deliveries[0].AttemptCount-b.deliveries[0].AttemptCount); order != 0 {
		return order
	}
	return compareByUrgency(a.deliveries[0], b.deliveries[0])
}

func (a *attempt) setInflight(isInflight bool) {
	change := -1
	if isInflight {
		change = 1
	}
	a.partition.inflightCount += change
	a.partition.inflightCountByWard[a.wardID] += change
	for _, d := range a.deliveries {
		d.isInflight = isInflight
	}
}

// isFailing reports whether o's last attempt failed recently, or an outstanding delivery has failed
// or has reached maxUndeliveredAge.
func (o *channelOutbox) isFailing(now time.Time) bool {
	for d := range o.deliveries {
		if d.IsRetrying || now.Sub(d.queuedAt) >= maxUndeliveredAge {
			return true
		}
	}
	return !o.lastFailureAt.IsZero() && now.Sub(o.lastFailureAt) < failureNoticeDuration
}
