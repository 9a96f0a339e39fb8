// Package ward implements the rules for wards, patients, and the links that attribute a device's
// readings to a patient.
package ward

import (
	"cmp"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/vitals"
)

// A Ward is a group of hospital beds whose patients are shown together on one board of the
// dashboard.
type Ward struct {
	ID        string   `json:"id"`
	Name      string   `json:"name"`
	BedLabels []string `json:"beds,omitempty" doc:"Labels in board order. A ward with none takes any label."`

	FixedDevices []FixedDevice `json:"fixed_devices,omitempty" doc:"Devices whose readings belong to whoever is in their bed."`

	TileMeasures []string `json:"tile_measures,omitempty" readOnly:"true" doc:"The measures on the ward's tiles. Present in a board's snapshot, and once the ward has chosen a layout."`

	HasUnconfirmedFixedDevices bool `json:"unconfirmed,omitempty" readOnly:"true" doc:"The fixed devices are an old backup's. A move links none of them until the ward is saved with fixed_devices."`
}

// A FixedDevice is a device that is mounted at a bed, and is linked to the bed's occupant.
type FixedDevice struct {
	BedLabel string `json:"bed"`
	DeviceID string `json:"device"`
}

// A Patient is the stored record of one person: their demographics and all their hospital stays.
type Patient struct {
	ID string `json:"id"`
	Demographics
	MRNAliases []string `json:"aliases,omitempty" doc:"Earlier record numbers, by which the patient is still found."`
	Stays      []Stay   `json:"stays" doc:"Oldest first."`

	MergedPatientIDs []string `json:"merged_from,omitempty" doc:"The ids of the records that were merged into this one."`

	// MergedIntoPatientID is the surviving patient's id if this record was merged into another. A
	// merged record has no stays, links or index entries, and Service resolves the merged record's
	// id to the survivor.
	MergedIntoPatientID string `json:"merged_into,omitempty"`
}

// ListMRNs returns p's record number, then its aliases.
func (p Patient) ListMRNs() []string { return append([]string{p.MRN}, p.MRNAliases...) }

// ListOwnAndMergedIDs returns p.ID, followed by the ids of the patient records that were merged
// into p.
func (p Patient) ListOwnAndMergedIDs() []string { return append([]string{p.ID}, p.MergedPatientIDs...) }

// Demographics holds a patient's record number, name and birth date.
type Demographics struct {
	MRN         string `json:"mrn" doc:"The medical record number. No two patients share one."`
	FamilyName  string `json:"family_name" required:"false"`
	GivenName   string `json:"given_name" required:"false"`
	BirthDate   string `json:"birth_date,omitempty" doc:"As 1954-03-27."`
	IsSimulated bool   `json:"simulated,omitempty" doc:"The patient is invented, so their results are never sent to the health record. It is fixed at registration."`
}

// A Stay is one hospital visit of a patient, from the admission through each transfer to the
// discharge.
type Stay struct {
	ID            string      `json:"id"`
	Moves         []Move      `json:"moves" doc:"The admission, then each transfer."`
	DischargedAt  vitals.Time `json:"discharged,omitzero"`
	VisitNumber   string      `json:"visit,omitempty" doc:"The hospital's own number for the stay."`
	IsCancelled   bool        `json:"void,omitempty" doc:"The admission was cancelled."`
	MergedStayIDs []string    `json:"joined,omitempty" doc:"The ids of the stays that a merge ended, and that this one carries on."`

	UnmonitoredSince vitals.Time `json:"unmonitored_since,omitzero" doc:"When a displacement or a restore ended one of the patient's links. Absent once a device has been linked since."`
}

// ListOwnAndMergedIDs returns s.ID, followed by the ids of the stays that were merged into s.
func (s Stay) ListOwnAndMergedIDs() []string { return append([]string{s.ID}, s.MergedStayIDs...) }

// LastMove returns the most recent move of s, which gives the patient's current or final location.
func (s Stay) LastMove() Move { return s.Moves[len(s.Moves)-1] }

// getMoveSpan returns the period from s.Moves[moveIndex] until the next move or the discharge.
func (s Stay) getMoveSpan(moveIndex int) vitals.Span {
	if moveIndex+1 < len(s.Moves) {
		return newSpan(s.Moves[moveIndex].ArrivedAt, s.Moves[moveIndex+1].ArrivedAt)
	}
	return newSpan(s.Moves[moveIndex].ArrivedAt, s.DischargedAt)
}

// A Move records a patient's arrival at a location.
type Move struct {
	Location
	ArrivedAt            vitals.Time `json:"at"`
	IsDisplacement       bool        `json:"displaced,omitempty" doc:"The patient lost their bed to someone else."`
	UnlinkedDeviceIDs    []string    `json:"unlinked,omitempty" doc:"The devices whose links ended with that, apart from those fixed to the bed."`
	IsCancelledDischarge bool        `json:"resumed,omitempty" doc:"A discharge was cancelled."`
}

// A Location is a ward and a bed on it. Bed is empty for a patient who has no bed.
type Location struct {
	WardID string `json:"ward,omitempty"`
	Bed    string `json:"bed,omitempty"`
}

// OpenStay returns p's current stay, or nil if p is not admitted.
func (p Patient) OpenStay() *Stay {
	if n := len(p.Stays); n > 0 && p.Stays[n-1].DischargedAt == 0 {
		return &p.Stays[n-1]
	}
	return nil
}

// CurrentLocation returns p's ward and bed, or the zero Location if p is not admitted.
func (p Patient) CurrentLocation() Location {
	if stay := p.OpenStay(); stay != nil {
		return stay.LastMove().Location
	}
	return Location{}
}

// LastWardID returns the id of the ward that p is on or was last discharged from, or "" if p has
// never been admitted. A cancelled admission counts only if p has no other admission.
func (p Patient) LastWardID() (ward string) {
	for _, stay := range slices.Backward(p.Stays) {
		if !stay.IsCancelled {
			return stay.LastMove().WardID
		}
		ward = cmp.Or(ward, stay.LastMove().WardID)
	}
	return ward
}

// A Link attributes a device's readings in a period to one patient.
type Link struct {
	ID        string      `json:"id"`
	PatientID string      `json:"patient"`
	DeviceID  string      `json:"device"`
	StartTime vitals.Time `json:"from"`
	EndTime   vitals.Time `json:"to,omitzero" doc:"Absent while the link is open."`
}

// ManualDevicePrefix is the prefix of the device ids under which manually entered values are
// stored. Such values are ordinary readings of a virtual device that exists only as a link, so
// alerts, charts, exports and reassignment treat them like any other reading.
const ManualDevicePrefix = "by-hand:"

func (l Link) isForManualEntry() bool { return strings.HasPrefix(l.DeviceID, ManualDevicePrefix) }

// Span returns the period in which link l attributes readings. The span of an open link ends at
// vitals.Forever.
func (l Link) Span() vitals.Span { return newSpan(l.StartTime, l.EndTime) }

// A LocationPeriod is a continuous period that a patient spent at one location.
type LocationPeriod struct {
	Location
	vitals.Span
}

// ListLocationPeriods returns p's location history, oldest first, without cancelled admissions.
func (p Patient) ListLocationPeriods() (locationPeriods []LocationPeriod) {
	for _, stay := range p.Stays {
		if stay.IsCancelled {
			continue
		}
		for i, move := range stay.Moves {
			locationPeriods = append(locationPeriods, LocationPeriod{move.Location, stay.getMoveSpan(i)})
		}
	}
	return locationPeriods
}
