package bench

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/fakehub"
	"github.com/wardwire/wardwire/test/testenv/must"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

// comparisonSystem is a system to compare Wardwire with: an MQTT broker with the same kind of mutual TLS,
// and optionally a writer into MongoDB.
type comparisonSystem struct {
	t                    testing.TB
	displayName          string
	deviceCount          int
	brokerAddr           string
	brokerCredentials    *url.Userinfo
	ca                   *fakehub.CA
	certificateDirectory string // holds ca.crt, server.crt and server.key
	tlsConfigsByClientID map[string]*tls.Config
	readingsCollection   *mongo.Collection // nil if the system does not store readings

	// launchSpecs lists the system's processes in start order. Each process is started once the
	// previous one is listening.
	launchSpecs []processLaunchSpec
	processes   []*exec.Cmd
}

type processLaunchSpec struct {
	helperProgramName string // a key of helperProgramsByName, or "" if args names an installed program
	args              []string
	listenAddr        string
}

func newComparisonSystem(t testing.TB, displayName string, deviceCount int) *comparisonSystem {
	p := &comparisonSystem{
		t: t, displayName: displayName, deviceCount: deviceCount, brokerAddr: testenv.AllocateAddr(t),
		ca: fakehub.NewCA(), certificateDirectory: t.TempDir(), tlsConfigsByClientID: map[string]*tls.Config{},
	}
	cert, key, root := p.ca.IssueCertificatePEM("broker")
	for name, text := range map[string][]byte{"server.crt": cert, "server.key": key, "ca.crt": root} {
		must.NoError(t, os.WriteFile(p.resolveCertificateDirPath(name), text, 0o600))
	}
	t.Cleanup(p.stop)
	return p
}

func (p *comparisonSystem) resolveCertificateDirPath(fileName string) string {
	return filepath.Join(p.certificateDirectory, fileName)
}

// newRabbitMQSystem returns the comparison system labelled A in the report: RabbitMQ's MQTT plugin,
// a quorum queue and a batching MongoDB writer. The second result is the RabbitMQ node, which
// Wardwire can share.
func newRabbitMQSystem(t testing.TB, deviceCount int, mongoURL string) (*comparisonSystem, *servers.RabbitNode) {
	p := newComparisonSystem(t, "A: RabbitMQ's MQTT plugin", deviceCount)
	node := testenv.StartPrivateRabbit(t, servers.RabbitConfig{Plugins: []string{"rabbitmq_mqtt"}, ExtraConfigLines: []string{
		"mqtt.listeners.tcp = none",
		"mqtt.listeners.ssl.1 = " + p.brokerAddr,
		"mqtt.tcp_listen_options.backlog = 4096",
		"mqtt.tcp_listen_options.nodelay = true",
		"ssl_handshake_timeout = 60000",
		"ssl_options.cacertfile = " + p.resolveCertificateDirPath("ca.crt"),
		"ssl_options.certfile = " + p.resolveCertificateDirPath("server.crt"),
		"ssl_options.keyfile = " + p.resolveCertificateDirPath("server.key"),
		"ssl_options.verify = verify_peer",
		"ssl_options.fail_if_no_peer_cert = true",
		"management_agent.disable_metrics_collector = true",
		"log.connection.level = warning",
	}}).Nodes[0]
	address, err := url.Parse(node.URL)
	must.NoError(t, err)
	p.brokerCredentials = address.User
	p.addMongoWriterCommand("amqp-writer", node.URL, mongoURL)
	return p, node
}

// newMosquittoSystem returns the comparison system labelled B in the report: Mosquitto, which
// acknowledges from memory, and a batching MongoDB writer unless mongoURL is empty.
func newMosquittoSystem(t testing.TB, deviceCount int, mongoURL string) *comparisonSystem {
	p, plainAddr := newComparisonSystem(t, "B: Mosquitto", deviceCount), testenv.AllocateAddr(t)
	listener := func(addr string) string {
		host, port, _ := net.SplitHostPort(addr)
		return "listener " + port + " " + host
	}
	config := []string{
		"user root", // otherwise root switches to a user that cannot read the key; no effect for other users
		"allow_anonymous true", "set_tcp_nodelay true", "log_type error",
		"max_inflight_messages 10000", "max_queued_messages 0", // by default Mosquitto drops messages that the writer has not consumed
		listener(plainAddr),
		listener(p.brokerAddr), "require_certificate true", "use_identity_as_username true",
		"cafile " + p.resolveCertificateDirPath("ca.crt"), "certfile " + p.resolveCertificateDirPath("server.crt"), "keyfile " + p.resolveCertificateDirPath("server.key"),
	}
	must.NoError(t, os.WriteFile(p.resolveCertificateDirPath("mosquitto.conf"), []byte(strings.Join(config, "\n")+"\n"), 0o600))
	p.launchSpecs = []processLaunchSpec{{args: []string{testenv.FindProgram(t, "mosquitto"), "-c", p.resolveCertificateDirPath("mosquitto.conf")}, listenAddr: plainAddr}}
	if mongoURL != "" {
		p.addMongoWriterCommand("mqtt-writer", plainAddr, mongoURL)
	}
	return p
}

