package mongo

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/wardwire/wardwire/internal/platform/store"
)

const (
	followChangesIdleInterval = time.Second
	changeStreamBatchSize     = 1000

	// A store.ChangePosition is encoded either as a cluster time, from GetHeadPosition, or as a
	// change stream resume token.
	clusterTimePositionFormat = "time:%d.%d"
	resumeTokenPositionPrefix = "token:"
)

// GetHeadPosition implements store.RecordStore. It returns the cluster time of a majority read. A
// new change stream would start later, and miss writes that are still replicating and that a read
// cannot see yet.
func (s *Store) GetHeadPosition(ctx context.Context) (position store.ChangePosition, err error) {
	err = s.runWithOperationTimeout(ctx, func(ctx context.Context) error {
		return s.client.UseSession(ctx, func(ctx context.Context) error {
			if err := s.records.FindOne(ctx, bson.M{"_id": ""}).Err(); err != nil && !errors.Is(err, mongo.ErrNoDocuments) {
				return err
			}
			at := mongo.SessionFromContext(ctx).OperationTime()
			if at == nil { // observed while a replica set is restarting
				return errors.New("the server has no cluster time yet")
			}
			position = store.ChangePosition(fmt.Sprintf(clusterTimePositionFormat, at.T, at.I))
			return nil
		})
	})
	return position, err
}

// FollowChanges reads a MongoDB change stream from the position from, and calls apply with each
// batch of complete commits to collections.
func (s *Store) FollowChanges(ctx context.Context, from store.ChangePosition, collections []string, apply func([]store.Record, store.ChangePosition) error) error {
	stream, err := s.openChangeStream(ctx, from)
	if err != nil {
		return mapChangeStreamError(ctx, err)
	}
	defer releaseServerResource(ctx, stream.Close)

	f := changeStreamReader{stream: stream, position: from, includedCollections: map[string]bool{}}
	for _, name := range collections {
		f.includedCollections[name] = true
	}
	for lastAppliedAt := time.Now(); ; {
		changes, err := f.readCompleteCommits(ctx)
		if err != nil {
			return mapChangeStreamError(ctx, err)
		}
		// With no changes, call apply once half of followChangesIdleInterval has passed, so that a
		// server wait that ends slightly early still results in a call.
		if len(changes) > 0 || time.Since(lastAppliedAt) > followChangesIdleInterval/2 {
			if err := apply(changes, f.position); err != nil {
				return err
			}
			lastAppliedAt = time.Now()
		}
	}
}

func mapChangeStreamError(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case hasErrorCode(err, codeChangeStreamHistoryLost, codeChangeStreamFatal):
		return store.ErrPositionLost
	}
	return err
}

// openChangeStream opens a change stream after from, with one event per record of each commit. It
// includes every collection, since the end of a commit is detected by counting its events.
func (s *Store) openChangeStream(ctx context.Context, from store.ChangePosition) (stream *mongo.ChangeStream, err error) {
	opts := options.ChangeStream().SetMaxAwaitTime(followChangesIdleInterval).SetBatchSize(changeStreamBatchSize)
	var at bson.Timestamp
	if token, ok := strings.CutPrefix(string(from), resumeTokenPositionPrefix); ok {
		opts.SetResumeAfter(bson.M{"_data": token})
	} else if _, err := fmt.Sscanf(string(from), clusterTimePositionFormat, &at.T, &at.I); err == nil {
		opts.SetStartAtOperationTime(&bson.Timestamp{T: at.T, I: at.I + 1})
	} else {
		return nil, store.ErrPositionLost
	}
	err = s.runWithOperationTimeout(ctx, func(ctx context.Context) (err error) {
		stream, err = s.records.Watch(ctx, bson.A{
			bson.M{"$match": bson.M{"operationType": bson.M{"$in": bson.A{"insert", "replace", "invalidate"}}}},
			bson.M{"$project": bson.M{"fullDocument": 1, "txnNumber": 1}},
		}, opts)
		return err
	})
	return stream, err
}

// changeStreamReader groups the events of a change stream into complete commits.
type changeStreamReader struct {
	stream              *mongo.ChangeStream
	includedCollections map[string]bool
	position            store.ChangePosition // position after the last complete commit

	pendingEventCount int // events received so far for the incomplete commit
	pendingRecords    []store.Record
}

// readCompleteCommits reads the server's next batch of change events, and returns the records of
// every commit that is now complete. The server responds within followChangesIdleInterval, so a
// longer wait means a broken connection.
func (f *changeStreamReader) readCompleteCommits(ctx context.Context) (changes []store.Record, err error) {
	ctx, cancel := context.WithTimeout(ctx, followChangesIdleInterval+connectTimeout)
	defer cancel()
	for more := true; more; more = f.stream.RemainingBatchLength() > 0 {
		if f.stream.TryNext(ctx) {
			err = f.processEvent()
		} else if err = f.stream.Err(); err == nil && f.stream.ID() == 0 {
			err = store.ErrPositionLost
		}
		if err != nil {
			return nil, err
		}
		if f.pendingEventCount == 0 {
			changes = append(changes, f.pendingRecords...)
			f.pendingRecords = nil
			if token, ok := f.stream.ResumeToken().Lookup("_data").StringValueOK(); ok {
				f.position = store.ChangePosition(resumeTokenPositionPrefix + token)
			}
		}
	}
	return changes, nil
}

func (f *changeStreamReader) processEvent() error {
	var event struct {
		Document    *recordDocument `bson:"fullDocument"`
		Transaction *int64          `bson:"txnNumber"`
	}
	if err := f.stream.Decode(&event); err != nil {
		return fmt.Errorf("decode a change: %w", err)
	}
	d := event.Document
	if d == nil {
		return store.ErrPositionLost // the collection was dropped or renamed
	}
	f.pendingEventCount++
	if f.pendingEventCount >= d.CommitRecordCount || event.Transaction == nil {
		f.pendingEventCount = 0
	}
	if !f.includedCollections[d.Collection] {
		return nil
	}
	r, err := d.toRecord()
	if neverExisted := r.Body == nil && d.Version == 1; !neverExisted {
		f.pendingRecords = append(f.pendingRecords, r)
	}
	return err
}
