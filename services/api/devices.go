package api

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/rpcapi/hubapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

func (s *Server) addDeviceRoutes() {
	addJSONRoute(s, route{operationID: "add-device", methodAndPath: "POST /devices", requiredPermission: access.PermissionManageDevices, successStatus: http.StatusCreated,
		summary: "Register a device"}, s.addDevice)
	addJSONRoute(s, route{operationID: "list-devices", methodAndPath: "GET /devices", requiredPermission: access.PermissionReadDevices, skipAudit: true,
		summary: "List devices, with their state"}, s.listDevices)
	addJSONRoute(s, route{operationID: "get-device", methodAndPath: "GET /devices/{id}", requiredPermission: access.PermissionReadDevices, skipAudit: true,
		summary: "Show a device, with its state"}, s.getDevice)
	addJSONRoute(s, route{operationID: "update-device", methodAndPath: "PATCH /devices/{id}", requiredPermission: access.PermissionManageDevices,
		summary: "Change a device's gateway, model, ward or label"}, s.updateDevice)
	addJSONRoute(s, route{operationID: "count-devices", methodAndPath: "GET /fleet", requiredPermission: access.PermissionReadDevices, skipAudit: true,
		summary: "Count devices by state"}, s.countDevices)
}

func (s *Server) addDevice(ctx context.Context, in *jsonBody[fleet.DeviceDetails]) (fleet.Device, error) {
	getRequestContext(ctx).auditEvent.TargetResource = truncateForAudit(in.Body.ID)
	if err := s.checkDeviceWardExists(ctx, &in.Body.HomeWardID); err != nil {
		return fleet.Device{}, err
	}
	d, err := s.Fleet.AddDevice(ctx, in.Body)
	return d, s.waitForFleetSync(ctx, err)
}

// checkDeviceWardExists returns an Invalid error if wardID, the ward given for a device, names no
// ward. A nil or empty wardID is valid.
func (s *Server) checkDeviceWardExists(ctx context.Context, wardID *string) error {
	if wardID == nil || *wardID == "" {
		return nil
	}
	_, err := s.findWard(ctx, *wardID)
	return fleet.ConvertNotFoundToInvalid(err)
}

// A devicePatch is a partial update of a device. A nil field is unchanged, and an empty string
// clears the field.
type devicePatch struct {
	GatewayID *string `json:"gateway,omitempty"`
	ModelID   *string `json:"model,omitempty"`
	WardID    *string `json:"ward,omitempty"`
	Label     *string `json:"label,omitempty"`
}

func (s *Server) updateDevice(ctx context.Context, in *idBodyInput[devicePatch]) (fleet.Device, error) {
	if err := s.checkDeviceWardExists(ctx, in.Body.WardID); err != nil {
		return fleet.Device{}, err
	}
	d, err := s.Fleet.UpdateDeviceDetails(ctx, in.ID, func(d *fleet.DeviceDetails) {
		c := in.Body
		for field, value := range map[*string]*string{&d.GatewayID: c.GatewayID, &d.ModelID: c.ModelID, &d.HomeWardID: c.WardID, &d.Label: c.Label} {
			if value != nil {
				*field = *value
			}
		}
	})
	getRequestContext(ctx).auditEvent.Detail = fmt.Sprintf("gateway %q, model %q, ward %q", d.GatewayID, d.ModelID, d.HomeWardID)
	return d, s.waitForFleetSync(ctx, err)
}

// A DeviceView is a device with its connection status from the hubs.
type DeviceView struct {
	fleet.Device
	ConnectionState string `json:"state" enum:"sending,connected,offline,revoked" doc:"Sending means that its data is fresh; connected, that it has a connection but no fresh data."`
	hubapi.DeviceStatus
}

func getDeviceState(d fleet.Device, a hubapi.DeviceActivityLevel) string {
	if d.RevokedAt != 0 {
		return "revoked"
	}
	return [...]string{hubapi.Offline: "offline", hubapi.Connected: "connected", hubapi.Sending: "sending"}[a]
}

func newDeviceView(d fleet.Device, s hubapi.DeviceStatus) DeviceView {
	return DeviceView{Device: d, ConnectionState: getDeviceState(d, s.GetActivityLevel()), DeviceStatus: s}
}

type deviceQuery struct {
	SearchText            string `query:"q" maxLength:"200" doc:"Part of an id, label, model, gateway or ward, in any case."`
	ConnectionState       string `query:"state" enum:"sending,connected,offline,revoked"`
	ModelID               string `query:"model"`
	GatewayID             string `query:"gateway"`
	WardID                string `query:"ward"`
	CertExpiresWithinDays int    `query:"expiring" minimum:"1" maximum:"36500" doc:"Only those whose last certificate expires within this many days, or has expired."`
	Paging
}

