package simulator

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/charset"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func parseAndFormatRecording(file string) string {
	rec, err := ReadRecording(strings.NewReader(file), charset.EncodingChoice{})
	if err != nil {
		return err.Error()
	}
	var text string
	for _, r := range rec.ToReadingsEndingAt(fixedReadingsEndTime) {
		text += fmt.Sprint(r.Time.Sub(fixedReadingsEndTime), r.Values, r.Units, " ")
	}
	return strings.NewReplacer("map[]", "", "map[", "[").Replace(text) + fmt.Sprint(rec.IgnoredColumnNames)
}

func TestReadRecording_ParsesLayoutsAndTimeFormats(t *testing.T) {
	for _, c := range [][2]string{
		{"Time [s], HR, RESP, SpO2\n-1,60,,NaN\n-0,61,0,96\n0,62,,\n", "-1s [heart_rate:60 spo2:NaN]  0s [heart_rate:61 respiratory_rate:0 spo2:96]  0s [heart_rate:62]  []"},
		{"time [min];Temp (°F);Notes\n1,5;98,6;x\n0;99;\n", "-1m30s [temperature:99] [temperature:°F] 0s [temperature:98.6] [temperature:°F] [Notes]"},
		{"timestamp,hr\n2020-01-01 23:59:59,60\n2020-01-02T00:00:01Z,61\n", "-2s [heart_rate:60]  0s [heart_rate:61]  []"},
		{
			"Time,Parameter,Value\n00:00,Age,50\n00:05,HR,70\n47:05,DiasABP,50\n47:05,HR,0\n47:05,HR,1\n47:05,NIDiasABP,60\n47:05,NISysABP,110\n47:05,SysABP,100\n",
			"-47h0m0s [heart_rate:70]  0s [arterial_diastolic:50 arterial_systolic:100 diastolic:60 heart_rate:0 systolic:110]  0s [heart_rate:1]  [Age]",
		},
		{"time,hr\n23:59,60\n00:00,61\n", `line 3: time "00:00" is before`},
		{"time,hr\n1,60\n00:02,61\n", `line 3: time "00:02" is not written like the first`},
		{"time,hr\n1798884000000,60\n", `line 2: time "1798884000000" is not a time`},
		{"timestamp,hr\n46085.4166666667,60\n", `line 2: time "46085.4166666667" may be seconds or a spreadsheet's date`},
		{"time [s],hr\n46085,60\n46086,61\n", "-1s [heart_rate:60]  0s [heart_rate:61]  []"},
		{"time,hr\n,60\n", `line 2: time "" is not a time`},
		{"time,hr\n1,fast\n", `line 2: heart_rate "fast" is not a number`},
		{"time,colour\n1,red\n", "the recording holds no vital signs"},
	} {
		if got := parseAndFormatRecording(c[0]); !strings.HasPrefix(got, c[1]) {
			t.Errorf("%q:\n got %s\nexpected %s", c[0], got, c[1])
		}
	}
}

func TestReadRecording_ReadsEveryValueOfPublicDataSets_Volume(t *testing.T) {
	testenv.SkipUnderRaceDetector(t)
	for _, set := range []struct{ dir, files, value string }{
		{"bidmc-numerics", "*.csv", `,(\d|NaN)`},
		{"physionet-2012", "1*.txt", `,(HR|RespRate|Temp|Weight|Glucose|FiO2|(NI)?(SysABP|DiasABP|MAP)),`},
	} {
		paths, _ := filepath.Glob(filepath.Join(testenv.FindDataSet(t, set.dir), set.files))
		if len(paths) < 30 {
			t.Errorf("%s has %d files", set.dir, len(paths))
		}
		for _, path := range paths {
			file, err := os.ReadFile(path)
			must.NoError(t, err)
			rec, err := ReadRecording(strings.NewReader(string(file)), charset.EncodingChoice{})
			must.NoError(t, err)
			got := 0
			for _, r := range rec.ToReadingsEndingAt(fixedReadingsEndTime) {
				got += len(r.Values)
			}
			if expected := len(regexp.MustCompile(set.value).FindAll(file, -1)); got != expected {
				t.Errorf("%s: read %d values of %d", path, got, expected)
			}
		}
	}
}

func FuzzReadRecording_DurationIsNeverNegative(f *testing.F) {
	f.Add("Time [s], HR\n-0,NaN\n1e3,4")
	f.Add("Time,Parameter,Value\n47:05,HR,0\n")
	f.Fuzz(func(t *testing.T, file string) {
		if rec, err := ReadRecording(strings.NewReader(file), charset.EncodingChoice{}); err == nil && rec.Duration() < 0 {
			t.Errorf("its length is %v", rec.Duration())
		}
	})
}
