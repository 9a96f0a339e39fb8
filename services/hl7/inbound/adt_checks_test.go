package inbound

import (
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// setFacilityAndDemographics makes each later message come from facility, append pid3Suffix to
// PID-3, and carry patientName and birthDate.
func (u *adtFixture) setFacilityAndDemographics(facility, pid3Suffix, patientName, birthDate string) {
	u.messageReplacer = strings.NewReplacer("MSH|^~\\&||", "MSH|^~\\&||"+facility, "\rPV1", pid3Suffix+"||"+patientName+"||"+birthDate+"\rPV1")
}

func TestHandleClassChange_MovesThePatient(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A06 a w^^1 v1 0 - done", "A06 a w^^2 v1 10 - done", "A07 a w v1 15 - done", "a: w/2 m1@0-10 m2@10")
	u.messageReplacer = strings.NewReplacer("PV1||I|", "PV1||O|")
	u.runADTSteps("A07 a w^^3 v2 20 - done", "a: w/3 m1@0-10 m2@10-20 m3@20")
}

func TestHandleClassChange_AfterDischargeDisplacesNobody(t *testing.T) {
	u := newADTFixture(t)
	u.runADTSteps("A01 a w^^1 v1 0 - done", "A03 a w^^1 v1 10 - done", "A01 b w^^1 v2 20 - done", "A07 a w^^1 v1 30 30 parked")
	u.messageReplacer = strings.NewReplacer("|v3\r", "|v3"+strings.Repeat("|", 26)+u.formatTimestamp("10")+"\r")
	u.runADTSteps("A06 a w^^1 v3 40 40 done", "b: w/1 m1@20")
}

func TestHandleUnsupportedEvent_ParksACompletedMove(t *testing.T) {
	newADTFixture(t).runADTSteps("A01 a w^^1 - 0 - done",
		"A09 a w^^1 - 1 - parked", "A21 a - - 2 - parked", "A10 b w^^2 - 3 - parked", "A10 c clinic - 4 - ignored",
		"A31 a w^^2 - 5 - parked", "A31 a w^^1 - 6 - ignored", "A15 a w^^2 - 7 - ignored",
		"A08 a w^^2 - 8 - parked", "A08 a w^^1 - 9 - done", "A08 a w - 10 - done", "a: w/1 m1@0")
}

func TestCheckSamePerson_RejectsConflictingDemographicsFromOtherFacility(t *testing.T) {
	u := newADTFixture(t)
	u.setFacilityAndDemographics("NORTH", "", "North^Nina", "19500615")
	u.runADTSteps("A01 a w^^1 - 0 - done")
	for _, details := range [][2]string{{"South^Sid", "19800101"}, {"North^Nina", "19800101"}, {"South^Sid", "19500615"}, {"", ""}} {
		u.setFacilityAndDemographics("SOUTH", "", details[0], details[1])
		u.runADTSteps("A02 a w^^2 - 10 - parked")
	}
	u.setFacilityAndDemographics("SOUTH", "", "South^Sid", "19800101\rMRG|a")
	u.runADTSteps("A40 b - - 15 - parked", "a: w/1 m1@0")
	u.setFacilityAndDemographics("SOUTH", "", "North^Nina", "19500615")
	u.runADTSteps("A01 a w^^2 - 20 - done")
	u.setFacilityAndDemographics("NORTH", "", "Named^Later", "19600101")
	u.runADTSteps("A08 a - - 30 - done", "a: w/2 m1@0-20 m2@20")
}

func TestCheckSamePerson_AMissingBirthDateIsNoMatch(t *testing.T) {
	u := newADTFixture(t)
	registerPatientWithoutADT(u, "a", "Test", "Tom")
	for _, details := range [][2]string{{"Smith^John", "19600101"}, {"Smith^John", ""}, {"Test^Mary", "19600101"}} {
		u.setFacilityAndDemographics("GH", "^^^GH", details[0], details[1])
		u.runADTSteps("A01 a w^^2 - 10 - parked")
	}
	u.setFacilityAndDemographics("GH", "^^^GH", "Test^Tom", "19600101")
	u.runADTSteps("A01 a w^^2 - 10 - done")
}

func TestApplyEvent_UnreadableTextOrTimeMovesThePatientAndParks(t *testing.T) {
	u := newADTFixture(t)
	u.setFacilityAndDemographics("GH", "", "M\xfcller^Ann", "")
	u.runADTSteps("A01 a w^^1 - 0 - parked", "a: w/1 m1@0")
	u.messageReplacer = strings.NewReplacer("||||\rPID", "||||teatime\rPID")
	u.runADTSteps("A02 a w^^2 - 10 - parked", "a: w/2 m1@0-10 m2@10")
}

func registerPatientWithoutADT(u *adtFixture, mrn, familyName, givenName string) {
	must.NoError(u.t, u.wards.Update(u.t.Context(), func(c *ward.Transaction) error {
		_, err := c.RegisterPatient(u.t.Context(), ward.Demographics{MRN: mrn, FamilyName: familyName, GivenName: givenName})
		return err
	}))
}

func TestReportObservations_VitalSignParksAnAppliedEvent(t *testing.T) {
	u := newADTFixture(t)
	u.Broker = &rejectRecordingBroker{}
	u.Replayer = decodeOnlyReplayer{}
	setRows := func(rows string) { u.messageReplacer = strings.NewReplacer("|v1\r", "|v1\r"+rows) }
	setRows("OBX||NM|29463-7^^LN||80|kg\rOBX||NM|8302-2^^LN||180|cm\rOBX||NM|8867-4^^LN\r")
	u.runADTSteps("A01 a w^^1 v1 0 - done")
	must.Equal(t, u.lastMessage.StateReason, "its OBX rows are kept only with this message")
	setRows("OBX||NM|29463-7^^LN||80|kg\rOBX||NM|8867-4^^LN||165|/min||||||||202001010000\r")
	u.runADTSteps("A02 a w^^2 v1 10 - parked", "a: w/2 m1@0-10 m2@10", "retry parked", "a: w/2 m1@0-10 m2@10", "A05 b - v1 20 - parked")
}
