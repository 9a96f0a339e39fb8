package payload

import (
	"errors"
	"slices"

	"github.com/wardwire/wardwire/internal/vitals"
)

// omittedEntriesMarker replaces the accepted entries in the stored payload of a partly rejected
// array. On replay the marker shows that the array was longer, so that an entry with no time may
// have been part of a time series.
const omittedEntriesMarker = `"..."`

var (
	errEmptyArray         = errors.New("the array is empty")
	errEntryNotJSONObject = errors.New(`it must be a JSON object such as {"heart_rate":72}`)
	errMissingEntryTime   = errors.New("it has no time of its own, and the array may hold other moments; give each entry a time")
)

// decodeRootObject decodes a message that is a JSON object: either one reading, or a wrapper around
// an array of readings. rejectedPayload holds the array's rejected entries, if any.
func (d *decoder) decodeRootObject() (rejectedPayload []byte, err error) {
	list := d.findNestedReadingsArray()
	if list == noNode {
		d.decodeObject(rootNode, objectScope{}, true)
		return nil, d.convertEntryToReadings()
	}
	var s objectScope
	members := d.collectMembers(rootNode, &s, true)
	d.collectDeclaredUnits(members, &s)
	if d.resolveObjectTime(members, &s); s.measuredAt.origin == timeOriginDeviceClock {
		s.measuredAt.origin = timeOriginOuterObject
	}
	for _, m := range members {
		if isMeasureField(m.FieldInterpretation) { // selected by a path in the profile
			d.discardResults()
			d.decodeObject(rootNode, objectScope{}, true)
			return nil, d.convertEntryToReadings()
		}
		if m.node != list {
			d.addExtraNode(m.key, m.node)
		}
	}
	if d.entryFieldCount > MaxFieldsPerEntry {
		return nil, errTooManyFields
	}
	members = slices.Clone(members) // decodeArray reuses their memory
	rejectedPayload, err = d.decodeArray(list, s)
	if d.decodeWrapperStatus(members, s) && errors.Is(err, errEmptyArray) {
		return nil, nil
	}
	return rejectedPayload, err
}

// findNestedReadingsArray returns the node of the array in a message such as {"readings": [...]}.
// It returns noNode if there is no such array, or if the root object also holds measures elsewhere.
func (d *decoder) findNestedReadingsArray() nodeIndex {
	isArray := func(n jsonNode) bool { return n.kind == nodeKindArray }
	if !slices.ContainsFunc(d.nodes, isArray) {
		return noNode
	}
	list := noNode
	for child := range d.iterateChildren(rootNode) {
		switch field := d.resolveField(d.getKey(child)); {
		case field.Role == vitals.FieldRoleReadingContainer && list == noNode && isArray(d.nodes[child]):
			list = child
		case field.Role == vitals.FieldRoleReadingContainer, field.Role == vitals.FieldRoleGenericValue, isMeasureField(field):
			return noNode
		}
	}
	return list
}

// arrayDecodeState is the state of one pass over an array of readings.
type arrayDecodeState struct {
	outerScope       objectScope
	unitDeclarations []unitDeclaration // from the wrapping object
	outerExtraFields []extraField      // from the wrapping object; added to the first accepted entry

	isTimeSeries        bool // a measure repeats, so each entry needs a time of its own
	hasEntryWithoutTime bool // an entry without its own time was accepted
	seenMeasureNames    []string
	rejectedEntries     []nodeIndex
}

// decodeArray decodes the array of readings at node n, rejecting only the invalid entries.
// rejectedPayload is the JSON to store for the rejected entries, or nil if there are none.
func (d *decoder) decodeArray(n nodeIndex, outer objectScope) (rejectedPayload []byte, err error) {
	start := arrayDecodeState{outerScope: outer, unitDeclarations: slices.Clone(d.unitDeclarations), outerExtraFields: slices.Clone(d.extraFields)}
	l := start
	d.decodeArrayEntries(n, &l)

	// Decode the array again if a later entry showed that an earlier entry should have been
	// rejected: an entry without a time in a time series, or an ambiguous local time in a backlog.
	if l.isTimeSeries && l.hasEntryWithoutTime || d.hasResolvedDSTByArrivalTime && d.hasTimeFarFromArrival {
		start.isTimeSeries = l.isTimeSeries
		d.isBacklogMessage = d.hasTimeFarFromArrival
		l = start
		d.discardResults()
		d.decodeArrayEntries(n, &l)
	}
	switch {
	case len(l.rejectedEntries) == 0 && len(d.readings) == 0 && !d.entryHasStatus:
		return nil, errEmptyArray
	case len(l.rejectedEntries) == 0:
		return nil, nil
	}

	rejectedPayload = append(rejectedPayload, d.source[:d.nodes[n].start+1]...)
	if len(d.readings) > 0 || d.hasOmittedEntriesMarker(n) {
		rejectedPayload = append(rejectedPayload, omittedEntriesMarker+","...)
	}
	for _, entry := range l.rejectedEntries {
		rejectedPayload = append(append(rejectedPayload, d.getRawText(entry)...), ',')
	}
	return append(rejectedPayload[:len(rejectedPayload)-1], d.source[d.nodes[n].end-1:]...), nil
}

// hasOmittedEntriesMarker reports whether the array n starts with omittedEntriesMarker, which means
// that n holds only the rejected entries of a longer array.
func (d *decoder) hasOmittedEntriesMarker(n nodeIndex) bool {
	return d.nodes[n].subtreeEnd > n+1 && d.getRawText(n+1) == omittedEntriesMarker
}

func (d *decoder) decodeArrayEntries(n nodeIndex, state *arrayDecodeState) {
	position := 0
	for entry := range d.iterateChildren(n) {
		if entry == n+1 && d.hasOmittedEntriesMarker(n) {
			state.isTimeSeries = true
			d.hasTimeFarFromArrival = true
			continue
		}
		position++
		d.beginEntry(position)
		if err := d.decodeArrayEntry(entry, state); err != nil {
			d.rejectReasons.add(position, "%v", err)
			state.rejectedEntries = append(state.rejectedEntries, entry)
		}
	}
}

func (d *decoder) decodeArrayEntry(n nodeIndex, state *arrayDecodeState) error {
	if d.nodes[n].kind != nodeKindObject {
		return errEntryNotJSONObject
	}
	d.unitDeclarations = append(d.unitDeclarations, state.unitDeclarations...)
	d.decodeObject(n, state.outerScope, true)
	if err := d.completeAlarmReport(); err != nil {
		return d.rejectEntryKeepingAlertValues(err)
	}

	undated, earlier := false, state.seenMeasureNames
	for i := range d.rawValues {
		f := &d.rawValues[i]
		undated = undated || f.measuredAt.origin != timeOriginDeviceClock
		state.isTimeSeries = state.isTimeSeries || slices.Contains(earlier, f.measure.Name)
		if !state.isTimeSeries && !slices.Contains(state.seenMeasureNames, f.measure.Name) {
			state.seenMeasureNames = append(state.seenMeasureNames, f.measure.Name)
		}
	}
	if undated && state.isTimeSeries {
		return d.rejectEntryKeepingAlertValues(errMissingEntryTime)
	}
	if len(d.rawValues) > 0 {
		d.extraFields = append(d.extraFields, state.outerExtraFields...)
	}
	if err := d.convertEntryToReadings(); err != nil {
		return err
	}
	state.hasEntryWithoutTime = state.hasEntryWithoutTime || undated
	if len(d.rawValues) > 0 {
		state.outerExtraFields = nil
	}
	return nil
}
