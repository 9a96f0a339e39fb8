// Package api serves the REST API, the wards' event streams and the dashboard over HTTP.
package api

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humachi"
	"github.com/go-chi/chi/v5"
	"golang.org/x/time/rate"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/backup"
	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/alarmload"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/domain/strips"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/domain/wavehistory"
	"github.com/wardwire/wardwire/internal/pipeline/livewaveform"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/charset"
	"github.com/wardwire/wardwire/internal/rpcapi/hubapi"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
)

const routeListHint = "see " + apiPrefix + "/openapi.json or " + fhirPrefix + "/metadata"

// Config holds a Server's dependencies and settings.
type Config struct {
	// These fields authenticate, authorize and audit requests.
	Access               *access.Service
	OIDCProvider         *access.OIDCProvider // nil without single sign-on
	AuditRecorder        *audit.Recorder
	AuditLog             *audit.Log
	ReadAuditCheckpoints func() ([]audit.Checkpoint, error) // returns this host's audit checkpoints

	// These fields are in-memory caches, which keep working while the store is down.
	Cache           *cache.Cache
	Census          *ward.Census
	DeviceDirectory *fleet.Directory

	// These fields are the domain services, which read and write the store.
	Wards        *ward.Service
	Alerts       *alerts.Service
	AlarmLoad    *alarmload.Service
	Observations *observations.Service
	History      *history.History
	ReadingHolds *hold.Service
	Waveforms    *wavehistory.Service
	Strips       *strips.Service
	Fleet        *fleet.Fleet
	PKI          *certs.PKI
	Rejects      *rejects.Store
	HL7Messages  *hl7log.MessageService
	BackupSource backup.SourceSite

	// These fields send requests to the other server roles, through the message queue.
	Monitor            *monitorapi.Client
	Hubs               *hubapi.HubClient
	LiveWaveforms      *livewaveform.Subscriber
	LookupClient       *lookupapi.Client
	RejectReplayer     rejects.Replayer
	UnparkMessages     func(context.Context) (moved int, err error)
	FlushStoreQueue    func(context.Context) error // returns once the queued readings are stored
	FlushWaveformQueue func(context.Context) error // likewise for waveforms

	Notifications      *notifications.Service
	NotificationTables *notifications.Tables
	Notifier           *notifierapi.Client

	DefaultImportEncoding charset.Encoding // the encoding assumed for imported files that are not UTF-8

	Dashboard       http.Handler // serves every GET outside the API
	IsBehindProxy   bool         // a proxy in front ends TLS and sets X-Forwarded-For
	MRNSystem       string       // the FHIR identifier system of record numbers
	SoftwareVersion string
	Log             *slog.Logger
}

// A Server is the http.Handler that serves the REST API, the FHIR API, the wards' event streams and
// the dashboard.
type Server struct {
	Config
	router  *chi.Mux
	humaAPI huma.API
	routes  []route

	streamLimiter            streamLimiter
	traceStreamLimiter       streamLimiter // separate, so that traces never keep a board from opening
	readLimiter              *readLimiter
	limitReplaySemaphore     requestSemaphore // one replay runs at a time
	anonymousErrorLogLimiter rate.Sometimes

	// streamShutdownCtx is cancelled when shutdown begins, which closes the open event streams.
	streamShutdownCtx context.Context
	cancelStreams     context.CancelFunc
}

// New returns a Server with all routes registered.
func New(c Config) *Server {
	s := &Server{Config: c, router: chi.NewRouter(), readLimiter: newReadLimiter(), anonymousErrorLogLimiter: rate.Sometimes{Interval: 10 * time.Second}}
	s.limitReplaySemaphore = make(requestSemaphore, 1)
	s.streamShutdownCtx, s.cancelStreams = context.WithCancel(context.Background())

	s.router.Use(setSecurityHeaders)
	s.router.MethodNotAllowed(func(w http.ResponseWriter, r *http.Request) {
		writeProblem(w, newFallbackRoute(r).newProblem(http.StatusMethodNotAllowed, "method_not_allowed", "this path does not take that method; "+routeListHint))
	})
	s.router.NotFound(s.handleNotFound)
	config := newHumaConfig(c.SoftwareVersion)
	config.Transformers = append(config.Transformers, convertHumaError, s.setETag)
	config.OnAddOperation = append(config.OnAddOperation, s.documentPreconditions)
	s.humaAPI = humachi.New(s.router, config)

	for _, add := range []func(){
		s.addSessionRoutes, s.addSignOnRoutes, s.addUserRoutes, s.addTokenAndDisplayRoutes, s.addAuditRoutes,
		s.addDeviceRoutes, s.addCertificateRoutes, s.addCertificateAuthorityRoutes, s.addDeviceModelRoutes, s.addRejectRoutes,
		s.addWardRoutes, s.addPatientRoutes, s.addDeviceLinkRoutes, s.addReadingHoldRoutes, s.addImportRoutes, s.addReadingRoutes, s.addWaveformRoutes, s.addSearchRoutes,
		s.addBoardRoutes, s.addTraceStreamRoute, s.addStripRoutes, s.addAlertRoutes, s.addAlertLimitRoutes, s.addScoreTableRoutes, s.addObservationRoutes,
		s.addAlertResponseRoutes, s.addAlertReportRoutes, s.addAssignmentRoutes, s.addChannelRoutes,
		s.addHL7Routes, s.addFHIRRoutes, s.addSiteMaintenanceRoutes, s.addOpenAPIRoute,
	} {
		add()
	}
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.router.ServeHTTP(w, r) }

func (s *Server) handleNotFound(w http.ResponseWriter, r *http.Request) {
	isAPIPath := strings.HasPrefix(r.URL.Path, "/api/") || strings.HasPrefix(r.URL.Path, fhirPrefix)
	if isAPIPath || r.Method != http.MethodGet && r.Method != http.MethodHead {
		writeProblem(w, newFallbackRoute(r).newProblem(http.StatusNotFound, "route_not_found", "there is no such route; "+routeListHint))
		return
	}
	s.Dashboard.ServeHTTP(w, r)
}

// StopStreams closes the open event streams, which would otherwise block shutdown indefinitely.
// Their clients reconnect, to another process if there is one.
func (s *Server) StopStreams() { s.cancelStreams() }
