package alerts

import (
	"context"

	"github.com/wardwire/wardwire/internal/domain/age"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A WardProposal holds a ward's setting in force, and one that has not been saved.
type WardProposal struct{ current, proposed wardLimitSource }

// LoadWardProposal validates proposed as SetWardSetting would, and returns it with the stored
// setting of the ward proposed.WardID. It saves nothing.
func (s *Service) LoadWardProposal(ctx context.Context, proposed Setting) (WardProposal, error) {
	current, err := s.loadWardLimitSource(ctx, proposed.WardID)
	if err != nil {
		return WardProposal{}, err
	}
	proposal := WardProposal{current: current, proposed: wardLimitSource{adultDefaults: current.adultDefaults, setting: proposed}}
	return proposal, proposal.proposed.validate()
}

// A PolicyTimeline returns a stay's policy at a time, and the time until which that policy holds.
type PolicyTimeline func(at vitals.Time) (policy Policy, validUntil vitals.Time)

// LoadPolicyTimelines returns the policies of p.Stays[stayIndex], which may have ended, under the
// current and the proposed setting of proposal. Both include the stay's own last setting.
func (s *Service) LoadPolicyTimelines(ctx context.Context, proposal WardProposal, p ward.Patient, stayIndex int) (current, proposed PolicyTimeline, err error) {
	p.Stays = p.Stays[:stayIndex+1] // LoadChart reads the last stay
	chart, err := observations.LoadChart(ctx, s.db, p)
	if err != nil {
		return nil, nil, err
	}
	var ids []string
	for _, stayID := range p.Stays[stayIndex].ListOwnAndMergedIDs() {
		ids = append(ids, Setting{StayID: stayID}.formatRecordID())
	}
	settings, err := settingRecords.GetMany(ctx, s.db, ids...)
	if err == nil && len(settings) == 0 {
		settings, err = archivedSettingRecords.GetMany(ctx, s.db, ids...)
	}
	staySetting := Setting{}.mergeSettings(settings)
	newTimeline := func(wardSource wardLimitSource) PolicyTimeline {
		return func(at vitals.Time) (Policy, vitals.Time) {
			source := stayLimitSource{ward: wardSource, patientAge: age.Calculate(p.BirthDate, at, s.TimeZone), isPregnant: chart.IsPregnant}
			if !source.patientAge.IsKnown {
				return source.buildStayPolicy(staySetting), vitals.Forever
			}
			return source.buildStayPolicy(staySetting), source.patientAge.Span.To
		}
	}
	return newTimeline(proposal.current), newTimeline(proposal.proposed), err
}
