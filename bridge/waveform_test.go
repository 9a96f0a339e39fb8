package bridge_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wardwire/wardwire/bridge"
	"github.com/wardwire/wardwire/internal/pipeline/ingest"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/internal/vitals/waveform"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// newNoiseMessage returns a waveform message that takes about four bytes a sample when encoded.
func newNoiseMessage(sampleCount int) ingest.Message {
	segment := waveform.Segment{Signal: waveform.Signal{Name: "ecg_ii", Rate: 1000, Scale: 1}, Start: waveform.FromMillis(messageArrivalTime.Add(-time.Hour))}
	for range sampleCount {
		segment.Samples = append(segment.Samples, rand.Int32())
	}
	return ingest.Message{Device: "bed-1", ReceivedAt: messageArrivalTime, IsWaveform: true, Segments: []waveform.Segment{segment}}
}

func (r *bridgeFixture) trySubmitMessage(submitter ingest.Submitter, m ingest.Message) (submitResult, error) {
	durable := make(chan struct{})
	receipt, err := submitter.Submit(r.t.Context(), m, func() { close(durable) })
	return submitResult{receipt, durable}, err
}

func (r *bridgeFixture) expectReadingDurableWithoutDelay(submitter ingest.Submitter) {
	r.t.Helper()
	startedAt := time.Now()
	if !isDurable(r.mustSubmit(submitter, "bed-1", `{"heart_rate":72}`)) || time.Since(startedAt) > 0 {
		r.t.Error("a reading waited for waveforms")
	}
}

func TestSubmitWaveforms_StallDelaysNoReadingAndLosesNothing(t *testing.T) {
	var isDiskLow atomic.Bool
	var liveCount int
	config := bridge.Config{
		OnWaveformsAccepted: func(string, vitals.Time, []waveform.Segment) { liveCount++ },
		CheckWaveformDiskSpace: func(context.Context) error {
			if isDiskLow.Load() {
				return errors.New("the disk is low")
			}
			return nil
		},
	}
	runWithBridgeConfig(t, config, func(t *testing.T, r *bridgeFixture) {
		for _, setStalled := range []func(bool){isDiskLow.Store, func(isStalled bool) { r.waveformQueue.setDelayAndOutage(0, isStalled) }} {
			liveCount = 0
			setStalled(true)
			submitter := r.NewSubmitter()
			m := newNoiseMessage(100)
			pending := must.Get(r.trySubmitMessage(submitter, m))
			time.Sleep(time.Minute)
			r.expectReadingDurableWithoutDelay(submitter)
			must.NoError(t, r.Ready())

			m.FailsIfStalled = true
			_, err := r.trySubmitMessage(submitter, m)
			must.ErrorIs(t, err, ingest.ErrWaveformsBusy)
			must.Equal(t, liveCount, 2)
			must.Equal(t, isDurable(pending), false)
			setStalled(false)
			time.Sleep(time.Second)
			must.Equal(t, isDurable(pending), true)
		}
		must.Equal(t, r.getMetric("waveform_samples_total"), 200)
	})
}

func TestSubmitWaveforms_FloodIsBoundedAndSparesOtherSenders(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		r.waveformQueue.setDelayAndOutage(1500*time.Millisecond, false)
		flooder := r.NewSubmitter()
		m := newNoiseMessage(200_000)
		var err error
		for i := 0; i < 40 && err == nil; i++ {
			_, err = r.trySubmitMessage(flooder, m)
		}
		must.ErrorIs(t, err, ingest.ErrWaveformsBusy)
		r.expectReadingDurableWithoutDelay(flooder)
		other := must.Get(r.trySubmitMessage(r.NewSubmitter(), newNoiseMessage(100)))
		time.Sleep(time.Minute)
		must.Equal(t, isDurable(other), true)
		must.Equal(t, r.getMetric("waveform_pending_bytes"), 0)
	})
}

// newBlockingMessage returns a valid waveform message with MayBlockReadings, of about byteCount bytes.
func newBlockingMessage(byteCount int) ingest.Message {
	payload := fmt.Appendf(nil, `{"time":%d,"signals":[{"name":"pleth","rate":1,"samples":[1]}]}%s`, messageArrivalTime, strings.Repeat(" ", byteCount))
	return ingest.Message{Device: "bed-1", Topic: "devices/bed-1/waveforms", Payload: payload, ReceivedAt: messageArrivalTime, IsWaveform: true, MayBlockReadings: true}
}

func TestSubmitWaveforms_StallRejectsOnlyWhatMayBlockReadings(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		r.waveformQueue.setDelayAndOutage(0, true)
		submitter := r.NewSubmitter()
		submitAndWait := func(m ingest.Message) submitResult {
			result := must.Get(r.trySubmitMessage(submitter, m))
			time.Sleep(4 * time.Second)
			return result
		}
		beforeDetection := submitAndWait(newBlockingMessage(900_000))
		must.Equal(t, isDurable(beforeDetection), true)
		must.Equal(t, isDurable(submitAndWait(newBlockingMessage(900_000))), true)
		pastProbeQuota := submitAndWait(newBlockingMessage(900_000))
		must.Equal(t, isDurable(pastProbeQuota), false)

		r.expectReadingDurableWithoutDelay(submitter)
		must.Equal(t, isDurable(submitAndWait(newBlockingMessage(900_000))), true)
		must.Equal(t, isDurable(pastProbeQuota), true)
		must.Equal(t, isDurable(submitAndWait(newNoiseMessage(100))), false)

		// The buffered messages are now published too, and a second callback would panic.
		r.waveformQueue.setDelayAndOutage(0, false)
		time.Sleep(time.Minute)
		must.Equal(t, r.getMetric("waveform_samples_total"), 102)
	})
}

func TestSubmitWaveforms_OutageOfBothQueuesRejectsNothing(t *testing.T) {
	runWithBridge(t, func(t *testing.T, r *bridgeFixture) {
		r.waveformQueue.setDelayAndOutage(0, true)
		r.storeQueue.setDelayAndOutage(0, true)
		submitter := r.NewSubmitter()
		for range 2 {
			must.Equal(t, must.Get(r.trySubmitMessage(submitter, newBlockingMessage(0))).RejectedEntryCount, 0)
			time.Sleep(time.Minute)
		}
		r.waveformQueue.setDelayAndOutage(0, false)
		r.storeQueue.setDelayAndOutage(0, false)
		time.Sleep(time.Minute)
		must.Equal(t, r.getMetric("waveform_samples_total"), 2)
	})
}
