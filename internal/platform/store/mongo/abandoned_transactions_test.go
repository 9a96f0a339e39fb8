package mongo

import (
	"context"
	"crypto/rand"
	"net/url"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

type idOnlyRecord struct{ ID string }

// Each write can succeed only by aborting the abandoned transaction, because the server would
// otherwise hold that transaction's locks for longer than the test waits.
func TestWrite_AbortsBlockingAbandonedTransaction(t *testing.T) {
	t.Parallel()
	address := createReadWriteUser(t, testenv.StartPrivateMongo(t, servers.MongoConfig{RequireTLSAndPassword: true}).URL)
	create := func(keys ...string) func(context.Context, *Store, string) error {
		things := store.Collection[idOnlyRecord]{Name: "things", GetID: func(n idOnlyRecord) string { return n.ID }, GetIndexKeys: func(idOnlyRecord) []string { return keys }}
		return func(ctx context.Context, s *Store, id string) error {
			return store.RunTransaction(ctx, s, func(tx *store.Tx) error { things.Put(tx, idOnlyRecord{id}); return nil })
		}
	}
	for name, write := range map[string]func(context.Context, *Store, string) error{
		"transaction": create("k"),
		"record":      create(),
		"chunk": func(ctx context.Context, s *Store, id string) error {
			return s.InsertChunks(ctx, []store.Chunk{newTestChunk(id, 1)})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			site := address(name)
			owner, other, lockedChunk := openTestStore(t, site), openTestStore(t, site), newTestChunk("a", 1)
			err := owner.runTransaction(t.Context(), func(ctx context.Context) error {
				must.NoError(t, owner.putInTransaction(ctx, []store.Record{newTestRecord("a", 0)}))
				_, err := owner.unmergedChunks.InsertOne(ctx, encodeChunk(&lockedChunk, 0))
				must.NoError(t, err)
				startTime := time.Now()
				for err = write(t.Context(), other, "a"); err != nil && time.Since(startTime) < 45*time.Second; {
					err = write(t.Context(), other, "a") // the retry is needed only on a loaded machine
				}
				must.NoError(t, err)
				t.Log("the write waited", time.Since(startTime))
				return nil
			})
			if err == nil {
				t.Error("the owner committed as well")
			}
		})
	}
}

// createReadWriteUser creates a user with only read and write privileges, and returns a function
// that builds that user's URL for a database.
func createReadWriteUser(t *testing.T, rootURL string) func(database string) string {
	client, err := mongo.Connect(options.Client().ApplyURI(rootURL))
	must.NoError(t, err)
	defer func() { must.NoError(t, client.Disconnect(t.Context())) }()
	password := rand.Text()
	must.NoError(t, client.Database("admin").RunCommand(t.Context(), bson.D{
		{Key: "createUser", Value: "plain"}, {Key: "pwd", Value: password}, {Key: "roles", Value: bson.A{"readWriteAnyDatabase"}},
	}).Err())
	return func(database string) string {
		return modifyURL(t, rootURL, func(u *url.URL) {
			u.User = url.UserPassword("plain", password)
			u.Path = "/" + database
		})
	}
}
