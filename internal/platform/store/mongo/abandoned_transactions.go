package mongo

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

	"github.com/wardwire/wardwire/internal/platform/wakeup"
)

// A process that crashes, freezes or loses its connection inside a transaction leaves the
// transaction's locks on the server for a minute. Any other process that is blocked by such a lock
// aborts the abandoned transaction. Aborting is always safe: if the transaction's owner is still
// alive, the owner's commit fails.
const (
	// transactionIdleTimeout is the idle time after which a transaction counts as abandoned. A live
	// owner never idles nearly that long, since it prepares every write before it begins.
	transactionIdleTimeout   = 3 * time.Second
	abandonedTxCheckInterval = 500 * time.Millisecond
)

// localReadConcernOptions sets the read concern "local", the only one that $currentOp accepts.
var localReadConcernOptions = options.Database().SetReadConcern(readconcern.Local())

// killAbandonedTransactions aborts the abandoned transactions of this site's processes. Any user
// may list and kill its own sessions, so this needs no privilege.
func (s *Store) killAbandonedTransactions(ctx context.Context) {
	if s.abandonedTxCheckLimiter.Allow() {
		releaseServerResource(ctx, func(ctx context.Context) error {
			admin := s.client.Database("admin", localReadConcernOptions)
			cursor, err := admin.Aggregate(ctx, bson.A{
				bson.M{"$currentOp": bson.M{"idleSessions": true, "localOps": true}},
				bson.M{"$match": bson.M{
					"type": "idleSession", "appName": s.appName,
					"transaction.timeInactiveMicros": bson.M{"$gt": transactionIdleTimeout.Microseconds()},
				}},
				bson.M{"$project": bson.M{"id": "$lsid.id"}},
			})
			if err != nil {
				return err
			}
			var sessions []bson.M
			// With an empty list, killSessions would kill all of the user's sessions.
			if err := cursor.All(ctx, &sessions); err != nil || len(sessions) == 0 {
				return err
			}
			s.log.Warn("ending MongoDB transactions that a process left open", "count", len(sessions))
			return admin.RunCommand(ctx, bson.D{{Key: "killSessions", Value: sessions}}).Err()
		})
	}
}

// startAbandonedTransactionKiller calls killAbandonedTransactions periodically until stop is
// called. Writes outside a transaction need it, because they wait on an abandoned lock without an
// error, whereas a transaction fails immediately.
func (s *Store) startAbandonedTransactionKiller(ctx context.Context) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for range wakeup.IterateTicks(ctx, abandonedTxCheckInterval) {
			s.killAbandonedTransactions(ctx)
		}
	}()
	return stop
}
