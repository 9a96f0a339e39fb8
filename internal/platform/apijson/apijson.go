// Package apijson encodes the JSON of API responses and events.
package apijson

import (
	"io"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

var options = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv2.FormatNilSliceAsNull(false), jsonv2.FormatNilMapAsNull(false))

// Marshal encodes value as encoding/json does, except that a nil slice is [] and a nil map is {}.
// A client therefore never receives null for an array or an object with arbitrary keys.
func Marshal(value any) ([]byte, error) { return jsonv2.Marshal(value, options) }

// Write writes value to w as Marshal encodes it, followed by a line feed. Unlike Marshal, it does
// not escape the characters that are special in HTML.
func Write(w io.Writer, value any) error {
	encoded, err := jsonv2.Marshal(value, options, jsontext.EscapeForHTML(false))
	if err == nil {
		_, err = w.Write(append(encoded, '\n'))
	}
	return err
}
