package mllp_test

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/wardwire/wardwire/services/hl7/mllp"
)

func TestRead_HandlesSplitJoinedAndTruncatedFrames(t *testing.T) {
	const stream = "\x0bone\x1c\r\x0btwo\x1c\r\n\x00\x0blost\x0bthree\x1c\x0bunfinished"
	for _, source := range []io.Reader{strings.NewReader(stream), iotest.OneByteReader(strings.NewReader(stream))} {
		var got []string
		r := bufio.NewReader(source)
		message, err := mllp.Read(r)
		for ; err == nil; message, err = mllp.Read(r) {
			got = append(got, string(message))
		}
		if !slices.Equal(got, []string{"one", "two", "three"}) || !errors.Is(err, io.EOF) {
			t.Errorf("read %q, then %v", got, err)
		}
	}
}

func TestRead_SkipsOversizedMessage(t *testing.T) {
	var stream bytes.Buffer
	for _, size := range []int{10 * mllp.MaxMessageBytes, mllp.MaxMessageBytes} {
		_ = mllp.Write(&stream, bytes.Repeat([]byte("x"), size))
	}
	r := bufio.NewReader(&stream)
	for _, expected := range []error{mllp.ErrTooLarge, nil} {
		if message, err := mllp.Read(r); len(message) != mllp.MaxMessageBytes || !errors.Is(err, expected) {
			t.Errorf("read %d bytes and %v, expected %v", len(message), err, expected)
		}
	}
}

func TestRead_RejectsFrameInsideHTTP(t *testing.T) {
	if _, err := mllp.Read(bufio.NewReader(strings.NewReader("POST / HTTP/1.1\r\n\r\n\x0bMSH\x1c\r"))); !errors.Is(err, mllp.ErrNotMLLP) {
		t.Errorf("got %v", err)
	}
}

func TestRead_SkipsOnlyPlainTextBeforeAFrame(t *testing.T) {
	for preamble, skipped := range map[string]bool{
		"\uFEFF": true, "Connected to gateway 3\r\n": true, "PING\x00": true,
		"POST /" + strings.Repeat("a", 5000) + " HTTP/1.1\r\n\r\n": false,
		"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03":             false,
		"MSH|^~\\&|unframed\r":                                     false,
	} {
		message, err := mllp.Read(bufio.NewReader(strings.NewReader(preamble + "\x0bone\x1c\r")))
		if skipped && string(message) != "one" || !skipped && !errors.Is(err, mllp.ErrNotMLLP) {
			t.Errorf("after %.40q, read %q and %v", preamble, message, err)
		}
	}
}
