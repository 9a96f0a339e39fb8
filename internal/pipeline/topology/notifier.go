package topology

import "github.com/wardwire/wardwire/internal/platform/queue"

// NotifierQueue holds the monitor's alert revisions, and the active notifier's saved escalation
// chains. The process that the broker makes its single active consumer is the active notifier.
var NotifierQueue = queue.Spec{Name: "notifier", SingleActiveConsumer: true}

// NotifierStatusTopic is the topic on which the active notifier broadcasts its status every second.
const NotifierStatusTopic = "notifier"

// FormatCoverageTopic returns the topic on which the notifier broadcasts the coverage of wardID.
func FormatCoverageTopic(wardID string) string { return "coverage." + wardID }
