package notifier

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/platform/truncate"
)

const maxErrorMessageBytes = 300

var errChannelDeleted = errors.New("the channel no longer exists")

// deletedChannelSender is the Sender of a channel that a delivery names and that has no record.
type deletedChannelSender struct{}

func (deletedChannelSender) Send(context.Context, notifications.Message) error {
	return errChannelDeleted
}
func (deletedChannelSender) Close() {}

func (s *session) getOrCreateOutbox(channelID string) *channelOutbox {
	if s.outboxesByID[channelID] == nil {
		s.outboxesByID[channelID] = newChannelOutbox()
	}
	return s.outboxesByID[channelID]
}

// updateOutboxMembership keeps d in its channel's outbox for as long as d is outstanding.
func (s *session) updateOutboxMembership(d *delivery) {
	channelID := d.Target.GetChannelID()
	if channelID == "" {
		return
	}
	if o := s.getOrCreateOutbox(channelID); d.IsOutstanding() {
		o.deliveries[d] = struct{}{}
	} else {
		delete(o.deliveries, d)
	}
}

// refreshSender gives o a sender for the current configuration of channelID. A new configuration
// clears the record of the previous one's failure.
func (s *session) refreshSender(channelID string, o *channelOutbox) {
	channel, exists := s.findChannel(channelID)
	channel.ID = channelID
	if o.sender != nil && reflect.DeepEqual(channel, o.channel) {
		return
	}
	if o.sender != nil {
		s.background.Go(o.sender.Close)
	}
	o.channel = channel
	o.lastFailureAt = time.Time{}
	o.sender = deletedChannelSender{}
	if exists {
		o.sender = s.NewSender(channel)
	}
}

// closeSenders waits for the attempts inflight, and closes every sender.
func (s *session) closeSenders() {
	s.background.Wait()
	for _, o := range s.outboxesByID {
		if o.sender != nil {
			o.sender.Close()
		}
	}
}

// startDueAttempts starts a goroutine for each message that a channel can take at now. A lower
// alert starts only once no high one is waiting for its first attempt.
func (s *session) startDueAttempts(ctx context.Context, now time.Time) {
	for channelID, o := range s.outboxesByID {
		s.refreshSender(channelID, o)
		limits := getChannelLimits(o.channel)
		startPartition := func(partition *priorityPartition, due []*delivery, maxInflight int) {
			for _, d := range partition.assignMessageIDs(due, limits.maxGroupSize, now) {
				s.recordDeliveryChange(d)
			}
			if limits.maxGroupSize > 1 {
				// A successor could group these differently, so each waits until its message id is saved.
				due = slices.DeleteFunc(slices.Clone(due), func(d *delivery) bool { return d.MessageID != d.savedMessageID })
			}
			for _, a := range partition.startAttempts(due, maxInflight) {
				s.runAttempt(ctx, o, a)
			}
		}
		high, other := o.listDueDeliveries(now)
		startPartition(&o.highPartition, high, limits.maxInflightHigh)
		if !slices.ContainsFunc(high, func(d *delivery) bool { return d.AttemptCount == 0 && !d.isInflight }) {
			startPartition(&o.otherPartition, other, limits.maxInflightOther)
		}
	}
}

// runAttempt sends a's message in a new goroutine, which then records the result.
func (s *session) runAttempt(ctx context.Context, o *channelOutbox, a *attempt) {
	message := notifications.Message{ID: a.deliveries[0].MessageID}
	for _, d := range a.deliveries {
		message.Notifications = append(message.Notifications, notifications.Notification{
			DeliveryID: d.ID, Event: d.Event, CreatedAt: d.CreatedAt, WardName: s.getWardName(d.chain.Alert.WardID), Alert: d.chain.Alert,
		})
	}
	send := s.prepareSend(o)
	s.background.Go(func() {
		if err := send(ctx, message); ctx.Err() == nil {
			s.withLock(func(now time.Time) { s.finishAttempt(o, a, err, now) })
		}
	})
}

// prepareSend returns a function that sends a message with o's current sender, and records the
// result in o and in the metrics. Call prepareSend with s.mu locked, and its result with s.mu
// unlocked.
func (s *session) prepareSend(o *channelOutbox) func(context.Context, notifications.Message) error {
	sender := o.sender
	channel := o.channel
	return func(ctx context.Context, message notifications.Message) error {
		attemptCtx, cancel := context.WithTimeout(ctx, getChannelLimits(channel).attemptTimeout)
		defer cancel()
		err := sender.Send(attemptCtx, message)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil {
			s.metrics.sentMessages.WithLabelValues(channel.ID).Inc()
			s.withLock(func(time.Time) { o.lastFailureAt = time.Time{} })
			return nil
		}
		err = errors.New(truncate.ToBytes(err.Error(), maxErrorMessageBytes))
		s.metrics.failedAttempts.WithLabelValues(channel.ID).Inc()
		if channel.ID == notifications.EscalationChannelID {
			s.metrics.failedEscalations.Inc()
		}
		o.logLimiter.Do(func() { s.Log.Warn("cannot send a notification", "channel", channel.ID, "error", err) })
		s.withLock(func(now time.Time) {
			o.lastFailureAt = now
			o.lastErrorMessage = err.Error()
		})
		return err
	}
}

// finishAttempt records sendErr, the result of a, in each of a's deliveries. Only the first failure
// of a delivery is saved at once, so that a dead channel causes no steady writes.
func (s *session) finishAttempt(o *channelOutbox, a *attempt, sendErr error, now time.Time) {
	a.setInflight(false)
	for _, d := range a.deliveries {
		d.AttemptCount++
		d.retryAt = now.Add(retryDelay)
		wasRetrying := d.IsRetrying
		switch {
		case sendErr == nil:
			d.markDelivered(now)
		case d.IsOutstanding():
			d.markFailed(notifications.FailureChannelError, sendErr.Error())
		}
		if !wasRetrying || !d.IsRetrying {
			s.recordDeliveryChange(d)
		}
		s.requestEvaluation(d.chain)
	}
	// A member of the group that a did not include needs a new id, or the receiver would discard it
	// as a repeat.
	for d := range o.deliveries {
		if d.MessageID == a.deliveries[0].MessageID && !slices.Contains(a.deliveries, d) {
			d.MessageID = ""
			s.recordDeliveryChange(d)
		}
	}
}
