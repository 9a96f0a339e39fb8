package inbound

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var simulatedShiftCount = flag.Uint64("shifts", 30, "how many seeded shifts to play against the model")

// A wardShiftSimulation models the true patient movements on a ward. Each movement is sent late but
// with its correct time, and some are sent by mistake and then cancelled.
type wardShiftSimulation struct {
	*adtFixture
	*rand.Rand
	reordersMessagesAcrossPatients bool // only each patient's own movements stay in order

	bedByPatient               map[string]string                 // by admitted patient; "" for no bed
	visitCountByPatient        map[string]int                    // by patient
	fixedDevices               []string                          // by bed index
	patientsByTimeAndDevice    map[vitals.Time]map[string]string // the patient whom each device was on
	unsentMovements            []simulatedMovement
	parkedReasonsAndPatientIDs string
	eventLog                   []string
}

type simulatedMovement struct {
	triggerEvent, occurredMinute string
	patient, bed, visit          string
	swapPartner, swapPartnerBed  string // set for a swap
}

func (m simulatedMovement) involvesPatient(patient string) bool {
	return patient != "" && (patient == m.patient || patient == m.swapPartner)
}

func (s *wardShiftSimulation) formatCurrentMinute() string {
	return strconv.Itoa(int(time.Since(s.startTime).Minutes()))
}

func (s *wardShiftSimulation) logEvent(format string, args ...any) {
	s.eventLog = append(s.eventLog, s.formatCurrentMinute()+": "+fmt.Sprintf(format, args...))
}

func (s *wardShiftSimulation) findOccupant(bed string) string {
	for patient, theirs := range s.bedByPatient {
		if bed != "" && theirs == bed {
			return patient
		}
	}
	return ""
}

// simulateMove queues a random admission, transfer, swap or discharge. If isMistake is true, it
// also queues the cancellation, and the model does not change.
func (s *wardShiftSimulation) simulateMove(isMistake bool) {
	patient, to := string("PQRS"[s.IntN(4)]), []string{"1", "2", "3", "1", "2", "3", ""}[s.IntN(7)]
	from, admitted := s.bedByPatient[patient]
	m, undo := simulatedMovement{triggerEvent: "A02", occurredMinute: s.formatCurrentMinute(), patient: patient, bed: to}, "A12"
	switch {
	case admitted && from == to:
		m.triggerEvent = "A03"
		undo = "A13"
	case s.findOccupant(to) != "" && !isMistake:
		if !admitted {
			return
		}
		m.triggerEvent = "A17"
		m.swapPartner = s.findOccupant(to)
		m.swapPartnerBed = from
		s.bedByPatient[m.swapPartner] = from
	case !admitted:
		m.triggerEvent = "A01"
		undo = "A11"
		s.visitCountByPatient[patient]++
	}
	m.visit = fmt.Sprint(patient, s.visitCountByPatient[patient])
	s.unsentMovements = append(s.unsentMovements, m)
	s.logEvent("%v, from %q; mistake: %t", m, from, isMistake)
	switch {
	case isMistake:
		m.triggerEvent = undo
		m.bed = from
		s.unsentMovements = append(s.unsentMovements, m)
	case m.triggerEvent == "A03":
		delete(s.bedByPatient, patient)
	default:
		s.bedByPatient[patient] = to
	}
}

func (s *wardShiftSimulation) shuffleFixedDevices() {
	devices := []string{"m1", "m2", "m3", "m4", ""}
	s.Shuffle(len(devices), func(i, j int) { devices[i], devices[j] = devices[j], devices[i] })
	s.fixedDevices = devices[:3]
	s.setFixedDevices(s.fixedDevices...)
	s.logEvent("the beds have %q", s.fixedDevices)
}

// chooseNextMovement returns the index in s.unsentMovements of the next movement to send. No
// earlier unsent movement involves the same patient.
func (s *wardShiftSimulation) chooseNextMovement() int {
	if !s.reordersMessagesAcrossPatients {
		return 0
	}
	i := s.IntN(len(s.unsentMovements))
	for j := i - 1; j >= 0; j-- {
		if s.unsentMovements[j].involvesPatient(s.unsentMovements[i].patient) || s.unsentMovements[j].involvesPatient(s.unsentMovements[i].swapPartner) {
			i = j
		}
	}
	return i
}

