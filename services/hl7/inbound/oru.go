package inbound

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/wardwire/wardwire/internal/domain/adt"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

const (
	maxParkReasonsPerMessage = 8
	maxOBXContainmentDepth   = 8 // levels of containment in OBX-4
	maxEquipmentIDsPerRow    = 8 // the most device identifiers read from OBX-18

	maxOtherSensorValues = 100 // values in one reading, besides the first of each measure
)

// An oruContext holds the inputs of parseORU other than the message.
type oruContext struct {
	catalog          *vitals.Catalog
	probeChannels    *probeChannelRegistry
	timestampParser  er7.TimestampParser
	senderDeviceID   string
	deviceAuthorizer DeviceAuthorizer
	listDeviceLinks  func(device string) []ward.Link // returns open and recently ended links
}

// findLinkedPatient returns the id of the patient whom device was linked to at t, or "".
func (c oruContext) findLinkedPatient(device string, t vitals.Time) string {
	for _, link := range c.listDeviceLinks(device) {
		if link.Span().Contains(t) {
			return link.PatientID
		}
	}
	return ""
}

// parsedORU holds the parsed content of an ORU. Every OBX with a value either goes into a
// pendingReading or a waveGroup, or adds to parkReasons, which parks the message.
type parsedORU struct {
	oruContext
	isSenderBedsideMonitor func() bool // if so, it is the default device

	readingsByKey map[readingKey]*pendingReading
	measureRows   []candidateMeasureRow // the values that addMeasureRows has yet to add
	extraRows     []*obxRow             // the OBX rows to store under extra; attachExtraRows consumes them
	waveGroups    map[waveGroupKey]*waveGroup
	parkReasons   []string

	withdrawnResults          *parsedORU // the rows whose status is D or W, as entries that are never stored
	unauthorizedDeviceResults *parsedORU // rows for devices that the sender is not authorized for; they only raise alerts
}

// An obxRow is an OBX segment whose device is known.
type obxRow struct {
	segment         er7.Segment
	pidSegment      er7.Segment // the PID of its group; zero if none
	key             readingKey  // the reading that the row belongs to, without measureGroup
	resultStatus    string      // OBX-11
	isStoredAsExtra bool        // it is in parsedORU.extraRows
}

// A readingKey identifies one reading in an ORU. Monitors repeat their last blood pressure and spot
// checks, so each has its own measureGroup and forms a separate reading, which is then identical in
// every repeat.
type readingKey struct {
	patientGroupIndex  int // the number of PID segments up to its rows
	deviceID           string
	time               vitals.Time // 0 if unparsableTimeText is set
	unparsableTimeText string      // text that the bridge refuses as a time
	measureGroup       string
}

type pendingReading struct {
	payloadFields                map[string]any                 // in the bridge's payload format
	candidatesByMeasure          map[string]candidateMeasureRow // by measure
	pidSegment                   er7.Segment
	extraRowCount, extraRowBytes int
}

// A candidateMeasureRow is an OBX row that supplies a value for a measure. Of several rows for one
// measure, the one with the best quality is used, and then the one with the lowest
// code rank.
type candidateMeasureRow struct {
	row   *obxRow
	value obxMeasureValue
	code  *vitals.MeasureCode
}

func (r *parsedORU) addParkReason(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); len(r.parkReasons) < maxParkReasonsPerMessage && !slices.Contains(r.parkReasons, text) {
		r.parkReasons = append(r.parkReasons, text)
	}
}

// addUnauthorizedDeviceReason adds the park reason for a row whose sender may report for none of
// deviceNames.
func (r *parsedORU) addUnauthorizedDeviceReason(deviceNames []string) {
	if len(deviceNames) == 0 {
		r.addParkReason("a row has no device in OBX-18, and PV1-3 names no bed to stand for one")
	} else {
		r.addParkReason("%q may not speak for device %q; add both as devices, the first as the second's gateway, then retry", r.senderDeviceID, deviceNames[0])
	}
}

// An obrGroupContext holds the patient, bed and time that the OBX rows of one OBR group inherit
// from the segments before them.
type obrGroupContext struct {
	patientGroupIndex int
	pidSegment        er7.Segment
	obrSegment        er7.Segment
	bed               adt.HospitalLocation
	timestampText     string

	usesMessageHeaderTime bool // timestampText is MSH-7, since there is no observation time
}

