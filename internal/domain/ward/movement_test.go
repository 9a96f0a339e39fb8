package ward_test

import (
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var hourZeroTime = vitals.Now().Add(-10 * time.Hour)

func getTimeAtHour(hour int) vitals.Time { return hourZeroTime.Add(time.Duration(hour) * time.Hour) }

func newSpanBetweenHours(from, to int) vitals.Span {
	return vitals.Span{From: getTimeAtHour(from), To: getTimeAtHour(to)}
}

func newOpenSpanFromHour(from int) vitals.Span {
	return vitals.Span{From: getTimeAtHour(from), To: vitals.Forever}
}

func newICULocation(bedLabel string) ward.Location {
	return ward.Location{WardID: "icu", Bed: bedLabel}
}

func (h wardFixture) setFixedDevices(beds ...string) error {
	_, err := h.UpdateWard(h.t.Context(), newICUWard(beds...))
	return err
}

func (h wardFixture) admitAtHour(mrn, bedLabel string, hour int) string {
	h.t.Helper()
	p, err := h.RegisterPatient(h.t.Context(), ward.Demographics{MRN: mrn}, newICULocation(bedLabel), getTimeAtHour(hour))
	must.NoError(h.t, err)
	return p.ID
}

func (h wardFixture) updatePatient(id string, update func(*ward.Transaction, *ward.Patient) error) {
	h.t.Helper()
	must.NoError(h.t, h.Update(h.t.Context(), func(c *ward.Transaction) error {
		p, err := c.GetPatient(h.t.Context(), id)
		must.NoError(h.t, err)
		return update(c, p)
	}))
}

func (h wardFixture) expectLocation(id string, expected ward.Location) {
	h.t.Helper()
	if p, err := h.GetPatient(h.t.Context(), id); err != nil || p.CurrentLocation() != expected {
		h.t.Errorf("the patient is at %v (%v), expected %v", p.CurrentLocation(), err, expected)
	}
}

func TestTransfer_FixedDevicesStayWithBed(t *testing.T) {
	runOnEachStoreWithWard(t, newICUWard("A1", "A2"), func(t *testing.T, h wardFixture) {
		ctx := t.Context()
		ann := h.admitAtHour("1", "a1", 0)
		h.mustLinkDevice(ann, "patch", getTimeAtHour(1), vitals.Forever)
		_, err := h.Transfer(ctx, ann, newICULocation("A2"), getTimeAtHour(3))
		must.NoError(h.t, err)
		h.expectLinkSpans(ann, newSpanBetweenHours(0, 3), newOpenSpanFromHour(1), newOpenSpanFromHour(3))

		_, err = h.LinkDevice(ctx, ann, "A1", newOpenSpanFromHour(4))
		h.expectErrorKind(apperr.Conflict, err)

		bob := h.admitAtHour("2", "A1", 2) // dated before Ann left
		h.expectLinkSpans(bob, newOpenSpanFromHour(3))
		h.expectLinkSpans(ann, newSpanBetweenHours(0, 3), newOpenSpanFromHour(1), newOpenSpanFromHour(3))

		_, err = h.AddWard(ctx, ward.Ward{ID: "other", FixedDevices: []ward.FixedDevice{{BedLabel: "1", DeviceID: "A1"}}})
		h.expectErrorKind(apperr.Conflict, err)
		h.expectErrorKind(apperr.Invalid, h.setFixedDevices("A9"))
	})
}

func TestUpdateWard_RelinksOccupiedBedImmediately(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, h wardFixture) {
		ctx := t.Context()
		ann := h.admitAtHour("1", "A1", 0)
		open := func() int {
			links, err := h.ListPatientLinks(ctx, ann, vitals.Span{From: vitals.Now().Add(time.Hour), To: vitals.Forever})
			must.NoError(h.t, err)
			return len(links)
		}
		must.NoError(h.t, h.setFixedDevices("A1"))
		w, err := h.UpdateWard(ctx, ward.Ward{ID: "icu", Name: "Renamed"})
		if must.NoError(h.t, err); open() != 1 || len(w.FixedDevices) != 1 {
			t.Error("the occupant should have the fixed device")
		}
		if must.NoError(h.t, h.setFixedDevices()); open() != 0 {
			t.Error("a freed device should leave the occupant")
		}
		h.mustLinkDevice(ann, "A2", getTimeAtHour(1), vitals.Forever)
		h.expectErrorKind(apperr.Conflict, h.setFixedDevices("A2"))
	})
}

