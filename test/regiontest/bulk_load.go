package regiontest

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// bulkLoader writes directly in a back end's storage layout, which is many times faster than
// commits.
type bulkLoader struct {
	insertRecords      func(collection string, records []store.Record)
	insertIndexEntries func(collection string, cursors []string)
}

// populateStore inserts patientCount patients, with their links and wards, unless db already has
// them.
func (l bulkLoader) populateStore(t testing.TB, db store.Store, patientCount int) {
	wards := ward.NewService(db)
	if _, err := wards.GetWard(t.Context(), FormatWardID((patientCount-1)/PatientsPerWard)); err == nil {
		return
	}
	patients, links := make([]ward.Patient, patientCount), make([]ward.Link, patientCount)
	for n := range patientCount {
		patients[n] = GeneratePatient(n)
		links[n] = generateDeviceLink(patients[n], n)
	}
	bulkInsertCollection(t, l, ward.LinkCollection(), links)
	bulkInsertCollection(t, l, ward.PatientCollection(), patients)
	for n := 0; n*PatientsPerWard < patientCount; n++ {
		_, err := wards.AddWard(t.Context(), generateWard(n))
		must.NoError(t, err)
	}
}

// bulkInsertCollection inserts items and their index entries in sorted order, so that it only appends to
// the store's B-trees.
func bulkInsertCollection[T any](t testing.TB, l bulkLoader, c store.Collection[T], items []T) {
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(c.GetID(a), c.GetID(b)) })
	var cursors []string
	for batch := range slices.Chunk(items, 10_000) {
		records := make([]store.Record, len(batch))
		for i, item := range batch {
			body, err := json.Marshal(item)
			must.NoError(t, err)
			records[i] = store.Record{ID: c.GetID(item), Body: body, Keys: c.GetIndexKeys(item)}
			_, added := store.DiffIndexEntries(store.Record{}, records[i])
			cursors = append(cursors, added...)
		}
		l.insertRecords(c.Name, records)
	}
	slices.Sort(cursors)
	for batch := range slices.Chunk(cursors, 50_000) {
		l.insertIndexEntries(c.Name, batch)
	}
}

func parseRecordIDFromIndexCursor(cursor string) string {
	return cursor[strings.LastIndexByte(cursor, 1)+1:]
}

// OpenPopulatedSQLite opens the store at path, populated with patientCount patients, and closes it
// when the test ends.
func OpenPopulatedSQLite(t testing.TB, path string, patientCount int) store.Store {
	db, err := sqlite.Open(path, testenv.NewLogger(t))
	must.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	file, err := sql.Open("sqlite", "file:"+path+"?_pragma=synchronous(OFF)&_pragma=busy_timeout(10000)")
	must.NoError(t, err)
	defer file.Close()
	insert := func(statement string, rowCount int, row func(int) []any) {
		tx, err := file.Begin()
		must.NoError(t, err)
		prepared, err := tx.Prepare(statement)
		must.NoError(t, err)
		for i := range rowCount {
			_, err := prepared.Exec(row(i)...)
			must.NoError(t, err)
		}
		must.NoError(t, tx.Commit())
	}
	bulkLoader{
		insertRecords: func(collection string, records []store.Record) {
			insert("INSERT INTO records VALUES (?, ?, 1, ?, ?, ?)", len(records), func(i int) []any {
				keys, _ := json.Marshal(records[i].Keys) // marshalling strings cannot fail
				checksum := sqlite.ComputeRecordChecksum(collection, records[i].ID, 1, records[i].Body, keys)
				return []any{collection, records[i].ID, string(records[i].Body), string(keys), checksum}
			})
		},
		insertIndexEntries: func(collection string, cursors []string) {
			insert("INSERT INTO entries VALUES (?, ?, ?)", len(cursors), func(i int) []any {
				return []any{collection, cursors[i], parseRecordIDFromIndexCursor(cursors[i])}
			})
		},
	}.populateStore(t, db, patientCount)
	return db
}

// OpenPopulatedMongo opens the MongoDB store at url, populated with patientCount generated
// patients, and closes it when the test ends.
func OpenPopulatedMongo(t testing.TB, url string, patientCount int) store.Store {
	db := storetest.OpenMongo(t, url)
	server, err := mongo.Connect(options.Client().ApplyURI(url))
	must.NoError(t, err)
	defer func() { must.NoError(t, server.Disconnect(t.Context())) }()
	name, _, _ := strings.Cut(url[strings.LastIndexByte(url, '/')+1:], "?")
	insert := func(collection string, rowCount int, row func(int) bson.M) {
		docs := make([]bson.M, rowCount)
		for i := range docs {
			docs[i] = row(i)
		}
		_, err := server.Database(cmp.Or(name, "wardwire")).Collection(collection).InsertMany(t.Context(), docs)
		must.NoError(t, err)
	}
	bulkLoader{
		insertRecords: func(collection string, records []store.Record) {
			insert("records", len(records), func(i int) bson.M {
				r := records[i]
				var body bson.Raw
				must.NoError(t, bson.UnmarshalExtJSON(r.Body, false, &body))
				return bson.M{"_id": collection + "\x01" + r.ID, "collection": collection, "id": r.ID, "version": int64(1), "body": body, "keys": r.Keys, "commit_size": 1}
			})
		},
		insertIndexEntries: func(collection string, cursors []string) {
			insert("entries", len(cursors), func(i int) bson.M {
				return bson.M{"_id": collection + "\x01" + cursors[i], "record": collection + "\x01" + parseRecordIDFromIndexCursor(cursors[i])}
			})
		},
	}.populateStore(t, db, patientCount)
	return db
}
