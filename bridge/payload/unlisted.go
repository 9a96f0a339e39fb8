package payload

import (
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

// isUnrecognizedField reports whether the name of m is neither a built-in name nor mapped by the
// profile. A name that the profile maps to extra counts as recognized, so no time, unit or source
// is inferred from that field.
func (d *decoder) isUnrecognizedField(m objectMember) bool {
	if m.Role != vitals.FieldRoleUnrecognized || d.nodes[m.node].isMatchedByProfilePath || len(m.key) > maxFieldNameBytes {
		return false
	}
	if len(d.profileFieldsByName) == 0 {
		return true
	}
	_, isMapped := d.profileFieldsByName[vitals.NormalizeFieldName(m.key)]
	return !isMapped
}

// splitFieldNameIntoWords returns the lower-case words of a name in snake case or camel case.
func splitFieldNameIntoWords(name string) []string {
	var spaced []byte
	var previous byte
	for _, c := range []byte(name) {
		if 'a' <= previous && previous <= 'z' && 'A' <= c && c <= 'Z' {
			spaced = append(spaced, ' ')
		}
		spaced = append(spaced, c)
		previous = c
	}
	return strings.FieldsFunc(strings.ToLower(string(spaced)), func(r rune) bool { return strings.ContainsRune(" _-./()[]@$", r) })
}

var (
	// sourceIdentifierFieldNames are the normalized names, besides those of vitals.FieldRoleSourceIdentifier, of fields that
	// identify a device, a bed or a patient.
	sourceIdentifierFieldNames = buildSourceIdentifierFieldNames()

	// hardwareIDNameSuffixes lists the endings of field names that hold a hardware identifier, such
	// as mac in ble_mac.
	hardwareIDNameSuffixes = []string{"mac", "macaddr", "macaddress", "imei", "imsi", "iccid", "eui", "eui64"}

	undelimitedMACPattern = regexp.MustCompile(`^[[:xdigit:]]{12}$`)

	// gatewayIDFieldNamePrefixes lists the beginnings of field names that identify a gateway or
	// receiver. Several receivers may relay one sensor, so such a field does not identify the
	// source of a reading.
	gatewayIDFieldNamePrefixes = []string{"gateway", "gw", "gmac", "apmac", "accesspoint", "bssid", "router", "receiver", "scanner", "hmac"}
)

func buildSourceIdentifierFieldNames() map[string]bool {
	names := map[string]bool{}
	for name := range strings.FieldsSeq("sn serialno serialnum serialnr udi bdaddr bleaddr bleaddress btaddr btaddress " +
		"clientid bedname bedlabel roomname patientname patientmrn") {
		names[name] = true
	}
	for owner := range strings.FieldsSeq("device dev sensor node tag beacon band wristband watch patch wearable monitor meter " +
		"thing asset equipment instrument hw hardware bed room patient pat subject") {
		for suffix := range strings.FieldsSeq("id uid uuid guid identifier no num number sn serial serialno serialnumber addr address") {
			names[owner+suffix] = true
		}
	}
	return names
}

// isInferredSourceIdentifier reports whether m has no built-in or profile meaning but identifies a
// device, a bed or a patient, by its name or because it holds a MAC address.
func (d *decoder) isInferredSourceIdentifier(m objectMember) bool {
	if !d.isUnrecognizedField(m) {
		return false
	}
	normalized := vitals.NormalizeFieldName(m.key)
	if sourceIdentifierFieldNames[normalized] || d.nodes[m.node].kind == nodeKindObject && equalsAnyFold(normalized, "deviceinfo", "sensorinfo", "patientinfo") {
		return true
	}
	isHardware := slices.ContainsFunc(hardwareIDNameSuffixes, func(suffix string) bool { return strings.HasSuffix(normalized, suffix) })
	if !isHardware && len(d.getRawText(m.node)) == len(`"00:00:5e:00:53:01"`) {
		_, err := net.ParseMAC(d.getText(m.node))
		isHardware = err == nil
	}
	if strings.HasSuffix(normalized, "addr") || strings.HasSuffix(normalized, "address") {
		isHardware = isHardware || undelimitedMACPattern.MatchString(d.getText(m.node))
	}
	return isHardware && !slices.ContainsFunc(gatewayIDFieldNamePrefixes, func(prefix string) bool { return strings.HasPrefix(normalized, prefix) })
}

// recordIfSourceIdentifier calls recordSourceIdentifier if the member m identifies the device, bed
// or patient that the message is from.
func (d *decoder) recordIfSourceIdentifier(m objectMember, s *objectScope) {
	switch {
	case m.Role == vitals.FieldRoleSourceIdentifier:
	case !d.isInferredSourceIdentifier(m):
		return
	case isMeasureField(s.parentMeasure.FieldInterpretation):
		// Prefix the key with the measure's name, since each measure of one monitor may have a
		// different sensor id.
		m.key = s.parentMeasure.key + "." + m.key
	}
	d.recordSourceIdentifier(m)
}

// detectConflictingSensorLabels sets d.mixedSourcesErr if a field such as "sensor" differs between
// objects that hold the same measure. Different measures may have different labels, such as "ecg"
// and "oximeter".
func (d *decoder) detectConflictingSensorLabels(members []objectMember, rawValues []rawValue) {
	index := slices.IndexFunc(members, func(m objectMember) bool {
		return m.Role == vitals.FieldRoleUnrecognized && equalsAnyFold(m.key, "sensor", "sensor_name", "sensorName", "node", "beacon", "dev", "monitor") && d.isUnrecognizedField(m)
	})
	// Ignore a sensor label longer than maxFieldNameBytes, since the label is read again for each
	// raw value.
	if index < 0 || len(d.getRawText(members[index].node)) > maxFieldNameBytes {
		return
	}
	label := members[index]
	for i := range rawValues {
		if i == 0 || rawValues[i].measure != rawValues[i-1].measure {
			d.recordSourceIdentifier(objectMember{node: label.node, key: rawValues[i].measure.Name + "." + label.key})
		}
	}
}