func TestSwapBeds_ExchangesOnlyFixedDevices(t *testing.T) {
	runOnEachStoreWithWard(t, newICUWard("A1", "A2"), func(t *testing.T, h wardFixture) {
		ann, bob := h.admitAtHour("1", "A1", 0), h.admitAtHour("2", "A2", 0)
		h.mustLinkDevice(bob, "patch", getTimeAtHour(1), vitals.Forever)
		h.updatePatient(ann, func(c *ward.Transaction, a *ward.Patient) error {
			b, err := c.GetPatient(t.Context(), bob)
			must.NoError(h.t, err)
			return c.SwapBeds(t.Context(), a, b, b.CurrentLocation(), a.CurrentLocation(), getTimeAtHour(2))
		})
		h.expectLocation(ann, newICULocation("A2"))
		h.expectLocation(bob, newICULocation("A1"))
		h.expectLinkSpans(bob, newSpanBetweenHours(0, 2), newOpenSpanFromHour(1), newOpenSpanFromHour(2))
		links, err := h.ListDeviceLinks(t.Context(), "A2", newOpenSpanFromHour(2))
		if err != nil || len(links) != 1 || links[0].PatientID != ann {
			t.Errorf("A2 has links %v (%v), expected Ann's alone", links, err)
		}
	})
}

func TestDisplacePatient_KeepsOnlyLinksFromEarlierBeds(t *testing.T) {
	runOnEachStoreWithWard(t, newICUWard("A2"), func(t *testing.T, h wardFixture) {
		ann := h.admitAtHour("1", "A1", 0)
		h.mustLinkDevice(ann, "patch", getTimeAtHour(1), vitals.Forever)
		_, err := h.Transfer(t.Context(), ann, newICULocation("A2"), getTimeAtHour(2))
		must.NoError(h.t, err)
		h.mustLinkDevice(ann, "cuff", getTimeAtHour(3), vitals.Forever)
		h.updatePatient(ann, func(c *ward.Transaction, p *ward.Patient) error {
			return c.DisplacePatient(t.Context(), p, getTimeAtHour(4))
		})
		h.expectLocation(ann, newICULocation(""))
		h.expectLinkSpans(ann, newOpenSpanFromHour(1), newSpanBetweenHours(2, 4), newSpanBetweenHours(3, 4))
	})
}

func TestCancellation_DoesNotRestoreEndedLinks(t *testing.T) {
	runOnEachStoreWithWard(t, newICUWard("A1"), func(t *testing.T, h wardFixture) {
		ctx := t.Context()
		ann := h.admitAtHour("1", "A1", 0)
		h.mustLinkDevice(ann, "patch", getTimeAtHour(1), vitals.Forever)
		_, err := h.Discharge(ctx, ann, getTimeAtHour(2))
		must.NoError(h.t, err)
		h.updatePatient(ann, func(c *ward.Transaction, p *ward.Patient) error {
			return c.CancelDischarge(ctx, p, newICULocation("A1"), getTimeAtHour(3))
		})
		h.expectLocation(ann, newICULocation("A1"))
		h.expectLinkSpans(ann, newSpanBetweenHours(0, 2), newSpanBetweenHours(1, 2), newOpenSpanFromHour(3))

		h.updatePatient(ann, func(c *ward.Transaction, p *ward.Patient) error { return c.CancelAdmission(ctx, p, getTimeAtHour(4)) })
		h.expectLocation(ann, ward.Location{})
		h.expectLinkSpans(ann, newSpanBetweenHours(1, 2))
		h.expectLinkSpans(h.admitAtHour("2", "A1", 0), newOpenSpanFromHour(0))
	})
}

func TestMergePatients_EveryMRNAndIDResolvesToSurvivor(t *testing.T) {
	runOnEachStoreWithWard(t, newICUWard("A2"), func(t *testing.T, h wardFixture) {
		ctx := t.Context()
		ann, temp := h.admitAtHour("1", "A1", 0), h.admitAtHour("T9", "A2", 1)
		h.mustLinkDevice(temp, "patch", getTimeAtHour(2), vitals.Forever)
		_, err := h.MergePatients(ctx, ann, temp, getTimeAtHour(3))
		must.NoError(h.t, err)
		err = changeMRN(ctx, h.Service, ann, "001")
		must.NoError(h.t, err)

		for _, number := range []string{"1", "t9", "001"} {
			p, err := h.GetPatientByMRN(ctx, number)
			if err != nil || p.ID != ann || len(p.Stays) != 2 || !slices.Equal(p.ListMRNs(), []string{"001", "T9", "1"}) {
				t.Errorf("number %s finds %+v (%v)", number, p, err)
			}
			_, err = h.RegisterPatient(ctx, ward.Demographics{MRN: number}, ward.Location{}, 0)
			h.expectErrorKind(apperr.Conflict, err)
		}
		for _, id := range []string{ann, temp} {
			h.expectLocation(id, newICULocation("A1"))
			h.expectLinkSpans(id, newSpanBetweenHours(1, 3), newOpenSpanFromHour(2))
		}
		_, err = h.Admit(ctx, temp, newICULocation("A3"), getTimeAtHour(4))
		h.expectErrorKind(apperr.Conflict, err)
		_, err = h.MergePatients(ctx, temp, ann, getTimeAtHour(4))
		h.expectErrorKind(apperr.Conflict, err)
		h.expectLinkSpans(h.admitAtHour("3", "A2", 4), newOpenSpanFromHour(4))
	})
}

