package audit

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/publisher"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/wakeup"
	"github.com/wardwire/wardwire/internal/vitals"
)

// QueueEntryKind is the kind of the queue entries that contain an Event.
const QueueEntryKind = "audit"

const (
	// eventWriteTimeout is the time limit for publishing events to the queue and, separately, for
	// the fallback write to the store.
	eventWriteTimeout = 5 * time.Second
	// maxBufferedEvents is how many events are buffered in memory while the queue and the store are
	// both down.
	maxBufferedEvents = 10_000
)

// A Publisher is the subset of queue.Broker that a Recorder needs.
type Publisher interface {
	publisher.Broker
	Ready() error
}

// A Recorder sends events to the Log through the queue, so that they survive a store outage. While
// the queue is down, it appends them to the Log directly.
type Recorder struct {
	queue             Publisher
	auditLog          *Log
	logger            *slog.Logger
	anonymousRefusals refusalCounter

	mu             sync.Mutex
	bufferedEvents []Event
	bufferSignal   wakeup.Signal // signalled when events are buffered
}

// NewRecorder returns a Recorder that publishes events to q, and appends them to log if q is down.
// Record works even if Run has not been called.
func NewRecorder(q Publisher, log *Log, logger *slog.Logger) *Recorder {
	return &Recorder{queue: q, auditLog: log, logger: logger, bufferSignal: wakeup.NewSignal()}
}

// Record assigns event e an id and a time, and returns once the event is stored durably. On error,
// the caller should not perform the audited action.
func (r *Recorder) Record(ctx context.Context, e Event) error {
	return r.send(ctx, assignIDTimeAndTruncate(e))
}

// RecordOrBuffer durably records e, for an action that has already happened. If the queue and the
// store are both down, it buffers e in memory until one recovers.
func (r *Recorder) RecordOrBuffer(ctx context.Context, e Event) {
	e = assignIDTimeAndTruncate(e)
	if r.send(ctx, e) != nil {
		r.bufferEvents(e)
	}
}

// RecordAsync buffers e, and returns without waiting for Run to send it. Use it for the result of
// an action already recorded with OutcomeBegun, so that a request waits for only one disk write.
func (r *Recorder) RecordAsync(e Event) { r.bufferEvents(assignIDTimeAndTruncate(e)) }

// RecordAnonymousRefusal records e, a refused unauthenticated request. The first
// maxRefusalEventsPerSource per minute from each address and user are recorded individually, and
// the rest in one summary. user is the account that was tried, or "".
func (r *Recorder) RecordAnonymousRefusal(ctx context.Context, e Event, user string) {
	if r.anonymousRefusals.incrementAndCheckWithinLimit(refusalSource{address: e.ClientAddress, user: user}) {
		r.RecordOrBuffer(ctx, e)
	}
}

func assignIDTimeAndTruncate(e Event) Event {
	e.ID = rand.Text()
	e.Time = vitals.Now()
	e.truncateFields()
	return e
}

// send publishes events to the queue or, if that fails, appends them to the log. It ignores
// cancellation of ctx, so that a client cannot avoid the audit by disconnecting.
func (r *Recorder) send(ctx context.Context, events ...Event) error {
	entries := make([]envelope.Entry, len(events))
	bodies := make([]json.RawMessage, len(events))
	for i, e := range events {
		var err error
		bodies[i], err = json.Marshal(e)
		if err != nil {
			return err
		}
		entries[i] = envelope.Entry{Kind: QueueEntryKind, Body: bodies[i]}
	}
	ctx = context.WithoutCancel(ctx)
	queueErr := r.queue.Ready()
	if queueErr == nil {
		ctx, cancel := context.WithTimeout(ctx, eventWriteTimeout)
		defer cancel()
		queueErr = publisher.SendEntriesToStore(ctx, r.queue, entries...)
		if queueErr == nil {
			return nil
		}
	}
	// Fall back to the store. If the failed publish did reach the queue, the log drops the second
	// copy by its event id.
	ctx, cancel := context.WithTimeout(ctx, eventWriteTimeout)
	defer cancel()
	if _, err := r.auditLog.appendEvents(ctx, bodies); err != nil {
		return fmt.Errorf("record in the audit log: %w", errors.Join(queueErr, err))
	}
	return nil
}

func (r *Recorder) bufferEvents(events ...Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range events {
		if len(r.bufferedEvents) < maxBufferedEvents {
			r.bufferedEvents = append(r.bufferedEvents, e)
		} else {
			r.logLostEvent(e)
		}
	}
	r.bufferSignal.Send()
}

// logLostEvent writes e to the process log, without the fields that could identify a patient.
func (r *Recorder) logLostEvent(e Event) {
	r.logger.Error("an event is missing from the audit log", "at", e.Time.String(), "action", e.Action, "actor", e.Actor, "outcome", e.Outcome)
}

// Run sends buffered events and refusal summaries until ctx ends.
func (r *Recorder) Run(ctx context.Context) error {
	for summaryTicks := time.Tick(refusalSummaryInterval); ; {
		select {
		case <-summaryTicks:
			r.bufferEvents(r.anonymousRefusals.flushSummaries()...)
		case <-r.bufferSignal:
			_ = retry.Do(ctx, r.logger, "record held events", func() error { return r.flush(ctx) }) // fails only when ctx ends
		case <-ctx.Done():
			r.bufferEvents(r.anonymousRefusals.flushSummaries()...)
			_ = r.flush(ctx) // unsent events are logged below
			for _, e := range r.peekBufferedEvents(maxBufferedEvents) {
				r.logLostEvent(e)
			}
			return nil
		}
	}
}

func (r *Recorder) flush(ctx context.Context) error {
	for {
		batch := r.peekBufferedEvents(maxEntriesPerCommit)
		if len(batch) == 0 {
			return nil
		}
		if err := r.send(ctx, batch...); err != nil {
			return err
		}
		r.mu.Lock()
		r.bufferedEvents = r.bufferedEvents[len(batch):]
		r.mu.Unlock()
	}
}

func (r *Recorder) peekBufferedEvents(maxCount int) []Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.bufferedEvents[:min(maxCount, len(r.bufferedEvents))]
}
