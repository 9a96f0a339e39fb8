package api

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/livewaveform"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

const (
	traceStreamRouteID = "watch-traces"
	// traceLinkRefreshInterval is how often a trace stream looks for changes to its ward's links.
	traceLinkRefreshInterval = 100 * time.Millisecond
	// traceHeartbeatInterval is how often a links event is repeated while nothing changes.
	traceHeartbeatInterval = time.Second
)

// A traceEvent is the live part of one waveform message, attributed to a patient.
type traceEvent struct {
	PatientID  string      `json:"patient"`
	DeviceID   string      `json:"device"`
	LinkKey    string      `json:"link" doc:"Discard these samples when a links event no longer lists this key."`
	ReceivedAt vitals.Time `json:"received" doc:"When the message reached the hub."`

	ReplayAgeMillis    int64         `json:"replay_age_ms,omitempty" doc:"How long before the stream opened the message was first sent."`
	Runs               []waveformRun `json:"runs,omitempty"`
	OmittedSignalNames []string      `json:"omitted_signals,omitempty" doc:"The signals whose samples were not requested, or are not live."`
	IsNotLive          bool          `json:"not_live,omitempty" doc:"The omitted signals' times are over 5 s from their arrival."`
}

// A traceLinksEvent lists the links under which the ward's traces are attributed now. It is also the
// stream's heartbeat.
type traceLinksEvent struct {
	Time     vitals.Time `json:"time"`
	LinkKeys []string    `json:"links" nullable:"false"`
}

type traceStreamInput struct {
	WardID      string   `path:"id"`
	SignalNames []string `query:"signal" maxItems:"256" doc:"The signals whose samples are sent. By default, all."`
	PatientID   string   `query:"patient" maxLength:"64" doc:"A patient for whom every signal is sent."`
}

// A traceStream sends the live waveforms of one ward's patients to one client. It uses wardStream's
// access checks and auditing.
type traceStream struct {
	wardStream
	input  *traceStreamInput
	viewer *livewaveform.Viewer

	linksByDevice map[string]ward.Link // as of the last links event
	linksSentAt   time.Time
	pendingText   []byte
}

func (s *Server) addTraceStreamRoute() {
	// Opening the stream discloses nothing. Each patient is audited before their first event.
	addRawRoute(s, route{operationID: traceStreamRouteID, methodAndPath: "GET /wards/{id}/traces", requiredPermission: access.PermissionViewWardBoard,
		skipAudit: true, summary: "Stream a ward's live waveforms, as server-sent events"}, s.streamWardTraces)
	s.documentEventSchemas("/wards/{id}/traces", "The data of, in this order, a trace or links event.", traceEvent{}, traceLinksEvent{})
}

func (s *Server) streamWardTraces(ctx context.Context, in *traceStreamInput) (*huma.StreamResponse, error) {
	rc := getRequestContext(ctx)
	if _, err := s.findWard(ctx, in.WardID); err != nil {
		return nil, err
	}
	if err := s.traceStreamLimiter.acquire(ctx, rc); err != nil {
		return nil, err
	}
	return &huma.StreamResponse{Body: func(hctx huma.Context) {
		st := &traceStream{wardStream: wardStream{Server: s, requestContext: rc, wardID: in.WardID}, input: in, viewer: s.LiveWaveforms.NewViewer()}
		defer st.viewer.Close()
		st.beginResponse(hctx)
		_ = st.sendEventsUntilError(ctx) // the client reconnects, and then receives the error
	}}, nil
}

func (st *traceStream) sendEventsUntilError(ctx context.Context) error {
	linkTicks := time.Tick(traceLinkRefreshInterval)
	recheckTicks := time.Tick(streamAccessRecheckInterval)
	auditTicks := time.Tick(streamAuditInterval)
	err := st.refreshLinks()
	for err == nil {
		if err := st.flushPendingEvents(ctx); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-st.streamShutdownCtx.Done():
			return nil
		case <-recheckTicks:
			err = st.recheckAccess(ctx)
		case <-auditTicks:
			clear(st.requestContext.accessedPatients)
		case <-linkTicks:
			err = st.refreshLinks()
		case message := <-st.viewer.Messages():
			err = st.appendMessage(message)
			for range len(st.viewer.Messages()) {
				if err == nil {
					err = st.appendMessage(<-st.viewer.Messages())
				}
			}
		}
	}
	return err
}

