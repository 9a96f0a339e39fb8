// Cluster runs the services of docker-compose.yml on loopback without Docker, until it is
// interrupted. scripts/cluster starts this program, whose working directory must be the repository
// root.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/wardwire/wardwire/test/testenv/compose"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

type clusterCommand struct {
	Dir     string         `required:"" hidden:"" help:"A temporary folder that holds the wardwire program."`
	Scale   map[string]int `placeholder:"ROLE=N" help:"How many processes play a role."`
	Profile []string       `enum:"demo,search" placeholder:"NAME" help:"demo adds a simulated ward, and search adds OpenSearch."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var c clusterCommand
	kong.Parse(&c, kong.Name("scripts/cluster"),
		kong.Description("Runs the stack of docker-compose.yml on loopback, without Docker. Stopping it deletes its data."),
	).FatalIfErrorf(c.run(ctx))
}

func (c clusterCommand) run(ctx context.Context) (err error) {
	config := compose.Config{WorkDirectory: c.Dir, BinaryPath: filepath.Join(c.Dir, "wardwire"), ReplicasByRole: c.Scale}
	config.RepositoryRoot, err = os.Getwd()
	if err != nil {
		return err
	}
	if _, err := servers.FindProgram("haproxy"); err != nil {
		return errors.New("haproxy is not installed; it is in the system's packages")
	}
	fmt.Println("Starting RabbitMQ and three MongoDB members...")
	rabbit, err := servers.StartRabbit(ctx, servers.RabbitConfig{})
	if err != nil {
		return err
	}
	defer rabbit.Close()
	mongo, err := servers.StartMongo(ctx, servers.MongoConfig{MemberCount: 3, RequireTLSAndPassword: true})
	if err != nil {
		return err
	}
	defer mongo.Close()
	config.AMQPURL = rabbit.Nodes[0].URL
	config.MongoURL = mongo.URL
	if slices.Contains(c.Profile, "search") {
		search, err := servers.StartOpenSearch(ctx)
		if err != nil {
			return err
		}
		defer search.Close()
		config.EnvFileLines = []string{"WARDWIRE_SEARCH=" + search.URL}
	}

	fmt.Println("Starting Wardwire and HAProxy...")
	stack, err := compose.StartStack(ctx, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stack.StopAll()) }()
	if slices.Contains(c.Profile, "demo") {
		if err := stack.StartClientService("demo"); err != nil {
			return err
		}
	}
	if err := c.printInstructions(ctx, stack); err != nil {
		return err
	}
	<-ctx.Done()
	fmt.Println("Stopping...")
	return nil
}

func (c clusterCommand) printInstructions(ctx context.Context, stack *compose.Stack) error {
	env := fmt.Sprintf("export PATH='%s':\"$PATH\" '%s'\n", c.Dir, strings.Join(stack.GetEnvironment("admin", 1), "' '"))
	if err := os.WriteFile(filepath.Join(c.Dir, "env"), []byte(env), 0o600); err != nil {
		return err
	}
	link, err := stack.NewAdminCommand(ctx, "user", "link").CombinedOutput()
	if err != nil {
		return fmt.Errorf("make a sign-in link: %w\n%s", err, link)
	}
	_, err = fmt.Print(strings.NewReplacer("{link}", string(link), "{dir}", c.Dir, "{https}", stack.GetLocalAddrForPublishedPort(8443), "{mqtt}", stack.GetLocalAddrForPublishedPort(8883)).Replace(`
{link}Your browser will warn of its self-signed certificate.

In another terminal, make a device certificate and send a first reading:

  cd {dir} && . ./env
  wardwire device add bed-1
  curl -sS --cacert ca.crt --cert bed-1.crt --key bed-1.key -d '{"heart_rate": 72}' https://{https}/devices/bed-1/readings

MQTT is at {mqtt}, and the logs are in {dir}. Ctrl-C stops everything and deletes its data.
`))
	return err
}
