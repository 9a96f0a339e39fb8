package lookup

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/patientsearch"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/lookup/opensearch"
	"github.com/wardwire/wardwire/test/regiontest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

// An indexFixture is a lookupFixture with a search server.
type indexFixture struct {
	lookupFixture
	openSearchURL    string
	openSearchClient *opensearch.Client
}

// RunReindexCommandTest tests the reindex command against the OpenSearch server at url, so that all
// tests share one server. The external test package sets it, because this package cannot import the
// whole-site fixture.
var RunReindexCommandTest func(t *testing.T, url string)

func TestWorker_MaintainsAndQueriesOpenSearchIndex(t *testing.T) {
	t.Parallel()
	url := testenv.GetOrStartOpenSearch(t)
	for name, test := range map[string]func(indexFixture){
		"fuzzy matches follow exact matches":                   testFuzzyMatchesFollowExactMatches,
		"a stale index shows nothing stale, and hides nobody":  testStaleIndexReturnsCurrentResults,
		"a change survives a worker that failed to publish it": testChangeSurvivesWorkerFailure,
		"searches go on while the server is down":              testSearchSurvivesIndexOutage,
		"a rebuild leaves no gap":                              testRebuildMissesNoPatient,
		"a missing or newer index is rebuilt automatically":    testInconsistentIndexIsRebuilt,
		"an old document cannot replace a newer":               testOlderDocumentVersionIsRejected,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newIndexFixture(t, url, storetest.OpenSQLite(t), openEmbeddedBroker(t)))
		})
	}
	t.Run("the reindex command waits for the new index", func(t *testing.T) {
		t.Parallel()
		RunReindexCommandTest(t, url)
	})
	t.Run("on MongoDB and RabbitMQ a standby takes over", func(t *testing.T) {
		t.Parallel()
		testChangeSurvivesWorkerFailure(newIndexFixture(t, url, storetest.OpenMongo(t, testenv.NewMongoDatabase(t)), openRabbitBroker(t, testenv.NewAMQPVirtualHost(t))))
	})
}

func newIndexFixture(t *testing.T, url string, db store.Store, broker queue.Broker) indexFixture {
	h := indexFixture{lookupFixture: newLookupFixture(t, db, broker), openSearchURL: url}
	h.openSearchClient = h.newOpenSearchClient(url)
	t.Cleanup(func() {
		s, _ := indexStateCollection.GetOrZero(context.Background(), db, indexStateRecordID)
		for _, name := range append(s.listLiveAndRebuildingIndexes(), s.IndexNamesToDelete...) {
			must.NoError(t, h.openSearchClient.DeleteIndex(context.Background(), name))
		}
	})
	return h
}

func (h indexFixture) newOpenSearchClient(url string) *opensearch.Client {
	client, err := opensearch.New(url)
	must.NoError(h, err)
	h.Cleanup(func() { client.Close() })
	return client
}

func (h indexFixture) startIndexingWorker(url string, broker queue.Broker) (*Worker, func()) {
	return startWorker(h, Config{Broker: broker, Store: h.db, SearchClient: h.newOpenSearchClient(url)})
}

func (h indexFixture) addPatient(mrn, name, wardID string) string {
	return h.admitPatient(mrn, name, ward.Location{WardID: wardID}, vitals.Now())
}

// waitForMRNs repeats q until it finds the expected record numbers, which allows for index lag and
// timeouts.
func (h indexFixture) waitForMRNs(q patientsearch.Query, expected string) {
	h.Helper()
	testenv.WaitUntil(h, fmt.Sprintf("%+v to find %q", q, expected), func() bool { return h.searchAndJoinMRNs(q) == expected })
}

func newTextQuery(text string) patientsearch.Query {
	return patientsearch.Query{SearchText: text, AccessScope: allWardsScope, PageSize: 100}
}

// waitForNewIndex waits until a search index other than oldIndexName is live and completely built,
// and returns that index's name.
func (h indexFixture) waitForNewIndex(oldIndexName string) string {
	var s indexState
	testenv.WaitUntil(h, "a new index", func() bool {
		s, _ = indexStateCollection.GetOrZero(h.Context(), h.db, indexStateRecordID)
		return s.LiveIndexName != "" && s.LiveIndexName != oldIndexName && s.RebuildingIndexName == "" && len(s.IndexNamesToDelete) == 0
	})
	return s.LiveIndexName
}

// A failingBroker fails every Publish while isFailing is set, to simulate a crashed process.
type failingBroker struct {
	queue.Broker
	isFailing    atomic.Bool
	failureCount atomic.Int64
}

func (m *failingBroker) Publish(ctx context.Context, q queue.Spec, body []byte) error {
	if m.isFailing.Load() {
		m.failureCount.Add(1)
		return errors.New("muted")
	}
	return m.Broker.Publish(ctx, q, body)
}

