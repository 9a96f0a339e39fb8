package inbound

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
)

// These constants limit the number and total size of the OBX rows that are stored in the extra
// field of one reading.
const (
	maxExtraRowsPerReading  = 500
	maxExtraBytesPerReading = 16 << 10
)

// maxExtraRowTimeAfterReading is how much newer a measurement row may be than the reading whose
// extra field stores it. An older reading may be a repeat, which is not stored again, so the row
// would be lost.
const maxExtraRowTimeAfterReading = time.Minute

// attachExtraRows stores each OBX row in r.extraRows in the extra field of one of its device's
// readings, or adds a reason to park the message.
func (r *parsedORU) attachExtraRows() {
	exact := map[readingKey]readingKey{} // both are indexed by a key without its kind
	newest := map[readingKey]readingKey{}
	for _, key := range slices.Backward(r.listReadingKeysOldestFirst()) {
		exact[readingKey{patientGroupIndex: key.patientGroupIndex, deviceID: key.deviceID, time: key.time, unparsableTimeText: key.unparsableTimeText}] = key
		if device := (readingKey{patientGroupIndex: key.patientGroupIndex, deviceID: key.deviceID}); newest[device].time <= key.time {
			newest[device] = key
		}
	}
	for _, row := range r.extraRows {
		key, found := exact[row.key]
		if !found {
			key, found = newest[readingKey{patientGroupIndex: row.key.patientGroupIndex, deviceID: row.key.deviceID}]
		}
		switch {
		case !found && row.isBatteryLevel(): // addBatteryEntries keeps it
		case !found, row.isMeasurement() && row.key.time.Sub(key.time) > maxExtraRowTimeAfterReading:
			r.addParkReason("OBX %q of device %q is not a vital sign, and the message has no current one to store it with", row.getObservationID(), row.key.deviceID)
		case r.findLinkedPatient(key.deviceID, key.time) != r.findLinkedPatient(key.deviceID, row.key.time) && row.isMeasurement():
			r.addParkReason("OBX %q of device %q is not a vital sign, and dates from another link than the vital signs do", row.getObservationID(), row.key.deviceID)
		case !r.readingsByKey[key].addExtraRowUnlessFull(row, key.time):
			r.addParkReason("device %q has over %d rows or %d KiB that are not vital signs in one reading; the rest is only in this message",
				key.deviceID, maxExtraRowsPerReading, maxExtraBytesPerReading>>10)
		}
	}
}

// addExtraRowUnlessFull adds row as an extra payload field of e, whose time is readingTime. It
// reports false if e would exceed maxExtraRowsPerReading or maxExtraBytesPerReading.
func (e *pendingReading) addExtraRowUnlessFull(row *obxRow, readingTime vitals.Time) bool {
	text := labels.JoinNonEmpty(" ", row.segment.Field(5).FullText(), hl7.ParseUnit(row.segment.Field(6)))
	if flags := row.segment.Field(8).FullText(); flags != "" {
		text += "; flags " + flags
	}
	if row.resultStatus != "" && row.resultStatus != "F" && row.resultStatus != "R" {
		text += "; status " + row.resultStatus
	}
	if row.key.time != readingTime {
		text += "; at " + cmp.Or(row.key.unparsableTimeText, row.key.time.String())
	}
	name := "obx_" + row.getObservationID()
	if e.extraRowCount == maxExtraRowsPerReading || e.extraRowBytes+len(name)+len(text) > maxExtraBytesPerReading {
		return false
	}
	e.extraRowCount++
	e.extraRowBytes += len(name) + len(text)
	for number := 2; e.payloadFields[name] != nil; number++ {
		name = "obx_" + row.getObservationID() + "#" + strconv.Itoa(number)
	}
	e.payloadFields[name] = text
	return true
}

// getObservationID returns the first identifier or text in OBX-3.
func (row *obxRow) getObservationID() string {
	coded := row.segment.Field(3)
	return labels.Sanitize(cmp.Or(coded.String(), coded.Component(4).String(), coded.Component(2).String()))
}

// isMeasurement reports whether row is numeric and is not an MDC attribute, such
// as a battery's charge, which describes the device and not the patient.
func (row *obxRow) isMeasurement() bool {
	valueType := row.segment.Field(2).String()
	name := row.segment.Field(3).Component(2).String()
	return (valueType == "NM" || valueType == "SN") && !strings.HasPrefix(name, "MDC_ATTR_") && !strings.HasPrefix(name, "MDC_TIME_")
}
