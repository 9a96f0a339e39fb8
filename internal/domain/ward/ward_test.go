package ward_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// A wardFixture is a ward service with one ward, icu, which has beds A1 to A3.
type wardFixture struct {
	*ward.Service
	observationService *observations.Service
	t                  *testing.T
}

// newICUWard returns the ward icu. Each of fixedBeds has a fixed device whose id is the bed's
// label.
func newICUWard(fixedBeds ...string) ward.Ward {
	w := ward.Ward{ID: "icu", BedLabels: []string{"A1", "A2", "A3"}, FixedDevices: []ward.FixedDevice{}}
	for _, label := range fixedBeds {
		w.FixedDevices = append(w.FixedDevices, ward.FixedDevice{BedLabel: label, DeviceID: label})
	}
	return w
}

func runOnEachStore(t *testing.T, test func(*testing.T, wardFixture)) {
	runOnEachStoreWithWard(t, newICUWard(), test)
}

func runOnEachStoreWithWard(t *testing.T, w ward.Ward, test func(*testing.T, wardFixture)) {
	t.Parallel()
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		h := wardFixture{ward.NewService(db), observations.NewService(db, nil), t}
		_, err := h.AddWard(t.Context(), w)
		must.NoError(h.t, err)
		test(t, h)
	})
}

func (h wardFixture) expectErrorKind(kind apperr.Kind, err error) {
	h.t.Helper()
	if !kind.Is(err) {
		h.t.Errorf("got %v, expected a fault of kind %d", err, kind)
	}
}

func (h wardFixture) admitPatient(mrn, bed string) string {
	h.t.Helper()
	p, err := h.RegisterPatient(h.t.Context(), ward.Demographics{MRN: mrn}, ward.Location{WardID: "icu", Bed: bed}, vitals.Now())
	must.NoError(h.t, err)
	return p.ID
}

func (h wardFixture) mustLinkDevice(patient, device string, from, to vitals.Time) ward.Link {
	h.t.Helper()
	l, err := h.LinkDevice(h.t.Context(), patient, device, vitals.Span{From: from, To: to})
	must.NoError(h.t, err)
	return l
}

func (h wardFixture) expectLinkSpans(patient string, expected ...vitals.Span) {
	h.t.Helper()
	links, err := h.ListPatientLinks(h.t.Context(), patient, vitals.AllTime)
	must.NoError(h.t, err)
	var got []vitals.Span
	for _, l := range links {
		got = append(got, l.Span())
	}
	if !slices.Equal(got, expected) {
		h.t.Errorf("links cover %d, expected %d", got, expected)
	}
}

// countConcurrentSuccesses calls operation callCount times concurrently, and returns how many calls
// succeeded. Every other call must fail with a Conflict error.
func (h wardFixture) countConcurrentSuccesses(callCount int, operation func(i int) error) (successCount int) {
	h.t.Helper()
	errs := make([]error, callCount)
	var callers sync.WaitGroup
	for i := range callCount {
		callers.Go(func() { errs[i] = operation(i) })
	}
	callers.Wait()
	for _, err := range errs {
		if err == nil {
			successCount++
		} else {
			h.expectErrorKind(apperr.Conflict, err)
		}
	}
	return successCount
}

func TestService_OnlyOneConflictingUpdateCommits(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, h wardFixture) {
		var ids []string
		for i := range 6 {
			ids = append(ids, h.admitPatient(fmt.Sprint("waiting", i), ""))
		}
		for name, try := range map[string]func(int) error{
			"a device": func(i int) error {
				_, err := h.LinkDevice(t.Context(), ids[i], "monitor", vitals.Span{From: vitals.Time(i + 1), To: vitals.Forever})
				return err
			},
			"a bed": func(i int) error {
				_, err := h.RegisterPatient(t.Context(), ward.Demographics{MRN: fmt.Sprint(i)}, ward.Location{WardID: "icu", Bed: "A1"}, vitals.Now())
				return err
			},
			"a record number": func(int) error {
				_, err := h.RegisterPatient(t.Context(), ward.Demographics{MRN: "same"}, ward.Location{}, 0)
				return err
			},
		} {
			if successCount := h.countConcurrentSuccesses(len(ids), try); successCount != 1 {
				t.Errorf("%d concurrent calls acquired %s, expected 1", successCount, name)
			}
		}
	})
}

