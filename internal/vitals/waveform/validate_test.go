package waveform

import (
	"errors"
	"slices"
	"testing"

	"github.com/wardwire/wardwire/internal/vitals"
)

func TestValidateMessage_LimitsRuns(t *testing.T) {
	const receivedAt vitals.Time = 1798884000000
	newSegment := func(rate float64, samples []int32, repeatCount int) Segment {
		return Segment{Signal: Signal{Name: "ecg_ii", Rate: rate, Scale: 1}, Start: FromMillis(receivedAt) - MaxSegmentDuration, Samples: slices.Repeat(samples, repeatCount)}
	}
	for name, test := range map[string]struct {
		segments []Segment
		expected error
	}{
		"no gaps":             {[]Segment{newSegment(250, []int32{1}, MaxSamplesPerMessage)}, nil},
		"one long gap":        {[]Segment{newSegment(250, []int32{NoSample}, MaxSamplesPerMessage)}, nil},
		"gaps within limit":   {[]Segment{newSegment(1000, []int32{1, NoSample}, maxRunsPerMessage)}, nil},
		"gaps past limit":     {[]Segment{newSegment(1000, []int32{1, NoSample}, maxRunsPerMessage+1)}, errTooManyRuns},
		"45 days, low rate":   {slices.Repeat([]Segment{newSegment(MinRate, []int32{1}, 864)}, 45), nil},
		"1000 days, low rate": {slices.Repeat([]Segment{newSegment(MinRate, []int32{1}, 864)}, 1000), errTooManyRuns},
	} {
		if err := ValidateMessage(test.segments, receivedAt); !errors.Is(err, test.expected) {
			t.Errorf("%s: the error is %v, expected %v", name, err, test.expected)
		}
	}
}
