package payload

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/wardwire/wardwire/internal/platform/truncate"
	"github.com/wardwire/wardwire/internal/vitals"
)

// objectMember is a member of a JSON object, with the role and measure that the member's name
// resolves to.
type objectMember struct {
	vitals.FieldInterpretation
	node nodeIndex
	key  string
}

// objectScope is the context (time, units and measure) that nested objects inherit from their
// parent.
type objectScope struct {
	measuredAt       parsedTimestamp
	siblingFieldUnit string // a unit field that is a sibling of several measures, and may apply to only one

	unlabeledUnit string // a unit found under a field name that does not suggest a unit

	// parentMeasure and parentMeasureUnit are set only inside a measure's own object, such as
	// "temp": {"value": 37, "unit": "C"}.
	parentMeasure     objectMember
	parentMeasureUnit string
}

// resolveMember returns the object member at node n, with the role and measure that its name has
// within the enclosing scope s.
func (d *decoder) resolveMember(n nodeIndex, s *objectScope) objectMember {
	m := objectMember{node: n, key: d.getKey(n)}
	if d.nodes[n].isMatchedByProfilePath {
		return m
	}
	m.FieldInterpretation = d.resolveField(m.key)
	switch panel := s.parentMeasure.Panel; {
	case panel != nil && strings.EqualFold(m.key, "mean"):
		m.FieldInterpretation = vitals.FieldInterpretation{Role: vitals.FieldRoleNamedMeasure, Measure: d.findPanelMeasure(panel, 2)}
	case panel != nil && m.Measure != nil && m.Measure.Panel == vitals.CuffPanel: // sys, inside "abp", is the arterial systolic
		m.Measure = d.convertCuffMeasure(m.Measure, panel)
	case panel != nil && m.Measure != nil && m.Measure.Panel == panel:
	case isMeasureField(s.parentMeasure.FieldInterpretation) && (isMeasureField(m.FieldInterpretation) || m.Role == vitals.FieldRoleReadingContainer):
		// A pulse inside a blood pressure object may be the pulse pressure, and a temperature
		// inside a weight object is the weighing device's own, so neither is decoded as a measure.
		m.FieldInterpretation = vitals.FieldInterpretation{}
	}
	return m
}

// hasMemberWithRole reports whether the object n has a member with the given role.
func (d *decoder) hasMemberWithRole(n nodeIndex, role vitals.FieldRole) bool {
	for child := range d.iterateChildren(n) {
		if d.resolveField(d.getKey(child)).Role == role {
			return true
		}
	}
	return false
}

// decodeObject collects the raw values in the object n, and keeps the other members as extra
// fields. isEntryRoot is true if n is the root of an entry, where the profile's dotted paths start.
func (d *decoder) decodeObject(n nodeIndex, s objectScope, isEntryRoot bool) {
	start := len(d.entryMembers)
	members := d.collectMembers(n, &s, isEntryRoot)
	named := d.resolveMeasureFromTypeField(members, &s)
	d.collectDeclaredUnits(members, &s)
	timeRole := d.resolveObjectTime(members, &s)

	found, timeUsed := len(d.rawValues), false
	otherSensors := noNode
	for _, m := range members {
		switch {
		case m.Role == vitals.FieldRoleGenericValue && isMeasureField(s.parentMeasure.FieldInterpretation):
			d.decodeMeasureField(objectMember{FieldInterpretation: s.parentMeasure.FieldInterpretation, node: m.node, key: s.parentMeasure.key}, s)
		case isMeasureField(m.FieldInterpretation):
			d.decodeMeasureField(m, s)
		case m.Role == vitals.FieldRoleReadingContainer:
			d.decodeValuesContainer(m, s)
		case m.key == vitals.AdditionalSensorsFieldName && otherSensors == noNode && d.isAdditionalSensorArray(m.node, &s):
			otherSensors = m.node
		case m.Role == timeRole, m.node == named:
		case m.Role == vitals.FieldRoleUnit && m.Measure == nil && isMeasureField(s.parentMeasure.FieldInterpretation) && d.nodes[m.node].kind < nodeKindObject:
		case d.decodeStatusField(m, &s):
		default:
			d.addMemberAsExtraField(m, &s)
		}
	}
	d.applyPerMeasureTimeFields(members, d.rawValues[found:], s.measuredAt)
	if otherSensors != noNode {
		d.decodeAdditionalSensorValues(otherSensors, s, found)
	}
	for i := range d.rawValues[found:] {
		timeUsed = timeUsed || d.rawValues[found+i].measuredAt.time == s.measuredAt.time
	}
	for _, m := range members {
		if m.Role == timeRole && (!timeUsed || d.ignoresDeviceClock) {
			d.addMemberAsExtraField(m, &s)
		}
	}
	d.detectConflictingSensorLabels(members, d.rawValues[found:])
	d.entryMembers = d.entryMembers[:start]
}

