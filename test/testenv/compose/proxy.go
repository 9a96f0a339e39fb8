package compose

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/wardwire/wardwire/test/testenv/servers"
)

// startProxy runs HAProxy on a copy of its configuration with local addresses.
func (s *Stack) startProxy(ctx context.Context) error {
	program, err := servers.FindProgram("haproxy")
	if err != nil {
		return err
	}
	config, err := os.ReadFile(filepath.Join(s.RepositoryRoot, "scripts", "deploy", "haproxy.cfg"))
	if err != nil {
		return err
	}
	local := s.rewriteForLocalHost("proxy", 1, strings.NewReplacer(
		"127.0.0.11:53", s.dns.LocalAddr().String(),
		"hub:8883", "hub:"+s.getLocalPort("hub", 8883),
		"hub:8443", "hub:"+s.getLocalPort("hub", 8443),
		"port 8080", "port "+s.getLocalPort("hub", 8080),
		"api:8080", "api:"+s.getLocalPort("api", 8080),
	).Replace(string(config)))
	if err := os.WriteFile(s.resolveWorkDirectoryPath("haproxy.cfg"), []byte(local), 0o600); err != nil {
		return err
	}
	p, err := s.startProcess("proxy", 1, program, "-f", s.resolveWorkDirectoryPath("haproxy.cfg"))
	if err != nil {
		return err
	}
	check := s.project.Services["proxy"].HealthCheck.Test
	return p.waitUntilHealthy(ctx, func() error {
		response, err := http.Get(s.rewriteForLocalHost("proxy", 1, check[len(check)-1]))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return nil
	})
}

// dnsServer resolves a service name to one address per replica, as Docker's DNS server does.
type dnsServer struct {
	net.PacketConn
	mu                     sync.Mutex
	addressesByServiceName map[string][]netip.Addr
}

func startDNSServer() (*dnsServer, error) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	n := &dnsServer{PacketConn: conn, addressesByServiceName: map[string][]netip.Addr{}}
	go func() {
		for query := make([]byte, 1500); ; {
			size, from, err := conn.ReadFrom(query)
			if err != nil {
				return
			}
			if response, err := n.buildResponse(query[:size]); err == nil {
				_, _ = conn.WriteTo(response, from) // on failure, the client retries
			}
		}
	}()
	return n, nil
}

func (n *dnsServer) addRecord(service, address string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.addressesByServiceName[service+"."] = append(n.addressesByServiceName[service+"."], netip.MustParseAddr(address))
}

func (n *dnsServer) buildResponse(query []byte) ([]byte, error) {
	var m dnsmessage.Message
	if err := m.Unpack(query); err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	m.Response = true
	m.Additionals = nil
	for _, q := range m.Questions {
		for _, address := range n.addressesByServiceName[q.Name.String()] {
			if q.Type == dnsmessage.TypeA {
				m.Answers = append(m.Answers, dnsmessage.Resource{
					Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: 600},
					Body:   &dnsmessage.AResource{A: address.As4()},
				})
			}
		}
	}
	return m.Pack()
}
