package patientsearch_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/patientsearch"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

var testWards = []ward.Ward{{ID: "icu", Name: "Intensive Care"}, {ID: "4", Name: "Ash Ward"}}

// A searchFixture holds a ward service that has testWards, and the ids of the service's patients by
// record number.
type searchFixture struct {
	*testing.T
	*ward.Service
	db       store.Store
	idsByMRN map[string]string
}

func newSearchFixture(t *testing.T, db store.Store) searchFixture {
	r := searchFixture{t, ward.NewService(db), db, map[string]string{}}
	for _, w := range testWards {
		must.Get(r.AddWard(t.Context(), w))
	}
	return r
}

// addPatient registers the patient in line, which is "mrn|family|given|born|ward|bed". Trailing
// fields are optional.
func (r searchFixture) addPatient(line string) {
	r.Helper()
	f := strings.Split(line+"|||||", "|")
	p, err := r.RegisterPatient(r.Context(), ward.Demographics{MRN: f[0], FamilyName: f[1], GivenName: f[2], BirthDate: f[3]},
		ward.Location{WardID: f[4], Bed: f[5]}, vitals.Now())
	must.PanicOnError(err)
	r.idsByMRN[f[0]] = p.ID
}

func (r searchFixture) fetchPage(q patientsearch.Query) (store.Page[ward.Patient], error) {
	s, err := patientsearch.PrepareSearch(r.Context(), r.db, q, testWards)
	if err != nil {
		return store.Page[ward.Patient]{}, err
	}
	return s.FetchPage(r.Context())
}

// findMRNs returns the record numbers on all of q's pages.
func (r searchFixture) findMRNs(q patientsearch.Query) (numbers []string) {
	r.Helper()
	for {
		page, err := r.fetchPage(q)
		must.PanicOnError(err)
		if page.NextCursor != "" && len(page.Items) != q.PageSize || q.PageCursor != "" && len(page.Items) == 0 {
			r.Fatalf("%q: a page of %d for a limit of %d", q.SearchText, len(page.Items), q.PageSize)
		}
		for _, p := range page.Items {
			numbers = append(numbers, p.MRN)
		}
		q.PageCursor = page.NextCursor
		if q.PageCursor == "" {
			return numbers
		}
	}
}

func (r searchFixture) expectMRNs(q patientsearch.Query, expected string) {
	r.Helper()
	for _, q.PageSize = range []int{1, 100} {
		if got := strings.Join(r.findMRNs(q), " "); got != expected {
			r.Errorf("%+v found %q, expected %q", q, got, expected)
		}
	}
}

func newAdminQuery(text string) patientsearch.Query {
	return patientsearch.Query{SearchText: text, AccessScope: patientsearch.AccessScope{IncludesAllWards: true}}
}

func TestSearch_MatchesCommonQuerySpellings(t *testing.T) {
	t.Parallel()
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		r := newSearchFixture(t, db)
		for _, line := range []string{
			"H-0012345|Smith|John|1954-03-27|icu|B7",
			"H-0012|Smithson|Joan|1961-04-05",
			"a|Smith-Jones|Anne-Marie|1961-05-04|4|12",
			"b|O’Brien|Seán",
			"c|Weiß|Jürgen",
			"d|Løvgren|Łukasz",
			"e|van der Berg|Zoë",
			"f|王|小明",
			"g|欧阳娜娜",
			"i|Nguyễn|Thị Đào",
			"j|김|민준",
			"k|$where|(.*)",
			"l|Παπαδόπουλος|ΝΙΚΟΣ",
			"9434765919|McDonald|Ash",
			"--|Li|Li",
		} {
			r.addPatient(line)
		}
		must.Get(r.LinkDevice(t.Context(), r.idsByMRN["a"], "MON-1", vitals.Span{From: 1, To: vitals.Forever}))
		must.Get(r.LinkDevice(t.Context(), r.idsByMRN["b"], "MON-2", vitals.Span{From: 1, To: 2}))

		for expected, queries := range map[string][]string{
			"H-0012345": {"john smith", "SMITH, JOHN", "joh smi", "h-0012345", "h0012345", "345", "smith 2345",
				"1954-03-27", "27/03/1954", "3/27/54", "27.3.1954", "19540327", "270354", "27 Mar 1954", "March 27th, 1954",
				"27-mar-54", "1954年3月27日", "smith 27 03 1954", "1954-03", "icu", "intensive care", "ICU b7", "bed B7", "smith icu"},
			"H-0012345 a H-0012": {"smith", "  Smi "},
			"H-0012 H-0012345":   {"H-0012"},
			"a H-0012":           {"04/05/1961", "5/4/61"},
			"a":                  {"1961-05-04", "jones", "smith jones marie", "smithjones", "annemarie", "ward 4", "ash ward bed 12", "4 12", "MON-1", "mon-1"},
			"a 9434765919":       {"a"},
			"b":                  {"o'brien", "obrien", "o brien", "brien sean", "O´Brien", "sea\u0301n"},
			"c":                  {"weiss", "WEIẞ", "jurgen", "juergen"},
			"d":                  {"lovgren lukasz", "loevgren", "ŁUK"},
			"e":                  {"berg", "vanderberg", "zoe van der berg"},
			"f":                  {"王小明", "王 小明", "小明", "小明王", "王小", "王　小明"},
			"g":                  {"欧阳", "娜娜", "欧阳 娜娜"},
			"i":                  {"nguyen thi dao", "dao"},
			"j":                  {"김민준", "민준"},
			"k":                  {"$where", ".*"},
			"l":                  {"παπαδοπουλος νικος"},
			"9434765919":         {"943 476 5919", "９４３４", "mc donald", "ash"},
			"--":                 {"--", "li li"},
			"":                   {"smi.*", "sm.th", "^[s]mith$", `{"$ne":null}`, "%", "\x00\xff", "mith", "45", "MON-2", "john john", "john icu 12"},
		} {
			for _, text := range queries {
				r.expectMRNs(newAdminQuery(text), expected)
			}
		}
	})
}

