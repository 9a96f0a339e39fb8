package api

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

// maxPreviewReadings is the maximum number of readings in the preview of one refused message.
const maxPreviewReadings = 20

// ClockCorrection is the request field that shifts replayed readings' times, to correct a device's
// wrong clock.
type ClockCorrection struct {
	ShiftSeconds int64 `json:"shift_seconds,omitempty" minimum:"-4000000000" maximum:"4000000000" doc:"Added to each time that the device gave."`
}

func (c ClockCorrection) toDuration() time.Duration {
	return time.Duration(c.ShiftSeconds) * time.Second
}

// checkTimeShiftAllowed returns a Forbidden error if c shifts times, profile maps a field to the
// time, and the caller lacks PermissionReadPatients. The caller could otherwise map a patient's value to the
// time, and learn the value by finding the shift at which the reading is accepted.
func (c ClockCorrection) checkTimeShiftAllowed(rc *requestContext, profile *profile.Profile) error {
	if c.ShiftSeconds != 0 && !rc.HasPermission(access.PermissionReadPatients) && profile != nil && slices.Contains(slices.Collect(maps.Values(profile.TargetsByFieldName)), "time") {
		return apperr.Forbidden.New("time_shift_needs_admin", "only an admin may shift the time in a field that a profile names, since it could be a patient's value")
	}
	return nil
}

type previewRequest struct {
	DeviceID string `path:"id"`
	RejectID string `path:"reject"`
	Body     struct {
		Profile *profile.Profile `json:"profile,omitempty" doc:"A draft to try. By default, that of the device's model."`
		ClockCorrection
	}
}

type previewResult struct {
	DeviceID         string           `json:"device" doc:"Whose the readings would be."`
	ReadingCount     int              `json:"count" doc:"How many readings it would give."`
	Readings         []previewReading `json:"readings" nullable:"false" doc:"The first 20."`
	SanitizedReasons []string         `json:"causes,omitempty" doc:"Why it would still be refused, in whole or in part."`
	FullReasons      []string         `json:"reasons,omitempty" doc:"The refusal and any doubts in full, for a caller who may see the message."`
}

type previewReading struct {
	Time             vitals.Time         `json:"time" doc:"To the minute, unless values is present."`
	MeasureNames     []string            `json:"measures"`
	DoubtfulMeasures []string            `json:"doubtful"`
	ValuesByMeasure  map[string]*float64 `json:"values,omitempty" doc:"For a caller who may see the message."`
}

func (s *Server) previewReject(ctx context.Context, in *previewRequest) (previewResult, error) {
	if draft := in.Body.Profile; draft != nil {
		if err := draft.Validate(s.DeviceDirectory.GetCatalog()); err != nil {
			return previewResult{}, err
		}
	}
	if err := in.Body.checkTimeShiftAllowed(getRequestContext(ctx), cmp.Or(in.Body.Profile, s.DeviceDirectory.GetPayloadProfile(in.DeviceID))); err != nil {
		return previewResult{}, err
	}
	var found []vitals.Reject
	if vitals.IsValidID(in.RejectID) {
		var err error
		if found, err = s.Rejects.Get(ctx, in.RejectID); err != nil {
			return previewResult{}, err
		}
	}
	if len(found) == 0 || found[0].Device != in.DeviceID {
		return previewResult{}, apperr.NotFound.New("refused_message_not_found", "the device has no such refused message; it may have been replayed or dropped")
	}
	o := s.RejectReplayer.DecodeReject(found[0], in.Body.Profile, in.Body.toDuration())
	includeValues, err := s.canReadReject(ctx, found[0], o)
	return newPreviewResult(o, includeValues), err
}

// canReadReject reports whether the caller may read the content of the refused message r, whose
// decoded form is decoded. If so, it adds the affected patients to the audit event.
func (s *Server) canReadReject(ctx context.Context, r vitals.Reject, decoded rejects.DecodeResult) (bool, error) {
	rc := getRequestContext(ctx)
	if !rc.HasPermission(access.PermissionReadPatients) || !rc.CanAccessAllWards() {
		return false, nil
	}
	periods, err := s.listAccessiblePeriods(ctx, decoded.DeviceID, vitals.AllTime)
	times := []vitals.Time{r.ReceivedAt}
	for _, reading := range decoded.Readings {
		times = append(times, reading.AttributionTime())
	}
	filterByPeriodsAndAuditPatients(rc, periods, times, returnUnchanged)
	return err == nil, err
}