// newParsedORU returns an empty result for message m.
func newParsedORU(m er7.Message, c oruContext) *parsedORU {
	r := &parsedORU{oruContext: c, readingsByKey: map[readingKey]*pendingReading{}, withdrawnResults: &parsedORU{readingsByKey: map[readingKey]*pendingReading{}}}
	r.unauthorizedDeviceResults = &parsedORU{readingsByKey: map[readingKey]*pendingReading{}}
	r.isSenderBedsideMonitor = sync.OnceValue(func() bool {
		return len(m.SplitSegmentGroups("PID")) <= 1 && c.deviceAuthorizer.CanPublishFor(c.senderDeviceID, c.senderDeviceID) && !c.deviceAuthorizer.IsGateway(c.senderDeviceID)
	})
	return r
}

func parseORU(m er7.Message, c oruContext) *parsedORU {
	r := newParsedORU(m, c)
	sent := labels.Sanitize(m.Header().Field(7).String())
	if sent != "" && !er7.IsTimestamp(sent) {
		r.addParkReason("the time %q in MSH-7 cannot be read", sent)
	}
	scope := obrGroupContext{timestampText: sent, usesMessageHeaderTime: true}
	for from := 0; from < len(m); {
		// An OBR group is the OBX rows that follow one segment other than OBX or NTE.
		to := from + 1
		for to < len(m) && (m[to].Name() == "OBX" || m[to].Name() == "NTE") {
			to++
		}
		switch head := m[from]; head.Name() {
		case "PID":
			scope = obrGroupContext{patientGroupIndex: scope.patientGroupIndex + 1, pidSegment: head, timestampText: sent, usesMessageHeaderTime: true}
		case "PV1":
			scope.bed = hl7.ParseLocation(head.Field(3))
		case "OBR":
			scope.obrSegment = head
			scope.timestampText = cmp.Or(labels.Sanitize(head.Field(7).String()), sent)
			scope.usesMessageHeaderTime = head.Field(7).String() == ""
		}
		r.parseOBRGroup(slices.DeleteFunc(slices.Clone(m[from:to]), func(s er7.Segment) bool { return s.Name() != "OBX" }), scope)
		from = to
	}
	r.addMeasureRows()
	if len(r.readingsByKey)+len(r.withdrawnResults.readingsByKey)+len(r.waveGroups) == 0 && len(r.parkReasons) == 0 && !slices.ContainsFunc(r.extraRows, (*obxRow).isBatteryLevel) {
		r.addParkReason("no OBX has the MDC or LOINC code of a vital sign")
		return r
	}
	r.attachExtraRows()
	r.addBatteryEntries()
	return r
}

// An obxTimeAndDeviceNames holds the observation time and the device names that an OBX row states
// or inherits.
type obxTimeAndDeviceNames struct {
	timestampText string
	deviceNames   []string
}

func (r *parsedORU) parseOBRGroup(rows []er7.Segment, scope obrGroupContext) {
	// An OBX row inherits its time and device names from the rows whose OBX-4 path contains its
	// own: 1.0.1.1 inherits from 1.0.1, 1.0 and 1.
	containers := map[string]obxTimeAndDeviceNames{}
	own := make([]obxTimeAndDeviceNames, len(rows))
	var named []string // the names of the OBR group's only device
	hasSeveralDevices := false
	for i, row := range rows {
		own[i] = obxTimeAndDeviceNames{labels.Sanitize(row.Field(14).String()), parseEquipmentIDs(row.Field(18))}
		if path := parseContainmentPath(row); path != "" && r.isPossibleContainerRow(row) {
			containers[path] = own[i]
		}
		if names := own[i].deviceNames; len(names) > 0 {
			hasSeveralDevices, named = hasSeveralDevices || named != nil && !slices.Equal(named, names), names
		}
	}
	if named == nil && len(rows) > 0 {
		named = r.listDefaultDevices(scope.bed)
	}
	wavesByRowIndex := findWaves(scope.obrSegment, rows)
	for i, row := range rows {
		s := own[i]
		for path := parseContainmentPath(row); strings.Contains(path, "."); {
			path = path[:strings.LastIndex(path, ".")]
			s = obxTimeAndDeviceNames{cmp.Or(s.timestampText, containers[path].timestampText), slices.Concat(s.deviceNames, containers[path].deviceNames)}
		}
		if len(s.deviceNames) == 0 && !hasSeveralDevices {
			s.deviceNames = named
		}
		if w, isPartOfWave := wavesByRowIndex[i]; isPartOfWave {
			if w != nil {
				r.addWave(w, s, scope)
			}
			continue
		}
		rowScope := scope
		rowScope.usesMessageHeaderTime = scope.usesMessageHeaderTime && s.timestampText == ""
		r.parseOBXRow(row, obxTimeAndDeviceNames{cmp.Or(s.timestampText, scope.timestampText), s.deviceNames}, rowScope)
	}
}

