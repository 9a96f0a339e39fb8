package waveform

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/wardwire/wardwire/internal/vitals"
)

// These are the limits on the waveforms of one message.
const (
	MinRate = 0.01   // samples per second
	MaxRate = 20_000 // samples per second

	MaxSignalsPerMessage  = 64 // distinct names
	MaxSegmentsPerMessage = 4096
	MaxSamplesPerMessage  = 1 << 20
	MaxSegmentDuration    = 24 * 3600 * Second

	// maxRunsPerMessage limits the parts into which gaps, and blocks of maxRunDuration, divide a
	// message. Each part is encoded with its own header, and a queue message has a size limit.
	maxRunsPerMessage = 32_768
	maxRunDuration    = 120 * Second

	maxNameBytes = 64
	maxUnitBytes = 32
	// maxScaleMagnitude limits Scale and Offset, so that every value is finite.
	maxScaleMagnitude = 1e15
)

// NameRule describes the names that IsValidName accepts, for use in error messages.
const NameRule = "1 to 64 of A-Z a-z 0-9 . _ : -"

// minValidTime is the start of 2020. An earlier time indicates a device clock that was never set.
const minValidTime = 1577836800 * Second

// IsValidName reports whether name satisfies NameRule.
func IsValidName(name string) bool { return len(name) <= maxNameBytes && vitals.IsValidID(name) }

// Validate returns an error, worded for the device's developer, if a field of s is out of range.
func (s Signal) Validate() error {
	switch {
	case !IsValidName(s.Name):
		return errors.New("name must be " + NameRule + ", such as ecg_ii")
	case !(s.Rate >= MinRate && s.Rate <= MaxRate):
		return fmt.Errorf("rate is %v, and must be from %v to %v samples a second", s.Rate, MinRate, MaxRate)
	case len(s.Unit) > maxUnitBytes || !utf8.ValidString(s.Unit) || strings.ContainsFunc(s.Unit, unicode.IsControl):
		return fmt.Errorf("unit must be plain text of at most %d bytes", maxUnitBytes)
	case s.Scale == 0 || !(math.Abs(s.Scale) <= maxScaleMagnitude):
		return fmt.Errorf("scale is %v, and must be a number other than 0 within ±%g", s.Scale, maxScaleMagnitude)
	case !(math.Abs(s.Offset) <= maxScaleMagnitude):
		return fmt.Errorf("offset is %v, and must be a number within ±%g", s.Offset, maxScaleMagnitude)
	}
	return nil
}

// Validate returns an error if s is invalid in a message that arrives at receivedAt.
func (s Segment) Validate(receivedAt vitals.Time) error {
	if err := s.Signal.Validate(); err != nil {
		return err
	}
	latest := FromMillis(receivedAt.Add(vitals.MaxDeviceClockLead))
	switch {
	case s.GetDuration(len(s.Samples)) > MaxSegmentDuration:
		return errors.New("the samples cover more than 24 hours; send them in several messages")
	case s.Start < minValidTime:
		return fmt.Errorf("the time %v is before 2020, so the device's clock has not been set; set it, or leave the time out", s.Start)
	case s.Start > latest || s.GetSampleTime(len(s.Samples)-1) > latest:
		return fmt.Errorf("the last sample's time %v is over a minute ahead of the hub's %v; time is the first sample's, so check it, the rate and the device's clock",
			s.GetSampleTime(len(s.Samples)-1), receivedAt)
	}
	return nil
}

// ValidateMessage returns an error if segments, which arrive in one message at receivedAt, exceed a
// limit or include an invalid segment.
func ValidateMessage(segments []Segment, receivedAt vitals.Time) error {
	if len(segments) > MaxSegmentsPerMessage {
		return ErrTooManySegments
	}
	names := make(map[string]bool, 8)
	sampleCount := 0
	for _, segment := range segments {
		if err := segment.Validate(receivedAt); err != nil {
			return fmt.Errorf("signal %.64q: %w", segment.Name, err)
		}
		names[segment.Name] = true
		sampleCount += len(segment.Samples)
	}
	switch {
	case len(names) > MaxSignalsPerMessage:
		return fmt.Errorf("the message has %d signal names, and the limit is %d", len(names), MaxSignalsPerMessage)
	case sampleCount > MaxSamplesPerMessage:
		return fmt.Errorf("the message has %d samples, and the limit is %d; send a backlog in smaller parts", sampleCount, MaxSamplesPerMessage)
	case sampleCount > maxRunsPerMessage && countRuns(segments) > maxRunsPerMessage:
		return errTooManyRuns
	}
	return nil
}

// countRuns returns the number of parts of segments that have no gap and last up to maxRunDuration.
func countRuns(segments []Segment) (runCount int) {
	for _, segment := range segments {
		for run := range segment.SplitAtGaps() {
			runCount += 1 + int(run.GetDuration(len(run.Samples)-1)/maxRunDuration)
		}
	}
	return runCount
}

var errTooManyRuns = fmt.Errorf("the message is over the limit of %d runs, where a run ends at a gap or after two minutes; send a backlog in smaller parts", maxRunsPerMessage)

// ErrTooManySegments means that a message exceeds MaxSegmentsPerMessage.
var ErrTooManySegments = fmt.Errorf("the message has more than %d entries of signals; send a backlog in smaller parts", MaxSegmentsPerMessage)
