package apijson

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestMarshal_EncodesNilCollectionsAsEmpty(t *testing.T) {
	type item struct {
		List    []int           `json:"list"`
		Map     map[string]int  `json:"map"`
		Omitted []int           `json:"omitted,omitempty"`
		Zero    int             `json:"zero,omitempty"`
		Number  *int            `json:"number"`
		Raw     json.RawMessage `json:"raw"`
	}
	encoded := must.Get(Marshal(map[string][]item{"a": {{Raw: []byte("[1]")}}, "b": nil}))
	must.Equal(t, string(encoded), `{"a":[{"list":[],"map":{},"number":null,"raw":[1]}],"b":[]}`)
}

func TestMarshal_MatchesStandardEncodingOtherwise(t *testing.T) {
	type embedded struct {
		Count int64 `json:"count,string"`
	}
	value := struct {
		embedded
		Numbers  []float64       `json:"numbers"`
		Text     string          `json:"text"`
		Bytes    []byte          `json:"bytes"`
		Map      map[string]any  `json:"map"`
		Raw      json.RawMessage `json:"raw"`
		NilRaw   json.RawMessage `json:"nil_raw"`
		Time     time.Time       `json:"time"`
		Duration time.Duration   `json:"duration"`
		Empty    *string         `json:"empty,omitempty"`
	}{
		embedded: embedded{1 << 60}, Numbers: []float64{1e21, 1e-7, 36.6}, Text: "<&>\u2028\x00", Bytes: []byte{255},
		Map: map[string]any{"b": nil, "a": 1, "c": true}, Raw: []byte(`{"a": 1.0, "a": "<"}`), Time: time.UnixMilli(1).UTC(), Duration: time.Second, Empty: new(""),
	}
	must.Equal(t, string(must.Get(Marshal(value))), string(must.Get(json.Marshal(value))))
}
