package fhir

import (
	"slices"
	"strconv"

	"github.com/wardwire/wardwire/internal/vitals"
)

const profileBaseURL = "http://hl7.org/fhir/StructureDefinition/"

// An observationKind describes one type of Observation: one channel of a measure, or of a pressure
// panel.
type observationKind struct {
	measureCoding
	category   *codeableConcept
	profileURL string          // the profile's URL, or ""
	components []measureCoding // a panel's systolic, diastolic and mean pressure

	// lastNGroupCode is the code by which the $lastn operation groups Observations of this kind.
	// Heart rate and pulse have the same code, and each channel has its own.
	lastNGroupCode string
}

// A measureCoding holds the code and unit of a measure in an Observation or one of its components.
type measureCoding struct {
	code       codeableConcept
	measure    string
	unit       string
	unitSystem string // "" if the unit need not be UCUM
}

// newMeasureCoding returns the codes of d. A site's measure, and each channel after the first, also
// has its name as a code, since no standard code tells two probes apart.
func newMeasureCoding(d *vitals.MeasureDefinition) measureCoding {
	p := measureCoding{code: codeableConcept{Text: d.DisplayName}, measure: d.Name, unit: d.Unit}
	if !d.IsSiteDefined || vitals.FindMDCUnit(d.Unit) != nil {
		p.unitSystem = ucumSystemURI
	}
	for _, code := range d.LOINCCodes {
		p.code.Coding = append(p.code.Coding, coding{loincSystemURI, code})
	}
	if d.MDCCode != 0 {
		p.code.Coding = append(p.code.Coding, coding{mdcSystemURI, strconv.Itoa(d.MDCCode)})
	}
	if d.IsSiteDefined || d.Channel > 1 {
		p.code.Coding = append(p.code.Coding, coding{siteMeasureSystemURI, d.Name})
	}
	return p
}

var (
	vitalSignsCategory = newTerminologyConcept("observation-category", "vital-signs")
	laboratoryCategory = newTerminologyConcept("observation-category", "laboratory")
)

// newObservationKind returns the kind of Observation that holds d, or d's whole panel.
func newObservationKind(d *vitals.MeasureDefinition, catalog *vitals.Catalog) observationKind {
	k := observationKind{measureCoding: newMeasureCoding(d), category: vitalSignsCategory}
	profile := d.FHIRProfile
	if d.IsLaboratory {
		k.category = laboratoryCategory
	}
	if isInPanelObservation(d) {
		profile = d.Panel.FHIRProfile
		k.measureCoding = measureCoding{code: codeableConcept{Text: d.Panel.DisplayName, Coding: []coding{{loincSystemURI, d.Panel.LOINCCode}}}}
		if d.Channel > 1 {
			k.measure = d.Panel.Name
			k.code.Coding = append(k.code.Coding, coding{siteMeasureSystemURI, d.Panel.Name})
		}
		for _, measure := range d.Panel.Measures {
			k.components = append(k.components, newMeasureCoding(catalog.FindOrDefault(measure)))
		}
	}
	if profile != "" {
		k.profileURL = profileBaseURL + profile
	}
	k.lastNGroupCode = vitals.FormatChannelName(k.code.Coding[0].Code, d.Channel)
	return k
}

// isInPanelObservation reports whether d is a component of its panel's Observation. Invasive
// pressures have no panel code, so each is an Observation of its own, which a search for the cuff's
// panel does not find.
func isInPanelObservation(d *vitals.MeasureDefinition) bool {
	return d.Panel != nil && d.Panel.LOINCCode != ""
}

// listObservationKinds returns a kind for each channel of each measure or panel of catalog.
func listObservationKinds(catalog *vitals.Catalog) (kinds []observationKind) {
	for _, base := range catalog.ListMeasures() {
		for _, d := range catalog.ListChannels(base) {
			if !isInPanelObservation(d) || d.Panel.Measures[0] == d.Name {
				kinds = append(kinds, newObservationKind(d, catalog))
			}
		}
	}
	return kinds
}

func (k *observationKind) hasMeasure(measure string) bool {
	return k.measure == measure || slices.ContainsFunc(k.components, func(p measureCoding) bool { return p.measure == measure })
}
