package main

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/wardwire/wardwire/test/testenv"
)

// newDryRunParser returns the program's parser, configured to open no file, write to output and
// never exit. A parser retains the flags that it has parsed, so use a new parser for each command.
func newDryRunParser(t *testing.T, output *strings.Builder) *kong.Kong {
	anyFile := kong.MapperFunc(func(c *kong.DecodeContext, target reflect.Value) error {
		target.Set(reflect.ValueOf("text").Convert(target.Type()))
		_, err := c.Scan.PopValue("file")
		return err
	})
	return newParser(t.Context(), kong.Writers(output, output), kong.Exit(func(int) {}),
		kong.NamedMapper("filecontent", anyFile), kong.NamedMapper("existingfile", anyFile))
}

// splitShellWords splits command into arguments as a shell does. It supports only white space and
// quotes.
func splitShellWords(command string) []string {
	all := regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`).FindAllString(command, -1)
	for i := range all {
		all[i] = strings.Trim(all[i], `'"`)
	}
	return all
}

func TestHelp_EveryCommandHasParsableExamples(t *testing.T) {
	var help strings.Builder
	parser, paths := newDryRunParser(t, &help), map[string]bool{}
	walkCommands(parser.Model.Node, func(command *kong.Node) {
		path := command.Path()
		paths[path] = true
		help.Reset()
		_, _ = parser.Parse(append(splitShellWords(path), "--help")) // parsing continues after --help, since Exit is stubbed
		shown := regexp.MustCompile(`(?m)^\s+wardwire (.+)$`).FindAllStringSubmatch(help.String(), -1)
		if len(shown) == 0 {
			t.Errorf("wardwire %s --help has no example", path)
		}
		for _, example := range shown {
			if parsed, err := newDryRunParser(t, &help).Parse(splitShellWords(example[1])); err != nil {
				t.Errorf("wardwire %s: %v", example[1], err)
			} else if !strings.HasPrefix(parsed.Selected().Path(), path) {
				t.Errorf("wardwire %s is no example of %s", example[1], path)
			}
		}
	})
	for path := range examplesByCommand {
		if !paths[path] {
			t.Errorf("there are examples of %q, which is not a command", path)
		}
	}
}

func TestParser_AcceptsEveryCommandInDocs(t *testing.T) {
	pages, _ := filepath.Glob(filepath.Join(testenv.FindRepositoryRoot(t), "docs", "*.md"))
	command, found := regexp.MustCompile(`(?m)^(?:sudo -u wardwire |\./)?wardwire ([a-z][^#&|>\n]*)`), 0
	for _, page := range append(pages, filepath.Join(testenv.FindRepositoryRoot(t), "README.md")) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, line := range command.FindAllStringSubmatch(strings.ReplaceAll(string(text), "\\\n", ""), -1) {
			found++
			if _, err := newDryRunParser(t, new(strings.Builder)).Parse(splitShellWords(line[1])); err != nil {
				t.Errorf("%s: %s: %v", filepath.Base(page), line[0], err)
			}
		}
	}
	if found == 0 {
		t.Error("the manual has no command")
	}
}

func TestEnvVariables_MatchFlagNamesAndHaveOneType(t *testing.T) {
	parser := newDryRunParser(t, new(strings.Builder))
	// kong parses the environment variables of every command, whichever one is run, so flags with
	// the same name must have the same type.
	kinds := map[string]reflect.Kind{}
	walkCommands(parser.Model.Node, func(command *kong.Node) {
		for _, flag := range command.Flags {
			kind := flag.Target.Type()
			for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice}, kind.Kind()) {
				kind = kind.Elem()
			}
			if other, seen := kinds[flag.Name]; seen && other != kind.Kind() {
				t.Errorf("--%s of %s is a %s, and elsewhere a %s", flag.Name, command.Path(), kind.Kind(), other)
			}
			kinds[flag.Name] = kind.Kind()
		}
	})

	t.Setenv("WARDWIRE_HL7_ZONE", "Europe/London")
	t.Setenv("WARDWIRE_ROLES", "hub,api")
	t.Setenv("WARDWIRE_DATA", "overruled")
	parsed, err := parser.Parse(splitShellWords("serve --data here"))
	if err != nil {
		t.Fatal(err)
	}
	c := parsed.Selected().Target.Interface().(serveCmd)
	if got := fmt.Sprintln(c.HL7Zone, c.Roles, c.Data); got != "Europe/London [hub api] here\n" {
		t.Errorf("got %s", got)
	}
}

func TestEnvVariables_AreIgnoredForDeviceLinkFlags(t *testing.T) {
	t.Setenv("WARDWIRE_DEVICE", "bed-7")
	parsed, err := newParser(t.Context()).Parse(splitShellWords("patient add 100234"))
	if err != nil {
		t.Fatal(err)
	}
	if linked := parsed.Selected().Target.Interface().(patientAddCmd).Device; len(linked) > 0 {
		t.Errorf("it would link %v", linked)
	}

	t.Setenv("WARDWIRE_KEEP_LINKS", "true")
	if parsed, err = newParser(t.Context()).Parse(splitShellWords("restore monday.backup")); err != nil {
		t.Fatal(err)
	}
	if parsed.Selected().Target.Interface().(restoreCmd).KeepLinks {
		t.Error("a restore would keep its links")
	}
}

func TestParser_RejectsEmptyValueThatWouldWidenCommand(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("empty", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for command, otherwise := range map[string]string{
		`user link ""`:                         "sign someone in as an admin",
		`token add ehr --wards ""`:             "open every ward",
		`device revoke bed-1 --serial ""`:      "cut the device off",
		`intervals --device "" heart_rate=1h`:  "slow the whole fleet",
		`intervals --model "" heart_rate=1h`:   "slow the whole fleet",
		`rejects replay bed-1 --from ""`:       "shift and store older messages too",
		`rejects replay bed-1 --to ""`:         "shift and store newer messages too",
		`ca replace --chain empty --key empty`: "make a CA that is not the hospital's",
		`audit list --patient ""`:              "list who looked at anyone",
		`audit list --actor ""`:                "list what anyone did",
		`audit verify --checkpoint ""`:         "pass without the checkpoint",
		`audit verify --file ""`:               "pass without the checkpoints",
	} {
		if _, err := newParser(t.Context()).Parse(splitShellWords(command)); !strings.Contains(fmt.Sprint(err), "is empty") {
			t.Errorf("wardwire %s would %s: %v", command, otherwise, err)
		}
	}
}
