package main

import (
	"context"
	"net/http"

	"github.com/wardwire/wardwire/internal/domain/ward"
)

type wardCmd struct {
	APIFlags
	Add  wardAddCmd  `cmd:"" help:"Create a ward."`
	List wardListCmd `cmd:"" help:"List wards."`
}

type wardAddCmd struct {
	ID        string   `arg:"" help:"A short id, such as icu."`
	Name      string   `help:"The name that screens show."`
	BedLabels []string `placeholder:"LABEL" help:"Its beds, in board order. With none, the ward takes any label."`
}

func (c wardAddCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodPost, "/wards", ward.Ward{ID: c.ID, Name: c.Name, BedLabels: c.BedLabels}, "Created ward {id}.")
}

type wardListCmd struct{}

func (wardListCmd) Run(ctx context.Context, api *apiSession) error {
	return api.printList(ctx, "/wards", "id", "name", "beds")
}
