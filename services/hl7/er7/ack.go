package er7

import (
	"cmp"
	"crypto/rand"
	"time"

	"golang.org/x/text/encoding"
)

// NewControlID returns a random message control id (MSH-10) of 20 characters, which fits the length
// limit of every HL7 version.
func NewControlID() string { return rand.Text()[:20] }

// BuildAck returns the acknowledgement that m's header requests, in m's delimiters and character
// set, or nil if the header requests none. If rejectReason is not empty, the acknowledgement is
// negative and carries that reason. m may be nil.
func (m Message) BuildAck(rejectReason string, now time.Time) []byte {
	h := m.Header()
	if len(m) == 0 {
		h.messageSyntax = standardSyntax
	}
	outcome, condition := "A", "SU"
	if rejectReason != "" {
		outcome, condition = "R", "ER"
	}
	accept, application := h.Field(15).String(), h.Field(16).String()
	isRequested := func(mode string) bool { return mode == "AL" || mode == condition }
	enhanced := func(mode string) bool { return mode == "AL" || mode == "NE" || mode == "ER" || mode == "SU" }
	switch {
	case h.Field(9).String() == "ACK":
		return nil
	case isRequested(accept):
		outcome = "C" + outcome
	case isRequested(application), !enhanced(accept) && !enhanced(application):
		outcome = "A" + outcome
	default:
		return nil
	}

	echo := func(n int) EscapedText { return EscapedText(h.Field(n).raw) }
	kind := "ACK" + h.componentSeparator + h.Field(9).Component(2).raw
	if h.Field(9).Component(3).raw != "" {
		kind += h.componentSeparator + "ACK"
	}
	ack := h.formatSegment("MSH", FieldsByNumber{
		3: echo(5), 4: echo(6), 5: echo(3), 6: echo(4), 7: EscapedText(h.escapeText(now.Format("20060102150405-0700"))),
		9: EscapedText(kind), 10: EscapedText(NewControlID()), 11: cmp.Or(echo(11), "P"), 12: cmp.Or(echo(12), "2.6"), 18: echo(18),
	}) + h.formatSegment("MSA", FieldsByNumber{1: EscapedText(outcome), 2: echo(10), 3: EscapedText(h.escapeText(rejectReason))})

	data, _ := encoding.ReplaceUnsupported(h.charset.NewEncoder()).Bytes([]byte(ack)) // unsupported characters are replaced, so it cannot fail
	return data
}
