package api

import (
	"context"
	"unicode/utf8"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
)

func (s *Server) addBoardRoutes() {
	addRawRoute(s, route{operationID: "watch-ward", methodAndPath: "GET /wards/{id}/events", requiredPermission: access.PermissionViewWardBoard,
		summary: "Stream a ward's board, as server-sent events"}, s.streamWardEvents)
	s.documentStreamEvents()
	addJSONRoute(s, route{operationID: "get-board", methodAndPath: "GET /wards/{id}/board", requiredPermission: access.PermissionViewWardBoard,
		summary: "Show a ward's board as it is now"}, s.getBoard)
}

func (s *Server) getBoard(ctx context.Context, in *idInput) (monitorapi.BoardSnapshot, error) {
	rc := getRequestContext(ctx)
	board, err := s.Monitor.GetSnapshot(ctx, in.ID)
	for _, tile := range board.Beds {
		if tile.Patient == nil {
			continue
		}
		if rc.recordPatientAccess(tile.Patient.ID); rc.MustHidePatientIdentity() {
			reduceIdentityToInitials(tile.Patient)
		}
	}
	return board, err
}

// reduceIdentityToInitials reduces p to its id and initials, which distinguish beds without identifying the
// patient.
func reduceIdentityToInitials(p *monitorapi.PatientIdentity) {
	*p = monitorapi.PatientIdentity{ID: p.ID, FamilyName: formatInitial(p.FamilyName), GivenName: formatInitial(p.GivenName)}
}

// formatInitial returns the first character of name and a full stop. It returns "" for a
// one-character name, which an initial would disclose in full.
func formatInitial(name string) string {
	if _, size := utf8.DecodeRuneInString(name); size < len(name) {
		return name[:size] + "."
	}
	return ""
}