func (q *deviceQuery) buildFilter(activityByDevice map[string]hubapi.DeviceActivityLevel) func(fleet.Device) bool {
	text, before := strings.ToLower(strings.TrimSpace(q.SearchText)), vitals.Now().Add(time.Duration(q.CertExpiresWithinDays)*24*time.Hour)
	matchesFilter := func(expected, value string) bool { return expected == "" || expected == value }
	containsText := func(field string) bool { return strings.Contains(strings.ToLower(field), text) }
	return func(d fleet.Device) bool {
		return matchesFilter(q.ModelID, d.ModelID) && matchesFilter(q.GatewayID, d.GatewayID) && matchesFilter(q.ConnectionState, getDeviceState(d, activityByDevice[d.ID])) &&
			(q.CertExpiresWithinDays == 0 || d.CertExpiresBefore(before)) &&
			(text == "" || slices.ContainsFunc([]string{d.ID, d.Label, d.ModelID, d.GatewayID, d.HomeWardID}, containsText))
	}
}

// listDevices filters the cached devices, and requests full status from the hubs only for the
// returned page.
func (s *Server) listDevices(ctx context.Context, in *deviceQuery) (listResponse[DeviceView], error) {
	var activityByDevice map[string]hubapi.DeviceActivityLevel
	if in.ConnectionState != "" {
		activityByDevice = s.Hubs.ListActiveDevices(ctx)
	}
	var found []fleet.Device
	matches := in.buildFilter(activityByDevice)
	for d := range s.DeviceDirectory.ListDevices(in.WardID, in.Cursor.afterKey) {
		if len(found) > in.Limit {
			break
		}
		if matches(d) {
			found = append(found, d)
		}
	}
	page := paginateByKey(found, func(d fleet.Device) string { return d.ID }, in.Paging)
	ids := make([]string, len(page.Items))
	for i, d := range page.Items {
		ids[i] = d.ID
	}
	statuses := s.Hubs.GetDeviceStatuses(ctx, ids...)
	return newListResponse(page, func(d fleet.Device) DeviceView { return newDeviceView(d, statuses[d.ID]) }), nil
}

type deviceCounts struct {
	DeviceCount             int            `json:"devices"`
	CountsByState           map[string]int `json:"states" doc:"By state."`
	ExpiringCertDeviceCount int            `json:"expiring" doc:"Those whose last certificate expires within 30 days, or has expired."`
}

func (s *Server) countDevices(ctx context.Context, _ *noContent) (deviceCounts, error) {
	counts := deviceCounts{CountsByState: map[string]int{}}
	activityByDevice, expiryCutoff := s.Hubs.ListActiveDevices(ctx), vitals.Now().Add(fleet.CertExpiryWarningPeriod)
	for d := range s.DeviceDirectory.ListDevices("", "") {
		counts.DeviceCount++
		counts.CountsByState[getDeviceState(d, activityByDevice[d.ID])]++
		if d.CertExpiresBefore(expiryCutoff) {
			counts.ExpiringCertDeviceCount++
		}
	}
	return counts, nil
}

type deviceDetail struct {
	DeviceView
	RejectStorageUsage rejects.Usage `json:"refusals"`
}

func (s *Server) getDevice(ctx context.Context, in *idInput) (deviceDetail, error) {
	d, err := s.Fleet.GetDevice(ctx, in.ID)
	if err != nil {
		return deviceDetail{}, err
	}
	status := s.Hubs.GetDeviceStatuses(ctx, d.ID)[d.ID]
	if status.LastMessageAt == 0 { // a hub has no data from before its start
		last, err := s.History.WithoutCorruptChunks().ReadPage(ctx, history.Query{
			DeviceSpans: []history.DeviceSpan{{Device: d.ID, Span: vitals.AllTime}}, MeasurementSpan: vitals.AllTime, NewestFirst: true, Limit: 1,
		})
		if err != nil {
			return deviceDetail{}, err
		}
		if len(last.Items) > 0 {
			status.LastMessageAt = last.Items[0].ReceivedAt
		}
	}
	rejectUsage, err := s.Rejects.GetUsage(ctx, d.ID)
	return deviceDetail{DeviceView: newDeviceView(d, status), RejectStorageUsage: rejectUsage}, err
}
