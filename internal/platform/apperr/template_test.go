package apperr

import (
	"encoding/json"
	"errors"
	"math"
	"net/url"
	"testing"
)

func TestFormat_ReturnsMessageAndParams(t *testing.T) {
	for _, c := range []struct {
		template                        string
		args                            []any
		expectedMessage, expectedParams string
	}{
		{"send {}, or 100%", nil, "send {}, or 100%", `{}`},
		{"bed {bed:q} of {max}, {max}", []any{"{max}%d", 3}, `bed "{max}%d" of 3, 3`, `{"bed":"{max}%d","max":3}`},
		{"{id:.3q}", []any{"abcdef"}, `"abc"`, `{"id":"abc"}`},
		{"{all}; {any:or}; {all:and}", []any{[]string{"a", "b"}, []string{"c", "d"}}, "a, b; c or d; a and b", `{"all":["a","b"],"any":["c","d"]}`},
		{"{min:g} {max:g} {separator:q}", []any{0.5, math.Inf(1), ';'}, "0.5 +Inf ';'", `{"max":"+Inf","min":0.5,"separator":";"}`},
		{"{url} {reason}", []any{&url.URL{Path: "/a"}, errors.New("b")}, "/a b", `{"reason":"b","url":"/a"}`},
		{"row: {reason}", []any{Invalid.New("too_long", "over {max}", 2)}, "row: over 2", `{"reason":{"code":"too_long","params":{"max":2}}}`},
		{"{reason:.4v}", []any{Invalid.New("too_long", "over {max}", 2)}, "over", `{"reason":"over"}`},
	} {
		message, params := Format(c.template, c.args...)
		encoded, err := json.Marshal(params)
		if err != nil || message != c.expectedMessage || string(encoded) != c.expectedParams {
			t.Errorf("%q gave %q, %s, %v; expected %q, %s", c.template, message, encoded, err, c.expectedMessage, c.expectedParams)
		}
	}
}