// refreshLinks reads the ward's current links from the census. It appends a links event if they
// have changed, or if a heartbeat is due.
func (st *traceStream) refreshLinks() error {
	now := vitals.Now()
	links := map[string]ward.Link{}
	for _, patient := range st.Census.ListPatientsOnWard(st.wardID) {
		for _, link := range st.Census.ListPatientLinks(patient.ID) {
			if link.Span().Contains(now) {
				links[link.DeviceID] = link
			}
		}
	}
	if !maps.Equal(links, st.linksByDevice) {
		st.linksByDevice = links
		st.viewer.SetDevices(slices.Collect(maps.Keys(links)))
	} else if time.Since(st.linksSentAt) < traceHeartbeatInterval {
		return nil
	}
	st.linksSentAt = time.Now()
	event := traceLinksEvent{Time: now, LinkKeys: make([]string, 0, len(links))}
	for _, link := range links {
		event.LinkKeys = append(event.LinkKeys, formatLinkKey(link))
	}
	return st.appendEvent("links", event)
}

// formatLinkKey returns a key that changes whenever samples that were sent under link may have
// ceased to be its patient's.
func formatLinkKey(link ward.Link) string { return fmt.Sprintf("%s@%d", link.ID, link.StartTime) }

// isLinkCurrent reports whether link is still in the census and in force, with its patient on the ward.
func (st *traceStream) isLinkCurrent(link ward.Link) bool {
	cached, _ := st.Census.RecentLinks.Get(link.ID)
	patient, _ := st.Census.AdmittedPatients.Get(link.PatientID)
	return cached == link && link.Span().Contains(vitals.Now()) && patient.CurrentLocation().WardID == st.wardID
}

// appendMessage appends the events for the part of message that lies within its device's current link.
func (st *traceStream) appendMessage(message *livewaveform.Message) error {
	if !st.isLinkCurrent(st.linksByDevice[message.DeviceID]) {
		if err := st.refreshLinks(); err != nil {
			return err
		}
	}
	link, isLinked := st.linksByDevice[message.DeviceID]
	if !isLinked || vitals.Now().Sub(message.ReceivedAt) > livewaveform.MaxLiveAge {
		return nil
	}
	event := traceEvent{
		PatientID: link.PatientID, DeviceID: link.DeviceID, LinkKey: formatLinkKey(link),
		ReceivedAt: message.ReceivedAt, ReplayAgeMillis: message.ReplayAge.Milliseconds(),
	}
	nonLiveEvent := event
	nonLiveEvent.IsNotLive = true
	nonLiveEvent.OmittedSignalNames = message.NonLiveSignalNames
	for _, segment := range message.ClipToSpan(link.Span()) {
		if len(st.input.SignalNames) == 0 || link.PatientID == st.input.PatientID || slices.Contains(st.input.SignalNames, segment.Name) {
			event.Runs = append(event.Runs, newWaveformRun(waveform.Run{Device: link.DeviceID, Segment: segment}))
		} else if !slices.Contains(event.OmittedSignalNames, segment.Name) {
			event.OmittedSignalNames = append(event.OmittedSignalNames, segment.Name)
		}
	}
	if err := st.appendTraceEvent(nonLiveEvent); err != nil {
		return err
	}
	return st.appendTraceEvent(event)
}

func (st *traceStream) appendTraceEvent(event traceEvent) error {
	if len(event.Runs) == 0 && len(event.OmittedSignalNames) == 0 {
		return nil
	}
	st.requestContext.recordPatientAccess(event.PatientID)
	return st.appendEvent("trace", event)
}

func (st *traceStream) appendEvent(name string, event any) error {
	data, err := json.Marshal(event)
	st.pendingText = fmt.Appendf(st.pendingText, "event: %s\ndata: %s%s", name, data, sseEventTerminator)
	return err
}

// flushPendingEvents writes the pending events to the client, after auditing their new patients.
func (st *traceStream) flushPendingEvents(ctx context.Context) error {
	if len(st.pendingText) == 0 {
		return nil
	}
	if err := st.flushPatientAccessAudit(ctx); err != nil {
		return err
	}
	if _, err := st.responseWriter.Write(st.pendingText); err != nil {
		return err
	}
	st.pendingText = st.pendingText[:0]
	return http.NewResponseController(st.responseWriter).Flush()
}
