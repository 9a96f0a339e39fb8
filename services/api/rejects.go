package api

import (
	"context"
	"encoding/base64"
	"unicode/utf8"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/vitals"
)

// addRejectRoutes registers the routes for refused device messages. Every route except list-rejects
// is open to engineers, so those routes include a message's content only for a caller who could
// read it through list-rejects.
func (s *Server) addRejectRoutes() {
	addJSONRoute(s, route{operationID: "list-rejects", methodAndPath: "GET /devices/{id}/rejects", requiredPermission: access.PermissionReadPatients,
		summary: "List a device's refused messages, for the periods that you may see"}, s.listDeviceRejects)
	addJSONRoute(s, route{operationID: "list-refusals", methodAndPath: "GET /devices/{id}/refusals", requiredPermission: access.PermissionReadDevices, skipAudit: true,
		summary: "List why a device's messages were refused, newest first, without what they held"}, s.listRejectSummaries)
	addJSONRoute(s, route{operationID: "preview-reject", methodAndPath: "POST /devices/{id}/rejects/{reject}/preview", requiredPermission: access.PermissionManageDevices,
		summary: "Show what a refused message would give under a profile"}, s.previewReject)
	addJSONRoute(s, route{operationID: "replay-rejects", methodAndPath: "POST /devices/{id}/rejects/replay", requiredPermission: access.PermissionManageDevices,
		summary: "Read refused messages again, and store the readings that they now give"}, s.replayRejects)
}

type rejectView struct {
	ID              string      `json:"id"`
	ReceivedAt      vitals.Time `json:"received"`
	Topic           string      `json:"topic,omitempty"`
	Reason          string      `json:"reason"`
	Payload         string      `json:"payload"`
	PayloadEncoding string      `json:"encoding,omitempty" enum:"base64" doc:"Present when the payload is not text."`
}

func newRejectView(r vitals.Reject) rejectView {
	view := rejectView{ID: r.ID, ReceivedAt: r.ReceivedAt, Topic: r.Topic, Reason: r.Reason, Payload: string(r.Payload)}
	if !utf8.Valid(r.Payload) {
		view.Payload = base64.StdEncoding.EncodeToString(r.Payload)
		view.PayloadEncoding = "base64"
	}
	return view
}

func (s *Server) listDeviceRejects(ctx context.Context, in *historyQuery) (listResponse[rejectView], error) {
	periods, err := s.listAccessiblePeriods(ctx, in.PatientOrDeviceID, in.toSpan())
	if err != nil {
		return listResponse[rejectView]{}, err
	}
	page, err := s.Rejects.List(ctx, rejects.Query{
		DeviceID: in.PatientOrDeviceID, ArrivalSpan: in.toSpan(), IsNewestFirst: in.SortOrder == "newest", PageCursor: in.Cursor.afterKey, PageSize: in.Limit,
	})
	page.Items = filterByPeriodsAndAuditPatients(getRequestContext(ctx), periods, page.Items, func(r vitals.Reject) vitals.Time { return r.ReceivedAt })
	return newListResponse(page, newRejectView), err
}

type refusalView struct {
	ID               string      `json:"id"`
	ReceivedAt       vitals.Time `json:"received"`
	Topic            string      `json:"topic,omitempty"`
	PayloadBytes     int         `json:"bytes"`
	SanitizedReasons []string    `json:"causes"`
}

func (s *Server) listRejectSummaries(ctx context.Context, in *pagedIDInput) (listResponse[refusalView], error) {
	if _, err := s.Fleet.GetDevice(ctx, in.ID); err != nil {
		return listResponse[refusalView]{}, err
	}
	page, err := s.Rejects.List(ctx, rejects.Query{DeviceID: in.ID, ArrivalSpan: vitals.AllTime, IsNewestFirst: true, PageCursor: in.Cursor.afterKey, PageSize: in.Limit})
	return newListResponse(page, func(r vitals.Reject) refusalView {
		return refusalView{ID: r.ID, ReceivedAt: r.ReceivedAt, Topic: r.Topic, PayloadBytes: len(r.Payload), SanitizedReasons: rejects.SanitizeReason(r.Reason)}
	}), err
}
