package profile

import (
	"errors"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	deviceIDPlaceholder  = "{id}"
	readingsTopicPattern = "devices/" + deviceIDPlaceholder + "/readings"
)

// FormatReadingsTopic returns the standard MQTT topic on which deviceID publishes readings.
func FormatReadingsTopic(deviceID string) string { return "devices/" + deviceID + "/readings" }

// FormatWaveformsTopic returns the MQTT topic on which deviceID publishes waveforms.
func FormatWaveformsTopic(deviceID string) string { return "devices/" + deviceID + "/waveforms" }

// IsWaveformsTopic reports whether topic is some device's waveforms topic.
func IsWaveformsTopic(topic string) bool {
	rest, ok := strings.CutPrefix(topic, "devices/")
	_, leaf, _ := strings.Cut(rest, "/")
	return ok && leaf == "waveforms"
}

// MatchRoute returns the first of p's routes that allows deviceID to publish on topic, and whether
// there is one. A nil profile has no routes.
func (p *Profile) MatchRoute(topic, deviceID string) (Route, bool) {
	if p != nil {
		for _, route := range p.TopicRoutes {
			if id, ok := route.matchTopic(topic); ok && (id == "" || id == deviceID) {
				return route, true
			}
		}
	}
	return Route{}, false
}

// ExtractDeviceID returns the device id in topic, using the first of p's routes that matches topic
// and contains {id}.
func (p *Profile) ExtractDeviceID(topic string) (id string, ok bool) {
	if p != nil {
		for _, route := range p.TopicRoutes {
			if id, ok := route.matchTopic(topic); ok && id != "" {
				return id, true
			}
		}
	}
	return "", false
}

// matchTopic reports whether topic matches r.TopicPattern. id is the device id that topic has in
// place of {id}, or "" if the pattern has no such placeholder.
func (r Route) matchTopic(topic string) (id string, ok bool) {
	// A wildcard route such as +/+/+ must not match another device's readings topic.
	if r.TopicPattern != readingsTopicPattern && isReservedTopic(topic) {
		return "", false
	}
	return matchTopicLevels(r.TopicPattern, topic)
}

// isReservedTopic reports whether topic is a device's standard readings, waveforms, errors or config topic.
func isReservedTopic(topic string) bool {
	rest, ok := strings.CutPrefix(topic, "devices/")
	_, leaf, _ := strings.Cut(rest, "/")
	return ok && (leaf == "readings" || leaf == "waveforms" || leaf == "errors" || leaf == "config")
}

func matchTopicLevels(pattern, topic string) (id string, ok bool) {
	for {
		patternLevel, patternRest, patternHasMore := strings.Cut(pattern, "/")
		level, topicRest, topicHasMore := strings.Cut(topic, "/")
		if before, after, hasID := strings.Cut(patternLevel, deviceIDPlaceholder); hasID {
			rest, starts := strings.CutPrefix(level, before)
			if id, ok = strings.CutSuffix(rest, after); !starts || !ok || !vitals.IsValidID(id) {
				return "", false
			}
		} else if patternLevel != "+" && patternLevel != level {
			return "", false
		}
		if !patternHasMore || !topicHasMore {
			return id, patternHasMore == topicHasMore
		}
		pattern, topic = patternRest, topicRest
	}
}

func (r Route) validateTopic() error {
	switch plain := strings.Replace(r.TopicPattern, deviceIDPlaceholder, "", 1); {
	case r.TopicPattern == "" || len(r.TopicPattern) > maxTopicOrFieldNameBytes || !isPrintable(r.TopicPattern):
		return errors.New("it must be 1 to 256 bytes of plain text")
	case strings.ContainsAny(plain, "{}"):
		return errors.New("it may hold {id} once, and no other braces")
	case strings.Contains(plain, "#"):
		return errors.New("# is not allowed; write + for each level")
	case strings.HasPrefix(r.TopicPattern, "$"):
		return errors.New("topics that start with $ belong to the broker")
	case r.TopicPattern != readingsTopicPattern && isReservedTopic(r.TopicPattern):
		return errors.New("the hub uses that topic itself")
	}
	for level := range strings.SplitSeq(r.TopicPattern, "/") {
		if level != "+" && strings.Contains(level, "+") {
			return errors.New("+ must be a whole level")
		}
	}
	return nil
}
