package store

import (
	"context"

	"github.com/wardwire/wardwire/internal/vitals"
)

// Chunk holds some of one device's readings from one hour, as parallel arrays with one row per
// reading. It is immutable: it can only be replaced by a chunk that holds more readings.
//
// The JSON encoding of a Chunk is part of the backup format, so its JSON keys must not change.
type Chunk struct {
	ChunkKey

	TimeOffsetsMillis  []int32         `json:"offsets"`            // measurement time of each reading, in ms after Hour, ascending
	ArrivalLagsMillis  []int64         `json:"lags"`               // arrival time of each reading, in ms after its measurement time
	MeasureColumns     []MeasureColumn `json:"columns"`            // sorted by measure
	HubTimestampedRows []int32         `json:"hub_time,omitempty"` // indexes of the rows that the hub timestamped
	Extras             []ExtraFields   `json:"extras,omitempty"`

	// Summaries has one entry per measure. It is set only on a merged chunk.
	Summaries []MeasureSummary `json:"summaries,omitempty"`

	// IsDamaged and LacksChecksum report the outcome of verifying the chunk. ReadChunks sets them,
	// and they are never stored.
	IsDamaged     bool `json:"-"` // decoding or the checksum failed; only the key is set
	LacksChecksum bool `json:"-"` // written in format 1, which has no checksum
}

// ChunkKey uniquely identifies a chunk.
type ChunkKey struct {
	Device       string      `json:"device"`
	Hour         vitals.Time `json:"hour"`
	IsMerged     bool        `json:"merged,omitempty"`
	RandomSerial int64       `json:"serial,string"` // random and positive; distinguishes the chunks of one hour
}

// MeasureColumn holds the values of one measure in a chunk. All its row indexes are in ascending order.
type MeasureColumn struct {
	Measure            string    `json:"measure"`
	RowIndexes         []int32   `json:"rows,omitempty"`     // indexes of the rows that have the measure; nil means all rows
	NumericValues      []float64 `json:"numbers"`            // one value per row that has the measure
	NullRowIndexes     []int32   `json:"null,omitempty"`     // indexes of the rows whose value is null
	DoubtfulRowIndexes []int32   `json:"doubtful,omitempty"` // indexes of the rows whose value is doubtful
}

// ExtraFields holds the fields of one reading that are not measures. The device defines them, so
// they are stored as opaque JSON text.
type ExtraFields struct {
	RowIndex   int32  `json:"row"`
	FieldsJSON string `json:"json"`
}

// MeasureSummary holds the count, minimum, maximum and mean of the usable values of one measure in
// a chunk.
type MeasureSummary struct {
	Measure          string  `json:"measure"`
	UsableValueCount int     `json:"count"`
	Min              float64 `json:"min"`
	Max              float64 `json:"max"`
	Mean             float64 `json:"mean"`
}

// A ChunkQuery selects the chunks of one device. The result always holds either all or none of an
// hour's chunks.
type ChunkQuery struct {
	Device         string
	HourStartRange vitals.Span // selects the hours that start in this span
	NewestFirst    bool        // newest hour first
	Limit          int         // stop after the hour in which this chunk count is reached; 0 for no limit

	// SummariesOnly omits the arrays of merged chunks, for callers that need only their summaries.
	SummariesOnly bool
}

// ChunkStore stores the history of readings as chunks.
type ChunkStore interface {
	// InsertChunks inserts chunks, not necessarily atomically. A chunk whose key already exists is
	// skipped, so the call is idempotent.
	InsertChunks(ctx context.Context, chunks []Chunk) error

	// ReadChunks returns the chunks that match q in order of hour, from one consistent snapshot. A
	// corrupt chunk is not an error: it is returned with IsDamaged set.
	ReadChunks(ctx context.Context, q ChunkQuery) ([]Chunk, error)

	// ReplaceChunks atomically deletes the chunks in remove and inserts those in add. It returns
	// ErrConflict if a chunk in remove does not exist, or if a key in add already exists. One call
	// for many adjacent devices is much cheaper than one call per device.
	ReplaceChunks(ctx context.Context, remove []ChunkKey, add []Chunk) error

	// ListUnmergedHours returns up to limit device-hours that start earlier than before and have an
	// unmerged chunk. The back end defines the order. after is the last item of the previous page,
	// or the zero value for the first page.
	ListUnmergedHours(ctx context.Context, before vitals.Time, after DeviceHour, limit int) ([]DeviceHour, error)

	// ListChunkDevices returns up to limit ids of devices that have chunks, sorted and greater than
	// after.
	ListChunkDevices(ctx context.Context, after string, limit int) ([]string, error)

	// DeleteChunks deletes the chunks of device whose hour starts earlier than before, and returns
	// the number of chunks deleted.
	DeleteChunks(ctx context.Context, device string, before vitals.Time) (int, error)
}

// DeviceHour identifies all the chunks of one device in one hour.
type DeviceHour struct {
	Device string
	Hour   vitals.Time
}
