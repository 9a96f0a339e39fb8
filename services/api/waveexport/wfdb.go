package waveexport

import (
	"archive/zip"
	"compress/flate"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/platform/wfdb"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

const (
	// maxGapWithinRecord is the longest period with no sample of any signal that a record spans.
	maxGapWithinRecord = 60 * waveform.Second
	// maxSamplesPerRecord limits the memory of an export. It is about two hours of five signals.
	maxSamplesPerRecord = 8 << 20
)

// A pendingRecord is a WFDB record that is being assembled in memory.
type pendingRecord struct {
	device     string
	start, end waveform.Time
	signals    []waveform.Segment // each begins at start, and has waveform.NoSample in its gaps
}

// listRatesWith returns rate and the rates of r's signals.
func (r *pendingRecord) listRatesWith(rate float64) []float64 {
	rates := []float64{rate}
	for _, signal := range r.signals {
		rates = append(rates, signal.Rate)
	}
	return rates
}

// appendRun adds run to r. It reports false, and changes nothing, if run's signal is in r with
// another scale or with samples at the same time, or if r would become too large.
func (r *pendingRecord) appendRun(run waveform.Segment) bool {
	signal := waveform.Segment{Signal: run.Signal, Start: r.start}
	totalRate := run.Rate
	signalIndex := len(r.signals)
	for i, existing := range r.signals {
		if existing.Name == run.Name {
			signal = existing
			signalIndex = i
		} else {
			totalRate += existing.Rate
		}
	}
	index, isOnTime := findGridIndex(run, r.start, len(signal.Samples))
	if !isOnTime || signal.Signal != run.Signal || totalRate*float64(run.Start-r.start)/float64(waveform.Second) > maxSamplesPerRecord {
		return false
	}
	for len(signal.Samples) < index {
		signal.Samples = append(signal.Samples, waveform.NoSample)
	}
	signal.Samples = append(signal.Samples, run.Samples...)
	if signalIndex == len(r.signals) {
		r.signals = append(r.signals, waveform.Segment{})
	}
	r.signals[signalIndex] = signal
	r.end = max(r.end, run.GetEnd())
	return true
}

// splitAtRun returns a new record that starts with run, and moves into it the samples of r's other
// signals from that time on.
func (r *pendingRecord) splitAtRun(run waveform.Segment) *pendingRecord {
	next := &pendingRecord{device: r.device, start: run.Start}
	for i, signal := range r.signals {
		keptCount := signal.CountSamplesBefore(run.Start - signal.GetDuration(1)/2)
		if signal.Name == run.Name {
			next.appendRun(run)
		} else if keptCount < len(signal.Samples) && next.appendRun(signal.Slice(keptCount, len(signal.Samples))) {
			r.signals[i] = signal.Slice(0, keptCount)
		}
	}
	if !slices.ContainsFunc(next.signals, func(signal waveform.Segment) bool { return signal.Name == run.Name }) {
		next.appendRun(run)
	}
	r.signals = slices.DeleteFunc(r.signals, func(signal waveform.Segment) bool {
		return !slices.ContainsFunc(signal.Samples, func(sample int32) bool { return sample != waveform.NoSample })
	})
	return next
}

type wfdbZipWriter struct {
	archive        *zip.Writer
	patientMRN     string
	pendingRecords []*pendingRecord
	recordNames    []string
}

// WriteWFDBZip writes runs to w as a zip file of WFDB records, with a RECORDS file that lists them.
// A record holds one device's signals for as long as their scales do not change. Signals whose rates
// have no common frame rate are in separate records.
func WriteWFDBZip(w io.Writer, patientMRN string, runs RunIterator) error {
	z := &wfdbZipWriter{archive: zip.NewWriter(w), patientMRN: patientMRN}
	compressor, _ := flate.NewWriter(nil, flate.BestSpeed) // fails only for an invalid level
	z.archive.RegisterCompressor(zip.Deflate, func(file io.Writer) (io.WriteCloser, error) {
		compressor.Reset(file)
		return compressor, nil
	})
	for run, err := range runs {
		if err != nil {
			return err
		}
		if err := z.addRun(run); err != nil {
			return err
		}
	}
	for _, record := range z.pendingRecords {
		if err := z.writeRecord(record); err != nil {
			return err
		}
	}
	index, err := z.createFile("RECORDS")
	if err != nil {
		return err
	}
	if _, err := io.WriteString(index, strings.Join(append(z.recordNames, ""), "\n")); err != nil {
		return err
	}
	return z.archive.Close()
}

func (z *wfdbZipWriter) addRun(run waveform.Run) error {
	isEnded := func(record *pendingRecord) bool { return run.Start-record.end > maxGapWithinRecord }
	for _, record := range z.pendingRecords {
		if isEnded(record) {
			if err := z.writeRecord(record); err != nil {
				return err
			}
		}
	}
	z.pendingRecords = slices.DeleteFunc(z.pendingRecords, isEnded)

	index := slices.IndexFunc(z.pendingRecords, func(record *pendingRecord) bool {
		_, hasFrameRate := wfdb.FindFrameRate(record.listRatesWith(run.Rate))
		return record.device == run.Device && hasFrameRate
	})
	if index < 0 {
		index = len(z.pendingRecords)
		z.pendingRecords = append(z.pendingRecords, &pendingRecord{device: run.Device, start: run.Start})
	}
	record := z.pendingRecords[index]
	if record.appendRun(run.Segment) {
		return nil
	}
	z.pendingRecords[index] = record.splitAtRun(run.Segment)
	return z.writeRecord(record)
}

func (z *wfdbZipWriter) writeRecord(record *pendingRecord) error {
	if len(record.signals) == 0 {
		return nil
	}
	name := fmt.Sprintf("record%04d", len(z.recordNames)+1)
	z.recordNames = append(z.recordNames, name)
	return wfdb.WriteRecord(z.createFile, name, record.signals, []string{fmt.Sprintf("MRN: %+q", z.patientMRN), "Device: " + record.device, "Time zone: UTC"})
}

func (z *wfdbZipWriter) createFile(name string) (io.Writer, error) {
	return z.archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Now()})
}
