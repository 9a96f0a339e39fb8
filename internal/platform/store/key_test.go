package store_test

import (
	"cmp"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // command-line flags can still override these defaults
	_ = flag.Set("rapid.checks", "2000")
	os.Exit(m.Run())
}

var (
	keyPartGenerator  = rapid.StringOfN(rapid.RuneFrom([]rune("\x00\x01\x02\x03\x04 01aé\U0010FFFF")), 0, 3, -1)
	keyPartsGenerator = rapid.SliceOfN(keyPartGenerator, 1, 3)
)

func TestBuildIndexKey_SortsByPartsAndCursorByKeyThenID(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b, idA, idB := keyPartsGenerator.Draw(t, "a"), keyPartsGenerator.Draw(t, "b"), keyPartGenerator.Draw(t, "idA"), keyPartGenerator.Draw(t, "idB")
		keyA, keyB := store.BuildIndexKey(a...), store.BuildIndexKey(b...)
		if strings.Compare(keyA, keyB) != slices.Compare(a, b) {
			t.Fatal("keys are out of order")
		}
		if strings.Compare(store.EncodeCursor(keyA, idA), store.EncodeCursor(keyB, idB)) != cmp.Or(slices.Compare(a, b), strings.Compare(idA, idB)) {
			t.Fatal("cursors are out of order")
		}
	})
}

func TestIndexRange_ContainsMatchingKeysAndCursors(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keyParts, rangeParts, id := keyPartsGenerator.Draw(t, "key"), keyPartsGenerator.Draw(t, "range"), keyPartGenerator.Draw(t, "id")
		last := len(rangeParts) - 1
		hasLeadingParts := len(keyParts) > last && slices.Equal(keyParts[:last], rangeParts[:last])
		for _, c := range []struct {
			r        store.IndexRange
			expected bool
		}{
			{store.NewKeyRange(rangeParts...), hasLeadingParts && keyParts[last] == rangeParts[last]},
			{store.NewKeyPrefixRange(rangeParts...), hasLeadingParts && strings.HasPrefix(keyParts[last], rangeParts[last]) || rangeParts[last] == "" && slices.Equal(keyParts, rangeParts[:last])},
			{store.IndexRange{To: store.BuildIndexKey(rangeParts...)}, slices.Compare(keyParts, rangeParts) < 0},
		} {
			if key := store.BuildIndexKey(keyParts...); c.r.Contains(key) != c.expected || c.r.Contains(store.EncodeCursor(key, id)) != c.expected {
				t.Fatalf("%+v should hold the key and its cursor: %v", c.r, c.expected)
			}
		}
	})
}

func TestNewTimeKeyRange_ContainsTimesInSpan(t *testing.T) {
	times := rapid.SampledFrom([]vitals.Time{0, 1, 9, 10, 1_800_000_000_000, vitals.Forever, vitals.Forever + 1})
	rapid.Check(t, func(t *rapid.T) {
		span, at := vitals.Span{From: times.Draw(t, "from"), To: times.Draw(t, "to")}, times.Draw(t, "at")
		if store.NewTimeKeyRange(span, "index").Contains(store.BuildIndexKey("index", store.FormatTimeKeyPart(at), keyPartGenerator.Draw(t, "more"))) != span.Contains(at) {
			t.Fatal("the range and the span disagree")
		}
	})
}
