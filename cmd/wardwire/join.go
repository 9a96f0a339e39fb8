package main

import (
	"context"
	"fmt"
	"net/http"

	"github.com/wardwire/wardwire/certs"
)

type joinCmd struct {
	Token joinTokenCreateCmd `cmd:"" help:"On a host of the site: make a token that works once."`
	Site  joinSiteCmd        `cmd:"" default:"withargs" help:"On the new host: set up its data directory. The word 'site' may be left out."`
}

func (joinCmd) Help() string {
	return "The new host gets ca.crt and a server certificate, and never the CA's key. A host that plays neither hub nor api, and serves no TLS, need not join."
}

type joinTokenCreateCmd struct {
	APIFlags
	Hours int `default:"1" help:"How long it lasts, up to 168."`
}

func (c joinTokenCreateCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodPost, "/join-tokens", jsonObject{"hours": c.Hours}, "{token}")
}

type joinSiteCmd struct {
	DataDirectoryFlag
	Hub      string   `arg:"" help:"A hub's HTTPS port, by a name in its certificate."`
	Secret   string   `arg:"" name:"token" env:"WARDWIRE_JOIN_TOKEN" help:"What 'wardwire join token' printed."`
	Hostname []string `placeholder:"NAME" help:"More names or addresses for this host's certificate, such as the balancer's."`
}

func (c joinSiteCmd) Run(ctx context.Context) error {
	if err := certs.JoinSite(ctx, c.Data, c.Hub, c.Secret, c.Hostname); err != nil {
		return err
	}
	_, err := fmt.Printf("Joined. Now run `wardwire serve --data %s` with the site's --amqp and --mongo.\n", c.Data)
	return err
}
