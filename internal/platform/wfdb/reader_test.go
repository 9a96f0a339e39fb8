package wfdb

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
	"time"

	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// readFiles returns the segments of the record r.hea, given as alternating file names and contents.
func readFiles(windowDuration time.Duration, namesAndContents ...string) ([]waveform.Segment, error) {
	files := fstest.MapFS{}
	for i := 0; i < len(namesAndContents); i += 2 {
		files[namesAndContents[i]] = &fstest.MapFile{Data: []byte(namesAndContents[i+1])}
	}
	record, err := Open(files, "r.hea")
	if err != nil {
		return nil, err
	}
	var segments []waveform.Segment
	for window, err := range record.IterateWindows(0, windowDuration) {
		if err != nil {
			return nil, err
		}
		segments = append(segments, window...)
	}
	return segments, nil
}

func TestRecord_DecodesEveryPackedFormat(t *testing.T) {
	for format, data := range map[string]string{
		"16":   "\x05\x00\xfe\xff\x00\x80",
		"16+3": "abc\x05\x00\xfe\xff\x00\x80",
		"24":   "\x05\x00\x00\xfe\xff\xff\x00\x00\x80",
		"32":   "\x05\x00\x00\x00\xfe\xff\xff\xff\x00\x00\x00\x80",
		"61":   "\x00\x05\xff\xfe\x80\x00",
		"80":   "\x85\x7e\x00",
		"160":  "\x05\x80\xfe\x7f\x00\x00",
		"212":  "\x05\xf0\xfe\x00\x08",
		"310":  "\x0a\x00\xfc\x87",
		"311":  "\x05\xf8\x0f\x20",
	} {
		t.Run(format, func(t *testing.T) {
			segments, err := readFiles(time.Hour, "r.hea", "r 1\nr.dat "+format, "r.dat", data)
			must.NoError(t, err)
			must.Equal(t, segments, []waveform.Segment{{
				Signal:  waveform.Signal{Name: "signal", Rate: 250, Unit: "mV", Scale: 0.005},
				Samples: []int32{5, -2, waveform.NoSample},
			}})
		})
	}
}

func TestRecord_AccumulatesDifferencesAcrossWindows(t *testing.T) {
	segments, err := readFiles(2*time.Second, "r.hea", "r 1 1 3\nr.dat 8 1 8 0 1000 2882", "r.dat", "\x00\x05\x80")
	must.NoError(t, err)
	must.Equal(t, [][]int32{segments[0].Samples, segments[1].Samples}, [][]int32{{1000, 1005}, {877}})
}

func TestRecord_AppliesFrequencySkewAndBaseline(t *testing.T) {
	segments, err := readFiles(time.Hour,
		"r.hea", "\ufeff# comment\r\nr\t3 10/1000(5) 2 10:00:00 01/02/2003\r\n\r\n"+
			"r.dat 80x2 4(8)/uV 8 3 0 0 0 II\r\nr.dat 80:1 2/mmHg 8 3 0 0 0 Left arm \r\nr.dat 80 1 8 0 0 0 0 MLII",
		"r.dat", "\x81\x82\x83\x84\x85\x86\x87\x88")
	must.NoError(t, err)
	must.Equal(t, segments, []waveform.Segment{
		{Signal: waveform.Signal{Name: "ecg_ii", Rate: 20, Unit: "uV", Scale: 0.25, Offset: -2}, Samples: []int32{1, 2, 5, 6}},
		{Signal: waveform.Signal{Name: "left_arm", Rate: 10, Unit: "mmHg", Scale: 0.5, Offset: -1.5}, Samples: []int32{7}},
		{Signal: waveform.Signal{Name: "ecg_ii_2", Rate: 10, Unit: "mV", Scale: 1}, Samples: []int32{4, 8}},
	})
}

func TestRecord_NullSegmentIsGap(t *testing.T) {
	segments, err := readFiles(time.Hour, "r.hea", "r/4 1 10 24\nlayout 0\na 2\n~ 20\na 2", "a.hea", "a 1 10 2\na.dat 80", "a.dat", "\x81\x82")
	must.NoError(t, err)
	must.Equal(t, []waveform.Time{segments[0].Start, segments[1].Start}, []waveform.Time{0, 2200 * waveform.Millisecond})
}

