package payload

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/wardwire/wardwire/internal/vitals/waveform"
)

func TestParseIntegerList_AgreesWithEncodingJSON(t *testing.T) {
	validElement := rapid.StringMatching(` {0,2}(-?(0|[1-9][0-9]{0,5})|null)`)
	suspectElement := rapid.StringMatching(`-?[0-9]{0,11}|[-+0-9.e/:µ]{1,5}`)
	rapid.Check(t, func(t *rapid.T) {
		elements := rapid.SliceOfN(validElement, 2, 20).Draw(t, "elements")
		if rapid.Bool().Draw(t, "has suspect element") {
			elements[rapid.IntRange(0, len(elements)-1).Draw(t, "index")] = suspectElement.Draw(t, "suspect element")
		}
		text := []byte("[" + strings.Join(elements, ",") + "]")
		var decoded []*int32
		isValid := json.Unmarshal(text, &decoded) == nil && !slices.ContainsFunc(decoded, func(n *int32) bool { return n != nil && *n == math.MinInt32 })
		samples, ok := parseIntegerList(text[1:])
		if ok != isValid {
			t.Fatalf("ok is %t for %s, expected %t", ok, text, isValid)
		}
		for i, sample := range samples {
			if decoded[i] == nil && sample != waveform.NoSample || decoded[i] != nil && sample != *decoded[i] {
				t.Fatalf("element %d of %s is parsed as %d", i, text, sample)
			}
		}
	})
}
