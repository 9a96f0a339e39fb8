package ward

import (
	"cmp"
	"context"
	"slices"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

// LinkDevice attributes the readings of deviceID within span to patientID. An open span ends at
// vitals.Forever. A device is never linked to two patients at once, and overlapping links of the
// same patient and device are merged.
func (s *Service) LinkDevice(ctx context.Context, patientID, deviceID string, span vitals.Span) (Link, error) {
	var l Link
	_, err := s.updatePatient(ctx, patientID, func(c *Transaction, p *Patient) (err error) {
		l, err = c.linkDevice(ctx, p, deviceID, span)
		return err
	})
	return l, err
}

// ReassignLink moves the part of link linkID within span from patientID to newPatientID, or to no
// one if newPatientID is "". The result is the link as it was before the change.
func (c *Transaction) ReassignLink(ctx context.Context, patientID, linkID string, span vitals.Span, newPatientID string) (Link, error) {
	if _, err := c.GetPatient(ctx, patientID); err != nil {
		return Link{}, err
	}
	l, err := getRecordOrNotFound(ctx, c.Tx, linkCollection, "link", linkID)
	switch {
	case err != nil:
		return l, err
	case l.PatientID != patientID:
		return l, apperr.NotFound.New("link_not_found", "the patient has no link {link:q}", linkID)
	case !l.Span().Overlaps(span):
		return l, apperr.Conflict.New("time_outside_link", "the link does not cover that time")
	case newPatientID == patientID:
		return l, apperr.Invalid.New("link_patient_unchanged", "the link is already that patient's")
	}
	if err := acquireOptimisticLock(ctx, c.Tx, formatDeviceKey(l.DeviceID)); err != nil {
		return l, err
	}
	c.removeLinkSpan(l, span)
	if newPatientID == "" {
		return l, nil
	}
	p, err := c.GetPatient(ctx, newPatientID)
	if err != nil {
		return l, err
	}
	_, err = c.linkDevice(ctx, p, l.DeviceID, l.Span().Intersect(span))
	return l, err
}

// ListPatientLinks returns the links of patientID that overlap span, oldest first. If patientID was
// merged into another record, the surviving record's links are returned.
func (s *Service) ListPatientLinks(ctx context.Context, patientID string, span vitals.Span) ([]Link, error) {
	found, err := s.scanOverlappingLinks(ctx, span, "patient", patientID)
	if err != nil || len(found) > 0 {
		return found, err
	}
	p, err := patientCollection.GetOrZero(ctx, s.db, patientID)
	if p.MergedIntoPatientID == "" {
		return found, err
	}
	return s.ListPatientLinks(ctx, p.MergedIntoPatientID, span)
}

// ListDeviceLinks returns the links of deviceID that overlap span, oldest first.
func (s *Service) ListDeviceLinks(ctx context.Context, deviceID string, span vitals.Span) ([]Link, error) {
	return s.scanOverlappingLinks(ctx, span, "device", deviceID)
}

// ListLinks returns every link that overlaps span, oldest first.
func (s *Service) ListLinks(ctx context.Context, span vitals.Span) ([]Link, error) {
	return s.scanOverlappingLinks(ctx, span, "end")
}

func (s *Service) scanOverlappingLinks(ctx context.Context, span vitals.Span, keyPrefix ...string) ([]Link, error) {
	page, err := linkCollection.Scan(ctx, s.db, buildEndTimeIndexRange(span.From, keyPrefix...))
	found := slices.DeleteFunc(page.Items, func(l Link) bool { return !l.Span().Overlaps(span) })
	slices.SortFunc(found, func(a, b Link) int { return cmp.Or(cmp.Compare(a.StartTime, b.StartTime), cmp.Compare(a.ID, b.ID)) })
	return found, err
}

func (c *Transaction) linkDevice(ctx context.Context, p *Patient, deviceID string, span vitals.Span) (Link, error) {
	span = span.Intersect(vitals.AllTime)
	if span.IsEmpty() {
		return Link{}, apperr.Invalid.New("link_period_reversed", "a link must end after it begins")
	}
	if n := len(p.Stays); n > 0 && p.OpenStay() == nil && span.To > p.Stays[n-1].DischargedAt {
		return Link{}, apperr.Conflict.New("link_after_discharge",
			"the patient was discharged at {discharged}; admit them again, or end the link by then", p.Stays[n-1].DischargedAt)
	}
	others, err := c.listDeviceLinks(ctx, deviceID, span.From)
	if err != nil {
		return Link{}, err
	}
	if err := c.checkBedAssignment(ctx, p, deviceID, span); err != nil {
		return Link{}, err
	}
	l, merged := Link{ID: generateID(), PatientID: p.ID, DeviceID: deviceID}, span
	for _, other := range others {
		if !other.Span().Overlaps(span) {
			continue
		}
		if other.PatientID != p.ID {
			return Link{}, apperr.Conflict.New("device_already_linked",
				"device {device:q} is linked to another patient from {from}; end that link first", deviceID, other.StartTime)
		}
		linkCollection.Delete(c.Tx, other.ID)
		l.ID = other.ID
		merged = vitals.Span{From: min(merged.From, other.StartTime), To: max(merged.To, other.Span().To)}
	}
	l = l.withSpan(merged)
	c.putLink(l)
	c.reattributedPeriods = append(c.reattributedPeriods, vitals.NewDevicePeriod(deviceID, span))
	return l, c.clearMonitoringInterruption(ctx, p, l)
}

// unlinkDevices removes span from each link of p that satisfies match, and returns the device ids
// of those links.
func (c *Transaction) unlinkDevices(ctx context.Context, p *Patient, span vitals.Span, match func(Link) bool) (devices []string, err error) {
	found, err := c.listPatientLinks(ctx, p, span.From)
	for _, l := range found {
		if l.Span().Overlaps(span) && match(l) {
			c.removeLinkSpan(l, span)
			devices = append(devices, l.DeviceID)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(devices))), err
}

func newOpenEndedSpan(startTime vitals.Time) vitals.Span {
	return vitals.Span{From: startTime, To: vitals.Forever}
}

// newSpan returns the span from startTime to endTime. An endTime of 0, as stored for an open
// period, becomes vitals.Forever.
func newSpan(startTime, endTime vitals.Time) vitals.Span {
	return vitals.Span{From: startTime, To: cmp.Or(endTime, vitals.Forever)}
}

// removeLinkSpan replaces link with the parts of it that lie outside span: zero, one or two links.
func (c *Transaction) removeLinkSpan(link Link, span vitals.Span) {
	linkCollection.Delete(c.Tx, link.ID)
	c.reattributedPeriods = append(c.reattributedPeriods, vitals.NewDevicePeriod(link.DeviceID, link.Span().Intersect(span)))
	for _, rest := range link.Span().Subtract(span) {
		c.putLink(link.withSpan(rest))
		link.ID = generateID()
	}
}

func (l Link) withSpan(span vitals.Span) Link {
	l.StartTime = span.From
	l.EndTime = span.To
	if l.EndTime == vitals.Forever {
		l.EndTime = 0
	}
	return l
}
