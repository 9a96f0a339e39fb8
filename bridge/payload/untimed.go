package payload

import (
	"cmp"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

// alertOnlyValueRange holds one measure's newest values from rejected entries, such as those with
// an invalid timestamp, so that the values can still raise alerts. If the device's times do not
// show which value is the newest, lowest and highest span all the candidates.
type alertOnlyValueRange struct {
	deviceTime      vitals.Time // as the device gave it; 0 if it is unreadable or absent
	lowest, highest vitals.Value
	comparator      vitals.Comparator // set for inexact values such as "<30"
}

// rejectEntryKeepingAlertValues adds the usable values of the current entry to
// d.alertOnlyValueRanges, so that they can still raise alerts. It returns reason unchanged, for the
// caller to reject the entry with.
func (d *decoder) rejectEntryKeepingAlertValues(reason error) error {
	if d.entryFieldCount > MaxFieldsPerEntry {
		return reason
	}
	doubts := d.doubtReasons // restored below: a rejected entry adds no doubts to the receipt
	d.collectMeasuresWithSiblingUnit()
	for i := range d.rawValues {
		exact := d.rawValues[i]
		exact.comparator = ""
		if d.mixedSourcesErr != nil {
			exact.measuredAt.time = 0 // a newer value may be another sensor's
		}
		if value := d.convertUnitAndCheckRange(&exact); value.IsUsable() {
			d.addAlertOnlyValue(value, d.rawValues[i].comparator, exact.measuredAt.time)
		}
	}
	d.doubtReasons = doubts
	return reason
}

func (d *decoder) addAlertOnlyValue(value vitals.Value, comparator vitals.Comparator, deviceTime vitals.Time) {
	added := alertOnlyValueRange{deviceTime: deviceTime, lowest: value, highest: value, comparator: comparator}
	index := slices.IndexFunc(d.alertOnlyValueRanges, func(r alertOnlyValueRange) bool {
		return r.lowest.Measure == value.Measure && r.comparator == comparator && (r.deviceTime == 0) == (deviceTime == 0)
	})
	if index < 0 {
		d.alertOnlyValueRanges = append(d.alertOnlyValueRanges, added)
		return
	}
	switch existing := &d.alertOnlyValueRanges[index]; {
	case deviceTime > existing.deviceTime:
		*existing = added
	case deviceTime == existing.deviceTime:
		existing.lowest.Number = min(existing.lowest.Number, value.Number)
		existing.highest.Number = max(existing.highest.Number, value.Number)
	}
}

// listAlertOnlyValues returns the contents of d.alertOnlyValueRanges: exact numbers in values, and
// numbers with a comparator, such as "<30", in bounds.
func (d *decoder) listAlertOnlyValues() (values []vitals.Value, bounds []vitals.Bound) {
	for _, r := range d.alertOnlyValueRanges {
		switch r.comparator {
		case vitals.LessThan:
			bounds = append(bounds, vitals.Bound{MeasureName: r.lowest.Measure, Comparator: r.comparator, Number: r.lowest.Number})
		case vitals.GreaterThan:
			bounds = append(bounds, vitals.Bound{MeasureName: r.highest.Measure, Comparator: r.comparator, Number: r.highest.Number})
		default:
			values = append(values, r.lowest, r.highest)
		}
	}
	slices.SortFunc(values, func(a, b vitals.Value) int {
		return cmp.Or(strings.Compare(a.Measure, b.Measure), cmp.Compare(a.Number, b.Number))
	})
	return slices.Compact(values), bounds
}
