package device

// An Alarm is an alarm that a device has raised itself. Only Code is required.
type Alarm struct {
	// Code identifies the alarm among those of its device, as in "asystole" or "spo2_low".
	Code string `json:"code"`

	// Text is what the ward's screens show. It must not identify the patient.
	Text string `json:"text,omitempty"`

	// Priority is "high", "medium" or "low", and Kind is "physiological" or "technical". A code that
	// the hub knows has a default for each, and any other is medium and physiological.
	Priority string `json:"priority,omitempty"`
	Kind     string `json:"kind,omitempty"`

	// IsSilenced is true while someone has silenced the alarm on the device.
	IsSilenced bool `json:"silenced,omitempty"`
}
