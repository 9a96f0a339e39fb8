// Package notifications defines who is told about an alert, and how: the assignment of beds to
// nurses, each ward's escalation policy, the channels, and the record of each delivery.
// docs/notifications.md describes them.
package notifications

import (
	"maps"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

const maxShiftHours = 24

// A Shift says which nurse has each bed of a ward, until the shift ends. Nurses are user ids.
type Shift struct {
	NurseIDsByBed   map[string]string `json:"beds,omitempty" doc:"The user id of each bed's nurse, by bed."`
	BuddyIDsByNurse map[string]string `json:"buddies,omitempty" doc:"The user id of each nurse's buddy, by the nurse's user id. A buddy covers breaks."`
	ChargeNurseID   string            `json:"charge,omitempty" doc:"The user id of the nurse in charge."`
	EndsAt          vitals.Time       `json:"until,omitzero" doc:"When the shift ends, within 24 hours. Absent if the ward has no assignments."`
}

// Assignments is the stored record of a ward's latest Shift.
type Assignments struct {
	WardID string `json:"ward"`
	Shift
	OnBreakNurseIDs []string          `json:"on_break,omitempty" doc:"The nurses whose alerts go to their buddies."`
	NamesByNurseID  map[string]string `json:"names,omitempty" doc:"Each nurse's name, by user id."`
}

// ListNurseIDs returns the sorted ids of everyone who has a part in s.
func (s Shift) ListNurseIDs() []string {
	ids := slices.Concat([]string{s.ChargeNurseID}, slices.Collect(maps.Values(s.NurseIDsByBed)))
	for nurseID, buddyID := range s.BuddyIDsByNurse {
		ids = append(ids, nurseID, buddyID)
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return id == "" })
}

// GetEffective returns a if its shift is in progress at now. Otherwise it returns assignments with
// the same ward and end time, and no nurses.
func (a Assignments) GetEffective(now vitals.Time) Assignments {
	if now < a.EndsAt {
		return a
	}
	return Assignments{WardID: a.WardID, Shift: Shift{EndsAt: a.EndsAt}}
}

// FindResponsibleNurse returns the id of the nurse who answers for nurseID: that nurse or, during
// their break, their buddy. It returns "" if no one does.
func (a Assignments) FindResponsibleNurse(nurseID string) string {
	for _, id := range []string{nurseID, a.BuddyIDsByNurse[nurseID]} {
		if !slices.Contains(a.OnBreakNurseIDs, id) {
			return id
		}
	}
	return ""
}

// validate checks that s ends within maxShiftHours of now, and that it names only beds for which
// hasBed returns true and users who are keys of staffNamesByID.
func (s Shift) validate(hasBed func(string) bool, staffNamesByID map[string]string, now vitals.Time) error {
	if s.EndsAt <= now || s.EndsAt > now.Add(maxShiftHours*time.Hour) {
		return apperr.Invalid.New("invalid_shift_end", "until must be in the next {max_hours} hours", maxShiftHours)
	}
	for bed := range s.NurseIDsByBed {
		if !hasBed(bed) {
			return apperr.Invalid.New("assigned_bed_not_on_ward", "the ward has no bed {bed:.80q}", bed)
		}
	}
	for nurseID, buddyID := range s.BuddyIDsByNurse {
		if nurseID == buddyID {
			return apperr.Invalid.New("buddy_is_same_nurse", "user {user:.80q} cannot be their own buddy", nurseID)
		}
	}
	return checkUsersAreWardStaff(s.ListNurseIDs(), staffNamesByID)
}

func checkUsersAreWardStaff(userIDs []string, staffNamesByID map[string]string) error {
	for _, id := range userIDs {
		if _, isStaff := staffNamesByID[id]; !isStaff {
			return apperr.Invalid.New("user_not_ward_staff", "user {user:.80q} is not a clinician of this ward", id)
		}
	}
	return nil
}
