// Package boardview keeps the event stream of each ward that has a viewer: its watch lease, the
// layout of its tiles, and its sequence numbers. It reads no clock and does no I/O.
package boardview

import (
	"crypto/rand"
	"maps"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A BoardDataSource supplies the wards, occupants, tile contents and alerts that the boards show.
type BoardDataSource interface {
	GetWard(wardID string) (ward.Ward, bool)
	ListOccupants(wardID string) []Occupant
	// FillTile sets the patient, alerts, score, devices and values of tile to those of patientID.
	FillTile(tile *monitorapi.Tile, patientID string)
	ListOrphanAlerts(wardIDs ...string) []alerts.Alert
}

// An Occupant is a patient who is on a ward.
type Occupant struct {
	PatientID   string
	Bed         string // "" if the patient has none
	NeedsRedraw bool   // the whole tile must be sent again
}

// A WardEventBatch holds the board events of one ward that are broadcast to its viewers as one
// message.
type WardEventBatch struct {
	monitorapi.EventBatch
	WardID string
	// UnencodableEventName is the name of an event that could not be encoded and was dropped, or
	// "". A sequence number is skipped for that event, so that viewers request a new snapshot.
	UnencodableEventName string
}

// A BoardSet holds the boards of the watched wards. It is not safe for concurrent use.
type BoardSet struct {
	dataSource     BoardDataSource
	boardsByWardID map[string]*Board // by ward id
}

// NewBoardSet returns a BoardSet in which no ward is watched.
func NewBoardSet(source BoardDataSource) *BoardSet {
	return &BoardSet{dataSource: source, boardsByWardID: map[string]*Board{}}
}

// FindBoard returns the board of a ward, or nil if it is not watched.
func (s *BoardSet) FindBoard(wardID string) *Board { return s.boardsByWardID[wardID] }

// WatchWard returns the board of a ward, creating it if necessary, and extends its watch lease from
// now. It returns nil if the ward is neither watched nor known to the BoardDataSource.
func (s *BoardSet) WatchWard(wardID string, now vitals.Time) *Board {
	b := s.boardsByWardID[wardID]
	if b == nil {
		w, exists := s.dataSource.GetWard(wardID)
		if !exists {
			return nil
		}
		b = &Board{dataSource: s.dataSource, ward: w, tileSlots: buildTileLayout(w.BedLabels, s.dataSource.ListOccupants(wardID))}
		b.nextEventBatch.StreamID = rand.Text()
		s.boardsByWardID[wardID] = b
	}
	b.watchLeaseExpiresAt = now.Add(monitorapi.WatchLeaseDuration)
	return b
}

// ExpireWatchLeases deletes the boards whose lease ended before now.
func (s *BoardSet) ExpireWatchLeases(now vitals.Time) {
	maps.DeleteFunc(s.boardsByWardID, func(_ string, b *Board) bool { return now > b.watchLeaseExpiresAt })
}

// ApplyClockStep shifts the expiry of each watch lease by step, so that a step of the server's
// clock does not change a lease's duration.
func (s *BoardSet) ApplyClockStep(step alerts.ClockStep) {
	for _, b := range s.boardsByWardID {
		step.ShiftTimes(&b.watchLeaseExpiresAt)
	}
}

// InvalidateLayout records that the ward wardID or its occupants may have changed, so that
// RedrawBoards rebuilds its tile layout.
func (s *BoardSet) InvalidateLayout(wardID string) {
	if b := s.boardsByWardID[wardID]; b != nil {
		b.isLayoutStale = true
	}
}

// QueueHeartbeat adds heartbeat to the next batch of every board, with IsPagingFailing set to the
// result of isPagingFailing for the board's ward.
func (s *BoardSet) QueueHeartbeat(heartbeat monitorapi.Heartbeat, isPagingFailing func(wardID string) bool) {
	for wardID, b := range s.boardsByWardID {
		heartbeat.IsPagingFailing = isPagingFailing(wardID)
		b.QueueEvent(monitorapi.HeartbeatEventName, heartbeat)
	}
}

// QueueEventOnAllBoards adds the event called name, with data, to the next batch of every board.
func (s *BoardSet) QueueEventOnAllBoards(name string, data any) {
	for _, b := range s.boardsByWardID {
		b.QueueEvent(name, data)
	}
}

// RedrawBoards queues the changed tiles of each board whose layout was invalidated.
func (s *BoardSet) RedrawBoards(now vitals.Time) {
	for _, b := range s.boardsByWardID {
		if b.isLayoutStale {
			b.redrawTiles(now)
		}
	}
}

// DrainEventBatches removes and returns the queued events of each board that has a batch due. The
// caller must broadcast the results of successive calls in order.
func (s *BoardSet) DrainEventBatches() (batches []WardEventBatch) {
	for wardID, b := range s.boardsByWardID {
		if b.isEventBatchDue {
			b.nextEventBatch.WardID = wardID
			b.nextEventBatch.SequenceNumber++
			batches = append(batches, b.nextEventBatch)
			b.nextEventBatch.Events = nil
			b.nextEventBatch.UnencodableEventName = ""
			b.isEventBatchDue = false
		}
	}
	return batches
}
