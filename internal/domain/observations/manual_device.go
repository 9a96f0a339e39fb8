package observations

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/publisher"
	"github.com/wardwire/wardwire/internal/vitals"
)

// IsManualDevice reports whether deviceID is a virtual device id under which manually entered
// values are recorded.
func IsManualDevice(deviceID string) bool {
	return strings.HasPrefix(deviceID, ward.ManualDevicePrefix)
}

// publishManualValues publishes round.ValuesByMeasure as one reading to the store queue and the
// monitor queue.
func (s *Service) publishManualValues(ctx context.Context, round Round) error {
	r := vitals.Reading{Device: round.ManualDeviceID, Time: round.RecordedAt, ReceivedAt: round.RecordedAt}
	for _, measure := range slices.Sorted(maps.Keys(round.ValuesByMeasure)) {
		r.Values = append(r.Values, vitals.Value{Measure: measure, Number: round.ValuesByMeasure[measure]})
	}
	if err := publisher.SendReadings(ctx, s.queues, r); err != nil {
		return fmt.Errorf("queue the values taken by hand: %w", err)
	}
	return nil
}

// GetOrLinkManualDevice returns the id of the virtual device for manually entered values that is
// linked to patientID at observedAt. If there is none, a new virtual device is linked.
func (s *Service) GetOrLinkManualDevice(ctx context.Context, patientID string, observedAt vitals.Time) (string, error) {
	links, err := s.wardService.ListPatientLinks(ctx, patientID, vitals.Span{From: observedAt, To: observedAt + 1})
	if err != nil {
		return "", err
	}
	if i := slices.IndexFunc(links, func(l ward.Link) bool { return IsManualDevice(l.DeviceID) }); i >= 0 {
		return links[i].DeviceID, nil
	}
	l, err := s.wardService.LinkDevice(ctx, patientID, ward.ManualDevicePrefix+strings.ToLower(rand.Text()[:16]), vitals.Span{From: observedAt, To: vitals.Forever})
	return l.DeviceID, err
}
