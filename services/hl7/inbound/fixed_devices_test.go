package inbound

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// setFixedDevices assigns devices, in order, as the fixed devices of beds 1, 2 and 3, from the
// current time. An empty id leaves that bed without a device.
func (u *adtFixture) setFixedDevices(devices ...string) {
	w := must.Get(u.wards.GetWard(u.t.Context(), "w"))
	w.FixedDevices = []ward.FixedDevice{}
	for i, device := range devices {
		if device != "" {
			w.FixedDevices = append(w.FixedDevices, ward.FixedDevice{BedLabel: w.BedLabels[i], DeviceID: device})
		}
	}
	must.Get(u.wards.UpdateWard(u.t.Context(), w))
}

// newMinuteSpan returns the span from fromMinute to toMinute, both counted in minutes from
// u.startTime. The span has no end if toMinute is 0.
func (u *adtFixture) newMinuteSpan(fromMinute, toMinute time.Duration) vitals.Span {
	span := vitals.Span{From: vitals.FromTime(u.startTime.Add(fromMinute * time.Minute)), To: vitals.Forever}
	if toMinute != 0 {
		span.To = vitals.FromTime(u.startTime.Add(toMinute * time.Minute))
	}
	return span
}

func (u *adtFixture) linkDeviceToPatientP(device string, fromMinute, toMinute time.Duration) {
	must.Get(u.wards.LinkDevice(u.t.Context(), u.getPatient("P").ID, device, u.newMinuteSpan(fromMinute, toMinute)))
}

func (u *adtFixture) transferManually(mrn, bed string, minute time.Duration) {
	must.Get(u.wards.Transfer(u.t.Context(), u.getPatient(mrn).ID, ward.Location{WardID: "w", Bed: bed}, u.newMinuteSpan(minute, 0).From))
}

func (u *adtFixture) expectLastReasonContains(substring string) {
	if !strings.Contains(u.lastMessage.StateReason, substring) {
		u.t.Errorf("the reason is %q, and lacks %q", u.lastMessage.StateReason, substring)
	}
}

// A deviceLoadHookStore calls afterDeviceLoad after each load of a fixed device, to simulate a
// concurrent commit.
type deviceLoadHookStore struct {
	store.RecordStore
	afterDeviceLoad func()
}

func (r deviceLoadHookStore) Load(ctx context.Context, refs ...store.RecordRef) ([]store.Record, error) {
	if slices.ContainsFunc(refs, func(ref store.RecordRef) bool { return ref.Collection == "fixed_devices" }) {
		defer r.afterDeviceLoad()
	}
	return r.RecordStore.Load(ctx, refs...)
}

func TestLateTransfer_RespectsConcurrentDeviceReassignment(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^2 V1 10 10 done")
	u.setFixedDevices()
	wards := ward.NewService(deviceLoadHookStore{u.DB, sync.OnceFunc(func() { u.setFixedDevices("", "", "m2") })})
	must.Get(wards.Transfer(t.Context(), u.getPatient("P").ID, ward.Location{WardID: "w", Bed: "3"}, u.newMinuteSpan(30, 0).From))
	u.runADTSteps("P: w/3 m2@10-30 m2@now")
}

func TestAdmission_UnconfirmedWardParksWithoutLinking(t *testing.T) {
	u := newADTFixture(t)
	must.Get(u.wards.MarkFixedDevicesUnconfirmed(t.Context()))
	u.runADTSteps("A01 P w^^1 - 0 0 parked", "P: w/1")
	u.expectLastReasonContains("unconfirmed")
	u.setFixedDevices("m3", "m2", "m1")
	u.runADTSteps("retry parked", "P: w/1", "A02 P w^^3 - 10 10 done", "P: w/3 m1@now")
}

