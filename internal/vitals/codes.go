package vitals

import (
	"slices"
	"strconv"
	"strings"
)

// A MeasureCode is one way in which HL7 identifies a measure: an ISO/IEEE 11073-10101 (MDC) code
// with the equivalent LOINC codes, or the codes that a site gave its own measure.
type MeasureCode struct {
	Measure string // the name of a measure, or of a PressurePanel for a row that holds several pressures
	MDCCode int    // 0 if there is none
	MDCName string // "" for a site's measure
	Rank    int    // of two codes for one measure, the one with the lower rank is preferred
}

// A codeIndex finds a MeasureCode by its identifier in each coding system.
type codeIndex struct{ byMDC, byLOINC, byLocalCode map[string]*MeasureCode }

var (
	mdcSystemNames   = []string{"", "MDC", "2.16.840.1.113883.6.24"}
	loincSystemNames = []string{"", "LN", "LOINC", "2.16.840.1.113883.6.1"}
)

func (c *Catalog) indexCodes(siteMeasures []Measure) {
	c.codes = codeIndex{map[string]*MeasureCode{}, map[string]*MeasureCode{}, map[string]*MeasureCode{}}
	add := func(code *MeasureCode, loincCodes string) {
		if code.MDCCode != 0 {
			c.codes.byMDC[strconv.Itoa(code.MDCCode)] = code
		}
		for loinc := range strings.FieldsSeq(loincCodes) {
			c.codes.byLOINC[loinc] = code
		}
	}
	for rank, row := range builtinCodes {
		// A site's measure of another quantity inherits neither IsOptional nor the codes of its built-in namesake.
		if d := c.Find(row.measure); d == nil || !d.IsSiteDefined || d.IsOptional {
			add(&MeasureCode{Measure: row.measure, MDCCode: row.mdcCode, MDCName: row.mdcName, Rank: rank}, row.spaceSeparatedLOINCCodes)
		}
	}
	for _, m := range siteMeasures {
		code := &MeasureCode{Measure: m.Name, MDCCode: m.MDCCode, Rank: -1}
		add(code, m.LOINCCode)
		for _, identifier := range m.HL7Codes {
			c.codes.byLocalCode[identifier] = code
		}
	}
}

// FindCode returns the code with the given identifier in the HL7 coding system named system, or nil.
// An empty system matches every code, and a site's HL7 codes match in every system.
func (c *Catalog) FindCode(identifier, system string) *MeasureCode {
	system = strings.ToUpper(system)
	if code := c.codes.byMDC[identifier]; code != nil && slices.Contains(mdcSystemNames, system) {
		return code
	}
	if code := c.codes.byLOINC[identifier]; code != nil && slices.Contains(loincSystemNames, system) {
		return code
	}
	return c.codes.byLocalCode[identifier]
}

// listCodeIdentifiers returns m's MDC, LOINC and other HL7 codes.
func (m Measure) listCodeIdentifiers() []string {
	identifiers := slices.Clone(m.HL7Codes)
	if m.MDCCode != 0 {
		identifiers = append(identifiers, strconv.Itoa(m.MDCCode))
	}
	if m.LOINCCode != "" {
		identifiers = append(identifiers, m.LOINCCode)
	}
	return identifiers
}

// GetMDCName returns the reference id of d's MDC code, or d's display name if the site chose the code.
func (c *Catalog) GetMDCName(d *MeasureDefinition) string {
	if code := c.codes.byMDC[strconv.Itoa(d.MDCCode)]; code != nil && code.MDCName != "" {
		return code.MDCName
	}
	return d.Base.DisplayName
}
