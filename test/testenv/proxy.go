package testenv

import (
	"context"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Proxy is a TCP proxy between a client and a server that injects network faults on demand.
type Proxy struct {
	listener          net.Listener
	targetAddrs       []string
	roundRobinCounter atomic.Int64
	goroutines        sync.WaitGroup

	mu                    sync.Mutex
	openConnectionsCtx    context.Context // cancelled to close the current connections
	cancelConnections     context.CancelFunc
	isRefusingConnections bool
	forwardingResumed     chan struct{} // closed when a black hole ends; nil if there is none
	maxBytesPerSecond     int
}

// NewProxy starts a proxy to targetAddrs, each a host:port, which runs until the test ends. With
// several addresses, the proxy is a round-robin load balancer that skips any target that does not
// accept a connection.
func NewProxy(t testing.TB, targetAddrs ...string) *Proxy {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{listener: l, targetAddrs: targetAddrs}
	p.openConnectionsCtx, p.cancelConnections = context.WithCancel(context.Background())
	p.goroutines.Go(p.runAcceptLoop)
	t.Cleanup(func() {
		l.Close()
		p.RefuseConnections()
		p.goroutines.Wait()
	})
	return p
}

// NewProxyForURL starts a proxy to the first host in serverURL, which must include a port. It
// returns the proxy, and serverURL rewritten to connect through the proxy.
func NewProxyForURL(t testing.TB, serverURL string) (*Proxy, string) {
	t.Helper()
	u, err := url.Parse(serverURL)
	if err != nil {
		t.Fatal("the proxy's target is not a URL")
	}
	first, _, _ := strings.Cut(u.Host, ",")
	p := NewProxy(t, first)
	u.Host = p.Addr()
	if u.Scheme == "mongodb" {
		// Without directConnection, the driver discovers the members' addresses and bypasses the
		// proxy.
		query := u.Query()
		query.Del("replicaSet")
		query.Set("directConnection", "true")
		u.RawQuery = query.Encode()
	}
	return p, u.String()
}

// Addr returns the host:port to dial in place of the target.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// CloseConnections closes every open connection. New connections are still accepted.
func (p *Proxy) CloseConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cancelConnections()
	p.openConnectionsCtx, p.cancelConnections = context.WithCancel(context.Background())
}

// RefuseConnections closes every open connection, and each new one, until ClearFaults is called.
func (p *Proxy) RefuseConnections() {
	p.mu.Lock()
	p.isRefusingConnections = true
	p.mu.Unlock()
	p.CloseConnections()
}

// StartBlackHole stops forwarding until ClearFaults is called: neither data nor a peer's close is
// passed on. Existing and new connections stay open.
func (p *Proxy) StartBlackHole() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.forwardingResumed == nil {
		p.forwardingResumed = make(chan struct{})
	}
}

// Throttle limits each direction of each connection to bytesPerSecond, until ClearFaults is called.
func (p *Proxy) Throttle(bytesPerSecond int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.maxBytesPerSecond = bytesPerSecond
}

// ClearFaults ends every injected fault. Data held back by a black hole is then delivered, as TCP
// would deliver it; call CloseConnections first to discard it.
func (p *Proxy) ClearFaults() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.forwardingResumed != nil {
		close(p.forwardingResumed)
	}
	p.isRefusingConnections = false
	p.forwardingResumed = nil
	p.maxBytesPerSecond = 0
}

func (p *Proxy) runAcceptLoop() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		connectionsCtx, refusing := p.openConnectionsCtx, p.isRefusingConnections
		p.mu.Unlock()
		if refusing {
			client.Close()
			continue
		}
		p.goroutines.Go(func() { p.serveConnection(connectionsCtx, client) })
	}
}

func (p *Proxy) serveConnection(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := p.dialNextTarget(ctx)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, end := context.WithCancel(ctx)
	defer end()
	p.goroutines.Go(func() { p.forwardData(ctx, server, client); end() })
	p.goroutines.Go(func() { p.forwardData(ctx, client, server); end() })
	<-ctx.Done()
}

func (p *Proxy) dialNextTarget(ctx context.Context) (server net.Conn, err error) {
	firstIndex := int(p.roundRobinCounter.Add(1))
	for i := range p.targetAddrs {
		if server, err = new(net.Dialer).DialContext(ctx, "tcp", p.targetAddrs[(firstIndex+i)%len(p.targetAddrs)]); err == nil {
			break
		}
	}
	return server, err
}

func (p *Proxy) forwardData(ctx context.Context, destination, source net.Conn) {
	buf := make([]byte, 32<<10)
	for {
		n, err := source.Read(buf)
		if !p.writeWithFaults(ctx, destination, buf[:n]) || err != nil {
			return
		}
	}
}

// writeWithFaults writes data to destination, subject to the current black hole and throttle, and
// reports whether all of data was written.
func (p *Proxy) writeWithFaults(ctx context.Context, destination net.Conn, data []byte) bool {
	const writesPerSecond = 50 // applies only when throttled
	for ctx.Err() == nil {
		p.mu.Lock()
		blackHoleEnded, rate := p.forwardingResumed, p.maxBytesPerSecond
		p.mu.Unlock()
		if blackHoleEnded != nil {
			select {
			case <-blackHoleEnded:
			case <-ctx.Done():
			}
			continue
		}
		n := len(data)
		if rate > 0 {
			n = min(n, max(1, rate/writesPerSecond))
			time.Sleep(time.Duration(n) * time.Second / time.Duration(rate))
		}
		_, err := destination.Write(data[:n])
		if data = data[n:]; err != nil || len(data) == 0 {
			return err == nil
		}
	}
	return false
}
