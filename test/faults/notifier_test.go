package faults

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// chainStepChannels holds the channel of each step of the ward's chain.
var chainStepChannels = []string{"first", "second", "third"}

// A stepKey identifies one step of the alert at one bed.
type stepKey struct{ bed, channelID string }

// A stepReceiver is the webhook server of every channel. While isHolding is set, it records
// requests and answers none.
type stepReceiver struct {
	mu               sync.Mutex
	isHolding        bool
	messageIDsByStep map[stepKey][]string
	alertIDsByBed    map[string]string
}

func (r *stepReceiver) ServeHTTP(_ http.ResponseWriter, request *http.Request) {
	var payload struct{ Data struct{ ID, Bed string } }
	_ = json.NewDecoder(request.Body).Decode(&payload) // an unreadable body matches no step
	key := stepKey{payload.Data.Bed, strings.TrimPrefix(request.URL.Path, "/")}
	r.mu.Lock()
	r.messageIDsByStep[key] = append(r.messageIDsByStep[key], request.Header.Get("Webhook-Id"))
	r.alertIDsByBed[key.bed] = payload.Data.ID
	isHolding := r.isHolding
	r.mu.Unlock()
	if isHolding {
		<-request.Context().Done()
	}
}

func (r *stepReceiver) setHolding(isHolding bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isHolding = isHolding
}

func (r *stepReceiver) listMessageIDs(key stepKey) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.messageIDsByStep[key])
}

// A notifierFaultHarness is a site with one ward, whose chain has a step each second.
type notifierFaultHarness struct {
	*sitetest.Site
	receiver *stepReceiver
	devices  []sitetest.Device // of beds 0, 1 and so on
}

func newNotifierFaultHarness(site *sitetest.Site, bedCount int) notifierFaultHarness {
	h := notifierFaultHarness{Site: site, receiver: &stepReceiver{messageIDsByStep: map[stepKey][]string{}, alertIDsByBed: map[string]string{}}}
	server := httptest.NewServer(h.receiver)
	site.T.Cleanup(server.Close)
	for index := range bedCount {
		h.devices = append(h.devices, site.AddDevice(fmt.Sprint("m", index)))
		site.LinkDevice(site.AdmitPatient("icu", fmt.Sprint(index), "Okafor"), h.devices[index].ID, time.Now().Add(-time.Minute))
	}
	var steps []sitetest.JSONObject
	for index, id := range chainStepChannels {
		site.CallAPI(http.MethodPut, "/channels/"+id, sitetest.JSONObject{"type": "webhook", "url": server.URL + "/" + id, "secret": strings.Repeat("A", 44)})
		steps = append(steps, sitetest.JSONObject{"after_seconds": index, "notify": []string{"channel:" + id}})
	}
	site.CallAPI(http.MethodPut, "/wards/icu/escalation", sitetest.JSONObject{"high": steps})
	return h
}

// raiseAlertAndInjectFault raises an alert at bedIndex, and calls injectFault while the request of
// its first step is unanswered. It then checks that every step arrives, that the first is repeated,
// and that repeats have the same id.
func (h notifierFaultHarness) raiseAlertAndInjectFault(bedIndex int, injectFault func()) {
	h.T.Helper()
	bed := fmt.Sprint(bedIndex)
	countRequests := func(channelID string) int { return len(h.receiver.listMessageIDs(stepKey{bed, channelID})) }
	h.receiver.setHolding(true)
	h.devices[bedIndex].Publish(sitetest.FormatHeartRatePayload(time.Now(), 20))
	testenv.WaitUntil(h.T, "the first step", func() bool { return countRequests("first") > 0 })
	h.receiver.setHolding(false)
	injectFault()
	testenv.WaitUntil(h.T, "a repeat, and the other steps", func() bool {
		return countRequests("first") > 1 && countRequests("second") > 0 && countRequests("third") > 0
	})
	for _, channelID := range chainStepChannels {
		if ids := h.receiver.listMessageIDs(stepKey{bed, channelID}); len(slices.Compact(ids)) != 1 {
			h.T.Errorf("bed %s: the requests to %s have several ids: %q", bed, channelID, ids)
		}
	}
}

// waitForDeliveryRecords waits until the API lists every step of every bed's alert as delivered.
func (h notifierFaultHarness) waitForDeliveryRecords() {
	h.T.Helper()
	for index := range h.devices {
		h.receiver.mu.Lock()
		alertID := h.receiver.alertIDsByBed[fmt.Sprint(index)]
		h.receiver.mu.Unlock()
		testenv.WaitUntil(h.T, "the delivery records", func() bool {
			var page struct{ Items []notifications.Delivery }
			err := h.Do(h.T.Context(), http.MethodGet, "/alerts/"+alertID+"/deliveries", nil, &page)
			return err == nil && len(page.Items) == len(chainStepChannels) &&
				!slices.ContainsFunc(page.Items, func(d notifications.Delivery) bool { return d.State != notifications.StateDelivered })
		})
	}
}

func TestNotifier_EmbeddedLosesNoStepWhenKilled(t *testing.T) {
	t.Parallel()
	process := sitetest.StartProcess(t, sitetest.BackEnds{}, t.TempDir())
	h := newNotifierFaultHarness(process.Site, 1)
	h.raiseAlertAndInjectFault(0, func() {
		process.Kill()
		process.Start()
	})
	h.waitForDeliveryRecords()
}

func TestNotifier_LosesNoStepWhenRolesAreKilledOrStoreIsDown(t *testing.T) {
	t.Parallel()
	backEnds := sitetest.NewServerBackEnds(t)
	mongoProxy, mongoURL := testenv.NewProxyForURL(t, backEnds.MongoURL)
	backEnds.MongoURL = mongoURL
	directory := t.TempDir()
	waitUntilActive := func(p *sitetest.Process) {
		testenv.WaitUntil(t, "a notifier to be active", func() bool { return p.FetchMetricValue("wardwire_notifier_active") == 1 })
	}
	front := sitetest.StartProcess(t, backEnds, directory, "--roles", "hub,api,writer")
	notifier := sitetest.StartProcess(t, backEnds, directory, "--roles", "notifier")
	waitUntilActive(notifier)
	monitor := sitetest.StartProcess(t, backEnds, directory, "--roles", "monitor") // includes a standby notifier
	h := newNotifierFaultHarness(front.Site, 3)

	h.raiseAlertAndInjectFault(0, notifier.Kill)
	waitUntilActive(monitor)
	notifier.Start()
	notifier.WaitUntilReady()

	h.raiseAlertAndInjectFault(1, monitor.Kill) // the remaining steps need no monitor
	waitUntilActive(notifier)
	monitor.Start()
	monitor.WaitUntilReady()

	mongoProxy.RefuseConnections()
	mongoProxy.CloseConnections()
	h.raiseAlertAndInjectFault(2, notifier.Kill) // the standby takes over without the store
	mongoProxy.ClearFaults()
	h.waitForDeliveryRecords()

	// With no notifier running, the records can come only from the store.
	monitor.Stop()
	h.waitForDeliveryRecords()
}
