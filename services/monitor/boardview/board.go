package boardview

import (
	"cmp"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Board holds the tile layout and the queued events of one ward that has a viewer.
type Board struct {
	dataSource          BoardDataSource
	ward                ward.Ward
	tileSlots           []tileSlot
	watchLeaseExpiresAt vitals.Time

	isLayoutStale   bool
	isEventBatchDue bool
	nextEventBatch  WardEventBatch // the queued events, and the position of the last batch
}

// A tileSlot is one position on a board. Its PatientID is "" if the bed is empty.
type tileSlot struct {
	Occupant
	tileKey string
}

// QueueEvent adds an event with eventName and the payload data to b's next event batch.
func (b *Board) QueueEvent(eventName string, data any) {
	b.isEventBatchDue = true
	event, err := monitorapi.NewEvent(eventName, data)
	if err != nil {
		b.nextEventBatch.UnencodableEventName = eventName
		b.nextEventBatch.SequenceNumber++
		return
	}
	b.nextEventBatch.Events = append(b.nextEventBatch.Events, event)
}

// RequestEventBatch makes the next DrainEventBatches call return a batch for b, even if b has no
// queued events.
func (b *Board) RequestEventBatch() { b.isEventBatchDue = true }

// BuildSnapshot returns the current contents of b, and the stream position of the last event batch
// that the snapshot includes. The snapshot shares no memory that the BoardDataSource will modify.
func (b *Board) BuildSnapshot(now vitals.Time) (monitorapi.BoardSnapshot, monitorapi.StreamPosition) {
	snapshot := monitorapi.BoardSnapshot{Ward: b.ward, CapturedAt: now, Beds: make([]monitorapi.Tile, len(b.tileSlots)), OrphanedDeviceAlerts: b.dataSource.ListOrphanAlerts(b.ward.ID)}
	snapshot.Ward.TileMeasures = b.ward.GetTileMeasures()
	for i, slot := range b.tileSlots {
		snapshot.Beds[i] = b.buildTile(slot)
	}
	return snapshot, b.nextEventBatch.StreamPosition
}

func (b *Board) buildTile(slot tileSlot) monitorapi.Tile {
	tile := monitorapi.Tile{BoardUniqueKey: slot.tileKey, BedName: slot.Bed, LinkedDeviceIDs: []string{}, LatestValuesByMeasure: map[string]monitorapi.TileValue{}, Alerts: []alerts.Alert{}}
	if slot.PatientID != "" {
		b.dataSource.FillTile(&tile, slot.PatientID)
	}
	return tile
}

// redrawTiles queues an event for each tile that has changed, or a snapshot if the ward or its
// layout has changed.
func (b *Board) redrawTiles(now vitals.Time) {
	w, _ := b.dataSource.GetWard(b.ward.ID)
	w.ID = b.ward.ID
	hasWardChanged := w.Name != b.ward.Name || !slices.Equal(w.BedLabels, b.ward.BedLabels) || !slices.Equal(w.TileMeasures, b.ward.TileMeasures)
	previous := b.tileSlots
	b.ward = w
	b.tileSlots = buildTileLayout(w.BedLabels, b.dataSource.ListOccupants(w.ID))
	b.isLayoutStale = false
	if hasWardChanged || !slices.EqualFunc(previous, b.tileSlots, func(x, y tileSlot) bool { return x.tileKey == y.tileKey }) {
		snapshot, _ := b.BuildSnapshot(now)
		b.QueueEvent(monitorapi.SnapshotEventName, snapshot)
		return
	}
	for i, slot := range b.tileSlots {
		if slot.PatientID != previous[i].PatientID || slot.NeedsRedraw {
			b.QueueEvent(monitorapi.BedEventName, b.buildTile(slot))
		}
	}
}

// buildTileLayout returns a slot for each of a ward's listed beds, then for each occupant of another
// bed, and then for each occupant with no bed.
func buildTileLayout(beds []string, occupants []Occupant) []tileSlot {
	slots := make([]tileSlot, len(beds))
	slotIndexByBed := make(map[string]int, len(beds))
	for i, bed := range beds {
		slots[i] = tileSlot{tileKey: "bed/" + bed, Occupant: Occupant{Bed: bed}}
		slotIndexByBed[bed] = i
	}
	var unlistedBeds, bedless []tileSlot
	for _, occupant := range occupants {
		ownSlot := tileSlot{tileKey: "patient/" + occupant.PatientID, Occupant: occupant}
		if i, isListed := slotIndexByBed[occupant.Bed]; isListed && slots[i].PatientID == "" {
			slots[i].Occupant = occupant
		} else if occupant.Bed != "" {
			unlistedBeds = append(unlistedBeds, ownSlot)
		} else {
			bedless = append(bedless, ownSlot)
		}
	}
	compareSlots := func(a, b tileSlot) int {
		return cmp.Or(compareBedLabels(a.Bed, b.Bed), strings.Compare(a.tileKey, b.tileKey))
	}
	slices.SortFunc(unlistedBeds, compareSlots)
	slices.SortFunc(bedless, compareSlots)
	return slices.Concat(slots, unlistedBeds, bedless)
}

// compareBedLabels orders bed labels by their numeric suffixes, so that bed 2 precedes bed 10.
func compareBedLabels(a, b string) int {
	stemA, stemB := strings.TrimRight(a, "0123456789"), strings.TrimRight(b, "0123456789")
	return cmp.Or(strings.Compare(stemA, stemB), cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}
