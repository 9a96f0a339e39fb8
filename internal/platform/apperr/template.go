package apperr

import (
	"fmt"
	"math"
	"regexp"
	"strings"
)

// Params maps each placeholder name in an error message to its value. A value is a string, a
// number, a list of strings or, for a cause that is itself an *Error, a map with the cause's "code"
// and "params".
type Params = map[string]any

// placeholderPattern captures a placeholder's name, precision and verb.
var placeholderPattern = regexp.MustCompile(`\{([a-z_]+)(?::(\.\d+)?(q|g|v|or|and))?\}`)

// Format replaces the placeholders of template, and returns the message and its parameters. Each
// distinct name takes the next of args.
//
// {name} is formatted as by %v, except that a list is joined by commas. {name:or} and {name:and}
// join a list by that word. Any other suffix is a fmt verb, as in {name:q} and {name:.80q}. A
// precision truncates the parameter too, so that it holds no more than the message does.
func Format(template string, args ...any) (message string, params Params) {
	params = Params{}
	argsByName := map[string]any{}
	message = placeholderPattern.ReplaceAllStringFunc(template, func(placeholder string) string {
		match := placeholderPattern.FindStringSubmatch(placeholder)
		name, precision, verb := match[1], match[2], match[3]
		if _, isBound := argsByName[name]; !isBound && len(argsByName) < len(args) {
			argsByName[name] = args[len(argsByName)]
		}
		params[name] = convertToParam(argsByName[name], precision)
		return formatArgument(argsByName[name], precision, verb)
	})
	return message, params
}

func formatArgument(arg any, precision, verb string) string {
	list, isList := arg.([]string)
	switch {
	case verb == "or", verb == "and":
		return strings.Join(list, " "+verb+" ")
	case verb != "":
		return fmt.Sprintf("%"+precision+verb, arg)
	case isList:
		return strings.Join(list, ", ")
	}
	return fmt.Sprint(arg)
}

// convertToParam converts arg to a value for Params. A type that Params does not allow becomes its
// text, truncated to precision, so that JSON encoding cannot expose a field that the message omits.
func convertToParam(arg any, precision string) any {
	switch value := arg.(type) {
	case int, int64, []string:
		return value
	case rune:
		return string(value)
	case float64:
		if !math.IsNaN(value) && !math.IsInf(value, 0) { // JSON cannot encode NaN or infinity
			return value
		}
	case *Error:
		if precision == "" {
			return Params{"code": value.Code, "params": value.Params}
		}
	}
	return fmt.Sprintf("%"+precision+"v", arg)
}