func (d *decoder) addMemberAsExtraField(m objectMember, s *objectScope) {
	if isMeasureField(s.parentMeasure.FieldInterpretation) {
		m.key = truncateTo64Bytes(s.parentMeasure.key) + "." + m.key
	}
	d.addExtraNode(m.key, m.node)
}

// collectMembers returns the members of the object n, plus the time fields of any metadata object
// such as "meta". If isEntryRoot is true, the result includes the nested members that the profile's
// dotted paths select.
func (d *decoder) collectMembers(n nodeIndex, s *objectScope, isEntryRoot bool) []objectMember {
	start := len(d.entryMembers)
	add := func(m objectMember) bool {
		d.recordIfSourceIdentifier(m, s)
		d.entryFieldCount++
		if d.entryFieldCount <= MaxFieldsPerEntry {
			d.entryMembers = append(d.entryMembers, m)
		}
		return d.entryFieldCount <= MaxFieldsPerEntry
	}
	if isEntryRoot {
		for _, path := range d.profileDottedPaths {
			if found := d.findNodeAtPath(n, path); found != noNode {
				d.nodes[found].isMatchedByProfilePath = true
				add(objectMember{FieldInterpretation: d.resolveField(path), node: found, key: path})
			}
		}
	}
	for child := range d.iterateChildren(n) {
		m := d.resolveMember(child, s)
		if !add(m) {
			break
		}
		for inner := range d.iterateMetadataMembers(m) {
			d.recordIfSourceIdentifier(inner, s)
			if inner.Role == vitals.FieldRoleTimestamp || inner.Role == vitals.FieldRoleFallbackTimestamp {
				inner.Role = vitals.FieldRoleFallbackTimestamp
				add(inner)
			}
		}
	}
	return d.entryMembers[start:]
}

// iterateMetadataMembers yields the members of m if m is a metadata object, such as "meta", and
// otherwise yields nothing.
func (d *decoder) iterateMetadataMembers(m objectMember) iter.Seq[objectMember] {
	return func(yield func(objectMember) bool) {
		if m.Role != vitals.FieldRoleMetadataObject || d.nodes[m.node].kind != nodeKindObject {
			return
		}
		for child := range d.iterateChildren(m.node) {
			if !yield(d.resolveMember(child, &objectScope{})) {
				return
			}
		}
	}
}

// findNodeAtPath returns the node at a dotted path such as obs.rate, starting from n, or noNode.
func (d *decoder) findNodeAtPath(n nodeIndex, path string) nodeIndex {
	step, rest, more := strings.Cut(path, ".")
	if d.nodes[n].kind == nodeKindObject {
		for child := range d.iterateChildren(n) {
			switch {
			case !strings.EqualFold(d.getKey(child), step):
			case more:
				return d.findNodeAtPath(child, rest)
			default:
				return child
			}
		}
	}
	return noNode
}

// recordSourceIdentifier records the device, bed or patient identifier in m, to detect a message
// that mixes sources. Firmware has its own names for devices, so identifiers are compared with each
// other and not with the hub's ids.
func (d *decoder) recordSourceIdentifier(m objectMember) {
	if d.nodes[m.node].kind != nodeKindObject {
		d.detectConflictingSourceID(m.key, d.getIdentifierText(m.node))
		return
	}
	for child := range d.iterateChildren(m.node) {
		inner := d.resolveMember(child, &objectScope{})
		if strings.EqualFold(inner.key, "id") || inner.Role == vitals.FieldRoleSourceIdentifier || d.isInferredSourceIdentifier(inner) {
			d.detectConflictingSourceID(m.key+"."+inner.key, d.getIdentifierText(child))
		}
	}
}

// getIdentifierText returns the text of node n, or the raw bytes if they are not valid UTF-8, since
// two different identifiers could decode to the same replacement characters.
func (d *decoder) getIdentifierText(n nodeIndex) string {
	if raw := d.getRawText(n); !utf8.ValidString(raw) {
		return raw
	}
	return d.getText(n)
}

func (d *decoder) detectConflictingSourceID(fieldName, identifier string) {
	if identifier == "" || d.mixedSourcesErr != nil {
		return
	}
	if d.sourceIDsByField == nil {
		d.sourceIDsByField = map[string]string{}
	}
	if first, ok := d.sourceIDsByField[vitals.NormalizeFieldName(fieldName)]; !ok {
		d.sourceIDsByField[vitals.NormalizeFieldName(fieldName)] = identifier
	} else if first != identifier {
		d.mixedSourcesErr = fmt.Errorf("the message may mix several devices' or patients' readings, since %s differs within it; send each device's readings on its own topic, or map the field to extra in the model's profile", quoteTruncated(fieldName))
	}
}

