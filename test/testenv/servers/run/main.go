// Run runs a command with the URLs of a RabbitMQ and a MongoDB in its environment, and stops those
// servers when the command ends. Its arguments are the command, such as "go test ./...".
//
// It does not start a server that the environment already names, or one that is not installed.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/wardwire/wardwire/test/testenv/servers"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(command []string) error {
	if len(command) == 0 {
		return errors.New("usage: run COMMAND [ARGUMENT...]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	env := os.Environ()

	if os.Getenv("WARDWIRE_TEST_AMQP") == "" {
		rabbit, err := servers.StartRabbit(ctx, servers.RabbitConfig{})
		if err == nil {
			defer rabbit.Close()
			env = append(env, "WARDWIRE_TEST_AMQP="+rabbit.Nodes[0].URL, "WARDWIRE_TEST_AMQP_ADMIN="+rabbit.Nodes[0].AdminURL)
		} else if !errors.Is(err, servers.ErrNotInstalled) {
			return err
		}
	}
	if os.Getenv("WARDWIRE_TEST_MONGO") == "" {
		mongo, err := servers.StartMongo(ctx, servers.MongoConfig{})
		if err == nil {
			defer mongo.Close()
			env = append(env, "WARDWIRE_TEST_MONGO="+mongo.URL)
		} else if !errors.Is(err, servers.ErrNotInstalled) {
			return err
		}
	}

	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = env
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd.Run()
}
