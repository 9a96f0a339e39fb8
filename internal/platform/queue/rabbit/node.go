package rabbit

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wardwire/wardwire/internal/platform/apperr"
)

const (
	// heartbeatInterval makes the server drop a silent client, and so activate a standby consumer,
	// after four to six seconds. The server sends data at least every two seconds.
	heartbeatInterval = 2 * time.Second

	// peerSilenceTimeout is how long a peer may send nothing before it is considered dead.
	peerSilenceTimeout = 5 * time.Second

	dialTimeout = 2 * time.Second
)

// clusterNode is one server of the RabbitMQ cluster.
type clusterNode struct {
	url      string // holds credentials: never log it
	hostPort string
}

func parseNodeURLs(urls []string) ([]clusterNode, error) {
	if len(urls) == 0 {
		return nil, apperr.Invalid.New("rabbitmq_url_required", "give the URL of at least one RabbitMQ node")
	}
	var nodes []clusterNode
	var vhost string
	for i, raw := range urls {
		// The errors of amqp.ParseURI and url.Parse quote the URL, which may hold a password, so
		// they are not returned. An @ after the host means that part of a password was parsed as
		// another URL component.
		uri, uriErr := amqp.ParseURI(raw)
		u, err := url.Parse(raw)
		var problem string
		switch {
		case uriErr != nil || err != nil || u.Hostname() == "" || uri.Port < 1 || uri.Port > 65535 ||
			strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") || strings.Count(raw, "://") > 1:
			problem = "is malformed; write amqp://user:password@host:5672/vhost, or amqps:// for TLS, " +
				"with any of :/?#@% or a space in the password percent-encoded"
		case u.Query().Has("heartbeat"):
			problem = "sets heartbeat, on which the time to fail over depends; remove it"
		case uri.Scheme == "amqp" && uri.CACertFile+uri.CertFile != "":
			problem = "names a certificate but would not use TLS; begin it with amqps://"
		case i > 0 && uri.Vhost != vhost:
			problem = "names a different virtual host from the first; give every node the same one"
		}
		if problem != "" {
			return nil, apperr.Invalid.New("invalid_rabbitmq_url", "RabbitMQ URL {position} {reason}", i+1, problem)
		}
		vhost = uri.Vhost
		nodes = append(nodes, clusterNode{url: raw, hostPort: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))})
	}
	return nodes, nil
}

// dialConnection connects to n. It leaves the library's automatic recovery disabled: after a
// recovery, the tag of an old delivery would acknowledge a different message.
func (n clusterNode) dialConnection(ctx context.Context, connectionName string) (*amqp.Connection, net.Conn, error) {
	tcp, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", n.hostPort)
	if err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { tcp.Close() })()
	properties := amqp.NewConnectionProperties()
	properties.SetClientConnectionName(amqpNamePrefix + connectionName)
	conn, err := amqp.DialConfig(n.url, amqp.Config{
		Heartbeat:  heartbeatInterval,
		Properties: properties,
		Dial:       func(string, string) (net.Conn, error) { return idleTimeoutConn{tcp}, nil },
	})
	if err == nil {
		err = checkServerVersion(conn.Properties)
	}
	if err != nil {
		tcp.Close()
		return nil, nil, fmt.Errorf("%s: %w", n.hostPort, redactUserName(err))
	}
	return conn, tcp, nil
}

// checkServerVersion rejects a server older than RabbitMQ 4, where a delivery limit of -1 does not mean
// unlimited.
func checkServerVersion(serverProperties amqp.Table) error {
	version, _ := serverProperties["version"].(string)
	major, _, _ := strings.Cut(version, ".")
	if n, err := strconv.Atoi(major); err == nil && n < 4 {
		return fmt.Errorf("the server is version %s; upgrade it to RabbitMQ 4", version)
	}
	return nil
}

// idleTimeoutConn closes itself when its peer sends nothing for peerSilenceTimeout, which also
// unblocks a stuck write. The library's own heartbeat check cannot do that, since it needs locks
// that the writer holds. A server with an alarm still sends heartbeats, so it does not time out.
type idleTimeoutConn struct{ net.Conn }

func (c idleTimeoutConn) Read(p []byte) (int, error) {
	_ = c.Conn.SetReadDeadline(time.Now().Add(peerSilenceTimeout)) // if this fails, the read fails too
	n, err := c.Conn.Read(p)
	if err != nil {
		c.Close()
	}
	return n, err
}

// SetReadDeadline and SetDeadline ignore the AMQP library's deadlines, because Read sets its own
// deadline before each read.
func (idleTimeoutConn) SetReadDeadline(time.Time) error { return nil }
func (idleTimeoutConn) SetDeadline(time.Time) error     { return nil }

var quotedUserPattern = regexp.MustCompile(`user '.*'`)

// redactUserName removes from err the user name that the server quotes in its access errors.
func redactUserName(err error) error {
	if e, ok := errors.AsType[*amqp.Error](err); ok && quotedUserPattern.MatchString(e.Reason) {
		return errors.New(quotedUserPattern.ReplaceAllString(e.Reason, "this user; check its permissions"))
	}
	return err
}
