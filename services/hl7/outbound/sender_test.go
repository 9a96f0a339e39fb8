package outbound

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/exportlog"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/platform/lease"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/services/hl7/mllp"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestAcquireLease_KeepsRestoredHorizon(t *testing.T) {
	db, ctx, restored := storetest.OpenSQLite(t), t.Context(), vitals.Span{From: 1, To: 2}
	must.NoError(t, store.RunTransaction(ctx, db, func(tx *store.Tx) error { exportlog.ExtendExportedSpan(tx, restored, restored.To); return nil }))
	s := NewSender(SenderConfig{DB: db, Log: testenv.NewLogger(t)})
	if won, err := s.lease.TryAcquire(ctx); !won {
		t.Fatalf("the lease was not won: %v", err)
	}
	if got, err := exportlog.GetExportedSpan(ctx, db); got != restored {
		t.Errorf("the horizon is %v (%v), expected %v", got, err, restored)
	}
}

// A senderFixture is a Sender with messages 1 to 3 in its outbox, and a fake receiver.
type senderFixture struct {
	*Sender
	store.RecordStore
	commitFunc      func(ctx context.Context, writes []store.Record) error
	receiverAckCode string // MSA-1 of the receiver's acks
	beforeAck       func() // called before each ack

	mu                 sync.Mutex
	receivedControlIDs []string
}

func (o *senderFixture) Commit(ctx context.Context, writes []store.Record) error {
	return o.commitFunc(ctx, writes)
}

// acquireTestLease replaces the Sender's lease with a newly acquired one that expires after
// duration.
func (o *senderFixture) acquireTestLease(t *testing.T, duration time.Duration) {
	o.lease = lease.New(o.RecordStore, lease.Config{CollectionName: "test_leases", RecordID: duration.String(), HoldDuration: duration})
	must.Get(o.lease.TryAcquire(t.Context()))
}

func newSenderFixture(t *testing.T) *senderFixture {
	db, port := storetest.OpenSQLite(t), must.Get(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = port.Close() })
	o := &senderFixture{RecordStore: db, commitFunc: db.Commit, receiverAckCode: "AA", beforeAck: func() {}}
	o.Sender = NewSender(SenderConfig{ReceiverAddress: port.Addr().String(), DB: o, Log: slog.New(slog.DiscardHandler)})
	o.acquireTestLease(t, time.Hour)
	for _, id := range []string{"1", "2", "3"} {
		m := hl7log.Message{Summary: hl7log.Summary{ID: id, ReceivedOrQueuedAt: vitals.Now(), ControlID: id, Direction: hl7log.DirectionOut}, DecodedText: fmt.Sprintf("MSH|^~\\&|||||||ORU^R01|%s|P|2.6\r", id)}
		must.NoError(t, store.RunTransaction(t.Context(), db, func(tx *store.Tx) error { return hl7log.EnqueueMessage(t.Context(), tx, m) }))
	}
	go func() {
		for conn, err := port.Accept(); err == nil; conn, err = port.Accept() {
			go o.serveFakeReceiver(conn)
		}
	}()
	return o
}

func (o *senderFixture) serveFakeReceiver(conn net.Conn) {
	defer conn.Close()
	frames := bufio.NewReader(conn)
	for data, err := mllp.Read(frames); err == nil; data, err = mllp.Read(frames) {
		m := must.Get(er7.Parse(data))
		o.mu.Lock()
		o.receivedControlIDs = append(o.receivedControlIDs, m.Header().Field(10).String())
		o.mu.Unlock()
		o.beforeAck()
		_ = mllp.Write(conn, []byte(strings.Replace(string(m.BuildAck("", time.Now())), "|AA", "|"+o.receiverAckCode, 1))) // fails only if the sender has disconnected
	}
}

// drainOutbox sends messages, as runDeliveryLoop does, until the outbox is empty or ctx ends.
func (o *senderFixture) drainOutbox(ctx context.Context) {
	connection := o.newReceiverConnection()
	defer connection.close()
	for m, found, _ := hl7log.PeekOldestOutboxMessage(ctx, o.DB); found; m, found, _ = hl7log.PeekOldestOutboxMessage(ctx, o.DB) {
		_ = o.sendResult(ctx, connection, m)
	}
}

