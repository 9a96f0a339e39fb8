// Package mllp frames HL7 messages on a stream, as the Minimal Lower Layer
// Protocol does.
package mllp

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
)

// MaxMessageBytes is the size of the largest message that Read returns whole.
const MaxMessageBytes = 1 << 20

const (
	startBlockByte = 0x0B
	endBlockByte   = 0x1C
)

var (
	// ErrTooLarge is returned by Read, with the first MaxMessageBytes of a longer message. Read has
	// skipped the rest of the message, so the caller can read the next one.
	ErrTooLarge = errors.New("the message is over the limit of 1 MiB")

	// ErrNotMLLP means that the peer uses another protocol. Read does not skip ahead to a frame,
	// because a web page could then post one to a loopback port.
	ErrNotMLLP = errors.New("the peer does not speak MLLP; check whether both ends expect TLS")
)

// Read returns the next framed message from r. If a new frame starts before the current one ends,
// Read drops the incomplete message, which was never acknowledged and so is still held by its
// sender.
func Read(r *bufio.Reader) ([]byte, error) {
	var message []byte
	for started, isTooLarge := false, false; ; {
		switch c, err := r.ReadByte(); {
		case err != nil:
			return nil, err
		case c == startBlockByte:
			message, started, isTooLarge = message[:0], true, false
		case !started && c <= ' ' && len(message) == 0: // the carriage return that ends a frame, or a keepalive
		case !started:
			message = append(message, c)
			if !isSkippablePreamble(message) {
				return nil, ErrNotMLLP
			}
		case c == endBlockByte && isTooLarge:
			return message, ErrTooLarge
		case c == endBlockByte:
			return message, nil
		case len(message) == MaxMessageBytes:
			isTooLarge = true
		default:
			message = append(message, c)
		}
	}
}

// maxPreambleBytes is how many bytes of text may come before a frame.
const maxPreambleBytes = 4096

// isSkippablePreamble reports whether preamble, the bytes before a frame, can be a banner or a byte
// order mark. It reports false for HTTP, a binary protocol such as TLS, or a message that lacks its
// start block. Earlier calls must have checked all but the last byte.
func isSkippablePreamble(preamble []byte) bool {
	last := preamble[len(preamble)-1]
	return len(preamble) <= maxPreambleBytes && (last >= ' ' || strings.IndexByte("\x00\t\r\n", last) >= 0) &&
		!bytes.HasSuffix(preamble, []byte(" HTTP/")) && !bytes.HasSuffix(preamble, []byte("MSH|"))
}

// Write frames message and sends it to w in a single write, since some peers expect a whole frame
// in one read.
func Write(w io.Writer, message []byte) error {
	_, err := w.Write(slices.Concat([]byte{startBlockByte}, message, []byte{endBlockByte, '\r'}))
	return err
}
