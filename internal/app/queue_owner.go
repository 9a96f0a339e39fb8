package app

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
)

const queueOwnerFormatVersion = 1

var (
	errQueueOwnedByOtherSite = errors.New("this queue belongs to a site with another database, whose waiting readings this server would take; " +
		"check --mongo, name another virtual host in --amqp or, if that site is gone for good, delete the queue wardwire.site-owner")
	errRestoreQueueInUse = errors.New("this queue belongs to a stopped site, whose waiting readings and open alerts the restored site would take; " +
		"for a copy, name another virtual host in --amqp; to replace that site, add --take-over-queue")
)

// A queueOwnerMessage is a message of topology.SiteOwnerQueue.
type queueOwnerMessage struct {
	FormatVersion int    `json:"v"`
	SiteID        string `json:"site"`
}

// claimQueue records siteID as the owner of broker's queues, unless they have an owner. It reports
// whether siteID is the owner.
func claimQueue(ctx context.Context, broker queue.DurableQueues, siteID string) (isOwner bool, err error) {
	var owners []queueOwnerMessage
	err = broker.Peek(ctx, topology.SiteOwnerQueue, func(body []byte) error {
		var owner queueOwnerMessage
		if json.Unmarshal(body, &owner) != nil || owner.FormatVersion > queueOwnerFormatVersion {
			owner = queueOwnerMessage{} // an unreadable message counts as another site's
		}
		owners = append(owners, owner)
		return nil
	})
	claim := queueOwnerMessage{FormatVersion: queueOwnerFormatVersion, SiteID: siteID}
	if err != nil || len(owners) > 0 {
		return slices.Contains(owners, claim), err
	}
	// Processes that start together may each publish the claim. The copies are harmless.
	body, _ := json.Marshal(claim) // cannot fail
	return true, broker.Publish(ctx, topology.SiteOwnerQueue, body)
}

// checkQueueUnused returns errRestoreQueueInUse if a site has run on broker. A site of release 1.0
// recorded no owner, so it is recognized by its waiting readings or its monitor's journal.
func checkQueueUnused(ctx context.Context, broker queue.DurableQueues) error {
	for _, q := range []queue.Spec{topology.SiteOwnerQueue, topology.StoreQueue, topology.MonitorJournalQueue} {
		stats, err := broker.GetStats(ctx, q)
		if err != nil {
			return err
		}
		if stats.WaitingMessageCount > 0 {
			return errRestoreQueueInUse
		}
	}
	return nil
}

// transferQueueOwnership makes the site in db the only owner of broker's queues.
func transferQueueOwnership(ctx context.Context, broker queue.DurableQueues, db store.RecordStore) error {
	siteID, err := loadOrCreateSiteID(ctx, db)
	if err != nil {
		return err
	}
	// The new claim is published first, so that the queues always have an owner.
	claim, _ := json.Marshal(queueOwnerMessage{FormatVersion: queueOwnerFormatVersion, SiteID: siteID}) // cannot fail
	if err := broker.Publish(ctx, topology.SiteOwnerQueue, claim); err != nil {
		return err
	}
	consumer, err := broker.Consume(ctx, topology.SiteOwnerQueue, 1)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case delivery, isOpen := <-consumer.Deliveries():
			if !isOpen {
				return fmt.Errorf("remove the previous owner: %w", queue.ErrClosed)
			}
			if slices.Equal(delivery.Body, claim) {
				return nil
			}
			if err := consumer.Ack(delivery); err != nil {
				return err
			}
		}
	}
}
