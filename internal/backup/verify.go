package backup

import (
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"

	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxDataFilesPerBackup limits how many data directory files a backup may contain. The limit is far
// above the number of CA files that a site can have.
const maxDataFilesPerBackup = 1000

// maxListedDamagedHours limits the length of ContentSummary.DamagedHours.
const maxListedDamagedHours = 1000

// ContentSummary holds a backup's header and the counts of its records, readings, parked messages
// and damaged hours.
type ContentSummary struct {
	FileHeader
	RecordsSnapshotAt vitals.Time `json:"as_of"` // the time of the record snapshot; no reading is later

	RecordCount        int `json:"records"`
	ReadingCount       int `json:"readings"` // a resent reading may be counted twice
	ParkedMessageCount int `json:"parked"`
	SampleCount        int `json:"samples"` // of waveforms; a resent sample may be counted twice

	DamagedHourCount int           `json:"damaged_count"`
	DamagedHours     []DamagedHour `json:"damaged"` // the first maxListedDamagedHours
}

// Verify reads a whole backup, checks its checksum and items, and returns a summary.
func Verify(r io.Reader) (ContentSummary, error) {
	return readBackup(r, func(backupLine) error { return nil })
}

// readBackup decompresses the backup in r, checks each item against the store's and queue's limits,
// passes the item to visit, and returns a summary.
func readBackup(r io.Reader, visit func(backupLine) error) (ContentSummary, error) {
	text, err := gzip.NewReader(r)
	if errors.Is(err, gzip.ErrHeader) || errors.Is(err, io.EOF) {
		return ContentSummary{}, errNotBackupFile
	} else if err != nil {
		return ContentSummary{}, newCorruptBackupError(err)
	}
	return readDecompressedBackup(text, visit)
}

// readDecompressedBackup calls visit for each item in the uncompressed JSON lines of text, after
// checking it against the store's and queue's limits, and returns a summary.
func readDecompressedBackup(text io.Reader, visit func(backupLine) error) (c ContentSummary, err error) {
	fileCount := 0
	c.FileHeader, err = decodeLines(text, func(l backupLine) (err error) {
		switch {
		case l.Record != nil && l.Record.Body != nil:
			c.RecordCount++
			err = store.ValidateWrites([]store.Record{store.Record(*l.Record)})
		case l.Chunk != nil:
			c.ReadingCount += len(l.Chunk.TimeOffsetsMillis)
			err = store.ValidateChunks([]store.Chunk{*l.Chunk})
		case l.WaveformBlock != nil:
			var sampleCount int
			sampleCount, err = verifyWaveformBlock(*l.WaveformBlock)
			c.SampleCount += sampleCount
		case l.ParkedMessage != nil && len(*l.ParkedMessage) <= queue.MaxBodyBytes:
			c.ParkedMessageCount++
		case l.File != nil && fileCount < maxDataFilesPerBackup && len(l.File.Data) <= store.MaxRecordBodyBytes:
			fileCount++
		case l.DamagedHour != nil:
			c.DamagedHourCount++
			if len(c.DamagedHours) < maxListedDamagedHours {
				c.DamagedHours = append(c.DamagedHours, *l.DamagedHour)
			}
			return nil
		case l.RecordsSnapshotAt != 0:
			c.RecordsSnapshotAt = l.RecordsSnapshotAt
			return nil
		default:
			err = errors.New("it holds an item that no site could")
		}
		if err != nil {
			return newCorruptBackupError(err)
		}
		return visit(l)
	})
	if err == nil && c.RecordsSnapshotAt == 0 {
		err = newCorruptBackupError(errors.New("it does not give the time of its records"))
	}
	return c, err
}
