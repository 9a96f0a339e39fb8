package notifications

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

type wardPolicyRecord struct {
	WardID string `json:"ward"`
	Policy
}

var (
	assignmentRecords = store.Collection[Assignments]{Name: "assignments", GetID: func(a Assignments) string { return a.WardID }}
	channelRecords    = store.Collection[Channel]{Name: "channels", GetID: func(c Channel) string { return c.ID }}
	policyRecords     = store.Collection[wardPolicyRecord]{
		Name:  "escalation_policies",
		GetID: func(p wardPolicyRecord) string { return p.WardID },
		GetIndexKeys: func(p wardPolicyRecord) (keys []string) {
			for _, target := range p.ListTargets() {
				if target.GetChannelID() != "" {
					keys = append(keys, store.BuildIndexKey("channel", target.GetChannelID()))
				}
			}
			return keys
		},
	}
)

// Tables holds the cached assignments, policies and channels, which stay readable while the store
// is down.
type Tables struct {
	Assignments *cache.Table[Assignments]
	Channels    *cache.Table[Channel]
	policies    *cache.Table[wardPolicyRecord]
}

// NewTables returns Tables, and registers them with c.
func NewTables(c *cache.Cache) *Tables {
	return &Tables{
		Assignments: cache.NewTable(c, assignmentRecords, cache.TableOptions[Assignments]{}),
		Channels:    cache.NewTable(c, channelRecords, cache.TableOptions[Channel]{}),
		policies:    cache.NewTable(c, policyRecords, cache.TableOptions[wardPolicyRecord]{}),
	}
}

// GetPolicy returns the escalation policy in force on wardID.
func (t *Tables) GetPolicy(wardID string) Policy {
	if record, exists := t.policies.Get(wardID); exists {
		return record.Policy
	}
	return defaultPolicy
}

// GetAssignments returns the assignments in force on wardID at now.
func (t *Tables) GetAssignments(wardID string, now vitals.Time) Assignments {
	a, _ := t.Assignments.Get(wardID)
	return a.GetEffective(now)
}

// ListWardsNamingTarget returns the ids of the wards whose policy names target.
func (t *Tables) ListWardsNamingTarget(target Target) (wardIDs []string) {
	for _, record := range t.policies.All() {
		if slices.Contains(record.ListTargets(), target) {
			wardIDs = append(wardIDs, record.WardID)
		}
	}
	return wardIDs
}

// ListDutyWards returns the sorted ids of the wards whose alerts can be sent to userID at now.
func (t *Tables) ListDutyWards(userID string, now vitals.Time) []string {
	wardIDs := t.ListWardsNamingTarget(NewUserTarget(userID))
	for _, a := range t.Assignments.All() {
		if slices.Contains(a.GetEffective(now).ListNurseIDs(), userID) {
			wardIDs = append(wardIDs, a.WardID)
		}
	}
	slices.Sort(wardIDs)
	return slices.Compact(wardIDs)
}

// A Service reads and writes assignments, policies, channels and deliveries in the store.
type Service struct{ db store.RecordStore }

// NewService returns a Service that uses db.
func NewService(db store.RecordStore) *Service { return &Service{db: db} }

// GetAssignments returns the assignments in force on wardID at now.
func (s *Service) GetAssignments(ctx context.Context, wardID string, now vitals.Time) (Assignments, error) {
	a, err := assignmentRecords.GetOrZero(ctx, s.db, wardID)
	a.WardID = wardID
	return a.GetEffective(now), err
}

// SetAssignments replaces the shift of wardID. hasBed reports whether the ward has a bed, and
// staffNamesByID holds the users who may be assigned. A break in progress continues if its nurse
// is still on the shift.
func (s *Service) SetAssignments(ctx context.Context, wardID string, shift Shift, hasBed func(string) bool, staffNamesByID map[string]string, now vitals.Time) (Assignments, error) {
	isUnassigned := func(_, nurseID string) bool { return nurseID == "" }
	maps.DeleteFunc(shift.NurseIDsByBed, isUnassigned)
	maps.DeleteFunc(shift.BuddyIDsByNurse, isUnassigned)
	if err := shift.validate(hasBed, staffNamesByID, now); err != nil {
		return Assignments{}, err
	}
	return assignmentRecords.Upsert(ctx, s.db, wardID, func(a *Assignments) error {
		previous := a.GetEffective(now)
		*a = Assignments{WardID: wardID, Shift: shift, NamesByNurseID: map[string]string{}}
		for _, id := range shift.ListNurseIDs() {
			a.NamesByNurseID[id] = staffNamesByID[id]
			if slices.Contains(previous.OnBreakNurseIDs, id) {
				a.OnBreakNurseIDs = append(a.OnBreakNurseIDs, id)
			}
		}
		return nil
	})
}

// DeleteAssignments removes the assignments of wardID, so that its board stops warning of
// unassigned beds.
func (s *Service) DeleteAssignments(ctx context.Context, wardID string) error {
	return store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		found, err := assignmentRecords.GetMany(ctx, tx, wardID)
		if len(found) > 0 {
			assignmentRecords.Delete(tx, wardID)
		}
		return err
	})
}

