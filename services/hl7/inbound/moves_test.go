package inbound

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// An adtFixture is a Listener with one ward, w, whose beds 1 to 3 have the fixed monitors m1 to m3.
type adtFixture struct {
	*Listener
	t               *testing.T
	startTime       time.Time
	lastMessage     *inboundMessage
	messageReplacer *strings.Replacer // applied to each message's text
	storeReads      []string          // one entry for each store read

	stopCache func() // stops updates of the census
}

type readRecordingStore struct {
	store.RecordStore
	readLog *[]string
}

func (c readRecordingStore) Get(ctx context.Context, collection string, ids ...string) ([]store.Record, error) {
	*c.readLog = append(*c.readLog, "get "+collection)
	return c.RecordStore.Get(ctx, collection, ids...)
}

func (c readRecordingStore) Load(ctx context.Context, refs ...store.RecordRef) ([]store.Record, error) {
	*c.readLog = append(*c.readLog, "load "+refs[0].Collection)
	return c.RecordStore.Load(ctx, refs...)
}

func (c readRecordingStore) Scan(ctx context.Context, collection string, r store.IndexRange) ([]store.IndexEntry, error) {
	*c.readLog = append(*c.readLog, "scan "+collection)
	return c.RecordStore.Scan(ctx, collection, r)
}

func newADTFixture(t *testing.T) *adtFixture {
	db, log := storetest.OpenSQLite(t), slog.New(slog.DiscardHandler)
	u, c := &adtFixture{t: t, messageReplacer: strings.NewReplacer(), startTime: time.Now().Add(-3 * time.Hour).Truncate(time.Minute)}, cache.New(db, log)
	u.Listener = NewListener(ListenerConfig{Site: hl7.Site{TimeZone: time.UTC}, DB: readRecordingStore{db, &u.storeReads}, Cache: c, Census: ward.NewCensus(c), Log: log})
	_, err := u.wards.AddWard(t.Context(), ward.Ward{ID: "w", BedLabels: []string{"1", "2", "3"}, FixedDevices: []ward.FixedDevice{
		{BedLabel: "1", DeviceID: "m1"}, {BedLabel: "2", DeviceID: "m2"}, {BedLabel: "3", DeviceID: "m3"},
	}})
	must.NoError(u.t, err)
	var running sync.WaitGroup
	ctx, freeze := context.WithCancel(t.Context())
	u.stopCache = freeze
	running.Go(func() { _ = c.Run(ctx) })
	t.Cleanup(running.Wait)
	<-c.Loaded()
	return u
}

// runADTSteps runs each of steps, whose times are minutes from u.startTime. A step has one of three
// forms.
//
// "event patient PV1-3 visit EVN-2 EVN-6 state" sends a message and expects state. A - is an empty
// field.
//
// "retry state" retries the last message and expects state.
//
// "patient: bed links" checks the patient's bed and device links.
func (u *adtFixture) runADTSteps(steps ...string) {
	u.t.Helper()
	for _, step := range steps {
		f := strings.Split(strings.ReplaceAll(step, " -", " \x00"), " ")
		for i := range f {
			f[i] = strings.Trim(f[i], "\x00")
		}
		if mrn, ok := strings.CutSuffix(f[0], ":"); ok {
			if got := u.formatPatientBedAndLinks(mrn); got != step {
				u.t.Errorf("got %q, expected %q", got, step)
			}
			continue
		}
		if f[0] != "retry" {
			u.setLastMessage(f[0], f[1], f[2], f[3], f[4], f[5])
		}
		if u.applyLastMessage(); string(u.lastMessage.State) != f[len(f)-1] {
			u.t.Errorf("%q is %s: %s", step, u.lastMessage.State, u.lastMessage.StateReason)
		}
	}
}

func (u *adtFixture) setLastMessage(event, patient, location, visit, recordedMinute, occurredMinute string) {
	data := []byte(u.messageReplacer.Replace(fmt.Sprintf("MSH|^~\\&|||||||ADT^%s|1|P|2.5\rEVN||%s||||%s\rPID|||%s\rPV1||I|%s%s%s\r",
		event, u.formatTimestamp(recordedMinute), u.formatTimestamp(occurredMinute), patient, location, strings.Repeat("|", 16), visit)))
	m, err := er7.Parse(data)
	must.NoError(u.t, err)
	u.lastMessage = &inboundMessage{parsed: m}
	u.lastMessage.Summary = hl7log.Summary{ID: computeMessageID(m, data), ReceivedOrQueuedAt: vitals.Now(), MessageType: event}
}

