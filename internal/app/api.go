package app

import (
	"cmp"
	"context"
	"fmt"

	"github.com/wardwire/wardwire/bridge"
	"github.com/wardwire/wardwire/dashboard"
	"github.com/wardwire/wardwire/internal/backup"
	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/alarmload"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/domain/strips"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/livewaveform"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/rpcapi/hubapi"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
	"github.com/wardwire/wardwire/services/api"
	"github.com/wardwire/wardwire/services/writer"
)

func (p *serverProcess) addAPIRole() error {
	provider, err := p.newOIDCProvider()
	if err != nil {
		return err
	}
	p.getAuditCheckpointStore() // start a checkpoint store here, since the writers may be on other hosts
	p.accessService = access.NewService(p.db, p.cache)
	p.addComponent(roleAPI, "access", p.accessService)
	if provider != nil {
		p.addComponent(roleAPI, "session recheck", access.NewSessionRechecker(p.accessService, provider, p.Log))
	}
	hubClient := hubapi.NewHubClient(p.broker, p.getDeviceDirectory().ListRevocationsSince, p.Log)
	p.addComponent(roleAPI, "hub client", hubClient)
	liveWaveforms := livewaveform.NewSubscriber(p.broker, p.Log)
	p.addComponent(roleAPI, "live waveform subscriber", liveWaveforms)

	alertService := alerts.NewService(p.db)
	alertService.TimeZone = p.timeZone
	server := api.New(api.Config{
		Access:               p.accessService,
		OIDCProvider:         provider,
		AuditRecorder:        p.getAuditRecorder(),
		AuditLog:             audit.NewLog(p.db),
		ReadAuditCheckpoints: func() ([]audit.Checkpoint, error) { return audit.ReadCheckpoints(p.DataDirectory) },

		Cache:           p.cache,
		Census:          p.getCensus(),
		DeviceDirectory: p.getDeviceDirectory(),

		Wards:        ward.NewService(p.db),
		Alerts:       alertService,
		AlarmLoad:    alarmload.NewService(p.db, p.timeZone),
		Observations: observations.NewService(p.db, p.broker),
		History:      p.getReadingHistory(),
		ReadingHolds: hold.NewService(p.db, p.getReadingHistory()),
		Strips:       strips.NewService(p.db),
		Waveforms:    p.newWaveformHistory(),
		Fleet:        p.getFleet(),
		PKI:          p.pki,
		Rejects:      rejects.NewStore(p.db),
		HL7Messages:  hl7log.NewMessageService(p.db, p.broker),
		BackupSource: backup.SourceSite{
			DataDirectory: p.DataDirectory, DB: p.db, Queue: p.broker, WardwireVersion: p.Version,
			FlushStoreQueue: p.flushStoreQueue, FlushWaveformQueue: p.flushWaveformQueue, DamageReporter: p.chunkCorruptionReporter,
		},

		Monitor:            monitorapi.NewClient(p.broker, p.Log),
		Hubs:               hubClient,
		LiveWaveforms:      liveWaveforms,
		LookupClient:       lookupapi.NewClient(p.broker),
		RejectReplayer:     bridge.RejectReplayer{Broker: p.broker, DeviceResolver: p.getDeviceDirectory()},
		UnparkMessages:     func(ctx context.Context) (int, error) { return writer.RequeueParkedMessages(ctx, p.broker) },
		FlushStoreQueue:    p.flushStoreQueue,
		FlushWaveformQueue: p.flushWaveformQueue,

		Notifications:      notifications.NewService(p.db),
		NotificationTables: notifications.NewTables(p.cache),
		Notifier:           notifierapi.NewClient(p.broker, p.Log),

		DefaultImportEncoding: p.Encoding,

		Dashboard:       dashboard.Handler(),
		IsBehindProxy:   p.Proxy,
		MRNSystem:       cmp.Or(p.MRNSystem, "urn:wardwire:mrn"),
		SoftwareVersion: p.Version,
		Log:             p.Log,
	})
	p.addComponent(roleAPI, "api", apiComponent{server, p.httpServer, p.broker})
	return nil
}

// newOIDCProvider returns the provider that the flags describe, or nil if single sign-on is not
// configured.
func (o OIDCOptions) newOIDCProvider() (*access.OIDCProvider, error) {
	if o.OIDCIssuer == "" && o.OIDCClientID == "" && len(o.OIDCGroup) == 0 {
		return nil, nil
	}
	provider, err := access.NewOIDCProvider(access.OIDCConfig{
		Issuer: o.OIDCIssuer, ClientID: o.OIDCClientID, ClientSecret: o.OIDCClientSecret,
		Scopes: o.OIDCScope, GroupsClaim: o.OIDCGroupsClaim, GroupRoleMappings: o.OIDCGroup, AllowProviderSessionReuse: o.OIDCReuseSession,
	})
	if err != nil {
		return nil, fmt.Errorf("check --oidc-issuer, --oidc-client-id and --oidc-group: %w", err)
	}
	return provider, nil
}

// An apiComponent attaches the API server to the process's webServer while the component runs.
type apiComponent struct {
	server *api.Server
	web    *webServer
	broker queue.Broker
}

func (c apiComponent) Run(ctx context.Context) error {
	c.web.apiServer.Store(c.server)
	<-ctx.Done()
	c.server.StopStreams()
	c.web.shutDownGracefully()
	return nil
}

// Ready checks the queue but not the store, because boards must stay reachable during a store
// outage.
func (c apiComponent) Ready() error {
	if c.web.apiServer.Load() == nil {
		return errProcessStarting
	}
	return c.broker.Ready()
}
