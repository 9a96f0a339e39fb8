package mongo

import (
	"context"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestCreateCollection_OmitsCompressorOnlyWhereItIsRefused(t *testing.T) {
	s := openTestStore(t, testenv.NewMongoDatabase(t))
	createAsAtlas := func(ctx context.Context, name string, builders ...options.Lister[options.CreateCollectionOptions]) error {
		var requested options.CreateCollectionOptions
		for _, builder := range builders {
			for _, apply := range builder.List() {
				must.NoError(t, apply(&requested))
			}
		}
		if requested.StorageEngine != nil {
			return mongo.CommandError{Name: "AtlasError", Message: "parameter storageEngine is disallowed in create command"}
		}
		return s.db.CreateCollection(ctx, name, builders...)
	}
	for name, create := range map[string]createCollectionFunc{"compressed": s.db.CreateCollection, "refused": createAsAtlas} {
		must.NoError(t, createCollection(t.Context(), create, name, "zstd"))
		actual := must.Get(s.db.ListCollectionSpecifications(t.Context(), bson.M{"name": name}))[0].Options.String()
		if !strings.Contains(actual, "clusteredIndex") || strings.Contains(actual, "zstd") != (name == "compressed") {
			t.Errorf("collection %q has the options %s", name, actual)
		}
	}
}
