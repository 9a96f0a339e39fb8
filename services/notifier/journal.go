package notifier

// The notifier queue is also the notifier's journal. The monitor publishes alert revisions to it,
// and the active notifier publishes each chain that changes. No message is acknowledged until a
// later snapshot of every chain is in the queue, so the next notifier reads the whole state, even
// while the store is down. The highest revision of an alert or a chain wins, whatever the order.

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/publisher"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
)

const (
	chainEntryKind     = "chain"
	endMarkerEntryKind = "end_marker"

	// compactionMessageThreshold must stay well below queuePrefetchCount, at which the queue stops
	// delivering.
	queuePrefetchCount         = 2000
	compactionMessageThreshold = 500
	compactionInterval         = time.Minute

	maxChainsPerMessage     = 200
	maxDeliveriesPerMessage = 1000
	// minSaveInterval is the pause after each save, so that a burst of changes needs few writes.
	minSaveInterval         = 25 * time.Millisecond
	journalOperationTimeout = 10 * time.Second
)

// journalState tracks what a session has yet to save, acknowledge and store.
type journalState struct {
	unsavedChains       map[*chain]struct{}
	lastQueueDelivery   queue.Delivery
	unackedMessageCount int
	// unstoredDeliveries holds a copy of each delivery that is in the journal, and not yet in the
	// store queue.
	unstoredDeliveries map[*delivery]notifications.Delivery
}

func newJournalState() journalState {
	return journalState{unsavedChains: map[*chain]struct{}{}, unstoredDeliveries: map[*delivery]notifications.Delivery{}}
}

func (n *Notifier) publishToJournal(ctx context.Context, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, journalOperationTimeout)
	defer cancel()
	if err := n.Broker.Publish(ctx, topology.NotifierQueue, body); err != nil {
		return fmt.Errorf("write to the notifier queue: %w", err)
	}
	return nil
}

