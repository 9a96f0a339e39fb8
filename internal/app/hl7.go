package app

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/wardwire/wardwire/bridge"
	"github.com/wardwire/wardwire/internal/platform/loopback"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/inbound"
	"github.com/wardwire/wardwire/services/hl7/outbound"
)

// loadHL7Site returns the site's HL7 conventions and its own key pair, which may be nil.
func (p *serverProcess) loadHL7Site() (site hl7.Site, ownKeyPair *reloadingKeyPair, err error) {
	site = hl7.Site{AssigningAuthority: p.HL7Authority, WardIDsByName: p.HL7Ward, FallbackEncoding: p.Encoding}
	site.TimeZone, err = time.LoadLocation(cmp.Or(p.HL7Zone, p.TimeZone, "Local"))
	if err != nil {
		return site, nil, fmt.Errorf("--hl7-zone must be a name such as Europe/London: %w", err)
	}
	for name, id := range p.HL7Ward {
		if !vitals.IsValidID(id) {
			return site, nil, fmt.Errorf("--hl7-ward %q: a ward's id is "+vitals.IDRule, name)
		}
	}
	if p.MLLPCert+p.MLLPKey != "" {
		if ownKeyPair, err = loadKeyPair(p.MLLPCert, p.MLLPKey, p.Log); err != nil {
			return site, nil, fmt.Errorf("--mllp-cert and --mllp-key must be a PEM certificate and its key: %w", err)
		}
	}
	return site, ownKeyPair, nil
}

func (p *serverProcess) addHL7Role() error {
	site, ownKeyPair, err := p.loadHL7Site()
	if err != nil {
		return err
	}
	if p.Results != "" {
		if err := p.addHL7ResultSender(site, ownKeyPair); err != nil {
			return err
		}
	}
	if p.MLLP == "" {
		return nil
	}
	return p.addMLLPListener(site, ownKeyPair)
}

func (p *serverProcess) addHL7ResultSender(site hl7.Site, ownKeyPair *reloadingKeyPair) (err error) {
	c := outbound.SenderConfig{
		Site: site, ReceiverAddress: p.Results, ReceiverAppAndFacility: p.ResultsReceiver, ReportingInterval: cmp.Or(p.ResultsEvery, 5*time.Minute),
		DB: p.db, History: p.getReadingHistory().WithoutCorruptChunks(), RetentionClock: p.retentionClock, Log: p.Log, Metrics: p.metrics,
	}
	host, _, err := net.SplitHostPort(c.ReceiverAddress)
	if err != nil {
		return fmt.Errorf("--results must be host:port: %w", err)
	}
	if p.ResultsCA == "" && !p.ResultsUnencrypted && !loopback.IsLoopbackHost(host) {
		return errors.New("results hold patients' names and values: beyond loopback, give --results-ca for TLS, or --results-unencrypted if the network protects them")
	}
	if c.ReportingInterval < outbound.MinReportingInterval || c.ReportingInterval > outbound.MaxReportingInterval || c.ReportingInterval%time.Second != 0 {
		return errors.New("--results-every is whole seconds, from 1s to 24h")
	}
	if p.ResultsCA != "" {
		c.TLS = &tls.Config{}
		if ownKeyPair != nil {
			c.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return ownKeyPair.getCertificate(), nil }
		}
		c.TLS.RootCAs, err = readCertPool("--results-ca", p.ResultsCA)
		if err != nil {
			return err
		}
	}
	p.addComponent(roleHL7, "results", outbound.NewSender(c))
	return nil
}

func (p *serverProcess) addMLLPListener(site hl7.Site, ownKeyPair *reloadingKeyPair) (err error) {
	c := inbound.ListenerConfig{
		Site: site, DB: p.db, Broker: p.broker, Cache: p.cache, Census: p.getCensus(), DeviceAuthorizer: p.getDeviceDirectory(),
		History: p.getReadingHistory().WithoutCorruptChunks(), AuditRecorder: p.getAuditRecorder(), RetentionClock: p.retentionClock, Log: p.Log, Metrics: p.metrics,
	}
	c.AllowedNetworks, err = parseAllowedNetworks(p.MLLPAllow)
	if err != nil {
		return err
	}
	if ownKeyPair != nil {
		c.TLS = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return ownKeyPair.getCertificate(), nil }}
	}
	if p.MLLPCA != "" {
		if ownKeyPair == nil {
			return errors.New("--mllp-client-ca needs --mllp-cert and --mllp-key")
		}
		c.TLS.ClientAuth = tls.RequireAndVerifyClientCert
		c.TLS.ClientCAs, err = readCertPool("--mllp-client-ca", p.MLLPCA)
		if err != nil {
			return err
		}
	}
	address, err := net.ResolveTCPAddr("tcp", p.MLLP)
	if err != nil {
		return fmt.Errorf("--mllp must be host:port: %w", err)
	}
	if !address.IP.IsLoopback() && p.MLLPCA == "" && len(c.AllowedNetworks) == 0 {
		return errors.New("anyone who can reach --mllp can move patients: beyond loopback, give --mllp-client-ca or --mllp-allow")
	}
	c.NetListener, err = p.bindPort("--mllp", address.String())
	if err != nil {
		return err
	}
	c.NewSubmitter = p.getIngestPipeline().NewSubmitter
	c.Replayer = bridge.RejectReplayer{Broker: p.broker, DeviceResolver: p.getDeviceDirectory()}
	p.addComponent(roleHL7, "hl7", inbound.NewListener(c))
	return nil
}

func parseAllowedNetworks(senders []string) (networks []netip.Prefix, err error) {
	for _, sender := range senders {
		network, err := netip.ParsePrefix(sender)
		if address, addressErr := netip.ParseAddr(sender); addressErr == nil {
			network, err = address.Unmap().Prefix(address.Unmap().BitLen())
		}
		if err != nil || network.Bits() == 0 {
			return nil, fmt.Errorf("--mllp-allow %q must be an address, or a network such as 10.1.2.0/24 that is not the whole internet", sender)
		}
		networks = append(networks, network)
	}
	return networks, nil
}

func readCertPool(flag, file string) (*x509.CertPool, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", flag)
	}
	return pool, nil
}