// addSwapPartner makes each later message about patient begin its patient groups with PID and PV1
// segments that put partner at location, as in an A17 bed swap.
func (u *adtFixture) addSwapPartner(patient, partner, location string) {
	pid := "PID|||" + patient + "\r"
	u.messageReplacer = strings.NewReplacer(pid, "PID|||"+partner+"\rPV1||I|"+location+"\r"+pid)
}

// applyLastMessage applies u.lastMessage, and marks the message as parked if that gives a Conflict
// error.
func (u *adtFixture) applyLastMessage() {
	ctx, a := u.t.Context(), u.lastMessage
	if err := u.commitADT(ctx, a, nil); apperr.Conflict.Is(err) {
		a.setOutcome(hl7log.StateParked, err.Error())
	} else {
		must.NoError(u.t, err)
	}
}

func (u *adtFixture) formatTimestamp(minutes string) string {
	d, err := time.ParseDuration(minutes + "m")
	if err != nil {
		return ""
	}
	return u.startTime.Add(d).UTC().Format("20060102150405")
}

func (u *adtFixture) getPatient(mrn string) ward.Patient {
	p, err := u.wards.GetPatientByMRN(u.t.Context(), mrn)
	must.NoError(u.t, err)
	return p
}

func (u *adtFixture) formatPatientBedAndLinks(mrn string) string {
	p := u.getPatient(mrn)
	links, err := u.wards.ListPatientLinks(u.t.Context(), p.ID, vitals.AllTime)
	must.NoError(u.t, err)
	text := fmt.Sprintf("%s: %s/%s", mrn, p.CurrentLocation().WardID, p.CurrentLocation().Bed)
	for _, l := range links {
		text += " " + l.DeviceID + "@" + u.formatMinuteOffset(l.StartTime)
		if l.EndTime != 0 {
			text += "-" + u.formatMinuteOffset(l.EndTime)
		}
	}
	return text
}

// formatMinuteOffset returns t in minutes from u.startTime, or "now" if t is at or after the start
// of the test, which is three hours after u.startTime.
func (u *adtFixture) formatMinuteOffset(t vitals.Time) string {
	if d := t.ToTime().Sub(u.startTime); d < 3*time.Hour {
		return fmt.Sprintf("%.0f", d.Minutes())
	}
	return "now"
}

// runADTScriptSubtests runs each script as a subtest, after admitting P to bed 1 and Q to bed 2.
func runADTScriptSubtests(t *testing.T, scripts map[string][]string) {
	for name, steps := range scripts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newADTFixture(t)
			u.runADTSteps("A01 P w^^1 V1 0 0 done", "A01 Q w^^2 V2 0 0 done")
			u.runADTSteps(steps...)
		})
	}
}

func TestLateEvent_DisplacesNoPatient(t *testing.T) {
	const left, undisturbed = "A03 P - V1 30 30 done", "Q: w/2 m2@0"
	runADTScriptSubtests(t, map[string][]string{
		"a transfer after the discharge":   {left, "A02 P w^^2 V1 60 20 parked", "A02 P w^^2 - 61 - parked", "P: / m1@0-30", undisturbed},
		"an admission after the discharge": {left, "A01 P w^^2 V1 60 20 parked", undisturbed, "A01 P w^^3 - 70 70 done"},
		"a transfer after a void":          {"A11 P - V1 30 - done", "A02 P w^^2 V1 60 20 parked", undisturbed, "A01 P w^^1 V1 70 0 done"},
		"a discharge that came first":      {"A03 R - - 30 30 ignored", "A01 R w^^2 - 60 20 parked", undisturbed},
		"a transfer before the last":       {"A02 P w^^3 V1 30 30 done", "A02 P w^^2 V1 60 20 parked", "P: w/3 m1@0-30 m3@30", undisturbed},
		"an earlier visit": {
			left, "A01 P w^^3 V3 40 40 done", "A02 P w^^2 V1 50 - parked", "A13 P w^^1 V1 51 - parked", "A12 P w^^1 V1 52 - parked",
			"A03 P - - 53 30 parked", "P: w/3 m1@0-30 m3@40", undisturbed,
		},
		"a bed taken since":                          {"A02 Q w^^3 V2 30 30 done", "A02 P w^^3 V1 60 20 parked", "P: w/ m1@0-20", "Q: w/3 m2@0-30 m3@30"},
		"a new visit is accepted":                    {left, "A02 P w^^3 V3 40 25 done", "P: w/3 m1@0-30 m3@40"},
		"a displaced patient's transfer is accepted": {"A02 P w^^2 V1 30 30 done", "A02 Q w^^3 V2 40 20 done", "Q: w/3 m2@0-20 m3@20"},
	})
}

