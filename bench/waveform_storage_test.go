package bench

import (
	"bytes"
	"encoding/binary"
	"encoding/csv"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/wavehistory"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/sqlite"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/platform/wfdb"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// recordingOrigin is when the stored recordings begin. It is not the start of a window.
const recordingOrigin waveform.Time = 1700000017 * waveform.Second

// loadRecordings returns the segments of each of the WFDB records or BIDMC CSV files in names.
func loadRecordings(t testing.TB, names ...string) (recordings [][]waveform.Segment) {
	for _, name := range names {
		path := testenv.FindDataSet(t, "waveforms/"+name)
		if filepath.Ext(name) == ".hea" {
			recordings = append(recordings, must.Get(wfdb.ReadFile(path, recordingOrigin)))
			continue
		}
		rows := must.Get(csv.NewReader(bytes.NewReader(must.Get(os.ReadFile(path)))).ReadAll())[1:]
		var segments []waveform.Segment
		for column := 1; column < len(rows[0]); column++ {
			samples, divisor, err := waveform.QuantizeDecimals(mapToFloats(rows, func(row []string) float64 { return must.Get(strconv.ParseFloat(row[column], 64)) }))
			must.NoError(t, err)
			segments = append(segments, waveform.Segment{Signal: waveform.Signal{Name: fmt.Sprint("signal_", column), Rate: 125, Scale: 1 / divisor}, Start: recordingOrigin, Samples: samples})
		}
		recordings = append(recordings, segments)
	}
	return recordings
}

// storeAndMerge stores segments as a writer would, and then runs its maintenance.
func storeAndMerge(t testing.TB, db store.Store, device string, segments []waveform.Segment) {
	must.NoError(t, db.InsertWaveformBlocks(t.Context(), wavehistory.CombineBlocks(waveblock.EncodeMessage(device, vitals.Now(), segments))))
	must.Get(wavehistory.MergeWindows(t.Context(), db, vitals.Forever))
	must.NoError(t, db.ReleaseWaveformSpace(t.Context()))
}

// BenchmarkWaveforms_DiskUse compares the files of each back end, indexes included, with flac -8 on each
// signal. Gaps are not counted as samples, and flac is not given them.
func BenchmarkWaveforms_DiskUse(b *testing.B) {
	mimic4 := loadRecordings(b, "mimic4/85594648_0007.hea", "mimic4/mixedsignals.hea")
	others := loadRecordings(b, "bidmc/bidmc_04_Signals.csv", "challenge-2015/v102s.hea", "mimic3/s25047-2704-05-04-10-44.hea",
		"mimicdb/03700181.hea", "mitdb/100.hea", "mitdb/207.hea", "ptb/s0010_re.hea")
	for name, recordings := range map[string][][]waveform.Segment{"MIMIC-IV": mimic4, "all recordings": slices.Concat(mimic4, others)} {
		path := filepath.Join(b.TempDir(), "store.db")
		embedded := must.Get(sqlite.Open(path, testenv.NewLogger(b)))
		mongoURL := testenv.NewMongoDatabase(b)
		server := storetest.OpenMongo(b, mongoURL)
		var sampleCount, flacBytes int
		for i, segments := range recordings {
			storeAndMerge(b, embedded, formatDeviceID(i), segments)
			storeAndMerge(b, server, formatDeviceID(i), segments)
			for _, segment := range segments {
				samples := slices.DeleteFunc(slices.Clone(segment.Samples), func(sample int32) bool { return sample == waveform.NoSample })
				sampleCount += len(samples)
				flacBytes += measureFLACBytes(b, samples)
			}
		}
		must.NoError(b, embedded.Close())
		addRow := func(system string, byteCount float64) {
			benchmarkReport.addRow(fmt.Sprintf("Bits a sample on disk, %s (%d samples)", name, sampleCount), system, 8*byteCount/float64(sampleCount))
		}
		addRow("Wardwire, embedded", float64(must.Get(os.Stat(path+"-waveforms")).Size()))
		mergedBytes, allBytes := measureMongoWaveformBytes(b, mongoURL)
		addRow("Wardwire, MongoDB", allBytes)
		addRow("Wardwire, MongoDB, merged blocks only", mergedBytes)
		addRow("flac -8", float64(flacBytes))
	}
}

// measureFLACBytes returns the size of samples as a FLAC stream with no optional metadata.
func measureFLACBytes(t testing.TB, samples []int32) int {
	if len(samples) == 0 {
		return 0
	}
	bitsPerSample := 16
	if int(slices.Min(samples)) < -1<<15 || slices.Max(samples) >= 1<<15 {
		bitsPerSample = 24
	}
	var raw []byte
	for _, sample := range samples {
		raw = binary.LittleEndian.AppendUint32(raw, uint32(sample))[:len(raw)+bitsPerSample/8]
	}
	command := exec.Command(testenv.FindProgram(t, "flac"), "-8", "--silent", "--stdout", "--no-padding", "--no-seektable", "--force-raw-format",
		"--endian=little", "--sign=signed", "--channels=1", "--sample-rate=44100", fmt.Sprint("--bps=", bitsPerSample), "-")
	command.Stdin = bytes.NewReader(raw)
	return len(must.Get(command.Output()))
}

// measureMongoWaveformBytes returns the bytes in use in the files of the merged blocks, and in those of
// all the blocks. It excludes the space that deleted blocks have left for reuse.
func measureMongoWaveformBytes(t testing.TB, url string) (mergedBytes, allBytes float64) {
	client := must.Get(mongo.Connect(options.Client().ApplyURI(url)))
	defer func() { must.NoError(t, client.Disconnect(t.Context())) }()
	for range 3 { // a checkpoint frees the space of the one before it
		must.NoError(t, client.Database("admin").RunCommand(t.Context(), bson.M{"fsync": 1}).Err())
	}
	measureCollection := func(name string) float64 {
		var stats struct {
			TotalBytes float64 `bson:"totalSize"`
			FreeBytes  float64 `bson:"freeStorageSize"`
		}
		must.NoError(t, client.Database(must.Get(connstring.Parse(url)).Database).RunCommand(t.Context(), bson.M{"collStats": name}).Decode(&stats))
		return stats.TotalBytes - stats.FreeBytes
	}
	mergedBytes = measureCollection("merged_waveforms")
	return mergedBytes, mergedBytes + measureCollection("fresh_waveforms")
}

// BenchmarkWaveforms_Reads measures the API's reads of one patient's day of five signals, embedded.
func BenchmarkWaveforms_Reads(b *testing.B) {
	const day = 24 * time.Hour
	recording := loadBedRecording(b)
	w := newWardwireSystem(b, "Wardwire, embedded", sitetest.BackEnds{}, devicesPerGateway)
	origin := time.Now().Add(-2 * day).Truncate(time.Second)
	db := w.openStore()
	for offset := time.Duration(0); offset < day; offset += recordingSeconds * time.Second {
		storeAndMerge(b, db, formatDeviceID(0), recording.cutSegments(waveform.FromTime(origin.Add(offset)), 0, recordingSeconds))
	}
	must.NoError(b, db.Close())
	w.start()
	defer w.stop()

	measure := func(metric string, requestCount int, length time.Duration, query string) {
		latencies := make([]time.Duration, requestCount)
		meter := startResourceUsageMeter()
		for i := range latencies {
			from := origin.Add(rand.N(day - length + 1)).UTC()
			path := apiclient.FormatPath("/patients/%s/waveforms?from=%s&to=%s", w.patientIDs[0], from.Format(time.RFC3339Nano), from.Add(length).Format(time.RFC3339Nano))
			startTime := time.Now()
			body := must.Get(w.OpenStream(b.Context(), http.MethodGet, path+query, "", nil))
			byteCount := must.Get(io.Copy(io.Discard, body))
			latencies[i] = time.Since(startTime)
			if body.Close(); byteCount < 1000 {
				b.Fatalf("%s returned only %d bytes", path, byteCount)
			}
		}
		benchmarkReport.addRow(metric+", server CPU ms", w.getName(), 1000*meter.stop()["wardwire"].cpuTime.Seconds()/float64(requestCount))
		benchmarkReport.addRow(metric+", median ms", w.getName(), testenv.PercentileMillis(latencies, 0.5))
		benchmarkReport.addRow(metric+", p99 ms", w.getName(), testenv.PercentileMillis(latencies, 0.99))
	}
	measure("A random 5 s window of five signals", 500, 5*time.Second, "")
	measure("An overview of 24 hours in 2,000 points", 20, day, "&points=2000")
	measure("An overview of an hour in 2,000 points", 10, time.Hour, "&points=2000")
}
