package notifier

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/pipeline/envelope"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/embedded"
	"github.com/wardwire/wardwire/internal/platform/retry"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/internal/rpcapi/notifierapi"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/bubble"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const testWardID = "icu"

var testStaffNames = map[string]string{"ann": "Ann", "bob": "Bob", "cat": "Cat"}

// A sentMessage is one attempt that a fake channel has seen.
type sentMessage struct {
	notifications.Message
	sentAt time.Time
}

// A fakeChannel is the Sender of one channel. Its fields are guarded by mu.
type fakeChannel struct {
	mu       sync.Mutex
	latency  time.Duration
	isDown   bool
	attempts []sentMessage
	accepted []sentMessage
}

func (c *fakeChannel) Send(ctx context.Context, m notifications.Message) error {
	c.mu.Lock()
	c.attempts = append(c.attempts, sentMessage{m, time.Now()})
	latency := c.latency
	c.mu.Unlock()
	if err := retry.Sleep(ctx, latency); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isDown {
		return errors.New("the server answered 500")
	}
	c.accepted = append(c.accepted, sentMessage{m, time.Now()})
	return nil
}

func (*fakeChannel) Close() {}

func (c *fakeChannel) setBehaviour(latency time.Duration, isDown bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latency = latency
	c.isDown = isDown
}

func (c *fakeChannel) listAttempts() []sentMessage {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.attempts)
}

func (c *fakeChannel) listAccepted() []sentMessage {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.accepted)
}

// A journalFaultBroker is a Broker whose Publish never completes while isHung is set.
type journalFaultBroker struct {
	queue.Broker
	isHung *atomic.Bool
}

func (b journalFaultBroker) Publish(ctx context.Context, destination queue.Spec, body []byte) error {
	if b.isHung.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	return b.Broker.Publish(ctx, destination, body)
}

// A fixture is a notifier on the embedded back ends. It also plays the monitor, and the phones.
type fixture struct {
	t            *testing.T
	db           store.Store
	broker       queue.Broker
	service      *notifications.Service
	channelsByID map[string]*fakeChannel
	notifier     *Notifier
	stopNotifier func()

	isJournalHung atomic.Bool

	mu                sync.Mutex
	alertsByID        map[string]alerts.Alert
	escalatedAlertIDs []string
	livePhoneUserIDs  []string
}

func runOnFakeTime(t *testing.T, test func(*testing.T, *fixture)) {
	bubble.RunWithFakeClock(t, func(t *testing.T) {
		f := &fixture{t: t, db: storetest.OpenSQLite(t), alertsByID: map[string]alerts.Alert{}, channelsByID: map[string]*fakeChannel{notifications.EscalationChannelID: {}}}
		f.broker = must.Get(embedded.Open(filepath.Join(t.TempDir(), "queue"), testenv.NewLogger(t)))
		t.Cleanup(func() { f.broker.Close() })
		f.service = notifications.NewService(f.db)
		must.Get(ward.NewService(f.db).AddWard(t.Context(), ward.Ward{ID: testWardID, Name: "Intensive care"}))
		for id, settings := range map[string]notifications.ChannelSettings{
			"pager":      {Type: notifications.ChannelNtfy, URL: "http://127.0.0.1:1/pager"},
			"backup":     {Type: notifications.ChannelNtfy, URL: "http://127.0.0.1:1/backup"},
			"middleware": {Type: notifications.ChannelHL7, URL: "mllp://127.0.0.1:1"},
		} {
			must.Get(f.service.SetChannel(t.Context(), notifications.Channel{ID: id, ChannelSettings: settings}))
			f.channelsByID[id] = &fakeChannel{}
		}
		f.startNotifier()
		test(t, f)
	})
}

func (f *fixture) startNotifier() {
	log := testenv.NewLogger(f.t)
	c := cache.New(f.db, log)
	n := New(Config{
		Broker: journalFaultBroker{f.broker, &f.isJournalHung}, Cache: c, Tables: notifications.NewTables(c), Wards: ward.NewWardTable(c), Monitor: f, Log: log, Metrics: prometheus.NewRegistry(),
		NewSender:         func(channel notifications.Channel) notifications.Sender { return f.channelsByID[channel.ID] },
		EscalationChannel: &notifications.Channel{ID: notifications.EscalationChannelID, ChannelSettings: notifications.ChannelSettings{Type: notifications.ChannelWebhook}},
	})
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = c.Run(ctx) })
	running.Go(func() { must.PanicOnError(n.Run(ctx)) })
	f.notifier = n
	f.stopNotifier = func() { cancel(); running.Wait() }
	f.t.Cleanup(f.stopNotifier)
	testenv.WaitUntil(f.t, "the notifier to serve", func() bool {
		synctest.Wait()
		_, err := notifierapi.GetStatus.Call(ctx, f.broker, struct{}{})
		return err == nil
	})
}

func (f *fixture) restartNotifier() {
	f.stopNotifier()
	f.startNotifier()
}

func (f *fixture) ListOpenAlerts(_ context.Context, q monitorapi.AlertQuery) ([]alerts.Alert, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	open := slices.DeleteFunc(slices.SortedFunc(maps.Values(f.alertsByID), alerts.CompareByUrgency), func(a alerts.Alert) bool {
		return a.EndedAt != 0 || a.UrgencySortKey() <= q.AfterSortKey
	})
	return open[:min(len(open), q.Limit)], nil
}

func (f *fixture) MarkAlertsEscalated(_ context.Context, alertIDs []string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.escalatedAlertIDs = append(f.escalatedAlertIDs, alertIDs...)
	return nil
}

