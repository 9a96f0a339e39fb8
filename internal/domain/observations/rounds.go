// Package observations stores what nurses observe for early-warning scores: findings such as
// consciousness and oxygen, and manually measured vital signs.
package observations

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Round is one observation round: the findings that a nurse entered for one patient at one time.
type Round struct {
	ID         string      `json:"id"`
	PatientID  string      `json:"patient"`
	StayID     string      `json:"stay"`
	RecordedAt vitals.Time `json:"time"`
	RecordedBy string      `json:"by"`
	Findings

	ManualDeviceID string `json:"device,omitempty" doc:"The device id under which its values are among the readings. Correcting that link withdraws the entry."`
	IsWithdrawn    bool   `json:"withdrawn,omitempty" doc:"A corrected link has taken the entry from this patient, and its findings are left out."`
}

// formatCursor returns the pagination cursor of round r: the part of r's index key that follows the
// patient id.
func (r Round) formatCursor() string {
	return store.EncodeCursor(store.BuildIndexKey(store.FormatTimeKeyPart(r.RecordedAt)), r.ID)
}

var roundCollection = store.Collection[Round]{
	Name:  "rounds",
	GetID: func(r Round) string { return r.ID },
	GetIndexKeys: func(r Round) []string {
		return []string{store.BuildIndexKey("patient", r.PatientID, store.FormatTimeKeyPart(r.RecordedAt))}
	},
}

// A Service records, lists and corrects observation rounds: the findings that a nurse enters at one
// time.
type Service struct {
	db          store.RecordStore
	wardService *ward.Service
	queues      queue.DurableQueues
}

// NewService returns a Service that stores observation rounds in db, and publishes their vital
// signs to queues.
func NewService(db store.RecordStore, queues queue.DurableQueues) *Service {
	return &Service{db: db, wardService: ward.NewService(db), queues: queues}
}

// RecordRound stores findings as a round of p's open stay, timestamped now and signed nurseName,
// and publishes the measured values as a reading.
func (s *Service) RecordRound(ctx context.Context, p ward.Patient, findings Findings, nurseName string) (Round, error) {
	stay := p.OpenStay()
	if stay == nil {
		return Round{}, apperr.Conflict.New("patient_not_admitted", "the patient is not admitted")
	}
	catalog, err := fleet.LoadCatalog(ctx, s.db)
	if err != nil {
		return Round{}, err
	}
	if err := findings.validate(catalog); err != nil {
		return Round{}, err
	}
	round := Round{ID: rand.Text(), PatientID: p.ID, StayID: stay.ID, RecordedAt: vitals.Now(), RecordedBy: nurseName, Findings: findings}
	// A round is linked to a manual device even if the round has no values, because correcting that
	// link is how a round is withdrawn.
	round.ManualDeviceID, err = s.GetOrLinkManualDevice(ctx, p.ID, round.RecordedAt)
	if err != nil {
		return Round{}, err
	}
	if len(findings.ValuesByMeasure) > 0 {
		// The values are published before the round is stored, so that every stored round has been
		// queued for alert evaluation.
		if err = s.publishManualValues(ctx, round); err != nil {
			return Round{}, err
		}
	}
	err = store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		roundCollection.Put(tx, round)
		return addRoundToChart(ctx, tx, p, round)
	})
	return round, err
}

// ListRounds returns a page of p's rounds within span, newest first, with those of any record that
// was merged into p. cursor is "" or the Next of the previous page.
func (s *Service) ListRounds(ctx context.Context, p ward.Patient, span vitals.Span, cursor string, limit int) (page store.Page[Round], err error) {
	hasMore := false
	for _, id := range p.ListOwnAndMergedIDs() {
		r := store.NewTimeKeyRange(span, "patient", id)
		r.Reverse = true
		r.Limit = limit
		if cursor != "" {
			r.AfterCursor = store.BuildIndexKey("patient", id) + cursor
		}
		scanned, err := roundCollection.Scan(ctx, s.db, r)
		if err != nil {
			return page, err
		}
		page.Items = append(page.Items, scanned.Items...)
		hasMore = hasMore || scanned.NextCursor != ""
	}
	slices.SortFunc(page.Items, func(a, b Round) int { return strings.Compare(b.formatCursor(), a.formatCursor()) })
	if hasMore || limit > 0 && len(page.Items) > limit {
		page.Items, page.NextCursor = page.Items[:limit], page.Items[limit-1].formatCursor()
	}
	links, err := s.wardService.ListPatientLinks(ctx, p.ID, span)
	for i, round := range page.Items {
		page.Items[i].PatientID = p.ID
		if round.isWithdrawnOrUnlinked(links) {
			page.Items[i].Findings = Findings{}
			page.Items[i].IsWithdrawn = true
		}
	}
	return page, err
}

// validate returns an apperr.Invalid error unless f has at least one finding and every finding is
// physiologically possible.
func (f Findings) validate(catalog *vitals.Catalog) error {
	for _, name := range slices.Sorted(maps.Keys(f.ValuesByMeasure)) {
		m, value := catalog.Find(name), f.ValuesByMeasure[name]
		if m == nil {
			return apperr.Invalid.New("measure_not_built_in", "{measure:q} is neither a built-in measure nor one that the site has defined", name)
		}
		if !m.IsInPossibleRange(value) {
			return apperr.Invalid.New("impossible_value", "{value:g} {unit} is not a possible {measure}", value, m.Unit, name)
		}
	}
	systolic, hasSystolic := f.ValuesByMeasure[vitals.Systolic]
	if diastolic, hasDiastolic := f.ValuesByMeasure[vitals.Diastolic]; hasSystolic && hasDiastolic && diastolic >= systolic {
		return apperr.Invalid.New("diastolic_not_under_systolic", "the diastolic pressure must be under the systolic")
	}
	return f.validateChartFindings()
}
