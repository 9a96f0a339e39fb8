package app

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/platform/loopback"
	"github.com/wardwire/wardwire/services/api"
)

// httpShutdownTimeout is how long HTTP requests in progress may take to finish when the web server
// shuts down.
const httpShutdownTimeout = 10 * time.Second

// A webServer serves the HTTP port for users and API clients. Every process serves its health and
// metrics there, and the api role adds the API.
type webServer struct {
	listener         net.Listener
	server           *http.Server
	mux              *http.ServeMux
	apiServer        atomic.Pointer[api.Server] // nil until the api role has started
	usesTLS          bool
	customTLSKeyPair *reloadingKeyPair         // from --tls-cert, or nil
	sitePKI          atomic.Pointer[certs.PKI] // supplies the certificate if customTLSKeyPair is nil; nil until loaded
}

func (p *serverProcess) startWebServer(ctx context.Context) error {
	w := &webServer{listener: p.listeners.web, mux: http.NewServeMux()}
	w.server = &http.Server{
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		HTTP2:             &http.HTTP2Config{WriteByteTimeout: bodyChunkTimeout},
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(p.Log.Handler(), slog.LevelDebug), // debug level, since any client can cause a failed handshake
	}
	if p.TLSCert != "" {
		var err error
		w.customTLSKeyPair, err = loadKeyPair(p.TLSCert, p.TLSKey, p.Log)
		if err != nil {
			return fmt.Errorf("--tls-cert and --tls-key must be a PEM certificate and its key: %w", err)
		}
	}
	w.usesTLS = w.customTLSKeyPair != nil || !p.Proxy && !w.getAddress().IP.IsLoopback()
	if w.usesTLS {
		w.server.TLSConfig = &tls.Config{GetCertificate: w.getCertificate}
	}

	w.server.Handler = enforceMinTransferRate(recoverPanics(w.mux, p.Log), bodyChunkTimeout)
	if !w.usesTLS && !p.Proxy {
		w.server.Handler = restrictHostHeader(w.server.Handler, p.Hostname)
	}

	w.mux.HandleFunc("GET /healthz", newHealthHandler(func(*http.Request) error { return nil }))
	w.mux.HandleFunc("GET /readyz", newHealthHandler(func(r *http.Request) error {
		role := r.URL.Query().Get("role")
		if role != anyRole && (!p.hasRole(role) || !slices.Contains(allRoles, role)) {
			return errors.New("this process does not play that role")
		}
		return p.checkReadiness(role)
	}))
	w.mux.Handle("GET /metrics", promhttp.HandlerFor(p.metrics, promhttp.HandlerOpts{}))
	if p.hasRole(roleAPI) {
		w.mux.HandleFunc("/", w.serveAPI)
	}
	p.httpServer = w
	p.startComponent(ctx, registeredComponent{anyRole, "web", w})
	return nil
}

// newHealthHandler returns a handler that responds with 200 if check passes, and otherwise 503.
// Only a loopback client gets the error's text, which can name the site's other servers.
func newHealthHandler(check func(*http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		peer, _, _ := net.SplitHostPort(r.RemoteAddr)
		switch err := check(r); {
		case err == nil:
			fmt.Fprintln(w, "ok")
		case loopback.IsLoopbackHost(peer) && r.Header.Get("X-Forwarded-For") == "":
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			http.Error(w, "for the reason, run `wardwire health` on the server", http.StatusServiceUnavailable)
		}
	}
}

func (w *webServer) serveAPI(rw http.ResponseWriter, r *http.Request) {
	if server := w.apiServer.Load(); server != nil {
		server.ServeHTTP(rw, r)
		return
	}
	rw.Header().Set("Retry-After", "1")
	http.Error(rw, errProcessStarting.Error(), http.StatusServiceUnavailable)
}

func (w *webServer) Run(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = w.server.Close() })()
	var err error
	if w.usesTLS {
		err = w.server.ServeTLS(w.listener, "", "")
	} else {
		err = w.server.Serve(w.listener)
	}
	if errors.Is(err, http.ErrServerClosed) {
		<-ctx.Done() // a graceful shutdown closed the server, which is not a failure
		return nil
	}
	return err
}

// shutDownGracefully stops accepting requests, and waits up to httpShutdownTimeout for the requests
// in progress.
func (w *webServer) shutDownGracefully() {
	ctx, cancel := context.WithTimeout(context.Background(), httpShutdownTimeout)
	defer cancel()
	_ = w.server.Shutdown(ctx) // Run closes any remaining connections
}

func (w *webServer) getAddress() *net.TCPAddr { return w.listener.Addr().(*net.TCPAddr) }

func (w *webServer) getURL() string {
	scheme, host := "http://", "localhost"
	if w.usesTLS {
		scheme = "https://"
	}
	if ip := w.getAddress().IP; !ip.IsUnspecified() {
		host = ip.String()
	}
	return scheme + net.JoinHostPort(host, strconv.Itoa(w.getAddress().Port))
}

func (w *webServer) usesSiteCertificate() bool { return w.usesTLS && w.customTLSKeyPair == nil }

func (w *webServer) getCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if w.customTLSKeyPair != nil {
		return w.customTLSKeyPair.getCertificate(), nil
	}
	if pki := w.sitePKI.Load(); pki != nil {
		return pki.GetCertificate(hello)
	}
	return nil, errProcessStarting
}
