package api

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
)

// storedDeliveriesTimeout limits the read of the stored deliveries of an alert that the notifier
// holds, so that its recent deliveries can be listed while the store is down.
const storedDeliveriesTimeout = 2 * time.Second

func (s *Server) addAlertResponseRoutes() {
	addJSONRoute(s, route{operationID: "accept-alert", methodAndPath: "POST /alerts/{id}/accept", requiredPermission: access.PermissionClinicalActions,
		summary: "Say that you are attending to an alert, which stops its escalation"}, newAlertActionHandler(s.Monitor.AcceptAlert))
	addNoContentRoute(s, route{operationID: "pass-on-alert", methodAndPath: "POST /alerts/{id}/pass-on", requiredPermission: access.PermissionClinicalActions,
		summary: "Pass an alert that was sent to you on to the next step of its chain"}, s.passOnAlert)
	addJSONRoute(s, route{operationID: "list-deliveries", methodAndPath: "GET /alerts/{id}/deliveries", requiredPermission: access.PermissionReadPatients,
		summary: "List who was told of an alert, oldest first"}, s.listDeliveries)
}

type acknowledgementRequest struct {
	Note string `json:"note,omitempty" doc:"Up to 500 characters, for the patient's history and handover."`
}

type acknowledgementInput struct {
	AlertID           string       `path:"id"`
	DisplayedRaisedAt optionalTime `query:"raised" doc:"The alert's raised, as it was shown. If it has worsened since, the answer is 409."`
	Body              *acknowledgementRequest
}

func (s *Server) acknowledgeAlert(ctx context.Context, in *acknowledgementInput) (alerts.Alert, error) {
	note := ""
	if in.Body != nil {
		note = in.Body.Note
	}
	return newAlertActionHandler(func(ctx context.Context, alertID string, actor monitorapi.Actor) (alerts.Alert, error) {
		return s.Monitor.AcknowledgeAlertWithNote(ctx, alertID, note, actor)
	})(ctx, &alertActionInput{AlertID: in.AlertID, DisplayedRaisedAt: in.DisplayedRaisedAt})
}

// passOnAlert needs no check of the ward, because it affects only the caller's own notifications.
func (s *Server) passOnAlert(ctx context.Context, in *idInput) error {
	_, err := notifierapi.PassOnAlert.Call(ctx, s.Notifier, notifierapi.PassOnRequest{AlertID: in.ID, UserID: getRequestContext(ctx).UserID})
	return err
}

// listDeliveries merges the notifier's deliveries of an alert with the stored ones. It needs only
// one of those two sources to be available.
func (s *Server) listDeliveries(ctx context.Context, in *pagedIDInput) (listResponse[notifications.Delivery], error) {
	var empty listResponse[notifications.Delivery]
	recent, _ := notifierapi.ListDeliveries.Call(ctx, s.Notifier, in.ID) // after an error, IsKnown is false
	storeCtx := ctx
	if recent.IsKnown {
		var cancel context.CancelFunc
		storeCtx, cancel = context.WithTimeout(ctx, storedDeliveriesTimeout)
		defer cancel()
	} else {
		a, err := s.Alerts.GetStoredAlert(ctx, in.ID)
		if errors.Is(err, store.ErrNotFound) {
			return empty, apperr.NotFound.New("not_found", "there is no {resource} {id:.80q}", "alert", in.ID)
		} else if err != nil {
			return empty, err
		}
		recent.WardID = a.WardID
		recent.PatientID = a.PatientID
	}
	rc := getRequestContext(ctx)
	rc.recordPatientAccess(recent.PatientID)
	if recent.PatientID != "" {
		if err := s.checkPatientAccess(ctx, recent.PatientID); err != nil {
			return empty, err
		}
	} else if err := rc.checkWardFilterAccess(recent.WardID); err != nil {
		return empty, err
	}
	stored, err := s.Notifications.ListDeliveries(storeCtx, in.ID)
	if err != nil && !recent.IsKnown {
		return empty, err
	}
	deliveries := notifications.KeepLatestRevisions(slices.Concat(recent.Deliveries, stored))
	return newListResponse(paginateByKey(deliveries, notifications.Delivery.SortKey, in.Paging), returnUnchanged), nil
}
