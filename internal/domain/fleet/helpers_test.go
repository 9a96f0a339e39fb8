package fleet_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/certs/certstest"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// testHost is one process of a site, with its own PKI, Fleet and Directory.
type testHost struct {
	*fleet.Fleet
	t         testing.TB
	ctx       context.Context
	config    certs.Config
	pki       *certs.PKI
	directory *fleet.Directory
	db        *faultyStore

	mu                sync.Mutex
	notifiedDeviceIDs []string
}

func forEachStore(t *testing.T, test func(t *testing.T, h *testHost)) {
	t.Parallel()
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) { test(t, startFirstHost(t, db)) })
}

func startFirstHost(t testing.TB, db store.RecordStore) *testHost {
	return startHost(t, certstest.NewStandaloneConfig(t, &faultyStore{RecordStore: db}))
}

// startPeerHost starts another process of h's site, with its own faultyStore.
func (h *testHost) startPeerHost(dir string) *testHost {
	return startHost(h.t, certstest.NewHostConfig(h.t, &faultyStore{RecordStore: h.db.RecordStore}, h.config.RPCTransport, dir))
}

func startHost(t testing.TB, c certs.Config) *testHost {
	h := &testHost{t: t, ctx: t.Context(), config: c, db: c.DB.(*faultyStore), directory: fleet.NewDirectory(c.Cache, c.Metrics)}
	h.directory.OnDeviceChanged(func(device string) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.notifiedDeviceIDs = append(h.notifiedDeviceIDs, device)
	})
	h.pki = certstest.StartPKI(t, c)
	h.Fleet = fleet.New(c.DB, h.pki, c.Log)
	return h
}

// faultyStore wraps a host's store. It can simulate a disconnection, and run a hook before a
// commit.
type faultyStore struct {
	store.RecordStore
	isDisconnected atomic.Bool
	beforeCommit   atomic.Pointer[func()] // called once
}

var errStoreDisconnected = apperr.MarkOutage(errors.New("the store is disconnected"))

func (l *faultyStore) Commit(ctx context.Context, writes []store.Record) error {
	if before := l.beforeCommit.Swap(nil); before != nil {
		(*before)()
	}
	if l.isDisconnected.Load() {
		return errStoreDisconnected
	}
	return l.RecordStore.Commit(ctx, writes)
}

func (l *faultyStore) FollowChanges(ctx context.Context, from store.ChangePosition, collections []string, apply func([]store.Record, store.ChangePosition) error) error {
	return l.RecordStore.FollowChanges(ctx, from, collections, func(changes []store.Record, next store.ChangePosition) error {
		if l.isDisconnected.Load() {
			return errStoreDisconnected
		}
		return apply(changes, next)
	})
}

// runBeforeNextCommit makes hook run once, between the reads and the commit of h's next
// transaction, to simulate a concurrent change.
func (h *testHost) runBeforeNextCommit(hook func()) { h.db.beforeCommit.Store(&hook) }

// syncAndListNotifiedDevices synchronizes the directory, and returns the ids reported to observers since the
// last call. It retries, since Sync can time out on a busy machine.
func (h *testHost) syncAndListNotifiedDevices() []string {
	for h.config.Cache.Sync(h.ctx) != nil && h.ctx.Err() == nil {
		continue
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	observed := slices.Compact(slices.Sorted(slices.Values(h.notifiedDeviceIDs)))
	h.notifiedDeviceIDs = nil
	return observed
}

func (h *testHost) addDevices(devices ...fleet.DeviceDetails) {
	for _, d := range devices {
		must.Get(h.AddDevice(h.ctx, d))
	}
}

func newKeyAndCSR() (key, csr []byte) {
	key, csr, err := certs.GenerateKeyAndCSR("a name that is ignored")
	must.PanicOnError(err)
	return key, csr
}

func newCSR() []byte {
	_, csr := newKeyAndCSR()
	return csr
}

type deviceCredential struct {
	fleet.IssuedCertificate
	tlsKeyPair tls.Certificate
}

// issueCredential issues a certificate to a device, adding the device if necessary.
func (h *testHost) issueCredential(id string) deviceCredential {
	if _, err := h.AddDevice(h.ctx, fleet.DeviceDetails{ID: id}); !apperr.Conflict.Is(err) {
		must.PanicOnError(err)
	}
	key, csr := newKeyAndCSR()
	issued := must.Get(h.IssueCertificate(h.ctx, id, csr))
	return deviceCredential{issued, must.Get(tls.X509KeyPair(issued.Chain.PEM(), key))}
}

// assertIdentifiedDevice synchronizes the directory, and checks that it identifies chain as device with the
// error expectedErr.
func (h *testHost) assertIdentifiedDevice(chain certs.Chain, device string, expectedErr error) {
	h.t.Helper()
	h.syncAndListNotifiedDevices()
	if got, err := h.directory.IdentifyDevice(h.ctx, chain); got != device || !errors.Is(err, expectedErr) {
		h.t.Errorf("Identify = %q, %v; expected %q, %v", got, err, device, expectedErr)
	}
	if len(chain) > 0 {
		if err := h.directory.RecheckCertificate(device, chain[0]); (err == nil) != (expectedErr == nil) {
			h.t.Errorf("Recheck = %v, where Identify should give %v", err, expectedErr)
		}
	}
}

// startHTTPSServer serves h's enrolment handler on loopback, as a hub would, and returns the
// address.
func (h *testHost) startHTTPSServer() string {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	server := &http.Server{Handler: h.NewEnrolmentHandler(discardAuditEvent), TLSConfig: &tls.Config{GetCertificate: h.pki.GetCertificate, ClientAuth: tls.RequestClientCert}}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	h.t.Cleanup(func() { server.Close() })
	return listener.Addr().String()
}

func assertUserError(t *testing.T, err error, kind apperr.Kind, expectedSubstring string) {
	t.Helper()
	if !kind.Is(err) || !strings.Contains(err.Error(), expectedSubstring) {
		t.Errorf("got %v, expected an apperr error of kind %d that says %q", err, kind, expectedSubstring)
	}
}

func discardResult[T any](_ T, err error) error { return err }

func formatDeviceIDs(devices []fleet.Device) string {
	var ids []string
	for _, d := range devices {
		ids = append(ids, d.ID)
	}
	return strings.Join(ids, " ")
}

func discardAuditEvent(context.Context, audit.Event) error { return nil }
