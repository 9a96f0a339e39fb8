package app

import (
	"sync"

	"github.com/wardwire/wardwire/bridge"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/livewaveform"
	"github.com/wardwire/wardwire/internal/rpcapi/hubapi"
)

// sharedServices holds the services that several roles use. Each service is created on first use,
// so that a process runs only what its roles need. A role obtains these services before adding its
// own components, so that the role's components stop before the services do.
type sharedServices struct {
	getCensus               func() *ward.Census
	getDeviceDirectory      func() *fleet.Directory
	getFleet                func() *fleet.Fleet
	getReadingHistory       func() *history.History
	getAuditRecorder        func() *audit.Recorder
	getAuditCheckpointStore func() *audit.CheckpointStore
	getIngestPipeline       func() ingestPipeline

	chunkCorruptionReporter *history.CorruptionReporter
}

// An ingestPipeline publishes device messages from the hub or an HL7 feed to the queue. It runs in
// the receiving process, so that an acknowledgement can wait for the queue's confirm.
type ingestPipeline struct {
	*bridge.Bridge
	deviceStatusTracker *hubapi.DeviceTracker
}

func (p *serverProcess) newSharedServices() sharedServices {
	damageReporter := history.NewCorruptionReporter(p.Log, p.metrics)
	return sharedServices{
		chunkCorruptionReporter: damageReporter,

		getCensus:               sync.OnceValue(func() *ward.Census { return ward.NewCensus(p.cache) }),
		getDeviceDirectory:      sync.OnceValue(func() *fleet.Directory { return fleet.NewDirectory(p.cache, p.metrics) }),
		getFleet:                sync.OnceValue(func() *fleet.Fleet { return fleet.New(p.db, p.pki, p.Log) }),
		getReadingHistory:       sync.OnceValue(func() *history.History { return history.New(p.db).WithCorruptionReporter(damageReporter) }),
		getAuditRecorder:        sync.OnceValue(p.addAuditRecorder),
		getAuditCheckpointStore: sync.OnceValue(p.addAuditCheckpointStore),
		getIngestPipeline:       sync.OnceValue(p.addIngestPipeline),
	}
}

func (p *serverProcess) addAuditRecorder() *audit.Recorder {
	recorder := audit.NewRecorder(p.broker, audit.NewLog(p.db), p.Log)
	p.addComponent(anyRole, "audit recorder", recorder)
	return recorder
}

func (p *serverProcess) addAuditCheckpointStore() *audit.CheckpointStore {
	checkpointStore := audit.NewCheckpointStore(audit.NewLog(p.db), p.DataDirectory, p.Log, p.metrics)
	p.addComponent(anyRole, "audit checkpoint store", checkpointStore)
	return checkpointStore
}

func (p *serverProcess) addIngestPipeline() ingestPipeline {
	directory := p.getDeviceDirectory()
	tracker := hubapi.NewDeviceTracker(hubapi.DeviceTrackerConfig{
		Broker: p.broker, GetReportingInterval: directory.GetReportingInterval, AddPendingRevocation: directory.AddPendingRevocation,
		SyncCache: p.cache.Sync, GetLastSyncTime: p.cache.LastSyncTime, Log: p.Log,
	})
	liveWaveforms := livewaveform.NewPublisher(p.broker, p.Log)
	b := bridge.New(bridge.Config{
		Broker: p.broker, Profiles: directory, OmitHeartbeat: !p.hasRole(roleHub), CheckWaveformDiskSpace: p.checkWaveformDiskSpace,
		OnMessageDecoded: tracker.RecordMessage, OnBatteryLevel: tracker.RecordBatteryLevel, OnWaveformsAccepted: liveWaveforms.Publish,
		Log: p.Log, Metrics: p.metrics,
	})
	p.addComponent(anyRole, "live waveform publisher", liveWaveforms)
	p.addComponent(anyRole, "presence", tracker)
	p.addComponent(anyRole, "bridge", b) // it fails only with the queue, which every role needs
	return ingestPipeline{b, tracker}
}
