package notifier

import (
	"cmp"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// pendingDeliveryTimeout is how long a step waits for a phone or a channel to take a
	// notification, before the next step begins.
	pendingDeliveryTimeout = 10 * time.Second
	// followUpTimeout is how long after an alert's end its follow-up is retried.
	followUpTimeout = time.Hour
)

// evaluateChain makes c's deliveries match what its alert, its ward's policy and the assignments
// call for at now. It creates the missing deliveries, and cancels those that are no longer needed.
func (s *session) evaluateChain(c *chain, now time.Time) {
	for _, d := range c.Deliveries {
		d.isRequired = false
	}
	raiseRound := round{RaiseCount: c.Alert.RaiseCount}
	if c.Alert.IsAwaitingResponse() {
		s.requireDueSteps(c, now)
		if s.EscalationChannel != nil && c.Alert.EscalatedAt != 0 {
			s.requireDelivery(c, deliveryKey{round: raiseRound, target: notifications.NewChannelTarget(notifications.EscalationChannelID)}, now)
		}
	}
	for _, target := range c.FollowUpTargets {
		switch {
		case c.Alert.EndedAt != 0 && now.Sub(c.updatedAt) < followUpTimeout:
			s.requireDelivery(c, deliveryKey{round: raiseRound, target: target, followUp: notifications.EventEnded}, now)
		case c.Alert.EndedAt == 0 && c.Alert.AcknowledgedAt != 0:
			s.requireDelivery(c, deliveryKey{round: raiseRound, target: target, followUp: notifications.EventAcknowledged}, now)
		}
	}
	for _, d := range c.Deliveries {
		if !d.isRequired && d.IsOutstanding() {
			d.State = notifications.StateFailed
			d.FailureReason = cmp.Or(d.FailureReason, notifications.FailureCancelled)
			d.IsRetrying = false
			s.recordDeliveryChange(d)
		}
	}
}

// requireDueSteps requires the deliveries of each step that has begun. A step begins after its
// delay, or as soon as the previous step is reaching no one or has been passed on.
func (s *session) requireDueSteps(c *chain, now time.Time) {
	if current := c.getCurrentRound(); current != c.Round {
		c.Round = current
		c.StartedStepCount = 0
	}
	assignments := s.Tables.GetAssignments(c.Alert.WardID, vitals.FromTime(now))
	isPreviousStepExhausted := false
	hasEarlierRecipient := false
	for index, step := range s.Tables.GetPolicy(c.Alert.WardID).GetSteps(c.Round.Priority) {
		if index >= c.StartedStepCount {
			if !isPreviousStepExhausted && now.Sub(c.raisedAt) < time.Duration(step.DelaySeconds)*time.Second {
				return
			}
			c.StartedStepCount = index + 1
		}
		recipients := assignments.ResolveTargets(step, c.Alert.Bed)
		isReachingSomeone := false
		wasPassedOn := false
		for _, target := range recipients {
			if c.wasPassedOnBy(target) {
				wasPassedOn = wasPassedOn || c.findDelivery(deliveryKey{round: c.Round, stepNumber: index + 1, target: target}) != nil
				continue
			}
			d := s.requireDelivery(c, deliveryKey{round: c.Round, stepNumber: index + 1, target: target}, now)
			isReachingSomeone = s.isReachingRecipient(d, now) || isReachingSomeone
			c.HasEscalated = c.HasEscalated || hasEarlierRecipient
		}
		hasEarlierRecipient = hasEarlierRecipient || len(recipients) > 0
		isPreviousStepExhausted = wasPassedOn || !isReachingSomeone
	}
}

func (c *chain) findDelivery(key deliveryKey) *delivery {
	for _, d := range c.Deliveries {
		if d.getKey() == key {
			return d
		}
	}
	return nil
}

// requireDelivery returns the delivery of c that key identifies, which it creates if there is none
// and resumes if it was cancelled. It fails a pending delivery to a phone that is not responding.
func (s *session) requireDelivery(c *chain, key deliveryKey, now time.Time) *delivery {
	d := c.findDelivery(key)
	if d == nil {
		d = s.addDelivery(c, key, now)
	}
	d.isRequired = true
	if d.State != notifications.StateDelivered && !d.IsOutstanding() {
		d.State = notifications.StatePending
		d.FailureReason = ""
		d.MessageID = "" // its group may have been sent without it
		d.queuedAt = now
		s.recordDeliveryChange(d)
	}
	if userID := d.Target.GetUserID(); userID != "" && d.State == notifications.StatePending {
		if !s.presence.isPhoneLive(c.Alert.WardID, userID, now) || now.Sub(d.queuedAt) >= pendingDeliveryTimeout {
			d.markFailed(notifications.FailurePhoneNotLive, "")
			s.recordDeliveryChange(d)
		}
	}
	return d
}

