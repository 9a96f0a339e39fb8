package mongo

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// waveformBlockCompressor is the block compressor of the waveform collections, followed by another
// WiredTiger setting. Blocks are already compressed, and the default allocation unit of 4 KiB would
// waste a twentieth of the space.
const waveformBlockCompressor = "none,allocation_size=512B"

// waveformDocument is a stored waveform block. Its ID is the device, window start and serial.
type waveformDocument struct {
	ID      string `bson:"_id"`
	Summary []byte `bson:"summary,omitempty"`
	Data    []byte `bson:"data"`
}

// formatWindowIDBound returns a string that sorts after the _ids of the device's windows that start
// before t, and before those of its other windows.
func formatWindowIDBound(device string, t vitals.Time) string {
	return fmt.Sprintf("%s%s%015d", device, idSeparator, max(0, min(t, vitals.MaxRFC3339Time+1)))
}

func formatWaveformBlockID(key store.WaveformBlockKey) string {
	return formatWindowIDBound(key.Device, key.WindowStart) + idSeparator + strconv.FormatInt(key.RandomSerial, 36)
}

// parseWaveformBlockID parses a block's _id. A corrupt _id gives a key for which the block's checksum fails.
func parseWaveformBlockID(id string) (key store.WaveformBlockKey) {
	device, rest, _ := strings.Cut(id, idSeparator)
	startText, serialText, _ := strings.Cut(rest, idSeparator)
	start, _ := strconv.ParseInt(startText, 10, 64)
	key.WaveformWindow = store.WaveformWindow{Device: device, WindowStart: vitals.Time(start)}
	key.RandomSerial, _ = strconv.ParseInt(serialText, 36, 64)
	return key
}

func newWindowRangeFilter(device string, windowStartRange vitals.Span) bson.M {
	return newIDRangeFilter(formatWindowIDBound(device, windowStartRange.From), formatWindowIDBound(device, windowStartRange.To))
}

func (s *Store) getWaveformCollection(isMerged bool) *mongo.Collection {
	if isMerged {
		return s.mergedWaveforms
	}
	return s.unmergedWaveforms
}

// buildWaveformInserts returns the inserts of those of blocks whose IsMerged equals isMerged.
func buildWaveformInserts(blocks []store.WaveformBlock, isMerged bool) (writes []mongo.WriteModel) {
	for _, b := range blocks {
		if b.IsMerged == isMerged {
			writes = append(writes, newInsertModel(waveformDocument{formatWaveformBlockID(b.WaveformBlockKey), b.Summary, b.Data}))
		}
	}
	return writes
}

// InsertWaveformBlocks implements store.WaveformStore.
func (s *Store) InsertWaveformBlocks(ctx context.Context, blocks []store.WaveformBlock) error {
	if err := store.ValidateWaveformBlocks(blocks); err != nil {
		return err
	}
	return s.runWithOperationTimeout(ctx, func(ctx context.Context) error {
		for _, isMerged := range []bool{false, true} {
			if writes := buildWaveformInserts(blocks, isMerged); len(writes) > 0 {
				if _, err := s.getWaveformCollection(isMerged).BulkWrite(ctx, writes, options.BulkWrite().SetOrdered(false)); err != nil && !hasOnlyDuplicateKeyErrors(err) {
					return err
				}
			}
		}
		return nil
	})
}

// ReplaceWaveformBlocks implements store.WaveformStore.
func (s *Store) ReplaceWaveformBlocks(ctx context.Context, remove []store.WaveformBlockKey, add []store.WaveformBlock) error {
	if err := store.ValidateWaveformBlocks(add); err != nil {
		return err
	}
	replaceInCollection := func(ctx context.Context, isMerged bool) error {
		var deletes []mongo.WriteModel
		for _, key := range remove {
			if key.IsMerged == isMerged {
				deletes = append(deletes, newDeleteModel(formatWaveformBlockID(key)))
			}
		}
		result, err := writeOrdered(ctx, s.getWaveformCollection(isMerged), append(deletes, buildWaveformInserts(add, isMerged)...))
		if err == nil && result.DeletedCount != int64(len(deletes)) {
			return store.ErrConflict
		}
		return err
	}
	return s.runWithOperationTimeout(ctx, func(ctx context.Context) error {
		return s.runTransaction(ctx, func(ctx context.Context) error {
			if err := replaceInCollection(ctx, false); err != nil {
				return err
			}
			return replaceInCollection(ctx, true)
		})
	})
}

