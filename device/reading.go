package device

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// maxReadingBytes limits one reading as JSON. It is enough for a hundred values.
const maxReadingBytes = 8 << 10

// A Reading is what one device measured at one instant.
type Reading struct {
	// Device is the id of the device that took the reading. Empty means the client's own id.
	Device string

	// Time is when the values were measured, not when they are sent. The hub uses Time to attribute
	// the values to a patient. It is required, and is truncated to milliseconds.
	Time time.Time

	// Values holds a number for each measure, such as "heart_rate". NaN says
	// that there is no value, as when a probe is off. "battery" is the device's charge, in percent.
	Values map[string]float64

	// Units names the unit of any value that needs one: "degF" for
	// "temperature", for example.
	Units map[string]string

	// Alarms lists every alarm that is active on the device at Time. An alarm that is left out has
	// ended, so an empty list ends them all. Nil says nothing about alarms.
	Alarms []Alarm
}

// valueWithUnit is the JSON form of a value that has an explicit unit.
type valueWithUnit struct {
	Value *float64 `json:"value"`
	Unit  string   `json:"unit"`
}

// encode returns r as a JSON payload for the hub. It omits the device, which the topic names.
func (r Reading) encode() ([]byte, error) {
	if r.Time.IsZero() {
		return nil, errors.New("it has no time; set Time to when it was measured")
	}
	if len(r.Values) == 0 && r.Alarms == nil {
		return nil, errors.New("it has no values")
	}
	if slices.ContainsFunc(r.Alarms, func(a Alarm) bool { return a.Code == "" }) {
		return nil, errors.New("an alarm has no Code")
	}
	fields := map[string]any{"time": r.Time.UTC().Truncate(time.Millisecond)}
	if r.Alarms != nil {
		fields["alarms"] = r.Alarms
	}
	for measure, number := range r.Values {
		switch unit := r.Units[measure]; {
		case measure == "time", measure == "alarms":
			return nil, fmt.Errorf("%q cannot be the name of a measure", measure)
		case math.IsNaN(number):
			fields[measure] = nil
		case unit != "":
			fields[measure] = valueWithUnit{&number, unit}
		default:
			fields[measure] = number
		}
	}
	payload, err := json.Marshal(fields)
	if len(payload) > maxReadingBytes {
		return nil, fmt.Errorf("it takes %d bytes, and the limit is %d", len(payload), maxReadingBytes)
	}
	return payload, err
}

// decodeReading parses the JSON payload of one reading, as Reading.encode writes it, and sets its
// Device to device.
func decodeReading(device string, payload []byte) (Reading, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(payload, &fields); err != nil {
		return Reading{}, err
	}
	r := Reading{Device: device, Values: make(map[string]float64, len(fields))}
	for name, field := range fields {
		var q valueWithUnit
		var into any = &q.Value
		switch {
		case name == "time":
			into = &r.Time
		case field[0] == '[':
			into = &r.Alarms
		case field[0] == '{':
			into = &q
		}
		if err := json.Unmarshal(field, into); err != nil {
			return Reading{}, err
		}
		if name == "time" || field[0] == '[' {
			continue
		}
		r.Values[name] = math.NaN()
		if q.Value != nil {
			r.Values[name] = *q.Value
		}
		if q.Unit != "" {
			if r.Units == nil {
				r.Units = map[string]string{}
			}
			r.Units[name] = q.Unit
		}
	}
	return r, nil
}
