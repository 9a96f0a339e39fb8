package api

import (
	"context"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
)

func (s *Server) addHL7Routes() {
	const need = access.PermissionAdministerSite
	addJSONRoute(s, route{operationID: "list-feeds", methodAndPath: "GET /hl7/feeds", requiredPermission: need, skipAudit: true,
		summary: "Show the state of each HL7 feed"}, s.listHL7Feeds)
	addJSONRoute(s, route{operationID: "list-hl7-messages", methodAndPath: "GET /hl7/messages", requiredPermission: need,
		summary: "List HL7 messages, newest first"}, s.listHL7Messages)
	addJSONRoute(s, route{operationID: "get-hl7-message", methodAndPath: "GET /hl7/messages/{id}", requiredPermission: need,
		summary: "Show an HL7 message"}, newHL7MessageHandler(s.HL7Messages.GetMessage))
	addJSONRoute(s, route{operationID: "retry-hl7-message", methodAndPath: "POST /hl7/messages/{id}/retry", requiredPermission: need,
		summary: "Read or send a parked message again"}, newHL7MessageHandler(s.retryHL7Message))
	addJSONRoute(s, route{operationID: "dismiss-hl7-message", methodAndPath: "POST /hl7/messages/{id}/dismiss", requiredPermission: need,
		summary: "Give up on a message that is parked or waiting"}, newHL7MessageHandler(s.HL7Messages.DismissMessage))
}

func (s *Server) listHL7Feeds(ctx context.Context, in *Paging) (listResponse[hl7log.Feed], error) {
	page, err := s.HL7Messages.ListFeeds(ctx, in.Cursor.afterKey, in.Limit)
	return newListResponse(page, returnUnchanged), err
}

type hl7MessageQuery struct {
	State string `query:"state" enum:"done,ignored,parked,dismissed,waiting"`
	Paging
}

func (s *Server) listHL7Messages(ctx context.Context, in *hl7MessageQuery) (listResponse[hl7log.Summary], error) {
	if err := getRequestContext(ctx).checkWardAccess(""); err != nil {
		return listResponse[hl7log.Summary]{}, err
	}
	page, err := s.HL7Messages.ListMessages(ctx, hl7log.State(in.State), in.Cursor.afterKey, in.Limit)
	return newListResponse(page, func(m hl7log.Message) hl7log.Summary { return auditPatientsAndGetHL7Summary(ctx, m) }), err
}

func (s *Server) retryHL7Message(ctx context.Context, messageID string) (hl7log.Message, error) {
	m, err := s.HL7Messages.RetryMessage(ctx, messageID)
	return m, s.waitForMonitorSync(ctx, err)
}

type hl7MessageView struct {
	hl7log.Summary
	Text string `json:"text" doc:"Up to 64 KiB of the message, with a carriage return after each segment."`
}

// newHL7MessageHandler returns a handler that calls applyAction with the HL7 message id in the
// path. The handler requires access to all wards, because a message may concern any patient.
func newHL7MessageHandler(applyAction func(context.Context, string) (hl7log.Message, error)) func(context.Context, *idInput) (hl7MessageView, error) {
	return func(ctx context.Context, in *idInput) (hl7MessageView, error) {
		if err := getRequestContext(ctx).checkWardAccess(""); err != nil {
			return hl7MessageView{}, err
		}
		m, err := applyAction(ctx, in.ID)
		return hl7MessageView{Summary: auditPatientsAndGetHL7Summary(ctx, m), Text: m.DecodedText}, err
	}
}

func auditPatientsAndGetHL7Summary(ctx context.Context, m hl7log.Message) hl7log.Summary {
	for _, id := range m.PatientIDs {
		getRequestContext(ctx).recordPatientAccess(id)
	}
	return m.Summary
}
