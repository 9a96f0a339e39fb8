package payload

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

var (
	weightDefinition = vitals.BuiltinCatalog.Find(vitals.Weight)

	// unitFieldNamePattern matches the normalized name of a unit field, such as weightuom or
	// unitofweight. It captures the text before the unit keyword, an optional qualifier such as
	// code, and the remaining text.
	unitFieldNamePattern = regexp.MustCompile(`^(.*?)(?:units?of(?:measurement|measure)?|(?:measurement|measure)?units?|uom|ucum|scale)(code|name|label|text|string|str|symbol|type)?(.*)$`)
)

// inferUnitsFromUnknownFields records the units that members give under unrecognized field names.
// It must run after the recognized unit fields have been recorded in s.
func (d *decoder) inferUnitsFromUnknownFields(members []objectMember, s *objectScope) {
	for _, m := range members {
		switch {
		case m.Role == vitals.FieldRoleUnit && d.nodes[m.node].kind == nodeKindObject: // as in "unit": {"code": "lb"}
			d.inferNestedUnits(m.node, s)
		case m.Role == vitals.FieldRoleMetadataObject:
			for inner := range d.iterateMetadataMembers(m) {
				d.inferUnitFromMetadata(inner, s)
			}
		case d.isUnrecognizedField(m):
			d.inferUnitFromField(m, s)
		case m.Role == vitals.FieldRoleMeasureName: // as in "measure": "lb"
			d.recordUnlabeledUnit(m.node, s)
		}
	}
}

func (d *decoder) inferUnitFromField(m objectMember, s *objectScope) {
	kind := d.nodes[m.node].kind
	if kind == nodeKindString && strings.EqualFold(d.getText(m.node), "imperial") || kind == nodeKindBoolean && d.getRawText(m.node) == "true" && equalsAnyFold(m.key, "imperial", "is_imperial", "isImperial") {
		s.unlabeledUnit = "lb"
		return
	}
	var parts []string
	if kind != nodeKindNull && kind != nodeKindBoolean && containsUnitKeyword(m.key) {
		parts = unitFieldNamePattern.FindStringSubmatch(vitals.NormalizeFieldName(m.key))
	}
	if parts == nil {
		d.recordUnlabeledUnit(m.node, s)
		return
	}
	subject, qualifier := parts[1]+parts[3], parts[2]
	unit := d.getUnitText(m.node)
	// A field named "scale" may hold a multiplier or name a weighing device, and "unit_name" may
	// name a ward, so neither is assumed to hold a unit.
	isScale := strings.Contains(parts[0], "scale")
	switch field := d.resolveField(subject); {
	case isScale && !vitals.IsKnownUnit(unit):
	case isMeasureField(field) && kind == nodeKindString:
		d.addUnitDeclaration(field, m.node)
	case !equalsAnyFold(subject, "", "value", "val", "result", "reading", "data", "obs", "eng", "engineering"):
		d.recordUnlabeledUnit(m.node, s)
	case kind == nodeKindObject:
		d.inferNestedUnits(m.node, s)
	case isMeasureField(s.parentMeasure.FieldInterpretation) && s.parentMeasureUnit == "" && qualifier == "":
		s.parentMeasureUnit = unit
	default:
		s.siblingFieldUnit = preferKnownUnit(s.siblingFieldUnit, unit)
	}
}

// containsUnitKeyword reports whether fieldName contains unit, uom, ucum or scale. The check avoids
// matching most names against the slower unitFieldNamePattern.
func containsUnitKeyword(fieldName string) bool {
	normalized := vitals.NormalizeFieldName(fieldName)
	return strings.Contains(normalized, "unit") || strings.Contains(normalized, "uom") || strings.Contains(normalized, "ucum") || strings.Contains(normalized, "scale")
}

// inferNestedUnits records the units in the object n, which either describes one unit, as in
// {"code": "lb"}, or maps measures to units.
func (d *decoder) inferNestedUnits(n nodeIndex, s *objectScope) {
	for child := range d.iterateChildren(n) {
		key := d.getKey(child)
		if field := d.resolveField(key); isMeasureField(field) {
			d.addUnitDeclaration(field, child)
		} else if equalsAnyFold(key, "code", "name", "symbol", "text", "display", "label", "value", "unit", "ucum") {
			s.siblingFieldUnit = preferKnownUnit(s.siblingFieldUnit, d.getUnitText(child))
		}
	}
}