func TestDischarge_EndsConcurrentlyCreatedLink(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, h wardFixture) {
		for round := range 5 {
			id := h.admitPatient(fmt.Sprint(round), "A1")
			at := vitals.Now()
			h.countConcurrentSuccesses(2, func(i int) (err error) {
				if i == 0 {
					_, err = h.Discharge(t.Context(), id, at)
				} else {
					_, err = h.LinkDevice(t.Context(), id, fmt.Sprint("d", round), vitals.Span{From: 1, To: vitals.Forever})
				}
				return err
			})
			left, err := h.ListPatientLinks(t.Context(), id, vitals.Span{From: at, To: vitals.Forever})
			if must.NoError(h.t, err); len(left) > 0 {
				t.Fatalf("a discharged patient still has %v", left)
			}
		}
	})
}

func TestLinkDevice_AllowsAdjacentAndRejectsOverlappingLinks(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, h wardFixture) {
		first, second := h.admitPatient("1", "A1"), h.admitPatient("2", "A2")
		h.mustLinkDevice(first, "d", 100, 200)
		h.mustLinkDevice(second, "d", 200, 300)
		h.mustLinkDevice(second, "d", 50, 100)
		for _, span := range []vitals.Span{{From: 199, To: 200}, {From: 1, To: 101}, {From: 1, To: vitals.Forever}} {
			_, err := h.LinkDevice(t.Context(), second, "d", span)
			h.expectErrorKind(apperr.Conflict, err)
		}
		_, err := h.LinkDevice(t.Context(), first, "d", vitals.Span{From: 500, To: 500})
		h.expectErrorKind(apperr.Invalid, err)
		h.expectLinkSpans(first, vitals.Span{From: 100, To: 200})
	})
}

func TestLinkDevice_MergesOverlappingLinksOfOnePatient(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, h wardFixture) {
		id := h.admitPatient("1", "A1")
		first := h.mustLinkDevice(id, "d", 100, vitals.Forever)
		if again := h.mustLinkDevice(id, "d", 150, vitals.Forever); again != first {
			t.Errorf("got %v, expected %v", again, first)
		}
		h.mustLinkDevice(id, "d", 10, 20)
		h.mustLinkDevice(id, "d", 15, 120)
		h.expectLinkSpans(id, vitals.Span{From: 10, To: vitals.Forever})
	})
}

func TestReassignLink_MovesOnlyGivenSpan(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, h wardFixture) {
		wrong, right := h.admitPatient("1", "A1"), h.admitPatient("2", "A2")
		l := h.mustLinkDevice(wrong, "d", 100, vitals.Forever)

		h.expectErrorKind(apperr.NotFound, h.observationService.CorrectLink(t.Context(), right, l.ID, vitals.AllTime, ""))
		h.expectErrorKind(apperr.NotFound, h.observationService.CorrectLink(t.Context(), wrong, l.ID, vitals.AllTime, "nobody"))
		h.expectLinkSpans(wrong, l.Span())

		must.NoError(h.t, h.observationService.CorrectLink(t.Context(), wrong, l.ID, vitals.Span{From: 200, To: 300}, right))
		h.expectLinkSpans(wrong, vitals.Span{From: 100, To: 200}, vitals.Span{From: 300, To: vitals.Forever})
		h.expectLinkSpans(right, vitals.Span{From: 200, To: 300})

		must.NoError(h.t, h.observationService.CorrectLink(t.Context(), wrong, l.ID, vitals.AllTime, right))
		h.expectLinkSpans(wrong, vitals.Span{From: 300, To: vitals.Forever})
		h.expectLinkSpans(right, vitals.Span{From: 100, To: 200}, vitals.Span{From: 200, To: 300})
	})
}

func TestDischarge_EndsLinksAndFreesBed(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, h wardFixture) {
		id := h.admitPatient("1", "a1")
		at := vitals.Now()
		h.mustLinkDevice(id, "open", 100, vitals.Forever)
		h.mustLinkDevice(id, "planned", at.Add(time.Hour), vitals.Forever)
		_, err := h.Discharge(t.Context(), id, at)
		must.NoError(h.t, err)
		h.expectLinkSpans(id, vitals.Span{From: 100, To: at})

		h.mustLinkDevice(h.admitPatient("2", "A1"), "open", at, vitals.Forever)
		_, err = h.LinkDevice(t.Context(), id, "other", vitals.Span{From: 100, To: vitals.Forever})
		h.expectErrorKind(apperr.Conflict, err)
	})
}

