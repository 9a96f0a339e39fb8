package vitals

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Time is an instant in whole milliseconds since the Unix epoch, the precision at which readings
// are distinguished. Its text form is RFC 3339 in UTC.
type Time int64

// Forever is later than any reading. It is the end of an open-ended range.
const Forever Time = math.MaxInt64 / 2

// MaxRFC3339Time is the end of the year 9999, the latest time that RFC 3339 can represent. Forever is
// marshalled as this value.
const MaxRFC3339Time Time = 253402300799999

// FromTime converts t to a Time, truncated to the millisecond.
func FromTime(t time.Time) Time { return Time(t.UnixMilli()) }

// Now returns the current time.
func Now() Time { return FromTime(time.Now()) }

// ToTime returns t as a time.Time in UTC.
func (t Time) ToTime() time.Time { return time.UnixMilli(int64(t)).UTC() }

// Add returns t plus the duration d, with d truncated to whole milliseconds.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Milliseconds()) }

// Sub returns t-u, clamped to the range of time.Duration.
func (t Time) Sub(u Time) time.Duration {
	const maxMilliseconds = Time(math.MaxInt64 / time.Millisecond)
	return time.Duration(min(max(t-u, -maxMilliseconds), maxMilliseconds)) * time.Millisecond
}

// TruncateToHour returns the start of the UTC hour that holds t.
func (t Time) TruncateToHour() Time { return FromTime(t.ToTime().Truncate(time.Hour)) }

func (t Time) String() string { return t.ToTime().Format(time.RFC3339Nano) }

// AppendText implements encoding.TextAppender.
func (t Time) AppendText(b []byte) ([]byte, error) {
	return min(t, MaxRFC3339Time).ToTime().AppendText(b)
}

// MarshalText implements encoding.TextMarshaler.
func (t Time) MarshalText() ([]byte, error) {
	return t.AppendText(make([]byte, 0, len(time.RFC3339Nano)))
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Time) UnmarshalText(text []byte) error {
	var std time.Time
	if err := std.UnmarshalText(text); err != nil {
		return err
	}
	*t = FromTime(std)
	if *t >= MaxRFC3339Time {
		*t = Forever
	}
	return nil
}

// Span is the period from From up to, but not including, To.
type Span struct {
	From Time `json:"From"`
	To   Time `json:"To"`
}

// AllTime is the span that contains every reading.
var AllTime = Span{To: Forever}

// Contains reports whether t falls in s.
func (s Span) Contains(t Time) bool { return s.From <= t && t < s.To }

// IsEmpty reports whether s contains no instant.
func (s Span) IsEmpty() bool { return s.From >= s.To }

// Intersect returns the time range that s and other have in common, which may be empty.
func (s Span) Intersect(other Span) Span { return Span{max(s.From, other.From), min(s.To, other.To)} }

// Subtract returns the non-empty parts of s that lie before and after other.
func (s Span) Subtract(other Span) []Span {
	return slices.DeleteFunc([]Span{{s.From, min(s.To, other.From)}, {max(s.From, other.To), s.To}}, Span.IsEmpty)
}

// Overlaps reports whether the spans s and other have at least one instant in common.
func (s Span) Overlaps(other Span) bool { return !s.Intersect(other).IsEmpty() }

// A Period is a half-open time range with the JSON field names used in stored records. It is
// convertible to and from Span.
type Period struct {
	From Time `json:"from"`
	To   Time `json:"to"`
}

// A DevicePeriod is a period of one device's readings, in the form that is stored. Alert ids hash
// it, so the order of its fields must not change.
type DevicePeriod struct {
	Device string `json:"device,omitempty"`
	From   Time   `json:"from"`
	To     Time   `json:"to,omitzero"` // 0 while the period is open
}

// NewDevicePeriod returns the DevicePeriod of device in span. It is open if span ends at Forever.
func NewDevicePeriod(device string, span Span) DevicePeriod {
	if span.To >= Forever {
		span.To = 0
	}
	return DevicePeriod{Device: device, From: span.From, To: span.To}
}

// Span returns p's time range. An open period ends at Forever.
func (p DevicePeriod) Span() Span { return Span{From: p.From, To: cmp.Or(p.To, Forever)} }