func TestLateEvent_UnlinksReadingsAfterDeparture(t *testing.T) {
	const displaced, resumed = "A02 P w^^2 V1 30 30 done", "A13 P w^^1 V1 30 10 done"
	runADTScriptSubtests(t, map[string][]string{
		"a discharge before a displacement":            {displaced, "A03 Q - V2 40 20 done", "Q: / m2@0-20"},
		"a transfer to no bed":                         {displaced, "A02 Q w V2 40 20 done", "A12 P - V1 41 - done", "Q: w/ m2@0-20"},
		"one after the displacement":                   {displaced, "A02 Q w V2 40 35 done", "A12 P - V1 41 - done", "Q: w/ m2@0-30"},
		"but not one to the bed that was lost":         {displaced, "A02 Q w^^2 V2 40 20 parked", "A12 P - V1 41 - done", "Q: w/2 m2@0-30 m2@30"},
		"a transfer before a cancelled discharge":      {"A03 P - V1 10 10 done", resumed, "A02 P w^^3 V1 40 20 done", "P: w/3 m1@0-10 m3@20"},
		"a cancelled discharge of a displaced patient": {displaced, "A13 Q - V2 35 - done", "A12 P - V1 41 - done", "Q: w/2 m2@0-30 m2@30"},
		"a return keeps what came before":              {displaced, "A02 P w^^1 V1 40 40 done", "A01 Q w^^2 V2 50 0 done", "Q: w/2 m2@0-30 m2@40"},
		"a cancelled transfer after a cancelled discharge": {
			"A03 Q - V2 5 5 done", displaced, "A03 P - V1 35 35 done", "A13 P w^^3 V1 40 - done", "A12 P w^^2 V1 50 - done",
			"P: w/2 m1@0-30 m2@30-35 m3@40-50 m2@50",
		},
		"a cancelled discharge that named another bed": {"A03 Q - V2 10 10 done", "A13 Q w^^3 V2 30 - done", "A03 Q - V2 40 20 done", "Q: / m2@0-10"},
	})
}

func TestLateSwap_RemovesDisplacedPatientFromOldBed(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1 - 0 0 done", "A01 Q w^^2 - 0 0 done", "A01 R w^^1 - 30 30 done", "A01 S w^^2 - 30 30 done")
	u.addSwapPartner("P", "Q", "w^^1")
	u.runADTSteps("A17 P w^^2 - 40 20 parked", "P: w/ m1@0-20", "Q: w/ m2@0-20")
}

func TestLateSwap_ToLostBedAllowsReinstatement(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1 - 0 0 done", "A01 Q w^^2 - 0 0 done", "A01 R w^^2 - 30 30 done")
	u.addSwapPartner("P", "Q", "w^^2")
	u.runADTSteps("A17 P w^^3 - 40 20 parked", "A11 R - - 45 - done", "Q: w/2 m2@0-30 m2@30")
}

func TestSwap_RetryDoesNotSwapBack(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1 - 0 0 done", "A01 Q w^^2 - 0 0 done")
	u.transferManually("P", "3", 30)
	u.addSwapPartner("P", "Q", "")
	u.runADTSteps("A17 P - - 40 20 parked", "retry parked", "P: w/2 m1@0-30 m3@30-40 m2@40", "Q: w/3 m2@0-40 m3@40")
}

func TestTransfer_BackdatesLinksAfterManualTransfer(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1 - 0 0 done")
	u.transferManually("P", "3", 50)
	u.runADTSteps("A01 P w^^3 - 55 0 done", "A02 P w^^3 - 56 0 done", "P: w/3 m1@0-50 m3@50") // both have the admission's time
	u.runADTSteps("A02 P w^^3 - 60 20 done", "P: w/3 m1@0-20 m3@50")
}

