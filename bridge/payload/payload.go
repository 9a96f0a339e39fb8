// Package payload decodes device messages into readings, doubt reasons and rejects.
// docs/payloads.md specifies the rules.
//
// A message is parsed into a JSON tree. Each entry is searched for raw values, each with the time
// and units that the message gives for it. The raw values are then converted and validated, and
// those with the same time become a reading.
package payload

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A message is subject to these limits on its structure, in addition to the size limit
// ingest.MaxPayloadBytes.
const (
	MaxJSONDepth            = 16      // nesting depth of objects and arrays
	MaxJSONValuesPerMessage = 250_000 // JSON values of every kind
	MaxFieldsPerEntry       = 1024    // fields in one entry, excluding the contents of unknown fields

	// maxReasonsPerMessage is the maximum number of reject reasons reported for one message. The
	// same maximum applies separately to doubt reasons.
	maxReasonsPerMessage = 8
	// maxFieldNameBytes is the maximum length of a field name that is matched against known names.
	// A field with a longer name is kept as an extra field.
	maxFieldNameBytes = 256
)

// DecodeOptions holds the profile, measure catalog and clock correction with which one device's
// messages are decoded.
type DecodeOptions struct {
	Profile *profile.Profile // nil if the device has no profile
	Catalog *vitals.Catalog  // nil for vitals.BuiltinCatalog

	// DeviceClockCorrection is added to each timestamp in the message, to correct a wrong device
	// clock when a rejected message is replayed.
	DeviceClockCorrection time.Duration
}

// DecodeResult is the outcome of decoding a message. It holds readings, reports, a reject or any
// mixture of these.
type DecodeResult struct {
	Readings           []vitals.Reading
	RejectedEntryCount int // entries rejected, or 1 for the whole message

	// AlarmReports and BatteryReport are what the message says about its device. A rejected entry
	// can give them too. BatteryReport is nil if the message has no battery level.
	AlarmReports  []devicealarms.Report
	BatteryReport *devicealarms.Report

	// Reject holds the message, or only the rejected entries, in a form that can be replayed.
	// Reject is nil if nothing was rejected. Reject.ID is left for the caller to set.
	Reject *vitals.Reject

	// RejectReasons and DoubtReasons are written for the firmware developer. They may quote the
	// message, so they are never logged.
	RejectReasons []string
	DoubtReasons  []string
}

// Decode converts the device message m to readings, and to a reject for any invalid part. The
// result depends only on m and o, not on the current time, and shares no memory with m.Payload.
func Decode(m ingest.Message, o DecodeOptions) DecodeResult {
	d := decoderPool.Get().(*decoder)
	defer decoderPool.Put(d)
	d.reset(m, o)

	kept, err := d.decodeMessage(m)
	alarmReports, batteryReport := d.listAlarmReports(false), d.batteryReport
	if err != nil {
		if (d.mixedSourcesErr != nil || d.alertOnlyValueRanges == nil) && !m.ForRevokedDevice {
			isMixed := d.mixedSourcesErr != nil
			d.collectAlertOnlyValues(m)
			if isMixed {
				batteryReport = nil
			}
			if isMixed || alarmReports == nil {
				alarmReports = d.listAlarmReports(true)
			}
		}
		untimed := d.alertOnlyValueRanges
		d.discardResults()
		d.alertOnlyValueRanges = untimed
		d.rejectReasons.add(0, "%v", err)
		kept = bytes.Clone(m.Payload[:min(len(m.Payload), ingest.MaxPayloadBytes)])
	}
	result := DecodeResult{Readings: d.copyReadings(), RejectReasons: d.rejectReasons.formatAll(), DoubtReasons: d.doubtReasons.formatAll()}
	result.AlarmReports = alarmReports
	result.BatteryReport = batteryReport
	if result.RejectReasons != nil {
		result.RejectedEntryCount = len(d.rejectReasons.reasons) + d.rejectReasons.omittedCount
		result.Reject = &vitals.Reject{
			Device: m.Device, ReceivedAt: m.ReceivedAt, Topic: m.Topic,
			Reason: strings.Join(result.RejectReasons, "; "), Payload: kept,
			HasUnverifiedValues: d.isAlertOnlyDecode && d.alertOnlyValueRanges != nil,
		}
		result.Reject.InvalidTimeValues, result.Reject.OffScaleValues = d.listAlertOnlyValues()
		if m.HasUnknownAge {
			result.Reject.Reason = vitals.RetainedMessageReasonPrefix + result.Reject.Reason
		}
	}
	return result
}

