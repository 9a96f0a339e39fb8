package opensearch

import (
	"context"
	"errors"
	"net/http"
)

// IndexNamePrefix begins the name of each index.
const IndexNamePrefix = "wardwire-patients-"

// ErrVersionConflict means that the index already had a later version of a document passed to
// PutDocuments, and kept that version. The other documents were written.
var ErrVersionConflict = errors.New("the index is ahead of the store")

// A PatientDocument holds the indexed fields of one patient.
type PatientDocument struct {
	PatientID     string   `json:"id"`
	RecordVersion int64    `json:"-"`     // the record's version, or 0 to delete the document
	SearchTerms   []string `json:"terms"` // from searchindex.PatientTerms.List
	LastWardID    string   `json:"ward"`  // the patient's last ward
	IsAdmitted    bool     `json:"admitted"`
}

// getBackingIndexName returns the name of the index behind alias. Indexes are used through aliases
// because a write to a missing alias can be made to fail, whereas a write to a missing index
// creates one without the mapping.
func getBackingIndexName(alias string) string { return alias + ".data" }

// CreateIndex creates an empty patient index, addressed by the alias indexName.
func (c *Client) CreateIndex(ctx context.Context, indexName string) error {
	keyword := jsonObject{"type": "keyword"}
	return c.sendRequest(ctx, http.MethodPut, getBackingIndexName(indexName), "", nil, jsonObject{
		"aliases": jsonObject{indexName: jsonObject{}},
		// Without refresh_interval, an idle index stops refreshing, and the next search waits.
		"settings": jsonObject{"number_of_shards": 1, "auto_expand_replicas": "0-1", "refresh_interval": "1s"},
		"mappings": jsonObject{"dynamic": "strict", "properties": jsonObject{
			"id": keyword, "terms": keyword, "ward": keyword, "admitted": jsonObject{"type": "boolean"},
		}},
	})
}

// HasIndex reports whether an index with the alias indexName exists.
func (c *Client) HasIndex(ctx context.Context, indexName string) (bool, error) {
	err := c.sendRequest(ctx, http.MethodHead, indexName, "", nil)
	if isNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// RefreshIndex makes every document written to indexName visible to searches.
func (c *Client) RefreshIndex(ctx context.Context, indexName string) error {
	return c.sendRequest(ctx, http.MethodPost, indexName+"/_refresh", "", nil)
}

// DeleteIndex deletes the index with the alias indexName. A missing index is not an error.
func (c *Client) DeleteIndex(ctx context.Context, indexName string) error {
	return c.sendRequest(ctx, http.MethodDelete, getBackingIndexName(indexName), "ignore_unavailable=true", nil)
}

// PutDocuments writes docs to the index indexName. Documents are versioned, so it is idempotent and
// calls may be reordered.
func (c *Client) PutDocuments(ctx context.Context, indexName string, docs []PatientDocument) (err error) {
	if len(docs) == 0 {
		return nil
	}
	var lines []any
	for _, d := range docs {
		if d.RecordVersion == 0 {
			lines = append(lines, jsonObject{"delete": jsonObject{"_id": d.PatientID}})
		} else {
			lines = append(lines, jsonObject{"index": jsonObject{"_id": d.PatientID, "version": d.RecordVersion, "version_type": "external_gte"}}, d)
		}
	}
	var answer struct{ Items []map[string]responseError }
	if err := c.sendRequest(ctx, http.MethodPost, indexName+"/_bulk", "require_alias=true", &answer, lines...); err != nil {
		return err
	}
	if len(answer.Items) != len(docs) {
		return errors.New("the search server did not account for every document")
	}
	for _, item := range answer.Items {
		for _, outcome := range item {
			if outcome.StatusCode == http.StatusConflict {
				err = ErrVersionConflict
			} else if outcome.Cause.Type != "" {
				return &outcome
			}
		}
	}
	return err
}
