package payload

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"github.com/go-faster/jx"

	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

// A waveformScanner walks the objects and arrays of a JSON waveform message. It leaves every other
// value to jx, except arrays of integers, which are nearly all of a message and are parsed in one loop.
type waveformScanner struct {
	remaining    []byte
	valueDecoder jx.Decoder
}

var errWaveformSyntax = errors.New("the message is not valid JSON")

// parseJSONWaveforms calls addEntry with each entry of the JSON message in payload.
func parseJSONWaveforms(payload []byte, addEntry func(waveformEntry) error) error {
	s := waveformScanner{remaining: bytes.TrimRight(bytes.TrimPrefix(payload, []byte("\uFEFF")), " \t\r\n\x00")}
	var entry waveformEntry
	parseEntry := func() error {
		entry = waveformEntry{signals: entry.signals[:0]}
		if err := s.forEachMember(func(key []byte) error { return s.parseEntryMember(key, &entry) }); err != nil {
			return err
		}
		return addEntry(entry)
	}
	var err error
	if s.peekByte() == '[' {
		err = s.forEachItem('[', ']', parseEntry)
	} else {
		err = parseEntry()
	}
	if err == nil && len(s.remaining) > 0 {
		return errWaveformSyntax
	}
	return err
}

func (s *waveformScanner) parseEntryMember(key []byte, entry *waveformEntry) error {
	switch string(key) {
	case "time":
		return s.parseTime(&entry.time)
	case "signals":
		return s.forEachItem('[', ']', func() error {
			if len(entry.signals) == waveform.MaxSegmentsPerMessage {
				return waveform.ErrTooManySegments
			}
			entry.signals = append(entry.signals, newWaveformFields())
			fields := &entry.signals[len(entry.signals)-1]
			return s.forEachMember(func(key []byte) error { return s.parseSignalMember(key, fields) })
		})
	}
	_, err := s.takeValue()
	return err
}

func (s *waveformScanner) parseSignalMember(key []byte, fields *waveformFields) error {
	switch string(key) {
	case "time":
		return s.parseTime(&fields.time)
	case "samples":
		return s.parseSamples(fields)
	}
	d, err := s.takeValue()
	if err != nil || d.Next() == jx.Null {
		return err
	}
	expected := "a number"
	switch string(key) {
	case "name":
		expected = "a string"
		fields.Name, err = d.Str()
	case "unit":
		expected = "a string"
		fields.Unit, err = d.Str()
	case "rate":
		fields.Rate, err = d.Float64()
	case "scale":
		fields.Scale, err = d.Float64()
	case "offset":
		fields.Offset, err = d.Float64()
	case "data":
		expected = "a string in base64"
		var data []byte
		if data, err = d.Base64(); err == nil {
			return fields.setPackedSamples(data)
		}
	}
	if err != nil {
		return fmt.Errorf("a signal's %s must be %s", key, expected)
	}
	return nil
}

func (s *waveformScanner) parseTime(given *givenTime) error {
	d, err := s.takeValue()
	if err != nil || d.Next() == jx.Null {
		return err
	}
	given.isSet = true
	if d.Next() == jx.String {
		given.text, err = d.Str()
	} else {
		given.unixNumber, err = d.Float64()
	}
	if err != nil {
		return errWaveformTime
	}
	return nil
}

var (
	errWaveformTime    = errors.New("time must be Unix time, or RFC 3339 such as 2027-01-02T10:00:00Z")
	errWaveformSamples = errors.New("samples must be an array of numbers, with null for no sample")
)

func (s *waveformScanner) parseSamples(fields *waveformFields) error {
	if s.peekByte() != '[' {
		return errWaveformSamples
	}
	if end := bytes.IndexByte(s.remaining, ']'); end > 0 {
		if samples, ok := parseIntegerList(s.remaining[1 : end+1]); ok {
			fields.setIntegerSamples(samples)
			s.remaining = s.remaining[end+1:]
			return nil
		}
	}
	d, err := s.takeValue()
	if err != nil {
		return err
	}
	var values []float64
	err = d.Arr(func(d *jx.Decoder) error {
		if d.Next() == jx.Null {
			values = append(values, math.NaN())
			return d.Null()
		}
		value, err := d.Float64()
		values = append(values, value)
		return err
	})
	if err != nil {
		return errWaveformSamples
	}
	return fields.setDecimalSamples(values)
}

// peekByte skips white space, and returns the next byte, or 0 at the end of the message.
func (s *waveformScanner) peekByte() byte {
	for i, c := range s.remaining {
		if c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			s.remaining = s.remaining[i:]
			return c
		}
	}
	return 0
}

// consumeByte skips the next byte if it is expected, and reports whether it was.
func (s *waveformScanner) consumeByte(expected byte) bool {
	if s.peekByte() != expected {
		return false
	}
	s.remaining = s.remaining[1:]
	return true
}

// takeValue skips the next value, and returns a decoder of it that is valid until the next call.
func (s *waveformScanner) takeValue() (*jx.Decoder, error) {
	s.peekByte()
	s.valueDecoder.ResetBytes(s.remaining)
	raw, err := s.valueDecoder.Raw()
	if err != nil {
		return nil, errWaveformSyntax
	}
	s.remaining = s.remaining[len(raw):]
	s.valueDecoder.ResetBytes(raw)
	return &s.valueDecoder, nil
}

// forEachItem calls parseItem at each item of the array or object between opening and closing.
func (s *waveformScanner) forEachItem(opening, closing byte, parseItem func() error) error {
	if !s.consumeByte(opening) {
		return errWaveformShape
	}
	for isFirst := true; !s.consumeByte(closing); isFirst = false {
		if !isFirst && !s.consumeByte(',') {
			return errWaveformSyntax
		}
		if err := parseItem(); err != nil {
			return err
		}
	}
	return nil
}

// forEachMember calls parseValue at the value of each member of an object.
func (s *waveformScanner) forEachMember(parseValue func(key []byte) error) error {
	return s.forEachItem('{', '}', func() error {
		d, err := s.takeValue()
		if err != nil {
			return err
		}
		key, err := d.StrBytes()
		if err != nil || !s.consumeByte(':') {
			return errWaveformSyntax
		}
		return parseValue(key)
	})
}