// DecodeRejectedMessage decodes the stored payload of the reject r again with the options o, using
// the message's original arrival time.
func DecodeRejectedMessage(r vitals.Reject, o DecodeOptions) DecodeResult {
	return Decode(ingest.Message{
		Device: r.Device, Topic: r.Topic, Payload: r.Payload, ReceivedAt: r.ReceivedAt,
		HasUnknownAge: r.IsRetained(),
	}, o)
}

const wrongTopicReason = "this device cannot send readings on the topic"

var decoderPool = sync.Pool{New: func() any { return new(decoder) }}

// decoder holds the reusable working state for decoding one message at a time.
type decoder struct {
	jsonTree
	fieldResolver
	timeParser
	deviceStatus
	deviceID         string
	sourceIDsByField map[string]string // the first source identifier seen for each field
	mixedSourcesErr  error             // set if a source field has two different values

	isMessageAgeUnknown bool // the message was retained, so its arrival time does not date it
	isAlertOnlyDecode   bool // a rejected message is being decoded again, only for alerts

	// The fields from entryNumber to extraFields describe the entry being decoded: one array
	// element, or the whole message.
	entryNumber             int // 1-based index in its array; 0 if it is the whole message
	entryFieldCount         int
	entryMembers            []objectMember
	rawValues               []rawValue
	unitDeclarations        []unitDeclaration
	measuresWithSiblingUnit []*vitals.MeasureDefinition // measures with a sibling unit field that names no measure
	extraFields             []extraField

	sortedIndexes  []int // working space of sortRawValues
	spareRawValues []rawValue

	readings                    []vitals.Reading
	allReadingValues            []vitals.Value // the values of all the readings, in order
	rejectReasons, doubtReasons reasonList
	alertOnlyValueRanges        []alertOnlyValueRange
}

func (d *decoder) reset(m ingest.Message, o DecodeOptions) {
	d.fieldResolver = newFieldResolver(o)
	d.timeParser = timeParser{receivedAt: m.ReceivedAt, clockCorrection: o.DeviceClockCorrection, zone: o.Profile.Location(), ignoresDeviceClock: d.profile.UsesHubClock}
	d.deviceID = m.Device
	d.sourceIDsByField = nil
	d.mixedSourcesErr = nil
	d.isMessageAgeUnknown = m.HasUnknownAge
	d.isAlertOnlyDecode = false
	d.discardResults()
}

// discardResults clears the readings, reasons and alertOnlyValueRanges decoded so far, so that the
// message can be decoded again or rejected as a whole.
func (d *decoder) discardResults() {
	d.readings = d.readings[:0]
	d.allReadingValues = d.allReadingValues[:0]
	d.rejectReasons = reasonList{}
	d.doubtReasons = reasonList{}
	d.alertOnlyValueRanges = nil
	d.deviceStatus = deviceStatus{}
	d.beginEntry(0)
}

func (d *decoder) beginEntry(entryNumber int) {
	d.entryNumber = entryNumber
	d.entryFieldCount = 0
	d.entryHasStatus = false
	d.entryMembers = d.entryMembers[:0]
	d.rawValues = d.rawValues[:0]
	d.unitDeclarations = d.unitDeclarations[:0]
	d.extraFields = d.extraFields[:0]
}

// decodeMessage decodes m, and returns the JSON to store for the rejected entries, if any. A
// non-nil err rejects the whole message.
func (d *decoder) decodeMessage(m ingest.Message) (rejectedPayload []byte, err error) {
	route, err := d.matchTopicRoute(m)
	if err != nil {
		return nil, err
	}
	if len(m.Payload) > ingest.MaxPayloadBytes {
		return nil, errors.New("the message is over the limit of 1 MiB, and only that much is kept; send a backlog in smaller parts")
	}
	source := string(bytes.Trim(bytes.TrimPrefix(m.Payload, []byte("\uFEFF")), " \t\r\n\x00"))
	if source == "" {
		return nil, errors.New("the message is empty")
	}
	return d.decodeRoot(route, d.parse(source))
}

