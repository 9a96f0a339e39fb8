package monitorapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/wardwire/wardwire/internal/platform/apijson"
)

// An Event is one server-sent event. Data is one line of JSON, shared between
// viewers, and must not be changed.
type Event struct {
	Name string
	Data []byte

	cache *snapshotEventCache // nil unless the event is a snapshot that viewers share
}

// A snapshotEventCache holds the patient ids and the redacted copy of a snapshot event. A snapshot
// can be megabytes, so each result is computed once and shared by all viewers.
type snapshotEventCache struct {
	patientIDs    onceResult[[]string]
	redactedEvent onceResult[Event]
}

type onceResult[T any] struct {
	once  sync.Once
	value T
	err   error
}

// getOrCompute runs compute on the first call only, and returns that result on every call.
func (r *onceResult[T]) getOrCompute(compute func() (T, error)) (T, error) {
	r.once.Do(func() { r.value, r.err = compute() })
	return r.value, r.err
}

func newSharedEvent(name string, data []byte) Event {
	e := Event{Name: name, Data: data}
	if name == SnapshotEventName {
		e.cache = &snapshotEventCache{}
	}
	return e
}

// ListPatientIDs returns the ids of the patients in a snapshot or bed event, and nil for any other
// event. Viewers share the returned slice, so the caller must not modify it.
func (e Event) ListPatientIDs() (ids []string, err error) {
	if e.cache != nil {
		return e.cache.patientIDs.getOrCompute(Event{Name: e.Name, Data: e.Data}.ListPatientIDs)
	}
	if e.Name != SnapshotEventName && e.Name != BedEventName {
		return nil, nil
	}
	type tile struct{ Patient struct{ ID string } }
	var shown struct {
		tile
		Beds []tile
	}
	err = json.Unmarshal(e.Data, &shown)
	for _, t := range append(shown.Beds, shown.tile) {
		if t.Patient.ID != "" {
			ids = append(ids, t.Patient.ID)
		}
	}
	return ids, err
}

// NewEvent returns an Event called eventName, whose Data is the JSON encoding of data.
func NewEvent(eventName string, data any) (Event, error) {
	encoded, err := apijson.Marshal(data)
	if err != nil {
		return Event{}, fmt.Errorf("encode a %s event: %w", eventName, err)
	}
	return Event{Name: eventName, Data: encoded}, nil
}

// RedactPatientIdentities returns a copy of e with mask applied to each PatientIdentity. It also
// removes a reading's extra fields, which may contain a patient's name. The result for a snapshot
// is cached and shared by viewers, so every caller must pass the same mask.
func (e Event) RedactPatientIdentities(mask func(*PatientIdentity)) (Event, error) {
	if e.cache != nil {
		return e.cache.redactedEvent.getOrCompute(func() (Event, error) { return Event{Name: e.Name, Data: e.Data}.RedactPatientIdentities(mask) })
	}
	maskTile := func(t *Tile) {
		if t.Patient != nil {
			mask(t.Patient)
		}
	}
	switch e.Name {
	case SnapshotEventName:
		return transformEventData(e, func(s *BoardSnapshot) {
			for i := range s.Beds {
				maskTile(&s.Beds[i])
			}
		})
	case BedEventName:
		return transformEventData(e, maskTile)
	case ReadingEventName:
		return transformEventData(e, func(r *ReadingUpdate) { r.ExtraFieldsJSON = json.RawMessage("{}") })
	default:
		return e, nil
	}
}

func transformEventData[T any](e Event, change func(*T)) (Event, error) {
	var data T
	if err := json.Unmarshal(e.Data, &data); err != nil {
		return Event{}, fmt.Errorf("decode a %s event: %w", e.Name, err)
	}
	change(&data)
	return NewEvent(e.Name, data)
}

// A StreamPosition identifies one batch in a ward's stream. A monitor generates a new StreamID each
// time it starts to broadcast a ward, and numbers the batches from 1.
type StreamPosition struct {
	StreamID       string `json:"stream"`
	SequenceNumber uint64 `json:"seq"`
}

// An EventBatch is the events of one broadcast. An empty batch still lets a viewer detect a gap in
// the sequence numbers.
type EventBatch struct {
	StreamPosition
	Events []Event
}

// Encode serializes b as one line with the stream position, followed by one line per event with its
// name and data. The format lets the API forward events without parsing their JSON.
func (b EventBatch) Encode() []byte {
	body := fmt.Appendf(nil, "%s %d\n", b.StreamID, b.SequenceNumber)
	eventBytes := 0
	for _, e := range b.Events {
		eventBytes += len(e.Name) + len(e.Data) + len(" \n")
	}
	body = slices.Grow(body, eventBytes)
	for _, e := range b.Events {
		body = append(append(body, e.Name...), ' ')
		body = append(append(body, e.Data...), '\n')
	}
	return body
}

func decodeBatch(body []byte) (EventBatch, error) {
	var b EventBatch
	head, rest, _ := bytes.Cut(body, []byte("\n"))
	if _, err := fmt.Sscanf(string(head), "%s %d", &b.StreamID, &b.SequenceNumber); err != nil {
		return EventBatch{}, fmt.Errorf("read a batch's position: %w", err)
	}
	for line := range bytes.Lines(rest) {
		name, data, ok := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(" "))
		if !ok {
			return EventBatch{}, errors.New("a batch holds an event with no data")
		}
		b.Events = append(b.Events, newSharedEvent(string(name), data))
	}
	return b, nil
}
