package notifier

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/platform/rpc"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

const maxConcurrentCalls = 16

// listRPCServers returns, for each method of notifierapi, a function that serves it until its
// context ends.
func (s *session) listRPCServers() []func(context.Context) error {
	return []func(context.Context) error{
		newRPCServer(s, notifierapi.ReportPresence, s.handlePresence),
		newRPCServer(s, notifierapi.PassOnAlert, s.handlePassOn),
		newRPCServer(s, notifierapi.ListDeliveries, s.handleListDeliveries),
		newRPCServer(s, notifierapi.GetStatus, s.handleGetStatus),
		newRPCServer(s, notifierapi.TestChannel, s.handleChannelTest),
	}
}

func newRPCServer[Request, Response any](s *session, method rpc.Method[Request, Response], handler rpc.Handler[Request, Response]) func(context.Context) error {
	return func(sessionCtx context.Context) error {
		config := rpc.ServerConfig{Transport: s.Broker, Concurrency: maxConcurrentCalls}
		return method.ServeOnce(sessionCtx, config, func(ctx context.Context, request Request) (Response, error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(sessionCtx, cancel)()
			return handler(ctx, request)
		})
	}
}

func (s *session) handlePresence(_ context.Context, report notifierapi.Presence) (coverage notifierapi.Coverage, _ error) {
	s.withLock(func(now time.Time) {
		s.recordPresence(report, now)
		coverage = s.buildCoverage(report.WardID, now)
	})
	return coverage, nil
}

func (s *session) handlePassOn(_ context.Context, request notifierapi.PassOnRequest) (_ struct{}, err error) {
	s.withLock(func(now time.Time) { err = s.passOnAlert(request.AlertID, request.UserID, now) })
	return struct{}{}, err
}

func (s *session) handleListDeliveries(_ context.Context, alertID string) (reply notifierapi.AlertDeliveries, _ error) {
	s.withLock(func(time.Time) {
		if c := s.chainsByAlertID[alertID]; c != nil {
			reply = notifierapi.AlertDeliveries{IsKnown: true, WardID: c.Alert.WardID, PatientID: c.Alert.PatientID}
			for _, d := range c.Deliveries {
				reply.Deliveries = append(reply.Deliveries, d.Delivery)
			}
		}
	})
	return reply, nil
}

func (s *session) handleGetStatus(context.Context, struct{}) (status notifierapi.Status, _ error) {
	s.withLock(func(now time.Time) {
		status = s.status
		status.FailingChannels = s.listFailingChannels(now)
	})
	return status, nil
}

// handleChannelTest sends a test message over channelID. The result counts towards the channel's
// health, as that of a real message does.
func (s *session) handleChannelTest(ctx context.Context, channelID string) (notifierapi.ChannelTestResult, error) {
	_ = s.Cache.Sync(ctx) // while the store is down, the cached channel is tested
	if _, exists := s.findChannel(channelID); !exists {
		return notifierapi.ChannelTestResult{}, notifications.NewChannelNotFoundError(channelID)
	}
	var send func(context.Context, notifications.Message) error
	s.withLock(func(time.Time) {
		o := s.getOrCreateOutbox(channelID)
		s.refreshSender(channelID, o)
		send = s.prepareSend(o)
	})
	result := notifierapi.ChannelTestResult{State: notifications.StateDelivered}
	if err := send(ctx, newTestMessage()); err != nil {
		result = notifierapi.ChannelTestResult{State: notifications.StateFailed, ErrorMessage: err.Error()}
	}
	return result, nil
}

func newTestMessage() notifications.Message {
	id := hashToID(rand.Text())
	now := vitals.Now()
	a := alerts.Alert{
		ID: id, Kind: alerts.KindTechnical, Priority: alerts.PriorityLow, ConditionStartTime: now, RaisedAt: now,
		Description: alerts.Description{Code: "test", Message: "Test message. No action is needed"},
	}
	return notifications.Message{ID: id, IsTest: true, Notifications: []notifications.Notification{{DeliveryID: id, Event: notifications.EventRaised, CreatedAt: now, Alert: a}}}
}
