package mongo

import (
	"bytes"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/wardwire/wardwire/internal/platform/store"
)

const (
	// maxBSONNestingDepth is the deepest nesting of a body that is stored as BSON. It is well below
	// MongoDB's limit of 100 levels.
	maxBSONNestingDepth = 50
	// maxBSONConvertibleBytes is the largest JSON body that is stored as BSON. BSON can be several
	// times the size of JSON, and MongoDB limits a document to 16 MB.
	maxBSONConvertibleBytes = 1 << 20
)

// recordDocument is the stored form of a record. With neither Body nor FallbackJSONBody it is a
// tombstone, which reports a deletion to change streams and is itself deleted in the same
// transaction.
type recordDocument struct {
	MongoID           string   `bson:"_id"`
	Collection        string   `bson:"collection"`
	RecordID          string   `bson:"id"`
	Version           int64    `bson:"version"`
	Body              bson.Raw `bson:"body,omitempty"`
	FallbackJSONBody  string   `bson:"json,omitempty"` // used for a body that BSON cannot represent losslessly
	IndexKeys         []string `bson:"keys,omitempty"`
	CommitRecordCount int      `bson:"commit_size"` // number of records in the commit, including this one
}

func formatRecordDocumentID(collection, id string) string { return collection + idSeparator + id }

// newRecordDocument returns the document to store for the write w, in a commit of commitSize
// records.
func newRecordDocument(w store.Record, commitSize int) recordDocument {
	d := recordDocument{MongoID: formatRecordDocumentID(w.Collection, w.ID), Collection: w.Collection, RecordID: w.ID, Version: w.Version + 1, CommitRecordCount: commitSize}
	if w.Body != nil {
		d.IndexKeys = w.Keys
		d.Body = toLosslessBSON(w.Body)
		if d.Body == nil {
			d.FallbackJSONBody = string(w.Body)
		}
	}
	return d
}

// toLosslessBSON converts body to a BSON document that converts back to byte-identical JSON. It
// returns nil if that is not possible.
func toLosslessBSON(body []byte) bson.Raw {
	var doc bson.Raw
	if len(body) > maxBSONConvertibleBytes || bytes.Contains(body, []byte(`\u0000`)) || bson.UnmarshalExtJSON(body, false, &doc) != nil || !isPlainJSONDocument(doc, maxBSONNestingDepth) {
		return nil
	}
	if roundTripped, err := marshalBodyJSON(doc); err != nil || !bytes.Equal(roundTripped, body) {
		return nil
	}
	return doc
}

// marshalBodyJSON converts doc to JSON. It escapes as encoding/json does, so that most bodies
// round-trip exactly.
func marshalBodyJSON(doc bson.Raw) ([]byte, error) { return bson.MarshalExtJSON(doc, false, true) }

// isPlainJSONDocument reports whether doc has only JSON types, no key that starts with "$", and at
// most maxDepth levels of nesting.
func isPlainJSONDocument(doc bson.Raw, maxDepth int) bool {
	elements, err := doc.Elements()
	if err != nil || maxDepth == 0 {
		return false
	}
	for _, e := range elements {
		if strings.HasPrefix(e.Key(), "$") {
			return false
		}
		switch v := e.Value(); v.Type {
		case bson.TypeEmbeddedDocument, bson.TypeArray:
			if !isPlainJSONDocument(v.Value, maxDepth-1) {
				return false
			}
		case bson.TypeString, bson.TypeInt32, bson.TypeInt64, bson.TypeDouble, bson.TypeBoolean, bson.TypeNull:
		default:
			return false
		}
	}
	return true
}

func (d recordDocument) toRecord() (r store.Record, err error) {
	r = store.Record{Collection: d.Collection, ID: d.RecordID, Version: d.Version, Keys: d.IndexKeys}
	switch {
	case d.Body != nil:
		r.Body, err = marshalBodyJSON(d.Body)
	case d.FallbackJSONBody != "":
		r.Body = []byte(d.FallbackJSONBody)
	default:
		r.Version = 0
	}
	return r, err
}

func decodeRecord(raw bson.Raw) (store.Record, error) {
	var d recordDocument
	if err := bson.Unmarshal(raw, &d); err != nil {
		return store.Record{}, fmt.Errorf("decode a record: %w", err)
	}
	return d.toRecord()
}
