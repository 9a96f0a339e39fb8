package api

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humachi"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/backup"
	"github.com/wardwire/wardwire/internal/domain/access"
)

func (s *Server) addSiteMaintenanceRoutes() {
	const need = access.PermissionAdministerSite
	addRawRoute(s, route{operationID: "take-backup", methodAndPath: "GET /backup", requiredPermission: need,
		summary: "Download a backup of the whole site, with its CA's keys"}, s.downloadBackup)
	addJSONRoute(s, route{operationID: "add-join-token", methodAndPath: "POST /join-tokens", requiredPermission: need, successStatus: http.StatusCreated,
		summary: "Make a token with which one more host can join"}, s.addJoinToken)
	addJSONRoute(s, route{operationID: "unpark", methodAndPath: "POST /queue/unpark", requiredPermission: need,
		summary: "Give the parked messages back to the writers"}, s.unparkMessages)
}

type backupQuery struct {
	IncludesWaveforms bool `query:"waveforms" default:"true" doc:"Whether the backup holds the waveforms."`
}

func (s *Server) downloadBackup(ctx context.Context, in *backupQuery) (*huma.StreamResponse, error) {
	getRequestContext(ctx).disableTimeout()
	source := s.BackupSource
	source.OmitsWaveforms = !in.IncludesWaveforms
	b, err := source.PrepareBackup(ctx, backup.PreparationTimeout)
	if err != nil {
		return nil, err
	}
	return &huma.StreamResponse{Body: func(hctx huma.Context) {
		_, w := humachi.Unwrap(hctx)
		w.Header().Set("Content-Type", "application/gzip")
		w.Header().Set("Content-Disposition", `attachment; filename="wardwire.backup"`)
		w.Header().Set("X-Accel-Buffering", "no") // otherwise nginx would buffer the backup, with the CA's key, on its disk
		if err := b.Write(ctx, w); err != nil {
			s.Log.Error("a backup failed", "error", err)
			_ = http.NewResponseController(w).Flush() // the file's last line holds the error
			panic(http.ErrAbortHandler)               // so that no HTTP client sees a success
		}
		s.Log.Info("sent a backup", "began", b.StartedAt)
	}}, nil
}

type joinTokenRequest struct {
	LifetimeHours int `json:"hours,omitempty" minimum:"1" maximum:"168" default:"1" doc:"How long the token lasts."`
}

func (s *Server) addJoinToken(ctx context.Context, in *jsonBody[joinTokenRequest]) (certs.JoinToken, error) {
	return s.PKI.NewJoinToken(ctx, time.Duration(in.Body.LifetimeHours)*time.Hour)
}

type unparkResult struct {
	RequeuedMessageCount int `json:"moved"`
}

func (s *Server) unparkMessages(ctx context.Context, _ *noContent) (result unparkResult, err error) {
	err = s.BackupSource.RunWithParkedQueueLease(ctx, func(ctx context.Context) (err error) {
		result.RequeuedMessageCount, err = s.UnparkMessages(ctx)
		return err
	})
	getRequestContext(ctx).auditEvent.Detail = fmt.Sprintf("moved %d", result.RequeuedMessageCount)
	return result, err
}
