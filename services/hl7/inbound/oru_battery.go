package inbound

import (
	"slices"
	"strconv"

	"github.com/wardwire/wardwire/services/hl7"
)

// batteryChargeMDCCode is MDC_ATTR_VAL_BATT_CHARGE, the remaining charge in percent.
const batteryChargeMDCCode = "67996"

// isBatteryLevel reports whether row gives its device's charge in percent, at a readable time.
func (row *obxRow) isBatteryLevel() bool {
	if row.getObservationID() != batteryChargeMDCCode || row.key.time == 0 || row.isWithdrawal() || row.resultStatus == "X" {
		return false
	}
	percent, err := strconv.ParseFloat(row.segment.Field(5).FullText(), 64)
	return err == nil && percent >= 0 && percent <= 100 && slices.Contains([]string{"", "%"}, hl7.ParseUnit(row.segment.Field(6)))
}

// addBatteryEntries adds a payload entry with no measure for each battery level in r.extraRows. Call it
// after attachExtraRows, because the bridge stores no reading for such an entry.
func (r *parsedORU) addBatteryEntries() {
	for _, row := range r.extraRows {
		if row.isBatteryLevel() {
			key := row.key
			key.measureGroup = batteryChargeMDCCode
			r.readingsByKey[key] = &pendingReading{payloadFields: map[string]any{"time": key.time, "battery": row.segment.Field(5).FullText()}}
		}
	}
}
