package terms

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// birthDateTermPrefix distinguishes birth date terms from record numbers. No other search term
// contains this character.
const birthDateTermPrefix = "@"

var (
	dateTokenPattern = regexp.MustCompile(`(\d+)(?:st|nd|rd|th|[年月日])?|\pL+`)
	yearMonthPattern = regexp.MustCompile(`^(19|20)\d\d(-\d\d)?$`)
)

// FormatBirthDateTerm returns the term for a birth date that is written as 1954-03-27.
func FormatBirthDateTerm(date string) string {
	return birthDateTermPrefix + strings.ReplaceAll(date, "-", "")
}

// IsBirthDateTerm reports whether word is a birth date term from FormatBirthDateTerm.
func IsBirthDateTerm(word string) bool { return strings.HasPrefix(word, birthDateTermPrefix) }

// listBirthDateInterpretations finds the first date in queryFields. For each day that the date
// could mean, it returns the query's words with the date replaced by a birth date term. spansFields
// reports whether the date occupies several fields.
func listBirthDateInterpretations(queryFields []string) (interpretations [][]string, spansFields bool) {
	if len(queryFields) == 1 && yearMonthPattern.MatchString(queryFields[0]) {
		return [][]string{{FormatBirthDateTerm(queryFields[0])}}, false
	}
	for width := 1; width <= 3; width++ {
		for i := 0; i+width <= len(queryFields); i++ {
			for _, date := range parseDateCandidates(strings.Join(queryFields[i:i+width], " ")) {
				rest := strings.Join(slices.Concat(queryFields[:i], queryFields[i+width:]), " ")
				interpretations = append(interpretations, append(SplitWords(rest), FormatBirthDateTerm(date)))
			}
			if interpretations != nil {
				return interpretations, width > 1
			}
		}
	}
	return nil, false
}

// parseDateCandidates returns the dates that text could mean, in any order of day, month and year.
func parseDateCandidates(text string) (found []string) {
	if !HasDigit(text) {
		return nil
	}
	var tokens []string
	for _, match := range dateTokenPattern.FindAllStringSubmatch(text, 4) {
		if match[1] != "" {
			match = match[1:]
		}
		tokens = append(tokens, match[0])
	}
	switch {
	case len(tokens) == 3 && len(tokens[0]) == 4 && HasDigit(tokens[0]):
		found = listValidISODates(tokens[0], tokens[1], tokens[2])
	case len(tokens) == 3:
		found = append(listValidISODates(tokens[2], tokens[1], tokens[0]), listValidISODates(tokens[2], tokens[0], tokens[1])...)
	case len(tokens) == 1 && tokens[0] == text && (len(text) == 6 || len(text) == 8):
		year := len(text) - 4
		found = slices.Concat(listValidISODates(text[:year], text[year:year+2], text[year+2:]),
			listValidISODates(text[4:], text[2:4], text[:2]), listValidISODates(text[4:], text[:2], text[2:4]))
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// listValidISODates returns year, month and day formatted as YYYY-MM-DD, or nothing if they are not
// a valid date. A two-digit year is tried as both 19YY and 20YY.
func listValidISODates(year, month, day string) (found []string) {
	years := []string{year}
	if len(year) == 2 {
		years = []string{"19" + year, "20" + year}
	}
	if len(month) >= 3 {
		for m := time.January; m <= time.December; m++ {
			if strings.HasPrefix(strings.ToLower(m.String()), month) {
				month = strconv.Itoa(int(m))
			}
		}
	}
	for _, year := range years {
		date := fmt.Sprintf("%s-%02s-%02s", year, month, day)
		if _, err := time.Parse(time.DateOnly, date); err == nil && year >= "1850" && year < "2200" {
			found = append(found, date)
		}
	}
	return found
}