func TestLateTransfer_ReportsDevicesUnlinkedByDisplacement(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1 - 0 0 done")
	u.linkDeviceToPatientP("cuff", 1, 0)
	u.runADTSteps("A01 Q w^^1 - 30 30 done", "A02 P w^^3 - 40 20 parked", "P: w/3 m1@0-20 cuff@1-30 m3@20")
	u.expectLastReasonContains(`["cuff"] to patient ` + u.getPatient("P").ID)
}

func TestLateEvent_BeforeLastTransferParksForLinkReview(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1 V1 0 0 done", "A02 P w^^2 V1 30 30 done", "A03 P - V1 40 20 parked", "P: / m1@0-30 m2@30-40")
	u.runADTSteps("retry parked", "retry parked")
	if n := strings.Count(u.lastMessage.StateReason, "correct their links"); n != 1 {
		t.Errorf("two retries left the reason %q", u.lastMessage.StateReason)
	}

	u.runADTSteps("A01 Q w^^3 V2 0 0 done")
	u.transferManually("Q", "1", 50)
	u.runADTSteps("A02 Q w^^2 V2 60 45 parked", "Q: w/2 m3@0-50 m1@50-60 m2@60")
}

func TestLateEvent_IsDetectedUnderAnyMRN(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1 - 0 0 done", "A01 Q w^^2 - 0 0 done", "A04 R - - 0 0 done")
	_, err := u.wards.MergePatients(t.Context(), u.getPatient("P").ID, u.getPatient("R").ID, vitals.Now())
	must.NoError(u.t, err)
	u.runADTSteps("A02 P w^^3 - 30 30 done", "A02 R w^^2 - 20 20 parked", "P: w/3 m1@0-30 m3@30", "Q: w/2 m2@0")
}

func TestMerge_TwoOccupiedBedsParksForReview(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1 - 0 0 done", "A01 Q w^^2 - 1 1 done", "A40 P\rMRG|Q - - 10 - parked", "P: w/1 m1@0 m2@1-10", "retry parked")
	u.expectLastReasonContains("both records had a bed")
}

func TestCancellation_RestoresBedsAndLinks(t *testing.T) {
	const mistake, home, back = "A02 P w^^2 V1 10 10 done", "P: w/1 m1@0-10 m1@10", "Q: w/2 m2@0-10 m2@10"
	runADTScriptSubtests(t, map[string][]string{
		"a transfer":             {mistake, "A12 P w^^1 V1 40 - done", home, back, "A02 P w^^3 V1 41 5 done", "P: w/3 m1@0-5 m3@5"},
		"with no place":          {mistake, "A12 P - V1 40 40 done", home, back},
		"two transfers":          {mistake, "A02 P w^^3 V1 20 20 done", "A12 P - V1 40 - done", "A12 P - V1 41 - done", home, back},
		"an unknown transfer":    {"A02 P w^^3 V1 10 10 done", "A12 P w^^3 V1 40 - done", "P: w/3 m1@0-10 m3@10"},
		"one already moved back": {mistake, "A02 P w^^1 V1 20 20 done", "A12 P w^^1 V1 40 - parked"},
		"an admission":           {"A01 R w^^2 V3 10 10 done", "A11 R - V3 40 - done", "R: /", back},
		"one that has ended":     {"A03 P - V1 10 10 done", "A11 P - V9 20 - ignored", "A11 P - V1 40 - parked"},
		"and its transfer":       {"A01 R w^^2 V3 10 10 done", "A02 R w^^3 V3 20 20 done", "A11 R - V3 40 - parked", "retry parked", "Q: w/ m2@0-10"},
		"a discharge, with the bed taken": {
			"A03 P - V1 10 10 done", "A01 R w^^1 V3 20 20 done", "A13 P w^^1 V1 40 - parked", "P: w/ m1@0-10", "R: w/1 m1@20",
		},
		"a transfer, with the bed taken": {
			mistake, "A01 R w^^1 V3 20 20 done", "A12 P - V1 40 - parked", "retry parked", "P: w/ m1@0-10", "R: w/1 m1@20", back,
		},
	})
}

