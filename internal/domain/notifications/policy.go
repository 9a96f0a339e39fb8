package notifications

import (
	"cmp"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/platform/apperr"
)

// A Target names whom a Step notifies: one of the constants below, "user:ID" or "channel:ID".
type Target string

// The targets that depend on a ward's Assignments.
const (
	TargetAssignedNurse Target = "assigned"
	TargetBuddy         Target = "buddy"
	TargetChargeNurse   Target = "charge"
	TargetAllNurses     Target = "everyone"
)

const (
	userTargetPrefix    = "user:"
	channelTargetPrefix = "channel:"
)

// NewUserTarget returns the Target for the phone of userID.
func NewUserTarget(userID string) Target { return Target(userTargetPrefix + userID) }

// NewChannelTarget returns the Target for channelID.
func NewChannelTarget(channelID string) Target { return Target(channelTargetPrefix + channelID) }

// GetUserID returns the user that t names, or "".
func (t Target) GetUserID() string { return t.getIDAfterPrefix(userTargetPrefix) }

// GetChannelID returns the channel that t names, or "".
func (t Target) GetChannelID() string { return t.getIDAfterPrefix(channelTargetPrefix) }

func (t Target) getIDAfterPrefix(prefix string) string {
	if id, hasPrefix := strings.CutPrefix(string(t), prefix); hasPrefix {
		return id
	}
	return ""
}

// A Step is one element of an escalation chain.
type Step struct {
	DelaySeconds int      `json:"after_seconds" required:"false" minimum:"0" maximum:"86400" doc:"Counted from when the alert was raised."`
	Targets      []Target `json:"notify" minItems:"1" maxItems:"20" doc:"Each is assigned, buddy, charge, everyone, user:ID or channel:ID."`
}

// A Policy holds a ward's escalation chain for each priority. A nil chain stands for the default,
// and an empty one notifies no one.
type Policy struct {
	High   []Step `json:"high" required:"false" maxItems:"20" doc:"Left out, the default chain applies. An empty list notifies no one."`
	Medium []Step `json:"medium" required:"false" maxItems:"20"`
	Low    []Step `json:"low" required:"false" maxItems:"20"`
}

var defaultPolicy = Policy{
	High:   []Step{{0, []Target{TargetAssignedNurse}}, {30, []Target{TargetBuddy}}, {60, []Target{TargetChargeNurse}}, {120, []Target{TargetAllNurses}}},
	Medium: []Step{{0, []Target{TargetAssignedNurse}}, {120, []Target{TargetBuddy}}, {300, []Target{TargetChargeNurse}}},
	Low:    []Step{{0, []Target{TargetAssignedNurse}}},
}

// GetSteps returns the chain for priority, in order of delay.
func (p Policy) GetSteps(priority alerts.Priority) []Step {
	switch priority {
	case alerts.PriorityHigh:
		return p.High
	case alerts.PriorityMedium:
		return p.Medium
	default:
		return p.Low
	}
}

// ListTargets returns the distinct targets of all of p's steps, sorted.
func (p Policy) ListTargets() (targets []Target) {
	for _, step := range slices.Concat(p.High, p.Medium, p.Low) {
		targets = append(targets, step.Targets...)
	}
	slices.Sort(targets)
	return slices.Compact(targets)
}

// normalize returns p with the default in place of each nil chain, and each chain sorted by delay.
func (p Policy) normalize() Policy {
	normalizeChain := func(steps, defaultSteps []Step) []Step {
		if steps == nil {
			return defaultSteps
		}
		sorted := slices.Clone(steps)
		slices.SortStableFunc(sorted, func(a, b Step) int { return cmp.Compare(a.DelaySeconds, b.DelaySeconds) })
		return sorted
	}
	return Policy{High: normalizeChain(p.High, defaultPolicy.High), Medium: normalizeChain(p.Medium, defaultPolicy.Medium), Low: normalizeChain(p.Low, defaultPolicy.Low)}
}

// validate checks that each target of p is well formed, and that each user is a key of
// staffNamesByID.
func (p Policy) validate(staffNamesByID map[string]string) error {
	var userIDs []string
	for _, target := range p.ListTargets() {
		switch {
		case target.GetUserID() != "":
			userIDs = append(userIDs, target.GetUserID())
		case target.GetChannelID() != "":
		case !slices.Contains([]Target{TargetAssignedNurse, TargetBuddy, TargetChargeNurse, TargetAllNurses}, target):
			return apperr.Invalid.New("unknown_notification_target", "{target:.80q} is not assigned, buddy, charge, everyone, user:ID or channel:ID", string(target))
		}
	}
	return checkUsersAreWardStaff(userIDs, staffNamesByID)
}

// ResolveTargets returns the distinct users and channels that step notifies for an alert at bed.
// The buddy of a nurse who is on a break takes that nurse's place.
func (a Assignments) ResolveTargets(step Step, bed string) (recipients []Target) {
	addNurses := func(nurseIDs ...string) {
		for _, nurseID := range nurseIDs {
			if id := a.FindResponsibleNurse(nurseID); id != "" {
				recipients = append(recipients, NewUserTarget(id))
			}
		}
	}
	for _, target := range step.Targets {
		switch target {
		case TargetAssignedNurse:
			addNurses(a.NurseIDsByBed[bed])
		case TargetBuddy:
			addNurses(a.BuddyIDsByNurse[a.NurseIDsByBed[bed]])
		case TargetChargeNurse:
			addNurses(a.ChargeNurseID)
		case TargetAllNurses:
			addNurses(a.ListNurseIDs()...)
		default:
			recipients = append(recipients, target)
		}
	}
	slices.Sort(recipients)
	return slices.Compact(recipients)
}
