// Package profile describes how a model of device publishes: its topics, field names, units and
// time zone.
package profile

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // so that zones work on a host that has none installed
	"unicode"
	"unicode/utf8"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	maxTopicsOrFieldsPerProfile = 256 // each is counted separately
	maxTopicOrFieldNameBytes    = 256
)

// Profile describes the topics, field names, units and time zone of one device model whose firmware
// cannot be changed. It extends the format that every device may send.
type Profile struct {
	TopicRoutes           []Route           `json:"topics,omitempty" doc:"The model's own topics."`
	TargetsByFieldName    map[string]string `json:"fields,omitempty" doc:"The model's field names, or paths such as obs.rate, each with the measure it holds, or blood_pressure, time, device, values (an object or array to look inside) or extra (not a measure)."`
	DefaultUnitsByMeasure map[string]string `json:"units,omitempty" doc:"By measure, the unit of a value that names none."`
	TimeZone              string            `json:"zone,omitempty" doc:"The IANA time zone of times that name none."`
	UsesHubClock          bool              `json:"hub_time,omitempty" doc:"Ignore the device's clock and use the hub's."`
}

// A Route is an MQTT topic pattern on which a device model publishes readings.
type Route struct {
	TopicPattern     string `json:"topic" doc:"A topic in which {id} stands for the device's id and + for any one level."`
	BareValueMeasure string `json:"measure,omitempty" doc:"Set when the payload is one bare value of this measure, or of blood_pressure."`
}

// fieldRolesByTarget gives the field role for each value of Profile.TargetsByFieldName that is not
// a measure name, such as "time".
var fieldRolesByTarget = map[string]vitals.FieldRole{
	"time":   vitals.FieldRoleTimestamp,
	"device": vitals.FieldRoleSourceIdentifier,
	"values": vitals.FieldRoleReadingContainer,
	"extra":  vitals.FieldRoleUnrecognized,
}

// ResolveFieldTarget returns the role and measure that target names. target is a value of
// Profile.TargetsByFieldName or a Route.BareValueMeasure, and may name a measure or panel of catalog. The
// boolean is false if target is unknown.
func ResolveFieldTarget(target string, catalog *vitals.Catalog) (vitals.FieldInterpretation, bool) {
	if measure := catalog.Find(target); measure != nil {
		return vitals.FieldInterpretation{Role: vitals.FieldRoleNamedMeasure, Measure: measure}, true
	}
	if panel := catalog.FindPanel(target); panel != nil {
		return vitals.FieldInterpretation{Role: vitals.FieldRoleBloodPressurePair, Panel: panel}, true
	}
	role, ok := fieldRolesByTarget[target]
	return vitals.FieldInterpretation{Role: role}, ok
}

// timeZoneCache holds each loaded *time.Location, by zone name.
var timeZoneCache sync.Map

// Location returns p's time zone, or nil if p.TimeZone is empty or unknown.
func (p *Profile) Location() *time.Location {
	// The zone name "Local" is rejected because the local time zone can differ between hubs.
	if p == nil || p.TimeZone == "" || p.TimeZone == "Local" {
		return nil
	}
	if zone, ok := timeZoneCache.Load(p.TimeZone); ok {
		return zone.(*time.Location)
	}
	zone, err := time.LoadLocation(p.TimeZone)
	if err != nil {
		return nil
	}
	timeZoneCache.Store(p.TimeZone, zone)
	return zone
}

// Validate checks p against catalog. It returns apperr.Invalid
// errors.
func (p *Profile) Validate(catalog *vitals.Catalog) error {
	if len(p.TopicRoutes) > maxTopicsOrFieldsPerProfile || len(p.TargetsByFieldName) > maxTopicsOrFieldsPerProfile {
		return apperr.Invalid.New("profile_too_large", "a profile may have at most {max} topics and {max} fields", maxTopicsOrFieldsPerProfile)
	}
	if p.TimeZone != "" && p.Location() == nil {
		return apperr.Invalid.New("unknown_zone", "the zone {zone:q} is unknown; give an IANA name such as Europe/London", p.TimeZone)
	}
	if err := p.validateTopics(catalog); err != nil {
		return err
	}
	if err := p.validateFields(catalog); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(p.DefaultUnitsByMeasure)) {
		measure := catalog.Find(name)
		if measure == nil {
			return apperr.Invalid.New("unit_measure_unknown", "a unit is given for {measure:q}, which is not a measure; use one of {measures}", name, catalog.FormatMeasureNames())
		}
		if !measure.AcceptsUnit(p.DefaultUnitsByMeasure[name]) {
			return apperr.Invalid.New("unknown_unit", "{unit:q} is not a unit of {measure}; use {units}", p.DefaultUnitsByMeasure[name], name, measure.FormatUnitNames())
		}
	}
	return nil
}

func (p *Profile) validateTopics(catalog *vitals.Catalog) error {
	for i, route := range p.TopicRoutes {
		if err := route.validateTopic(); err != nil {
			return apperr.Invalid.New("invalid_topic", "the topic {topic:q} cannot be used: {reason}", route.TopicPattern, err)
		}
		if route.BareValueMeasure != "" && catalog.FindPanel(route.BareValueMeasure) == nil && catalog.Find(route.BareValueMeasure) == nil {
			return apperr.Invalid.New("topic_measure_unknown", "the topic {topic:q} holds {measure:q}, which is not a measure; use blood_pressure or one of {measures}", route.TopicPattern, route.BareValueMeasure, catalog.FormatMeasureNames())
		}
		// Reject a route that an earlier route also matches, because its payloads would be decoded
		// as the earlier route's measure.
		for _, earlier := range p.TopicRoutes[:i] {
			if _, hidden := earlier.matchTopic(strings.Replace(route.TopicPattern, deviceIDPlaceholder, "id", 1)); hidden {
				return apperr.Invalid.New("topic_shadowed", "the topic {topic:q} is hidden by {other_topic:q}; put the more exact one first, or remove one", route.TopicPattern, earlier.TopicPattern)
			}
		}
	}
	return nil
}

func (p *Profile) validateFields(catalog *vitals.Catalog) error {
	namesByKey := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(p.TargetsByFieldName)) {
		key := vitals.NormalizeFieldName(name)
		if key == "" || len(name) > maxTopicOrFieldNameBytes || !isPrintable(name) {
			return apperr.Invalid.New("invalid_field_name", "the field name {field:q} must be 1 to {max_bytes} bytes of plain text, and more than separators", name, maxTopicOrFieldNameBytes)
		}
		if _, ok := ResolveFieldTarget(p.TargetsByFieldName[name], catalog); !ok {
			return apperr.Invalid.New("field_measure_unknown", "the field {field:q} holds {measure:q}, which is not a measure; use blood_pressure, time, device, values, extra or one of {measures}", name, p.TargetsByFieldName[name], catalog.FormatMeasureNames())
		}
		if other, ok := namesByKey[key]; ok && p.TargetsByFieldName[other] != p.TargetsByFieldName[name] {
			return apperr.Invalid.New("fields_ambiguous", "the fields {field:q} and {other_field:q} cannot be told apart, since letter case and separators are ignored", other, name)
		}
		namesByKey[key] = name
	}
	return nil
}

func isPrintable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}
