package mongo

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"golang.org/x/sync/errgroup"

	"github.com/wardwire/wardwire/internal/platform/store"
)

const replicaSetSetupHint = "start mongod with --replSet rs0, run rs.initiate() once in mongosh, and put ?replicaSet=rs0 in the URL"

// minWireVersion is the wire version of MongoDB 8.0, the first release with the bulkWrite command.
const minWireVersion = 25

// initializeDatabase checks the server and the format version, and creates the collections of an
// empty database. Any number of callers, in any number of processes, may run it concurrently.
func (s *Store) initializeDatabase(ctx context.Context) error {
	err := s.checkReplicaSetAndVersion(ctx)
	if err == nil {
		err = s.ensureFormatVersion(ctx)
	}
	serverErr, _ := errors.AsType[driver.Error](err) // an authentication failure arrives as a raw driver error
	switch {
	case err == nil:
		return nil
	case s.hasNoReplicaSetMembers.Load():
		return fmt.Errorf("%w: no server in the MongoDB URL is in the replica set that it names; check the name, or %s", store.ErrUnusable, replicaSetSetupHint)
	case serverErr.Code == codeAuthenticationFailed || hasErrorCode(err, codeUnauthorized):
		return fmt.Errorf("%w: MongoDB refused the user; check the URL's user, password and authSource, and grant readWrite on the database", store.ErrUnusable)
	case hasErrorCode(err, codeInvalidNamespace):
		return fmt.Errorf("%w: the path of the MongoDB URL is not a valid database name", store.ErrUnusable)
	}
	return err
}

func (s *Store) checkReplicaSetAndVersion(ctx context.Context) error {
	var hello struct {
		SetName      string `bson:"setName"`
		IsReplicaSet bool   `bson:"isreplicaset"` // set on a replica set member that is not yet initiated
		Msg          string `bson:"msg"`
		WireVersion  int    `bson:"maxWireVersion"`
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := s.db.RunCommand(ctx, bson.M{"hello": 1}).Decode(&hello); err != nil {
		return fmt.Errorf("reach MongoDB: %w", err)
	}
	if isRouter := hello.Msg == "isdbgrid"; hello.SetName == "" && !hello.IsReplicaSet && !isRouter {
		return fmt.Errorf("%w: MongoDB is a standalone server, which has no transactions; %s", store.ErrUnusable, replicaSetSetupHint)
	}
	if hello.WireVersion < minWireVersion {
		return fmt.Errorf("%w: MongoDB is older than 8.0; upgrade it", store.ErrUnusable)
	}
	return nil
}

func (s *Store) ensureFormatVersion(ctx context.Context) error {
	meta, id := s.db.Collection("meta"), bson.M{"_id": "format"}
	var format struct{ Version int }
	err := meta.FindOne(ctx, id).Decode(&format)
	if errors.Is(err, mongo.ErrNoDocuments) || err == nil && format.Version < store.FormatVersion {
		err = s.createCollections(ctx)
	}
	// The format version is written last, so that its presence means that all collections exist.
	// Format 1 lacks only the waveform collections, and its chunks are read without conversion.
	if err == nil && format.Version < store.FormatVersion {
		err = meta.FindOneAndUpdate(ctx, id, bson.M{"$max": bson.M{"version": store.FormatVersion}},
			options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)).Decode(&format)
	}
	if err != nil {
		return fmt.Errorf("prepare the database: %w", err)
	}
	return store.CheckFormatVersion(format.Version)
}

// createCollections creates the store's MongoDB collections. The collections that are read by _id
// range are clustered by _id. The records collection is not, because it is read by lists of ids,
// for which MongoDB would scan a clustered collection.
func (s *Store) createCollections(ctx context.Context) error {
	var group errgroup.Group
	group.Go(func() error { return createCollection(ctx, s.db.CreateCollection, s.records.Name(), "") })
	for collection, compressor := range map[*mongo.Collection]string{
		s.indexEntries: "snappy", s.unmergedChunks: "snappy", s.mergedChunks: "zstd", s.chunkSummaries: "zstd",
		s.unmergedWaveforms: "none", s.mergedWaveforms: waveformBlockCompressor,
	} {
		group.Go(func() error { return createCollection(ctx, s.db.CreateCollection, collection.Name(), compressor) })
	}
	return group.Wait()
}

type createCollectionFunc func(context.Context, string, ...options.Lister[options.CreateCollectionOptions]) error

// createCollection calls create for the collection called name, and succeeds if the collection
// already exists. If compressor is not empty, the collection is clustered and uses that block
// compressor. Some MongoDB Atlas tiers reject the storageEngine option; the server's default
// compressor then applies.
func createCollection(ctx context.Context, create createCollectionFunc, name, compressor string) error {
	layout := options.CreateCollection()
	compression := options.CreateCollection()
	if compressor != "" {
		layout.SetClusteredIndex(bson.M{"key": bson.M{"_id": 1}, "unique": true})
		compression.SetStorageEngine(bson.M{"wiredTiger": bson.M{"configString": "block_compressor=" + compressor}})
	}
	err := create(ctx, name, layout, compression)
	if serverErr, ok := errors.AsType[mongo.CommandError](err); ok && serverErr.HasErrorMessage("storageEngine is disallowed") {
		err = create(ctx, name, layout)
	}
	if hasErrorCode(err, codeNamespaceExists) {
		return nil
	}
	return err
}
