package backup

import (
	"context"
	"errors"
	"fmt"

	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A RestoreSummary reports the device links and wards of a restored site that may be out of date,
// and the revocations that were copied into it.
type RestoreSummary struct {
	OpenDeviceLinkCount   int // patient-device links that were still open at the backup's time
	WardsToReconfirmCount int // wards whose device-to-bed assignments must be confirmed again

	Revocations RevocationCopyResult
}

// endOpenDeviceLinks ends every open patient-device link at endTime, and marks wards' fixed devices
// as unconfirmed, because any device may have moved since the backup. If t.KeepDeviceLinksOpen is
// set, it only counts the links. Links for manual observations are kept, since a manual device id
// always belongs to the same patient.
func (t RestoreTarget) endOpenDeviceLinks(ctx context.Context, endTime vitals.Time) (s RestoreSummary, err error) {
	wards := ward.NewService(t.DB)
	links, err := wards.ListLinks(ctx, vitals.Span{From: endTime, To: vitals.Forever})
	var ids []string
	for _, l := range links {
		if !observations.IsManualDevice(l.DeviceID) {
			ids = append(ids, l.ID)
		}
	}
	s.OpenDeviceLinkCount = len(ids)
	if err == nil && !t.KeepDeviceLinksOpen {
		s.WardsToReconfirmCount, err = wards.MarkFixedDevicesUnconfirmed(ctx)
		err = errors.Join(err, wards.EndLinks(ctx, ids, endTime))
	}
	if err != nil {
		return RestoreSummary{}, fmt.Errorf("end the links that were open at the backup: %w", err)
	}
	return s, nil
}
