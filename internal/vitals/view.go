package vitals

import "encoding/json"

// View is the JSON representation of a reading in the API and the event stream.
type View struct {
	Time                      Time                `json:"time"`
	ReceivedAt                Time                `json:"received"`
	Device                    string              `json:"device"`
	ValuesByMeasure           map[string]*float64 `json:"values" doc:"By measure. Null means no value, as when a probe is off."`
	DoubtfulMeasures          []string            `json:"doubtful" doc:"The measures whose values are kept as sent but cannot be trusted."`
	ExtraFieldsJSON           json.RawMessage     `json:"extra" doc:"The fields that are not measures."`
	TimeSource                string              `json:"time_source,omitempty" enum:"hub" doc:"Present when the time is the hub's."`
	IsOnHold                  bool                `json:"held,omitempty" doc:"The reading may be another patient's. It is left out of FHIR, exports and results out until a person resolves that."`
	SupersededValuesByMeasure map[string]*float64 `json:"superseded,omitempty" doc:"By measure, the values first sent, which the sender has since corrected or withdrawn."`
}

// ToAPIView converts r to its JSON representation in the API and the event stream.
func (r Reading) ToAPIView() View {
	view := View{
		Time:             r.Time,
		ReceivedAt:       r.ReceivedAt,
		Device:           r.Device,
		ValuesByMeasure:  make(map[string]*float64, len(r.Values)),
		IsOnHold:         r.IsOnHold,
		DoubtfulMeasures: []string{},
		ExtraFieldsJSON:  json.RawMessage("{}"),
	}
	for i, v := range r.Values {
		view.ValuesByMeasure[v.Measure] = nil
		if !v.IsNull {
			view.ValuesByMeasure[v.Measure] = &r.Values[i].Number
		}
		if v.IsDoubtful {
			view.DoubtfulMeasures = append(view.DoubtfulMeasures, v.Measure)
		}
	}
	if superseded := r.ListSupersededValues(); len(superseded) > 0 {
		view.SupersededValuesByMeasure = Reading{Values: superseded}.ToAPIView().ValuesByMeasure
	}
	if r.Extra != "" {
		view.ExtraFieldsJSON = json.RawMessage(r.Extra)
	}
	if r.IsHubTimestamped {
		view.TimeSource = "hub"
	}
	return view
}
