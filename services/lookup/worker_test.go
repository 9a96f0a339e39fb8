package lookup

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/history"
	"github.com/wardwire/wardwire/internal/domain/patientsearch"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// A lookupFixture has the wards icu and ash and a lookup client, but no running worker.
type lookupFixture struct {
	*testing.T
	*ward.Service
	*lookupapi.Client
	db     store.Store
	broker queue.Broker
}

func newLookupFixture(t *testing.T, db store.Store, broker queue.Broker) lookupFixture {
	h := lookupFixture{t, ward.NewService(db), lookupapi.NewClient(broker), db, broker}
	for _, id := range []string{"icu", "ash"} {
		must.Get(h.AddWard(t.Context(), ward.Ward{ID: id}))
	}
	return h
}

func (h lookupFixture) admitPatient(mrn, name string, location ward.Location, admittedAt vitals.Time) string {
	h.Helper()
	p, err := h.RegisterPatient(h.Context(), ward.Demographics{MRN: mrn, FamilyName: name, GivenName: "Robin", BirthDate: "1954-03-27"}, location, admittedAt)
	must.PanicOnError(err)
	return p.ID
}

func TestFindBreaches_CountsOnlyLinkedReadingsOnWard(t *testing.T) {
	t.Parallel()
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		ctx, h := t.Context(), newLookupFixture(t, db, openEmbeddedBroker(t))
		startWorker(t, Config{Broker: h.broker, Store: db})
		night := vitals.Now().Add(-48 * time.Hour).TruncateToHour()
		at := func(hour int) vitals.Time { return night.Add(time.Duration(hour) * time.Hour) }
		monitored := func(name, device string, place ward.Location, from int) string {
			id := h.admitPatient(name, name, place, at(from))
			must.Get(h.LinkDevice(ctx, id, device, vitals.Span{From: at(from), To: vitals.Forever}))
			return id
		}
		icu := func(bed string) ward.Location { return ward.Location{WardID: "icu", Bed: bed} }

		must.Get(h.Discharge(ctx, monitored("earlier", "m1", icu("1"), -9), at(-1)))
		must.Get(h.Discharge(ctx, monitored("discharged", "m1", icu("1"), 0), at(3)))
		monitored("calm", "m1", icu("1"), 4)
		must.Get(h.Transfer(ctx, monitored("left", "m2", icu("2"), 0), ward.Location{WardID: "ash"}, at(4)))
		arrived := monitored("arrived", "m3", ward.Location{WardID: "ash"}, 0)
		must.Get(h.Transfer(ctx, arrived, icu("3"), at(4)))
		must.Get(h.Transfer(ctx, arrived, icu("4"), at(5)))
		monitored("later", "m4", icu("5"), 9)
		mistake := monitored("cancelled", "m5", icu("6"), 0)
		must.NoError(t, h.Update(ctx, func(c *ward.Transaction) error {
			p, err := c.GetPatient(ctx, mistake)
			must.NoError(t, err)
			return c.CancelAdmission(ctx, p, at(7))
		}))

		var readings []vitals.Reading
		for device, rates := range map[string]map[int]float64{
			"m1": {-2: 190, 1: 130, 2: 140, 3: 191, 5: 120, 6: 35, 8: 192},
			"m2": {2: 125, 4: 193}, "m3": {2: 194, 6: 150}, "m4": {2: 195, 10: 196}, "m5": {2: 197},
		} {
			for hour, rate := range rates {
				readings = append(readings, vitals.Reading{Device: device, Time: at(hour), ReceivedAt: at(hour),
					Values: []vitals.Value{{Measure: vitals.HeartRate, Number: rate}}})
			}
		}
		must.NoError(t, history.New(db).Append(ctx, readings))

		q := lookupapi.BreachQuery{WardID: "icu", StartTime: at(0), EndTime: at(8), AccessScope: allWardsScope, Threshold: history.Threshold{Measure: vitals.HeartRate, Value: 120}}
		expect := func(expected string) {
			t.Helper()
			answer, err := h.FindBreaches(ctx, q)
			must.NoError(t, err)
			var got []string
			for _, f := range answer.PatientBreaches {
				got = append(got, fmt.Sprint(f.Patient.MRN, " in ", f.BedAtFirstBreach, " at ", f.FirstReadingAt.Sub(night).Hours(), ": ", f.ReadingCount, " to ", f.WorstValue))
			}
			slices.Sort(got)
			if got := fmt.Sprintf("%s (%d, %d withheld)", strings.Join(got, "; "), answer.SearchedPatientCount, answer.OutOfScopePatientCount); got != expected {
				t.Errorf("got  %s\nexpected %s", got, expected)
			}
		}
		expect("arrived in 4 at 6: 1 to 150; discharged in 1 at 1: 2 to 140; left in 2 at 2: 1 to 125 (4, 0 withheld)")
		q.AccessScope = patientsearch.AccessScope{WardIDs: []string{"icu"}}
		expect("arrived in 4 at 6: 1 to 150; discharged in 1 at 1: 2 to 140 (3, 1 withheld)")
		q.Threshold.Value = 40
		q.Threshold.Below = true
		expect("calm in 1 at 6: 1 to 35 (3, 1 withheld)")

		q.WardID = "nowhere"
		if _, err := h.FindBreaches(ctx, q); !apperr.NotFound.Is(err) {
			t.Errorf("an unknown ward gave %v", err)
		}
	})
}

