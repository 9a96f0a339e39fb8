package inbound

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/amendment"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/truncate"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/services/hl7/outbound"
)

// An inboundMessage is a received message that is being processed, with its log record.
type inboundMessage struct {
	hl7log.Message
	parsed               er7.Message
	senderPeer           mllpPeer
	matchedHostUTCOffset string // the host's UTC offset, if the message matches it
	parkReasonErr        error  // if set, parks the message until the analyst retries it

	alertOnlyRejects []vitals.Reject       // the values that are parked and not stored, for the monitor
	amendments       []amendment.Amendment // to be checked against the history
}

func (a *inboundMessage) setOutcome(state hl7log.State, reasons ...string) {
	a.State = state
	a.StateReason = truncate.ToBytes(labels.JoinNonEmpty("; ", reasons...), hl7.MaxStoredReasonBytes)
}

func (a *inboundMessage) newTimestampParser(s hl7.Site) er7.TimestampParser {
	return a.parsed.NewTimestampParser(s.TimeZone, a.ReceivedOrQueuedAt.ToTime())
}

// receiveFrame makes each message in frame durable, in order, and returns their combined
// acknowledgement, if any. A sender that gets no acknowledgement resends the whole frame.
// sizeLimitErr is non-nil if frame was truncated.
func (l *Listener) receiveFrame(ctx context.Context, from mllpPeer, frame []byte, sizeLimitErr error) ([]byte, error) {
	if sizeLimitErr != nil {
		return l.receiveMessage(ctx, from, frame, sizeLimitErr)
	}
	batch, tooMany := er7.SplitBatch(frame)
	var acks [][]byte
	for index, data := range batch.Messages {
		if index > 0 && ctx.Err() != nil {
			return nil, ctx.Err()
		}
		ack, err := l.receiveMessage(ctx, from, data, tooMany)
		if err != nil {
			return nil, err
		}
		if ack != nil {
			acks = append(acks, ack)
		}
	}
	return batch.JoinAcks(acks, time.Now().In(l.TimeZone)), nil
}

// receiveMessage makes the HL7 message in data durable, and returns its acknowledgement, if any.
// Only a message that is unreadable, or over a limit (sizeLimitErr), gets a negative
// acknowledgement, because most senders stop sending after one.
func (l *Listener) receiveMessage(ctx context.Context, from mllpPeer, data []byte, sizeLimitErr error) (ack []byte, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectionOperationTimeout)
	defer cancel()

	parsed, unreadable := er7.ParseWithEncoding(data, l.FallbackEncoding.Codec())
	header := parsed.Header()
	a := &inboundMessage{parsed: parsed, senderPeer: from, Message: hl7log.Message{
		DecodedText: truncate.ToBytes(parsed.String(), hl7.MaxStoredTextBytes), RawBytes: data, SenderCertCommonName: from.certificateCommonName,
		Summary: hl7log.Summary{
			ID: computeMessageID(parsed, data), ReceivedOrQueuedAt: vitals.Now(), Direction: hl7log.DirectionIn,
			FeedName:    cmp.Or(labels.Sanitize(labels.JoinNonEmpty("@", header.Field(3).String(), header.Field(4).String())), from.ipAddress),
			MessageType: labels.Sanitize(labels.JoinNonEmpty("^", header.Field(9).String(), header.Field(9).Component(2).String())),
			ControlID:   labels.Sanitize(header.Field(10).String()),
		},
	}}

	a.parkReasonErr = l.checkTimeZone(a)
	if isResultsMessage(parsed) && hl7.IsTestMessage(parsed) {
		a.parkReasonErr = errResultsMarkedAsTest
	}

	refusal := ""
	if problem := cmp.Or(sizeLimitErr, unreadable); problem != nil {
		refusal = problem.Error()
		a.ID = computeMessageID(nil, data)
		a.DecodedText = truncate.ToBytes(string(data), hl7.MaxStoredTextBytes)
		a.RawBytes = nil
		a.setOutcome(hl7log.StateParked, refusal)
	}
	err = retry.Do(ctx, l.Log, "take in an HL7 message", func() error {
		switch {
		case refusal != "":
		case strings.HasPrefix(a.MessageType, "ADT"):
			return l.processADT(ctx, a)
		case header.Field(9).String() == "ACK" && outbound.IsApplicationAck(parsed):
			a.setOutcome(hl7log.StateDone)
			_, err := outbound.RecordApplicationAck(ctx, l.DB, parsed)
			return err
		default:
			if err := l.processResults(ctx, a, a.submitResults); err != nil {
				return err
			}
			if a.State != hl7log.StateParked {
				return l.queueAmendmentCheck(ctx, a)
			}
			if err := l.publishAlertOnlyRejects(ctx, a); err != nil {
				return err
			}
		}
		// Save the parked message through the queue instead of the store, so that results are still
		// accepted while the store is down.
		return hl7log.PublishToStoreQueue(ctx, l.Broker, a.Message)
	})
	if err != nil {
		return nil, fmt.Errorf("a message could not be made durable, so it was not acknowledged: %w", err)
	}
	l.receivedMessageCounter.WithLabelValues(string(a.State)).Inc()
	l.feedStats.countMessage(a)
	return parsed.BuildAck(refusal, time.Now().In(l.TimeZone)), nil
}

// computeMessageID returns an id that is the same for a message and its duplicates. It hashes the
// content too, because senders reuse control ids. A resend may have a new MSH-7, so that field is
// omitted if EVN-2 gives the event's own time.
func computeMessageID(m er7.Message, data []byte) string {
	if len(m) > 0 {
		h := m.Header()
		sent := h.Field(7).Raw()
		if m.FindSegment("EVN").Field(2).String() != "" {
			sent = ""
		}
		data = fmt.Appendf(nil, "%q%s", []string{h.Field(3).Raw(), h.Field(4).Raw(), sent, h.Field(9).Raw(), h.Field(10).Raw()}, m[1:])
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

func (l *Listener) reprocessMessage(ctx context.Context, id string) error {
	// Refresh the cache before the retry, because the user who requested it has probably just added
	// the missing device or bed.
	if err := l.Cache.Sync(ctx); err != nil {
		return err
	}
	m, err := hl7log.MessageCollection.Get(ctx, l.DB, id)
	if err != nil || m.State != hl7log.StateParked {
		return err
	}
	a := &inboundMessage{Message: m, senderPeer: mllpPeer{certificateCommonName: m.SenderCertCommonName}}
	a.parsed, err = er7.ParseWithEncoding(m.RawBytes, l.FallbackEncoding.Codec())
	if err != nil {
		return err
	}
	a.DecodedText = truncate.ToBytes(a.parsed.String(), hl7.MaxStoredTextBytes) // --encoding may have changed
	if strings.HasPrefix(a.MessageType, "ADT") {
		return l.processADT(ctx, a)
	}
	if err := l.processResults(ctx, a, l.publishRetriedResults); err != nil {
		return err
	}
	if err := parkIfAmendmentUnmatched(ctx, l.History, &a.Message, a.amendments); err != nil {
		return err
	}
	return store.RunTransaction(ctx, l.DB, func(tx *store.Tx) error { return hl7log.SaveMessage(ctx, tx, a.Message) })
}
