package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// RabbitConfig configures StartRabbit. The zero value is one node without TLS.
type RabbitConfig struct {
	NodeCount        int
	RequireTLS       bool
	ExtraConfigLines []string // additional lines for rabbitmq.conf
	Plugins          []string // enabled in addition to the management plugin
}

// A Rabbit is a RabbitMQ node or cluster, whose one user has a random password.
type Rabbit struct {
	processGroup
	Nodes []*RabbitNode
}

// A RabbitNode is one server process of a RabbitMQ cluster, which a test can stop and restart
// individually.
type RabbitNode struct {
	*Process
	URL      string // URL of the default virtual host, with credentials and options
	AdminURL string // URL of the management API
}

// StartRabbit starts a RabbitMQ and waits until every node has joined it.
func StartRabbit(ctx context.Context, config RabbitConfig) (*Rabbit, error) {
	r := &Rabbit{}
	return r, r.createTempDirectoryAndSetUp("rabbitmq", func() error { return r.configureAndStart(ctx, config) })
}

func (r *Rabbit) configureAndStart(ctx context.Context, config RabbitConfig) error {
	server, err := FindProgram("rabbitmq-server")
	if err != nil {
		return err
	}
	// The nodes discover each other through epmd, the port mapper. Start it here, since an epmd
	// that Erlang starts would outlive them.
	mapper, err := FindProgram("epmd")
	if err != nil {
		return err
	}
	mapperPort := AllocatePort()
	env := []string{
		"HOME=" + r.tempDirectory,
		"PATH=" + filepath.Dir(mapper) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT=" + strconv.Itoa(mapperPort),
		"RABBITMQ_CONF_ENV_FILE=" + r.resolvePath("none"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + r.resolvePath("plugins"),
		"RABBITMQ_MNESIA_BASE=" + r.resolvePath("data"),
		"RABBITMQ_LOG_BASE=" + r.tempDirectory,
		"RABBITMQ_LOGS=-",
		"RABBITMQ_CTL_ERL_ARGS=-kernel inet_dist_use_interface {127,0,0,1}",
		// RABBITMQ_ALLOW_INPUT makes the start script exec the server, so that signals reach the
		// server. channel_tick_interval makes the server detect acknowledgement timeouts within a
		// second.
		"RABBITMQ_ALLOW_INPUT=true",
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-noinput -rabbit channel_tick_interval 1000",
	}
	err = r.addProcess("epmd", &Process{args: []string{mapper}, env: env, checkReady: func(context.Context) error {
		conn, err := net.Dial("tcp", formatLoopbackAddr(mapperPort))
		if err != nil {
			return err
		}
		return conn.Close()
	}}).Start(ctx)
	if err != nil {
		return err
	}

	password := rand.Text()
	settings := []string{
		"default_user = wardwire-test",
		"default_pass = " + password,
		"distribution.listener.interface = 127.0.0.1",
		"management.tcp.ip = 127.0.0.1",
		"cluster_formation.peer_discovery_backend = classic_config",
	}
	count := max(config.NodeCount, 1)
	for i := range count {
		settings = append(settings, fmt.Sprintf("cluster_formation.classic_config.nodes.%d = node%d@localhost", i+1, i))
	}
	files := map[string]string{
		".erlang.cookie": rand.Text(),
		"plugins":        "[" + strings.Join(append([]string{"rabbitmq_management"}, config.Plugins...), ",") + "].",
	}
	for i := range count {
		name := "node" + strconv.Itoa(i)
		nodeSettings := r.addNode(name, server, env, url.UserPassword("wardwire-test", password), config.RequireTLS)
		files[name+".conf"] = strings.Join(slices.Concat(settings, nodeSettings, config.ExtraConfigLines), "\n") + "\n"
	}
	if err := r.writeFiles(files); err != nil {
		return err
	}
	if err := r.writeCertificate(); err != nil {
		return err
	}
	if err := r.StartAll(ctx); err != nil || count == 1 {
		return err
	}
	return r.Nodes[0].RunRabbitmqctl(ctx, "await_online_nodes", strconv.Itoa(count))
}

// addNode adds a node that is not yet started, and returns its node-specific rabbitmq.conf lines.
func (r *Rabbit) addNode(name, serverProgram string, env []string, user *url.Userinfo, requireTLS bool) []string {
	adminPort := AllocatePort()
	admin := url.URL{Scheme: "http", User: user, Host: formatLoopbackAddr(adminPort)}
	address := url.URL{Scheme: "amqp", User: user, Host: formatLoopbackAddr(AllocatePort()), Path: "/"}
	settings := []string{"listeners.tcp.1 = " + address.Host}
	if requireTLS {
		address.Scheme = "amqps"
		address.RawQuery = url.Values{"cacertfile": {r.resolvePath(serverCertFileName)}}.Encode()
		settings = []string{
			"listeners.tcp = none",
			"listeners.ssl.1 = " + address.Host,
			"ssl_options.certfile = " + r.resolvePath(serverCertFileName),
			"ssl_options.keyfile = " + r.resolvePath(serverCertAndKeyFileName),
			"ssl_options.verify = verify_none",
		}
	}
	n := &RabbitNode{URL: address.String(), AdminURL: admin.String()}
	n.Process = r.addProcess(name, &Process{args: []string{serverProgram}, checkReady: n.checkAMQPAndAdminAPIRespond, env: slices.Concat(env, []string{
		"RABBITMQ_NODENAME=" + name + "@localhost",
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(AllocatePort()),
		"RABBITMQ_CONFIG_FILE=" + r.resolvePath(name+".conf"),
	})})
	r.Nodes = append(r.Nodes, n)
	return append(settings, "management.tcp.port = "+strconv.Itoa(adminPort))
}

// URLs returns the AMQP URL of each node, with credentials, in the order of r.Nodes.
func (r *Rabbit) URLs() []string {
	var urls []string
	for _, n := range r.Nodes {
		urls = append(urls, n.URL)
	}
	return urls
}

func (n *RabbitNode) checkAMQPAndAdminAPIRespond(ctx context.Context) error {
	conn, err := amqp.Dial(n.URL)
	if err != nil {
		return err
	}
	conn.Close()
	_, err = CallJSONAPI(ctx, http.MethodGet, n.AdminURL+"/api/whoami", "")
	return err
}

// SetMemoryAlarm raises or clears an alarm, which blocks publishers on every node.
func (n *RabbitNode) SetMemoryAlarm(ctx context.Context, isRaised bool) error {
	if isRaised {
		return n.RunRabbitmqctl(ctx, "set_vm_memory_high_watermark", "absolute", "1")
	}
	return n.RunRabbitmqctl(ctx, "set_vm_memory_high_watermark", "0.6")
}

// RunRabbitmqctl runs rabbitmqctl on the node.
func (n *RabbitNode) RunRabbitmqctl(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, filepath.Join(filepath.Dir(n.args[0]), "rabbitmqctl"), args...)
	cmd.Env = append(os.Environ(), n.env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("rabbitmqctl %s: %w\n%s", args[0], err, out)
	}
	return nil
}
