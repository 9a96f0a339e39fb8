package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"golang.org/x/term"

	"github.com/wardwire/wardwire/internal/app"
)

type serveCmd struct {
	DataDirectoryFlag
	app.Options
	LogLevel slog.Level `default:"info" placeholder:"LEVEL" help:"One of debug, info, warn or error (${default})."`
}

func (c serveCmd) Run(ctx context.Context) error {
	return app.Run(ctx, app.Config{
		Options: c.Options, DataDirectory: c.Data, Version: getVersion(), Log: newLogger(c.LogLevel),
		OnStarted: func(s app.StartupInfo) {
			startGCTuning()
			// A sign-in link is a secret, so it is printed only to a terminal and never to a log.
			if s.CreateFirstSignInLink == nil || !term.IsTerminal(int(os.Stdout.Fd())) {
				return
			}
			if link, err := s.CreateFirstSignInLink(ctx); err == nil { // on failure, `wardwire user link` can create one
				fmt.Printf("\nNo one has an account yet. This link signs in once, within an hour:\n%s\n\n", link)
			}
		},
	})
}

// newLogger returns a logger that writes records at level or above to standard error, as text if
// standard error is a terminal and otherwise as JSON.
func newLogger(level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		return slog.New(slog.NewTextHandler(os.Stderr, options))
	}
	return slog.New(slog.NewJSONHandler(os.Stderr, options))
}
