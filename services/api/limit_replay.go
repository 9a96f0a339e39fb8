package api

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humachi"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/limitreplay"
	"github.com/wardwire/wardwire/internal/platform/apijson"
	"github.com/wardwire/wardwire/internal/platform/apperr"
)

const (
	limitReplayPath        = "/wards/{id}/limits/replay"
	limitReplayContentType = "application/x-ndjson"

	// limitReplayTimeout bounds a replay, including its wait for another to finish.
	limitReplayTimeout          = 5 * time.Minute
	limitReplayProgressInterval = 250 * time.Millisecond
)

var errLimitReplayTimeout = apperr.Invalid.New("replay_timed_out", "the replay did not finish in 5 minutes; choose a shorter period")

var limitReplayRoute = route{operationID: "replay-ward-limits", methodAndPath: "POST " + limitReplayPath, requiredPermission: access.PermissionClinicalActions,
	summary: "Compare unsaved limits with those in force, on the ward's history"}

func (s *Server) addLimitReplayRoute() {
	addRawRoute(s, limitReplayRoute, s.replayWardLimits)
	document := s.humaAPI.OpenAPI()
	document.Paths[apiPrefix+limitReplayPath].Post.Responses["200"].Content = map[string]*huma.MediaType{
		limitReplayContentType: {Schema: document.Components.Schemas.Schema(reflect.TypeFor[limitReplayUpdate](), true, "")},
	}
}

type limitReplayInput struct {
	WardID string `path:"id"`
	RecentPeriod
	Body wardLimitsRequest
}

// A limitReplayUpdate is one line of a replay's response. Only the last has a result or an error.
type limitReplayUpdate struct {
	Progress float64             `json:"progress" doc:"From 0 to 1."`
	Result   *limitreplay.Result `json:"result,omitempty"`
	Error    string              `json:"error,omitempty" doc:"Why the replay stopped."`
}

func (s *Server) replayWardLimits(ctx context.Context, in *limitReplayInput) (*huma.StreamResponse, error) {
	if _, err := s.findWard(ctx, in.WardID); err != nil {
		return nil, err
	}
	span, err := in.toSpan()
	if err != nil {
		return nil, err
	}
	rc := getRequestContext(ctx)
	proposalJSON, _ := json.Marshal(in.Body) // cannot fail: the body was decoded from JSON
	rc.auditEvent.Detail = truncateForAudit(formatSpanForAudit(span) + " " + string(proposalJSON))

	service := limitreplay.Service{Wards: s.Wards, Alerts: s.Alerts, History: s.History, GetReportingInterval: s.DeviceDirectory.GetReportingInterval}
	replay, err := service.PlanReplay(ctx, alerts.Setting{WardID: in.WardID, LimitOverrides: in.Body.Limits, WardOptions: in.Body.WardOptions}, span)
	if err != nil {
		return nil, err
	}
	isAccessibleByPatientID := map[string]bool{}
	for _, p := range replay.ListPatients() {
		rc.recordPatientAccess(p.ID)
		isAccessibleByPatientID[p.ID] = rc.checkWardAccess(p.LastWardID()) == nil
	}
	return &huma.StreamResponse{Body: func(hctx huma.Context) {
		_, w := humachi.Unwrap(hctx)
		w.Header().Set("Content-Type", limitReplayContentType)
		w.Header().Set("X-Accel-Buffering", "no") // otherwise nginx buffers the progress
		result, err := s.runLimitReplayWithProgress(ctx, replay, w)
		if err != nil {
			writeLimitReplayUpdate(w, limitReplayUpdate{Progress: replay.GetProgress(), Error: s.toErrorResponse(rc, limitReplayRoute, err).Error()})
			return
		}
		for i, episode := range result.Episodes {
			if !isAccessibleByPatientID[episode.PatientID] {
				result.Episodes[i].PatientID = ""
			}
		}
		writeLimitReplayUpdate(w, limitReplayUpdate{Progress: 1, Result: &result})
	}}, nil
}

// runLimitReplayWithProgress runs replay, and writes its progress to w until it ends. The replay is
// cancelled when ctx ends, as it does when the client disconnects, and when the server stops.
func (s *Server) runLimitReplayWithProgress(ctx context.Context, replay *limitreplay.Replay, w http.ResponseWriter) (result limitreplay.Result, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limitReplayTimeout, errLimitReplayTimeout)
	defer cancel()
	defer context.AfterFunc(s.streamShutdownCtx, cancel)()

	done := make(chan struct{})
	go func() {
		defer close(done)
		if err = s.limitReplaySemaphore.acquire(ctx, limitReplayTimeout); err != nil {
			return
		}
		defer s.limitReplaySemaphore.release()
		result, err = replay.Run(ctx)
	}()
	for ticker := time.Tick(limitReplayProgressInterval); ; {
		writeLimitReplayUpdate(w, limitReplayUpdate{Progress: replay.GetProgress()})
		select {
		case <-ticker:
		case <-done:
			if err != nil && errors.Is(context.Cause(ctx), errLimitReplayTimeout) {
				err = errLimitReplayTimeout
			}
			return result, err
		}
	}
}

// writeLimitReplayUpdate sends update as one line. It ignores errors, because a failed write also
// ends the request's context.
func writeLimitReplayUpdate(w http.ResponseWriter, update limitReplayUpdate) {
	_ = apijson.Write(w, update)
	_ = http.NewResponseController(w).Flush()
}
