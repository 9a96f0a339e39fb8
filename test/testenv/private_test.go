package testenv

import (
	"context"
	"net/url"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/wardwire/wardwire/test/testenv/servers"
)

func openTestCollection(t *testing.T, url string) *mongo.Collection {
	client, err := mongo.Connect(options.Client().ApplyURI(url).SetTimeout(WaitTimeout))
	skipOrFailOnError(t, err)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) })
	return client.Database("wardwire").Collection("things")
}

func TestStartPrivateMongo_SecureReplicaSetSurvivesPrimaryKill(t *testing.T) {
	t.Parallel()
	m := StartPrivateMongo(t, servers.MongoConfig{MemberCount: 3, RequireTLSAndPassword: true})
	documents := openTestCollection(t, m.URL)
	_, err := documents.InsertOne(t.Context(), bson.M{})
	skipOrFailOnError(t, err)

	first, err := m.WaitForPrimary(t.Context())
	skipOrFailOnError(t, err)
	first.Kill()
	if second, err := m.WaitForPrimary(t.Context()); err != nil || second == first {
		t.Fatalf("no other member took over: %v", err)
	}
	skipOrFailOnError(t, first.Start(t.Context()))
	skipOrFailOnError(t, documents.FindOne(t.Context(), bson.M{}).Err())

	anonymous, err := url.Parse(m.URL)
	skipOrFailOnError(t, err)
	anonymous.User = nil
	query := anonymous.Query()
	query.Del("authSource")
	anonymous.RawQuery = query.Encode()
	if openTestCollection(t, anonymous.String()).FindOne(t.Context(), bson.M{}).Err() == nil {
		t.Error("a client with no password could read")
	}
}

func TestStartPrivateMongo_StandaloneKeepsDataAcrossRestart(t *testing.T) {
	t.Parallel()
	m := StartPrivateMongo(t, servers.MongoConfig{Standalone: true})
	documents := openTestCollection(t, m.URL)
	_, err := documents.InsertOne(t.Context(), bson.M{})
	skipOrFailOnError(t, err)
	m.Members[0].Stop()
	skipOrFailOnError(t, m.StartAll(t.Context()))
	skipOrFailOnError(t, documents.FindOne(t.Context(), bson.M{}).Err())
}
