// Package monitorapi is the protocol between the active monitor and the wards' screens: the events
// of a ward's stream, the calls that act on alerts, and Client, through which the API uses both.
// None of it accesses the store.
//
// A stream opens with a snapshot. A page stays consistent by applying each event as follows, and
// needs no other rule:
//
// - snapshot (BoardSnapshot): replace everything; one may come at any time.
// - bed (Tile): replace the tile with that key.
// - reading (ReadingUpdate): merge latest into the patient's values.
// - alert (alerts.Alert): put it, by id, on the patient's tile, or in orphan_alerts if it has no
// patient; remove it if ended is set.
// - news2 (ScoreUpdate): replace the patient's score and news2.
// - heartbeat (Heartbeat): set the clock and the banners.
//
// All times are by the server's clock. A page takes its clock from snapshots and heartbeats, and
// only a heartbeat shows that the stream is live.
package monitorapi

import (
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

// The names of the server-sent events in a ward's stream.
const (
	SnapshotEventName  = "snapshot"
	BedEventName       = "bed"
	ReadingEventName   = "reading"
	AlertEventName     = "alert"
	ScoreEventName     = "news2"
	HeartbeatEventName = "heartbeat"
)

// A BoardSnapshot is the complete state of a ward's board at one time.
type BoardSnapshot struct {
	Ward       ward.Ward   `json:"ward"`
	CapturedAt vitals.Time `json:"time"`
	Beds       []Tile      `json:"beds" doc:"In board order: the ward's listed beds, empty ones too, then any other occupied bed, then patients with no bed."`

	OrphanedDeviceAlerts []alerts.Alert `json:"orphan_alerts,omitempty" doc:"The open alerts of devices that lost their patient on this ward, most urgent first."`
}

// A Tile is one cell of a ward's dashboard. It shows a bed, or a patient who has no bed, with the
// patient's latest values and open alerts.
type Tile struct {
	BoardUniqueKey         string               `json:"key" doc:"Unique on the board."`
	BedName                string               `json:"bed" doc:"Empty for a patient with no bed."`
	Patient                *PatientIdentity     `json:"patient,omitempty" doc:"Absent from an empty bed."`
	LinkedDeviceIDs        []string             `json:"devices" doc:"Those linked now, sorted."`
	BatteryPercentByDevice map[string]int       `json:"batteries,omitempty" doc:"The battery charge in percent of each of devices that reports one."`
	LatestValuesByMeasure  map[string]TileValue `json:"values" doc:"The newest of this stay, by measure."`
	Alerts                 []alerts.Alert       `json:"alerts" doc:"Those that are open, most urgent first."`
	AwayStatus             *alerts.AwayStatus   `json:"away,omitempty"`
	Score                  *scores.Score        `json:"score,omitempty" doc:"By the table that applies to the patient. Absent from an empty bed."`
	NEWS2                  *scores.Score        `json:"news2,omitempty" doc:"The same as score, unless another table applies. Absent from an empty bed."`
	LimitBasis             alerts.LimitBasis    `json:"limits,omitzero" required:"false" doc:"Which limits apply. Absent from an empty bed."`
}

// PatientIdentity holds all the fields of a stream that identify a patient.
type PatientIdentity struct {
	ID         string `json:"id"`
	MRN        string `json:"mrn"`
	FamilyName string `json:"family_name"`
	GivenName  string `json:"given_name"`
	BirthDate  string `json:"birth_date,omitempty"`
}

// A TileValue is a patient's newest value of one measure.
type TileValue struct {
	Number            *float64         `json:"value" doc:"Null if the device reported no value, or a doubtful one."`
	IsDoubtful        bool             `json:"doubtful,omitempty"`
	MeasuredAt        vitals.Time      `json:"time" doc:"When it was measured, or when it arrived if that was earlier."`
	DeviceID          string           `json:"device"`
	IsManuallyEntered bool             `json:"by_hand,omitempty" doc:"A person took it."`
	StaleAt           vitals.Time      `json:"stale_at,omitzero" doc:"When to grey it. Absent from a spot check, which never goes stale."`
	Sparkline         []SparklinePoint `json:"spark,omitempty" doc:"Up to 24 values, oldest first and at most one a minute; draw on from the last to this value. A reading event leaves it out when it has not changed."`
}

// A SparklinePoint is one value of a sparkline, with its time.
type SparklinePoint struct {
	Time   vitals.Time `json:"time"`
	Number *float64    `json:"value" doc:"Null breaks the line."`
}

// A ReadingUpdate is the data of the event sent for each reading of a patient on the ward. The
// reading may be older than the values on screen, so a tile must show LatestValues and never the
// reading's own values.
type ReadingUpdate struct {
	vitals.View
	PatientID    string               `json:"patient"`
	LatestValues map[string]TileValue `json:"latest" doc:"The tile's values that this reading replaces. Where one has no spark, keep the spark that is shown."`
}

// A ScoreUpdate is the event for a change to a patient's score.
type ScoreUpdate struct {
	PatientID string       `json:"patient"`
	Score     scores.Score `json:"score"`
	NEWS2     scores.Score `json:"news2"`
}

// A Heartbeat is the event, sent about every second, that shows that a hub's periodic tick message
// has reached the monitor. A client that receives none for three seconds treats the stream as down.
type Heartbeat struct {
	Time             vitals.Time `json:"time"`
	IsHistoryDelayed bool        `json:"history_delayed" doc:"Readings are safe in the queue, and are not yet in the history."`
	IsMonitorLagging bool        `json:"monitor_behind" doc:"The tick was an old one: the board is not live, and the page must say so."`
	IsPagingFailing  bool        `json:"paging_failing,omitempty" doc:"A channel that this ward uses is failing, or no notifier is active, and the page must say so."`

	ServerClockJumpedAt    vitals.Time `json:"clock_moved,omitzero" doc:"When the server's clock last jumped, by the clock as it is now. Present for 15 minutes."`
	ServerClockJumpSeconds int64       `json:"clock_step_seconds,omitempty" doc:"How far it jumped. Negative if it moved back."`
}