func (o *senderFixture) assertReceivedControlIDs(t *testing.T, expectedIDs ...string) {
	t.Helper()
	o.mu.Lock()
	defer o.mu.Unlock()
	if !slices.Equal(o.receivedControlIDs, expectedIDs) {
		t.Errorf("the receiver got %q, expected %q", o.receivedControlIDs, expectedIDs)
	}
}

func TestSender_StoreTimeoutCausesNoDuplicateOrMiscount(t *testing.T) {
	o, commits := newSenderFixture(t), 0
	o.commitFunc = func(ctx context.Context, writes []store.Record) error {
		switch commits++; commits {
		case 1:
			return context.DeadlineExceeded
		case 2, 6: // the commit succeeds, but reports a timeout
			return errors.Join(o.RecordStore.Commit(ctx, writes), context.DeadlineExceeded)
		}
		return o.RecordStore.Commit(ctx, writes)
	}
	o.drainOutbox(t.Context())
	o.assertReceivedControlIDs(t, "1", "2", "3")
	for range 3 {
		o.saveFeedStatus(t.Context())
	}
	feeds := must.Get(hl7log.NewMessageService(o.DB, nil).ListFeeds(t.Context(), "", 1)).Items
	if len(feeds) != 1 || feeds[0].MessageCount != 3 || feeds[0].UnsentResultCount != 0 || feeds[0].LastMessageAt == 0 {
		t.Errorf("the feed is %+v, expected 3 sent and none waiting", feeds)
	}
}

func TestSaveDeliveryState_IgnoresDeletedMessage(t *testing.T) {
	must.NoError(t, newSenderFixture(t).saveDeliveryState(t.Context(), "dismissed and forgotten", hl7log.StateDone, "", 0))
}

func TestSendResult_FailsAfterLeaseExpiry(t *testing.T) {
	o := newSenderFixture(t)
	o.acquireTestLease(t, -time.Second) // the lease timer has not fired yet
	connection := o.newReceiverConnection()
	defer connection.close()
	m, _, err := hl7log.PeekOldestOutboxMessage(t.Context(), o.DB)
	if must.NoError(t, err); o.sendResult(t.Context(), connection, m) == nil {
		t.Error("the message was sent")
	}
	o.assertReceivedControlIDs(t)
}

func TestSender_AwaitsPendingAckAtShutdown(t *testing.T) {
	o := newSenderFixture(t)
	ctx, stop := context.WithCancel(t.Context())
	o.beforeAck = func() { stop(); time.Sleep(10 * time.Millisecond) }
	o.drainOutbox(ctx)
	o.drainOutbox(t.Context())
	o.assertReceivedControlIDs(t, "1", "2", "3")
}

func TestSaveOutgoing_RequeuesRestOfRefusedRetractedResult(t *testing.T) {
	o, ctx := newSenderFixture(t), t.Context()
	must.NoError(t, store.RunTransaction(ctx, o.DB, func(tx *store.Tx) error {
		m, err := hl7log.MessageCollection.Get(ctx, tx, "1")
		m.HasWithdrawnResults = true
		hl7log.MessageCollection.Put(tx, m)
		sentResultCollection.Put(tx, sentResultRecord{ControlID: "1", DeviceID: "m1", Values: []resultValue{{MeasuredAt: 5, AttributionTime: 5}}})
		return errors.Join(err, exportlog.InitExportedSpan(ctx, tx))
	}))
	o.receiverAckCode = "AE"
	o.drainOutbox(ctx)
	pending := must.Get(exportlog.PendingRevisions.List(ctx, o.DB, "", 9)).Items
	if sent := must.Get(sentResultCollection.GetMany(ctx, o.DB, "1")); len(sent) > 0 || len(pending) != 1 || !pending[0].RangesToReexport[0].Span().Contains(5) {
		t.Errorf("%v counts as sent, and %v is to be read again", sent, pending)
	}
}