func TestSwap_AmbiguousWardVacatesOldBed(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1^GH - 0 0 done", "A01 Q w^^2^GH - 0 0 done")
	u.addSwapPartner("P", "Q", "w^^1^GH")
	u.runADTSteps("A17 P w^^2^General - 10 10 parked", "P: w/ m1@0-10", "Q: w/1 m2@0-10 m1@10")
	u.WardIDsByName = map[string]string{"w@GH": "w", "w@General": "w"}
	u.runADTSteps("retry done", "P: w/2 m1@0-10 m2@10", "Q: w/1 m2@0-10 m1@10")
}

func TestCancellation_ReportsPatientWithUnlinkedDevice(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^3 - 0 0 done", "A02 P w^^1 - 5 5 done", "A01 Q w^^2 - 0 0 done")
	q := u.getPatient("Q").ID
	must.Get(u.wards.LinkDevice(t.Context(), q, "cuff", u.newMinuteSpan(1, 0)))
	u.runADTSteps("A02 P w^^2 - 10 10 done", "A12 P - - 40 - parked", "Q: w/2 m2@0-10 cuff@1-10 m2@10")
	u.runADTSteps("retry parked", "P: w/1 m3@0-5 m1@5-10 m1@10")
	u.expectLastReasonContains(`["cuff"] to patient ` + q)
}

func TestResolveLocation_DistinguishesBedsByRoom(t *testing.T) {
	const first = "A01 T w^101^3 - 0 0 done"
	runADTScriptSubtests(t, map[string][]string{
		"two patients":      {first, "A01 U w^102^3 - 10 10 parked", "T: w/3 m3@0", "U: w/"},
		"a room not known":  {"A01 U w^102^1 - 10 10 parked", "P: w/1 m1@0", "U: w/"},
		"a change of room":  {first, "A02 T w^102^3 - 10 10 parked", "T: w/ m3@0-10"},
		"one after another": {first, "A03 T - - 5 5 done", "A01 U w^102^3 - 10 10 parked", "A01 V w^101^3 - 20 20 done", "V: w/3 m3@20"},
	})
}

func TestADT_LimitsStoreReadsPerEvent(t *testing.T) {
	u := newADTFixture(t)
	for _, c := range []struct {
		step  string
		reads int
	}{{"A01 P w^^1 - 0 0 done", 5}, {"A08 P w^^1 - 1 - done", 1}, {"A02 P w^^2 - 2 2 done", 6}, {"A03 P w^^2 - 3 3 done", 2}} {
		must.NoError(u.t, u.Cache.Sync(t.Context()))
		u.storeReads = nil
		if u.runADTSteps(c.step); len(u.storeReads) > c.reads {
			t.Errorf("%q, in a bed with a monitor, made %d reads: %q", c.step, len(u.storeReads), u.storeReads)
		}
	}
}

func TestADT_StaleCensusDoesNotMisidentifyPatient(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1 - 0 0 done")
	frozen := cache.New(u.DB, u.Log)
	u.Census = ward.NewCensus(frozen)
	ctx, freeze := context.WithCancel(t.Context())
	go func() { <-frozen.Loaded(); freeze() }()
	_ = frozen.Run(ctx)

	_, err := u.wards.UpdateDemographics(t.Context(), u.getPatient("P").ID, ward.Demographics{MRN: "Q"})
	must.NoError(u.t, err)
	u.runADTSteps("A01 P w^^2 - 5 5 done", "Q: w/1 m1@0", "P: w/2 m2@5")
}

func TestAdmission_IsNotBlockedByOtherVisitDischarge(t *testing.T) {
	newADTFixture(t).runADTSteps("A03 P - V1 30 30 ignored", "A01 P w^^1 V2 31 20 done", "P: w/1 m1@20")
}

func TestDischarge_ClinicVisitDoesNotEndInpatientStay(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1 - 0 0 done")
	u.messageReplacer = strings.NewReplacer("PV1||I|", "PV1||O|")
	u.runADTSteps("A03 P clinic V9 10 10 parked", "A11 P clinic - 11 - parked", "P: w/1 m1@0", "A03 P w^^1 V1 20 20 done", "P: / m1@0-20")
}

