// Package backup writes a whole site to one file, and restores a site from such a file, on either
// back end. docs/backup.md describes the format.
package backup

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/klauspost/compress/gzip"

	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// FormatVersion is the version of the backup format that this release writes.
	FormatVersion = 2
	// maxBackupLineBytes limits one line of a backup when it is read. The limit exceeds the JSON
	// size of the largest record, chunk or parked message.
	maxBackupLineBytes = 96 << 20
)

var errNotBackupFile = errors.New("this is not a Wardwire backup")

// A FileHeader is the first line of a backup file. It gives the format version, the backup's start
// time and the program version.
type FileHeader struct {
	FormatVersion  int         `json:"wardwire_backup"`
	StartedAt      vitals.Time `json:"began"`
	ProgramVersion string      `json:"version"`
}

// A backupLine is any line of a backup after the FileHeader. Exactly one of its fields is set.
type backupLine struct {
	File          *dataFileEntry    `json:"file,omitempty"`
	ParkedMessage *[]byte           `json:"parked,omitempty"`
	Chunk         *store.Chunk      `json:"chunk,omitempty"`
	Record        *storeRecordEntry `json:"record,omitempty"`

	WaveformBlock *store.WaveformBlock `json:"waveform,omitempty"`

	DamagedHour *DamagedHour `json:"damaged,omitempty"`

	RecordsSnapshotAt vitals.Time `json:"as_of,omitzero"` // the time of the record snapshot

	// A backup's last line has either SHA256, the digest of all earlier lines, or FailureMessage,
	// the error that stopped the backup.
	SHA256         string `json:"sha256,omitempty"`
	FailureMessage string `json:"failed,omitempty"`
}

// A DamagedHour identifies one hour of one device's readings in which a stored chunk is corrupt.
// The backup omits the corrupt chunk.
type DamagedHour struct {
	Device        string      `json:"device"`
	HourStartTime vitals.Time `json:"hour"`
	IsWaveform    bool        `json:"waveforms,omitempty"` // the damage is to a waveform block, not to a chunk
}

// A dataFileEntry is the backup's copy of a file in the data directory.
type dataFileEntry struct {
	Name string `json:"name"`
	Data []byte `json:"data"`
}

// A storeRecordEntry is a store.Record in the backup's JSON format, which omits the record's
// Version.
type storeRecordEntry struct {
	Collection string          `json:"collection"`
	ID         string          `json:"id"`
	Version    int64           `json:"-"`
	Body       json.RawMessage `json:"body"`
	Keys       []string        `json:"keys,omitempty"`
}

// A backupEncoder writes JSON lines through gzip, and computes their SHA-256.
type backupEncoder struct {
	*json.Encoder
	gzipWriter *gzip.Writer
	digest     hash.Hash
}

func newBackupEncoder(w io.Writer) backupEncoder {
	e := backupEncoder{gzipWriter: gzip.NewWriter(w), digest: sha256.New()}
	e.Encoder = json.NewEncoder(io.MultiWriter(e.gzipWriter, e.digest))
	e.SetEscapeHTML(false) // so that a record's body is copied byte for byte
	return e
}

// writeTrailer writes the backup's last line and closes the gzip stream. The line holds the SHA-256
// digest if failure is nil, and otherwise failure's message.
func (e backupEncoder) writeTrailer(failure error) error {
	last := backupLine{SHA256: hex.EncodeToString(e.digest.Sum(nil))}
	if failure != nil {
		last = backupLine{FailureMessage: failure.Error()}
	}
	writeErr := errors.Join(e.Encode(last), e.gzipWriter.Close())
	return cmp.Or(failure, writeErr)
}

// decodeLines calls visit for each item in a decompressed backup. The checksum comes last, so the
// items are verified only once decodeLines returns nil.
func decodeLines(text io.Reader, visit func(backupLine) error) (header FileHeader, err error) {
	lines, digest := bufio.NewScanner(text), sha256.New()
	lines.Buffer(nil, maxBackupLineBytes)
	for n := 1; lines.Scan(); n++ {
		var l backupLine
		switch {
		case n == 1:
			header, err = decodeHeader(lines.Bytes())
		case json.Unmarshal(lines.Bytes(), &l) != nil: // the error is dropped, since it may quote patient data
			err = newCorruptBackupError(cmp.Or(lines.Err(), fmt.Errorf("line %d cannot be read", n)))
		case l.FailureMessage != "":
			err = fmt.Errorf("the server could not finish this backup: %.500q", l.FailureMessage)
		case l.SHA256 == "":
			err = visit(l)
		case l.SHA256 != hex.EncodeToString(digest.Sum(nil)):
			err = newCorruptBackupError(errors.New("its checksum is wrong"))
		case lines.Scan() || lines.Err() != nil:
			err = newCorruptBackupError(errors.New("it does not end where it should"))
		default:
			return header, nil
		}
		if err != nil {
			return header, err
		}
		digest.Write(lines.Bytes())
		digest.Write([]byte{'\n'})
	}
	if err := lines.Err(); err != nil {
		return header, newCorruptBackupError(err)
	}
	return header, newCorruptBackupError(io.ErrUnexpectedEOF)
}

func decodeHeader(text []byte) (h FileHeader, err error) {
	// The format version is decoded on its own first, because it is the only header field that a
	// newer format is guaranteed to have.
	var known struct {
		Format int `json:"wardwire_backup"`
	}
	if json.Unmarshal(text, &known) == nil && known.Format > FormatVersion {
		return h, fmt.Errorf("the backup has format %d and this program reads format %d; upgrade Wardwire", known.Format, FormatVersion)
	}
	if json.Unmarshal(text, &h) != nil || h.FormatVersion < 1 {
		return h, errNotBackupFile
	}
	return h, nil
}

func newCorruptBackupError(cause error) error {
	return fmt.Errorf("the backup is damaged or cut short; use another: %w", cause)
}
