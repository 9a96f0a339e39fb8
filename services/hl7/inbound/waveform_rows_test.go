package inbound

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const (
	testWaveformOBR = "PV1|||icu^^1\rOBR|1||1|69121^MDC_OBS_WAVE_CTS^MDC|||20260101115959.500+0000|20260101115959.508+0000\r"
	testECGRow      = "OBX|1|NA|131330^MDC_ECG_ELEC_POTL_II^MDC|1.5.0.1|4^7^-32768^12|uV^uV^UCUM|||||R\r"
)

// describeWaveforms returns a line for each segment of r, and then its reasons for parking.
func describeWaveforms(r *parsedORU) (lines []string) {
	for _, group := range r.waveGroups {
		for _, s := range group.segments {
			line := fmt.Sprintf("%s %s %s %vHz x%v%s %v", group.deviceID, s.Name, s.Start.ToTime().Format("15:04:05.000"), s.Rate, s.Scale, s.Unit, s.Samples)
			lines = append(lines, strings.ReplaceAll(line, fmt.Sprint(waveform.NoSample), "gap"))
		}
	}
	slices.Sort(lines)
	return append(lines, r.parkReasons...)
}

func TestParseORU_DecodesWaveformDialects(t *testing.T) {
	for name, c := range map[string]struct {
		body     string
		expected []string
	}{
		"IHE": {testWaveformOBR + testECGRow +
			"OBX|2|NM|68320^MDC_ATTR_SAMPLE_RATE^MDC|1.5.0.1.1|240|264608^MDC_DIM_PER_SEC^MDC|||||R\r" +
			"OBX|3|NM|197376^MDC_EVT_DATA_INVALID^MDC|1.5.0.1.2.1|-32768||||||R\r" +
			"OBX|4|NM|197378|1.5.0.1.2.2|4||||||R\r" +
			"OBX|5|NM|67945^MDC_ATTR_SA_MSMT_RES^MDC|1.5.0.1.3|2.44|uV^uV^UCUM|||||R\r" +
			"OBX|6|NM|0^MDC_ATTR_SPD_SWEEP_DEFAULT^MDC|1.5.0.1.4|25\r",
			[]string{"icu.1 ecg_ii 11:59:59.500 240Hz x2.44uV [gap 7 gap 12]"}},
		"Mindray": {"PV1|||icu^^2\rOBR|1||1|CONTINUOUS WAVEFORM|||20260101195958000+0800|20260101195959000+0800\r" +
			"OBX|1|NA|131329^MDC_ECG_ELEC_POTL_I^MDC|1.7.6.131329|-64^32767^56|262656^MDC_DIM_DIMLESS^MDC\r" +
			"OBX|2|NM|0^MDC_ATTR_SAMP_RATE^MDC|1.7.6.131329.1|500|264640^MDC_DIM_HZ^MDC\r" +
			"OBX|3|NM|2327^MDC_ATTR_NU_MSMT_RES^MDC|1.7.6.131329.2|0.001221|266418^MDC_DIM_MILLI_VOLT^MDC\r" +
			"OBX|4|NM|262196^MDC_EVT_INOP^MDC|1.7.6.131329.3|32767\r" +
			"OBX|5|NA|151764^MDC_FLOW_AWAY^MDC|1.7.6.1313|32767^1|262656^MDC_DIM_DIMLESS^MDC\r" +
			"OBX|6|NM|0^MDC_ATTR_SAMP_RATE^MDC|1.7.6.1313.1|50|264640^MDC_DIM_HZ^MDC\r",
			[]string{"icu.2 ecg_i 11:59:58.000 500Hz x0.001221mV [-64 gap 56]", "icu.2 flow_away 11:59:58.000 50Hz x1 [32767 1]"}},
		"Philips": {testWaveformOBR + "OBX|1|NA|131330^MDC_ECG_ELEC_POTL_II^MDC|1.2.1.1|1^2^^4|10.mV/4096^^UCUM\r",
			[]string{"icu.1 ecg_ii 11:59:59.500 500Hz x0.00244140625mV [1 2 gap 4]"}},
		"shared rate, decimals and two arterial lines": {testWaveformOBR + "OBX|1|NM|68320|1.1.1.0.1|125\r" +
			"OBX|2|NA|150032|1.1.1.1|80.5^90|mm[Hg]\rOBX|3|NA|150036|1.1.1.2|70^71|mm[Hg]\r",
			[]string{"icu.1 abp 11:59:59.500 125Hz x0.1mm[Hg] [805 900]", "icu.1 abp_2 11:59:59.500 125Hz x1mm[Hg] [70 71]"}},
		"flagged invalid": {testWaveformOBR + "OBX|1|NA|131330|1|0^0^0^0|||INV\r", nil},
	} {
		t.Run(name, func(t *testing.T) { must.Equal(t, describeWaveforms(parseTestORU(testORUHeader+c.body)), c.expected) })
	}
}

