package adt

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/internal/platform/store"
)

// getOrCreateWard returns the ward that location names. An unknown ward is created, because a
// patient who has moved there must still leave the old bed.
func (e *movementEvaluation) getOrCreateWard(ctx context.Context, location HospitalLocation) (ward.Ward, error) {
	if labels.HasUndecodedBytes(location.Ward + location.Room + location.Bed) { // different locations could decode alike
		return ward.Ward{}, apperr.Conflict.New("hl7_location_not_utf8", "PV1-3 is not valid UTF-8; "+EncodingErrorAdvice)
	}
	if _, matchCount := e.matchWard(location); matchCount != 1 {
		if err := e.Cache.Sync(ctx); err != nil {
			return ward.Ward{}, err
		}
	}
	id, matchCount := e.matchWard(location)
	switch {
	case matchCount > 1:
		return ward.Ward{}, apperr.Conflict.New("hl7_ward_ambiguous", "{count} wards are called {ward:q}; say which it is with --hl7-ward, then retry", matchCount, location.Ward)
	case matchCount == 0:
		if _, err := e.Wards.AddWard(ctx, ward.Ward{ID: id, Name: location.Ward}); err != nil && !apperr.Conflict.Is(err) {
			return ward.Ward{}, err
		}
		e.AddNote(hl7log.StateDone, "created ward %q", id)
	}
	if err := e.checkWardFacility(ctx, id, location); err != nil {
		return ward.Ward{}, err
	}
	return e.wardTx.GetWard(ctx, id)
}

// matchWard looks up location's ward in the census. It returns the ward's id, or the id that a new
// ward would be given, and the number of wards that match.
func (s Service) matchWard(location HospitalLocation) (id string, matchCount int) {
	id = cmp.Or(s.findMappedWardID(location.formatQualifiedWard()), s.findMappedWardID(location.Ward))
	if id != "" {
		if _, known := s.Census.Wards.Get(id); known {
			matchCount = 1
		}
		return id, matchCount
	}
	id = labels.ConvertToID(location.Ward)
	ids := s.Census.FindWardIDs(id, location.Ward)
	if len(ids) == 1 {
		id = ids[0]
	}
	return id, len(ids)
}

// A wardFacilityMapping records the facility (hospital) that a ward is in.
type wardFacilityMapping struct {
	WardID   string `json:"id"` // the ward's id
	Facility string `json:"facility"`
}

var wardFacilityCollection = store.Collection[wardFacilityMapping]{Name: "hl7_facilities", GetID: func(w wardFacilityMapping) string { return w.WardID }}

// checkWardFacility returns a Conflict error if location's facility differs from the one recorded
// for wardID, unless Service.WardIDsByHospitalName maps that ward and facility explicitly. Many
// hospitals have a ward called ICU.
func (e *movementEvaluation) checkWardFacility(ctx context.Context, wardID string, location HospitalLocation) error {
	if location.Facility == "" {
		return nil
	}
	known, err := wardFacilityCollection.GetMany(ctx, e.wardTx.Tx, wardID)
	switch {
	case err != nil || len(known) > 0 && !labels.AreBothSetAndDifferent(known[0].Facility, location.Facility):
		return err
	case len(known) > 0 && e.findMappedWardID(location.formatQualifiedWard()) == "":
		return apperr.Conflict.New("hl7_ward_in_other_facility", "ward {ward:q} is in facility {facility:q}, not {message_facility:q}; give --hl7-ward a WARD@FACILITY=ID for each, then retry",
			wardID, known[0].Facility, location.Facility)
	}
	wardFacilityCollection.Put(e.wardTx.Tx, wardFacilityMapping{WardID: wardID, Facility: location.Facility})
	return nil
}

// A bedRoomMapping records the room of a bed whose label does not include the room.
type bedRoomMapping struct {
	WardAndBedKey string `json:"id"` // ward/bed
	Room          string `json:"room"`
}

var bedRoomCollection = store.Collection[bedRoomMapping]{Name: "hl7_rooms", GetID: func(b bedRoomMapping) string { return b.WardAndBedKey }}

// checkBedRoom returns bed unchanged unless an earlier message put that bed in a room other than
// room. On such a mismatch it parks the message, and returns the ward with no bed.
func (e *movementEvaluation) checkBedRoom(ctx context.Context, bed ward.Location, room string) (ward.Location, error) {
	id := bed.WardID + "/" + strings.ToUpper(bed.Bed)
	known, err := bedRoomCollection.GetMany(ctx, e.wardTx.Tx, id)
	if len(known) == 0 {
		bedRoomCollection.Put(e.wardTx.Tx, bedRoomMapping{WardAndBedKey: id, Room: room})
	} else if !strings.EqualFold(known[0].Room, room) {
		e.AddNote(hl7log.StateParked, "bed %q on ward %q is in room %q, not %q, so the patient is on the ward without one; %s",
			bed.Bed, bed.WardID, known[0].Room, room, ambiguousBedLabelAdvice)
		bed.Bed = ""
	}
	return bed, err
}

func (e *movementEvaluation) matchesBed(location HospitalLocation, bed ward.Location) bool {
	id, _ := e.matchWard(location)
	w, _ := e.Census.Wards.Get(id)
	label, _ := location.resolveBedLabel(w)
	return label != "" && bed.IsSameLocation(ward.Location{WardID: id, Bed: label})
}

// resolveBedLabel returns the label that ward w uses for l's room and bed. The bool is false if w
// has a list of beds and no spelling of l's bed is in it.
func (l HospitalLocation) resolveBedLabel(w ward.Ward) (string, bool) {
	full := labels.Sanitize(labels.JoinNonEmpty("-", l.Room, l.Bed))
	known := slices.Clone(w.BedLabels)
	for _, f := range w.FixedDevices {
		known = append(known, f.BedLabel)
	}
	for _, spelling := range []string{full, l.Room + " " + l.Bed, l.Room + l.Bed, l.Bed} {
		if i := slices.IndexFunc(known, func(bed string) bool { return strings.EqualFold(bed, spelling) }); i >= 0 {
			return known[i], true
		}
	}
	if l.Bed == "" { // a room may hold several patients
		return "", l.Room == "" || len(w.BedLabels) == 0
	}
	return full, len(w.BedLabels) == 0
}

// findMappedWardID returns the ward id that s.WardIDsByHospitalName gives for wardName, ignoring
// case, or "" if there is none.
func (s Service) findMappedWardID(wardName string) string {
	for hospitalName, id := range s.WardIDsByHospitalName {
		if strings.EqualFold(hospitalName, wardName) {
			return id
		}
	}
	return ""
}

// formatQualifiedWard returns WARD@FACILITY, which distinguishes wards of the same name in
// different facilities.
func (l HospitalLocation) formatQualifiedWard() string {
	return labels.JoinNonEmpty("@", l.Ward, l.Facility)
}
