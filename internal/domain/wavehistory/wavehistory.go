// Package wavehistory stores, merges, expires and reads waveforms.
//
// Like readings, samples name no patient. They are read through the links and holds as those are
// now, so a run is split at the sample where the device changed patients.
package wavehistory

import (
	"context"
	"errors"

	"github.com/wardwire/wardwire/internal/domain/hold"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/waveblock"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A Service reads stored waveforms.
type Service struct {
	db    store.WaveformStore
	wards *ward.Service
	holds *hold.Service
}

// New returns a Service that reads the blocks in db, and attributes them through wards and holds.
func New(db store.WaveformStore, wards *ward.Service, holds *hold.Service) *Service {
	return &Service{db: db, wards: wards, holds: holds}
}

// A Source selects the samples of Device whose attribution time is in Span.
type Source struct {
	Device    string
	PatientID string // the linked patient, or "" for none; no hold applies without a patient
	Span      vitals.Span
}

// A Query selects samples by their own time and by signal.
type Query struct {
	Span        vitals.Span
	SignalNames []string // empty for all signals
}

// ListPatientSources returns the sources of the samples of patientID that are timed in span.
func (s *Service) ListPatientSources(ctx context.Context, patientID string, span vitals.Span) ([]Source, error) {
	links, err := s.wards.ListPatientLinks(ctx, patientID, vitals.Span{From: span.From.Add(-vitals.MaxDeviceClockLead), To: span.To})
	sources := make([]Source, len(links))
	for i, link := range links {
		sources[i] = Source{Device: link.DeviceID, PatientID: patientID, Span: link.Span()}
	}
	return sources, err
}

// convertDecodeError returns the user's error for err, which decoding a block of window returned.
func convertDecodeError(window store.WaveformWindow, err error) error {
	switch {
	case errors.Is(err, waveblock.ErrDamaged), errors.Is(err, store.ErrDamaged):
		return apperr.DataCorrupt.New("waveforms_damaged", "the stored waveforms of device {device:q} are damaged at or after {time}; ask for another period, and restore a backup to read them",
			window.Device, window.WindowStart)
	case errors.Is(err, waveblock.ErrTooManySamples):
		return errTooManySamples
	}
	return err
}

var errTooManySamples = apperr.Invalid.New("waveforms_too_many_samples", "that period has too many samples to read at once; ask for a shorter period, or for fewer signals")