func TestWorker_FailsOverAndRequiresStoreForReadiness(t *testing.T) {
	t.Parallel()
	mongo, amqp := testenv.NewMongoDatabase(t), testenv.NewAMQPVirtualHost(t)
	h := newLookupFixture(t, storetest.OpenMongo(t, mongo), openRabbitBroker(t, amqp))
	h.admitPatient("n1", "Okafor", ward.Location{}, 0)
	proxy, proxied := testenv.NewProxyForURL(t, mongo)
	_, stopFirst := startWorker(t, Config{Broker: openRabbitBroker(t, amqp), Store: h.db})
	second, stopSecond := startWorker(t, Config{Broker: openRabbitBroker(t, amqp), Store: storetest.OpenMongo(t, proxied)})

	stopFirst()
	h.expectMRNs("oka", allWardsScope, "n1")
	proxy.RefuseConnections()
	if second.Ready() == nil {
		t.Error("a worker with no store is ready")
	}
	proxy.ClearFaults()
	stopSecond()
	if _, err := h.SearchPatients(t.Context(), patientsearch.Query{PageSize: 1}); !errors.Is(err, queue.ErrNoWorker) || second.Ready() == nil {
		t.Errorf("with no worker: %v", err)
	}
}

func TestHandleRequest_ErrorDoesNotQuoteRequest(t *testing.T) {
	h := newLookupFixture(t, storetest.OpenSQLite(t), openEmbeddedBroker(t))
	startWorker(t, Config{Broker: h.broker, Store: h.db})
	for request, expected := range map[string]string{
		`{"format":2,"patients":"Okafor"}`: "upgrade", `{"format":1}`: "upgrade", `{"breaches":{"from":"Okafor"}}`: "cannot be read",
	} {
		reply, err := h.broker.Call(t.Context(), lookupapi.Method.Name, []byte(request))
		if err != nil || !strings.Contains(string(reply), expected) || strings.Contains(string(reply), "Okafor") {
			t.Errorf("%s gave %s, %v", request, reply, err)
		}
	}
}

// searchAndJoinMRNs runs the search q through every page, and returns the matching patients' MRNs
// separated by spaces.
func (h lookupFixture) searchAndJoinMRNs(q patientsearch.Query) string {
	h.Helper()
	var numbers []string
	for {
		page, err := h.SearchPatients(h.Context(), q)
		must.NoError(h, err)
		for _, p := range page.Items {
			numbers = append(numbers, p.MRN)
		}
		q.PageCursor = page.NextCursor
		if q.PageCursor == "" {
			return strings.Join(numbers, " ")
		}
	}
}

func (h lookupFixture) expectMRNs(text string, scope patientsearch.AccessScope, expected string) {
	h.Helper()
	if got := h.searchAndJoinMRNs(patientsearch.Query{SearchText: text, AccessScope: scope, PageSize: 100}); got != expected {
		h.Errorf("%q found %q, expected %q", text, got, expected)
	}
}
