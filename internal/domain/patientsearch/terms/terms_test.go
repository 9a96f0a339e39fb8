package terms

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestListInterpretations_ReturnsEveryMeaning(t *testing.T) {
	for query, expected := range map[string]string{
		" , ":                "[]",
		"O’Brien-Weiß,J.R.":  "[[obrienweiss j r] [obrienweissjr]]",
		"04/05/1961":         "[[04051961] [@19610405] [@19610504]]",
		"05/05/61":           "[[050561] [@19610505] [@20610505]]",
		"29/02/1961":         "[[29021961]]",
		"may 2nd may 1961":   "[[may2ndmay1961] [may @19610502]]",
		"li 1961-05-04":      "[[li 19610504] [li19610504] [li @19610504]]",
		"@1961":              "[[1961]]",
		"1961":               "[[1961] [@1961]]",
		"ana 1 sept 1961":    "[[ana1sept1961] [ana @19610901]]",
		"1 june 1961 ana":    "[[1june1961ana] [ana @19610601]]",
		"h-1961-05-04-extra": "[[h19610504extra]]",
	} {
		if got := fmt.Sprint(ListQueryInterpretations(query)); got != expected {
			t.Errorf("%q gave %s, expected %s", query, got, expected)
		}
	}
}

func FuzzBuildNameTerms_NameMatchesItself(f *testing.F) {
	for _, name := range []string{"O'Brien", "ŉ", "王小明", "İnce", "27 March 1954", "e\u0301 ﷺ", "\xff\x00", "\xf4Ž", "a b c d e f g h"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		found := false
		for _, words := range ListQueryInterpretations(name) {
			if slices.ContainsFunc(words, func(w string) bool { return w == "" || !utf8.ValidString(w) || strings.ContainsAny(w, " \x00") }) {
				t.Fatalf("an interpretation is %q", words)
			}
			found = found || len(words) == 1 && slices.Contains(BuildNameTerms(name, ""), words[0])
		}
		if !found && NormalizeToAlphanumeric(name) != "" {
			t.Fatalf("none of %q is among %q", ListQueryInterpretations(name), BuildNameTerms(name, ""))
		}
	})
}
