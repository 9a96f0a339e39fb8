package samplecodec

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a -rapid.seed argument overrides this default
	os.Exit(m.Run())
}

// generateSamples returns a sine wave of amplitude with noise and rare spikes, multiplied by step.
func generateSamples(seed uint64, count int, amplitude, noise float64, step int32) []int32 {
	random := rand.New(rand.NewPCG(seed, 0))
	samples := make([]int32, count)
	for i := range samples {
		samples[i] = int32(int64(amplitude*math.Sin(float64(i)/20)+noise*random.NormFloat64())) * step
		if random.IntN(2000) == 0 {
			samples[i] = int32(random.Uint32())
		}
	}
	return samples
}

func checkRoundTrip(t interface{ Fatalf(string, ...any) }, samples []int32, prefixLength int) {
	for _, effort := range []Effort{Fastest, Smallest} {
		frame := AppendFrame([]byte{7}, samples, effort)[1:]
		for _, count := range []int{len(samples), prefixLength} {
			decoded := make([]int32, count)
			if err := DecodeFrame(decoded, frame); err != nil || !slices.Equal(decoded, samples[:count]) {
				t.Fatalf("effort %d: the first %d of %d samples differ after decoding, with error %v", effort, count, len(samples), err)
			}
		}
	}
}

func TestFrame_RoundTripsArbitrarySamples(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		samples := rapid.SliceOfN(rapid.Int32(), 1, 600).Draw(t, "samples")
		checkRoundTrip(t, samples, rapid.IntRange(1, len(samples)).Draw(t, "prefix"))
	})
}

func TestFrame_RoundTripsSignalsOfEveryScale(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		drawMagnitude := func(name string) float64 { return math.Exp2(float64(rapid.IntRange(-4, 33).Draw(t, name))) }
		count := rapid.SampledFrom([]int{1, 2, 9, 257, 3000, MaxFrameSamples}).Draw(t, "count")
		step := rapid.SampledFrom([]int32{0, 1, 1, 37}).Draw(t, "step")
		samples := generateSamples(rapid.Uint64().Draw(t, "seed"), count, drawMagnitude("amplitude"), drawMagnitude("noise"), step)
		checkRoundTrip(t, samples, rapid.IntRange(1, count).Draw(t, "prefix"))
	})
}

func TestDecodeFrame_RejectsTruncatedFrames(t *testing.T) {
	samples := generateSamples(1, 300, 30, 1, 1)
	for _, effort := range []Effort{Fastest, Smallest} {
		frame := AppendFrame(nil, samples, effort)
		for length := range len(frame) {
			if DecodeFrame(make([]int32, len(samples)), frame[:length]) == nil {
				t.Errorf("effort %d: the first %d of %d bytes decode with no error", effort, length, len(frame))
			}
		}
	}
}

func TestAppendFrame_CoarseStepsCostLittle(t *testing.T) {
	fine := len(AppendFrame(nil, generateSamples(1, MaxFrameSamples, 30, 1, 1), Smallest))
	coarse := len(AppendFrame(nil, generateSamples(1, MaxFrameSamples, 30, 1, 37), Smallest))
	if coarse > fine*11/10 {
		t.Errorf("samples in steps of 37 take %d bytes, and in steps of 1 take %d", coarse, fine)
	}
}

func TestDistributions_MatchTheStoredFormat(t *testing.T) {
	const expected = "2d70ff6b3e321beb"
	if actual := fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, *distributions))); actual != expected {
		t.Errorf("the digest of the distributions is %s, expected %s; stored frames would decode wrongly", actual, expected)
	}
}

func FuzzFrame(f *testing.F) {
	f.Add(AppendFrame(nil, generateSamples(1, 300, 30, 1, 1), Fastest))
	f.Add(AppendFrame(nil, generateSamples(1, 300, 30, 1, 1), Smallest))
	f.Add(AppendFrame(nil, generateSamples(1, 300, 3, 1, 37), Smallest))
	f.Fuzz(func(t *testing.T, frame []byte) {
		samples := make([]int32, 300)
		if DecodeFrame(samples, frame) == nil {
			checkRoundTrip(t, samples, 1)
		}
	})
}

func BenchmarkFrame(b *testing.B) {
	samples := generateSamples(1, 7500, 100, 2, 1)
	measure := func(name string, operation func()) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				operation()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(samples)), "ns/sample")
		})
	}
	var frame []byte
	for effort, name := range []string{Fastest: "fastest", Smallest: "smallest"} {
		measure("encode/"+name, func() { frame = AppendFrame(frame[:0], samples, Effort(effort)) })
		measure("decode/"+name, func() { _ = DecodeFrame(samples, frame) })
	}
}
