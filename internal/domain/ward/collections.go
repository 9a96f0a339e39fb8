package ward

import (
	"context"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/patientsearch/searchindex"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

var wardCollection = store.Collection[Ward]{Name: "wards", GetID: func(w Ward) string { return w.ID }}

var bedAssignmentCollection = store.Collection[bedAssignmentHistory]{Name: "fixed_devices", GetID: func(f bedAssignmentHistory) string { return f.DeviceID }}

var patientCollection = store.Collection[Patient]{
	Name:  "patients",
	GetID: func(p Patient) string { return p.ID },
	GetIndexKeys: func(p Patient) []string {
		if p.MergedIntoPatientID != "" {
			return nil
		}
		keys := append(p.buildDepartureKeys(), p.BuildSearchDocument().BuildKeys()...)
		for _, number := range p.ListMRNs() {
			keys = append(keys, store.BuildIndexKey("mrn", normalizeLabelCase(number)))
		}
		if place := p.CurrentLocation(); place.WardID != "" {
			keys = append(keys, store.BuildIndexKey("place", place.WardID, normalizeLabelCase(place.Bed)))
		}
		return keys
	},
}

// BuildSearchDocument returns the fields by which a search finds p.
func (p Patient) BuildSearchDocument() searchindex.PatientDocument {
	return searchindex.PatientDocument{
		FamilyName: p.FamilyName, GivenName: p.GivenName, BirthDate: p.BirthDate, MRNs: p.ListMRNs(),
		Bed: p.CurrentLocation().Bed, LastWard: p.LastWardID(), IsAdmitted: p.OpenStay() != nil,
	}
}

// maxIndexedWardsPerPatient is how many of a patient's most recent wards get a departure key. The
// limit keeps a patient record within the store's maximum number of keys.
const maxIndexedWardsPerPatient = 100

// buildDepartureKeys returns one index key for each ward that p has been on. Each key holds the
// ward id and the time at which p last left that ward.
func (p Patient) buildDepartureKeys() (keys []string) {
	departureTimes := map[string]vitals.Time{}
	for _, period := range slices.Backward(p.ListLocationPeriods()) {
		if _, known := departureTimes[period.WardID]; known || len(departureTimes) < maxIndexedWardsPerPatient {
			departureTimes[period.WardID] = max(departureTimes[period.WardID], period.To)
		}
	}
	for ward, at := range departureTimes {
		keys = append(keys, store.BuildIndexKey("left", ward, store.FormatTimeKeyPart(at)))
	}
	slices.Sort(keys)
	return keys
}

// BuildDeparturesAfterRange returns the index range of PatientCollection that holds the patients
// who are on wardID or left that ward after cutoff, in order of departure.
func BuildDeparturesAfterRange(cutoff vitals.Time, wardID string) store.IndexRange {
	return buildEndTimeIndexRange(cutoff, "left", wardID)
}

// BuildMRNIndexRange returns the range of PatientCollection that holds the patient whose record number or
// alias is mrn.
func BuildMRNIndexRange(mrn string) store.IndexRange {
	return store.NewKeyRange("mrn", normalizeLabelCase(mrn))
}

var linkCollection = store.Collection[Link]{
	Name:  "links",
	GetID: func(l Link) string { return l.ID },
	GetIndexKeys: func(l Link) []string {
		end := store.FormatTimeKeyPart(l.Span().To)
		return []string{
			store.BuildIndexKey("device", l.DeviceID, end),
			store.BuildIndexKey("patient", l.PatientID, end),
			store.BuildIndexKey("end", end),
		}
	},
}

// normalizeLabelCase converts a bed label or record number to upper case, so that "b7" and "B7" compare
// equal.
func normalizeLabelCase(label string) string { return strings.ToUpper(label) }

// A lockRecord is an empty record that serves as an optimistic lock. Transactions that scan the
// same index range write the same lockRecord, so only one of two concurrent transactions can
// commit.
type lockRecord struct {
	ID string `json:"id"`
}

var lockCollection = store.Collection[lockRecord]{Name: "locks", GetID: func(l lockRecord) string { return l.ID }}

// lockRecordCount is the number of lock records that lock keys are hashed to. Two keys that hash to
// the same record cause only a needless transaction retry.
const lockRecordCount = 4096

func formatWardLockKey(wardID string) string { return "ward/" + wardID }

func formatDeviceKey(deviceID string) string { return "device/" + deviceID }

func getLockRecordRef(lockKey string) store.RecordRef {
	return lockCollection.NewRecordRef(strconv.Itoa(int(crc32.ChecksumIEEE([]byte(lockKey)) % lockRecordCount)))
}

// acquireOptimisticLock makes the commit of tx fail if another transaction that locks lockKey
// commits first.
func acquireOptimisticLock(ctx context.Context, tx *store.Tx, lockKey string) error {
	return lockCollection.Overwrite(ctx, tx, lockRecord{ID: getLockRecordRef(lockKey).ID})
}

// LinkCollection returns the store collection of links, for reading. Writes must go through a
// Service.
func LinkCollection() store.Collection[Link] { return linkCollection }

// PatientCollection returns the store collection of patients, for code that reads or replicates
// patient records. Writes must go through a Service.
func PatientCollection() store.Collection[Patient] { return patientCollection }
