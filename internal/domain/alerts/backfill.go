package alerts

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/vitals"
)

// MinLinkAgeForBackfill is how far in the past a link must start for its readings to be backfilled from
// the history.
const MinLinkAgeForBackfill = 2 * time.Second

// A BackfillRange is a period of one device's readings that the alert rules may not have evaluated,
// because the device was linked to the patient retroactively, or the monitor lost input. The
// readings are evaluated as if they had arrived at DiscoveredAt.
type BackfillRange struct {
	vitals.DevicePeriod
	DiscoveredAt      vitals.Time `json:"learnt"`
	MinHubReceiptTime vitals.Time `json:"since,omitzero"` // if the monitor lost input, only readings that a hub received since this time are selected
}

// UpdateLinks replaces the patient's device links with links, and adds a BackfillRange for each
// past period that the old links did not cover.
func (c *StayAlertState) UpdateLinks(links []vitals.DevicePeriod, now vitals.Time) {
	// The links are hashed into each alert's id, so every monitor must sort them in the same order.
	slices.SortFunc(links, func(a, b vitals.DevicePeriod) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.From, b.From))
	})
	if slices.Equal(links, c.DeviceLinks) {
		return
	}
	for _, l := range links {
		for _, gained := range subtractPeriods(l.Span(), l.Device, c.DeviceLinks) {
			if gained.From < now.Add(-MinLinkAgeForBackfill) {
				c.BackfillRanges = append(c.BackfillRanges, BackfillRange{DevicePeriod: vitals.DevicePeriod{Device: l.Device, From: gained.From, To: min(gained.To, now)}, DiscoveredAt: now})
			}
		}
	}
	c.DeviceLinks = links
	c.hasUnsavedChanges = true
}

// addBackfillsForLinkedDevices adds a BackfillRange for each part of span in which a device is
// linked to the patient. It is called when the alert that covered those readings is gone, so that
// they are evaluated again.
func (c *StayAlertState) addBackfillsForLinkedDevices(span vitals.Span, now vitals.Time) {
	for _, l := range c.DeviceLinks {
		if kept := l.Span().Intersect(span); !kept.IsEmpty() {
			c.BackfillRanges = append(c.BackfillRanges, BackfillRange{DevicePeriod: vitals.DevicePeriod{Device: l.Device, From: kept.From, To: kept.To}, DiscoveredAt: now})
		}
	}
}

// AddInputGapBackfills adds a BackfillRange for each link, because the readings that a hub received
// during gap may not have been evaluated.
func (c *StayAlertState) AddInputGapBackfills(gap vitals.Span, now vitals.Time) {
	for _, l := range c.DeviceLinks {
		if s := l.Span().Intersect(vitals.Span{To: gap.To}); !s.IsEmpty() {
			c.BackfillRanges = append(c.BackfillRanges, BackfillRange{vitals.DevicePeriod{Device: l.Device, From: s.From, To: s.To}, now, gap.From})
			c.hasUnsavedChanges = true
		}
	}
}

// WasDeviceLinkedAt reports whether c.DeviceLinks links deviceID to the patient at the time at.
func (c *StayAlertState) WasDeviceLinkedAt(deviceID string, at vitals.Time) bool {
	return c.findLinkIndex(deviceID, at) >= 0
}

// CompleteBackfill removes backfill from c.BackfillRanges. Call it once every reading in the range
// has been evaluated.
func (c *StayAlertState) CompleteBackfill(backfill BackfillRange) {
	c.BackfillRanges, c.hasUnsavedChanges = slices.DeleteFunc(c.BackfillRanges, func(other BackfillRange) bool { return other == backfill }), true
}

// subtractPeriods returns the parts of span that are not covered by any element of periods that
// belongs to deviceID.
func subtractPeriods(span vitals.Span, deviceID string, periods []vitals.DevicePeriod) []vitals.Span {
	if span.IsEmpty() {
		return nil
	}
	for i, p := range periods {
		if p.Device == deviceID && p.Span().Overlaps(span) {
			before, after := vitals.Span{From: span.From, To: p.From}, vitals.Span{From: p.Span().To, To: span.To}
			return append(subtractPeriods(before, deviceID, periods[i+1:]), subtractPeriods(after, deviceID, periods[i+1:])...)
		}
	}
	return []vitals.Span{span}
}

// formatLinksForAlertID formats links as input to the hash that forms an alert's id. The text is
// part of the stored format, so it does not depend on the order of DevicePeriod's fields.
func formatLinksForAlertID(links []vitals.DevicePeriod) string {
	var texts []string
	for _, link := range links {
		texts = append(texts, fmt.Sprintf("{%s %s %s}", link.Device, link.From, link.To))
	}
	return fmt.Sprint(texts)
}
