package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/profile"
)

type deviceModelCmd struct {
	APIFlags
	Set    deviceModelUpsertCmd `cmd:"" help:"Create a model, or add to its profile."`
	List   deviceModelListCmd   `cmd:"" help:"List models."`
	Show   deviceModelShowCmd   `cmd:"" help:"Print a model's profile, as --profile takes it."`
	Delete deviceModelDeleteCmd `cmd:"" help:"Delete a model that no device has."`
}

// DeviceModelArg is the positional argument for a device model's id.
type DeviceModelArg struct {
	ID string `arg:"" help:"The model's id."`
}

func (a DeviceModelArg) buildAPIPath() string { return apiclient.FormatPath("/models/%s", a.ID) }

// PayloadProfileFlags holds the flags that define or change a device model's profile.
type PayloadProfileFlags struct {
	Profile []byte            `type:"filecontent" placeholder:"FILE" help:"A whole profile, as JSON. The other flags add to it."`
	Topic   []string          `sep:"none" placeholder:"TOPIC[=MEASURE]" help:"A topic of the model's own, such as {id}/vitals, or {id}/hr=heart_rate for one bare value."`
	Field   map[string]string `placeholder:"NAME=MEASURE" help:"One of its field names."`
	Unit    map[string]string `name:"default-unit" placeholder:"MEASURE=UNIT" help:"The unit of a value that names none."`
	Zone    *string           `help:"The IANA zone of times that name none."`
	HubTime *bool             `help:"Ignore the device's clock."`
}

// applyToProfile returns the profile that results from applying the flags in f to base, or to the
// --profile file if that flag is given. It returns nil if the resulting profile is empty.
func (f PayloadProfileFlags) applyToProfile(base *profile.Profile) (*profile.Profile, error) {
	var p profile.Profile
	if f.Profile != nil {
		decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(f.Profile, []byte("\uFEFF"))))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&p); err != nil {
			return nil, fmt.Errorf("--profile is not a profile in JSON: %w", err)
		}
	} else if base != nil {
		p = *base
	}
	for _, text := range f.Topic {
		topic, measure, _ := strings.Cut(text, "=")
		if i := slices.IndexFunc(p.TopicRoutes, func(r profile.Route) bool { return r.TopicPattern == topic }); i >= 0 {
			p.TopicRoutes[i].BareValueMeasure = measure
		} else {
			p.TopicRoutes = append(p.TopicRoutes, profile.Route{TopicPattern: topic, BareValueMeasure: measure})
		}
	}
	p.TargetsByFieldName, p.DefaultUnitsByMeasure = applyMapChanges(p.TargetsByFieldName, f.Field), applyMapChanges(p.DefaultUnitsByMeasure, f.Unit)
	if f.Zone != nil {
		p.TimeZone = *f.Zone
	}
	if f.HubTime != nil {
		p.UsesHubClock = *f.HubTime
	}
	if reflect.ValueOf(p).IsZero() {
		return nil, nil
	}
	return &p, nil
}

// applyMapChanges returns a copy of m with the entries of changes added or replaced. A zero value
// in changes deletes that key. The result is nil if no entries remain.
func applyMapChanges[M ~map[string]V, V comparable](m, changes M) M {
	all := M{}
	maps.Copy(all, m)
	maps.Copy(all, changes)
	var zero V
	if maps.DeleteFunc(all, func(_ string, v V) bool { return v == zero }); len(all) == 0 {
		return nil
	}
	return all
}

type deviceModelUpsertCmd struct {
	DeviceModelArg
	PayloadProfileFlags
}

func (c deviceModelUpsertCmd) Run(ctx context.Context, api *apiSession) error {
	saved := jsonObject{}
	err := apiclient.UpsertResource(ctx, api.Client, c.buildAPIPath(), func(current *profileAndIntervalsBody) (err error) {
		current.Profile, err = c.applyToProfile(current.Profile)
		return err
	}, &saved)
	if err != nil {
		return err
	}
	return api.printResult(saved, "Saved model {id}.")
}

// profileAndIntervalsBody is the API body for the profile and intervals of the fleet, a model or a
// device.
type profileAndIntervalsBody struct {
	Profile   *profile.Profile         `json:"profile,omitempty"`
	Intervals fleet.ReportingIntervals `json:"intervals,omitempty"`
}

type deviceModelListCmd struct{}

func (deviceModelListCmd) Run(ctx context.Context, api *apiSession) error {
	return api.printList(ctx, "/models", "id")
}

type deviceModelShowCmd struct{ DeviceModelArg }

func (c deviceModelShowCmd) Run(ctx context.Context, api *apiSession) error {
	m := fleet.Model{PayloadProfile: &profile.Profile{}}
	if err := api.Do(ctx, http.MethodGet, c.buildAPIPath(), nil, &m); err != nil {
		return err
	}
	return printJSON(m.PayloadProfile)
}

type deviceModelDeleteCmd struct{ DeviceModelArg }

func (c deviceModelDeleteCmd) Run(ctx context.Context, api *apiSession) error {
	return api.sendRequestAndPrintResponse(ctx, http.MethodDelete, c.buildAPIPath(), nil, "Deleted the model.")
}
