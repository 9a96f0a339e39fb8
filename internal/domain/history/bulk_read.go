package history

import (
	"context"

	"github.com/wardwire/wardwire/internal/vitals"
)

// ForEachHour calls visit with the readings of sources, one hour of measurement at a time, oldest
// hour first. Within an hour they are grouped by device. It is for reads of millions of readings, and
// so reuses its buffers: readings and their Values are valid only until visit returns.
func (h *History) ForEachHour(ctx context.Context, sources []DeviceSpan, visit func(hour vitals.Span, readings []vitals.Reading) error) error {
	var readings []vitals.Reading
	var values []vitals.Value
	for deviceHours, err := range h.iterateHours(ctx, readSelection{sources: sources, measurementSpan: vitals.AllTime}) {
		if err != nil {
			return err
		}
		readings = readings[:0]
		values = values[:0]
		for _, d := range deviceHours {
			if len(d.chunks) == 1 && len(d.amendments) == 0 && d.isFullySelected() {
				readings, values = decodeRows(readings, values, &d.chunks[0], 0, len(d.chunks[0].TimeOffsetsMillis))
				continue
			}
			loaded, err := h.loadReadings(ctx, d)
			if err != nil {
				return err
			}
			readings = append(readings, loaded...)
		}
		if err := visit(vitals.Span{From: deviceHours[0].Hour, To: deviceHours[0].Hour + hourMillis}, readings); err != nil {
			return err
		}
	}
	return nil
}
