// Package lookupapi defines the RPC messages with which the API queries the lookup workers about
// patients, and a client that sends them through the queue.
package lookupapi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/patientsearch"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/rpc"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// ProtocolVersion is the version of the JSON format of Request and Reply. The client sends it
	// in every request.
	ProtocolVersion = 1

	patientSearchTimeout = 5 * time.Second
)

// Method is the RPC method that the lookup workers serve.
var Method = rpc.Method[Request, Reply]{Name: "lookup", Timeout: 30 * time.Second}

// A Request is one call to a lookup worker. Exactly one of PatientQuery, BreachQuery and
// IndexStatusRequest is set.
type Request struct {
	ProtocolVersion    int                  `json:"format"`
	PatientQuery       *patientsearch.Query `json:"patients,omitempty"`
	BreachQuery        *BreachQuery         `json:"breaches,omitempty"`
	IndexStatusRequest *IndexStatusRequest  `json:"index,omitempty"`
}

// A Reply is a worker's response to a Request.
type Reply struct {
	Patients          []ward.Patient `json:"patients,omitempty"`
	NextPageCursor    string         `json:"next,omitempty"`
	BreachResult      BreachResult   `json:"answer,omitzero"`
	SearchIndexStatus IndexStatus    `json:"index,omitzero"`
}

// A BreachQuery selects the patients on a ward who had a value beyond Threshold between StartTime
// and EndTime.
type BreachQuery struct {
	WardID      string                    `json:"ward"`
	Threshold   history.Threshold         `json:"threshold"`
	StartTime   vitals.Time               `json:"from"`
	EndTime     vitals.Time               `json:"to"`
	AccessScope patientsearch.AccessScope `json:"sight"`
}

// A BreachResult lists the patients who match a BreachQuery, and counts the patients who were
// searched and those outside the query's access scope.
type BreachResult struct {
	PatientBreaches        []PatientBreach `json:"findings,omitempty"` // one for each patient with a breach, in no particular order
	SearchedPatientCount   int             `json:"checked"`            // patients whose history was searched
	OutOfScopePatientCount int             `json:"withheld"`           // patients outside the query's AccessScope
}

// A PatientBreach describes one patient's values that were beyond the Threshold of a BreachQuery.
type PatientBreach struct {
	Patient          ward.Patient `json:"patient"`
	BedAtFirstBreach string       `json:"bed,omitempty"` // the patient's bed at the first value past the threshold
	history.Breach
}

// An IndexStatusRequest asks a lookup worker for the status of the patient search index, and
// optionally starts a rebuild first.
type IndexStatusRequest struct {
	ShouldStartRebuild bool `json:"rebuild,omitempty"` // start a rebuild first
}

// An IndexStatus describes the search index and the progress of any rebuild.
type IndexStatus struct {
	ActiveIndexName    string `json:"index,omitempty" doc:"The one that is searched. Absent until the first is built."`
	IsRebuilding       bool   `json:"rebuilding"`
	RebuildRecordCount int    `json:"copied" doc:"How many records the latest rebuild has read."`
	UnavailableReason  string `json:"problem,omitempty" doc:"Why the search server cannot be used just now."`
}

// A Client sends each request to any available lookup worker. If there is none, it promptly returns
// queue.ErrNoWorker.
type Client struct{ caller rpc.Caller }

// NewClient returns a Client that sends its requests through caller.
func NewClient(caller rpc.Caller) *Client { return &Client{caller: caller} }

// SearchPatients returns a page of the patients who match q.
func (c *Client) SearchPatients(ctx context.Context, q patientsearch.Query) (store.Page[ward.Patient], error) {
	ctx, cancel := context.WithTimeout(ctx, patientSearchTimeout)
	defer cancel()
	reply, err := c.callWorker(ctx, Request{PatientQuery: &q})
	return store.Page[ward.Patient]{Items: reply.Patients, NextCursor: reply.NextPageCursor}, err
}

// FindBreaches returns the patients on the ward q.WardID who had a value beyond q.Threshold between
// q.StartTime and q.EndTime.
func (c *Client) FindBreaches(ctx context.Context, q BreachQuery) (BreachResult, error) {
	reply, err := c.callWorker(ctx, Request{BreachQuery: &q})
	return reply.BreachResult, err
}

// GetIndexStatus returns the status of the search index, after starting a rebuild if
// r.ShouldStartRebuild is set.
func (c *Client) GetIndexStatus(ctx context.Context, r IndexStatusRequest) (IndexStatus, error) {
	reply, err := c.callWorker(ctx, Request{IndexStatusRequest: &r})
	return reply.SearchIndexStatus, err
}

func (c *Client) callWorker(ctx context.Context, r Request) (Reply, error) {
	r.ProtocolVersion = ProtocolVersion
	reply, err := Method.Call(ctx, c.caller, r)
	if _, isUserError := errors.AsType[*apperr.Error](err); err != nil && !isUserError {
		err = fmt.Errorf("ask a lookup worker: %w", err)
	}
	return reply, err
}
