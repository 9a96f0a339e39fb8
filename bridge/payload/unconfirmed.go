package payload

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/pipeline/ingest"
)

var errDecodedOnlyForAlerts = errors.New("the message is read only for alerts")

// collectAlertOnlyValues sets d.alertOnlyValueRanges to the values that can be recovered from m, so
// that those values can still raise alerts. The caller has rejected the whole of m for a wrong
// topic, invalid syntax or mixed sources.
func (d *decoder) collectAlertOnlyValues(m ingest.Message) {
	d.discardResults()
	d.isAlertOnlyDecode = true
	route, _ := d.matchTopicRoute(m) // on error, the zero route names no measure
	repaired := repairJSON(string(m.Payload[:min(len(m.Payload), ingest.MaxPayloadBytes)]))
	err := d.parse(repaired)
	if err != nil {
		err = d.parse(repairJSON(repaired[:min(d.parseOffset, len(repaired))]))
	}
	if err == nil {
		_, _ = d.decodeRoot(route, nil) // rejects every entry, and fills d.alertOnlyValueRanges
	}
}

// repairJSON corrects the syntax errors that firmware commonly makes: single quotes,
// trailing commas, text around the JSON, and several objects in a row, which become
// an array. A truncated message is cut back to its last complete member and closed,
// so that no number is read without its last digits.
func repairJSON(source string) string {
	if !strings.Contains(source, `"`) {
		source = strings.ReplaceAll(source, "'", `"`)
	}
	var output, closers, completeClosers []byte
	var completeLength, rootCount int
	markComplete := func() {
		completeLength = len(output)
		completeClosers = append(completeClosers[:0], closers...)
	}
	for index := 0; index < len(source) && len(closers) <= MaxJSONDepth; index++ {
		switch character := source[index]; {
		case character == '{' || character == '[':
			if len(closers) == 0 {
				rootCount++
				if rootCount > 1 {
					output = append(output, ',')
				}
			}
			closers = append(closers, "}]"[strings.IndexByte("{[", character)])
			output = append(output, character)
		case len(closers) == 0:
		case character == '}' || character == ']':
			closers = closers[:len(closers)-1]
			output = append(bytes.TrimRight(output, ", \t\r\n"), character)
			markComplete()
		case character == ',':
			markComplete()
			output = append(output, character)
		case character == '"':
			end := findStringEnd(source, index)
			output = append(output, source[index:end]...)
			index = end - 1
		default:
			output = append(output, character)
		}
	}
	slices.Reverse(completeClosers)
	repaired := string(output[:completeLength]) + string(completeClosers)
	if rootCount > 1 {
		return "[" + repaired + "]"
	}
	return repaired
}

// findStringEnd returns the index after the JSON string that opens at start, or
// len(source) if it is not closed.
func findStringEnd(source string, start int) int {
	for index := start + 1; index < len(source); index++ {
		switch source[index] {
		case '\\':
			index++
		case '"':
			return index + 1
		}
	}
	return len(source)
}