// inferUnitFromMetadata records the unit, if any, in m, a member of a metadata object such as
// "meta". A field named only "unit" is used only if it holds a known unit, since in metadata that
// field often names a ward.
func (d *decoder) inferUnitFromMetadata(m objectMember, s *objectScope) {
	switch {
	case m.Role != vitals.FieldRoleUnit:
		if d.isUnrecognizedField(m) {
			d.inferUnitFromField(m, s)
		}
	case d.nodes[m.node].kind == nodeKindObject:
		d.inferNestedUnits(m.node, s)
	case !isGenericUnitField(m):
		d.addUnitDeclaration(m.FieldInterpretation, m.node)
	case len(d.getText(m.node)) > 1 && vitals.IsKnownUnit(d.getText(m.node)):
		s.siblingFieldUnit = preferKnownUnit(s.siblingFieldUnit, d.getUnitText(m.node))
	}
}

// isGenericUnitField reports whether the unit field m has a name such as "unit" or "uom", which
// does not say which measure the unit is for.
func isGenericUnitField(m objectMember) bool {
	return m.Measure == nil && equalsAnyFold(m.key, "unit", "units", "u", "uom")
}

// preferKnownUnit returns whichever of a and b is a known unit, since the other may be a code or a
// ward's name. Conflicting weight units yield a unit that no measure accepts.
func preferKnownUnit(a, b string) string {
	switch isAKnown, isBKnown := vitals.IsKnownUnit(a), vitals.IsKnownUnit(b); {
	case isAKnown && isBKnown:
		if weightDefinition.AcceptsUnit(a) && weightDefinition.AcceptsUnit(b) && computeCanonicalValueOfOneUnit(weightDefinition, a) != computeCanonicalValueOfOneUnit(weightDefinition, b) {
			return mergeUnits(a, b)
		}
		return a
	case isBKnown:
		return b
	}
	return cmp.Or(a, b)
}

// computeCanonicalValueOfOneUnit converts the quantity 1 in unit to the canonical unit of measure.
// Two spellings of the same unit give the same result.
func computeCanonicalValueOfOneUnit(measure *vitals.MeasureDefinition, unit string) float64 {
	converted, _ := measure.ConvertToCanonicalUnit(1, unit)
	return converted
}

// recordUnlabeledUnit sets s.unlabeledUnit if node n holds a unit under a field name that does not
// suggest one, as in "einheit": "lb". Outside a measure's own object only weight units count, since
// a weight in the wrong unit would still pass the range check. A single letter, as in "sex": "F",
// is ignored.
func (d *decoder) recordUnlabeledUnit(n nodeIndex, s *objectScope) {
	if d.nodes[n].kind != nodeKindString {
		return
	}
	if unit := d.getText(n); len(unit) > 1 && cmp.Or(s.parentMeasure.Measure, weightDefinition).AcceptsUnit(unit) {
		s.unlabeledUnit = unit
	}
}

// resolveUnlabeledUnit returns the unit to use for raw, a value with no declared unit. The result
// is "", which selects the default unit, unless raw.unlabeledUnit contradicts the default. A
// contradiction gives a unit that no measure accepts, so that the value becomes doubtful.
func (d *decoder) resolveUnlabeledUnit(raw *rawValue) string {
	if raw.unlabeledUnit == "" || !raw.measure.AcceptsUnit(raw.unlabeledUnit) {
		return ""
	}
	defaultUnit := cmp.Or(d.getProfileUnit(raw.measure), raw.measure.Unit)
	if computeCanonicalValueOfOneUnit(raw.measure, raw.unlabeledUnit) == computeCanonicalValueOfOneUnit(raw.measure, defaultUnit) {
		return ""
	}
	return mergeUnits(raw.unlabeledUnit, defaultUnit)
}
