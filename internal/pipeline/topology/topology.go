// Package topology names the durable queues and the event topics that connect the roles. The names
// are public: operators set policies on them, and a queue outlives the release that declared it.
package topology

import "github.com/wardwire/wardwire/internal/platform/queue"

var (
	// StoreQueue is the queue that the writers consume. A device's acknowledgement waits only for the
	// publish to this queue.
	StoreQueue = queue.Spec{Name: "store"}
	// WaveformQueue is the queue of waveform blocks, which the writers consume. The acknowledgement of a
	// waveform message waits only for the publish to this queue.
	WaveformQueue = queue.Spec{Name: "waveforms", IsBulk: true}
	// MonitorQueue is the queue that the active monitor consumes. The monitor process that the
	// broker makes the queue's single active consumer becomes the active monitor.
	MonitorQueue = queue.Spec{Name: "monitor", IsLossy: true, SingleActiveConsumer: true}
	// ReplayedReadingsQueue holds replayed readings until the monitor has evaluated them. The lossy
	// MonitorQueue is not enough: replayed readings keep their original times, so the monitor could
	// not find dropped ones in the history.
	ReplayedReadingsQueue = queue.Spec{Name: "monitor-replays", SingleActiveConsumer: true}
	// MonitorJournalQueue holds checkpoints of the active monitor's state, which the next monitor can read even
	// while the store is down.
	MonitorJournalQueue = queue.Spec{Name: "monitor-journal", SingleActiveConsumer: true}
	// ParkedQueue holds the messages that a writer could not decode or store, for an operator to handle.
	ParkedQueue = queue.Spec{Name: "parked"}
	// SearchIndexQueue holds the ids of changed patients. The process that the broker makes the
	// queue's single active consumer becomes the search indexer.
	SearchIndexQueue = queue.Spec{Name: "search", SingleActiveConsumer: true}
)

const (
	// StoredTickTopic is the topic on which a writer broadcasts each hub heartbeat time (tick), as
	// text, once the writer has stored every message that it received before that tick.
	StoredTickTopic = "stored"
	// FlushMarkerReplyTopic is the topic on which a writer replies to each flush marker.
	FlushMarkerReplyTopic = "marks"
	// HubDiscoveryTopic is the topic on which each hub broadcasts its RPC name.
	HubDiscoveryTopic = "hubs"
)

// FormatWardTopic returns the topic on which the monitor broadcasts the events of wardID.
func FormatWardTopic(wardID string) string { return "ward." + wardID }