func TestSearch_ReflectsUpdatesWithinAccessScope(t *testing.T) {
	t.Parallel()
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		ctx, r := t.Context(), newSearchFixture(t, db)
		for _, line := range []string{"n1|Amis|Eve||icu|1", "n2|Baker|Eve||4|1", "n3|Cole|Eve", "n4|Dunn|Eve||icu|2"} {
			r.addPatient(line)
		}
		onICU := func(text string) patientsearch.Query {
			return patientsearch.Query{SearchText: text, AccessScope: patientsearch.AccessScope{WardIDs: []string{"icu"}}}
		}
		r.expectMRNs(newAdminQuery(""), "n1 n2 n4 n3")
		r.expectMRNs(onICU(""), "n1 n4")
		r.expectMRNs(patientsearch.Query{SearchText: "eve", AccessScope: patientsearch.AccessScope{WardIDs: []string{"icu", "4", "icu"}}}, "n2 n1 n4")
		for _, text := range []string{"n2", "n3", "baker", "ash ward"} {
			r.expectMRNs(onICU(text), "")
		}
		r.expectMRNs(patientsearch.Query{SearchText: "eve"}, "")
		r.expectMRNs(patientsearch.Query{SearchText: "eve", AccessScope: patientsearch.AccessScope{WardIDs: []string{""}}}, "")

		must.Get(r.Discharge(ctx, r.idsByMRN["n1"], vitals.Now()))
		r.expectMRNs(onICU("eve"), "n4 n1")
		r.expectMRNs(patientsearch.Query{CurrentWardID: "icu", AccessScope: patientsearch.AccessScope{IncludesAllWards: true}}, "n4")
		must.Get(r.Transfer(ctx, r.idsByMRN["n4"], ward.Location{WardID: "4"}, vitals.Now()))
		r.expectMRNs(onICU("eve"), "n1")

		must.Get(r.UpdateDemographics(ctx, r.idsByMRN["n2"], ward.Demographics{MRN: "n2", FamilyName: "Young"}))
		r.expectMRNs(newAdminQuery("baker"), "")
		r.expectMRNs(newAdminQuery("young"), "n2")
		must.Get(r.MergePatients(ctx, r.idsByMRN["n2"], r.idsByMRN["n3"], vitals.Now()))
		r.expectMRNs(newAdminQuery("n3"), "n2")
		r.expectMRNs(newAdminQuery("cole"), "")
		r.expectMRNs(newAdminQuery("n"), "n2 n4 n1")
		r.expectMRNs(newAdminQuery(""), "n4 n2 n1")
	})
}

func TestSearch_RejectsInvalidQueries(t *testing.T) {
	r := newSearchFixture(t, storetest.OpenSQLite(t))
	for _, q := range []patientsearch.Query{
		{PageSize: 1, SearchText: strings.Repeat("é", 201)}, {PageSize: 1, SearchText: strings.Repeat("a ", 17)}, {PageSize: 0},
		{PageSize: 1, PageCursor: "nonsense"}, {PageSize: 1, PageCursor: "-1.0.0:"}, {PageSize: 1, PageCursor: "1.9.0:x"},
	} {
		if _, err := r.fetchPage(q); !apperr.Invalid.Is(err) {
			t.Errorf("%+v: %v", q, err)
		}
	}
}

func TestSearch_FindsPatientWithMaximumKeyCount(t *testing.T) {
	ctx, r := t.Context(), newSearchFixture(t, storetest.OpenSQLite(t))
	var names [2]string
	for i := range 40 {
		names[i%2] += fmt.Sprintf("%cü%cﷺ ", 'a'+i%26, 'a'+i/26)
	}
	r.addPatient("first|" + names[0] + "|" + names[1] + "|1950-01-01|icu|" + strings.Repeat("𠀀", 200))
	for i := range 110 {
		must.Get(r.AddWard(ctx, ward.Ward{ID: fmt.Sprintf("%064d", i)}))
	}
	// All the transfers and record number changes share one transaction for speed, because each
	// commit rewrites all of the patient's index keys.
	must.NoError(t, r.Update(ctx, func(tx *ward.Transaction) error {
		p := must.Get(tx.GetPatient(ctx, r.idsByMRN["first"]))
		for i := range 110 {
			must.NoError(t, tx.Transfer(ctx, p, ward.Location{WardID: fmt.Sprintf("%064d", i), Bed: strings.Repeat("ﷺ", 200)}, vitals.Now()))
		}
		for i := range 50 {
			must.NoError(t, tx.ChangeMRN(ctx, p, fmt.Sprint(i, strings.Repeat("𠀀", 190), i)))
		}
		return nil
	}))
	if found := r.findMRNs(patientsearch.Query{SearchText: "firs", AccessScope: patientsearch.AccessScope{IncludesAllWards: true}, PageSize: 1}); len(found) != 1 || slices.Contains(found, "first") {
		t.Errorf("found %q", found)
	}
}
