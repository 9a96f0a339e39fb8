package outbound

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/platform/lease"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7/er7"
	"github.com/wardwire/wardwire/services/hl7/mllp"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestRun_ParksAResultWhoseApplicationAckWasLostInARestart(t *testing.T) {
	o := newSenderFixture(t)
	o.receiverAckCode = "CA"
	o.ReportingInterval = time.Minute
	ctx, cancel := context.WithCancel(t.Context())
	getState := func(id string) hl7log.State { return must.Get(hl7log.MessageCollection.Get(ctx, o.DB, id)).State }
	accept := func(id string) {
		o.recordLateAck(ctx, must.Get(er7.Parse([]byte("MSH|^~\\&|||||||ACK|9|P|2.6\rMSA|AA|"+id+"\r"))))
	}
	o.drainOutbox(ctx)
	accept("1")
	must.NoError(t, store.RunTransaction(ctx, o.DB, func(tx *store.Tx) error {
		old := must.Get(hl7log.MessageCollection.Get(ctx, tx, "2"))
		old.CommitAckAt = old.CommitAckAt.Add(-time.Hour)
		hl7log.MessageCollection.Put(tx, old)
		return nil
	}))

	releasedLease := fmt.Appendf(nil, `{"beat":"%v"}`, vitals.Now())
	must.NoError(t, o.DB.Commit(ctx, []store.Record{{Collection: "hl7_leases", ID: "results", Body: releasedLease}}))
	o.lease = lease.New(o.DB, senderLeaseConfig)

	var running sync.WaitGroup
	running.Go(func() { _ = o.Run(ctx) })
	defer running.Wait()
	defer cancel()
	testenv.WaitUntil(t, "result 3 to be parked", func() bool { return getState("3") == hl7log.StateParked })
	must.Equal(t, getState("1"), hl7log.StateDone)
	must.Equal(t, getState("2"), hl7log.StateDone)
	accept("3")
	must.Equal(t, getState("3"), hl7log.StateDone)
}

// The negative acknowledgement of message 1 arrives while message 2 is being sent. The one for
// message 3 arrives while the outbox is empty.
func TestRunDeliveryLoop_ParksResultRefusedAfterCommitAck(t *testing.T) {
	o := newSenderFixture(t)
	port := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	o.ReceiverAddress = port.Addr().String()
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		_ = port.Close()
		running.Wait()
	})
	running.Go(func() { o.runDeliveryLoop(ctx) })
	running.Go(func() {
		conn, err := port.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		frames := bufio.NewReader(conn)
		for data, err := mllp.Read(frames); err == nil; data, err = mllp.Read(frames) {
			m := must.Get(er7.Parse(data))
			applicationCode := map[string]string{"1": "|AE", "2": "|AA", "3": "|AR"}[m.Header().Field(10).String()]
			for _, code := range []string{"|CA", applicationCode} {
				_ = mllp.Write(conn, []byte(strings.Replace(string(m.BuildAck("", time.Now())), "|AA|", code+"|", 1))) // fails only if the sender has disconnected
			}
		}
	})

	testenv.WaitUntil(t, "two parked results", func() bool {
		stored := must.Get(hl7log.MessageCollection.GetMany(ctx, o.DB, "1", "2", "3"))
		return stored[0].State == hl7log.StateParked && stored[1].State == hl7log.StateDone && stored[2].StateReason == "the receiver answered AR"
	})
}

func TestSender_ParksNothingIfReceiverSendsOnlyCommitAcks(t *testing.T) {
	o := newSenderFixture(t)
	o.receiverAckCode = "CA"
	o.drainOutbox(t.Context())
	o.parkResultsMissingApplicationAck(t.Context(), vitals.Now())
	for _, id := range []string{"1", "2", "3"} {
		must.Equal(t, must.Get(hl7log.MessageCollection.Get(t.Context(), o.DB, id)).State, hl7log.StateDone)
	}
}
