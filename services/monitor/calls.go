package monitor

import (
	"context"
	"errors"
	"fmt"

	"github.com/wardwire/wardwire/internal/platform/apijson"
	"github.com/wardwire/wardwire/internal/platform/rpc"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/monitor/boardview"
	"github.com/wardwire/wardwire/services/monitor/state"
)

var errNotLeader = errors.New("this monitor is no longer active")

// serveRPCRequests serves monitorapi requests, such as board snapshots and alert acknowledgements,
// until the leaderSession ends.
func (s *leaderSession) serveRPCRequests(ctx context.Context) error {
	config := rpc.ServerConfig{Transport: s.Broker, Concurrency: maxConcurrentRPCRequests, IsServing: &s.isReady}
	return monitorapi.Method.ServeOnce(ctx, config, func(callCtx context.Context, r monitorapi.Request) (monitorapi.Reply, error) {
		if ctx.Err() != nil {
			return monitorapi.Reply{}, errNotLeader
		}
		callCtx, cancel := context.WithCancel(callCtx)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		return s.handleRequest(callCtx, r)
	})
}

func (s *leaderSession) handleRequest(ctx context.Context, r monitorapi.Request) (reply monitorapi.Reply, err error) {
	switch r.Op {
	case monitorapi.OpGetBoardSnapshot:
		return s.handleSnapshotRequest(ctx, r.WardID)
	case monitorapi.OpRenewWatchLease:
		s.Update(ctx, func(live *state.State, now vitals.Time) {
			var b *boardview.Board
			if b, err = live.WatchWard(r.WardID, now); err == nil {
				b.RequestEventBatch()
			}
		})
	case monitorapi.OpSyncCache:
		if err = s.Cache.Sync(ctx); err == nil {
			s.Update(ctx, func(*state.State, vitals.Time) {})
		}
	case monitorapi.OpListAlerts:
		s.Update(ctx, func(live *state.State, _ vitals.Time) { reply.Alerts = live.ListOpenAlerts(r.AlertQuery) })
	case monitorapi.OpFindUnlinkedDevices:
		s.Update(ctx, func(live *state.State, _ vitals.Time) {
			reply.UnlinkedReadingTimes = live.FindUnlinkedDevices(r.DeviceIDs)
		})
	case monitorapi.OpMarkAlertsEscalated:
		s.Update(ctx, func(live *state.State, _ vitals.Time) { live.MarkAlertsEscalated(r.AlertIDs) })
	case monitorapi.OpAcknowledgeAlert, monitorapi.OpAcceptAlert, monitorapi.OpPauseAlert, monitorapi.OpSetPatientAway, monitorapi.OpDismissUnassignedDevice:
		err = s.updateStateAndWaitForJournal(ctx, func(live *state.State, now vitals.Time) (err error) {
			reply.Alerts, err = live.ApplyUserAction(r, now)
			return err
		})
	default:
		err = fmt.Errorf("this monitor cannot %q; upgrade it", r.Op)
	}
	return reply, err
}

func (s *leaderSession) handleSnapshotRequest(ctx context.Context, wardID string) (reply monitorapi.Reply, err error) {
	var snapshot monitorapi.BoardSnapshot
	s.Update(ctx, func(live *state.State, now vitals.Time) {
		var b *boardview.Board
		if b, err = live.WatchWard(wardID, now); err == nil {
			snapshot, reply.SnapshotStreamPosition = b.BuildSnapshot(now)
			s.backfillScheduler.PrioritizeRestoresForBoard(snapshot)
		}
	})
	if err == nil {
		reply.BoardSnapshotJSON, err = apijson.Marshal(snapshot)
	}
	return reply, err
}
