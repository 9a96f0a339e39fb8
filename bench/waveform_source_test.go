package bench

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/platform/wfdb"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// A bedRecording is half an hour of a real bed's five signals, 937 samples a second, from which
// messages are cut.
type bedRecording []waveform.Segment

const recordingSeconds = 1800

func loadBedRecording(t testing.TB) bedRecording {
	return must.Get(wfdb.ReadFile(testenv.FindDataSet(t, "waveforms/mimic4/85594648_0007.hea"), 0))
}

// cutSegments returns secondCount seconds of each signal from second, timed from origin.
func (r bedRecording) cutSegments(origin waveform.Time, second, secondCount int) []waveform.Segment {
	segments := make([]waveform.Segment, len(r))
	for i, whole := range r {
		segments[i] = whole.Clip(vitals.Span{From: vitals.Time(second) * 1000, To: vitals.Time(second+secondCount) * 1000})
		segments[i].Start += origin
	}
	return segments
}

// A messageTemplate is a JSON waveform message with its samples formatted in advance, so that the
// load generator needs little of the shared CPU.
type messageTemplate struct {
	starts      []waveform.Time
	signalsJSON [][]byte // each lacks its opening brace and time
	sampleCount int
}

// buildTemplates divides r into messages of secondCount seconds.
func (r bedRecording) buildTemplates(secondCount int) (templates []messageTemplate) {
	for second := 0; second < recordingSeconds; second += secondCount {
		var template messageTemplate
		for _, s := range r.cutSegments(0, second, secondCount) {
			text := fmt.Appendf(nil, `,"name":%q,"rate":%v,"unit":%q,"scale":%v,"offset":%v,"samples":[`, s.Name, s.Rate, s.Unit, s.Scale, s.Offset)
			for _, sample := range s.Samples {
				if sample == waveform.NoSample {
					text = append(text, "null,"...)
					continue
				}
				text = append(strconv.AppendInt(text, int64(sample), 10), ',')
				template.sampleCount++
			}
			template.starts = append(template.starts, s.Start)
			template.signalsJSON = append(template.signalsJSON, append(text[:len(text)-1], "]}"...))
		}
		templates = append(templates, template)
	}
	return templates
}

// appendJSON appends the message, with the recording's start at origin.
func (m messageTemplate) appendJSON(payload []byte, origin time.Time) []byte {
	payload = append(payload, `{"signals":[`...)
	for i, signal := range m.signalsJSON {
		payload = strconv.AppendInt(append(payload, `{"time":`...), int64((waveform.FromTime(origin) + m.starts[i]).ToMillis()), 10)
		payload = append(append(payload, signal...), ',')
	}
	return append(payload[:len(payload)-1], "]}"...)
}
