package audit

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gofrs/flock"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/atomicfile"
)

// CheckpointFileName is the name of the audit checkpoint file in a data directory. A backup reads
// this file before the store, so that no checkpoint in the backup is newer than the backup's log
// entries.
const CheckpointFileName = "audit.checkpoints"

// A Checkpoint is the hash of the first Seq entries of the log. It is not secret, but proves
// integrity only if it is stored where an attacker cannot change it.
type Checkpoint struct {
	Seq  int64  `json:"seq"`
	Hash string `json:"hash"`
}

// String returns the format version, sequence number and hash, as in "1:42:9f86…".
func (c Checkpoint) String() string { return fmt.Sprintf("1:%d:%s", c.Seq, c.Hash) }

var checkpointPattern = regexp.MustCompile(`^1:([1-9][0-9]{0,17}):([0-9a-f]{64})$`)

// ParseCheckpoints parses a list of checkpoints separated by white space.
func ParseCheckpoints(text string) ([]Checkpoint, error) {
	var all []Checkpoint
	for word := range strings.FieldsSeq(strings.TrimPrefix(text, "\uFEFF")) {
		match := checkpointPattern.FindStringSubmatch(word)
		if match == nil {
			return nil, apperr.Invalid.New("invalid_checkpoint", "{checkpoint:.90q} is not a checkpoint in format 1, which is 1:PLACE:HASH", word)
		}
		seq, _ := strconv.ParseInt(match[1], 10, 64) // 18 digits cannot overflow
		all = append(all, Checkpoint{Seq: seq, Hash: match[2]})
	}
	return all, nil
}

// ReadCheckpoints returns the checkpoints in the checkpoint file of the data directory dir, or none
// if the file does not exist.
func ReadCheckpoints(dir string) ([]Checkpoint, error) {
	path := filepath.Join(dir, CheckpointFileName)
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	all, err := ParseCheckpoints(string(text))
	if err != nil {
		return nil, apperr.Conflict.New("checkpoint_file_unreadable", "{path} is damaged, or from a newer Wardwire; mend it or move it aside: {reason}", path, err)
	}
	return all, nil
}

// saveCheckpoints rewrites the checkpoint file in dir, inserting added and removing superseded. It
// locks the file, because several processes may share dir.
func saveCheckpoints(dir string, added []Checkpoint, superseded Checkpoint) error {
	path := filepath.Join(dir, CheckpointFileName)
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("lock %s: %w", path, err)
	}
	defer lock.Close()

	all, err := ReadCheckpoints(dir)
	if err != nil {
		return err
	}
	var text []byte
	for _, c := range sortAndDeduplicateCheckpoints(append(slices.DeleteFunc(all, func(c Checkpoint) bool { return c == superseded }), added...)) {
		text = fmt.Appendln(text, c)
	}
	return atomicfile.WriteFileWithoutDirSync(path, text, 0o600) // the old file is still valid if a power cut undoes this
}

// sortAndDeduplicateCheckpoints returns the distinct checkpoints, ordered by Seq.
func sortAndDeduplicateCheckpoints(checkpoints []Checkpoint) []Checkpoint {
	return slices.Compact(slices.SortedFunc(slices.Values(checkpoints), func(a, b Checkpoint) int {
		return cmp.Or(cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.Hash, b.Hash))
	}))
}
