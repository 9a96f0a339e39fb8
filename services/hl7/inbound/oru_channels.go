package inbound

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/wardwire/wardwire/internal/vitals"
)

// A probeGroupKey identifies the rows whose probes share one measure's channels at one time.
type probeGroupKey struct {
	reading readingKey
	measure *vitals.MeasureDefinition
	// code is nil if the measure's codes name probes. Otherwise rows with different codes, such as a
	// pulse from the oximeter and from the cuff, are estimates of one value and share a channel.
	code *vitals.MeasureCode
}

// formatProbeID returns the identifier by which c's probe is recognized in later messages.
func (c candidateMeasureRow) formatProbeID() string {
	return c.value.measure.Base.Name + "/" + strconv.Itoa(c.code.MDCCode) + "/" + parseContainmentPath(c.row.segment)
}

// A pressureLineKey identifies the rows that hold the pressures of one panel's code at one time.
type pressureLineKey struct {
	reading      readingKey
	panelMDCCode int
}

// getPressureLineKey returns the key of c's pressure line, or the zero key if c is not in a pressure
// panel. In MDC, a panel's code is followed by its systolic, diastolic and mean codes.
func (c candidateMeasureRow) getPressureLineKey() pressureLineKey {
	panel := c.value.measure.Panel
	if panel == nil {
		return pressureLineKey{}
	}
	return pressureLineKey{reading: c.row.key, panelMDCCode: c.code.MDCCode - 1 - slices.Index(panel.Measures[:], c.code.Measure)}
}

// addMeasureRows gives each of r.measureRows its probe's channel, and adds it to its reading or to the
// withdrawn results.
func (r *parsedORU) addMeasureRows() {
	groups := map[probeGroupKey][]*candidateMeasureRow{}
	var keys []probeGroupKey // in the order of the message
	activeLines := map[pressureLineKey]bool{}
	for i := range r.measureRows {
		row := &r.measureRows[i]
		if row.value.measure.Panel != nil && row.value.quality == qualityNumeric {
			activeLines[row.getPressureLineKey()] = true
		}
		key := probeGroupKey{reading: row.row.key, measure: row.value.measure}
		if !key.measure.IsProbeSpecific {
			key.code = row.code
		}
		if groups[key] == nil {
			keys = append(keys, key)
		}
		groups[key] = append(groups[key], row)
	}
	for _, key := range keys {
		r.assignChannels(key, groups[key], activeLines)
	}
	for _, row := range r.measureRows {
		if row.row.isWithdrawal() {
			r.withdrawnResults.addMeasure(row)
		} else {
			r.addMeasure(row)
		}
	}
	r.measureRows = nil
}

// assignChannels sets the measure of each of rows, which have key, to its probe's channel. A spurious
// row stays on the first channel, where addMeasure stores it as an extra field. So does each row of a
// group that has too many rows to be a monitor's probes. Each pressure of activeLines, the lines that
// have any number, is ranked as a number, so that a line's three pressures take the same channel.
func (r *parsedORU) assignChannels(key probeGroupKey, rows []*candidateMeasureRow, activeLines map[pressureLineKey]bool) {
	if len(rows) > maxOtherSensorValues {
		return
	}
	numericRanks := map[*vitals.MeasureCode]int{} // 1 for a code that has a number in some row
	var probeRows []*candidateMeasureRow
	for _, row := range rows {
		if len(rows) == 1 || !slices.ContainsFunc(rows, func(other *candidateMeasureRow) bool { return row.isSpuriousComparedTo(*other) }) {
			probeRows = append(probeRows, row)
			if row.value.quality == qualityNumeric || activeLines[row.getPressureLineKey()] {
				numericRanks[row.code] = 1
			}
		}
	}
	// New probes take the free channels in this order, so that an idle socket with a preferred code
	// does not take the first.
	slices.SortStableFunc(probeRows, func(a, b *candidateMeasureRow) int {
		return cmp.Or(numericRanks[b.code]-numericRanks[a.code], cmp.Compare(a.code.Rank, b.code.Rank), cmp.Compare(a.formatProbeID(), b.formatProbeID()))
	})
	probeIDs := make([]string, len(probeRows))
	for i, row := range probeRows {
		probeIDs[i] = row.formatProbeID()
	}
	channelsByProbe := r.probeChannels.assignChannels(key.reading.deviceID, probeIDs)
	for i, row := range probeRows {
		if d := r.catalog.Find(vitals.FormatChannelName(key.measure.Name, channelsByProbe[probeIDs[i]])); d != nil && d.Base == key.measure {
			row.value.measure = d
		}
	}
}
