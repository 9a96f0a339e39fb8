package main

import (
	"context"
	"net/http"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
)

type wallDisplayCmd struct {
	APIFlags
	Add    wallDisplayPairCmd   `cmd:"" help:"Print the code that makes a browser a ward's wall screen."`
	List   wallDisplayListCmd   `cmd:"" help:"List paired screens."`
	Revoke wallDisplayUnpairCmd `cmd:"" help:"Unpair a screen."`
}

type wallDisplayPairCmd struct {
	Name string `arg:"" help:"What the audit log will call the screen."`
	Ward string `required:"" help:"The ward that it shows."`
}

func (c wallDisplayPairCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodPost, "/displays", jsonObject{"name": c.Name, "ward": c.Ward},
		"Type {code} on the screen's sign-in page, by {expires}.")
}

type wallDisplayListCmd struct{}

func (wallDisplayListCmd) Run(ctx context.Context, api *apiSession) error {
	return api.printList(ctx, "/displays", "name", "wards", "created")
}

type wallDisplayUnpairCmd struct {
	Name string `arg:"" help:"The screen's name."`
}

func (c wallDisplayUnpairCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodDelete, apiclient.FormatPath("/displays/%s", c.Name), nil, "Unpaired.")
}
