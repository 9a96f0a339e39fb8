// Package envelope encodes and decodes the messages in the store and monitor queues.
// docs/formats.md specifies the format for other languages.
package envelope

import (
	"encoding/json"

	"github.com/wardwire/wardwire/internal/vitals"
)

// FormatVersion is the version of the envelope that this release writes.
const FormatVersion = 1

// An Envelope is one message in the store queue or the monitor queue. Processing the same envelope
// twice has no further effect.
type Envelope struct {
	Readings []vitals.Reading
	Rejects  []vitals.Reject
	Entries  []Entry

	// HeartbeatTickTime is the time at which a hub sent the envelope, or 0 if the envelope carries
	// no tick. Each hub sends a tick to the store and monitor queues once a second, so a tick's
	// arrival proves that the pipeline is delivering.
	HeartbeatTickTime vitals.Time
	// BridgeID identifies one run of the sending process, and PreviouslySentReadingCount is the
	// number of readings that the process sent before this envelope. The monitor uses both to
	// detect missing readings.
	BridgeID                   string
	PreviouslySentReadingCount int64
	// PreviouslySentReportCount is the corresponding number of entries of DeviceReportEntryKind.
	PreviouslySentReportCount int64
	// IsReplayed means that the readings were rejected on arrival and have been decoded again.
	// Replayed readings do not indicate that their devices are active.
	IsReplayed bool
}

// DeviceReportEntryKind is the kind of the entries that hold a device's alarms or battery level. They
// go to both the store queue and the monitor queue.
const DeviceReportEntryKind = "device_report"

// CountDeviceReports returns the number of e's entries of DeviceReportEntryKind.
func (e Envelope) CountDeviceReports() (count int64) {
	for _, entry := range e.Entries {
		if entry.Kind == DeviceReportEntryKind {
			count++
		}
	}
	return count
}

// Entry is a record other than a reading, such as an alert change, that is written to the store
// through the queue so that it survives a store outage.
type Entry struct {
	Kind string          `json:"kind"`
	Body json.RawMessage `json:"body"`
}

// NewEntry returns an Entry of the given kind whose Body is body encoded as JSON. Encoding body
// must not fail.
func NewEntry(kind string, body any) Entry {
	encoded, _ := json.Marshal(body) // cannot fail: numbers are finite, and every Time marshals
	return Entry{Kind: kind, Body: encoded}
}
