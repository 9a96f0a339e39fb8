package er7

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// MaxBatchMessages is the most messages that one frame may hold.
const MaxBatchMessages = 1000

// A MessageBatch holds the unparsed HL7 messages of one MLLP frame.
type MessageBatch struct {
	Messages                [][]byte // each is an input for Parse
	hasBatchHeaderOrTrailer bool     // the frame has a file or batch header or trailer
}

// SplitBatch splits frame into messages at each MSH segment, and omits the FHS, BHS, BTS and FTS
// segments. Segments with no preceding MSH form a message of their own, which Parse rejects. On an
// error, the result holds the whole frame as its only message.
func SplitBatch(frame []byte) (MessageBatch, error) {
	var batch MessageBatch
	inMessage := false
	for line := range bytes.FieldsFuncSeq(bytes.TrimLeft(frame, skippedLeadingCharacters), isSegmentEnd) {
		name := string(line[:min(len(line), len("MSH"))])
		switch {
		case slices.Contains([]string{"FHS", "BHS", "BTS", "FTS"}, name):
			batch.hasBatchHeaderOrTrailer = true
			inMessage = false
			continue
		case len(bytes.TrimSpace(line)) == 0:
			continue
		case name == "MSH" || !inMessage:
			if len(batch.Messages) == MaxBatchMessages {
				return MessageBatch{Messages: [][]byte{frame}}, fmt.Errorf("the batch has over %d messages", MaxBatchMessages)
			}
			batch.Messages = append(batch.Messages, nil)
			inMessage = true
		}
		last := &batch.Messages[len(batch.Messages)-1]
		*last = append(append(*last, line...), '\r')
	}
	if !batch.hasBatchHeaderOrTrailer && len(batch.Messages) <= 1 {
		batch.Messages = [][]byte{frame}
	}
	return batch, nil
}

// JoinAcks returns the frame that acknowledges b, given acks, the acknowledgements of b's messages.
// It returns nil if no message requested one. A batch with a header or trailer is acknowledged by a
// batch.
func (b MessageBatch) JoinAcks(acks [][]byte, now time.Time) []byte {
	joined := slices.Concat(acks...)
	if !b.hasBatchHeaderOrTrailer || len(acks) == 0 && len(b.Messages) > 0 {
		return joined
	}
	header := fmt.Sprintf("BHS|^~\\&|||||%s\r", FormatTime(now))
	trailer := FormatSegment("BTS", FieldsByNumber{1: EscapedText(strconv.Itoa(len(acks)))})
	return slices.Concat([]byte(header), joined, []byte(trailer))
}
