// Package terms normalizes names, record numbers and queries into the terms that patient search
// compares. Terms are stored in index keys, so changing the terms for the same text changes the
// store format.
package terms

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// maxTermsPerName limits the search terms that are built from one family or given name. Each term
// starts at a different word of the name.
const maxTermsPerName = 6

var (
	// apostropheReplacer normalizes apostrophes, some of which Unicode classifies as letters or
	// accents.
	apostropheReplacer = strings.NewReplacer("ʼ", "'", "ʻ", "'", "´", "'", "`", "'", "’", "'", "‘", "'")

	// baseLetterReplacer replaces the letters that do not decompose into a base letter and an
	// accent.
	baseLetterReplacer = strings.NewReplacer("ß", "ss", "ø", "o", "ł", "l", "đ", "d", "ð", "d", "þ", "th",
		"æ", "ae", "œ", "oe", "ħ", "h", "ŧ", "t", "ŋ", "n", "ı", "i", "ə", "e", "ς", "σ")

	// transliterationReplacer replaces letters such as ä and ø with the ASCII spellings that
	// passports and keyboards without those letters use.
	transliterationReplacer = strings.NewReplacer("ä", "ae", "ö", "oe", "ü", "ue", "ø", "oe", "å", "aa")
)

// foldCaseAndAccents removes case and accents, and leaves punctuation.
func foldCaseAndAccents(text string) string {
	if utf8.RuneCountInString(text) == len(text) {
		return strings.ReplaceAll(strings.ToLower(text), "`", "'")
	}
	text = strings.ToValidUTF8(text, " ") // an invalid byte would make norm skip the next letter
	bare := strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Mn, unicode.Cf) {
			return -1
		}
		return unicode.ToLower(r)
	}, apostropheReplacer.Replace(norm.NFKD.String(apostropheReplacer.Replace(text)))) // NFKD decomposes ´, and yields an apostrophe from ŉ
	return norm.NFC.String(baseLetterReplacer.Replace(bare))
}

// isPunctuation reports whether r separates words. Wildcard characters such as * count as letters,
// so that a query with a wildcard finds nothing and users do not assume that wildcards are
// supported.
func isPunctuation(r rune) bool {
	return !unicode.In(r, unicode.Letter, unicode.Number, unicode.Mc) && !strings.ContainsRune("*?%^$|", r)
}

// isUnspacedScript reports whether r is of a script whose names have no spaces.
func isUnspacedScript(r rune) bool {
	return r >= 0x1100 && unicode.In(r, unicode.Han, unicode.Hangul, unicode.Hiragana, unicode.Katakana)
}

// NormalizeToAlphanumeric returns the letters and digits of text, without case or accents.
func NormalizeToAlphanumeric(text string) string {
	return strings.Join(strings.FieldsFunc(foldCaseAndAccents(text), isPunctuation), "")
}

// HasDigit reports whether word contains a Unicode digit, and so could be a number or date rather
// than a name.
func HasDigit(word string) bool { return strings.ContainsFunc(word, unicode.IsDigit) }

// BuildNameTerms returns the search terms of the family and given names: the suffixes that start at
// each word, so "van der Berg" gives vanderberg, derberg and berg. A query that is a prefix of a
// term then matches however the name is spaced or hyphenated.
func BuildNameTerms(family, given string) []string {
	if strings.ContainsFunc(family, isUnspacedScript) && strings.ContainsFunc(given, isUnspacedScript) {
		return append(listNameSuffixes(family+given), NormalizeToAlphanumeric(given+family))
	}
	names := append(listNameSuffixes(family), listNameSuffixes(given)...)
	for _, name := range []string{family, given} {
		lower := strings.ToLower(norm.NFC.String(name))
		if other := transliterationReplacer.Replace(lower); other != lower {
			names = append(names, slices.DeleteFunc(listNameSuffixes(other), func(t string) bool { return slices.Contains(names, t) })...)
		}
	}
	return names
}

func listNameSuffixes(name string) (terms []string) {
	words := strings.FieldsFunc(foldCaseAndAccents(name), isPunctuation)
	whole, offset := strings.Join(words, ""), 0
	for _, word := range words {
		for i, r := range word {
			if i == 0 || isUnspacedScript(r) {
				terms = append(terms, whole[offset+i:])
			}
		}
		offset += len(word)
	}
	if len(terms) > maxTermsPerName { // keep the last word, which is often the one in use
		terms = append(terms[:maxTermsPerName-1], terms[len(terms)-1])
	}
	return terms
}

// SplitWords splits query into normalized words. It does not split at hyphens or apostrophes, or at
// any punctuation in a number.
func SplitWords(query string) (words []string) {
	for _, field := range splitQueryFields(query) {
		pieces := []string{field}
		if !HasDigit(field) {
			pieces = strings.FieldsFunc(field, func(r rune) bool {
				return isPunctuation(r) && r != '\'' && !unicode.Is(unicode.Pd, r)
			})
		}
		for _, piece := range pieces {
			if word := NormalizeToAlphanumeric(piece); word != "" {
				words = append(words, word)
			}
		}
	}
	return words
}

func splitQueryFields(query string) []string {
	return strings.FieldsFunc(foldCaseAndAccents(query), func(r rune) bool { return unicode.IsSpace(r) || r == ',' })
}

// ListQueryInterpretations returns the possible meanings of query, each as a list of words that
// must all match. The meanings are the words as typed, the words joined without spaces, and the
// words with a date replaced by each possible birth date.
func ListQueryInterpretations(query string) (interpretations [][]string) {
	words := SplitWords(query)
	if len(words) == 0 {
		return nil
	}
	dated, spaced := listBirthDateInterpretations(splitQueryFields(query))
	if !spaced {
		interpretations = append(interpretations, words)
	}
	if len(words) > 1 {
		interpretations = append(interpretations, []string{strings.Join(words, "")})
	}
	return append(interpretations, dated...)
}
