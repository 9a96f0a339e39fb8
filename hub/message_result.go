package hub

import (
	"strings"
	"unicode"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/platform/truncate"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxReasonTextBytes limits the length of each reject or doubt reason in a messageResult, so that
// the whole result fits in a small device's receive buffer.
const maxReasonTextBytes = 400

// messageResult reports to a device how its message was processed. It is the JSON on the errors
// topic and in HTTPS responses.
type messageResult struct {
	ReceivedAt           vitals.Time `json:"received,omitzero"`
	Topic                string      `json:"topic,omitempty"`
	ReadingCount         int         `json:"readings"`
	SampleCount          int         `json:"samples,omitempty"`
	RejectedReadingCount int         `json:"refused,omitempty"` // includes entries omitted from RejectReasons
	FirstReason          string      `json:"reason,omitempty"`  // the first reject reason, or else the first doubt reason
	RejectReasons        []string    `json:"refusals,omitempty"`
	DoubtReasons         []string    `json:"doubts,omitempty"`
}

func newMessageResult(m ingest.Message, r ingest.Receipt) messageResult {
	o := messageResult{
		ReceivedAt: m.ReceivedAt, Topic: m.Topic, ReadingCount: r.AcceptedReadingCount, SampleCount: r.AcceptedSampleCount, RejectedReadingCount: r.RejectedEntryCount,
		RejectReasons: sanitizeReasons(r.RejectReasons), DoubtReasons: sanitizeReasons(r.DoubtReasons),
	}
	if len(o.RejectReasons) > 0 {
		o.FirstReason = o.RejectReasons[0]
	} else if len(o.DoubtReasons) > 0 {
		o.FirstReason = o.DoubtReasons[0]
	}
	return o
}

func isFullyRejected(r ingest.Receipt) bool {
	return r.AcceptedReadingCount == 0 && len(r.RejectReasons) > 0
}

func sanitizeReasons(reasons []string) (sanitized []string) {
	for _, reason := range reasons {
		sanitized = append(sanitized, sanitizeReason(reason))
	}
	return sanitized
}

// sanitizeReason truncates reason, which may contain text that a device sent, to
// maxReasonTextBytes. It also replaces non-graphic characters, because MQTT clients may disconnect
// on control characters [MQTT-1.5.4-2].
func sanitizeReason(reason string) string {
	if len(reason) > maxReasonTextBytes {
		reason = truncate.ToBytes(reason, maxReasonTextBytes) + "…"
	}
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return unicode.ReplacementChar
		}
		return r
	}, reason)
}
