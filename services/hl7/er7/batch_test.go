package er7_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/services/hl7/er7"
)

func TestSplitBatch_SplitsAtEachMSH(t *testing.T) {
	for frame, expected := range map[string]string{
		"MSH|1\nPID": `["MSH|1\nPID"]`,
		"":           `[""]`,
		"\uFEFFFHS|\rBHS|\rMSH|1\nPID|\xe9\r\nMSH|2\rBTS|2\rFTS|1\r \r": `["MSH|1\rPID|\xe9\r" "MSH|2\r"]`,
		"MSH|1\rMSH|2":             `["MSH|1\r" "MSH|2\r"]`,
		"BHS|\rBTS|0":              `[]`,
		"BHS|\rMSH|1\rBTS|1\rOBX|": `["MSH|1\r" "OBX|\r"]`,
	} {
		if batch, err := er7.SplitBatch([]byte(frame)); fmt.Sprintf("%q", batch.Messages) != expected || err != nil {
			t.Errorf("%q gives %q and %v, expected %s", frame, batch.Messages, err, expected)
		}
	}
	if batch, err := er7.SplitBatch(bytes.Repeat([]byte("MSH|\r"), er7.MaxBatchMessages+1)); err == nil || len(batch.Messages) != 1 {
		t.Errorf("a batch over the limit gives %d messages and %v", len(batch.Messages), err)
	}
}

func TestJoinAcks_AnswersABatchWithABatch(t *testing.T) {
	batch, _ := er7.SplitBatch([]byte("BHS|\rMSH|1\rMSH|2\rBTS|2"))
	answer := string(batch.JoinAcks([][]byte{[]byte("MSH|a\r"), []byte("MSH|b\r")}, time.Now()))
	if !strings.HasPrefix(answer, `BHS|^~\&|`) || !strings.HasSuffix(answer, "\rMSH|a\rMSH|b\rBTS|2\r") {
		t.Errorf("the answer is %q", answer)
	}
	if answer := batch.JoinAcks(nil, time.Now()); answer != nil {
		t.Errorf("messages that ask for no answer get %q", answer)
	}
}

func FuzzSplitBatch_KeepsEveryOBX(f *testing.F) {
	f.Add([]byte("FHS|\rBHS|\rMSH|1\rOBX|1\nMSH|2\rBTS|2\rOBX|2"))
	f.Fuzz(func(t *testing.T, frame []byte) {
		batch, _ := er7.SplitBatch(frame)
		joined := append([]byte("\r"), bytes.Join(batch.Messages, []byte("\r"))...)
		if row := []byte("\rOBX|"); bytes.Count(joined, row) < bytes.Count(frame, row) {
			t.Errorf("a row of %q is missing from %q", frame, batch.Messages)
		}
	})
}
