package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/wardwire/wardwire/test/testenv/golden"
)

// TestHelp_MatchesGoldenFile detects accidental changes to commands, flags and environment
// variables, whose names kong derives from Go field names.
func TestHelp_MatchesGoldenFile(t *testing.T) {
	t.Setenv("COLUMNS", "120")
	var output strings.Builder
	parser := newDryRunParser(t, &output)
	walkCommands(parser.Model.Node, func(command *kong.Node) {
		fmt.Fprintf(&output, "\n==> %s\n", strings.TrimSpace("wardwire "+command.Path()))
		_, _ = parser.Parse(append(splitShellWords(command.Path()), "--help")) // parsing continues where the program would exit
	})
	golden.CompareText(t, "help.golden.txt", output.String())
}
