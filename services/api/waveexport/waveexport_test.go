package waveexport

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"flag"
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wardwire/wardwire/internal/platform/wfdb"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a -rapid.seed argument overrides this default
	os.Exit(m.Run())
}

var testStart = waveform.FromTime(time.Date(2027, 1, 2, 10, 0, 0, 250_000_000, time.UTC))

func newRun(name string, rate float64, offset waveform.Time, samples ...int32) waveform.Run {
	signal := waveform.Signal{Name: name, Rate: rate, Unit: "mm[Hg]", Scale: 0.5}
	return waveform.Run{Device: "monitor", Segment: waveform.Segment{Signal: signal, Start: testStart + offset, Samples: samples}}
}

func iterateRuns(runs []waveform.Run) RunIterator {
	return func(yield func(waveform.Run, error) bool) {
		for _, run := range runs {
			if !yield(run, nil) {
				return
			}
		}
	}
}

// A timedValue is a sample's time in seconds after testStart, and its physical value.
type timedValue struct{ seconds, value float64 }

// valuesByName holds each signal's samples in order.
type valuesByName map[string][]timedValue

func (v valuesByName) addSegment(segment waveform.Segment) {
	for i, sample := range segment.Samples {
		if sample != waveform.NoSample {
			v[segment.Name] = append(v[segment.Name], timedValue{toSeconds(segment.GetSampleTime(i) - testStart), segment.ConvertSample(sample)})
		}
	}
}

func exportAndReadWFDB(runs []waveform.Run) (values valuesByName, headers []string) {
	var file bytes.Buffer
	must.PanicOnError(WriteWFDBZip(&file, "H1\nx", iterateRuns(runs)))
	archive := must.Get(zip.NewReader(bytes.NewReader(file.Bytes()), int64(file.Len())))
	values = valuesByName{}
	for name := range strings.FieldsSeq(string(must.Get(fs.ReadFile(archive, "RECORDS")))) {
		header := string(must.Get(fs.ReadFile(archive, name+".hea")))
		headers = append(headers, header)
		start := must.Get(time.Parse("15:04:05 02/01/2006", strings.Join(strings.Fields(header)[4:6], " ")))
		for window, err := range must.Get(wfdb.Open(archive, name+".hea")).IterateWindows(waveform.FromTime(start), time.Hour) {
			must.PanicOnError(err)
			for _, segment := range window {
				values.addSegment(segment)
			}
		}
	}
	return values, headers
}

// exportAndReadEDF plans a file from plannedRuns, writes it from writtenRuns, and decodes it. It
// returns the values above each channel's digital minimum, and the file.
func exportAndReadEDF(plannedRuns, writtenRuns []waveform.Run) (valuesByName, string) {
	var buffer bytes.Buffer
	must.PanicOnError(must.Get(PlanEDF(iterateRuns(plannedRuns))).WriteEDF(&buffer, "H 1é", iterateRuns(writtenRuns)))
	file := buffer.String()
	parseNumber := func(offset, width int) float64 {
		return must.Get(strconv.ParseFloat(strings.TrimSpace(file[offset:offset+width]), 64))
	}
	channelCount := int(parseNumber(252, 4))
	parseChannelField := func(fieldOffset, channel int) float64 { return parseNumber(256+fieldOffset*channelCount+8*channel, 8) }
	values := valuesByName{}
	data := buffer.Bytes()[int(parseNumber(184, 8)):]
	for record := range int(parseNumber(236, 8)) {
		for channel := range channelCount {
			label := strings.TrimSpace(file[256+16*channel:][:16])
			physicalMin, digitalMin, sampleCount := parseChannelField(104, channel), parseChannelField(120, channel), parseChannelField(216, channel)
			step := (parseChannelField(112, channel) - physicalMin) / (parseChannelField(128, channel) - digitalMin)
			for i := range int(sampleCount) {
				if digital := float64(int16(binary.LittleEndian.Uint16(data[2*i:]))); digital != digitalMin && label != "EDF Annotations" {
					seconds := toSeconds(plannedRuns[0].Start-testStart) + (float64(record)+float64(i)/sampleCount)*parseNumber(244, 8)
					values[label] = append(values[label], timedValue{seconds, physicalMin + step*(digital-digitalMin)})
				}
			}
			data = data[2*int(sampleCount):]
		}
	}
	if len(data) > 0 {
		panic("the file is longer than its header states")
	}
	return values, file
}

func TestWriteWFDBZip_WritesMultiFrequencyHeader(t *testing.T) {
	_, headers := exportAndReadWFDB([]waveform.Run{newRun("abp", 124.945, 0, 1, 2, 3), newRun("resp", 62.4725, 0, 70000)})
	must.Equal(t, headers, []string{`record0001 2 62.4725 2 10:00:00.25 02/01/2027
record0001_1.dat 16x2 2(0)/mmHg 16 0 1 -32762 0 abp
record0001_2.dat 32 2(0)/mmHg 32 0 70000 4464 0 resp
# MRN: "H1\nx"
# Device: monitor
# Time zone: UTC
`})
}

