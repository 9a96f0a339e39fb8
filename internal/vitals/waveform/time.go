package waveform

import (
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// Time is an instant in whole microseconds since the Unix epoch. It is finer than vitals.Time,
// because a sample interval is seldom a whole number of milliseconds. Its text form is RFC 3339 in UTC.
type Time int64

// Millisecond and Second are differences between two Time values.
const (
	Millisecond Time = 1000
	Second           = 1000 * Millisecond
)

// FromMillis converts t to a Time. vitals.Forever becomes the end of the year 9999.
func FromMillis(t vitals.Time) Time {
	return Time(max(-vitals.MaxRFC3339Time, min(t, vitals.MaxRFC3339Time))) * Millisecond
}

// FromTime converts t to a Time, truncated to the microsecond.
func FromTime(t time.Time) Time { return Time(t.UnixMicro()) }

// ToMillis returns t truncated to the millisecond.
func (t Time) ToMillis() vitals.Time { return vitals.Time(t / Millisecond) }

// ToTime returns t as a time.Time in UTC.
func (t Time) ToTime() time.Time { return time.UnixMicro(int64(t)).UTC() }

func (t Time) String() string { return t.ToTime().Format(time.RFC3339Nano) }

// MarshalText implements encoding.TextMarshaler.
func (t Time) MarshalText() ([]byte, error) { return t.ToTime().MarshalText() }

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Time) UnmarshalText(text []byte) error {
	var parsed time.Time
	if err := parsed.UnmarshalText(text); err != nil {
		return err
	}
	*t = FromTime(parsed)
	return nil
}
