package app

import (
	"context"
	"encoding/json"

	"github.com/wardwire/wardwire/hub"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/exportlog"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/watermark"
	"github.com/wardwire/wardwire/services/hl7/inbound"
	"github.com/wardwire/wardwire/services/lookup"
	"github.com/wardwire/wardwire/services/lookup/opensearch"
	"github.com/wardwire/wardwire/services/monitor"
	"github.com/wardwire/wardwire/services/writer"
)

// addRoles adds the components of the process's roles, starting with the writer and ending with the
// hub. Roles stop in reverse order, so each pipeline stage drains into a downstream stage that is
// still running.
func (p *serverProcess) addRoles(context.Context) (err error) {
	p.timeZone, err = p.loadTimeZone()
	if err != nil {
		return err
	}
	p.sharedServices = p.newSharedServices()
	for _, role := range []struct {
		name string
		add  func() error
	}{
		{roleWriter, p.addWriterRole},
		{roleWriter, p.addWaveformWriter},
		{roleNotifier, p.addNotifierRole},
		{roleMonitor, p.addMonitorRole},
		{roleLookup, p.addLookupRole},
		{roleHL7, p.addHL7Role},
		{roleAPI, p.addAPIRole},
		{roleHub, p.addHubRole},
	} {
		if !p.hasRole(role.name) {
			continue
		}
		if err := role.add(); err != nil {
			return err
		}
	}
	return nil
}

func (p *serverProcess) addWriterRole() error {
	p.addComponent(roleWriter, "writer", writer.New(writer.Config{
		Broker: p.broker,
		Store:  exportlog.TrackLateReadings(p.db),
		EntryHandlersByKind: map[string]writer.EntryHandler{
			audit.QueueEntryKind:  p.getAuditCheckpointStore().AppendEvents,
			alerts.QueueEntryKind: p.newAlertEntryHandler(),
			hl7log.QueueEntryKind: hl7log.NewQueueEntryHandler(p.db),

			envelope.DeviceReportEntryKind:  writer.NewEntryHandler(p.db, devicealarms.Save),
			notifications.DeliveryEntryKind: writer.NewEntryHandler(p.db, notifications.SaveDeliveries),
			inbound.AmendmentCheckEntryKind: writer.NewEntryHandler(p.db, inbound.NewAmendmentChecker(p.getReadingHistory().WithoutCorruptChunks())),
		},
		// Reading holds, which mark readings as possibly another patient's, and amendments are
		// prerequisites: the writer stores them before the readings that they apply to.
		PrerequisiteHandlersByKind: map[string]writer.EntryHandler{
			hold.MismatchEntryKind:   writer.NewEntryHandler(p.db, hold.SavePatientMismatchHolds),
			amendment.QueueEntryKind: writer.NewEntryHandler(p.db, amendment.Save),
		},
		RetentionPeriod:    daysToDuration(p.RetentionDays),
		RetentionClock:     p.retentionClock,
		CorruptionReporter: p.chunkCorruptionReporter,
		Log:                p.Log,
		MetricsRegistry:    p.metrics,

		QueueLossCheckInterval: p.getQueueLossCheckInterval(),
	}))
	return nil
}

// newAlertEntryHandler returns the writer's handler for queued alert entries. The handler first
// stores a reading hold for each alert about a slow device clock, and then stores the alerts, so
// the holds are delivered from the monitor as durably as the alerts.
func (p *serverProcess) newAlertEntryHandler() writer.EntryHandler {
	saveHolds, service := writer.NewEntryHandler(p.db, hold.SaveSlowClockHolds), alerts.NewService(p.db)
	return func(ctx context.Context, bodies []json.RawMessage) error {
		if err := saveHolds(ctx, bodies); err != nil {
			return err
		}
		return service.SaveRevisions(ctx, bodies)
	}
}

func (p *serverProcess) addMonitorRole() error {
	c := monitor.Config{
		Broker:             p.broker,
		Cache:              p.cache,
		Census:             p.getCensus(),
		ReportingIntervals: p.getDeviceDirectory(),
		History:            p.getReadingHistory().WithoutCorruptChunks(),
		Rejects:            rejects.NewStore(p.db),
		FlushWriters:       p.flushStoreQueue,
		Alerts:             alerts.NewService(p.db),
		Store:              p.db,
		Log:                p.Log,
		Metrics:            p.metrics,

		TimeZone:         p.timeZone,
		RetentionClock:   p.retentionClock,
		Devices:          p.getDeviceDirectory(),
		EscalationDelays: p.EscalationDelays,

		HasEscalationWebhook: p.EscalateURL != "",
	}
	p.addComponent(roleMonitor, "monitor", monitor.New(c))
	return nil
}

func (p *serverProcess) addLookupRole() (err error) {
	c := lookup.Config{Broker: p.broker, Store: p.db, Cache: p.cache, Log: p.Log, Metrics: p.metrics}
	if p.Search != "" {
		c.SearchClient, err = opensearch.New(p.Search)
		if err != nil {
			return err
		}
		p.addShutdownHook("search", c.SearchClient.Close)
	}
	p.addComponent(roleLookup, "lookup", lookup.New(c))
	return nil
}

func (p *serverProcess) addHubRole() error {
	directory, pipeline := p.getDeviceDirectory(), p.getIngestPipeline()
	h := hub.New(hub.Config{
		MQTTListener:    p.listeners.mqtt,
		HTTPSListener:   p.listeners.https,
		GetCertificate:  p.pki.GetCertificate,
		Registry:        directory,
		NewSubmitter:    pipeline.NewSubmitter,
		Observer:        pipeline.deviceStatusTracker,
		FallbackHandler: p.getFleet().NewEnrolmentHandler(p.getAuditRecorder().Record),
		Log:             p.Log,
		Metrics:         p.metrics,
	})
	directory.OnDeviceChanged(h.NotifyDeviceChanged)
	p.addComponent(roleHub, "hub", h)
	return nil
}

func (p *serverProcess) flushStoreQueue(ctx context.Context) error {
	return watermark.FlushStoreQueue(ctx, p.broker)
}
