package main

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
)

// A jsonObject is the decoded JSON object of a request or response.
type jsonObject = map[string]any

var templatePlaceholderPattern = regexp.MustCompile(`\{\w+\}`)

// printResult prints result as JSON if --json is set, and otherwise prints textTemplate with each
// {field} replaced by that field of result.
func (r *apiSession) printResult(result jsonObject, textTemplate string) error {
	if r.isJSONOutput {
		return printJSON(result)
	}
	return printTemplate(result, textTemplate)
}

// printTemplate prints textTemplate, with each {field} replaced by that field of result.
func printTemplate(result jsonObject, textTemplate string) error {
	_, err := fmt.Println(templatePlaceholderPattern.ReplaceAllStringFunc(textTemplate, func(field string) string {
		return formatValueForTerminal(result[strings.Trim(field, "{}")])
	}))
	return err
}

// printIgnoredColumns warns, on standard error, about each of headings, the columns of the
// spreadsheet file that were not imported.
func printIgnoredColumns(file string, headings []string) {
	for _, heading := range headings {
		fmt.Fprintf(os.Stderr, "%s: %q is ignored.\n", file, heading)
	}
}

// printTable prints items as JSON if --json is set, and otherwise as a table of columns.
func (r *apiSession) printTable(items []jsonObject, columns ...string) error {
	if r.isJSONOutput {
		return printJSON(jsonObject{"items": items})
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.ToUpper(strings.Join(columns, "\t")))
	for _, item := range items {
		cells := make([]string, len(columns))
		for i, column := range columns {
			cells[i] = formatValueForTerminal(item[column])
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

func printJSON(v any) error {
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	return out.Encode(v)
}

// formatValueForTerminal formats a JSON value on one line. It quotes text with non-printing characters, to
// prevent terminal escape injection.
func formatValueForTerminal(value any) string {
	switch v := value.(type) {
	case nil:
		return "-"
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case []any:
		cells := make([]string, len(v))
		for i, item := range v {
			cells[i] = formatValueForTerminal(item)
		}
		return strings.Join(cells, ",")
	}
	text := fmt.Sprint(value)
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return strconv.Quote(text)
	}
	return text
}
