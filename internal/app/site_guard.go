package app

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/backup"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/rpc"
	"github.com/wardwire/wardwire/internal/platform/store"
)

const siteIdentityRecordID = "site"

// siteIDRPCMethod is the RPC that every process answers with its site's id, so that a starting
// process can detect another site on the same queue.
var siteIDRPCMethod = rpc.Method[struct{}, string]{Name: "site-id", Timeout: 2 * time.Second}

var (
	errQueueUsedByOtherSite = errors.New("a running site with another database is using this queue, and each would take the other's readings; " +
		"check --mongo, stop that site's servers or, for a copy, name another virtual host in --amqp")
	errQueueExclusivityCheckPending = errors.New("checking that no other site uses the queue")
)

// siteIdentity is the random id that distinguishes one site's database from another's, and from its
// restored copies.
type siteIdentity struct {
	ID string `json:"id"`
}

var siteIdentityCollection = store.Collection[siteIdentity]{
	Name:  backup.SiteIdentityCollection,
	GetID: func(siteIdentity) string { return siteIdentityRecordID },
}

func loadOrCreateSiteID(ctx context.Context, db store.RecordStore) (string, error) {
	var identity siteIdentity
	err := store.RunTransaction(ctx, db, func(tx *store.Tx) (err error) {
		identity, err = siteIdentityCollection.Get(ctx, tx, siteIdentityRecordID)
		if !errors.Is(err, store.ErrNotFound) {
			return err
		}
		identity.ID = rand.Text()
		siteIdentityCollection.Put(tx, identity)
		return nil
	})
	return identity.ID, err
}

// checkNoOtherSiteUsesQueue returns errQueueUsedByOtherSite if a process on broker's virtual host
// has a site id other than siteID. It retries while the broker is down.
func checkNoOtherSiteUsesQueue(ctx context.Context, broker queue.Broker, siteID string, log *slog.Logger) error {
	var runningID string
	err := retry.Do(ctx, log, "reach the queue", func() (err error) {
		runningID, err = siteIDRPCMethod.Call(ctx, broker, struct{}{})
		// A call that times out while the broker is up counts as finding no other site, so that a
		// hung process cannot keep its replacement from starting.
		isUnanswered := errors.Is(err, context.DeadlineExceeded) && broker.Ready() == nil
		if isUnanswered || errors.Is(err, queue.ErrNoWorker) {
			return nil
		}
		return err
	})
	if err == nil && runningID != "" && runningID != siteID {
		return errQueueUsedByOtherSite
	}
	return err
}

// exclusiveSiteBroker is a queue.Broker whose Consume blocks until checkNoOtherSiteUsesQueue has
// passed. The check runs in the background, so a process still starts while RabbitMQ is down.
type exclusiveSiteBroker struct {
	queue.Broker
	siteID               string
	log                  *slog.Logger
	exclusivityConfirmed chan struct{} // closed once this process answers siteIDRPCMethod
}

// startQueueExclusivityCheck blocks queue consumption until a background check finds no other site on the
// same RabbitMQ virtual host. It does nothing in an embedded site, whose queue has a file lock.
func (p *serverProcess) startQueueExclusivityCheck(ctx context.Context) error {
	if p.usesEmbeddedBackEnds() {
		return nil
	}
	guard := exclusiveSiteBroker{Broker: p.broker, log: p.Log, exclusivityConfirmed: make(chan struct{})}
	err := retry.Do(ctx, p.Log, "read the site's id", func() (err error) {
		guard.siteID, err = loadOrCreateSiteID(ctx, p.db)
		return err
	})
	if err != nil {
		return err
	}
	p.broker = guard
	p.startComponent(ctx, registeredComponent{anyRole, "site check", queueExclusivityChecker{guard}})
	return nil
}

// Consume implements queue.DurableQueues. It waits until no other site is found on the queue, or
// ctx ends, and then calls the wrapped broker's Consume.
func (g exclusiveSiteBroker) Consume(ctx context.Context, q queue.Spec, prefetch int) (queue.Consumer, error) {
	select {
	case <-g.exclusivityConfirmed:
		return g.Broker.Consume(ctx, q, prefetch)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// queueExclusivityChecker checks that no other site uses or owns the queue, and then serves this site's id to
// other processes' checks.
type queueExclusivityChecker struct{ broker exclusiveSiteBroker }

func (t queueExclusivityChecker) Run(ctx context.Context) error {
	g := t.broker
	if err := checkNoOtherSiteUsesQueue(ctx, g.Broker, g.siteID, g.log); err != nil {
		return err
	}
	var isOwner bool
	err := retry.Do(ctx, g.log, "read the queue's owner", func() (err error) {
		isOwner, err = claimQueue(ctx, g.Broker, g.siteID)
		return err
	})
	if err != nil {
		return err
	}
	if !isOwner {
		return errQueueOwnedByOtherSite
	}
	markChecked := sync.OnceFunc(func() { close(g.exclusivityConfirmed) })
	config := rpc.ServerConfig{Transport: g.Broker, Log: g.log, Concurrency: 1, OnSubscribe: func(context.Context) { markChecked() }}
	siteIDRPCMethod.Serve(ctx, config, func(context.Context, struct{}) (string, error) { return g.siteID, nil })
	return nil
}

func (t queueExclusivityChecker) Ready() error {
	select {
	case <-t.broker.exclusivityConfirmed:
		return nil
	default:
		return errQueueExclusivityCheckPending
	}
}
