package alerts

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/age"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxSiteScoreTableCount is the most score tables that a site can define.
const maxSiteScoreTableCount = 100

var scoreTableRecords = store.Collection[scores.Table]{Name: "score_tables", GetID: func(t scores.Table) string { return t.ID }}

var errScoreTableBuiltIn = apperr.Conflict.New("score_table_built_in", "a built-in score table cannot be changed; save a copy under another id")

func findBuiltInScoreTable(id string) *scores.Table {
	if i := slices.IndexFunc(scores.BuiltInTables, func(t *scores.Table) bool { return t.ID == id }); i >= 0 {
		return scores.BuiltInTables[i]
	}
	return nil
}

// SelectScoreTable returns the table that scores a patient with the stay policy p: the stay's choice,
// the ward's choice or a built-in table, whichever applies first.
func (s SettingsCache) SelectScoreTable(p Policy, patientAge age.Age) scores.Selection {
	findTable := func(id string) *scores.Table {
		if table, ok := s.ScoreTables.Get(id); ok {
			return &table
		}
		return findBuiltInScoreTable(id)
	}
	return scores.SelectTable(patientAge, p.Basis.IsPregnant, findTable(p.ScoreTableID), findTable(p.wardScoreTableID))
}

// ListScoreTables returns the built-in score tables, and then the site's in order of id.
func (s *Service) ListScoreTables(ctx context.Context) (tables []scores.Table, err error) {
	for _, table := range scores.BuiltInTables {
		tables = append(tables, *table)
	}
	page, err := scoreTableRecords.List(ctx, s.db, "", 0)
	return append(tables, page.Items...), err
}

// GetScoreTable returns the built-in or site-defined score table id, or an apperr.NotFound error.
func (s *Service) GetScoreTable(ctx context.Context, id string) (scores.Table, error) {
	if table := findBuiltInScoreTable(id); table != nil {
		return *table, nil
	}
	table, err := scores.Table{}, store.ErrNotFound
	if vitals.IsValidID(id) {
		table, err = scoreTableRecords.Get(ctx, s.db, id)
	}
	if errors.Is(err, store.ErrNotFound) {
		err = apperr.NotFound.New("not_found", "there is no {resource} {id:.80q}", "score table", id)
	}
	return table, err
}

// PutScoreTable validates definition, and creates or replaces the site's score table id.
func (s *Service) PutScoreTable(ctx context.Context, id string, definition scores.Definition) (scores.Table, error) {
	if !vitals.IsValidID(id) {
		return scores.Table{}, apperr.Invalid.New("invalid_score_table_id", "a score table's id is {rule}", vitals.IDRule)
	}
	if findBuiltInScoreTable(id) != nil {
		return scores.Table{}, errScoreTableBuiltIn
	}
	catalog, err := fleet.LoadCatalog(ctx, s.db)
	if err != nil {
		return scores.Table{}, err
	}
	isMeasure := func(name string) bool {
		d := catalog.Find(name)
		return d != nil && d.Channel == 1
	}
	if err := definition.Validate(isMeasure); err != nil {
		return scores.Table{}, err
	}
	if err := s.checkScoreTableFits(ctx, id, definition.Name); err != nil {
		return scores.Table{}, err
	}
	table := scores.Table{ID: id, Definition: definition}
	return table, store.RunTransaction(ctx, s.db, func(tx *store.Tx) error { return scoreTableRecords.Overwrite(ctx, tx, table) })
}

// checkScoreTableFits returns an apperr.Conflict error if a table other than id has name, so that a
// tile could not say which applies, or if the site has too many other tables.
func (s *Service) checkScoreTableFits(ctx context.Context, id, name string) error {
	others, err := s.ListScoreTables(ctx)
	others = slices.DeleteFunc(others, func(t scores.Table) bool { return t.ID == id })
	switch {
	case err != nil:
		return err
	case slices.ContainsFunc(others, func(t scores.Table) bool { return strings.EqualFold(t.Name, name) }):
		return apperr.Conflict.New("score_name_taken", "another score table has the name {name:q}", name)
	case len(others) >= len(scores.BuiltInTables)+maxSiteScoreTableCount:
		return apperr.Conflict.New("too_many_score_tables", "a site can define up to {max} score tables", maxSiteScoreTableCount)
	}
	return nil
}

// DeleteScoreTable deletes the site's score table id, unless a ward or an open stay has chosen it.
func (s *Service) DeleteScoreTable(ctx context.Context, id string) error {
	table, err := s.GetScoreTable(ctx, id)
	if err != nil {
		return err
	}
	if table.IsBuiltIn {
		return errScoreTableBuiltIn
	}
	if err := s.checkScoreTableUnused(ctx, id); err != nil {
		return err
	}
	return store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		_, err := scoreTableRecords.GetMany(ctx, tx, id)
		scoreTableRecords.Delete(tx, id)
		return err
	})
}

func (s *Service) checkScoreTableUnused(ctx context.Context, id string) error {
	settings, err := settingRecords.List(ctx, s.db, "", 0)
	if err != nil {
		return err
	}
	for _, setting := range settings.Items {
		if setting.ScoreTableID != id {
			continue
		}
		if setting.StayID == "" {
			return apperr.Conflict.New("score_table_used_by_ward", "ward {ward:q} uses this score table", setting.WardID)
		}
		p, err := ward.NewService(s.db).GetPatient(ctx, setting.PatientID)
		if err != nil {
			return err
		}
		if stay := p.OpenStay(); stay != nil && slices.Contains(stay.ListOwnAndMergedIDs(), setting.StayID) {
			return apperr.Conflict.New("score_table_used_by_patient", "a patient on ward {ward:q} has this score table", p.CurrentLocation().WardID)
		}
	}
	return nil
}

// loadChosenScoreTable returns the table that a setting chooses by id, or nil if id is empty. An
// unknown id is an apperr.Invalid error.
func (s *Service) loadChosenScoreTable(ctx context.Context, id string) (*scores.Table, error) {
	if id == "" {
		return nil, nil
	}
	table, err := s.GetScoreTable(ctx, id)
	if apperr.NotFound.Is(err) {
		err = apperr.Invalid.New("unknown_score_table", "there is no score table {id:.80q}", id)
	}
	return &table, err
}