func TestCheckSamePerson_ConflictingDemographicsMoveNoPatient(t *testing.T) {
	u := newADTFixture(t)
	mistyped, err := u.wards.RegisterPatient(t.Context(), ward.Demographics{MRN: "P", FamilyName: "Okafor", BirthDate: "1950-06-15"},
		ward.Location{WardID: "w", Bed: "1"}, vitals.FromTime(u.startTime))
	must.NoError(u.t, err)
	const lind, okafor = "||Lind||19610504\rPV1", "||Okafor||19500615\rPV1"
	u.messageReplacer = strings.NewReplacer("\rPV1", lind)
	u.runADTSteps("A08 P - - 5 - parked", "A03 P - - 6 6 parked", "A01 P w^^2 - 10 10 parked", "P: w/1 m1@0")
	mistyped.MRN = "Q"
	_, err = u.wards.UpdateDemographics(t.Context(), mistyped.ID, mistyped.Demographics)
	must.NoError(u.t, err)
	u.runADTSteps("retry done", "P: w/2 m2@10", "Q: w/1 m1@0")

	u.messageReplacer = strings.NewReplacer("\rPV1", okafor)
	u.runADTSteps("A08 Q - - 11 - done", "A47 R||Okafor||19500615\rMRG|Q - - 12 - done", "A02 Q w^^3 - 20 20 done")
	u.messageReplacer = strings.NewReplacer("\rPV1", lind)
	u.runADTSteps("A02 Q w^^1 - 30 30 parked", "R: w/3 m1@0-20 m3@20")
	u.runADTSteps("A08 R - - 31 - done") // a feed may change the identity of a patient that it registered
}

func TestCheckTestPatient_TestMessageChangesOnlyTestPatients(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1 - 0 0 done")
	u.messageReplacer = strings.NewReplacer("|P|2.5", "|T|2.5")
	u.runADTSteps("A03 P - - 1 1 parked", "A08 P - - 2 - parked", "A01 T w^^1 - 3 3 parked", "A01 T w^^2 - 4 4 done",
		"A40 T\rMRG|P - - 5 - parked", "A47 U\rMRG|T - - 6 - done", "A02 U w^^3 - 7 7 done", "P: w/1 m1@0", "U: w/3 m2@4-7 m3@7")
}

func TestCheckTimeZone_RejectsOtherZoneThanHost(t *testing.T) {
	u, now := newADTFixture(t), time.Now()
	for _, c := range []struct {
		feed    string
		site    *time.Location
		layout  string
		off     time.Duration
		doubted bool
	}{
		{"far", time.Local, "20060102150405", -5 * time.Hour, true},
		{"far", time.Local, "200601021504", 330 * time.Minute, true},
		{"far", time.Local, "20060102150405", -100 * time.Minute, false},
		{"far", time.Local, "20060102150405", -48 * time.Hour, false},
		{"far", time.Local, "20060102150405-0700", 0, false},
		{"far", time.Local, "20060102150405-0700", -5 * time.Hour, false},
		{"far", time.FixedZone("", 0), "20060102150405", -5 * time.Hour, false},
		// Once a feed has matched the host's zone, checkTimeZone accepts an old MSH-7 as a backlog,
		// but still rejects one in the future.
		{"near", time.Local, "20060102150405", -time.Minute, false},
		{"near", time.Local, "20060102150405", -time.Hour, false},
		{"near", time.Local, "20060102150405", time.Hour, true},
		{"near", time.Local, "20060102150405", -2 * time.Hour, false},
		{"far", time.Local, "20060102150405", -time.Hour, true},
		{"slow", time.Local, "20060102150405", -5 * time.Minute, false},
		{"slow", time.Local, "20060102150405", -time.Hour, false},
	} {
		m := must.Get(er7.Parse([]byte("MSH|^~\\&|||||" + now.Add(c.off).In(c.site).Format(c.layout) + "||ADT^A01|1|P|2.5")))
		a := &inboundMessage{parsed: m}
		a.ReceivedOrQueuedAt = vitals.FromTime(now)
		a.FeedName = c.feed
		a.MessageType = "ADT^A01"
		u.TimeZone = c.site
		if err := u.checkTimeZone(a); (err != nil) != c.doubted {
			t.Errorf("%+v: got %v", c, err)
		}
		u.feedStats.countMessage(a)
		must.NoError(t, u.feedStats.flush(t.Context(), u.DB))
		must.NoError(t, u.Cache.Sync(t.Context()))
	}
}

