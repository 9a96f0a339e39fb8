package hl7

import (
	"testing"

	"github.com/wardwire/wardwire/services/hl7/er7"
)

func TestSelectIdentifier_PrefersSiteAuthority(t *testing.T) {
	for list, expected := range map[string]string{"1^^^X^MR~02^^^gh^PI": "02", "1~2^^^&GH": "2", "1^^^X~3": "3", "1^^^X^MR": "", "2^^^GH^SS~4^^^GH^MR": "4"} {
		m, _ := er7.Parse([]byte("MSH|^~\\&|gw||||202601011200||ORU^R01\rPID|||" + list))
		if id := (Site{AssigningAuthority: "GH"}).SelectPatientIdentifier(m.FindSegment("PID").Field(3)); id.MRN != expected {
			t.Errorf("%s gives %q, expected %q", list, id.MRN, expected)
		}
	}
}