func TestLateMove_UsesHistoricalBedAssignments(t *testing.T) {
	for name, script := range map[string]func(*adtFixture){
		"an arrival gets nothing measured elsewhere": func(u *adtFixture) {
			u.setFixedDevices("m1", "", "spare")
			u.runADTSteps("A02 P w^^3 V1 40 30 done", "P: w/3 m1@0-10 m2@10-30 spare@now")
		},
		"an arrival on a new ward gets nothing measured elsewhere": func(u *adtFixture) {
			u.setFixedDevices("m1")
			must.Get(u.wards.AddWard(u.t.Context(), ward.Ward{ID: "x", FixedDevices: []ward.FixedDevice{{BedLabel: "1", DeviceID: "m2"}}}))
			must.NoError(u.t, u.Cache.Sync(u.t.Context()))
			u.runADTSteps("A02 P x^^1 V1 40 30 done", "P: x/1 m1@0-10 m2@10-30 m2@now")
		},
		"a cancelled transfer keeps nothing from a freed device": func(u *adtFixture) {
			u.setFixedDevices("m1")
			u.runADTSteps("A12 P w^^1 V1 40 - done", "P: w/1 m1@0-10 m1@10")
		},
		"a cancelled admission keeps nothing from a freed device": func(u *adtFixture) {
			u.setFixedDevices("", "m1")
			u.linkDeviceToPatientP("m1", 5, 0)
			u.setFixedDevices()
			u.runADTSteps("A11 P - V1 40 - done", "P: /")
		},
		"a link that was lengthened stays behind": func(u *adtFixture) {
			u.linkDeviceToPatientP("m1", 5, 15)
			u.runADTSteps("A11 P - V1 40 - done", "P: /")
		},
		"a reassigned period ends at the transfer": func(u *adtFixture) {
			u.runADTSteps("A01 Q w^^3 V2 0 0 done", "A03 Q - V2 60 60 done")
			q := u.getPatient("Q").ID
			l := must.Get(u.wards.ListPatientLinks(u.t.Context(), q, vitals.AllTime))[0]
			u.transferManually("P", "3", 30)
			must.NoError(u.t, observations.NewService(u.DB, nil).CorrectLink(u.t.Context(), q, l.ID, u.newMinuteSpan(30, 60), u.getPatient("P").ID))
			u.runADTSteps("A02 P w^^1 V1 70 45 done", "P: w/1 m1@0-10 m2@10-30 m3@30-45 m1@45")
		},
		"a freed device travels only from when it was freed": func(u *adtFixture) {
			u.setFixedDevices("m1")
			u.linkDeviceToPatientP("m2", 20, 0)
			u.runADTSteps("A02 P w^^3 V1 40 30 done", "P: w/3 m1@0-10 m2@10-30 m2@now")
		},
		"a device that is fixed later stays linked until then": func(u *adtFixture) {
			u.linkDeviceToPatientP("patch", 5, 0)
			u.setFixedDevices("m1", "patch")
			u.runADTSteps("A02 P w^^3 V1 40 30 done", "P: w/3 m1@0-10 patch@5-now m2@10-30")
		},
		"a cancellation names a device that was linked after the displacement's date": func(u *adtFixture) {
			u.linkDeviceToPatientP("cuff", 20, 0)
			u.runADTSteps("A01 Q w^^2 V2 40 15 done", "A11 Q - V2 41 - parked", "P: w/2 m1@0-10 m2@10-15 m2@15")
			u.expectLastReasonContains(`["cuff"] to patient ` + u.getPatient("P").ID)
		},
		"a cancellation names a device that was unlinked in the wrong bed": func(u *adtFixture) {
			u.linkDeviceToPatientP("cuff", 15, 0)
			u.runADTSteps("A01 Q w^^2 V2 20 20 done", "A12 P w^^1 V1 40 - parked", "P: w/1 m1@0-10 m1@10 cuff@15-20")
			u.expectLastReasonContains(`["cuff"] to patient ` + u.getPatient("P").ID)
		},
		"a cancelled admission spares a stay that was merged in": func(u *adtFixture) {
			u.runADTSteps("A01 T w^^2 V2 20 20 done", "A03 T - V2 30 30 done")
			must.Get(u.wards.MergePatients(u.t.Context(), u.getPatient("P").ID, u.getPatient("T").ID, vitals.Now()))
			must.NoError(u.t, u.Cache.Sync(u.t.Context()))
			u.runADTSteps("A11 P - V1 40 - done", "P: / m2@20-30")
		},
		"a swap takes nothing from whoever is already in place": func(u *adtFixture) {
			u.runADTSteps("A01 Q w^^1 V2 15 15 done")
			u.setFixedDevices("m1", "spare", "m3")
			u.addSwapPartner("P", "Q", "w^^3")
			u.runADTSteps("A17 P w^^2 V1 40 30 done", "P: w/2 m1@0-10 m2@10-now spare@now", "Q: w/3 m1@15-30 m3@30")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newADTFixture(t)
			u.runADTSteps("A01 P w^^1 V1 0 0 done", "A02 P w^^2 V1 10 10 done")
			script(u)
		})
	}
}
