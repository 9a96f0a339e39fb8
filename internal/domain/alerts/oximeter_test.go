package alerts

import (
	"strings"
	"testing"
)

func TestMergeOximeterProbeOff_RaisesOneAlertAndSuppressesNoOther(t *testing.T) {
	const (
		sounds       = "0 medium SpO2 probe off sounds; "
		acknowledged = "1 medium SpO2 probe off acknowledged"
	)
	for name, c := range map[string]struct{ steps, expected string }{
		"both measures, with an intermittent signal": {
			"0 spo2 null; 0 pulse null; 1 ack; 5 spo2 97; 5 pulse 70; 9 pulse null; 9 spo2 null; 20 spo2 97; 20 pulse 70; 99 wait",
			sounds + acknowledged + "; 50 medium SpO2 probe off resolved"},
		"pulse first": {
			"0 pulse null; 1 spo2 null; 2 ack; 3 pulse null",
			"0 medium Pulse probe off sounds; 1 medium SpO2 probe off goes on; 2 medium SpO2 probe off acknowledged"},
		"another measure": {
			"0 spo2 null; 0 pulse null; 0 heart_rate null", sounds + "0 medium Heart rate probe off sounds"},
		"pulse lost after the acknowledgement": {
			"0 spo2 null; 1 ack; 60 pulse null", sounds + acknowledged + "; 60 medium Pulse probe off sounds"},
		"only SpO2 returns": {
			"0 spo2 null; 0 pulse null; 1 ack; 2 spo2 97; 20 pulse null; 40 pulse null",
			sounds + acknowledged + "; 32 medium SpO2 probe off resolved; 40 medium Pulse probe off sounds"},
		"a pulse breach reminds only once the pulse returns": {
			"0 pulse 20; 0 ack; 170 pulse 20; 171 spo2 null; 171 pulse null; 172 wait; 200 pulse 20; 201 wait",
			"0 high Pulse low sounds; 0 high Pulse low acknowledged; 171 medium SpO2 probe off sounds; 200 high Pulse low sounds"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newTimelineFixture(t)
			for line := range strings.SplitSeq(c.steps, ";") {
				b.runScriptStep(line)
			}
			if actual := strings.Join(b.revisionLog, "; "); actual != c.expected {
				t.Errorf("\n  actual %s\nexpected %s", actual, c.expected)
			}
		})
	}
}