func (s *wardShiftSimulation) sendNextMovement() {
	i := s.chooseNextMovement()
	m := s.unsentMovements[i]
	s.unsentMovements = slices.Delete(s.unsentMovements, i, i+1)
	s.messageReplacer = strings.NewReplacer()
	if m.swapPartner != "" {
		s.addSwapPartner(m.patient, m.swapPartner, "w^^"+m.swapPartnerBed)
	}
	s.setLastMessage(m.triggerEvent, m.patient, "w^^"+m.bed, m.visit, s.formatCurrentMinute(), m.occurredMinute)
	if s.applyLastMessage(); s.lastMessage.State == hl7log.StateParked {
		s.parkedReasonsAndPatientIDs += s.lastMessage.StateReason + s.getPatient(m.patient).ID
	}
	s.logEvent("    sent %v: %s %s", m, s.lastMessage.State, s.lastMessage.StateReason)
}

// recordPatientOfEachDevice advances the clock by one step, and records which patient each device
// is attached to halfway through that step.
func (s *wardShiftSimulation) recordPatientOfEachDevice() {
	time.Sleep(time.Minute)
	on := map[string]string{}
	for i, device := range s.fixedDevices {
		on[device] = s.findOccupant(strconv.Itoa(i + 1))
	}
	s.patientsByTimeAndDevice[vitals.Now()] = on
	time.Sleep(time.Minute)
}

func (s *wardShiftSimulation) run(stepCount int) {
	for ; stepCount > 0 || len(s.unsentMovements) > 0; stepCount-- {
		switch n := s.IntN(10); {
		case len(s.unsentMovements) > 0 && (n >= 6 || stepCount <= 0):
			s.sendNextMovement()
		case n == 0:
			s.shuffleFixedDevices()
		default:
			s.simulateMove(n == 1)
		}
		s.recordPatientOfEachDevice()
	}
}

// describeModelMismatch describes how the record of patient mrn differs from the model, or returns "". A
// patient must never have another's reading, and must have the modelled bed and device unless a
// parked message names them.
func (s *wardShiftSimulation) describeModelMismatch(mrn string) string {
	p, open, expected := s.getPatient(mrn), "", ""
	for _, l := range must.Get(s.wards.ListPatientLinks(s.t.Context(), p.ID, vitals.AllTime)) {
		for _, at := range slices.Sorted(maps.Keys(s.patientsByTimeAndDevice)) {
			if on := s.patientsByTimeAndDevice[at][l.DeviceID]; l.Span().Contains(at) && on != mrn {
				return fmt.Sprintf("%s has what %s measured on %q at %.0f", mrn, l.DeviceID, on, at.ToTime().Sub(s.startTime).Minutes())
			}
		}
		if l.EndTime == 0 {
			open += l.DeviceID
		}
	}
	bed, admitted := s.bedByPatient[mrn]
	if bed != "" {
		expected = s.fixedDevices[bed[0]-'1']
	}
	if (p.OpenStay() != nil) == admitted && p.CurrentLocation().Bed == bed && open == expected || strings.Contains(s.parkedReasonsAndPatientIDs, p.ID) {
		return ""
	}
	return fmt.Sprintf("%s is at %v with %q, and should be in bed %q with %q", mrn, p.CurrentLocation(), open, bed, expected)
}

func TestADT_LinksMatchModelAfterAllMessages(t *testing.T) {
	for seed := range *simulatedShiftCount {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			bubble.RunWithFakeClock(t, func(t *testing.T) {
				s := &wardShiftSimulation{
					adtFixture: newADTFixture(t), Rand: rand.New(rand.NewPCG(seed, 1)), reordersMessagesAcrossPatients: seed%2 == 1, fixedDevices: []string{"m1", "m2", "m3"},
					bedByPatient: map[string]string{}, visitCountByPatient: map[string]int{}, patientsByTimeAndDevice: map[vitals.Time]map[string]string{},
				}
				s.startTime = time.Now()
				s.stopCache() // otherwise the cache polls throughout the simulation
				s.run(8 + s.IntN(50))
				for mrn := range s.visitCountByPatient {
					if fault := s.describeModelMismatch(mrn); fault != "" {
						t.Fatalf("%s, after:\n%s", fault, strings.Join(s.eventLog, "\n"))
					}
				}
			})
		})
	}
}
