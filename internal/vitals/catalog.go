package vitals

import (
	"slices"
	"strconv"
	"strings"
)

// MaxChannels is the most channels that one device can report of one measure.
const MaxChannels = 8

// A Catalog holds the built-in measures, a site's own measures, and the channels of each. It is
// immutable, and safe for concurrent use.
type Catalog struct {
	measures          []*MeasureDefinition // the first channels: built-in measures, then the site's
	definitionsByName map[string]*MeasureDefinition
	panelsByName      map[string]*PressurePanel
	fieldsByName      map[string]FieldInterpretation // by normalized field name
	codes             codeIndex
}

// BuiltinCatalog is the catalog of a site that has defined no measure.
var BuiltinCatalog = NewCatalog()

// NewCatalog returns the catalog of a site that has defined siteMeasures. A site's measure takes
// precedence over a built-in measure, alias or channel of the same name.
func NewCatalog(siteMeasures ...Measure) *Catalog {
	c := &Catalog{definitionsByName: map[string]*MeasureDefinition{}, panelsByName: map[string]*PressurePanel{}}
	for _, d := range builtinDefinitions {
		d.Unit = d.AcceptedUnits[0].Spellings[0]
		c.measures = append(c.measures, &d)
	}
	for _, m := range siteMeasures {
		if i := slices.IndexFunc(c.measures, func(d *MeasureDefinition) bool { return d.Name == m.Name }); i >= 0 {
			c.measures[i] = m.buildDefinition(c.measures[i])
		} else {
			c.measures = append(c.measures, m.buildDefinition(nil))
		}
	}
	for _, d := range c.measures {
		d.Base = d
		d.Channel = 1
		c.definitionsByName[d.Name] = d
		if d.Panel != nil {
			c.panelsByName[d.Panel.Name] = d.Panel
		}
	}
	for _, d := range c.measures {
		for channel := 2; channel <= MaxChannels; channel++ {
			c.addChannel(d, channel)
		}
	}
	c.indexFieldNames()
	c.indexCodes(siteMeasures)
	return c
}

func (c *Catalog) addChannel(base *MeasureDefinition, channel int) {
	d := *base
	d.Name = FormatChannelName(base.Name, channel)
	if c.definitionsByName[d.Name] != nil || !IsValidMeasureName(d.Name) {
		return
	}
	suffix := " " + strconv.Itoa(channel)
	d.Channel = channel
	d.DisplayName += suffix
	d.Abbreviation += suffix
	d.ScreenName = ""
	d.Aliases = nil
	d.IsOptional = true
	if base.Panel != nil {
		name := FormatChannelName(base.Panel.Name, channel)
		if c.panelsByName[name] == nil {
			panel := *base.Panel
			panel.Name = name
			panel.DisplayName += suffix
			panel.Abbreviation += suffix
			panel.Aliases = nil
			for i, measure := range panel.Measures {
				panel.Measures[i] = FormatChannelName(measure, channel)
			}
			c.panelsByName[name] = &panel
		}
		d.Panel = c.panelsByName[name]
	}
	c.definitionsByName[d.Name] = &d
}

// FormatChannelName returns the name of a channel of measure, counting from 1: temperature for 1,
// and temperature_2 for 2.
func FormatChannelName(measure string, channel int) string {
	if channel == 1 {
		return measure
	}
	return measure + "_" + strconv.Itoa(channel)
}

// Find returns the definition of the measure or channel with exactly this name, or nil.
func (c *Catalog) Find(name string) *MeasureDefinition { return c.definitionsByName[name] }

// FindOrDefault is Find, but describes an unknown name as a site-defined measure with no unit or
// limit. A process can receive a value before its cache has the measure's definition.
func (c *Catalog) FindOrDefault(name string) *MeasureDefinition {
	if d := c.definitionsByName[name]; d != nil {
		return d
	}
	d := Measure{Name: name, MeasureSettings: MeasureSettings{MaxPossible: 100}}.buildDefinition(nil)
	d.Base = d
	d.Channel = 1
	return d
}

// FindPanel returns the pressure panel with exactly this name, or nil.
func (c *Catalog) FindPanel(name string) *PressurePanel { return c.panelsByName[name] }

// ListMeasures returns the first channel of every measure: the built-in ones, and then the site's.
// The caller must not modify the result.
func (c *Catalog) ListMeasures() []*MeasureDefinition { return c.measures }

// ListChannels returns the channels of the measure base in order, starting with base itself.
func (c *Catalog) ListChannels(base *MeasureDefinition) (channels []*MeasureDefinition) {
	for channel := 1; channel <= MaxChannels; channel++ {
		if d := c.Find(FormatChannelName(base.Name, channel)); d != nil && d.Base == base {
			channels = append(channels, d)
		}
	}
	return channels
}

// FormatMeasureNames returns the names of c's measures, separated by commas, for an error message.
func (c *Catalog) FormatMeasureNames() string {
	names := make([]string, len(c.measures))
	for i, d := range c.measures {
		names[i] = d.Name
	}
	return strings.Join(names, ", ")
}

// TrimChannelSuffix returns name without a suffix from _2 to the last channel. It considers only the
// spelling: use Catalog.Find where a site's own measure may have such a name.
func TrimChannelSuffix(name string) string {
	if n := len(name); n > 2 && name[n-2] == '_' && '2' <= name[n-1] && name[n-1] <= '0'+MaxChannels {
		return name[:n-2]
	}
	return name
}

// IsCardiacRate reports whether measure is a channel of the heart rate or the pulse.
func IsCardiacRate(measure string) bool {
	base := TrimChannelSuffix(measure)
	return base == HeartRate || base == Pulse
}
