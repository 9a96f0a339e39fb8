package main

import (
	"context"
	"net/http"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/vitals"
)

type measureDefinitionCmd struct {
	APIFlags
	List measureListCmd   `cmd:"" default:"1" help:"List measures."`
	Set  measureDefineCmd `cmd:"" help:"Define a measure, or change its possible range."`
}

type measureListCmd struct{}

func (measureListCmd) Run(ctx context.Context, api *apiSession) error {
	return api.printList(ctx, "/measures", "name", "unit", "min", "max", "interval")
}

type measureDefineCmd struct {
	Name string  `arg:"" help:"1 to 64 of a-z 0-9 _, such as lactate."`
	Unit string  `required:"" help:"Its unit, which cannot be changed later."`
	Min  float64 `required:"" help:"The lowest possible value."`
	Max  float64 `required:"" help:"The highest."`
}

// Run sets the measure's unit and range, and keeps the label, limits and codes that it already has.
func (c measureDefineCmd) Run(ctx context.Context, api *apiSession) error {
	path := apiclient.FormatPath("/measures/%s", c.Name)
	var settings vitals.MeasureSettings
	if err := api.Do(ctx, http.MethodGet, path, nil, &settings); err != nil && apiclient.GetStatusCode(err) != http.StatusNotFound {
		return err
	}
	settings.Unit = c.Unit
	settings.MinPossible = c.Min
	settings.MaxPossible = c.Max
	return api.sendRequestAndPrintResponse(ctx, http.MethodPut, path, settings, "{name} is in {unit}, from {min} to {max}.")
}