func TestPatient_KeepsEveryStayAndMove(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, h wardFixture) {
		id, ctx := h.admitPatient("1", "a1"), t.Context()
		h.admitPatient("2", "A3")
		_, err := h.Transfer(ctx, id, ward.Location{WardID: "icu", Bed: "A3"}, vitals.Now())
		h.expectErrorKind(apperr.Conflict, err)
		_, err = h.Transfer(ctx, id, ward.Location{WardID: "icu", Bed: "A2"}, 5)
		h.expectErrorKind(apperr.Conflict, err)
		_, err = h.Transfer(ctx, id, ward.Location{WardID: "icu", Bed: "A2"}, vitals.Now())
		must.NoError(h.t, err)
		_, err = h.UpdateWard(ctx, ward.Ward{ID: "icu", BedLabels: []string{"A1", "A3"}})
		h.expectErrorKind(apperr.Conflict, err)
		_, err = h.Discharge(ctx, id, vitals.Now())
		must.NoError(h.t, err)
		p, err := h.Admit(ctx, id, ward.Location{WardID: "icu"}, vitals.Now())
		must.NoError(h.t, err)

		var beds []string
		for _, stay := range p.Stays {
			for _, m := range stay.Moves {
				beds = append(beds, m.Bed)
			}
		}
		if len(p.Stays) != 2 || !slices.Equal(beds, []string{"A1", "A2", ""}) {
			t.Errorf("stays are %+v", p.Stays)
		}
	})
}

func TestRegisterPatient_ErrorNamesInvalidField(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, h wardFixture) {
		for _, c := range []struct {
			details ward.Demographics
			place   ward.Location
			cause   string
		}{
			{details: ward.Demographics{MRN: "  "}, cause: "mrn"},
			{details: ward.Demographics{MRN: "1", BirthDate: "03/04/1950"}, cause: "birth_date"},
			{details: ward.Demographics{MRN: "1", BirthDate: "2999-01-01"}, cause: "future"},
			{details: ward.Demographics{MRN: "1", FamilyName: "a\x00b"}, cause: "family_name"},
			{details: ward.Demographics{MRN: "1", GivenName: strings.Repeat("x", 201)}, cause: "given_name"},
			{details: ward.Demographics{MRN: "1"}, place: ward.Location{WardID: "nowhere"}, cause: "no ward"},
			{details: ward.Demographics{MRN: "1"}, place: ward.Location{WardID: "icu", Bed: "Z9"}, cause: "no bed"},
		} {
			_, err := h.RegisterPatient(t.Context(), c.details, c.place, vitals.Now())
			if !apperr.Invalid.Is(err) || !strings.Contains(err.Error(), c.cause) {
				t.Errorf("got %v, expected an Invalid error about %s", err, c.cause)
			}
		}
	})
}

func changeMRN(ctx context.Context, s *ward.Service, patientID, mrn string) error {
	return s.Update(ctx, func(c *ward.Transaction) error {
		p, err := c.GetPatient(ctx, patientID)
		if err != nil {
			return err
		}
		return c.ChangeMRN(ctx, p, mrn)
	})
}

func TestRegisterPatient_DuplicateMRNErrorOmitsPatientID(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, h wardFixture) {
		holder := h.admitPatient("1", "A1")
		_, err := h.RegisterPatient(t.Context(), ward.Demographics{MRN: "1"}, ward.Location{}, 0)
		if !apperr.Conflict.Is(err) || strings.Contains(err.Error(), holder) {
			t.Errorf("got %v, expected a conflict that names nobody", err)
		}
	})
}

func TestAdmit_RejectsConcurrentlyRemovedBed(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, h wardFixture) {
		ctx := t.Context()
		remove := sync.OnceFunc(func() {
			_, err := h.UpdateWard(ctx, ward.Ward{ID: "icu", BedLabels: []string{"A1"}})
			must.NoError(h.t, err)
		})
		h.expectErrorKind(apperr.Invalid, h.Update(ctx, func(c *ward.Transaction) error {
			_, err := c.GetWard(ctx, "icu")
			must.NoError(h.t, err)
			remove()
			p, err := c.RegisterPatient(ctx, ward.Demographics{MRN: "1"})
			must.NoError(h.t, err)
			return c.Admit(ctx, p, ward.Location{WardID: "icu", Bed: "A2"}, vitals.Now())
		}))
	})
}