func (f *fixture) wasReportedAsEscalated(alertID string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Contains(f.escalatedAlertIDs, alertID)
}

// editAlerts applies edit to each of alertIDs, which is a high alert at bed 1 if it is new, and
// publishes the revisions in one message.
func (f *fixture) editAlerts(edit func(*alerts.Alert), alertIDs ...string) {
	var e envelope.Envelope
	f.mu.Lock()
	for _, id := range alertIDs {
		a, exists := f.alertsByID[id]
		if !exists {
			a = alerts.Alert{ID: id, WardID: testWardID, Bed: "1", Priority: alerts.PriorityHigh}
			markRaised(&a)
		}
		edit(&a)
		a.Revision++
		f.alertsByID[id] = a
		e.Entries = append(e.Entries, envelope.NewEntry(alerts.QueueEntryKind, a))
	}
	f.mu.Unlock()
	must.NoError(f.t, f.broker.Publish(f.t.Context(), topology.NotifierQueue, e.Encode()))
	synctest.Wait()
}

func (f *fixture) addAlerts(alertIDs ...string) { f.editAlerts(func(*alerts.Alert) {}, alertIDs...) }

func markRaised(a *alerts.Alert) {
	a.RaiseCount++
	a.RaisedAt = vitals.Now()
	a.AcknowledgedAt = 0
	a.AcceptedAt = 0
	a.EscalatedAt = 0
}

func markAccepted(a *alerts.Alert)     { a.AcceptedAt = vitals.Now() }
func markAcknowledged(a *alerts.Alert) { a.AcknowledgedAt = vitals.Now() }
func markEscalated(a *alerts.Alert)    { a.EscalatedAt = vitals.Now() }
func markEnded(a *alerts.Alert)        { a.EndedAt = vitals.Now() }

func formatIDs(prefix string, count int) (ids []string) {
	for index := range count {
		ids = append(ids, fmt.Sprint(prefix, index))
	}
	return ids
}

func newStep(delaySeconds int, targets ...notifications.Target) notifications.Step {
	return notifications.Step{DelaySeconds: delaySeconds, Targets: targets}
}

// setSteps makes steps the ward's chain for high and medium alerts.
func (f *fixture) setSteps(steps ...notifications.Step) {
	must.Get(f.service.SetPolicy(f.t.Context(), testWardID, notifications.Policy{High: steps, Medium: steps}, testStaffNames))
	must.NoError(f.t, f.notifier.Cache.Sync(f.t.Context()))
}

// startShift gives bed 1 to ann, with cat as her buddy and bob in charge.
func (f *fixture) startShift(length time.Duration) {
	shift := notifications.Shift{NurseIDsByBed: map[string]string{"1": "ann"}, BuddyIDsByNurse: map[string]string{"ann": "cat"}, ChargeNurseID: "bob", EndsAt: vitals.Now().Add(length)}
	must.Get(f.service.SetAssignments(f.t.Context(), testWardID, shift, func(string) bool { return true }, testStaffNames, vitals.Now()))
	must.NoError(f.t, f.notifier.Cache.Sync(f.t.Context()))
}

func (f *fixture) setLivePhones(userIDs ...string) {
	f.livePhoneUserIDs = userIDs
	f.reportFromPhones()
}

func (f *fixture) reportPresence(report notifierapi.Presence) notifierapi.Coverage {
	report.WardID = testWardID
	return must.Get(notifierapi.ReportPresence.Call(f.t.Context(), f.broker, report))
}

func (f *fixture) reportFromPhones() {
	for _, userID := range f.livePhoneUserIDs {
		report := notifierapi.Presence{PhoneUserID: userID}
		for _, call := range f.reportPresence(report).PhoneNotifications {
			report.ReceivedDeliveryIDs = append(report.ReceivedDeliveryIDs, call.DeliveryID)
		}
		f.reportPresence(report)
	}
}

// advanceTime lets secondCount seconds pass, during which the live phones report.
func (f *fixture) advanceTime(secondCount int) {
	for range secondCount {
		time.Sleep(time.Second)
		synctest.Wait()
		f.reportFromPhones()
	}
}

// assertCalledUsers checks the users whose phones should sound, given as sorted ids with spaces.
func (f *fixture) assertCalledUsers(expected string) {
	f.t.Helper()
	var userIDs []string
	for _, call := range f.reportPresence(notifierapi.Presence{}).PhoneNotifications {
		userIDs = append(userIDs, call.UserID)
	}
	slices.Sort(userIDs)
	must.Equal(f.t, strings.Join(slices.Compact(userIDs), " "), expected)
}

// assertDeliveries checks the deliveries of alertID, oldest first, each given as "TARGET STATE".
func (f *fixture) assertDeliveries(alertID string, expected ...string) {
	f.t.Helper()
	var actual []string
	for _, d := range must.Get(notifierapi.ListDeliveries.Call(f.t.Context(), f.broker, alertID)).Deliveries {
		actual = append(actual, strings.TrimSpace(fmt.Sprint(d.Target, " ", d.State, " ", d.FailureReason)))
	}
	must.Equal(f.t, actual, expected)
}

func (f *fixture) getStatus() notifierapi.Status {
	return must.Get(notifierapi.GetStatus.Call(f.t.Context(), f.broker, struct{}{}))
}

// passOn passes alert "a" on, as userID.
func (f *fixture) passOn(userID string) error {
	_, err := notifierapi.PassOnAlert.Call(f.t.Context(), f.broker, notifierapi.PassOnRequest{AlertID: "a", UserID: userID})
	return err
}
