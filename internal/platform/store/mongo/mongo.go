// Package mongo implements the store on a MongoDB replica set.
package mongo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"
	"golang.org/x/time/rate"

	"github.com/wardwire/wardwire/internal/platform/store"
)

const (
	operationTimeout = 15 * time.Second
	// connectTimeout limits the wait for server selection, a connection or a ping.
	connectTimeout = 3 * time.Second
	// cleanupTimeout limits the time to close a cursor, session or client. The server also expires
	// these by itself.
	cleanupTimeout = time.Second
)

// Store implements store.Store on a MongoDB database.
type Store struct {
	client *mongo.Client
	db     *mongo.Database

	records, indexEntries                        *mongo.Collection
	unmergedChunks, mergedChunks, chunkSummaries *mongo.Collection
	unmergedWaveforms, mergedWaveforms           *mongo.Collection

	log                     *slog.Logger
	appName                 string // identifies this site's sessions on the server
	abandonedTxCheckLimiter *rate.Limiter

	operationTimeout       time.Duration
	isInitialized          atomic.Bool
	hasNoReplicaSetMembers atomic.Bool // the driver has rejected every server in the URL
}

// Open returns the store in the database that url names, or in "wardwire".
//
// If the server is down, Open succeeds, and calls fail until it is up. A permanent configuration
// error is reported as store.ErrUnusable: by Open if the server is reachable, and otherwise by Ping
// and every other call once it is.
func Open(ctx context.Context, url string, log *slog.Logger) (*Store, error) {
	parsed, err := connstring.ParseAndValidate(url)
	if err != nil {
		return nil, newInvalidURLError(err)
	}
	name := cmp.Or(parsed.Database, "wardwire")
	s := &Store{log: log, appName: "wardwire/" + name, abandonedTxCheckLimiter: rate.NewLimiter(rate.Every(abandonedTxCheckInterval), 2), operationTimeout: operationTimeout}
	journal := true
	// Options set before ApplyURI are defaults that the URL may override. Options set after it
	// override the URL.
	s.client, err = mongo.Connect(options.Client().
		SetServerSelectionTimeout(connectTimeout).SetConnectTimeout(connectTimeout).
		ApplyURI(url).SetAppName(s.appName).
		SetWriteConcern(&writeconcern.WriteConcern{W: writeconcern.WCMajority, Journal: &journal}).
		SetReadConcern(readconcern.Majority()).SetReadPreference(readpref.Primary()).SetRetryWrites(true).
		SetServerMonitor(&event.ServerMonitor{TopologyDescriptionChanged: func(e *event.TopologyDescriptionChangedEvent) {
			s.hasNoReplicaSetMembers.Store(len(e.NewDescription.Servers) == 0)
		}}))
	if err != nil {
		return nil, fmt.Errorf("%w: check the options in the MongoDB URL: %w", store.ErrUnusable, err)
	}
	s.db = s.client.Database(name)
	s.records, s.indexEntries = s.db.Collection("records"), s.db.Collection("entries")
	s.unmergedChunks, s.mergedChunks, s.chunkSummaries = s.db.Collection("fresh_chunks"), s.db.Collection("merged_chunks"), s.db.Collection("summaries")
	s.unmergedWaveforms = s.db.Collection("fresh_waveforms")
	s.mergedWaveforms = s.db.Collection("merged_waveforms")

	if err := s.Ping(ctx); errors.Is(err, store.ErrUnusable) {
		_ = s.Close() // err is the more useful error
		return nil, err
	} else if err != nil {
		log.Warn("cannot reach MongoDB yet", "error", err)
	}
	return s, nil
}

// newInvalidURLError returns the error for a URL that failed to parse. It omits the text of err,
// which may quote a password.
func newInvalidURLError(err error) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("look up the MongoDB URL's SRV record: %s", dns.Err)
	}
	return fmt.Errorf("%w: the MongoDB URL is not valid; write it as mongodb://user:password@host:27017/database?replicaSet=rs0, "+
		"with any punctuation in the password percent-encoded", store.ErrUnusable)
}

// runWithOperationTimeout runs operation with the store's timeout, after initializing the database if that has
// not been done. It maps the server's size errors to store.ErrUnstorable.
func (s *Store) runWithOperationTimeout(ctx context.Context, operation func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.operationTimeout)
	defer cancel()
	if !s.isInitialized.Load() {
		if err := s.initializeDatabase(ctx); err != nil {
			return err
		}
		s.isInitialized.Store(true)
	}
	err := operation(ctx)
	if hasErrorCode(err, codeObjectTooLarge, codeTransactionTooLarge, codeTransactionTooLargeForCache) {
		return fmt.Errorf("%w: %w", store.ErrUnstorable, err)
	}
	return err
}

// releaseServerResource calls release, which frees a server-side cursor or session. release gets a
// context that expires after cleanupTimeout and ignores the cancellation of ctx.
func releaseServerResource(ctx context.Context, release func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_ = release(ctx) // on failure, the server expires the resource later
}

// Ping returns nil if the database is initialized and the primary responds within connectTimeout.
func (s *Store) Ping(ctx context.Context) error {
	return s.runWithOperationTimeout(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		return s.client.Ping(ctx, nil)
	})
}

// Close disconnects from MongoDB, waiting at most cleanupTimeout.
func (s *Store) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	return s.client.Disconnect(ctx)
}
