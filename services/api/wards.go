package api

import (
	"context"
	"net/http"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/ward"
)

func (s *Server) addWardRoutes() {
	addJSONRoute(s, route{operationID: "add-ward", methodAndPath: "POST /wards", requiredPermission: access.PermissionAdministerSite, successStatus: http.StatusCreated,
		summary: "Create a ward"}, s.addWard)
	addJSONRoute(s, route{operationID: "list-wards", methodAndPath: "GET /wards", requiredPermission: access.PermissionReadOwnSession, skipAudit: true,
		summary: "List wards"}, s.listWards)
	addJSONRoute(s, route{operationID: "get-ward", methodAndPath: "GET /wards/{id}", requiredPermission: access.PermissionViewWardBoard, skipAudit: true,
		summary: "Show a ward"}, s.getWard)
	addJSONRoute(s, route{operationID: "update-ward", methodAndPath: "PUT /wards/{id}", requiredPermission: access.PermissionAdministerSite,
		summary: "Change a ward's name, beds and fixed devices"}, s.updateWard)
	s.addLayoutRoutes()
}

func (s *Server) addWard(ctx context.Context, in *jsonBody[ward.Ward]) (ward.Ward, error) {
	getRequestContext(ctx).auditEvent.WardID = truncateForAudit(in.Body.ID)
	if err := s.checkFixedDevicesExist(ctx, in.Body.FixedDevices); err != nil {
		return ward.Ward{}, err
	}
	w, err := s.Wards.AddWard(ctx, in.Body)
	return w, s.waitForWardSync(ctx, err)
}

// listWards returns one page of the wards. It reads only the cache, so that a board can be reloaded
// while the store is down.
func (s *Server) listWards(_ context.Context, in *Paging) (listResponse[ward.Ward], error) {
	return newListResponse(paginateByKey(s.Census.Wards.All(), func(w ward.Ward) string { return w.ID }, *in), returnUnchanged), nil
}

func (s *Server) getWard(ctx context.Context, in *idInput) (ward.Ward, error) {
	return s.findWard(ctx, in.ID)
}

// findWard returns the ward from the cache or, on a miss, from the store.
func (s *Server) findWard(ctx context.Context, wardID string) (ward.Ward, error) {
	if w, ok := s.Census.Wards.Get(wardID); ok {
		return w, nil
	}
	return s.Wards.GetWard(ctx, wardID)
}

type updateWardRequest struct {
	Name string   `json:"name"`
	Beds []string `json:"beds,omitempty"`

	FixedDevices []ward.FixedDevice `json:"fixed_devices,omitempty" doc:"Left out, they stay as they are. An empty list frees them all."`
}

func (s *Server) updateWard(ctx context.Context, in *idBodyInput[updateWardRequest]) (ward.Ward, error) {
	if err := s.checkFixedDevicesExist(ctx, in.Body.FixedDevices); err != nil {
		return ward.Ward{}, err
	}
	w, err := s.Wards.UpdateWard(ctx, ward.Ward{ID: in.ID, Name: in.Body.Name, BedLabels: in.Body.Beds, FixedDevices: in.Body.FixedDevices})
	return w, s.waitForWardSync(ctx, err)
}

// checkFixedDevicesExist returns an Invalid error if an entry of fixed names an unknown device,
// which would leave its bed unmonitored.
func (s *Server) checkFixedDevicesExist(ctx context.Context, fixed []ward.FixedDevice) error {
	for _, f := range fixed {
		if _, err := s.Fleet.GetDevice(ctx, f.DeviceID); err != nil {
			return fleet.ConvertNotFoundToInvalid(err)
		}
	}
	return nil
}