// newDiscardingBrokerSystem returns the comparison system labelled C in the report: a mochi MQTT
// broker that acknowledges and discards each message.
func newDiscardingBrokerSystem(t testing.TB, deviceCount int) *comparisonSystem {
	p := newComparisonSystem(t, "C: mochi, discarding", deviceCount)
	p.launchSpecs = []processLaunchSpec{{helperProgramName: "mochi", args: []string{p.brokerAddr, p.certificateDirectory}, listenAddr: p.brokerAddr}}
	return p
}

func (p *comparisonSystem) addMongoWriterCommand(helperProgramName, brokerAddress, mongoURL string) {
	var err error
	p.readingsCollection, err = openReadingsCollection(mongoURL)
	must.NoError(p.t, err)
	statusAddr := testenv.AllocateAddr(p.t)
	p.launchSpecs = append(p.launchSpecs, processLaunchSpec{helperProgramName: helperProgramName, args: []string{statusAddr, brokerAddress, mongoURL}, listenAddr: statusAddr})
}

func (p *comparisonSystem) getName() string { return p.displayName }

func (p *comparisonSystem) start() {
	for _, c := range p.launchSpecs {
		command := exec.Command(c.args[0], c.args[1:]...)
		if c.helperProgramName != "" {
			command = exec.Command(os.Args[0], c.args...)
			command.Args[0] = c.helperProgramName
			command.Env = append(os.Environ(), helperProgramEnvVar+"="+c.helperProgramName)
		}
		command.Stderr = os.Stderr
		must.NoError(p.t, command.Start())
		p.processes = append(p.processes, command)
		testenv.WaitUntil(p.t, p.displayName+" to listen", func() bool {
			probe, err := net.Dial("tcp", c.listenAddr)
			return err == nil && probe.Close() == nil
		})
	}
}

func (p *comparisonSystem) stop() {
	for _, command := range slices.Backward(p.processes) {
		_ = command.Process.Kill()
		_ = command.Wait() // the process was killed, so Wait returns an error
	}
	p.processes = nil
}

func (p *comparisonSystem) listMQTTLogins(throughGateways bool) []mqttLogin {
	roots := x509.NewCertPool()
	roots.AddCert(p.ca.Cert)
	return buildMQTTLogins(p.deviceCount, throughGateways, func(id string) mqttLogin {
		if p.tlsConfigsByClientID[id] == nil {
			cert, key, _ := p.ca.IssueCertificatePEM(id)
			pair, err := tls.X509KeyPair(cert, key)
			must.NoError(p.t, err)
			p.tlsConfigsByClientID[id] = &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots}
		}
		password, _ := p.brokerCredentials.Password()
		return mqttLogin{brokerAddr: p.brokerAddr, clientID: id, tlsConfig: p.tlsConfigsByClientID[id], user: p.brokerCredentials.Username(), password: password}
	})
}

func (p *comparisonSystem) countStoredReadings() (n int) {
	if p.readingsCollection == nil {
		return math.MaxInt
	}
	response, err := http.Get("http://" + p.launchSpecs[len(p.launchSpecs)-1].listenAddr)
	must.NoError(p.t, err)
	defer response.Body.Close()
	_, err = fmt.Fscan(response.Body, &n)
	must.NoError(p.t, err)
	return n
}

// verifyStoredReadingCount fails the benchmark unless the MongoDB collection has readingCount
// documents. It then drops the collection, so that later runs are not slowed by its size.
func (p *comparisonSystem) verifyStoredReadingCount(readingCount int) {
	if p.readingsCollection == nil {
		return
	}
	storedCount, err := p.readingsCollection.CountDocuments(p.t.Context(), bson.D{})
	if must.NoError(p.t, err); int(storedCount) != readingCount {
		p.t.Fatalf("%s acknowledged %d readings, and stored %d", p.displayName, readingCount, storedCount)
	}
	must.NoError(p.t, p.readingsCollection.Drop(p.t.Context()))
}
