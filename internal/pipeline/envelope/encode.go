package envelope

import (
	"encoding/base64"
	"strings"

	"github.com/go-faster/jx"

	"github.com/wardwire/wardwire/internal/vitals"
)

// Encode returns e as a queue message. Each reading's Extra and each entry's
// Body must be valid JSON, or empty.
func (e Envelope) Encode() []byte {
	w := &jx.Writer{Buf: make([]byte, 0, e.EstimateSize())}
	encodeIntegerField(w, `{"format":`, FormatVersion)
	if e.HeartbeatTickTime != 0 {
		encodeIntegerField(w, `,"tick":`, int64(e.HeartbeatTickTime))
	}
	if e.BridgeID != "" {
		encodeStringField(w, `,"bridge":`, e.BridgeID)
		encodeIntegerField(w, `,"sent":`, e.PreviouslySentReadingCount)
	}
	if e.PreviouslySentReportCount != 0 {
		encodeIntegerField(w, `,"sent_reports":`, e.PreviouslySentReportCount)
	}
	if e.IsReplayed {
		w.RawStr(`,"replayed":true`)
	}
	encodeList(w, `,"readings":[`, e.Readings, encodeReading)
	encodeList(w, `,"rejects":[`, e.Rejects, encodeReject)
	encodeList(w, `,"entries":[`, e.Entries, encodeEntry)
	w.ObjEnd()
	return w.Buf
}

// EstimateSize returns the approximate length of e in bytes once encoded.
func (e Envelope) EstimateSize() int {
	size := len(`{"format":1,"tick":1798884000000,"bridge":"K5QW7ZP2M4XA","sent":1000000000000,"readings":[]}`)
	for i := range e.Readings {
		size += EstimateReadingSize(&e.Readings[i])
	}
	for i := range e.Rejects {
		size += EstimateRejectSize(&e.Rejects[i])
	}
	for _, entry := range e.Entries {
		size += EstimateEntrySize(entry)
	}
	return size
}

// EstimateReadingSize returns approximately how many bytes reading r adds to an encoded envelope.
func EstimateReadingSize(r *vitals.Reading) int {
	return 96 + len(r.Device) + 24*len(r.Values) + len(r.Extra)
}

// EstimateRejectSize returns approximately how many bytes reject r adds to an encoded envelope.
func EstimateRejectSize(r *vitals.Reject) int {
	return 128 + len(r.ID) + len(r.Device) + len(r.Topic) + len(r.Reason) + 48*len(r.InvalidTimeValues) + 80*len(r.OffScaleValues) + base64.StdEncoding.EncodedLen(len(r.Payload))
}

// EstimateEntrySize returns approximately how many bytes entry adds to an encoded envelope.
func EstimateEntrySize(entry Entry) int { return 32 + len(entry.Kind) + len(entry.Body) }

func encodeList[T any](w *jx.Writer, prefix string, items []T, encode func(*jx.Writer, *T)) {
	if len(items) == 0 {
		return
	}
	w.RawStr(prefix)
	for i := range items {
		if i > 0 {
			w.Comma()
		}
		encode(w, &items[i])
	}
	w.ArrEnd()
}

func encodeReading(w *jx.Writer, r *vitals.Reading) {
	w.RawStr(`{"device":`)
	w.Str(r.Device)
	encodeIntegerField(w, `,"time":`, int64(r.Time))
	encodeIntegerField(w, `,"received":`, int64(r.ReceivedAt))
	if r.IsHubTimestamped {
		w.RawStr(`,"time_source":"hub"`)
	}
	w.RawStr(`,"values":{`)
	var doubtful []string
	for i, v := range r.Values {
		if i > 0 {
			w.Comma()
		}
		w.FieldStart(v.Measure)
		switch whole := int32(v.Number); {
		case v.IsNull:
			w.Null()
		case float64(whole) == v.Number: // most values are integers, which encode much faster
			w.Int32(whole)
		default:
			w.Float64(v.Number)
		}
		if v.IsDoubtful {
			doubtful = append(doubtful, v.Measure)
		}
	}
	w.ObjEnd()
	encodeList(w, `,"doubtful":[`, doubtful, func(w *jx.Writer, measure *string) { w.Str(*measure) })
	if r.Extra != "" {
		w.RawStr(`,"extra":`)
		w.RawStr(r.Extra)
	}
	w.ObjEnd()
}

func encodeReject(w *jx.Writer, r *vitals.Reject) {
	encodeStringField(w, `{"id":`, r.ID)
	encodeStringField(w, `,"device":`, r.Device)
	encodeIntegerField(w, `,"received":`, int64(r.ReceivedAt))
	if r.Topic != "" {
		encodeStringField(w, `,"topic":`, r.Topic)
	}
	encodeStringField(w, `,"reason":`, r.Reason)
	encodeList(w, `,"untimed":[`, r.InvalidTimeValues, encodeValueWithInvalidTime)
	encodeList(w, `,"bounds":[`, r.OffScaleValues, encodeOffScaleValue)
	if r.HasUnverifiedValues {
		w.RawStr(`,"unconfirmed":true`)
	}
	w.RawStr(`,"payload":"`)
	w.Buf = base64.StdEncoding.AppendEncode(w.Buf, r.Payload)
	w.RawStr(`"}`)
}

func encodeValueWithInvalidTime(w *jx.Writer, v *vitals.Value) {
	encodeStringField(w, `{"measure":`, v.Measure)
	w.RawStr(`,"number":`)
	w.Float64(v.Number)
	w.ObjEnd()
}

func encodeOffScaleValue(w *jx.Writer, b *vitals.Bound) {
	encodeStringField(w, `{"measure":`, b.MeasureName)
	encodeStringField(w, `,"comparator":`, string(b.Comparator))
	w.RawStr(`,"number":`)
	w.Float64(b.Number)
	w.ObjEnd()
}

func encodeEntry(w *jx.Writer, e *Entry) {
	encodeStringField(w, `{"kind":`, e.Kind)
	if len(e.Body) > 0 {
		w.RawStr(`,"body":`)
		w.Raw(e.Body)
	}
	w.ObjEnd()
}

// encodeStringField writes prefix verbatim, and then text as a JSON string. Invalid UTF-8 in text
// is replaced here, because the jx library does not replace it.
func encodeStringField(w *jx.Writer, prefix, text string) {
	w.RawStr(prefix)
	w.Str(strings.ToValidUTF8(text, "\uFFFD"))
}

func encodeIntegerField(w *jx.Writer, prefix string, number int64) {
	w.RawStr(prefix)
	w.Int64(number)
}