func (c oruContext) isPossibleContainerRow(row er7.Segment) bool {
	code := hl7.ParseMeasureCode(row.Field(3), c.catalog)
	return code == nil || c.catalog.Find(code.Measure) == nil
}

// listDefaultDevices returns the candidate device ids for an OBR group that names no device: an id
// derived from bed, then the sender if it is a monitor. It omits a sender that names a bed and has
// no link, which may be a central station whose monitors are not yet registered.
func (r *parsedORU) listDefaultDevices(bed adt.HospitalLocation) (names []string) {
	if bed.Room+bed.Bed != "" {
		names = append(names, labels.ConvertToID(labels.JoinNonEmpty(".", bed.Ward, bed.Room, bed.Bed)))
	}
	if (names == nil || len(r.listDeviceLinks(r.senderDeviceID)) > 0) && r.isSenderBedsideMonitor() {
		names = append(names, r.senderDeviceID)
	}
	return names
}

// parseContainmentPath returns row's dotted containment path (OBX-4) without trailing zeros, so
// that a container such as 1.0.0.0 becomes a prefix of a contained row such as 1.2.1.1.
func parseContainmentPath(row er7.Segment) string {
	parts := strings.SplitN(row.Field(4).String(), ".", maxOBXContainmentDepth+1)
	for parts = parts[:min(len(parts), maxOBXContainmentDepth)]; len(parts) > 1 && parts[len(parts)-1] == "0"; {
		parts = parts[:len(parts)-1]
	}
	return strings.Join(parts, ".")
}

// parseEquipmentIDs returns the candidate device ids in field, an OBX-18: the entity identifier and
// the universal id of each repetition.
func parseEquipmentIDs(field er7.FieldValue) (names []string) {
	for ei := range field.Repetitions() {
		for _, part := range []int{1, 3} {
			if name := labels.ConvertToID(labels.Sanitize(ei.Component(part).String())); name != "" && len(names) < maxEquipmentIDsPerRow {
				names = append(names, name)
			}
		}
	}
	return names
}

func (r *parsedORU) parseOBXRow(segment er7.Segment, s obxTimeAndDeviceNames, scope obrGroupContext) {
	row := &obxRow{segment: segment, pidSegment: scope.pidSegment, resultStatus: segment.Field(11).String()}
	code := hl7.ParseMeasureCode(segment.Field(3), r.catalog)
	var values []obxMeasureValue
	complete := segment.Field(5).FullText() == ""
	if code != nil {
		values, complete = parseOBXValues(segment, code, r.catalog)
	}
	withdrawn := code != nil && row.isWithdrawal()
	if values == nil && complete && !withdrawn {
		return // it has no value, and at most contains other rows
	}

	nameIndex := slices.IndexFunc(s.deviceNames, func(name string) bool { return r.deviceAuthorizer.CanPublishFor(r.senderDeviceID, name) })
	if nameIndex < 0 && !withdrawn {
		r.addUnauthorizedRow(row, s, scope.patientGroupIndex, code, values)
	}
	if nameIndex < 0 {
		r.addUnauthorizedDeviceReason(s.deviceNames)
		return
	}
	row.key = readingKey{patientGroupIndex: scope.patientGroupIndex, deviceID: s.deviceNames[nameIndex]}
	if t, ok := r.timestampParser.ParseTime(s.timestampText); ok {
		row.key.time = vitals.FromTime(t)
	} else {
		// The bridge rejects a reading with an unparsable time, but the reading's values can still
		// raise an alert.
		row.key.unparsableTimeText = "unreadable: " + s.timestampText
		r.addParkReason("the time %q cannot be read; send one to the minute or better", s.timestampText)
	}

	if code != nil && (withdrawn || row.isCorrection()) && scope.usesMessageHeaderTime {
		r.addParkReason("a result of device %q is corrected or withdrawn with no time in OBX-14 or OBR-7, so the earlier value may stand; check it", row.key.deviceID)
	}
	if withdrawn {
		r.addWithdrawal(row, code, values)
		return
	}
	if !complete {
		r.addExtraRow(row)
	}
	for _, value := range values {
		r.measureRows = append(r.measureRows, candidateMeasureRow{row: row, value: value, code: code})
	}
}

