package patientimport

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
)

func newImporter(t *testing.T) Importer {
	wards := ward.NewService(storetest.OpenSQLite(t))
	if _, err := wards.AddWard(t.Context(), ward.Ward{ID: "icu", BedLabels: []string{"1", "2", "3"}}); err != nil {
		t.Fatal(err)
	}
	return Importer{
		WardService:   wards,
		ResolveWardID: func(text string) string { return map[string]string{"ICU": "icu", "Maternity": "maternity"}[text] },
		AuthorizeWard: func(id string) error {
			if id == "maternity" {
				return apperr.Forbidden.New("test_forbidden", "not your ward")
			}
			return nil
		},
	}
}

func assertImportResults(t *testing.T, im Importer, csvText string, expected ...string) Report {
	t.Helper()
	report, err := im.Import(t.Context(), strings.NewReader(csvText))
	if err != nil || len(report.Rows) != len(expected) {
		t.Fatalf("got %+v, %v", report, err)
	}
	for i, e := range report.Rows {
		if got := fmt.Sprint(e.Status, " ", e.StatusDetail); !strings.HasPrefix(got, expected[i]) {
			t.Errorf("row %d: got %q, expected %q", e.LineNumber, got, expected[i])
		}
		if (e.Status == "failed") != (e.ErrorCode != "") {
			t.Errorf("row %d has status %q and code %q", e.LineNumber, e.Status, e.ErrorCode)
		}
	}
	return report
}

func TestImport_DryRunMatchesImportAndRerunAddsNothing(t *testing.T) {
	const file = `Hospital number,Patient name,DOB,Ward,Bed
007,"Okafor, Ada",1950-06-15,ICU,1
008,Li Wei,03/04/1960,ICU,2
009,Novak,,ICU,1
007,Quinn,,,
010,Rossi,,ICU,9
011,Varga,,Attic,
012,Zhang,,Maternity,
Total
０１３,Demir,,,
`
	failures := []string{
		`failed birth_date "03/04/1960" can be read in two ways`, `failed bed "1" on ward "icu" is also in row 2`,
		`failed record number "007" is also in row 2`, `failed ward "icu" has no bed "9"`, `failed ward "Attic" is not`, "failed not your ward",
		"failed a record number alone",
	}
	im := newImporter(t)
	for i, status := range []string{"added", "added", "existing"} {
		im.DryRun = i == 0
		assertImportResults(t, im, file, append(append([]string{status}, failures...), status)...)
	}
	assertImportResults(t, im, "Id,Last\n013,Demir\n", "existing")
	p, err := im.WardService.GetPatientByMRN(t.Context(), "007")
	if err != nil || p.Demographics != (ward.Demographics{MRN: "007", FamilyName: "Okafor", GivenName: "Ada", BirthDate: "1950-06-15"}) || p.CurrentLocation().Bed != "1" {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestImport_OldListNeitherReadmitsNorRenames(t *testing.T) {
	const file = "mrn,surname,ward,bed\n1,Ash,ICU,1\n"
	im := newImporter(t)
	id := assertImportResults(t, im, file, "added").Rows[0].PatientID
	if _, err := im.WardService.Discharge(t.Context(), id, vitals.Now()); err != nil {
		t.Fatal(err)
	}
	assertImportResults(t, im, file, "existing the patient has been moved or discharged")
	assertImportResults(t, im, "mrn,surname\n1,Birch\n", `failed record number "1" is on record with another name`)
	if p, err := im.WardService.GetPatient(t.Context(), id); err != nil || p.OpenStay() != nil || p.FamilyName != "Ash" {
		t.Errorf("got %+v, %v", p, err)
	}
}
