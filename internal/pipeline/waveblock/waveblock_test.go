package waveblock

import (
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/wardwire/wardwire/internal/platform/samplecodec"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a -rapid.seed argument overrides this default
	os.Exit(m.Run())
}

const windowStart vitals.Time = 1798884000000

var testKey = Key{"monitor-1", windowStart}

// newCountingSegment returns a segment whose samples are their own indexes.
func newCountingSegment(rate float64, start vitals.Time, count int) waveform.Segment {
	segment := waveform.Segment{Signal: waveform.Signal{Name: "ecg_ii", Rate: rate, Unit: "mV", Scale: 0.005}, Start: waveform.FromMillis(start)}
	for i := range count {
		segment.Samples = append(segment.Samples, int32(i))
	}
	return segment
}

func decodeAndJoin(t interface{ Fatal(...any) }, span vitals.Span, blocks ...Block) []Series {
	decoder := Decoder{Span: span}
	for _, block := range blocks {
		if err := decoder.Decode(block.Key, block.Data); err != nil {
			t.Fatal(err)
		}
	}
	return Join(decoder.Series)
}

// The messages have timestamps in whole milliseconds, from a clock that may drift, and are merged in
// several rounds.
func TestJoin_KeepsEachSampleOnceWithinAMillisecond(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rate := rapid.SampledFrom([]float64{62.4725, 125, 249.89, 360, 1000, 2000}).Draw(t, "rate")
		drift := rapid.SampledFrom([]float64{0, 0, 1e-3, -1e-3}).Draw(t, "drift")
		source := newCountingSegment(rate*(1+drift), windowStart, 3000)
		var messages []waveform.Segment
		expectedTimes := map[int32][]waveform.Time{}
		addMessage := func(from, to int) {
			message := source.Slice(from, min(to, len(source.Samples)))
			message.Rate = rate
			message.Start = waveform.FromMillis(message.Start.ToMillis())
			for i, sample := range message.Samples {
				expectedTimes[sample] = append(expectedTimes[sample], message.GetSampleTime(i))
			}
			messages = append(messages, message)
			if rapid.Bool().Draw(t, "repeat") {
				messages = append(messages, message)
			}
		}
		// A message as short as the rounding of its timestamp is ambiguous: see removeRepeats.
		const minSampleCount = 20
		for from := 0; from+minSampleCount <= len(source.Samples); {
			count := rapid.IntRange(minSampleCount, 300).Draw(t, "count")
			if rapid.IntRange(0, 9).Draw(t, "gap") > 0 {
				addMessage(from, from+count)
			}
			if drift == 0 && rate < 1000 && rapid.IntRange(0, 3).Draw(t, "overlap") == 0 {
				addMessage(from+count/4*min(1, (len(source.Samples)-from)/count), from+2*count)
			}
			from += count
		}
		var blocks []Block
		for _, message := range rapid.Permutation(messages).Draw(t, "order") {
			blocks = append(blocks, EncodeMessage(testKey.Device, windowStart+WindowDuration, []waveform.Segment{message})...)
			if rapid.IntRange(0, 4).Draw(t, "merge") == 0 {
				blocks = []Block{Encode(testKey, decodeAndJoin(t, vitals.AllTime, blocks...), samplecodec.Smallest)}
			}
		}
		for _, series := range decodeAndJoin(t, vitals.AllTime, blocks...) {
			for i, sample := range series.Samples {
				actual := series.GetSampleTime(i)
				if !slices.ContainsFunc(expectedTimes[sample], func(sent waveform.Time) bool { return max(sent-actual, actual-sent) <= waveform.Millisecond }) {
					t.Fatalf("sample %d is repeated, or has the time %v instead of %v", sample, actual, expectedTimes[sample])
				}
				delete(expectedTimes, sample)
			}
		}
		if len(expectedTimes) > 0 {
			t.Fatalf("%d samples are missing", len(expectedTimes))
		}
	})
}

func TestJoin_KeepsOverlapsWithDifferentValues(t *testing.T) {
	first := newCountingSegment(250, windowStart, 100)
	second := newCountingSegment(250, windowStart+200, 100)
	joined := Join([]Series{{Segment: second}, {Segment: first}, {Segment: second}})
	if len(joined) != 2 || len(joined[0].Samples) != 100 || len(joined[1].Samples) != 100 {
		t.Errorf("joined %+v, expected the two distinct segments", joined)
	}
}

