package api

import (
	"context"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/vitals"
)

func (s *Server) addReadingHoldRoutes() {
	addJSONRoute(s, route{operationID: "list-holds", methodAndPath: "GET /patients/{id}/holds", requiredPermission: access.PermissionReadPatients,
		summary: "List the periods whose readings are held because their patient is in doubt"}, s.listReadingHolds)
	addNoContentRoute(s, route{operationID: "confirm-holds", methodAndPath: "POST /patients/{id}/holds/confirm", requiredPermission: access.PermissionChangePatients,
		summary: "Confirm that held readings are this patient's, which releases them"}, s.confirmHeldReadings)
}

func (s *Server) listReadingHolds(ctx context.Context, in *pagedIDInput) (listResponse[hold.Conflict], error) {
	conflicts, err := s.ReadingHolds.ListConflicts(ctx, in.ID)
	return newListResponse(paginateByKey(conflicts, hold.Conflict.FormatSortKey, in.Paging), returnUnchanged), err
}

type holdConfirmation struct {
	DeviceID string       `json:"device" minLength:"1" maxLength:"64"`
	From     optionalTime `json:"from" required:"false" doc:"By default, the first held reading."`
	To       optionalTime `json:"to" required:"false" doc:"The first instant left out. By default, every reading held so far is included."`
	Reason   string       `json:"reason" minLength:"1" maxLength:"300" doc:"Kept in the audit log."`
}

func (s *Server) confirmHeldReadings(ctx context.Context, in *idBodyInput[holdConfirmation]) error {
	event, period := &getRequestContext(ctx).auditEvent, Period{From: in.Body.From, To: in.Body.To}
	event.TargetResource = truncateForAudit(in.Body.DeviceID)
	event.Detail = formatSpanForAudit(period.toSpan()) + ": " + in.Body.Reason
	if err := period.validate(); err != nil {
		return err
	}
	return s.waitForMonitorSync(ctx, s.ReadingHolds.ConfirmHeldReadings(ctx, in.ID, in.Body.DeviceID, period.toSpan()))
}

// markHeldReadings sets Held on each of readings that is under a hold because it may be another
// patient's. getPatientID returns the patient to whom a reading is linked, or "" for none.
func (s *Server) markHeldReadings(ctx context.Context, readings []vitals.Reading, getPatientID func(vitals.Reading) string) error {
	marker := s.ReadingHolds.NewHeldReadingMarker()
	for i := range readings {
		if patient := getPatientID(readings[i]); patient != "" {
			if err := marker.MarkReading(ctx, patient, &readings[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// holdExtendingReplayer wraps a Replayer. If a refused message was under a hold, because it may be
// another patient's, the readings replayed from that message are put under the hold too.
type holdExtendingReplayer struct {
	rejects.Replayer
	holds *hold.Service
}

// Publish puts the replayed readings under the holds that covered their refused messages, and then
// publishes readings and remainingRejects with the embedded Replayer.
func (p holdExtendingReplayer) Publish(ctx context.Context, readings []vitals.Reading, remainingRejects []vitals.Reject) error {
	if err := p.holds.ExtendHoldsToReplayedReadings(ctx, readings); err != nil {
		return err
	}
	return p.Replayer.Publish(ctx, readings, remainingRejects)
}
