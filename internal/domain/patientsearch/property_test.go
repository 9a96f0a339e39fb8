package patientsearch_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/patientsearch"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// The test generates names and queries from small alphabets, so that words overlap in every way and
// every scan plan is exercised.
func TestSearch_ReturnsEachMatchOnceWithAnyPlan(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	word := func(letters string, longest int) (w string) {
		for range 1 + random.IntN(longest) {
			w += string(letters[random.IntN(len(letters))])
		}
		return w
	}
	db := storetest.OpenSQLite(t)
	r, all := newSearchFixture(t, db), make([]ward.Patient, 120)
	must.PanicOnError(store.RunTransaction(t.Context(), db, func(tx *store.Tx) error {
		for i := range all {
			stay := ward.Stay{DischargedAt: vitals.Time(i % 2), Moves: []ward.Move{{Location: ward.Location{WardID: testWards[i%3%2].ID, Bed: word("a1", 2)}}}}
			all[i] = ward.Patient{ID: fmt.Sprint(i), MRNAliases: []string{word("12", 5)}, Stays: []ward.Stay{stay}, Demographics: ward.Demographics{
				MRN: fmt.Sprint(i, "-", word("12", 3)), FamilyName: word("abc", 3) + "-" + word("abc", 2), GivenName: word("abc", 3),
			}}
			ward.PatientCollection().Put(tx, all[i])
		}
		return nil
	}))

	matches := 0
	for range 100 {
		var words []string
		for range random.IntN(4) {
			words = append(words, []string{word("abc", 2), word("abc", 2), word("12", 4), "icu"}[random.IntN(4)])
		}
		q := patientsearch.Query{SearchText: strings.Join(words, " "), PageSize: 1 + random.IntN(30),
			AccessScope: []patientsearch.AccessScope{{IncludesAllWards: true}, {WardIDs: []string{"4"}}, {WardIDs: []string{"4", "icu"}}}[random.IntN(3)]}
		s, err := patientsearch.PrepareSearch(t.Context(), r.db, q, testWards)
		must.PanicOnError(err)
		var expected []string
		for _, p := range all {
			if s.MatchesPatient(p) {
				expected = append(expected, p.MRN)
			}
		}
		if got := r.findMRNs(q); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(expected))) {
			t.Fatalf("%+v\nfound %q\nexpected  %q", q, got, expected)
		}
		matches += len(expected)
	}
	if matches < 1000 {
		t.Errorf("only %d matches were compared", matches)
	}
}