// ReadWaveformBlocks implements store.WaveformStore.
func (s *Store) ReadWaveformBlocks(ctx context.Context, q store.WaveformQuery) (blocks []store.WaveformBlock, err error) {
	err = s.runSnapshotRead(ctx, func(ctx context.Context) error {
		for _, isMerged := range []bool{true, false} {
			found, err := s.readWaveformCollection(ctx, q, isMerged)
			if err != nil {
				return err
			}
			blocks = append(blocks, found...)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(blocks, func(a, b store.WaveformBlock) int { return cmp.Compare(a.WindowStart, b.WindowStart) })
	for i, b := range blocks {
		if q.IsLimitReached(blocks[:i], b.WindowStart) {
			return blocks[:i], nil
		}
	}
	return blocks, nil
}

func (s *Store) readWaveformCollection(ctx context.Context, q store.WaveformQuery, isMerged bool) (blocks []store.WaveformBlock, err error) {
	const minUnmergedBatchSize = 256 // more than the blocks of a live device's window
	findOptions := options.Find().SetSort(newIDSortOrder(false)).SetBatchSize(int32(q.Limit + 1))
	if !isMerged {
		findOptions.SetBatchSize(int32(max(q.Limit+1, minUnmergedBatchSize)))
	} else if q.SummariesOnly {
		findOptions.SetProjection(bson.M{"summary": 1})
	}
	cursor, err := s.getWaveformCollection(isMerged).Find(ctx, newWindowRangeFilter(q.Device, q.WindowStartRange), findOptions)
	if err != nil {
		return nil, err
	}
	defer releaseServerResource(ctx, cursor.Close)
	for cursor.Next(ctx) {
		// A missing or mistyped field is left empty, and then fails the block's checksum.
		id, _ := cursor.Current.Lookup("_id").StringValueOK()
		_, summary, _ := cursor.Current.Lookup("summary").BinaryOK()
		_, data, _ := cursor.Current.Lookup("data").BinaryOK()
		b := store.WaveformBlock{WaveformBlockKey: parseWaveformBlockID(id), Summary: slices.Clone(summary), Data: slices.Clone(data)}
		b.IsMerged = isMerged
		if q.IsLimitReached(blocks, b.WindowStart) {
			break
		}
		blocks = append(blocks, b)
	}
	return blocks, cursor.Err()
}

// ListUnmergedWaveformWindows implements store.WaveformStore, with up to one round trip a window.
func (s *Store) ListUnmergedWaveformWindows(ctx context.Context, before vitals.Time, after store.WaveformWindow, limit int) (windows []store.WaveformWindow, err error) {
	for from := formatWindowIDBound(after.Device, after.WindowStart+1); len(windows) < limit; {
		ids, err := s.listNextIDPage(ctx, s.unmergedWaveforms, from)
		if err != nil || len(ids) == 0 {
			return windows, err
		}
		for _, id := range ids {
			switch key := parseWaveformBlockID(id); {
			case id < from:
			case key.WindowStart >= before:
				from = key.Device + idPrefixUpperBoundSuffix
			default:
				windows = append(windows, key.WaveformWindow)
				from = max(id+idSeparator, formatWindowIDBound(key.Device, key.WindowStart+1))
			}
		}
	}
	return windows[:limit], nil
}

// ListWaveformDevices implements store.WaveformStore.
func (s *Store) ListWaveformDevices(ctx context.Context, after string, limit int) ([]string, error) {
	// The unmerged blocks are read first, so that a concurrent merge cannot hide a device.
	return s.listDevicesInCollections(ctx, after, limit, s.unmergedWaveforms, s.mergedWaveforms)
}

// DeleteWaveformBlocks implements store.WaveformStore.
func (s *Store) DeleteWaveformBlocks(ctx context.Context, device string, windowStartRange vitals.Span) (deletedCount int, err error) {
	err = s.runWithOperationTimeout(ctx, func(ctx context.Context) error {
		defer s.startAbandonedTransactionKiller(ctx)()
		for _, c := range []*mongo.Collection{s.unmergedWaveforms, s.mergedWaveforms} {
			result, err := c.DeleteMany(ctx, newWindowRangeFilter(device, windowStartRange))
			if err != nil {
				return err
			}
			deletedCount += int(result.DeletedCount)
		}
		return nil
	})
	return deletedCount, err
}

// ReleaseWaveformSpace does nothing, because only an administrator may compact a collection.
// GetDiskSpace counts the space that MongoDB can reuse instead.
func (s *Store) ReleaseWaveformSpace(context.Context) error { return nil }

// GetDiskSpace returns the space of the primary's file system. The free bytes include those that
// deleted documents have left in the database's files.
func (s *Store) GetDiskSpace(ctx context.Context) (store.DiskSpace, error) {
	var stats struct {
		UsedBytes     float64 `bson:"fsUsedSize"`
		TotalBytes    float64 `bson:"fsTotalSize"`
		ReusableBytes float64 `bson:"freeStorageSize"`
	}
	err := s.runWithOperationTimeout(ctx, func(ctx context.Context) error {
		return s.db.RunCommand(ctx, bson.D{{Key: "dbStats", Value: 1}, {Key: "freeStorage", Value: 1}}).Decode(&stats)
	})
	return store.DiskSpace{FreeBytes: int64(stats.TotalBytes - stats.UsedBytes + stats.ReusableBytes), TotalBytes: int64(stats.TotalBytes)}, err
}