func newPreviewResult(decoded rejects.DecodeResult, includeValues bool) previewResult {
	p := previewResult{DeviceID: decoded.DeviceID, ReadingCount: len(decoded.Readings), Readings: []previewReading{}}
	for _, r := range decoded.Readings[:min(len(decoded.Readings), maxPreviewReadings)] {
		view := r.ToAPIView()
		// The reading's time is truncated to the minute, because a draft profile can map a
		// patient's value to the time and so disclose that value.
		outline := previewReading{Time: vitals.FromTime(r.Time.ToTime().Truncate(time.Minute)), DoubtfulMeasures: view.DoubtfulMeasures}
		for _, v := range r.Values {
			outline.MeasureNames = append(outline.MeasureNames, v.Measure)
		}
		if includeValues {
			outline.Time = r.Time
			outline.ValuesByMeasure = view.ValuesByMeasure
		}
		p.Readings = append(p.Readings, outline)
	}
	if decoded.RefusedRemainder != nil {
		p.SanitizedReasons = rejects.SanitizeReason(decoded.RefusedRemainder.Reason)
		p.FullReasons = []string{decoded.RefusedRemainder.Reason}
	}
	p.FullReasons = append(p.FullReasons, decoded.DoubtReasons...)
	if !includeValues {
		p.FullReasons = nil
	}
	return p
}

type replayRequest struct {
	RejectIDs []string     `json:"ids,omitempty" doc:"Only these messages."`
	From      optionalTime `json:"from,omitzero" doc:"Only those that arrived at or after this."`
	To        optionalTime `json:"to,omitzero" doc:"Only those that arrived before this."`
	ClockCorrection
	DryRun               bool `json:"dry_run,omitempty" doc:"Report what would happen, and change nothing."`
	AllowPatientMismatch bool `json:"across_links,omitempty" doc:"Also store the messages that would be held. It needs the right to link devices to patients."`

	StoreDoubtfulValues bool `json:"store_doubtful,omitempty" doc:"Also store the messages that give a doubtful value. By default they are kept for another replay."`
}

func (s *Server) replayRejects(ctx context.Context, in *idBodyInput[replayRequest]) (rejects.ReplayReport, error) {
	rc, request := getRequestContext(ctx), in.Body
	if request.AllowPatientMismatch && !rc.HasPermission(access.PermissionChangePatients) {
		return rejects.ReplayReport{}, errForbidden
	}
	period := Period{From: request.From, To: request.To}
	if err := period.validate(); err != nil {
		return rejects.ReplayReport{}, err
	}
	if d, err := s.Fleet.GetDevice(ctx, in.ID); err != nil {
		return rejects.ReplayReport{}, err
	} else if d.RevokedAt != 0 {
		return rejects.ReplayReport{}, apperr.Conflict.New("replay_device_revoked", "device {device:q} is revoked, so what it sent is not trusted; reinstate it first", d.ID)
	}
	if err := s.Cache.Sync(ctx); err != nil { // the profile may have been changed through another process
		return rejects.ReplayReport{}, err
	}
	if err := request.checkTimeShiftAllowed(rc, s.DeviceDirectory.GetPayloadProfile(in.ID)); err != nil {
		return rejects.ReplayReport{}, err
	}
	hold := s.newPatientMismatchCheck(ctx)
	if request.AllowPatientMismatch {
		hold = func([]vitals.Reading) (bool, error) { return false, nil }
	}
	report, err := s.Rejects.Replay(ctx, holdExtendingReplayer{s.RejectReplayer, s.ReadingHolds}, rejects.ReplayRequest{
		DeviceID: in.ID, ArrivalSpan: period.toSpan(), RejectIDs: request.RejectIDs,
		DeviceTimeShift: request.toDuration(), DryRun: request.DryRun, AllowsDoubtfulValues: request.StoreDoubtfulValues, ShouldKeepUnreplayed: hold,
	})
	rc.auditEvent.Detail = fmt.Sprintf("%d messages, shifted by %d s, dry run %t, across links %t", report.ReplayedMessageCount, request.ShiftSeconds, request.DryRun, request.AllowPatientMismatch)
	return report, err
}

// newPatientMismatchCheck returns a function that reports whether a message's readings would be
// attributed to a patient other than the one linked when the message arrived. Such a mismatch can
// be correct for a backlog, but a wrong zone or shift also causes one, and storing the readings
// cannot be undone.
func (s *Server) newPatientMismatchCheck(ctx context.Context) func([]vitals.Reading) (bool, error) {
	linksByDevice := map[string][]ward.Link{}
	return func(readings []vitals.Reading) (crosses bool, err error) {
		if len(readings) == 0 {
			return false, nil
		}
		device := readings[0].Device
		links, ok := linksByDevice[device]
		if !ok {
			if links, err = s.Wards.ListDeviceLinks(ctx, device, vitals.AllTime); err != nil {
				return false, err
			}
			linksByDevice[device] = links
		}
		findPatientAt := func(t vitals.Time) string {
			if i := slices.IndexFunc(links, func(l ward.Link) bool { return l.Span().Contains(t) }); i >= 0 {
				return links[i].PatientID
			}
			return ""
		}
		patientAtArrival := findPatientAt(readings[0].ReceivedAt)
		return slices.ContainsFunc(readings, func(r vitals.Reading) bool {
			owner := findPatientAt(r.AttributionTime())
			return owner != "" && owner != patientAtArrival
		}), nil
	}
}
