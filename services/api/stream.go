package api

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"reflect"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humachi"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
)

const (
	// streamAccessRecheckInterval is how often a stream checks that its caller still has access.
	streamAccessRecheckInterval = 500 * time.Millisecond
	// streamAccessRecheckTimeout limits one check of a stream caller's access. The stream closes if
	// the check takes longer.
	streamAccessRecheckTimeout = time.Second
	// streamAuditInterval is how often an open stream is written to the audit log again.
	streamAuditInterval = time.Hour
)

var sseEventTerminator = []byte("\n\n")

// A wardStream sends one ward's server-sent events to one client.
type wardStream struct {
	*Server
	requestContext *requestContext
	wardID         string
	events         <-chan []monitorapi.Event
	responseWriter http.ResponseWriter
}

func (s *Server) streamWardEvents(ctx context.Context, in *idInput) (*huma.StreamResponse, error) {
	rc := getRequestContext(ctx)
	if err := s.streamLimiter.acquire(ctx, rc); err != nil {
		return nil, err
	}
	events, err := s.Monitor.WatchWard(ctx, in.ID)
	if err != nil {
		return nil, err
	}
	st := &wardStream{Server: s, requestContext: rc, wardID: in.ID, events: events}
	st.recordWardPatientsAccess()
	return &huma.StreamResponse{Body: func(hctx huma.Context) {
		st.beginResponse(hctx)
		st.run(ctx)
	}}, nil
}

func (st *wardStream) beginResponse(hctx huma.Context) {
	_, st.responseWriter = humachi.Unwrap(hctx)
	st.responseWriter.Header().Set("Content-Type", "text/event-stream")
	st.responseWriter.Header().Set("X-Accel-Buffering", "no") // otherwise nginx buffers the events
}

func (st *wardStream) run(ctx context.Context) {
	recheckTicks, auditTicks := time.Tick(streamAccessRecheckInterval), time.Tick(streamAuditInterval)
	var coverageChanges <-chan []byte
	for {
		var err error
		select {
		case <-st.streamShutdownCtx.Done():
			return
		case <-recheckTicks:
			err = st.recheckAccess(ctx)
		case <-auditTicks:
			clear(st.requestContext.accessedPatients)
			st.recordWardPatientsAccess()
			err = st.flushPatientAccessAudit(ctx)
		case coverage := <-coverageChanges:
			err = st.send(ctx, []monitorapi.Event{{Name: notifierapi.CoverageEventName, Data: coverage}})
		case events, open := <-st.events:
			if !open {
				return
			}
			if coverageChanges == nil { // the snapshot must be the first event
				coverageChanges = st.Notifier.WatchCoverage(ctx, st.wardID)
			}
			err = st.send(ctx, events)
		}
		if err != nil {
			return // the client reconnects, and then receives the error
		}
	}
}

// recheckAccess authenticates the caller again. It fails if they have lost access to the ward, or
// if their emergency access, or whether patient identities are hidden from them, has changed.
func (st *wardStream) recheckAccess(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, streamAccessRecheckTimeout)
	defer cancel()
	rc := st.requestContext
	masked, emergency := rc.MustHidePatientIdentity(), rc.UsesEmergencyAccess(st.wardID)
	if err := st.authenticateCaller(ctx, rc, rc.credentialSecret); err != nil {
		return err
	}
	if !rc.HasPermission(access.PermissionViewWardBoard) || !rc.CanAccessWard(st.wardID) || rc.MustHidePatientIdentity() != masked || rc.UsesEmergencyAccess(st.wardID) != emergency {
		return errForbidden
	}
	return nil
}

func (st *wardStream) recordWardPatientsAccess() {
	for _, p := range st.Census.ListPatientsOnWard(st.wardID) {
		st.requestContext.recordPatientAccess(p.ID)
	}
}