func testFuzzyMatchesFollowExactMatches(h indexFixture) {
	h.addPatient("n1001", "Johnson", "")
	h.startIndexingWorker(h.openSearchURL, h.broker)
	h.addPatient("n1002", "Jonson", "")
	h.addPatient("n1003", "Jonsen", "icu")
	h.addPatient("n1004", "Jansen", "ash")
	h.addPatient("n1005", "Okafor", "icu")

	for _, limit := range []int{100, 1, 2} {
		h.waitForMRNs(patientsearch.Query{SearchText: "jonson", AccessScope: allWardsScope, PageSize: limit}, "n1002 n1003 n1001 n1004")
	}
	h.waitForMRNs(newTextQuery("robni OKAFRO"), "n1005")
	h.waitForMRNs(newTextQuery("okafro 27/3/54"), "n1005")
	h.waitForMRNs(patientsearch.Query{SearchText: "jonson", AccessScope: patientsearch.AccessScope{WardIDs: []string{"ash"}}, PageSize: 9}, "n1004")
	h.waitForMRNs(patientsearch.Query{SearchText: "jonson", CurrentWardID: "icu", AccessScope: allWardsScope, PageSize: 9}, "n1003")
	h.expectMRNs("jonson", patientsearch.AccessScope{}, "")
	for _, text := range []string{"n1006", "okafor 28/3/54", "jo*", `" OR x:/.*/`} {
		h.expectMRNs(text, allWardsScope, "")
	}
}

func testStaleIndexReturnsCurrentResults(h indexFixture) {
	ctx, broker := h.Context(), &failingBroker{Broker: h.broker}
	renamed, moved, merged := h.addPatient("n1", "Okafor", "icu"), h.addPatient("n2", "Lindqvist", "icu"), h.addPatient("n3", "Brennan", "")
	h.startIndexingWorker(h.openSearchURL, broker)
	h.waitForMRNs(newTextQuery("okafro"), "n1")

	broker.isFailing.Store(true)
	must.Get(h.UpdateDemographics(ctx, renamed, ward.Demographics{MRN: "n1", FamilyName: "Adeyemi"}))
	must.Get(h.Transfer(ctx, moved, ward.Location{WardID: "ash"}, vitals.Now()))
	must.Get(h.MergePatients(ctx, renamed, merged, vitals.Now()))
	h.addPatient("n4", "Newcomer", "icu")

	h.waitForMRNs(newTextQuery("lindqvsit"), "n2")
	h.expectMRNs("lindqvsit", patientsearch.AccessScope{WardIDs: []string{"icu"}}, "")
	h.expectMRNs("okafro", allWardsScope, "")
	h.expectMRNs("brennen", allWardsScope, "")
	h.expectMRNs("newcomer", allWardsScope, "n4")

	broker.isFailing.Store(false)
	h.waitForMRNs(newTextQuery("adeyeim"), "n1")
	testenv.WaitUntil(h, "the merged record to leave the index", func() bool { // the merge was queued after the name change, so it may not be indexed yet
		hits, err := h.openSearchClient.SearchFuzzy(ctx, h.waitForNewIndex(""), opensearch.FuzzyQuery{SearchText: "brennen", MaxHitCount: 1})
		return err == nil && len(hits) == 0
	})
}

func testChangeSurvivesWorkerFailure(h indexFixture) {
	broker := &failingBroker{Broker: h.broker}
	_, stop := h.startIndexingWorker(h.openSearchURL, broker)
	index := h.waitForNewIndex("")
	broker.isFailing.Store(true)
	h.addPatient("n1", "Okafor", "")
	testenv.WaitUntil(h, "a publish to fail twice", func() bool { return broker.failureCount.Load() > 1 })
	stop()
	h.addPatient("n2", "Lindqvist", "")

	_, stop = h.startIndexingWorker(h.openSearchURL, h.broker)
	h.startIndexingWorker(h.openSearchURL, h.broker)
	h.waitForMRNs(newTextQuery("okafro"), "n1")
	h.waitForMRNs(newTextQuery("lindqvsit"), "n2")
	stop()
	h.addPatient("n3", "Brennan", "")
	h.waitForMRNs(newTextQuery("brennen"), "n3")
	if now := h.waitForNewIndex(""); now != index {
		h.Error("it took a rebuild")
	}
}

func testSearchSurvivesIndexOutage(h indexFixture) {
	proxy, url := testenv.NewProxyForURL(h, h.openSearchURL)
	h.addPatient("n1", "Okafor", "")
	w, _ := h.startIndexingWorker(url, h.broker)
	h.waitForMRNs(newTextQuery("okafro"), "n1")

	proxy.StartBlackHole()
	h.addPatient("n2", "Okafor", "icu")
	for range 20 {
		h.expectMRNs("okafor", allWardsScope, "n2 n1")
	}
	must.NoError(h, w.Ready())
	proxy.RefuseConnections()
	if status, err := h.GetIndexStatus(h.Context(), lookupapi.IndexStatusRequest{}); err != nil || status.UnavailableReason == "" {
		h.Errorf("the status is %+v, %v", status, err)
	}
	proxy.ClearFaults()
	h.waitForMRNs(newTextQuery("okafro"), "n2 n1")
}

