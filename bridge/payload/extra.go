package payload

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/go-faster/jx"
)

// extraField is a field that is not a measured value. It is stored in Reading.Extra.
type extraField struct {
	key       string
	valueNode nodeIndex // the value, or noNode
	valueText string    // the value, if valueNode is noNode
}

func (d *decoder) addExtraNode(key string, n nodeIndex) {
	d.extraFields = append(d.extraFields, extraField{key: key, valueNode: n})
}

func (d *decoder) addExtraText(key, text string) {
	d.extraFields = append(d.extraFields, extraField{key: key, valueNode: noNode, valueText: text})
}

// encodeExtras returns the current entry's extra fields as a JSON object, or "" if there are none.
// A repeated key gets a suffix such as #2, since most JSON parsers would keep only one value per
// key.
func (d *decoder) encodeExtras() string {
	if len(d.extraFields) == 0 {
		return ""
	}
	w := jx.GetWriter()
	defer jx.PutWriter(w)
	uses := map[string]int{}

	w.ObjStart()
	for i, e := range d.extraFields {
		if i > 0 {
			w.Comma()
		}
		key := e.key
		for uses[key] > 0 {
			uses[e.key]++
			key = e.key + "#" + strconv.Itoa(uses[e.key])
		}
		uses[key] = 1
		w.FieldStart(key)
		if e.valueNode == noNode {
			w.Str(e.valueText)
		} else {
			d.encodeNode(w, e.valueNode)
		}
	}
	w.ObjEnd()
	return string(w.Buf)
}

// encodeNode writes node n to w as strict JSON, preserving numbers and string escapes as the device
// sent them.
func (t *jsonTree) encodeNode(w *jx.Writer, n nodeIndex) {
	switch raw := t.getRawText(n); t.nodes[n].kind {
	case nodeKindNull:
		w.Null()
	case nodeKindPlainText:
		w.Str(t.getText(n))
	case nodeKindObject, nodeKindArray:
		w.RawStr(raw[:1])
		for child := range t.iterateChildren(n) {
			if child > n+1 {
				w.Comma()
			}
			if t.nodes[n].kind == nodeKindObject {
				w.FieldStart(t.getKey(child))
			}
			t.encodeNode(w, child)
		}
		w.RawStr(raw[len(raw)-1:])
	default:
		w.RawStr(toValidUTF8(raw))
	}
}

// unescapeJSONString decodes the contents of a JSON string, given without its quotes.
func unescapeJSONString(quoted string) string {
	quoted = toValidUTF8(quoted)
	if strings.IndexByte(quoted, '\\') < 0 {
		return quoted
	}
	var plain string
	_ = json.Unmarshal([]byte(`"`+quoted+`"`), &plain) // the parser has already validated the string
	return plain
}

// toValidUTF8 replaces each run of bytes that are not UTF-8 with U+FFFD.
func toValidUTF8(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
