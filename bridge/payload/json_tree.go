package payload

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"
)

// jsonTree is a parsed JSON document. The parser is custom because firmware prints NaN and inf,
// which JSON libraries reject, and because rejected entries and unknown fields are stored as they
// were written.
type jsonTree struct {
	source      string
	parseOffset int        // the parser's byte position in source
	nodes       []jsonNode // in document order
}

// nodeIndex is an index into jsonTree.nodes.
type nodeIndex int32

const (
	rootNode nodeIndex = 0
	noNode   nodeIndex = -1
)

type nodeKind uint8

const (
	nodeKindNull      nodeKind = iota // null, NaN or an infinity
	nodeKindBoolean                   // true or false
	nodeKindNumber                    // a JSON number literal
	nodeKindString                    // a quoted JSON string
	nodeKindPlainText                 // a whole message that is unquoted text, such as 120/80
	nodeKindObject
	nodeKindArray
)

type byteRange struct{ start, end int32 }

type jsonNode struct {
	byteRange
	keyRange               byteRange // the member's name in the source, without its quotes
	subtreeEnd             nodeIndex // index of the first node outside this subtree
	kind                   nodeKind
	isMatchedByProfilePath bool // already consumed by a path in the profile
}

var (
	errJSONNestedTooDeep = fmt.Errorf("the JSON is nested past the limit of %d levels", MaxJSONDepth)
	errTooManyJSONValues = fmt.Errorf("the message is over the limit of %d JSON values; send it in smaller parts", MaxJSONValuesPerMessage)
)

func (t *jsonTree) parse(source string) error {
	t.source = source
	t.parseOffset = 0
	t.nodes = t.nodes[:0]
	if err := t.parseValue(byteRange{}, 0); err != nil {
		return err
	}
	if t.parseOffset < len(source) {
		return fmt.Errorf("the JSON ends at byte %d, and more follows; put several readings in an array", t.parseOffset)
	}
	return nil
}

// parseAsText treats the whole source, such as 120/80, as one text node. It returns false if the
// source is too long or looks like malformed JSON.
func (t *jsonTree) parseAsText() bool {
	t.nodes = append(t.nodes[:0], jsonNode{byteRange: byteRange{0, int32(len(t.source))}, subtreeEnd: 1, kind: nodeKindPlainText})
	return len(t.source) <= maxFieldNameBytes && !strings.ContainsAny(t.source, `{["`) && !strings.ContainsFunc(t.source, unicode.IsControl)
}

func (t *jsonTree) newSyntaxError() error {
	if t.parseOffset >= len(t.source) {
		return errors.New("the JSON is cut short; check the size of the device's buffer")
	}
	return fmt.Errorf("the message is not valid UTF-8 JSON at byte %d", t.parseOffset+1)
}

// peek returns the byte at t.parseOffset without consuming it, or 0 at the end of the source.
func (t *jsonTree) peek() byte {
	if t.parseOffset < len(t.source) {
		return t.source[t.parseOffset]
	}
	return 0
}

func (t *jsonTree) skipByteIfEqual(c byte) bool {
	if t.peek() != c {
		return false
	}
	t.parseOffset++
	return true
}

func (t *jsonTree) skipWhitespace() {
	for c := t.peek(); c == ' ' || c == '\n' || c == '\r' || c == '\t'; c = t.peek() {
		t.parseOffset++
	}
}