func TestWriteEDF_AnnotatesGapAndOmitsSamplesStoredAfterPlanning(t *testing.T) {
	planned := []waveform.Run{newRun("abp", 2, 0, 160, 240), newRun("abp", 2, 2*waveform.Second, 200, 201)}
	written := slices.Insert(slices.Clone(planned), 1, newRun("abp", 2, waveform.Second, 170), newRun("pleth", 2, waveform.Second, 1))
	values, file := exportAndReadEDF(planned, written)
	must.Equal(t, values, valuesByName{"abp": {{0, 80}, {0.5, 120}, {2, 100}, {2.5, 100.5}}})
	for _, expected := range []string{"H_1_ X X X ", "Startdate 02-JAN-2027 ", "02.01.2710.00.00", "+0.25\x14\x14\x00+1.25\x151\x14No signal: abp\x14\x00"} {
		if !strings.Contains(file, expected) {
			t.Errorf("the file lacks %q", expected)
		}
	}
}

func TestExports_KeepOverlappingRunsOfOneSignal(t *testing.T) {
	runs := []waveform.Run{newRun("abp", 1, 0, 2, 4, 6), newRun("abp", 1, waveform.Second, 8)}
	values, _ := exportAndReadEDF(runs, runs)
	must.Equal(t, values, valuesByName{"abp": {{0, 1}, {1, 2}, {2, 3}}, "abp_2": {{1, 4}}})
	values, _ = exportAndReadWFDB(runs)
	must.Equal(t, values, valuesByName{"abp": {{0, 1}, {1, 2}, {2, 3}, {1, 4}}})
}

func TestPlanEDF_RejectsEmptyAndOversizedExports(t *testing.T) {
	_, err := PlanEDF(iterateRuns(nil))
	must.ErrorIs(t, err, errNoWaveforms)
	_, err = PlanEDF(iterateRuns([]waveform.Run{newRun("ecg_ii", 1000, 0, 1), newRun("ecg_ii", 1000, 200*24*3600*waveform.Second, 1)}))
	must.ErrorIs(t, err, errEDFTooLarge)
}

// drawRuns returns runs of up to three signals, with gaps, timestamp jitter and changes of scale.
func drawRuns(t *rapid.T) (runs []waveform.Run) {
	for _, name := range []string{"ecg_ii", "abp", "resp"}[:rapid.IntRange(1, 3).Draw(t, "signalCount")] {
		rate := rapid.SampledFrom([]float64{249.89, 124.945, 250, 60, 62.5}).Draw(t, "rate")
		var offset waveform.Time
		for range rapid.IntRange(1, 5).Draw(t, "runCount") {
			offset += rapid.SampledFrom([]waveform.Time{0, 0, 37_123, 2_500_000, 61_000_000}).Draw(t, "gap")
			jitter := waveform.Time(rapid.IntRange(0, 3000).Draw(t, "jitter"))
			run := newRun(name, rate, offset+jitter, rapid.SliceOfN(rapid.Int32Range(-2000, 2000), 2, 300).Draw(t, "samples")...)
			run.Scale = rapid.SampledFrom([]float64{0.5, 0.5, 0.5, -1 / 12.84}).Draw(t, "scale")
			run.Offset = rapid.SampledFrom([]float64{0, 0, 0, 0.123}).Draw(t, "offset")
			runs = append(runs, run)
			offset += run.GetDuration(len(run.Samples))
		}
	}
	slices.SortStableFunc(runs, func(a, b waveform.Run) int { return int(a.Start - b.Start) })
	return runs
}

func TestExports_KeepEverySample(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		runs := drawRuns(t)
		expected := valuesByName{}
		for _, run := range runs {
			expected.addSegment(run.Segment)
		}
		requireNear := func(format string, got valuesByName, valueTolerance float64) {
			for name, samples := range expected {
				must.Equal(t, len(got[name]), len(samples))
				for i, sample := range samples {
					if math.Abs(got[name][i].value-sample.value) > valueTolerance || math.Abs(got[name][i].seconds-sample.seconds) > toSeconds(maxSampleDelay) {
						t.Fatalf("sample %d of %s is %v in %s, expected %v", i, name, got[name][i], format, sample)
					}
				}
			}
		}
		wfdbValues, _ := exportAndReadWFDB(runs)
		requireNear("WFDB", wfdbValues, 1e-6)
		edfValues, _ := exportAndReadEDF(runs, runs)
		requireNear("EDF+", edfValues, 0.02) // half of a 16-bit step over ±1000
	})
}
