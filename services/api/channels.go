package api

import (
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
)

func (s *Server) addChannelRoutes() {
	addJSONRoute(s, route{operationID: "list-channels", methodAndPath: "GET /channels", requiredPermission: access.PermissionAdministerSite, skipAudit: true,
		summary: "List notification channels"}, s.listChannels)
	addJSONRoute(s, route{operationID: "get-channel", methodAndPath: "GET /channels/{id}", requiredPermission: access.PermissionAdministerSite, skipAudit: true,
		summary: "Show a channel, without its secret"}, s.getChannel)
	addJSONRoute(s, route{operationID: "set-channel", methodAndPath: "PUT /channels/{id}", requiredPermission: access.PermissionAdministerSite,
		summary: "Create or replace a channel"}, s.setChannel)
	addNoContentRoute(s, route{operationID: "delete-channel", methodAndPath: "DELETE /channels/{id}", requiredPermission: access.PermissionAdministerSite,
		summary: "Delete a channel that no chain uses"}, s.deleteChannel)
	addJSONRoute(s, route{operationID: "test-channel", methodAndPath: "POST /channels/{id}/test", requiredPermission: access.PermissionAdministerSite,
		summary: "Send a test message over a channel"}, s.testChannel)
	addJSONRoute(s, route{operationID: "get-escalation", methodAndPath: "GET /wards/{id}/escalation", requiredPermission: access.PermissionClinicalActions, skipAudit: true,
		summary: "Show a ward's escalation chains"}, s.getEscalationPolicy)
	addJSONRoute(s, route{operationID: "set-escalation", methodAndPath: "PUT /wards/{id}/escalation", requiredPermission: access.PermissionAdministerSite,
		summary: "Replace a ward's escalation chains"}, s.setEscalationPolicy)
	addJSONRoute(s, route{operationID: "get-notifier-status", methodAndPath: "GET /notifier", requiredPermission: access.PermissionViewWardBoard, skipAudit: true,
		summary: "Show the failing channels, and the wards whose alerts reach no one"}, s.getNotifierStatus)
}

type channelView struct {
	ID string `json:"id"`
	notifications.ChannelSettings
	HasSecret bool `json:"has_secret"`
}

func newChannelView(c notifications.Channel) channelView {
	return channelView{ID: c.ID, ChannelSettings: c.GetRedactedSettings(), HasSecret: c.Secret != ""}
}

func (s *Server) listChannels(ctx context.Context, in *Paging) (listResponse[channelView], error) {
	page, err := s.Notifications.ListChannels(ctx, in.Cursor.afterKey, in.Limit)
	return newListResponse(page, newChannelView), err
}

func (s *Server) getChannel(ctx context.Context, in *idInput) (channelView, error) {
	channel, err := s.Notifications.GetChannel(ctx, in.ID)
	return newChannelView(channel), err
}

type channelRequest struct {
	notifications.ChannelSettings
	Secret string `json:"secret,omitempty" maxLength:"2000" doc:"A webhook's signing key in base64, an SMTP password, or an ntfy access token. Left out, it stays as it is, unless type, url or username changes."`
}

func (s *Server) setChannel(ctx context.Context, in *idBodyInput[channelRequest]) (channelView, error) {
	channel, err := s.Notifications.SetChannel(ctx, notifications.Channel{ID: in.ID, ChannelSettings: in.Body.ChannelSettings, Secret: in.Body.Secret})
	if err == nil {
		getRequestContext(ctx).auditEvent.Detail = truncateForAudit(string(channel.Type) + " " + channel.ParseURL().Host)
	}
	return newChannelView(channel), s.waitForCacheSync(ctx, err)
}

func (s *Server) deleteChannel(ctx context.Context, in *idInput) error {
	return s.Notifications.DeleteChannel(ctx, in.ID)
}

func (s *Server) testChannel(ctx context.Context, in *idInput) (notifierapi.ChannelTestResult, error) {
	return notifierapi.TestChannel.Call(ctx, s.Notifier, in.ID)
}

func (s *Server) getEscalationPolicy(ctx context.Context, in *idInput) (notifications.Policy, error) {
	if _, err := s.findWard(ctx, in.ID); err != nil {
		return notifications.Policy{}, err
	}
	return s.Notifications.GetPolicy(ctx, in.ID)
}

func (s *Server) setEscalationPolicy(ctx context.Context, in *idBodyInput[notifications.Policy]) (notifications.Policy, error) {
	if _, err := s.findWard(ctx, in.ID); err != nil {
		return notifications.Policy{}, err
	}
	setAuditDetail(ctx, in.Body)
	policy, err := s.Notifications.SetPolicy(ctx, in.ID, in.Body, s.Access.GetWardStaffNames(in.ID))
	return policy, s.waitForCacheSync(ctx, err)
}

// getNotifierStatus returns the site's status. A caller who is not an admin gets only the failing
// channels of their own wards, and no error text.
func (s *Server) getNotifierStatus(ctx context.Context, _ *noContent) (notifierapi.Status, error) {
	status, err := notifierapi.GetStatus.Call(ctx, s.Notifier, struct{}{})
	if rc := getRequestContext(ctx); !rc.HasPermission(access.PermissionAdministerSite) {
		status.FailingChannels = slices.DeleteFunc(status.FailingChannels, func(c notifierapi.FailingChannel) bool {
			return !c.AffectsAllWards && !slices.ContainsFunc(c.WardIDs, rc.CanAccessWard)
		})
		for index := range status.FailingChannels {
			status.FailingChannels[index].ErrorMessage = ""
		}
	}
	return status, err
}
