package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// maxPatientsPerEntry limits an entry's size, because an index scan returns the whole entry for
// each patient in it.
const maxPatientsPerEntry = 50

// An Entry is an Event with its sequence number and chain hash. An event with more than 50 patients
// is split into several entries, whose ids end in .2, .3 and so on.
type Entry struct {
	Seq int64 `json:"seq" doc:"Its place in the log, from 1."`
	Event
	Hash string `json:"hash" doc:"Covers this entry and all before it."`
}

var entryCollection = store.Collection[Entry]{Name: "audit", GetID: func(e Entry) string { return e.ID }, GetIndexKeys: Entry.buildIndexKeys}

func (e Entry) buildIndexKeys() []string {
	at, seq := store.FormatTimeKeyPart(e.Time), formatSeqKey(e.Seq)
	keys := []string{store.BuildIndexKey("seq", seq), store.BuildIndexKey("time", at, seq)}
	if e.Actor != "" {
		keys = append(keys, store.BuildIndexKey("actor", e.Actor, at, seq))
	}
	for _, patient := range e.PatientIDs {
		keys = append(keys, store.BuildIndexKey("patient", patient, at, seq))
	}
	return keys
}

func formatSeqKey(seq int64) string { return fmt.Sprintf("%019d", seq) }

// computeHash returns e's chain hash, given the hash of the preceding entry. The algorithm is
// specified in docs/security.md, and must never change.
func (e Entry) computeHash(previousHash string) string {
	fields := []string{
		previousHash, strconv.FormatInt(e.Seq, 10), e.ID, strconv.FormatInt(int64(e.Time), 10), e.Actor, e.ClientAddress, e.Action,
		string(e.Outcome), e.WardID, e.TargetResource, e.Detail, strconv.FormatBool(e.UsedEmergencyAccess), strconv.Itoa(e.RefusalCount),
	}
	sum := sha256.New()
	for _, field := range append(fields, e.PatientIDs...) {
		fmt.Fprintf(sum, "%d:%s,", len(field), field)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

func (e Entry) toCheckpoint() Checkpoint { return Checkpoint{Seq: e.Seq, Hash: e.Hash} }

// splitIntoEntries returns the entries for e, each with at most maxPatientsPerEntry patients. Their
// Seq and Hash are not set.
func splitIntoEntries(e Event) []Entry {
	var patients []string
	for _, patient := range e.PatientIDs {
		patients = append(patients, truncateText(patient))
	}
	slices.Sort(patients)
	patients = slices.Compact(patients)
	if len(patients) == 0 {
		return []Entry{{Event: e}}
	}
	var parts []Entry
	for patientBatch := range slices.Chunk(patients, maxPatientsPerEntry) {
		part := Entry{Event: e}
		part.PatientIDs = patientBatch
		if len(parts) > 0 {
			part.ID += "." + strconv.Itoa(len(parts)+1)
		}
		parts = append(parts, part)
	}
	return parts
}
