package main

import (
	"context"
	"net/http"
	"time"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
)

type apiTokenCmd struct {
	APIFlags
	Add    apiTokenAddCmd    `cmd:"" help:"Make a token, and print it this once."`
	List   apiTokenListCmd   `cmd:"" help:"List tokens."`
	Revoke apiTokenRevokeCmd `cmd:"" help:"Revoke a token."`
}

type apiTokenAddCmd struct {
	Name  string   `arg:"" help:"What the audit log will call it."`
	Role  string   `default:"integration" enum:"admin,clinician,engineer,display,integration" help:"One of ${enum}."`
	Wards []string `filled:"" help:"The wards to which it is limited."`
	Days  int      `default:"365" help:"How long it lasts."`
}

func (c apiTokenAddCmd) Run(ctx context.Context, api *apiSession) error {
	request := jsonObject{"name": c.Name, "role": c.Role, "wards": c.Wards, "expires": time.Now().AddDate(0, 0, c.Days)}
	return api.sendRequestAndPrintResponse(ctx, http.MethodPost, "/tokens", request, "{token}")
}

type apiTokenListCmd struct{}

func (apiTokenListCmd) Run(ctx context.Context, api *apiSession) error {
	return api.printList(ctx, "/tokens", "name", "role", "wards", "created", "created_by", "expires")
}

type apiTokenRevokeCmd struct {
	Name string `arg:"" help:"The token's name."`
}

func (c apiTokenRevokeCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodDelete, apiclient.FormatPath("/tokens/%s", c.Name), nil, "Revoked.")
}