func TestDecoder_ReturnsExactlyTheSamplesInSpan(t *testing.T) {
	segment := newCountingSegment(249.89, windowStart+100_000, 40_000)
	blocks := EncodeMessage(testKey.Device, vitals.MaxRFC3339Time, []waveform.Segment{segment})
	rapid.Check(t, func(t *rapid.T) {
		from := windowStart + vitals.Time(rapid.IntRange(90_000, 270_000).Draw(t, "from"))
		span := vitals.Span{From: from, To: from + vitals.Time(rapid.IntRange(0, 70_000).Draw(t, "length"))}
		var actual []int32
		for _, series := range decodeAndJoin(t, span, blocks...) {
			actual = append(actual, series.Samples...)
		}
		if expected := segment.Clip(span).Samples; !slices.Equal(actual, expected) {
			t.Fatalf("decoded %d samples, expected %d", len(actual), len(expected))
		}
	})
}

func TestSelectAttributed_UsesTheFirstArrivalOfAFastClock(t *testing.T) {
	const changeTime = windowStart + 10_000
	source := newCountingSegment(100, windowStart+30_000, 2000) // the clock is 30 s fast
	var blocks []Block
	for second := range 20 {
		message := []waveform.Segment{source.Slice(second*100, second*100+100)}
		blocks = append(blocks, EncodeMessage(testKey.Device, windowStart+vitals.Time(second)*1000+999, message)...)
		blocks = append(blocks, EncodeMessage(testKey.Device, windowStart+25_000, message)...)
	}
	merged := decodeAndJoin(t, vitals.AllTime, Encode(testKey, decodeAndJoin(t, vitals.AllTime, blocks...), samplecodec.Smallest))[0]
	before := merged.SelectAttributed(vitals.Span{To: changeTime})
	after := merged.SelectAttributed(vitals.Span{From: changeTime, To: vitals.Forever})
	if len(before) != 1 || len(after) != 1 || !slices.Equal(before[0].Samples, source.Samples[:1000]) || !slices.Equal(after[0].Samples, source.Samples[1000:]) {
		t.Errorf("the series is split into %d and %d parts, expected one of 1,000 samples on each side", len(before), len(after))
	}
}

func TestDecoder_RejectsEveryDamagedBlock(t *testing.T) {
	segment := newCountingSegment(250, windowStart, 300)
	rand.New(rand.NewPCG(1, 2)).Shuffle(300, func(i, j int) { segment.Samples[i], segment.Samples[j] = segment.Samples[j], segment.Samples[i] })
	data := EncodeMessage(testKey.Device, windowStart, []waveform.Segment{segment})[0].Data
	expectDamaged := func(key Key, data []byte) {
		t.Helper()
		if err := (&Decoder{Span: vitals.AllTime}).Decode(key, data); !errors.Is(err, ErrDamaged) {
			t.Fatalf("the error is %v, expected ErrDamaged", err)
		}
	}
	for bit := range 8 * len(data) {
		damaged := slices.Clone(data)
		damaged[bit/8] ^= 1 << (bit % 8)
		expectDamaged(testKey, damaged)
		expectDamaged(testKey, data[:bit/8])
	}
	expectDamaged(Key{"monitor-2", windowStart}, data)
	expectDamaged(Key{testKey.Device, windowStart + WindowDuration}, data)
}

func TestDecoder_CountsShortSeriesTowardItsLimit(t *testing.T) {
	block := Encode(testKey, slices.Repeat([]Series{{Segment: newCountingSegment(250, windowStart, 1)}}, 100), samplecodec.Fastest)
	decoder := Decoder{Span: vitals.AllTime, sampleCount: MaxDecodedSamples - 1000}
	if err := decoder.Decode(testKey, block.Data); !errors.Is(err, ErrTooManySamples) {
		t.Errorf("the error is %v, expected ErrTooManySamples", err)
	}
}

func TestDecodeBatch_RefusesANewerFormat(t *testing.T) {
	part := beginPart(0)
	part[0]++
	if _, err := DecodeBatch(Key{}.endPart(part)); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("the error is %v, expected ErrNewerFormat", err)
	}
}

// FuzzDecode gives each decoder an arbitrary body with a valid checksum.
func FuzzDecode(f *testing.F) {
	series := []Series{newSeries(newCountingSegment(250, windowStart, 300), windowStart)}
	block := Encode(Key{}, series, samplecodec.Smallest)
	for _, part := range [][]byte{block.Data, EncodeSummary(testKey, series), EncodeBatch([]Block{{Key: testKey, Data: block.Data}})} {
		f.Add(part[partHeaderBytes : len(part)-checksumBytes])
	}
	f.Fuzz(func(_ *testing.T, body []byte) {
		part := Key{}.endPart(append(beginPart(0), body...))
		_, _ = DecodeBatch(part)
		_ = DecodeSummary(Key{}, part, func(waveform.Signal, []Extremes) {})
		if decoder := (Decoder{Span: vitals.AllTime}); decoder.Decode(Key{}, part) == nil {
			for _, joined := range Join(decoder.Series) {
				joined.SelectAttributed(vitals.Span{From: windowStart + 500, To: vitals.Forever})
			}
		}
	})
}
