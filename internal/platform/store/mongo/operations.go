package mongo

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// These are the MongoDB server error codes that this package handles.
const (
	codeUnauthorized                = 13
	codeAuthenticationFailed        = 18
	codeNamespaceExists             = 48
	codeInvalidNamespace            = 73
	codeWriteConflict               = 112
	codeNoSuchTransaction           = 251
	codeTransactionTooLarge         = 257
	codeChangeStreamFatal           = 280
	codeChangeStreamHistoryLost     = 286
	codeTransactionTooLargeForCache = 388
	codeObjectTooLarge              = 10334
	codeDuplicateKey                = 11000
)

func hasErrorCode(err error, codes ...int) bool {
	return slices.ContainsFunc(mongo.ErrorCodes(err), func(code int) bool { return slices.Contains(codes, code) })
}

// hasOnlyDuplicateKeyErrors reports whether every failure in the bulk write error err is a
// duplicate key. The driver's own check is true if any one is.
func hasOnlyDuplicateKeyErrors(err error) bool {
	bulk, ok := errors.AsType[mongo.BulkWriteException](err)
	return ok && bulk.WriteConcernError == nil && len(bulk.WriteErrors) > 0 &&
		!slices.ContainsFunc(bulk.WriteErrors, func(e mongo.BulkWriteError) bool { return e.Code != codeDuplicateKey })
}

// runTransaction runs operation in a transaction and commits it. It returns ErrConflict only before
// the commit is sent, when it is certain that nothing was written.
func (s *Store) runTransaction(ctx context.Context, operation func(context.Context) error) error {
	session, err := s.client.StartSession()
	if err != nil {
		return err
	}
	defer releaseServerResource(ctx, func(ctx context.Context) error { //nolint:unparam // releaseServerResource sets the signature
		session.EndSession(ctx) // also aborts an open transaction
		return nil
	})
	if err := session.StartTransaction(options.Transaction().SetReadConcern(readconcern.Snapshot())); err != nil {
		return err
	}
	switch err := operation(mongo.NewSessionContext(ctx, session)); {
	case hasErrorCode(err, codeWriteConflict):
		s.killAbandonedTransactions(ctx)
		return store.ErrConflict
	case hasErrorCode(err, codeDuplicateKey, codeNoSuchTransaction):
		return store.ErrConflict
	case err != nil:
		return err
	}
	// A commit that is cancelled before it is sent can no longer be aborted, and would hold its
	// locks for a minute. The commit therefore ignores the cancellation of ctx.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.operationTimeout)
	defer cancel()
	return session.CommitTransaction(ctx)
}

// runSnapshotRead runs operation in a session in which all reads see one snapshot.
func (s *Store) runSnapshotRead(ctx context.Context, operation func(context.Context) error) error {
	return s.runWithOperationTimeout(ctx, func(ctx context.Context) error {
		return s.client.UseSessionWithOptions(ctx, options.Session().SetSnapshot(true), operation)
	})
}

// writeOrdered sends writes in order, and stops at the first failure. In a transaction, continuing
// would hide that failure behind a "transaction aborted" error. Each switch between kinds of write
// costs a round trip.
func writeOrdered(ctx context.Context, c *mongo.Collection, writes []mongo.WriteModel) (*mongo.BulkWriteResult, error) {
	if len(writes) == 0 {
		return &mongo.BulkWriteResult{}, nil
	}
	return c.BulkWrite(ctx, writes)
}

func newInsertModel(document any) mongo.WriteModel {
	return mongo.NewInsertOneModel().SetDocument(document)
}

func newDeleteModel(id string) mongo.WriteModel {
	return mongo.NewDeleteOneModel().SetFilter(bson.D{{Key: "_id", Value: id}})
}

// Each document's _id is a list of strings, such as a collection name and a record id, joined by
// idSeparator. The _ids sort in the same order as those lists.
const (
	idSeparator = "\x01"
	// idPrefixUpperBoundSuffix, appended to a prefix, sorts after every _id that continues that prefix with
	// idSeparator.
	idPrefixUpperBoundSuffix = "\x02"
	idUpperBound             = "\xff"
)

// newIDRangeFilter returns a filter for from <= _id < to. The $ne works around MongoDB 8.0, whose
// backward scan of a clustered collection returns the document at a $lt bound.
func newIDRangeFilter(from, to string) bson.M {
	return bson.M{"_id": bson.M{"$gte": from, "$lt": to, "$ne": to}}
}

func newIDSortOrder(reverse bool) bson.M {
	if reverse {
		return bson.M{"_id": -1}
	}
	return bson.M{"_id": 1}
}

// listNextIDPage returns, in ascending order, the first idsPerSkipScanQuery _ids in c that are at
// least minID.
func (s *Store) listNextIDPage(ctx context.Context, c *mongo.Collection, minID string) (ids []string, err error) {
	err = s.runWithOperationTimeout(ctx, func(ctx context.Context) error {
		findOptions := options.Find().SetSort(newIDSortOrder(false)).SetLimit(idsPerSkipScanQuery).SetProjection(bson.M{"_id": 1})
		ids, err = findAll(ctx, c, newIDRangeFilter(minID, idUpperBound), findOptions, func(doc bson.Raw) (string, error) {
			id, _ := doc.Lookup("_id").StringValueOK() // the range filter matches only strings
			return id, nil
		})
		return err
	})
	return ids, err
}

// findAll returns the documents of c that match filter, each converted by decode.
func findAll[T any](ctx context.Context, c *mongo.Collection, filter bson.M, findOptions *options.FindOptionsBuilder, decode func(bson.Raw) (T, error)) ([]T, error) {
	cursor, err := c.Find(ctx, filter, findOptions)
	if err != nil {
		return nil, err
	}
	return decodeAll(ctx, cursor, decode)
}

// decodeAll converts every document of cursor with decode, and closes cursor.
func decodeAll[T any](ctx context.Context, cursor *mongo.Cursor, decode func(bson.Raw) (T, error)) (all []T, err error) {
	defer releaseServerResource(ctx, cursor.Close)
	for cursor.Next(ctx) {
		item, err := decode(cursor.Current)
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, cursor.Err()
}