func TestRecord_InvalidRecordIsRejectedWithCause(t *testing.T) {
	for header, expected := range map[string]string{
		"":                                 "no record line",
		"r 2\nr.dat 16":                    "announces 2",
		"r 1 62,5\nr.dat 16":               `line 1: the sampling frequency is "62,5"`,
		"r 1\nr.dat 17":                    "line 2: 17 is not a WFDB signal format",
		"r 1\nr.dat 16 1,5":                `the gain is "1,5"`,
		"r 1\nr.dat 16 200 II":             `the ADC resolution is "II"`,
		"r 1 250 3\nr.dat 16":              "ends after 2 frames",
		"r 1 250 2\nr.dat 16 200 16 0 1 4": "checksum of signal is 3",
		"r 2\nr.dat 16\nr.dat 80":          "both format 16 and format 80",
		"r 1\n../r.dat 16":                 "../r.dat",
		"r 1\nr.dat 516":                   "FLAC",
		"r/1 1\nr 5":                       "segments of its own",
	} {
		_, err := readFiles(time.Hour, "r.hea", header, "r.dat", "\x01\x00\x02\x00")
		must.ErrorContains(t, err, expected)
	}
}

// Each header states its signals' checksums, which ReadFile verifies.
func TestReadFile_ReadsPublicRecords_Volume(t *testing.T) {
	testenv.SkipUnderRaceDetector(t)
	for name, expectedSampleCount := range map[string]int{
		"challenge-2015/v102s":            4 * 75000,
		"mimic3/s25047-2704-05-04-10-44":  2*(543240-25740) + 3525 + 93975,
		"mimic3/s25047-2704-05-04-10-44n": 7 * 72,
		"mimic4/85594648_0007":            15 * 454720,
		"mimic4/mixedsignals":             17 * 14400,
		"mimicdb/03700181":                6*75000 - 4,
		"mitdb/207":                       2 * 650000,
		"ptb/s0010_re":                    15 * 38400,
	} {
		segments, err := ReadFile(testenv.FindDataSet(t, "waveforms/"+name+".hea"), 0)
		must.NoError(t, err)
		sampleCount := 0
		for _, segment := range segments {
			sampleCount += len(segment.Samples)
		}
		must.Equal(t, sampleCount, expectedSampleCount)
	}
}

func TestRecord_CorruptFLACIsError(t *testing.T) {
	data := must.Get(os.ReadFile(filepath.Join(testenv.FindDataSet(t, "waveforms/mimic4"), "mixedsignals_r.dat")))
	for index := 100; index < len(data); index += 331 {
		data[index] ^= 0x55
		_, err := readFiles(time.Hour, "r.hea", "r 1 62.5 14400\nr.dat 516", "r.dat", string(data))
		must.ErrorContains(t, err, "r.dat")
		data[index] ^= 0x55
	}
}

func FuzzRecord(f *testing.F) {
	f.Add("r 2 360 2\nr.dat 212x2:1+1 200(3)/mV 11 1024 995 0 0 MLII\nr.dat 212", "0123456789")
	f.Add("r/2 1 10\n~ 5\ns 2", "0123")
	f.Add("r 2\nr.dat 0\nr.dat 310", "0123456")
	f.Add("r 1\nr.dat 516", "fLaC\x80\x00\x00\x22\x10\x00\x10\x00\x00\x00\x51\x00\x0c\xdc\x17\x70\x00\xf0\x00\x06\xf0\x400123456789abcdef\xff\xf8\xc4\x08\x00")
	f.Fuzz(func(t *testing.T, header, data string) {
		segments, _ := readFiles(time.Second, "r.hea", header, "r.dat", data, "s.hea", "s 1 10\nr.dat 16")
		for _, segment := range segments {
			if len(segment.Samples) == 0 || !waveform.IsValidName(segment.Name) {
				t.Fatalf("the segment %q has %d samples", segment.Name, len(segment.Samples))
			}
		}
	})
}
