package api

import (
	"context"
	"time"

	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
)

const (
	// unlinkedReadingLookback is how far before a device's last reading the API looks for readings
	// with no patient, to offer them for linking.
	unlinkedReadingLookback = 24 * time.Hour
	// maxDevicesPerMonitorRequest limits the device ids in one FindUnlinkedDevices request, so that
	// no request blocks the monitor for long.
	maxDevicesPerMonitorRequest = 2000
)

type unclaimedQuery struct {
	WardID string     `query:"ward" doc:"A home ward. By default, every one that you may see."`
	Limit  int        `query:"limit" minimum:"1" maximum:"10000" default:"100"`
	Cursor pageCursor `query:"cursor" doc:"The previous page's next."`
}

type unclaimedDevice struct {
	DeviceID               string       `json:"device"`
	Label                  string       `json:"label,omitempty"`
	WardID                 string       `json:"ward,omitempty"`
	FirstUnlinkedReadingAt vitals.Time  `json:"first" doc:"Its first reading since it last had a patient, up to a day before last. Link it from then to claim them all."`
	LastReadingAt          vitals.Time  `json:"last"`
	LatestReading          *vitals.View `json:"latest,omitempty" doc:"The newest of them that has reached the history."`
}

func (s *Server) listUnclaimedDevices(ctx context.Context, in *unclaimedQuery) (listResponse[unclaimedDevice], error) {
	rc := getRequestContext(ctx)
	if err := rc.checkWardFilterAccess(in.WardID); err != nil {
		return listResponse[unclaimedDevice]{}, err
	}
	found, err := s.findDevicesWithUnlinkedReadings(ctx, in)
	if err != nil {
		return listResponse[unclaimedDevice]{}, err
	}
	page := paginateByKey(found, func(d unclaimedDevice) string { return d.DeviceID }, Paging{Limit: in.Limit, Cursor: in.Cursor})
	byteCount := 0
	for i := range page.Items {
		if err := s.loadFirstAndLatestUnlinkedReading(ctx, &page.Items[i]); err != nil {
			return listResponse[unclaimedDevice]{}, err
		}
		if latest := page.Items[i].LatestReading; latest != nil {
			byteCount += len(latest.ExtraFieldsJSON)
		}
		if i > 0 && byteCount > store.MaxPageBytes {
			page.Items = page.Items[:i]
			page.NextCursor = page.Items[i-1].DeviceID
			break
		}
	}
	return newListResponse(page, returnUnchanged), nil
}

// findDevicesWithUnlinkedReadings scans the devices that the caller can access for those whose
// latest readings have no patient. It stops once it has found more than in.Limit.
func (s *Server) findDevicesWithUnlinkedReadings(ctx context.Context, in *unclaimedQuery) (found []unclaimedDevice, err error) {
	rc := getRequestContext(ctx)
	for after, more := in.Cursor.afterKey, true; more && len(found) <= in.Limit; {
		var devices []fleet.Device
		var ids []string
		for d := range s.DeviceDirectory.ListDevices(in.WardID, after) {
			if rc.CanAccessWard(d.HomeWardID) {
				devices, ids, after = append(devices, d), append(ids, d.ID), d.ID
			}
			if len(ids) == maxDevicesPerMonitorRequest {
				break
			}
		}
		last, err := s.Monitor.FindUnlinkedDevices(ctx, ids)
		if err != nil {
			return nil, err
		}
		for _, d := range devices {
			if at := last[d.ID]; at != 0 && rc.checkWardAccess(d.HomeWardID) == nil {
				found = append(found, unclaimedDevice{DeviceID: d.ID, Label: d.Label, WardID: d.HomeWardID, FirstUnlinkedReadingAt: at, LastReadingAt: at})
			}
		}
		more = len(ids) == maxDevicesPerMonitorRequest
	}
	return found, nil
}

func (s *Server) loadFirstAndLatestUnlinkedReading(ctx context.Context, d *unclaimedDevice) error {
	span := vitals.Span{From: d.LastReadingAt.Add(-unlinkedReadingLookback), To: d.LastReadingAt + 1}
	links, err := s.Wards.ListDeviceLinks(ctx, d.DeviceID, span)
	if err != nil {
		return err
	}
	for _, l := range links {
		span.From = max(span.From, l.Span().To)
	}
	for _, newest := range []bool{false, true} {
		page, err := s.History.WithoutCorruptChunks().ReadPage(ctx, history.Query{
			DeviceSpans: []history.DeviceSpan{{Device: d.DeviceID, Span: span}}, MeasurementSpan: vitals.AllTime, NewestFirst: newest, Limit: 1,
		})
		if err != nil || len(page.Items) == 0 {
			return err
		}
		d.FirstUnlinkedReadingAt = min(d.FirstUnlinkedReadingAt, page.Items[0].AttributionTime())
		d.LatestReading = new(page.Items[0].ToAPIView())
	}
	return nil
}
