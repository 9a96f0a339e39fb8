package mongo

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// Commit applies writes atomically, or returns store.ErrConflict. It uses a transaction unless it
// writes a single record with no index keys.
func (s *Store) Commit(ctx context.Context, writes []store.Record) error {
	if err := store.ValidateWrites(writes); err != nil || len(writes) == 0 {
		return err
	}
	return s.runWithOperationTimeout(ctx, func(ctx context.Context) error {
		if w := writes[0]; len(writes) == 1 && w.Body != nil && len(w.Keys) == 0 {
			stop := s.startAbandonedTransactionKiller(ctx)
			done, err := s.tryPutWithoutTransaction(ctx, w)
			if stop(); done || err != nil {
				return err
			}
		}
		return s.runTransaction(ctx, func(ctx context.Context) error { return s.putInTransaction(ctx, writes) })
	})
}

// tryPutWithoutTransaction writes record without a transaction, which takes one round trip and
// leaves no lock if the process crashes. isHandled is false if the stored record has index keys or
// another version; the caller must then use a transaction. If the driver retries the write, the
// server repeats its first response, so the write cannot conflict with itself.
func (s *Store) tryPutWithoutTransaction(ctx context.Context, record store.Record) (isHandled bool, err error) {
	d := newRecordDocument(record, 1)
	if record.Version == 0 {
		_, err := writeOrdered(ctx, s.records, []mongo.WriteModel{newInsertModel(d)})
		if hasOnlyDuplicateKeyErrors(err) {
			err = store.ErrConflict
		}
		return true, err
	}
	result, err := s.records.ReplaceOne(ctx, bson.M{"_id": d.MongoID, "version": record.Version, "keys": bson.M{"$exists": false}}, d)
	return err == nil && result.MatchedCount == 1, err
}

// putInTransaction applies writes and updates their index entries. ctx must carry a transaction,
// which fails if another transaction writes one of the records after this one has read it.
func (s *Store) putInTransaction(ctx context.Context, writes []store.Record) error {
	stored, err := s.loadRecordsToOverwrite(ctx, writes)
	if err != nil {
		return err
	}
	var records, deleted, entries []mongo.ClientBulkWrite
	for _, w := range writes {
		d := newRecordDocument(w, len(writes))
		old := stored[d.MongoID]
		switch {
		case old.Version != w.Version:
			return store.ErrConflict
		case w.Version == 0:
			records = append(records, newBulkInsert(s.records, d))
		default:
			records = append(records, newBulkWrite(s.records, mongo.NewClientReplaceOneModel().SetFilter(bson.M{"_id": d.MongoID}).SetReplacement(d)))
		}
		if w.Body == nil {
			deleted = append(deleted, newBulkDelete(s.records, d.MongoID))
		}
		removed, added := store.DiffIndexEntries(old, w)
		for _, cursor := range removed {
			entries = append(entries, newBulkDelete(s.indexEntries, formatRecordDocumentID(w.Collection, cursor)))
		}
		for _, cursor := range added {
			entries = append(entries, newBulkInsert(s.indexEntries, bson.D{{Key: "_id", Value: formatRecordDocumentID(w.Collection, cursor)}, {Key: "record", Value: d.MongoID}}))
		}
	}
	// A client bulk write sends every kind of write, to both collections, in one round trip.
	_, err = s.client.BulkWrite(ctx, slices.Concat(records, deleted, entries))
	return err
}

func newBulkWrite(c *mongo.Collection, model mongo.ClientWriteModel) mongo.ClientBulkWrite {
	return mongo.ClientBulkWrite{Database: c.Database().Name(), Collection: c.Name(), Model: model}
}

func newBulkInsert(c *mongo.Collection, document any) mongo.ClientBulkWrite {
	return newBulkWrite(c, mongo.NewClientInsertOneModel().SetDocument(document))
}

func newBulkDelete(c *mongo.Collection, id string) mongo.ClientBulkWrite {
	return newBulkWrite(c, mongo.NewClientDeleteOneModel().SetFilter(bson.M{"_id": id}))
}

// loadRecordsToOverwrite returns the stored records that writes replace, keyed by _id. A record that
// is being created is not read, since its insert fails if it exists.
func (s *Store) loadRecordsToOverwrite(ctx context.Context, writes []store.Record) (map[string]store.Record, error) {
	var refs []store.RecordRef
	for _, w := range writes {
		if w.Version != 0 {
			refs = append(refs, store.RecordRef{Collection: w.Collection, ID: w.ID})
		}
	}
	records, err := s.findRecords(ctx, refs)
	stored := make(map[string]store.Record, len(records))
	for _, r := range records {
		stored[formatRecordDocumentID(r.Collection, r.ID)] = r
	}
	return stored, err
}
