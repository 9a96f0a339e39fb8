package topology

import "github.com/wardwire/wardwire/internal/platform/queue"

// SiteOwnerQueue holds the id of the site that owns a RabbitMQ virtual host, so that the owner is
// known while all of its processes are stopped. Processes read the message without removing it.
var SiteOwnerQueue = queue.Spec{Name: "site-owner"}
