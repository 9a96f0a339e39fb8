package profile_test

import (
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

func newProfileWithTopics(topics ...string) *profile.Profile {
	p := &profile.Profile{}
	for _, topic := range topics {
		p.TopicRoutes = append(p.TopicRoutes, profile.Route{TopicPattern: topic})
	}
	return p
}

func TestMatchRoute_MatchesOnlyOwnDevice(t *testing.T) {
	for _, c := range []struct {
		route, topic string
		matches      bool
		names        string
	}{
		{"{id}/hr", "bed12/hr", true, "bed12"},
		{"{id}/hr", "bed13/hr", false, "bed13"},
		{"{id}/hr", "bed12/hr/min", false, ""},
		{"{id}/hr", "bed12", false, ""},
		{"{id}/hr", "/hr", false, ""},
		{"{id}/hr", "bed 12/hr", false, ""},
		{"+/mon-{id}.v1", "icu/mon-bed12.v1", true, "bed12"},
		{"+/mon-{id}.v1", "icu/bed12.v1", false, ""},
		{"+/hr", "anything/hr", true, ""},
		{"+/+/+", "devices/bed13/readings", false, ""},
		{"devices/{id}/+", "devices/bed12/config", false, ""},
		{"devices/{id}/readings", "devices/bed12/readings", true, "bed12"},
	} {
		route, matches := newProfileWithTopics(c.route).MatchRoute(c.topic, "bed12")
		id, named := newProfileWithTopics(c.route).ExtractDeviceID(c.topic)
		if matches != c.matches || matches && route.TopicPattern != c.route || id != c.names || named != (id != "") {
			t.Errorf("%s on %s: matches %v, names %q", c.topic, c.route, matches, id)
		}
	}
	var none *profile.Profile
	if _, matches := none.MatchRoute("a", "a"); matches {
		t.Error("a nil profile matched a route")
	}
}

func TestProfileValidate_DescribesEachError(t *testing.T) {
	site := vitals.NewCatalog(vitals.Measure{Name: "etco2", MeasureSettings: vitals.MeasureSettings{Unit: "mm[Hg]", MaxPossible: 150}})
	good := profile.Profile{
		TopicRoutes:           []profile.Route{{TopicPattern: "{id}/co2", BareValueMeasure: "etco2"}, {TopicPattern: "{id}/bp", BareValueMeasure: "blood_pressure"}, {TopicPattern: "{id}/+"}},
		TargetsByFieldName:    map[string]string{"T": "temperature", "head.when": "time", "pr": "extra"},
		DefaultUnitsByMeasure: map[string]string{"temperature": "°F", "etco2": "mmHg"},
		TimeZone:              "America/New_York",
	}
	if err := good.Validate(site); err != nil {
		t.Error(err)
	}
	for expected, p := range map[string]*profile.Profile{
		"1 to 256": newProfileWithTopics(""), "once": newProfileWithTopics("{id}/{id}"), "# is": newProfileWithTopics("a/#"), "whole level": newProfileWithTopics("a+/b"), "broker": newProfileWithTopics("$SYS/a"),
		"hub uses": newProfileWithTopics("devices/+/readings"), "hidden by": newProfileWithTopics("{id}/+", "{id}/hr"), "at most": newProfileWithTopics(make([]string, 257)...),
		`holds "hr"`:    {TopicRoutes: []profile.Route{{TopicPattern: "a", BareValueMeasure: "hr"}}},
		`holds "puls"`:  {TargetsByFieldName: map[string]string{"p": "puls"}},
		"told apart":    {TargetsByFieldName: map[string]string{"t": "time", "T": "temperature"}},
		"separators":    {TargetsByFieldName: map[string]string{"_": "time"}},
		"Cel or degF":   {DefaultUnitsByMeasure: map[string]string{"temperature": "kg"}},
		`for "temp"`:    {DefaultUnitsByMeasure: map[string]string{"temp": "F"}},
		`"Mars/Gale"`:   {TimeZone: "Mars/Gale"},
		`"Local" is un`: {TimeZone: "Local"},
	} {
		if err := p.Validate(site); !apperr.Invalid.Is(err) || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}
