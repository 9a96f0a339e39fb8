package rabbit

import (
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/wardwire/wardwire/internal/platform/queue"
)

// amqpNamePrefix begins the name of every exchange, queue, routing key and connection.
const amqpNamePrefix = "wardwire."

// directExchange carries events and RPC calls. It is built into the server and so cannot be
// deleted; a deletion would silently unbind every listener.
const directExchange = "amq.direct"

// route is the exchange and routing key to which a message is published.
type route struct{ exchange, routingKey string }

// newQueueRoute returns the route to queueName through the default exchange.
func newQueueRoute(queueName string) route { return route{routingKey: queueName} }

func newEventRoute(topic string) route {
	return route{directExchange, amqpNamePrefix + "events." + topic}
}

func newExternalCopyRoute(q queue.Spec) route {
	return route{exchange: amqpNamePrefix + "copies." + q.Name}
}

func newRPCRoute(methodName string) route {
	return route{directExchange, amqpNamePrefix + "calls." + methodName}
}

// validate returns an error unless the routing key is one line of UTF-8 that is short enough for a
// listener's suffix to fit within AMQP's 255-byte limit. A longer key would close the shared
// connection, and the server would alter a key that contains a line break.
func (r route) validate() error {
	if len(r.routingKey) > 220 || !utf8.ValidString(r.routingKey) || strings.ContainsFunc(r.routingKey, unicode.IsControl) {
		return errors.New("a topic or a call's name must be one line of text, of at most 200 bytes")
	}
	return nil
}