func TestParseORU_ParksUnusableWaveformAndKeepsNumbers(t *testing.T) {
	for expected, body := range map[string]string{
		`sample 2 is "x"`:      testWaveformOBR + "OBX|1|NA|131330|1|1^x\r",
		"has no sample rate":   "OBR|1||1|69121|||20260101115959\r" + testECGRow,
		"time in OBR-7":        "OBR|1||1|69121\r" + testECGRow,
		`rate "fast"`:          testWaveformOBR + testECGRow + "OBX|2|NM|68320|1.5.0.1.1|fast\r",
		`resolution "2,44"`:    testWaveformOBR + testECGRow + "OBX|2|NM|67945|1.5.0.1.1|2,44\r",
		"flagged in OBX-8":     testWaveformOBR + "OBX|1|NA|131330|1|1^2|||DEMO\r",
		`for device "unknown"`: testWaveformOBR + "OBX|1|NA|131330|1|1^2" + strings.Repeat("|", 13) + "unknown\r",
	} {
		r := parseTestORU(testORUHeader + "PV1|||icu^^1\rOBR\r" + formatOBX("", "147842", "61", "") + body)
		if lines := describeWaveforms(r); len(lines) != 1 || !strings.Contains(lines[0], expected) || len(r.readingsByKey) != 1 {
			t.Errorf("got %q and %d readings, expected one reading and a reason that contains %q", lines, len(r.readingsByKey), expected)
		}
	}
}

func TestParseORU_BloodPressureArrayIsNotWaveform(t *testing.T) {
	r := parseTestORU(testORUHeader + "PV1|||icu^^1\rOBR|1||1|182777000|||20260101115959|20260101120000\rOBX|1|NA|150032|1|120^80^93\r")
	must.Equal(t, []int{len(r.waveGroups), len(r.readingsByKey), len(r.parkReasons)}, []int{0, 1, 0})
}

func TestListPatientCheckTimes_HoldsCoverWholeSpanAcrossHour(t *testing.T) {
	hour := vitals.FromTime(time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC))
	span := vitals.Span{From: hour.Add(-100 * time.Second), To: hour.Add(7 * time.Second)}
	var heldDuration time.Duration
	for _, h := range (hold.MRNMismatch{ReadingTimes: listPatientCheckTimes(span)}).BuildHolds("p2") {
		for _, period := range h.HeldPeriods {
			heldDuration += period.To.Sub(period.From)
		}
	}
	must.Equal(t, heldDuration, span.To.Sub(span.From))
}

func FuzzParseORU_WaveformsHaveValidNames(f *testing.F) {
	f.Add(testWaveformOBR + testECGRow + "OBX|2|NM|68320|1.5.0.1.1|240\rOBX|3|NM|67945||2.44|10.mV/4096\rOBX|4|NA|^é|1|1.5^^2\r")
	f.Fuzz(func(t *testing.T, body string) {
		for _, group := range parseTestORU(testORUHeader + body).waveGroups {
			for _, segment := range group.segments {
				if !waveform.IsValidName(segment.Name) || len(segment.Samples) == 0 {
					t.Errorf("the waveform %q has %d samples", segment.Name, len(segment.Samples))
				}
			}
		}
	})
}