func (t *jsonTree) skipDigits() bool {
	start := t.parseOffset
	for isDigit(t.peek()) {
		t.parseOffset++
	}
	return t.parseOffset > start
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func (t *jsonTree) parseValue(key byteRange, depth int) error {
	if len(t.nodes) == MaxJSONValuesPerMessage {
		return errTooManyJSONValues
	}
	self, start := len(t.nodes), t.parseOffset
	t.nodes = append(t.nodes, jsonNode{})

	var k nodeKind
	var err error
	ok := true
	switch t.peek() {
	case '{':
		k, err = nodeKindObject, t.parseMembers('}', depth+1)
	case '[':
		k, err = nodeKindArray, t.parseMembers(']', depth+1)
	case '"':
		k, ok = nodeKindString, t.skipString()
	default:
		k = nodeKindNumber
		if !t.skipNumber() {
			t.parseOffset = start
			k, ok = t.skipLiteral()
		}
	}
	if !ok {
		return t.newSyntaxError()
	}
	t.nodes[self] = jsonNode{byteRange: byteRange{int32(start), int32(t.parseOffset)}, keyRange: key, subtreeEnd: nodeIndex(len(t.nodes)), kind: k}
	return err
}

func (t *jsonTree) parseMembers(closingBracket byte, depth int) error {
	if depth > MaxJSONDepth {
		return errJSONNestedTooDeep
	}
	t.parseOffset++
	if t.skipWhitespace(); t.skipByteIfEqual(closingBracket) {
		return nil
	}
	for {
		var key byteRange
		if closingBracket == '}' {
			start := t.parseOffset
			if !t.skipString() {
				return t.newSyntaxError()
			}
			key = byteRange{int32(start + 1), int32(t.parseOffset - 1)}
			if t.skipWhitespace(); !t.skipByteIfEqual(':') {
				return t.newSyntaxError()
			}
			t.skipWhitespace()
		}
		if err := t.parseValue(key, depth); err != nil {
			return err
		}
		if t.skipWhitespace(); t.skipByteIfEqual(closingBracket) {
			return nil
		}
		if !t.skipByteIfEqual(',') {
			return t.newSyntaxError()
		}
		t.skipWhitespace()
	}
}

func (t *jsonTree) skipString() bool {
	if !t.skipByteIfEqual('"') {
		return false
	}
	for ; t.peek() >= ' '; t.parseOffset++ {
		switch t.source[t.parseOffset] {
		case '"':
			t.parseOffset++
			return true
		case '\\':
			t.parseOffset++
			if t.peek() == 'u' {
				for range 4 {
					t.parseOffset++
					if strings.IndexByte("0123456789abcdefABCDEF", t.peek()) < 0 {
						return false
					}
				}
			} else if strings.IndexByte(`"\/bfnrt`, t.peek()) < 0 {
				return false
			}
		}
	}
	return false
}

func (t *jsonTree) skipNumber() bool {
	t.skipByteIfEqual('-')
	if !t.skipByteIfEqual('0') && !t.skipDigits() || t.skipByteIfEqual('.') && !t.skipDigits() {
		return false
	}
	if t.skipByteIfEqual('e') || t.skipByteIfEqual('E') {
		_ = t.skipByteIfEqual('+') || t.skipByteIfEqual('-')
		return t.skipDigits()
	}
	return true
}

func (t *jsonTree) skipLiteral() (nodeKind, bool) {
	word := t.source[t.parseOffset:]
	if end := strings.IndexAny(word, ",]} \t\r\n"); end >= 0 {
		word = word[:end]
	}
	k := nodeKindNull
	if word == "true" || word == "false" {
		k = nodeKindBoolean
	} else if word != "null" && !isNonFiniteLiteral(word) {
		return k, false
	}
	t.parseOffset += len(word)
	return k, true
}

// isNonFiniteLiteral reports whether word is NaN or an infinity as printed by C, Python or
// JavaScript.
func isNonFiniteLiteral(word string) bool {
	return equalsAnyFold(strings.TrimLeft(word, "+-"), "nan", "nan(ind)", "inf", "infinity")
}

func equalsAnyFold(word string, choices ...string) bool {
	return slices.ContainsFunc(choices, func(choice string) bool { return strings.EqualFold(word, choice) })
}

// iterateChildren yields the members of an object or the elements of an array.
func (t *jsonTree) iterateChildren(parent nodeIndex) iter.Seq[nodeIndex] {
	return func(yield func(nodeIndex) bool) {
		for n := parent + 1; n < t.nodes[parent].subtreeEnd; n = t.nodes[n].subtreeEnd {
			if !yield(n) {
				return
			}
		}
	}
}

// getRawText returns the source text of node n.
func (t *jsonTree) getRawText(n nodeIndex) string { return t.source[t.nodes[n].start:t.nodes[n].end] }

// getKey returns the unescaped name of the object member at node n.
func (t *jsonTree) getKey(n nodeIndex) string {
	return unescapeJSONString(t.source[t.nodes[n].keyRange.start:t.nodes[n].keyRange.end])
}

// getText returns the value of node n as text, unquoted and trimmed. It returns "" for null.
func (t *jsonTree) getText(n nodeIndex) string {
	switch raw := t.getRawText(n); t.nodes[n].kind {
	case nodeKindString:
		return strings.TrimSpace(unescapeJSONString(raw[1 : len(raw)-1]))
	case nodeKindPlainText:
		return toValidUTF8(raw)
	case nodeKindNull:
		return ""
	default:
		return raw
	}
}
