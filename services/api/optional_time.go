package api

import (
	"bytes"
	"errors"

	"github.com/danielgtaylor/huma/v2"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

// An optionalTime is an RFC 3339 time that a request may omit.
type optionalTime struct {
	time  vitals.Time
	isSet bool
}

func (t optionalTime) getOrDefault(defaultTime vitals.Time) vitals.Time {
	if t.isSet {
		return t.time
	}
	return defaultTime
}

func (t *optionalTime) UnmarshalText(text []byte) error {
	// An unescaped + in a UTC offset is decoded from a URL as a space.
	if t.time.UnmarshalText(bytes.ReplaceAll(text, []byte(" "), []byte("+"))) != nil || t.time.ToTime().Year() < 0 {
		return errors.New("not a time with a zone, written as 2027-01-02T10:00:00Z")
	}
	t.isSet = true
	return nil
}

func (optionalTime) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Type: huma.TypeString, Format: "date-time"}
}

// Period holds the from and to query parameters, which select the half-open time range [From, To).
type Period struct {
	From optionalTime `query:"from" doc:"The first instant included. By default, the beginning."`
	To   optionalTime `query:"to" doc:"The first instant left out. By default, there is none."`
}

// Resolve implements huma.Resolver. It rejects a period whose From is after To, because the empty
// result would look valid.
func (p Period) Resolve(huma.Context) []error {
	if err := p.validate(); err != nil {
		return []error{&huma.ErrorDetail{Message: err.Error(), Value: err}} // convertHumaError takes the code from Value
	}
	return nil
}

func (p Period) validate() error {
	if p.From.isSet && p.To.isSet && p.From.time > p.To.time {
		return apperr.Invalid.New("period_reversed", "from must be before to")
	}
	return nil
}

func (p Period) toSpan() vitals.Span {
	return vitals.Span{From: p.From.getOrDefault(0), To: p.To.getOrDefault(vitals.Forever)}
}
