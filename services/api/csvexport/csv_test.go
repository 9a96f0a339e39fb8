package csvexport

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"runtime"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
)

func newReadingSequence(finalErr error, readings ...vitals.Reading) iter.Seq2[vitals.Reading, error] {
	return func(yield func(vitals.Reading, error) bool) {
		for _, r := range readings {
			if !yield(r, nil) {
				return
			}
		}
		if finalErr != nil {
			yield(vitals.Reading{}, finalErr)
		}
	}
}

func TestWriteCSV_WritesOnlyUsableValuesAndEscapesFormulas(t *testing.T) {
	var file strings.Builder
	layout := ExportOptions{PatientMRN: "=1+1;@A1", ColumnMeasures: []*vitals.MeasureDefinition{vitals.BuiltinCatalog.Find(vitals.Temperature)}, UseFahrenheit: true}
	err := WriteCSV(&file, layout, newReadingSequence(nil,
		vitals.Reading{Device: "-d", Time: 1500, Values: []vitals.Value{{Measure: vitals.Temperature, Number: 37}}},
		vitals.Reading{Device: "d", IsHubTimestamped: true, Values: []vitals.Value{{Measure: vitals.SpO2, IsNull: true}, {Measure: vitals.Temperature, Number: -17.8, IsDoubtful: true}}},
		vitals.Reading{Device: "by-hand:x", Values: []vitals.Value{{Measure: "pain", Number: 3}}},
	))
	const expected = "\ufeffmrn,time,device,temperature (degF),notes\r\n" +
		"'=1+1;'@A1,1970-01-01T00:00:01.500Z,'-d,98.6,\r\n" +
		"'=1+1;'@A1,1970-01-01T00:00:00.000Z,d,,spo2 has no value. temperature is doubtful: -17.8. timed by the hub\r\n" +
		"'=1+1;'@A1,1970-01-01T00:00:00.000Z,by hand,,pain is 3\r\n"
	if err != nil || file.String() != expected {
		t.Errorf("got %q, %v", file.String(), err)
	}
}

func TestWriteCSV_ReturnsIteratorError(t *testing.T) {
	var file strings.Builder
	broken := errors.New("the store is down")
	err := WriteCSV(&file, ExportOptions{}, newReadingSequence(broken, make([]vitals.Reading, 1000)...))
	if !errors.Is(err, broken) || file.Len() == 0 {
		t.Errorf("got %d bytes, %v", file.Len(), err)
	}
}

// A heapSamplingWriter discards its input, and records the peak live heap size during writes.
type heapSamplingWriter struct {
	writeCount    int
	peakHeapBytes uint64
}

func (w *heapSamplingWriter) Write(p []byte) (int, error) {
	w.writeCount++
	if w.writeCount%500 == 0 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		w.peakHeapBytes = max(w.peakHeapBytes, stats.HeapAlloc)
	}
	return io.Discard.Write(p)
}

func BenchmarkWriteCSV_OneReadingPerSecond(b *testing.B) {
	const day, start = 86_400, vitals.Time(1_798_761_600_000)
	h := history.New(storetest.OpenSQLite(b))
	for d := range 30 {
		readings := make([]vitals.Reading, day)
		for i := range readings {
			at := start + vitals.Time(d*day+i)*1000
			readings[i] = vitals.Reading{Device: "d", Time: at, ReceivedAt: at, Values: []vitals.Value{{Measure: vitals.HeartRate, Number: 72}}}
		}
		if err := h.Append(b.Context(), readings); err != nil {
			b.Fatal(err)
		}
	}
	for _, days := range []vitals.Time{3, 30} {
		b.Run(fmt.Sprintf("%d days", int(days)), func(b *testing.B) {
			var w heapSamplingWriter
			q := history.Query{DeviceSpans: []history.DeviceSpan{{Device: "d", Span: vitals.AllTime}}, MeasurementSpan: vitals.Span{To: start + days*day*1000}}
			for b.Loop() {
				if err := WriteCSV(&w, ExportOptions{ColumnMeasures: vitals.BuiltinCatalog.ListMeasures()}, h.IterateReadings(b.Context(), q)); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(w.peakHeapBytes)/1e6, "peak-MB")
		})
	}
}