// recordEventPatientsAccess adds the patients in e to the audit event. Auditing the ward's census
// is not enough, since this process's census may be older than the monitor's.
func (st *wardStream) recordEventPatientsAccess(e monitorapi.Event) error {
	ids, err := e.ListPatientIDs()
	for _, id := range ids {
		st.requestContext.recordPatientAccess(id)
	}
	return err
}

func (st *wardStream) flushPatientAccessAudit(ctx context.Context) error {
	if len(st.requestContext.auditEvent.PatientIDs) == 0 {
		return nil
	}
	return st.AuditRecorder.Record(ctx, st.requestContext.takeAuditEvent(audit.OutcomeDone))
}

// send writes events to the client, after auditing any patients in them that are not yet in the
// log.
func (st *wardStream) send(ctx context.Context, events []monitorapi.Event) (err error) {
	var text net.Buffers // refers to the events, since a copy for each viewer can be megabytes
	for _, e := range events {
		if err = st.recordEventPatientsAccess(e); err == nil && st.requestContext.MustHidePatientIdentity() {
			e, err = e.RedactPatientIdentities(reduceIdentityToInitials)
		}
		if err != nil {
			return err
		}
		text = append(text, fmt.Appendf(nil, "event: %s\ndata: ", e.Name), e.Data, sseEventTerminator)
	}
	if err := st.flushPatientAccessAudit(ctx); err != nil {
		return err
	}
	if _, err := text.WriteTo(st.responseWriter); err != nil {
		return err
	}
	return http.NewResponseController(st.responseWriter).Flush()
}

// documentStreamEvents adds the schemas of the stream's events to the OpenAPI document.
func (s *Server) documentStreamEvents() {
	s.documentEventSchemas("/wards/{id}/events", "The data of, in this order, a snapshot, bed, reading, alert, news2, heartbeat or coverage event.",
		monitorapi.BoardSnapshot{}, monitorapi.Tile{}, monitorapi.ReadingUpdate{}, alerts.Alert{}, monitorapi.ScoreUpdate{}, monitorapi.Heartbeat{}, notifierapi.Coverage{})
}

// documentEventSchemas documents the response of GET path as a stream of events with the types of events.
func (s *Server) documentEventSchemas(path, description string, events ...any) {
	document := s.humaAPI.OpenAPI()
	data := huma.Schema{Description: description}
	for _, event := range events {
		data.OneOf = append(data.OneOf, document.Components.Schemas.Schema(reflect.TypeOf(event), true, ""))
	}
	document.Paths[apiPrefix+path].Get.Responses["200"].Content = map[string]*huma.MediaType{
		"text/event-stream": {Schema: &data},
	}
}

// These constants limit one caller's open event streams on one process. The limit for an API token
// is higher, because one token may serve many screens.
const (
	maxStreamsPerUser  = 32
	maxStreamsPerToken = 1000
)

// A streamLimiter counts and limits each caller's open event streams.
type streamLimiter struct {
	mu                    sync.Mutex
	streamCountByCallerID map[string]int
}

// acquire counts one stream for the caller until ctx ends. It returns a 429 error if the caller is
// at the limit.
func (l *streamLimiter) acquire(ctx context.Context, rc *requestContext) error {
	caller, limit := rc.ID, maxStreamsPerUser
	if rc.IsAPIToken() {
		limit = maxStreamsPerToken
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.streamCountByCallerID[caller] >= limit {
		problem := route{}.newProblem(http.StatusTooManyRequests, "too_many_streams", "you have {max} boards open already; close one", limit)
		return addErrorHeader(problem, "Retry-After", "5")
	}
	if l.streamCountByCallerID == nil {
		l.streamCountByCallerID = map[string]int{}
	}
	l.streamCountByCallerID[caller]++
	context.AfterFunc(ctx, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.streamCountByCallerID[caller]--
		if l.streamCountByCallerID[caller] == 0 {
			delete(l.streamCountByCallerID, caller)
		}
	})
	return nil
}