func TestAdmission_AmbiguousWardNameParks(t *testing.T) {
	u := newADTFixture(t)
	for _, id := range []string{"north", "south"} {
		must.Get(u.wards.AddWard(t.Context(), ward.Ward{ID: id, Name: "ICU"}))
	}
	must.NoError(t, u.Cache.Sync(t.Context()))
	u.runADTSteps("A01 P ICU^^1 - 0 0 parked")
	u.WardIDsByName = map[string]string{"ICU": "south"}
	u.runADTSteps("retry done", "P: south/1")
}

func TestCheckFacility_DistinguishesWardsByFacility(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1^NORTH - 0 0 done", "A01 R w^^2 - 1 1 done", "A01 Q w^^1^SOUTH - 5 5 parked", "P: w/1 m1@0")
	u.WardIDsByName = map[string]string{"w@NORTH": "w", "w@SOUTH": "south"}
	u.runADTSteps("retry done", "Q: south/1", "A02 P w^^3^north - 10 10 done", "P: w/3 m1@0-10 m3@10")
}

func TestCheckSamePerson_AcceptsUnidentifiedPatientByBed(t *testing.T) {
	for name, steps := range map[string][]string{
		"an update":   {"A08 P w^^2 - 5 - parked", "A08 P x^^1 - 5 - parked", "A08 P w^^1 - 6 - done", "A02 P w^^2 - 10 10 done", "P: w/2 m1@0-10 m2@10"},
		"a transfer":  {"A02 P w^^2|||w^^1 - 10 10 done", "A03 P w^^2 - 20 20 done", "P: / m1@0-10 m2@10-20"},
		"a discharge": {"A03 P w - 9 9 parked", "A03 P w^^1 - 10 10 done", "P: / m1@0-10"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newADTFixture(t)
			must.Get(u.wards.RegisterPatient(t.Context(), ward.Demographics{MRN: "P", FamilyName: "Unknown", BirthDate: "1900-01-01"},
				ward.Location{WardID: "w", Bed: "1"}, vitals.FromTime(u.startTime)))
			u.messageReplacer = strings.NewReplacer("\rPV1", "||Lind||19610504\rPV1")
			u.runADTSteps(steps...)
		})
	}
}

func TestCheckSamePerson_AcceptsTemporaryNameAfterMerge(t *testing.T) {
	u := newADTFixture(t)
	u.messageReplacer = strings.NewReplacer("|R\rPV1", "|R||Lind||19610504\rPV1", "|T\rPV1", "|T||Trauma||19000101\rPV1")
	u.runADTSteps("A04 R - - 0 0 done", "A01 T w^^1 - 0 0 done")
	must.Get(u.wards.MergePatients(t.Context(), u.getPatient("R").ID, u.getPatient("T").ID, vitals.Now()))
	u.runADTSteps("A02 T w^^2 - 10 10 done", "A03 T - - 20 20 done", "R: / m1@0-10 m2@10-20")
}

func TestDischarge_EndsStayOfAnyPatientClass(t *testing.T) {
	u := newADTFixture(t)
	for class, elsewhere := range map[string]string{
		"I": "done", "IP": "done", "Inpatient": "done", "B": "done", "N": "done", "U": "done", "E": "parked", "O": "parked", "P": "parked",
	} {
		u.messageReplacer = strings.NewReplacer("PV1||I|", "PV1||"+class+"|", "PID|||", "PID|||"+class)
		u.runADTSteps("A01 1 w - 0 0 done", "A03 1 w - 1 1 done",
			"A01 2 w V 0 0 done", "A03 2 lounge V 1 1 done", "A11 2 - V 2 - parked",
			"A01 3 w - 0 0 done", "A03 3 lounge - 1 1 "+elsewhere)
	}
}

func TestTransfer_AmbiguousWardVacatesOldBed(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 P w^^1^GH - 0 0 done", "A01 Q w^^2^GH&1.2.3&ISO - 0 0 done", "A01 R w^^3^&1.2.3&ISO - 0 0 done",
		"A01 Q w^^2^General - 5 5 parked", "Q: w/2 m2@0",
		"A02 P w^^3^General - 10 10 parked", "P: w/ m1@0-10", "R: w/3 m3@0")
	u.WardIDsByName = map[string]string{"w@GH": "w", "w@General": "w"}
	u.runADTSteps("retry done", "P: w/3 m1@0-10 m3@10")
}
