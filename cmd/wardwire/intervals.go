package main

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/fleet"
)

type reportingIntervalsCmd struct {
	APIFlags
	Changes []string `arg:"" name:"measure=interval" optional:"" help:"Such as heart_rate=30s or systolic=5m, for the cuff. 0 takes one away."`
	Device  string   `xor:"whose" filled:"" help:"For this device, and not the whole fleet."`
	Model   string   `xor:"whose" filled:"" help:"For the devices of this model."`
}

func (c reportingIntervalsCmd) Run(ctx context.Context, api *apiSession) error {
	path := "/fleet/intervals"
	if c.Device != "" {
		path = DeviceArg{c.Device}.buildAPIPath("/intervals")
	} else if c.Model != "" {
		path = DeviceModelArg{c.Model}.buildAPIPath()
	}
	changes := fleet.ReportingIntervals{}
	for _, change := range c.Changes {
		measure, text, _ := strings.Cut(change, "=")
		interval, err := time.ParseDuration(text)
		if err != nil || interval%time.Second != 0 {
			return fmt.Errorf("cannot read %q: write whole seconds, as in heart_rate=30s or systolic=5m", change)
		}
		changes[fleet.GetIntervalKey(measure)] = int(interval.Seconds())
	}
	var s profileAndIntervalsBody
	var err error
	if len(changes) == 0 {
		err = api.Do(ctx, http.MethodGet, path, nil, &s)
	} else {
		err = apiclient.UpdateResource(ctx, api.Client, path, func(current *profileAndIntervalsBody) error {
			current.Intervals = applyMapChanges(current.Intervals, changes)
			return nil
		}, &s)
	}
	if err != nil {
		return err
	}
	rows := []jsonObject{}
	for _, measure := range slices.Sorted(maps.Keys(s.Intervals)) {
		rows = append(rows, jsonObject{"measure": measure, "seconds": s.Intervals[measure]})
	}
	return api.printTable(rows, "measure", "seconds")
}
