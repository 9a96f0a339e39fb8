// Wardwire is a hub for hospital vital signs. This one program is its server,
// its admin commands and its simulator.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
)

type rootCmd struct {
	Demo  demoCmd  `cmd:"" help:"Run a simulated hospital on this machine, and print a link to it."`
	Serve serveCmd `cmd:"" help:"Run the server."`

	Device    deviceCmd             `cmd:"" help:"Manage devices and their certificates."`
	Rejects   rejectsCmd            `cmd:"" help:"Examine and replay the messages that were refused."`
	Model     deviceModelCmd        `cmd:"" help:"Describe how a kind of device speaks."`
	Measure   measureDefinitionCmd  `cmd:"" help:"List measures, and define the site's own."`
	Intervals reportingIntervalsCmd `cmd:"" help:"Show or set how often devices report."`
	CA        caCmd                 `cmd:"" name:"ca" help:"Manage the certificate authorities."`

	Ward    wardCmd    `cmd:"" help:"Manage wards."`
	Patient patientCmd `cmd:"" help:"Admit, find and discharge patients, and link devices to them."`

	User    userCmd        `cmd:"" help:"Manage the people who sign in."`
	Token   apiTokenCmd    `cmd:"" help:"Manage programs' tokens."`
	Display wallDisplayCmd `cmd:"" help:"Pair wall screens."`
	Audit   auditCmd       `cmd:"" help:"Read the audit log, and check that it is intact."`

	Backup  backupCmd                `cmd:"" help:"Copy a running site, with its CA, into one file."`
	Restore restoreCmd               `cmd:"" help:"Make a site from a backup, in an empty data directory and store."`
	Join    joinCmd                  `cmd:"" help:"Set up this host as one more of a site."`
	Unpark  requeueParkedMessagesCmd `cmd:"" help:"Give the writers back the messages that they could not store."`
	Reindex rebuildSearchIndexCmd    `cmd:"" help:"Rebuild the index of a server that has --search. Searches go on meanwhile."`
	Health  healthCheckCmd           `cmd:"" help:"Say whether a server is ready, and exit 1 if it is not."`

	Sim     simulatorCmd `cmd:"" help:"Play simulated patients, or replay recordings, against a server."`
	Version versionCmd   `cmd:"" help:"Print the version."`
}

// Validate, which kong calls while parsing, rejects an empty value for any flag or argument tagged
// filled:"". An empty value, as from an unset shell variable, would otherwise act as an omitted one
// and widen the command's effect.
func (rootCmd) Validate(parsed *kong.Context) error {
	for _, element := range parsed.Path {
		value := element.Positional
		if element.Flag != nil {
			value = element.Flag.Value
		}
		if value != nil && value.Tag.Has("filled") && value.Target.Len() == 0 {
			return fmt.Errorf("%s is empty; give it a value, or leave it out", value.ShortSummary())
		}
	}
	return nil
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	parser := newParser(ctx)
	command, err := parser.Parse(args)
	parser.FatalIfErrorf(err)
	parser.FatalIfErrorf(command.Run())
}

func newParser(ctx context.Context, options ...kong.Option) *kong.Kong {
	return kong.Must(new(rootCmd), append(options,
		kong.Name("wardwire"),
		kong.Description("Wardwire takes vital signs from bedside devices to the ward's screens and the patient's history."),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
		kong.ShortUsageOnError(),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.PostBuild(func(k *kong.Kong) error {
			walkCommands(k.Model.Node, addEnvVariables)
			walkCommands(k.Model.Node, addHelpExamples)
			return nil
		}),
	)...)
}

func walkCommands(command *kong.Node, visit func(*kong.Node)) {
	visit(command)
	for _, child := range command.Children {
		walkCommands(child, visit)
	}
}

// addEnvVariables gives each flag of command an environment variable, such as WARDWIRE_HL7_ZONE for
// --hl7-zone, which kong.DefaultEnvars would name WARDWIRE_HL_7_ZONE. A flag that overrides a
// safety check or attributes readings to a patient is tagged env:"-" and gets none, because a
// leftover variable would apply unnoticed.
func addEnvVariables(command *kong.Node) {
	for _, flag := range command.Flags {
		var names []string
		if flag.Name != "help" && flag.Tag.Get("env") != "-" {
			names = []string{"WARDWIRE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))}
		}
		flag.Envs = names
		flag.Tag.Envs = names
	}
}

// release is the version string that the linker sets in a release build.
var release string

func getVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(release, info.Main.Version)
	}
	return release
}

type versionCmd struct{}

func (versionCmd) Run() error {
	_, err := fmt.Println("wardwire", getVersion())
	return err
}
