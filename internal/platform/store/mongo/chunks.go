package mongo

import (
	"cmp"
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// idsPerSkipScanQuery is the number of _ids that one query reads when listing distinct _id
// prefixes. The next query skips the remaining _ids that have the last prefix read.
const idsPerSkipScanQuery = 16

// chunkWritesByCollection holds the pending writes for each of the three collections that store chunks.
type chunkWritesByCollection struct{ unmerged, merged, summaries []mongo.WriteModel }

func buildChunkInserts(chunks []store.Chunk) (w chunkWritesByCollection, err error) {
	if err := store.ValidateChunks(chunks); err != nil {
		return w, err
	}
	for i := range chunks {
		c := &chunks[i]
		checksum := c.ComputeChecksum()
		if c.IsMerged {
			w.merged = append(w.merged, newInsertModel(encodeChunk(c, checksum)))
			w.summaries = append(w.summaries, newInsertModel(encodeChunk(&store.Chunk{ChunkKey: c.ChunkKey, Summaries: c.Summaries}, checksum)))
		} else {
			w.unmerged = append(w.unmerged, newInsertModel(encodeChunk(c, checksum)))
		}
	}
	return w, nil
}

func buildChunkDeletes(keys []store.ChunkKey) (w chunkWritesByCollection) {
	for _, key := range keys {
		if d := newDeleteModel(formatChunkID(key)); key.IsMerged {
			w.merged, w.summaries = append(w.merged, d), append(w.summaries, d)
		} else {
			w.unmerged = append(w.unmerged, d)
		}
	}
	return w
}

// applyChunkWrites calls write once per chunk collection with its writes from w, and stops at the
// first error.
func (s *Store) applyChunkWrites(w chunkWritesByCollection, write func(*mongo.Collection, []mongo.WriteModel) error) error {
	if err := write(s.unmergedChunks, w.unmerged); err != nil {
		return err
	}
	if err := write(s.mergedChunks, w.merged); err != nil {
		return err
	}
	return write(s.chunkSummaries, w.summaries)
}

// InsertChunks inserts chunks with unordered bulk writes, and skips those whose key already exists.
func (s *Store) InsertChunks(ctx context.Context, chunks []store.Chunk) error {
	added, err := buildChunkInserts(chunks)
	if err != nil {
		return err
	}
	return s.runWithOperationTimeout(ctx, func(ctx context.Context) error {
		defer s.startAbandonedTransactionKiller(ctx)()
		return s.applyChunkWrites(added, func(c *mongo.Collection, writes []mongo.WriteModel) error {
			if len(writes) == 0 {
				return nil
			}
			// The write is unordered, so that it continues after a duplicate key.
			if _, err := c.BulkWrite(ctx, writes, options.BulkWrite().SetOrdered(false)); !hasOnlyDuplicateKeyErrors(err) {
				return err
			}
			return nil
		})
	})
}

// ReplaceChunks deletes remove and inserts add in one transaction. It returns store.ErrConflict if
// a chunk to delete is missing, or one to insert exists.
func (s *Store) ReplaceChunks(ctx context.Context, remove []store.ChunkKey, add []store.Chunk) error {
	added, err := buildChunkInserts(add)
	if err != nil {
		return err
	}
	return s.runWithOperationTimeout(ctx, func(ctx context.Context) error {
		return s.runTransaction(ctx, func(ctx context.Context) error {
			err := s.applyChunkWrites(buildChunkDeletes(remove), func(c *mongo.Collection, writes []mongo.WriteModel) error {
				result, err := writeOrdered(ctx, c, writes)
				if err == nil && c != s.chunkSummaries && result.DeletedCount != int64(len(writes)) {
					return store.ErrConflict
				}
				return err
			})
			if err != nil {
				return err
			}
			return s.applyChunkWrites(added, func(c *mongo.Collection, writes []mongo.WriteModel) error {
				_, err := writeOrdered(ctx, c, writes)
				return err
			})
		})
	})
}

// ReadChunks returns the merged and unmerged chunks that match q, in order of hour, from one
// snapshot.
func (s *Store) ReadChunks(ctx context.Context, q store.ChunkQuery) (chunks []store.Chunk, err error) {
	merged := s.mergedChunks
	if q.SummariesOnly {
		merged = s.chunkSummaries
	}
	err = s.runSnapshotRead(ctx, func(ctx context.Context) error {
		for _, c := range []*mongo.Collection{merged, s.unmergedChunks} {
			found, err := readChunks(ctx, c, q, c == merged)
			if err != nil {
				return err
			}
			chunks = append(chunks, found...)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(chunks, func(a, b store.Chunk) int {
		if q.NewestFirst {
			a, b = b, a
		}
		return cmp.Compare(a.Hour, b.Hour)
	})
	for i, c := range chunks {
		if q.IsLimitReached(chunks[:i], c.ChunkKey) {
			return chunks[:i], nil
		}
	}
	return chunks, nil
}

// readChunks returns the chunks that match q from one MongoDB collection, c. isMergedCollection is
// true if c holds merged chunks or their summaries.
func readChunks(ctx context.Context, c *mongo.Collection, q store.ChunkQuery, isMergedCollection bool) (chunks []store.Chunk, err error) {
	const maxBatchSize = 10_000 // documents per cursor batch
	batchSize := maxBatchSize
	if q.Limit > 0 {
		batchSize = min(q.Limit, maxBatchSize) + 1
	}
	cursor, err := c.Find(ctx, newIDRangeFilter(formatChunkIDBound(q.Device, q.HourStartRange.From), formatChunkIDBound(q.Device, q.HourStartRange.To)),
		options.Find().SetSort(newIDSortOrder(q.NewestFirst)).SetBatchSize(int32(batchSize)))
	if err != nil {
		return nil, err
	}
	defer releaseServerResource(ctx, cursor.Close)
	expectedKey := store.ChunkKey{Device: q.Device, Hour: q.HourStartRange.From, IsMerged: isMergedCollection}
	if q.NewestFirst {
		expectedKey.Hour = min(q.HourStartRange.To-1, store.MaxChunkHour)
	}
	for cursor.Next(ctx) {
		chunk := decodeAndVerifyChunk(cursor.Current, expectedKey, q.SummariesOnly && isMergedCollection)
		if q.IsLimitReached(chunks, chunk.ChunkKey) {
			return chunks, nil
		}
		expectedKey.Hour = chunk.Hour
		chunks = append(chunks, chunk)
		// A limited query must still read all chunks of its last hour, and their number is unknown,
		// so the cursor's batch size grows with the number of chunks read.
		cursor.SetBatchSize(int32(min(4*len(chunks), maxBatchSize)))
	}
	return chunks, cursor.Err()
}

// ListUnmergedHours implements store.ChunkStore. The results are sorted by device and then hour. It
// costs up to one round trip per device that has an unmerged chunk.
func (s *Store) ListUnmergedHours(ctx context.Context, before vitals.Time, after store.DeviceHour, limit int) (hours []store.DeviceHour, err error) {
	for from := formatChunkIDBound(after.Device, after.Hour+1); limit <= 0 || len(hours) < limit; {
		ids, err := s.listNextIDPage(ctx, s.unmergedChunks, from)
		if err != nil || len(ids) == 0 {
			return hours, err
		}
		for _, id := range ids {
			key, err := parseChunkID(id)
			switch {
			case id < from:
			case err != nil: // a corrupt _id, which ReadChunks reports
				from = id + idSeparator
			case key.Hour >= before:
				from = key.Device + idPrefixUpperBoundSuffix
			default:
				hours = append(hours, store.DeviceHour{Device: key.Device, Hour: key.Hour})
				from = formatChunkIDBound(key.Device, key.Hour+1)
			}
		}
	}
	return hours[:limit], nil
}

// ListChunkDevices returns up to limit sorted ids, greater than after, of the devices that have
// chunks.
func (s *Store) ListChunkDevices(ctx context.Context, after string, limit int) (devices []string, err error) {
	// Read the unmerged chunks first, so that a concurrent merge cannot hide a device.
	return s.listDevicesInCollections(ctx, after, limit, s.unmergedChunks, s.chunkSummaries)
}

// listDevicesInCollections returns up to limit sorted ids, greater than after, of the devices that
// have documents in collections, which it reads in order.
func (s *Store) listDevicesInCollections(ctx context.Context, after string, limit int, collections ...*mongo.Collection) (devices []string, err error) {
	for _, c := range collections {
		found, err := s.listDistinctIDPrefixes(ctx, c, after, limit)
		if err != nil {
			return nil, err
		}
		devices = append(devices, found...)
	}
	slices.Sort(devices)
	devices = slices.Compact(devices)
	if limit > 0 {
		devices = devices[:min(limit, len(devices))]
	}
	return devices, nil
}

// DeleteChunks implements store.ChunkStore. It deletes the summaries last, so that the device is
// still listed if the call is interrupted.
func (s *Store) DeleteChunks(ctx context.Context, device string, before vitals.Time) (deletedCount int, err error) {
	err = s.runWithOperationTimeout(ctx, func(ctx context.Context) error {
		defer s.startAbandonedTransactionKiller(ctx)()
		for _, c := range []*mongo.Collection{s.unmergedChunks, s.mergedChunks, s.chunkSummaries} {
			result, err := c.DeleteMany(ctx, newIDRangeFilter(formatChunkIDBound(device, 0), formatChunkIDBound(device, before)))
			if err != nil {
				return err
			}
			if c != s.chunkSummaries {
				deletedCount += int(result.DeletedCount)
			}
		}
		return nil
	})
	return deletedCount, err
}