// SetBreak starts or ends the break of nurseID on wardID.
func (s *Service) SetBreak(ctx context.Context, wardID, nurseID string, isOnBreak bool, now vitals.Time) (Assignments, error) {
	return assignmentRecords.Upsert(ctx, s.db, wardID, func(a *Assignments) error {
		if !slices.Contains(a.GetEffective(now).ListNurseIDs(), nurseID) {
			return apperr.Conflict.New("user_not_on_shift", "user {user:.80q} is not on this ward's shift", nurseID)
		}
		a.OnBreakNurseIDs = slices.DeleteFunc(a.OnBreakNurseIDs, func(id string) bool { return id == nurseID })
		if isOnBreak {
			a.OnBreakNurseIDs = append(a.OnBreakNurseIDs, nurseID)
		}
		return nil
	})
}

// GetPolicy returns the escalation policy in force on wardID.
func (s *Service) GetPolicy(ctx context.Context, wardID string) (Policy, error) {
	record, err := policyRecords.GetOrZero(ctx, s.db, wardID)
	return record.normalize(), err
}

// SetPolicy replaces the escalation policy of wardID. staffNamesByID holds the users that it may
// name.
func (s *Service) SetPolicy(ctx context.Context, wardID string, policy Policy, staffNamesByID map[string]string) (Policy, error) {
	policy = policy.normalize()
	if err := policy.validate(staffNamesByID); err != nil {
		return Policy{}, err
	}
	return policy, store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		for _, target := range policy.ListTargets() {
			if target.GetChannelID() == "" {
				continue
			}
			channel, err := channelRecords.Get(ctx, tx, target.GetChannelID())
			if errors.Is(err, store.ErrNotFound) {
				return apperr.Invalid.New("unknown_channel", "there is no channel {channel:.80q}; add it first", target.GetChannelID())
			} else if err != nil {
				return err
			}
			channelRecords.Put(tx, channel) // conflicts with a concurrent DeleteChannel
		}
		return policyRecords.Overwrite(ctx, tx, wardPolicyRecord{WardID: wardID, Policy: policy})
	})
}

// GetChannel returns the channel channelID, or a NotFound error.
func (s *Service) GetChannel(ctx context.Context, channelID string) (Channel, error) {
	return getChannel(ctx, s.db, channelID)
}

func getChannel(ctx context.Context, getter store.RecordGetter, channelID string) (Channel, error) {
	channel, err := channelRecords.Get(ctx, getter, channelID)
	if errors.Is(err, store.ErrNotFound) {
		err = NewChannelNotFoundError(channelID)
	}
	return channel, err
}

// NewChannelNotFoundError returns the error for a channelID that does not exist.
func NewChannelNotFoundError(channelID string) error {
	return apperr.NotFound.New("not_found", "there is no {resource} {id:.80q}", "channel", channelID)
}

// ListChannels returns a page of channels, in order of id.
func (s *Service) ListChannels(ctx context.Context, cursor string, limit int) (store.Page[Channel], error) {
	return channelRecords.List(ctx, s.db, cursor, limit)
}

// SetChannel creates or replaces the channel c.ID. If c has the stored type, URL and user name, an
// empty secret and a redacted query keep their stored values. A stored secret is therefore never
// sent to a new address.
func (s *Service) SetChannel(ctx context.Context, c Channel) (Channel, error) {
	if c.ID == EscalationChannelID {
		return Channel{}, apperr.Invalid.New("channel_id_reserved", "the id {channel:q} is reserved for --escalate-url", c.ID)
	}
	if !vitals.IsValidID(c.ID) {
		return Channel{}, c.Validate()
	}
	return channelRecords.Upsert(ctx, s.db, c.ID, func(stored *Channel) error {
		updated := c
		if c.URL == stored.GetRedactedSettings().URL {
			updated.URL = stored.URL
		} else if strings.HasSuffix(c.URL, "?"+redactedQuery) {
			return apperr.Invalid.New("channel_url_redacted", "url has changed, so give its real query in place of ?redacted")
		}
		if c.Secret == "" && c.Type == stored.Type && updated.URL == stored.URL && c.Username == stored.Username {
			updated.Secret = stored.Secret
		}
		*stored = updated
		return stored.Validate()
	})
}

// DeleteChannel deletes the channel channelID, unless a ward's policy names it.
func (s *Service) DeleteChannel(ctx context.Context, channelID string) error {
	return store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		if _, err := getChannel(ctx, tx, channelID); err != nil {
			return err
		}
		policies, err := store.Scan(ctx, tx, policyRecords, store.NewKeyRange("channel", channelID))
		if len(policies) > 0 {
			return apperr.Conflict.New("channel_in_use", "the escalation chains of ward {ward:q} use this channel; remove it from them first", policies[0].WardID)
		}
		channelRecords.Delete(tx, channelID)
		return err
	})
}