// resolveMeasureFromTypeField sets s.parentMeasure for an object such as {"type": "hr", "value":
// 72}. It returns the node of the member that names the measure, or noNode.
func (d *decoder) resolveMeasureFromTypeField(members []objectMember, s *objectScope) nodeIndex {
	if isMeasureField(s.parentMeasure.FieldInterpretation) {
		return noNode
	}
	named, hasValue := objectMember{node: noNode}, false
	for _, m := range members {
		hasValue = hasValue || m.Role == vitals.FieldRoleGenericValue
		if m.Role != vitals.FieldRoleMeasureName {
			continue
		}
		if field := d.resolveField(d.getText(m.node)); isMeasureField(field) {
			if named.node != noNode && named.FieldInterpretation != field {
				return noNode
			}
			named = objectMember{FieldInterpretation: field, node: m.node, key: d.getText(m.node)}
		}
	}
	if !hasValue || named.node == noNode {
		return noNode
	}
	s.parentMeasure = named
	return named.node
}

// collectDeclaredUnits records, in s and d.unitDeclarations, the units that the unit fields among
// members give for their sibling fields.
func (d *decoder) collectDeclaredUnits(members []objectMember, s *objectScope) {
	own := ""
	for _, m := range members {
		if m.Role != vitals.FieldRoleUnit {
			continue
		}
		switch {
		case d.nodes[m.node].kind == nodeKindObject: // "units": {"temp": "F"}
			for child := range d.iterateChildren(m.node) {
				if field := d.resolveField(d.getKey(child)); isMeasureField(field) {
					d.addUnitDeclaration(field, child)
				}
			}
		case !isGenericUnitField(m):
			d.addUnitDeclaration(m.FieldInterpretation, m.node)
		default:
			own = mergeUnits(own, d.getUnitText(m.node))
		}
	}
	if isMeasureField(s.parentMeasure.FieldInterpretation) {
		s.parentMeasureUnit = mergeUnits(s.parentMeasureUnit, own)
	} else if own != "" {
		s.siblingFieldUnit = own
	}
	d.inferUnitsFromUnknownFields(members, s)
}

// mergeUnits returns the unit on which a and b agree, ignoring an empty one. If they conflict it
// returns "a or b", which no measure accepts.
func mergeUnits(a, b string) string {
	if a == "" || b == "" || strings.EqualFold(a, b) {
		return max(a, b)
	}
	return truncateTo64Bytes(a + " or " + b)
}

func (d *decoder) getUnitText(n nodeIndex) string { return truncateTo64Bytes(d.getText(n)) }

// truncateTo64Bytes shortens text from a device to at most 64 bytes, since the text may be copied
// into every reading of a message.
func truncateTo64Bytes(text string) string { return truncate.ToBytes(text, 64) }

var errConflictingTimeFields = errors.New("two fields give different times; send one, or map the other to extra in the model's profile")

// resolveObjectTime sets s.measuredAt if the object has a time, and returns the role of the members
// that supplied it.
func (d *decoder) resolveObjectTime(members []objectMember, s *objectScope) vitals.FieldRole {
	role := vitals.FieldRoleFallbackTimestamp
	if slices.ContainsFunc(members, func(m objectMember) bool {
		return m.Role == vitals.FieldRoleTimestamp && d.nodes[m.node].kind != nodeKindNull
	}) {
		role = vitals.FieldRoleTimestamp
	}
	if d.ignoresDeviceClock {
		return role
	}
	var own parsedTimestamp
	for _, m := range members {
		if m.Role == role && d.nodes[m.node].kind != nodeKindNull {
			own = mergeTimestamps(own, d.parseTimestamp(d.getText(m.node)))
		}
	}
	if own.origin == timeOriginNone {
		own = d.inferTimestamp(members, s.measuredAt)
	}
	if own.origin == timeOriginNone || own.validationErr != nil {
		own = d.parseSeparateDateAndTime(members, role, own, s.measuredAt)
	}
	if own.origin != timeOriginNone {
		s.measuredAt = own
	}
	return role
}

// decodeValuesContainer decodes the object or array in m, a container field such as "values". If
// the container holds no measure, the whole field is kept as an extra field.
func (d *decoder) decodeValuesContainer(m objectMember, s objectScope) {
	found, kept := len(d.rawValues), len(d.extraFields)
	s.parentMeasure = objectMember{}
	s.parentMeasureUnit = ""
	switch d.nodes[m.node].kind {
	case nodeKindObject:
		d.decodeObject(m.node, s, false)
	case nodeKindArray:
		for child := range d.iterateChildren(m.node) {
			if d.nodes[child].kind == nodeKindObject {
				d.decodeObject(child, s, false)
			} else if len(d.extraFields) <= MaxFieldsPerEntry {
				d.addExtraNode(m.key, child)
			}
		}
	default:
	}
	if len(d.rawValues) == found {
		d.extraFields = d.extraFields[:kept]
		d.addExtraNode(m.key, m.node)
	}
}
