package main

import (
	"context"
	"fmt"
	"net/http"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/internal/cli/apiclient"
)

type caCmd struct {
	APIFlags
	List    caListCmd          `cmd:"" default:"1" help:"List the authorities that the site knows."`
	Bundle  caPrintBundleCmd   `cmd:"" help:"Print ca.crt."`
	Admit   caTrustExternalCmd `cmd:"" help:"Admit someone else's CA. Each of its certificates must then be registered to a device."`
	Replace caReplaceCmd       `cmd:"" help:"Issue from a new CA, or the hospital's intermediate. The old one stays trusted."`
	Retire  caRetireCmd        `cmd:"" help:"End the trust in an authority."`
}

type caListCmd struct{}

func (caListCmd) Run(ctx context.Context, api *apiSession) error {
	return api.printList(ctx, "/authorities", "id", "role", "expires", "name")
}

type caPrintBundleCmd struct{}

func (caPrintBundleCmd) Run(ctx context.Context, api *apiSession) error {
	var ca struct{ Bundle string }
	if err := api.Do(ctx, http.MethodGet, "/ca", nil, &ca); err != nil {
		return err
	}
	_, err := fmt.Print(ca.Bundle)
	return err
}

type caTrustExternalCmd struct {
	Certificate []byte `arg:"" type:"filecontent" help:"The CA's certificate, as PEM."`
}

func (c caTrustExternalCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodPost, "/authorities", jsonObject{"certificate": string(c.Certificate)},
		"Admitted CA {id}. Tie its certificates to devices with `wardwire device register`.")
}

type caReplaceCmd struct {
	Chain   []byte `type:"filecontent" filled:"" placeholder:"FILE" help:"The hospital's intermediate, then its issuers up to the root, as PEM. By default, a new CA is made."`
	Key     []byte `type:"filecontent" filled:"" placeholder:"FILE" help:"The intermediate's private key, as unencrypted PEM."`
	KeyLost bool   `env:"-" help:"Go ahead although the server lacks the present CA's key."`
}

func (c caReplaceCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodPost, "/ca/replace", certs.Replacement{ChainPEM: string(c.Chain), PrivateKeyPEM: string(c.Key), IsCurrentKeyLost: c.KeyLost},
		"CA {id} now issues. Take a backup. Retire the old CA once every device has renewed.")
}

type caRetireCmd struct {
	ID    string `arg:"" help:"The authority's id."`
	Force bool   `env:"-" help:"Cut off the devices that still depend on it."`
}

func (c caRetireCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodPost, apiclient.FormatPath("/authorities/%s/retire?force=", c.ID)+fmt.Sprint(c.Force), nil, "Retired the authority.")
}
