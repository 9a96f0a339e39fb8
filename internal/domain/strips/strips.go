// Package strips defines the short periods of waveforms that outlive waveform retention: those that
// users save, and those around physiological alerts.
//
// A strip holds no samples and names no patient. It has a device and a time, and belongs to whoever
// is linked to that device at that time, so it follows a link correction. It shows the waveforms of
// all that patient's devices.
package strips

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// MaxDuration is the length of the longest strip.
const MaxDuration = 2 * time.Minute

// A Strip is a period of waveforms that a user saved.
type Strip struct {
	ID         string      `json:"id"`
	From       vitals.Time `json:"from"`
	To         vitals.Time `json:"to"`
	DeviceID   string      `json:"device" doc:"The strip belongs to the patient who is linked to this device at time."`
	AnchorTime vitals.Time `json:"time"`
	Note       string      `json:"note"`
	SavedBy    string      `json:"saved_by"`
	SavedAt    vitals.Time `json:"saved"`
}

// GetSpan returns the period of s.
func (s Strip) GetSpan() vitals.Span { return vitals.Span{From: s.From, To: s.To} }

// NewestFirstSortKey returns a string that sorts strips by their start, newest first.
func (s Strip) NewestFirstSortKey() string {
	return store.FormatTimeKeyPart(vitals.Forever-s.From) + s.ID
}

var stripRecords = store.Collection[Strip]{
	Name:  "strips",
	GetID: func(s Strip) string { return s.ID },
	GetIndexKeys: func(s Strip) []string {
		return []string{store.BuildIndexKey("device", s.DeviceID, store.FormatTimeKeyPart(s.AnchorTime))}
	},
}

// A Service reads and writes strips in the store.
type Service struct {
	db     store.RecordStore
	wards  *ward.Service
	alerts *alerts.Service
}

// NewService returns a Service that keeps strips in db.
func NewService(db store.RecordStore) *Service {
	return &Service{db: db, wards: ward.NewService(db), alerts: alerts.NewService(db)}
}

// ValidateSpan returns an error unless span can be saved as a strip.
func ValidateSpan(span vitals.Span) error {
	if span.IsEmpty() || span.To.Sub(span.From) > MaxDuration {
		return apperr.Invalid.New("strip_period_invalid", "a strip must end after it begins, and last at most {max_seconds} seconds", int(MaxDuration.Seconds()))
	}
	return nil
}

// SaveStrip stores strip, whose span has passed ValidateSpan, and returns it with its new ID and
// SavedAt.
func (s *Service) SaveStrip(ctx context.Context, strip Strip) (Strip, error) {
	strip.ID = rand.Text()
	strip.SavedAt = vitals.Now()
	return strip, store.RunTransaction(ctx, s.db, func(tx *store.Tx) error { return stripRecords.Overwrite(ctx, tx, strip) })
}

// DeleteStrip deletes the strip stripID, if it belongs to patientID.
func (s *Service) DeleteStrip(ctx context.Context, patientID, stripID string) error {
	owned, err := s.ListPatientStrips(ctx, patientID, vitals.AllTime)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(owned, func(strip Strip) bool { return strip.ID == stripID }) {
		return apperr.NotFound.New("not_found", "there is no {resource} {id:.80q}", "strip", stripID)
	}
	return store.RunTransaction(ctx, s.db, func(tx *store.Tx) error {
		_, err := stripRecords.GetMany(ctx, tx, stripID)
		stripRecords.Delete(tx, stripID)
		return err
	})
}

// ListPatientStrips returns the saved strips whose AnchorTime is within span, and within a link of
// their device to patientID.
func (s *Service) ListPatientStrips(ctx context.Context, patientID string, span vitals.Span) ([]Strip, error) {
	links, err := s.wards.ListPatientLinks(ctx, patientID, span)
	if err != nil {
		return nil, err
	}
	var all []Strip
	for _, link := range links {
		found, err := s.listDeviceStrips(ctx, link.DeviceID, link.Span().Intersect(span))
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	slices.SortFunc(all, func(a, b Strip) int { return cmp.Compare(a.NewestFirstSortKey(), b.NewestFirstSortKey()) })
	return all, nil
}

func (s *Service) listDeviceStrips(ctx context.Context, deviceID string, span vitals.Span) ([]Strip, error) {
	page, err := stripRecords.Scan(ctx, s.db, store.NewTimeKeyRange(span, "device", deviceID))
	return page.Items, err
}