func testRebuildMissesNoPatient(h indexFixture) {
	ctx := h.Context()
	must.NoError(h, store.RunTransaction(ctx, h.db, func(tx *store.Tx) error {
		unkeyed := ward.PatientCollection()
		unkeyed.GetIndexKeys = nil
		for n := range maxPatientsPerBatch + 1 {
			unkeyed.Put(tx, regiontest.GeneratePatient(n))
		}
		return nil
	}))
	h.addPatient("n1", "Okafor", "")
	h.startIndexingWorker(h.openSearchURL, h.broker)
	old := h.waitForNewIndex("")

	status, err := h.GetIndexStatus(ctx, lookupapi.IndexStatusRequest{ShouldStartRebuild: true})
	must.NoError(h, err)
	var added []string
	for ; status.IsRebuilding; status, _ = h.GetIndexStatus(ctx, lookupapi.IndexStatusRequest{}) {
		hits, err := h.openSearchClient.SearchFuzzy(ctx, status.ActiveIndexName, opensearch.FuzzyQuery{SearchText: "okafro", MaxHitCount: 9})
		if now, _ := indexStateCollection.GetOrZero(ctx, h.db, indexStateRecordID); len(hits) != 1 && now.LiveIndexName == status.ActiveIndexName {
			h.Fatalf("in mid-rebuild the live index gave %v, %v", hits, err)
		}
		if len(added) < 100 {
			added = append(added, h.addPatient(fmt.Sprint("m", len(added)), "Lindqvist", ""))
		}
	}
	index := h.waitForNewIndex(old)
	testenv.WaitUntil(h, "those added meanwhile", func() bool {
		hits, _ := h.openSearchClient.SearchFuzzy(ctx, index, opensearch.FuzzyQuery{SearchText: "lindqvsit", MaxHitCount: 200})
		return len(hits) == len(added)
	})
	if exists, err := h.openSearchClient.HasIndex(ctx, old); exists || err != nil || status.RebuildRecordCount < maxPatientsPerBatch+2 {
		h.Errorf("copied %d; the old index exists: %v, %v", status.RebuildRecordCount, exists, err)
	}
}

func testInconsistentIndexIsRebuilt(h indexFixture) {
	ctx := h.Context()
	id := h.addPatient("n1", "Okafor", "")
	w, stop := h.startIndexingWorker(h.openSearchURL, h.broker)
	index := h.waitForNewIndex("")

	must.NoError(h, h.openSearchClient.DeleteIndex(ctx, index))
	must.NoError(h, w.publishChangedPatientIDs(ctx, nil))
	index = h.waitForNewIndex(index)

	must.NoError(h, h.broker.Publish(ctx, topology.SearchIndexQueue, []byte("noise")))
	index = h.waitForNewIndex(index)

	must.NoError(h, h.openSearchClient.PutDocuments(ctx, index, []opensearch.PatientDocument{{PatientID: id, RecordVersion: 99}}))
	must.Get(h.UpdateDemographics(ctx, id, ward.Demographics{MRN: "n1", FamilyName: "Adeyemi"}))
	h.waitForNewIndex(index)

	stop()
	h.addPatient("n2", "Lindqvist", "")
	must.Get(w.updateIndexState(ctx, func(s *indexState) { s.ChangeLogPosition = "another store's" }))
	h.startIndexingWorker(h.openSearchURL, h.broker)
	h.waitForMRNs(newTextQuery("lindqvsit"), "n2")
	h.waitForMRNs(newTextQuery("adeyeim"), "n1")
}

func testOlderDocumentVersionIsRejected(h indexFixture) {
	ctx := h.Context()
	_, stop := h.startIndexingWorker(h.openSearchURL, h.broker)
	index := h.waitForNewIndex("")
	stop()
	put := func(name string, version int64, term string) error {
		return h.openSearchClient.PutDocuments(ctx, name, []opensearch.PatientDocument{{PatientID: "p", RecordVersion: version, SearchTerms: []string{term}}})
	}
	must.NoError(h, errors.Join(put(index, 2, "adeyemi"), put(index, 2, "adeyemi")))
	if err := put(index, 1, "okafor"); !errors.Is(err, opensearch.ErrVersionConflict) {
		h.Errorf("an old version gave %v", err)
	}
	must.NoError(h, h.openSearchClient.RefreshIndex(ctx, index))
	hits, err := h.openSearchClient.SearchFuzzy(ctx, index, opensearch.FuzzyQuery{SearchText: "adeyeim", MaxHitCount: 1})
	if err != nil || len(hits) != 1 || !slices.Equal(hits[0].Terms, []string{"adeyemi"}) {
		h.Errorf("the index has %v, %v", hits, err)
	}

	err = put(index+"-gone", 1, "okafor")
	if _, absent := servers.CallJSONAPI(ctx, http.MethodGet, h.openSearchURL+"/"+index+"-gone", ""); err == nil || absent == nil {
		h.Errorf("a write to a missing index gave %v, and made one: %v", err, absent == nil)
	}
}