// recoverChains applies every message that is in the queue, starting with message. It sends no
// notification, because a later message may show that one is not needed.
func (s *session) recoverChains(ctx context.Context, message queue.Delivery) error {
	endMarker := envelope.NewEntry(endMarkerEntryKind, rand.Text())
	if err := s.publishToJournal(ctx, envelope.Envelope{Entries: []envelope.Entry{endMarker}}.Encode()); err != nil {
		return err
	}
	for {
		entries, err := s.applyQueueMessage(message, true)
		if err != nil {
			return err
		}
		if len(entries) == 1 && slices.Equal(entries[0].Body, endMarker.Body) {
			break
		}
		if s.journal.unackedMessageCount >= compactionMessageThreshold {
			if err := s.writeChains(ctx, true); err != nil {
				return err
			}
		}
		var isOpen bool
		select {
		case message, isOpen = <-s.consumer.Deliveries():
			if !isOpen {
				return errSubscriptionLost
			}
		case <-time.After(journalOperationTimeout):
			return errors.New("the notifier queue has stopped delivering")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	clear(s.journal.unstoredDeliveries)
	for _, c := range s.chainsByAlertID {
		for _, d := range c.Deliveries {
			d.chain = c
			d.queuedAt = time.Now()
			d.savedMessageID = d.MessageID
			s.journal.unstoredDeliveries[d] = d.Delivery
			s.updateOutboxMembership(d)
		}
	}
	s.historySignal.Send()
	return nil
}

// applyQueueMessage applies the alert revisions in message and, if isRecovering, the saved chains.
// It returns the message's entries. The error is envelope.ErrNewerFormat, which leaves the queue to
// a later release.
func (s *session) applyQueueMessage(message queue.Delivery, isRecovering bool) ([]envelope.Entry, error) {
	e, err := envelope.Decode(message.Body)
	if errors.Is(err, envelope.ErrNewerFormat) {
		return nil, err
	}
	isReadable := err == nil
	var chains []chain
	for _, entry := range e.Entries {
		var c chain
		switch {
		case entry.Kind == alerts.QueueEntryKind:
			err = json.Unmarshal(entry.Body, &c.Alert)
		case entry.Kind == chainEntryKind && isRecovering:
			err = json.Unmarshal(entry.Body, &c)
		default:
			continue
		}
		if err != nil || c.Alert.ID == "" || slices.Contains(c.Deliveries, nil) {
			isReadable = false
			continue
		}
		chains = append(chains, c)
	}
	if !isReadable {
		s.Log.Error("skipping unreadable data in the notifier queue; the monitor's list of open alerts will replace it")
	}
	s.withLock(func(now time.Time) {
		for _, saved := range chains {
			if c := s.applyAlertRevision(saved.Alert, now); saved.Revision > c.Revision {
				c.chainProgress = saved.chainProgress
			}
		}
		s.journal.lastQueueDelivery = queue.Delivery{AckTag: message.AckTag}
		s.journal.unackedMessageCount++
		if s.journal.unackedMessageCount >= compactionMessageThreshold {
			s.saveSignal.Send()
		}
	})
	return e.Entries, nil
}

// consumeAlertRevisions applies the queue's messages until the subscription or ctx ends.
func (s *session) consumeAlertRevisions(ctx context.Context) error {
	for {
		select {
		case message, isOpen := <-s.consumer.Deliveries():
			if !isOpen {
				return errSubscriptionLost
			}
			if _, err := s.applyQueueMessage(message, false); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// saveChains writes the changed chains to the journal, and compacts it, until a write fails. When
// ctx ends it saves once more, so that a planned restart repeats no finished delivery.
func (s *session) saveChains(ctx context.Context) error {
	for compactionTicks := time.Tick(compactionInterval); ; {
		isCompaction := true
		select {
		case <-compactionTicks:
		case <-s.saveSignal:
			s.withLock(func(time.Time) { isCompaction = s.journal.unackedMessageCount >= compactionMessageThreshold })
		case <-ctx.Done():
			finalCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			return errors.Join(ctx.Err(), s.writeChains(finalCtx, false))
		}
		if err := s.writeChains(ctx, isCompaction); err != nil && ctx.Err() == nil {
			return err
		}
		_ = retry.Sleep(ctx, minSaveInterval) // the select handles the end of ctx
	}
}

// writeChains publishes the unsaved chains. If isCompaction, it publishes every chain, and then
// acknowledges the messages that were applied before.
func (s *session) writeChains(ctx context.Context, isCompaction bool) error {
	var entries []envelope.Entry
	var lastApplied queue.Delivery
	hasMessagesToAck := false
	savedDeliveries := map[*delivery]notifications.Delivery{}
	s.withLock(func(time.Time) {
		chains := maps.Keys(s.journal.unsavedChains)
		if isCompaction {
			chains = maps.Values(s.chainsByAlertID)
			lastApplied = s.journal.lastQueueDelivery
			hasMessagesToAck = s.journal.unackedMessageCount > 0
			s.journal.unackedMessageCount = 0
		}
		for c := range chains {
			entries = append(entries, envelope.NewEntry(chainEntryKind, c))
			for _, d := range c.Deliveries {
				if d.storedRevision != d.Revision {
					savedDeliveries[d] = d.Delivery
				}
			}
		}
		clear(s.journal.unsavedChains)
	})
	if isCompaction && len(entries) == 0 {
		entries = append(entries, envelope.NewEntry(endMarkerEntryKind, "")) // keeps the queue from being empty
	}
	for batch := range slices.Chunk(entries, maxChainsPerMessage) {
		if err := s.publishToJournal(ctx, envelope.Envelope{Entries: batch}.Encode()); err != nil {
			return err
		}
	}
	s.withLock(func(time.Time) {
		for d, saved := range savedDeliveries {
			s.journal.unstoredDeliveries[d] = saved
			if d.savedMessageID != saved.MessageID {
				d.savedMessageID = saved.MessageID
				s.workSignal.Send()
			}
		}
	})
	s.historySignal.Send()
	if !hasMessagesToAck {
		return nil
	}
	return s.consumer.Ack(lastApplied)
}

// publishDeliveryHistory sends the saved deliveries to the store queue until ctx ends. A full store
// queue delays only this goroutine.
func (s *session) publishDeliveryHistory(ctx context.Context) error {
	for {
		select {
		case <-s.historySignal:
		case <-ctx.Done():
			return ctx.Err()
		}
		unstored := map[*delivery]notifications.Delivery{}
		s.withLock(func(time.Time) { unstored, s.journal.unstoredDeliveries = s.journal.unstoredDeliveries, unstored })
		for batch := range slices.Chunk(slices.Collect(maps.Values(unstored)), maxDeliveriesPerMessage) {
			var e envelope.Envelope
			for _, d := range batch {
				e.Entries = append(e.Entries, envelope.NewEntry(notifications.DeliveryEntryKind, d))
			}
			if err := publisher.SendUntilConfirmed(ctx, s.Broker, topology.StoreQueue, e.Encode(), s.Log, "queue deliveries for the store"); err != nil {
				return err
			}
		}
		s.withLock(func(time.Time) {
			for d, published := range unstored {
				d.storedRevision = published.Revision
			}
		})
	}
}
