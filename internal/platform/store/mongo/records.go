package mongo

import (
	"context"
	"iter"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// maxIDsPerQuery keeps a query for ids of the maximum length below MongoDB's 16 MB limit.
const maxIDsPerQuery = 2000

// Get returns the records of collection that have the given ids, in any order. An id with no record
// is skipped.
func (s *Store) Get(ctx context.Context, collection string, ids ...string) (records []store.Record, err error) {
	refs := make([]store.RecordRef, len(ids))
	for i, id := range ids {
		refs[i] = store.RecordRef{Collection: collection, ID: id}
	}
	err = s.runWithOperationTimeout(ctx, func(ctx context.Context) (err error) {
		records, err = s.findRecords(ctx, refs)
		return err
	})
	return records, err
}

// Load returns the records in refs that exist, from one snapshot.
func (s *Store) Load(ctx context.Context, refs ...store.RecordRef) (records []store.Record, err error) {
	err = s.runSnapshotRead(ctx, func(ctx context.Context) (err error) {
		records, err = s.findRecords(ctx, refs)
		return err
	})
	return records, err
}

func (s *Store) findRecords(ctx context.Context, refs []store.RecordRef) (records []store.Record, err error) {
	var keys []string
	for _, ref := range refs {
		if len(ref.ID) <= store.MaxIdentifierBytes {
			keys = append(keys, formatRecordDocumentID(ref.Collection, ref.ID))
		}
	}
	slices.Sort(keys)
	for batch := range slices.Chunk(slices.Compact(keys), maxIDsPerQuery) {
		found, err := findAll(ctx, s.records, bson.M{"_id": bson.M{"$in": batch}}, options.Find().SetBatchSize(maxIDsPerQuery+1), decodeRecord)
		if err != nil {
			return nil, err
		}
		records = append(records, found...)
	}
	return records, nil
}

// Scan returns the index entries of collection in r, joined with their records, from one snapshot.
func (s *Store) Scan(ctx context.Context, collection string, r store.IndexRange) (entries []store.IndexEntry, err error) {
	prefix := collection + idSeparator
	from, to := r.CursorBounds()
	pipeline := bson.A{bson.M{"$match": newIDRangeFilter(prefix+from, prefix+to)}, bson.M{"$sort": newIDSortOrder(r.Reverse)}}
	if r.Limit > 0 {
		pipeline = append(pipeline, bson.M{"$limit": r.Limit})
	}
	pipeline = append(pipeline,
		bson.M{"$lookup": bson.M{"from": s.records.Name(), "localField": "record", "foreignField": "_id", "as": "record"}},
		bson.M{"$unwind": "$record"})

	err = s.runSnapshotRead(ctx, func(ctx context.Context) error {
		cursor, err := s.indexEntries.Aggregate(ctx, pipeline)
		if err != nil {
			return err
		}
		entries, err = decodeAll(ctx, cursor, func(doc bson.Raw) (store.IndexEntry, error) {
			record, err := decodeRecord(doc.Lookup("record").Value)
			return store.IndexEntry{Cursor: strings.TrimPrefix(doc.Lookup("_id").StringValue(), prefix), Record: record}, err
		})
		return err
	})
	return entries, err
}

// List returns up to limit records of collection whose ids are greater than afterID, in order of
// id.
func (s *Store) List(ctx context.Context, collection, afterID string, limit int) (records []store.Record, err error) {
	err = s.runWithOperationTimeout(ctx, func(ctx context.Context) error {
		filter := newIDRangeFilter(formatRecordDocumentID(collection, afterID)+"\x00", collection+idPrefixUpperBoundSuffix)
		records, err = findAll(ctx, s.records, filter, options.Find().SetSort(newIDSortOrder(false)).SetLimit(int64(max(limit, 0))), decodeRecord)
		return err
	})
	return records, err
}

// ListCollections returns the names of the store collections that hold records.
func (s *Store) ListCollections(ctx context.Context) ([]string, error) {
	return s.listDistinctIDPrefixes(ctx, s.records, "", 0)
}

// listDistinctIDPrefixes returns up to limit distinct _id prefixes in c that are greater than
// afterPrefix, in order. A prefix is the text before the first idSeparator. The scan skips to the
// next prefix after each small page, instead of reading every _id.
func (s *Store) listDistinctIDPrefixes(ctx context.Context, c *mongo.Collection, afterPrefix string, limit int) (prefixes []string, err error) {
	for limit <= 0 || len(prefixes) < limit {
		ids, err := s.listNextIDPage(ctx, c, afterPrefix+idPrefixUpperBoundSuffix)
		if err != nil || len(ids) == 0 {
			return prefixes, err
		}
		for _, id := range ids {
			if part, _, _ := strings.Cut(id, idSeparator); part != afterPrefix {
				prefixes, afterPrefix = append(prefixes, part), part
			}
		}
	}
	return prefixes[:limit], nil
}

// Snapshot implements store.RecordStore. The server retains a snapshot for five minutes by default,
// and an iteration that takes longer fails.
func (s *Store) Snapshot(ctx context.Context) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		var cursor *mongo.Cursor
		err := s.runWithOperationTimeout(ctx, func(ctx context.Context) (err error) {
			records := s.records.Clone(options.Collection().SetReadConcern(readconcern.Snapshot()))
			cursor, err = records.Find(ctx, bson.M{}, options.Find().SetSort(newIDSortOrder(false)))
			return err
		})
		if err != nil {
			yield(store.Record{}, err)
			return
		}
		defer releaseServerResource(ctx, cursor.Close)
		for {
			var r store.Record
			err := s.runWithOperationTimeout(ctx, func(ctx context.Context) (err error) {
				if !cursor.Next(ctx) {
					return cursor.Err()
				}
				r, err = decodeRecord(cursor.Current)
				return err
			})
			if finished := err == nil && r.Body == nil; finished || !yield(r, err) || err != nil {
				return
			}
		}
	}
}