// addDelivery appends to c a delivery for key that has no state yet.
func (s *session) addDelivery(c *chain, key deliveryKey, now time.Time) *delivery {
	event := notifications.EventRaised
	if slices.Contains(c.FollowUpTargets, key.target) || slices.ContainsFunc(c.Deliveries, func(d *delivery) bool { return d.Target == key.target }) {
		event = notifications.EventContinued
	} else if channel, _ := s.findChannel(key.target.GetChannelID()); channel.Type == notifications.ChannelHL7 {
		c.FollowUpTargets = append(c.FollowUpTargets, key.target)
	}
	d := &delivery{Round: key.round, chain: c, Delivery: notifications.Delivery{
		ID: key.deriveDeliveryID(c.Alert.ID), AlertID: c.Alert.ID, CreatedAt: vitals.FromTime(now),
		Target: key.target, StepNumber: key.stepNumber, Event: cmp.Or(key.followUp, event),
	}}
	c.Deliveries = append(c.Deliveries, d)
	return d
}

func (d *delivery) markFailed(reason notifications.FailureReason, errorMessage string) {
	d.State = notifications.StateFailed
	d.IsRetrying = true
	d.FailureReason = reason
	d.ErrorMessage = errorMessage
}

func (d *delivery) markDelivered(now time.Time) {
	d.State = notifications.StateDelivered
	d.DeliveredAt = vitals.FromTime(now)
	d.IsRetrying = false
	d.FailureReason = ""
	d.ErrorMessage = ""
}

// isReachingRecipient reports whether d has reached, or may be about to reach, its recipient. A
// phone counts only while it stays live, which is unknown early in a session.
func (s *session) isReachingRecipient(d *delivery, now time.Time) bool {
	if d.State != notifications.StateDelivered {
		return d.State == notifications.StatePending && now.Sub(d.queuedAt) < pendingDeliveryTimeout
	}
	userID := d.Target.GetUserID()
	return userID == "" || s.presence.isPhoneLive(d.chain.Alert.WardID, userID, now) || now.Sub(s.startedAt) < presenceTimeout
}

// passOnAlert stops the phone of userID from sounding for alertID, and starts the next step. It
// returns a Conflict error, and changes nothing, if no one else can be reached.
func (s *session) passOnAlert(alertID, userID string, now time.Time) error {
	c := s.chainsByAlertID[alertID]
	target := notifications.NewUserTarget(userID)
	isOnUsersPhone := func(d *delivery) bool { return d.isOnPhone() && d.Target == target }
	switch {
	case c != nil && c.wasPassedOnBy(target):
		return nil
	case c == nil || !slices.ContainsFunc(c.Deliveries, isOnUsersPhone):
		return apperr.Conflict.New("alert_not_sent_to_you", "this alert is not waiting for you")
	case !s.canReachOtherRecipient(c, target, now):
		return apperr.Conflict.New("no_one_to_pass_to", "no one else can be reached, so this alert stays with you; call for help")
	}
	for _, d := range c.Deliveries {
		if isOnUsersPhone(d) {
			d.PassedOnAt = vitals.FromTime(now)
			if d.State != notifications.StateDelivered {
				d.markDelivered(now)
			}
			s.recordDeliveryChange(d)
		}
	}
	s.evaluateChain(c, now)
	s.workSignal.Send()
	return nil
}

// canReachOtherRecipient reports whether c's steps name a live phone other than that of excluded,
// or have yet to use a working channel.
func (s *session) canReachOtherRecipient(c *chain, excluded notifications.Target, now time.Time) bool {
	assignments := s.Tables.GetAssignments(c.Alert.WardID, vitals.FromTime(now))
	for index, step := range s.Tables.GetPolicy(c.Alert.WardID).GetSteps(c.Round.Priority) {
		for _, target := range assignments.ResolveTargets(step, c.Alert.Bed) {
			if channelID := target.GetChannelID(); channelID != "" {
				if index >= c.StartedStepCount && !s.getOrCreateOutbox(channelID).isFailing(now) {
					return true
				}
			} else if target != excluded && !c.wasPassedOnBy(target) && s.presence.isPhoneLive(c.Alert.WardID, target.GetUserID(), now) {
				return true
			}
		}
	}
	return false
}

// recordDeliveryChange gives d a new revision, schedules its save, and updates its channel's outbox.
func (s *session) recordDeliveryChange(d *delivery) {
	d.chain.Revision++
	d.Revision = d.chain.Revision
	s.journal.unsavedChains[d.chain] = struct{}{}
	s.saveSignal.Send()
	s.broadcastSignal.Send()
	s.updateOutboxMembership(d)
}