// decodeRoot decodes the JSON tree that d has just parsed; parseErr is the error from that parse.
// It returns the JSON to store for rejected entries, or an error that rejects the whole message.
func (d *decoder) decodeRoot(route profile.Route, parseErr error) (rejectedPayload []byte, err error) {
	switch {
	case route.BareValueMeasure != "":
		err = d.decodeSingleMeasureMessage(route.BareValueMeasure, parseErr)
	case parseErr != nil:
		err = parseErr
	case d.nodes[rootNode].kind == nodeKindObject:
		rejectedPayload, err = d.decodeRootObject()
	case d.nodes[rootNode].kind != nodeKindArray:
		err = errors.New(`the message must be a JSON object such as {"heart_rate":72}, or an array of them; a bare value needs a profile that names its topic's measure`)
	case d.isSenML():
		rejectedPayload, err = d.decodeSenML()
	default:
		rejectedPayload, err = d.decodeArray(rootNode, objectScope{})
	}
	if d.mixedSourcesErr != nil {
		return nil, d.mixedSourcesErr
	}
	return rejectedPayload, err
}

// matchTopicRoute returns the profile's route for m.Topic, or an error if m.Device may not publish
// on that topic.
func (d *decoder) matchTopicRoute(m ingest.Message) (profile.Route, error) {
	if !vitals.IsValidID(m.Device) {
		return profile.Route{}, errors.New("the device's id must be " + vitals.IDRule)
	}
	if m.ForRevokedDevice {
		return profile.Route{}, ingest.ErrRevokedDevice
	}
	topic := m.Topic
	if topic == "" {
		topic = profile.FormatReadingsTopic(m.Device)
	}
	route, ok := d.profile.MatchRoute(topic, m.Device)
	if !ok && topic != profile.FormatReadingsTopic(m.Device) { // the comparison does not allocate
		return route, fmt.Errorf(wrongTopicReason+" %s; publish on %s, or add the topic to its model's profile (a gateway may publish only for the devices assigned to it)",
			quoteTruncated(topic), profile.FormatReadingsTopic(m.Device))
	}
	return route, nil
}

// decodeSingleMeasureMessage decodes a message on a topic that the profile assigns to measure. The
// payload may be plain text such as 120/80, so parseErr, the JSON parser's error, is returned only
// if the payload is not valid as plain text either.
func (d *decoder) decodeSingleMeasureMessage(measure string, parseErr error) error {
	field, ok := profile.ResolveFieldTarget(measure, d.catalog)
	if !ok {
		return fmt.Errorf("the profile gives this topic to %s, which is no longer a measure", quoteTruncated(measure))
	}
	if parseErr != nil {
		if !d.parseAsText() {
			return parseErr
		}
	} else if d.nodes[rootNode].kind == nodeKindArray {
		return fmt.Errorf("this topic takes one value of %s, not an array", measure)
	}
	if field.Role == vitals.FieldRoleNamedMeasure && d.nodes[rootNode].kind == nodeKindObject && !d.hasMemberWithRole(rootNode, vitals.FieldRoleGenericValue) {
		d.decodeObject(rootNode, objectScope{}, true)
	} else {
		d.decodeMeasureField(objectMember{node: rootNode, key: measure, FieldInterpretation: field}, objectScope{})
	}
	return d.convertEntryToReadings()
}

// copyReadings returns a copy of d.readings that shares no memory with d.
func (d *decoder) copyReadings() []vitals.Reading {
	if len(d.readings) == 0 {
		return nil
	}
	readings, values := slices.Clone(d.readings), slices.Clone(d.allReadingValues)
	for i := range readings {
		n := len(readings[i].Values)
		readings[i].Values = values[:n:n]
		values = values[n:]
	}
	return readings
}

// reasonList holds the first maxReasonsPerMessage reject or doubt reasons for a message, and counts
// the rest.
type reasonList struct {
	reasons      []string
	omittedCount int
}

// add records a formatted reason for the 1-based entryNumber, or for the whole message if
// entryNumber is 0.
func (n *reasonList) add(entryNumber int, format string, args ...any) {
	if len(n.reasons) == maxReasonsPerMessage {
		n.omittedCount++
		return
	}
	reason := fmt.Sprintf(format, args...)
	if entryNumber > 0 {
		reason = fmt.Sprintf("entry %d: %s", entryNumber, reason)
	}
	n.reasons = append(n.reasons, reason)
}

func (n *reasonList) formatAll() []string {
	if n.omittedCount > 0 {
		return append(n.reasons, fmt.Sprintf("and %d more", n.omittedCount))
	}
	return n.reasons
}

// quoteTruncated quotes at most 80 characters of text from a device, for use in a reject or doubt
// reason.
func quoteTruncated(text string) string { return fmt.Sprintf("%.80q", text) }