// addMeasure adds the value of added to its row's reading. If the reading already has that channel of
// the measure, the less preferred row is stored as an extra field. Its value is also
// kept as another sensor's, unless it was corrected, is not numeric or is not a vital sign.
func (r *parsedORU) addMeasure(added candidateMeasureRow) {
	value := added.value
	key := added.row.key
	fields := map[string]any{"time": key.time}
	if key.unparsableTimeText != "" {
		fields["time"] = key.unparsableTimeText
	}
	if definition := value.measure; definition.Panel != nil {
		key.measureGroup = definition.Panel.Name
	} else if definition.DefaultReportingInterval == 0 {
		key.measureGroup = definition.Name
	}
	if r.readingsByKey[key] == nil {
		r.readingsByKey[key] = &pendingReading{payloadFields: fields, candidatesByMeasure: map[string]candidateMeasureRow{}, pidSegment: added.row.pidSegment}
	}
	e := r.readingsByKey[key]
	if current, exists := e.candidatesByMeasure[value.measure.Name]; exists {
		isPreferred := cmp.Or(cmp.Compare(value.quality, current.value.quality), cmp.Compare(added.code.Rank, current.code.Rank)) < 0
		isCorrectedPair := added.code == current.code && added.row.isCorrection() != current.row.isCorrection() &&
			added.row.segment.Field(4).FullText() == current.row.segment.Field(4).FullText()
		isOtherSensor := false
		switch {
		case isCorrectedPair:
			isPreferred = added.row.isCorrection()
		case added.isSpuriousComparedTo(current):
			isPreferred = false
		case current.isSpuriousComparedTo(added):
			isPreferred = true
		default:
			isOtherSensor = true
		}
		other := added
		if isPreferred {
			other = current
		}
		r.addExtraRow(other.row)
		if isOtherSensor && other.value.quality == qualityNumeric {
			r.addOtherSensorValue(e, other)
			if other.row.isCorrection() && added.value.text != current.value.text {
				r.addParkReason(ambiguousAmendmentReasonFormat, value.measure.Name, key.time, key.deviceID)
			}
		}
		if !isPreferred {
			return
		}
	}
	e.payloadFields[value.measure.Name] = value.toPayloadValue()
	e.candidatesByMeasure[value.measure.Name] = added
}

// addOtherSensorValue adds to e the value of other, a second sensor for a measure that e already
// has. The bridge stores that value as a separate reading.
func (r *parsedORU) addOtherSensorValue(e *pendingReading, other candidateMeasureRow) {
	values, _ := e.payloadFields[vitals.AdditionalSensorsFieldName].([]map[string]any)
	if len(values) == maxOtherSensorValues {
		r.addParkReason("device %q repeats measures over %d times at one time; the rest raise no alert", other.row.key.deviceID, maxOtherSensorValues)
		return
	}
	e.payloadFields[vitals.AdditionalSensorsFieldName] = append(values, map[string]any{other.value.measure.Name: other.value.toPayloadValue()})
}

func (r *parsedORU) addExtraRow(row *obxRow) {
	if !row.isStoredAsExtra && row.segment.Field(5).FullText() != "" {
		row.isStoredAsExtra = true
		r.extraRows = append(r.extraRows, row)
	}
}

// listReadingKeysOldestFirst returns the keys of r.readingsByKey, ordered by observation time.
func (r *parsedORU) listReadingKeysOldestFirst() []readingKey {
	return slices.SortedFunc(maps.Keys(r.readingsByKey), func(a, b readingKey) int {
		return cmp.Or(strings.Compare(a.unparsableTimeText, b.unparsableTimeText), cmp.Compare(a.time, b.time), strings.Compare(a.measureGroup, b.measureGroup), cmp.Compare(a.patientGroupIndex, b.patientGroupIndex))
	})
}

// groupPayloadFieldsByDevice returns each device's readings, oldest first, in the bridge's payload format.
func (r *parsedORU) groupPayloadFieldsByDevice() map[string][]map[string]any {
	all := map[string][]map[string]any{}
	for _, key := range r.listReadingKeysOldestFirst() {
		all[key.deviceID] = append(all[key.deviceID], r.readingsByKey[key].payloadFields)
	}
	return all
}
