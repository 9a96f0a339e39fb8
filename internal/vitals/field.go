package vitals

import "strconv"

// FieldRole classifies a field of a device's message by what it contains.
type FieldRole uint8

// These are the roles that a field of a device's message can have. LookupField derives the role
// from the field's name.
const (
	FieldRoleUnrecognized      FieldRole = iota // unrecognized; stored in Reading.Extra
	FieldRoleNamedMeasure                       // holds a measure
	FieldRoleBloodPressurePair                  // holds systolic and diastolic together, as in "120/80"
	FieldRoleTimestamp                          // holds the time of the measurement
	FieldRoleFallbackTimestamp                  // measurement time, if there is no FieldRoleTimestamp field
	FieldRoleUnit                               // holds the unit of one measure, or of sibling fields
	FieldRoleGenericValue                       // holds the number of a measure named elsewhere
	FieldRoleMeasureName                        // may name the measure of a FieldRoleGenericValue field
	FieldRoleReadingContainer                   // holds a reading's measures, or an array of readings
	FieldRoleMetadataObject                     // holds a metadata object with a time or source
	FieldRoleSourceIdentifier                   // names the device, bed or patient
)

// FieldInterpretation is what a field name in a device's message implies: the field's role, and
// possibly a measure and a unit.
type FieldInterpretation struct {
	Role    FieldRole
	Measure *MeasureDefinition // set for FieldRoleNamedMeasure, and for a measure-specific FieldRoleUnit
	Panel   *PressurePanel     // set for FieldRoleBloodPressurePair, and for a panel-specific FieldRoleUnit
	Unit    string             // the unit implied by the name, as in temp_f
}

var fieldNamesByRole = map[FieldRole][]string{
	FieldRoleTimestamp: {
		"time", "ts", "timestamp", "date_time", "unix_time", "unix_timestamp", "time_utc", "timestamp_utc", "timestamp_ms",
		"measured_at", "measurement_time", "observed_at", "recorded_at", "taken_at", "sampled_at", "effective_date_time",
	},
	FieldRoleFallbackTimestamp: {"t", "at", "date", "utc", "epoch", "epoch_ms", "time_ms", "ts_ms", "created_at", "local_time", "device_time", "event_time"},
	FieldRoleUnit:              {"unit", "units", "u", "uom"},
	FieldRoleGenericValue:      {"value", "val", "v"},
	FieldRoleMeasureName:       {"measure", "measurement", "metric", "name", "type", "parameter"},
	FieldRoleReadingContainer:  {"values", "data", "payload", "vitals", "vital_signs", "reading", "readings", "measurements", "observations", "telemetry"},
	FieldRoleMetadataObject:    {"meta", "metadata", "header"},
	FieldRoleSourceIdentifier: {
		"device", "device_id", "dev_id", "device_name", "dev_eui", "monitor_id", "serial", "serial_number", "mac",
		"bed", "bed_id", "patient", "patient_id", "mrn",
	},
}

// indexFieldNames builds c.fieldsByName. Where two meanings have one normalized name, the later one
// takes precedence: channels, then built-in measures, then the site's measures.
func (c *Catalog) indexFieldNames() {
	c.fieldsByName = map[string]FieldInterpretation{}
	addQuantity := func(names []string, field FieldInterpretation, units []Unit) {
		unitField := field
		unitField.Role = FieldRoleUnit
		for _, name := range names {
			name = NormalizeFieldName(name)
			c.fieldsByName[name] = field
			c.fieldsByName[name+"unit"] = unitField
			c.fieldsByName[name+"units"] = unitField
			for _, unit := range units {
				withUnit := field
				withUnit.Unit = unit.Spellings[0]
				for _, suffix := range unit.FieldNameSuffixes {
					c.fieldsByName[name+NormalizeFieldName(suffix)] = withUnit
				}
			}
		}
	}
	addMeasure := func(d *MeasureDefinition, names ...string) {
		addQuantity(names, FieldInterpretation{Role: FieldRoleNamedMeasure, Measure: d}, d.AcceptedUnits)
	}
	for _, base := range c.measures {
		for _, d := range c.ListChannels(base) {
			addMeasure(d, base.Name+strconv.Itoa(d.Channel))
		}
	}
	for _, panel := range c.panelsByName {
		addQuantity(append([]string{panel.Name}, panel.Aliases...), FieldInterpretation{Role: FieldRoleBloodPressurePair, Panel: panel}, pressureUnits)
	}
	for _, d := range c.measures {
		addMeasure(d, append([]string{d.Name}, d.Aliases...)...)
	}
	for role, names := range fieldNamesByRole {
		for _, name := range names {
			c.fieldsByName[NormalizeFieldName(name)] = FieldInterpretation{Role: role}
		}
	}
	for _, d := range c.measures {
		if d.IsSiteDefined {
			c.fieldsByName[NormalizeFieldName(d.Name)] = FieldInterpretation{Role: FieldRoleNamedMeasure, Measure: d}
		}
	}
}

// LookupField returns the interpretation of a field name, ignoring letter case and separators.
func (c *Catalog) LookupField(name string) (FieldInterpretation, bool) {
	var buf [32]byte
	field, ok := c.fieldsByName[string(appendNormalizedName(buf[:0], name))]
	return field, ok
}

// NormalizeFieldName lowercases name and removes its separators, so that "Heart Rate", "heartRate" and
// "heart_rate" compare equal.
func NormalizeFieldName(name string) string {
	var buf [32]byte
	return string(appendNormalizedName(buf[:0], name))
}

func appendNormalizedName(dst []byte, name string) []byte {
	for _, c := range []byte(name) {
		switch c {
		case ' ', '_', '-', '.', '/', '(', ')', '[', ']':
			continue
		}
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		dst = append(dst, c)
	}
	return dst
}
