package api

import (
	"context"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
)

func (s *Server) addLayoutRoutes() {
	addJSONRoute(s, route{operationID: "list-layouts", methodAndPath: "GET /layouts", requiredPermission: access.PermissionReadOwnSession, skipAudit: true,
		summary: "List the ready-made tile layouts"}, s.listLayoutPresets)
	addJSONRoute(s, route{operationID: "get-ward-layout", methodAndPath: "GET /wards/{id}/layout", requiredPermission: access.PermissionViewWardBoard, skipAudit: true,
		summary: "Show the measures on a ward's tiles"}, s.getWardLayout)
	addJSONRoute(s, route{operationID: "set-ward-layout", methodAndPath: "PUT /wards/{id}/layout", requiredPermission: access.PermissionClinicalActions,
		summary: "Choose the measures on a ward's tiles, and their order"}, s.setWardLayout)
}

type tileLayout struct {
	TileMeasures []string `json:"measures" doc:"Measures, channels and pressure panels such as blood_pressure, in order. The first two are shown large."`
}

type tileLayoutRequest struct {
	PresetID     string   `json:"preset,omitempty" doc:"The id of a ready-made layout."`
	TileMeasures []string `json:"measures,omitempty" doc:"In place of a preset: measures, channels and pressure panels such as blood_pressure, in order."`
}

func (s *Server) listLayoutPresets(_ context.Context, in *Paging) (listResponse[ward.LayoutPreset], error) {
	return paginateByIndex(ward.LayoutPresets, *in), nil
}

func (s *Server) getWardLayout(ctx context.Context, in *idInput) (tileLayout, error) {
	w, err := s.Wards.GetWard(ctx, in.ID)
	return tileLayout{w.GetTileMeasures()}, err
}

func (s *Server) setWardLayout(ctx context.Context, in *idBodyInput[tileLayoutRequest]) (tileLayout, error) {
	names := in.Body.TileMeasures
	if in.Body.PresetID != "" {
		if names != nil {
			return tileLayout{}, apperr.Invalid.New("layout_ambiguous", "give either preset or measures")
		}
		preset, err := ward.FindLayoutPreset(in.Body.PresetID)
		if err != nil {
			return tileLayout{}, err
		}
		names = preset.TileMeasures
	}
	w, err := s.Wards.SetTileMeasures(ctx, in.ID, names, s.DeviceDirectory.GetCatalog())
	return tileLayout{w.GetTileMeasures()}, s.waitForWardSync(ctx, err)
}