func TestManualLink_SurvivesDisplacementAndBackdatedDischarge(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, h wardFixture) {
		ann := h.admitAtHour("1", "A1", 0)
		h.mustLinkDevice(ann, ward.ManualDevicePrefix+"x", getTimeAtHour(1), vitals.Forever)
		h.updatePatient(ann, func(c *ward.Transaction, p *ward.Patient) error {
			return c.DisplacePatient(t.Context(), p, getTimeAtHour(2))
		})
		h.expectLinkSpans(ann, newOpenSpanFromHour(1))

		entered := vitals.Now()
		_, err := h.Discharge(t.Context(), ann, getTimeAtHour(3))
		must.NoError(h.t, err)
		links, err := h.ListPatientLinks(t.Context(), ann, vitals.AllTime)
		if err != nil || len(links) != 1 || links[0].EndTime < entered {
			t.Errorf("got %v (%v), expected a link that ends when the discharge was entered", links, err)
		}
	})
}

func TestLastWard_IgnoresCancelledAdmission(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, h wardFixture) {
		ctx := t.Context()
		_, err := h.AddWard(ctx, ward.Ward{ID: "other"})
		must.NoError(h.t, err)
		ann := h.admitAtHour("1", "A1", 0)
		h.updatePatient(ann, func(c *ward.Transaction, p *ward.Patient) error {
			must.NoError(h.t, c.Discharge(ctx, p, getTimeAtHour(1)))
			must.NoError(h.t, c.Admit(ctx, p, ward.Location{WardID: "other"}, getTimeAtHour(2)))
			return c.CancelAdmission(ctx, p, getTimeAtHour(3))
		})
		if p, err := h.GetPatient(ctx, ann); err != nil || p.LastWardID() != "icu" {
			t.Errorf("the patient belongs to %q (%v), expected icu", p.LastWardID(), err)
		}
	})
}

func TestCancelTransfer_UndoesTransferBeforeCancelledDischarge(t *testing.T) {
	runOnEachStoreWithWard(t, newICUWard("A1", "A2"), func(t *testing.T, h wardFixture) {
		ctx := t.Context()
		ann := h.admitAtHour("1", "A1", 0)
		h.updatePatient(ann, func(c *ward.Transaction, p *ward.Patient) error {
			must.NoError(h.t, c.Transfer(ctx, p, newICULocation("A2"), getTimeAtHour(1)))
			must.NoError(h.t, c.Discharge(ctx, p, getTimeAtHour(2)))
			must.NoError(h.t, c.CancelDischarge(ctx, p, newICULocation("A2"), getTimeAtHour(3)))
			_, err := c.CancelTransfer(ctx, p, newICULocation("A1"))
			return err
		})
		if links, err := h.ListDeviceLinks(ctx, "A2", vitals.AllTime); err != nil || len(links) > 0 {
			t.Errorf("the bed that she was never in has links %v (%v)", links, err)
		}
	})
}

func TestUnconfirmedFixedDevice_LinksFromConfirmationTime(t *testing.T) {
	runOnEachStoreWithWard(t, newICUWard("A1", "A2"), func(t *testing.T, h wardFixture) {
		ctx := t.Context()
		if n, err := h.MarkFixedDevicesUnconfirmed(ctx); n != 1 || err != nil {
			t.Fatalf("%d wards are unconfirmed: %v", n, err)
		}
		p := h.admitAtHour("1", "A1", 0)
		h.expectLinkSpans(p)
		h.mustLinkDevice(p, "A1", getTimeAtHour(1), vitals.Forever)

		before := vitals.Now()
		must.NoError(t, h.setFixedDevices("A1", "A2"))
		h.expectLinkSpans(p, newOpenSpanFromHour(1))
		must.Get(h.Transfer(ctx, p, newICULocation("A2"), getTimeAtHour(2)))
		links := must.Get(h.ListPatientLinks(ctx, p, vitals.AllTime))
		if len(links) != 2 || links[0].Span() != newSpanBetweenHours(1, 2) || links[1].DeviceID != "A2" || links[1].StartTime < before {
			t.Errorf("a transfer dated before the confirmation left %v", links)
		}
	})
}
