package device

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/fakehub"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func newECGWaveform(samples ...int32) Waveform {
	start := time.Date(2026, 1, 2, 3, 4, 5, 678_901_000, time.UTC)
	return Waveform{Device: "bed", Name: "ecg_ii", Time: start, Rate: 250, Unit: "mV", Scale: 0.005, Samples: samples}
}

func flushWaveformsOrFail(t *testing.T, c *Client) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.WaitTimeout)
	defer cancel()
	must.NoError(t, c.FlushWaveforms(ctx))
}

func withholdWaveformAcks(m fakehub.Message) fakehub.PublishAction {
	if m.IsWaveform {
		return fakehub.ActionWithholdAck
	}
	return fakehub.ActionAck
}

func TestSendWaveforms_EncodesDocumentedPayload(t *testing.T) {
	hub := fakehub.Start(t)
	var acked []Waveform
	c := openTestClient(t, hub, Config{OnWaveformAck: func(w []Waveform) { acked = append(acked, w...) }})
	sent := []Waveform{newECGWaveform(1, NoSample, -2), newECGWaveform(-32768, NoSample)}
	sent[1].Time = sent[1].Time.Add(time.Second)
	must.NoError(t, c.SendWaveforms(sent...))
	flushWaveformsOrFail(t, c)

	must.Equal(t, hub.Messages()[0].Readings, []map[string]any{{"time": "2026-01-02T03:04:05.678901Z", "signals": []any{
		map[string]any{"name": "ecg_ii", "rate": 250.0, "unit": "mV", "scale": 0.005, "offset": 0.0, "data": "AQAAgP7/"},
		map[string]any{"name": "ecg_ii", "rate": 250.0, "unit": "mV", "scale": 0.005, "offset": 0.0, "time": "2026-01-02T03:04:06.678901Z", "samples": []any{-32768.0, nil}},
	}}})
	must.Equal(t, acked, sent)
}

func TestSendWaveforms_StalledAndFullOutboxDoesNotAffectReadings(t *testing.T) {
	hub := fakehub.Start(t)
	hub.SetPublishHandler(withholdWaveformAcks)
	c := openTestClient(t, hub, Config{OutboxLimit: 1, WaveformOutboxBytes: 1 << 20, AckTimeout: time.Hour})
	var err error
	for err == nil {
		err = c.SendWaveforms(newECGWaveform(make([]int32, 5000)...))
	}
	must.ErrorIs(t, err, ErrFull)
	testenv.WaitUntil(t, "a waveform to be inflight", func() bool { return len(hub.Messages()) > 0 })

	must.NoError(t, c.Send(newHeartRateReading(time.Now(), 70)))
	flushClientOrFail(t, c)
	must.Equal(t, listAckedHeartRates(hub, "bed"), []int{70})
	must.ErrorContains(t, c.Close(), "waveform messages were never acknowledged")
}

func TestSendWaveforms_SurvivesRestartAndSplitsLongWaveform(t *testing.T) {
	hub := fakehub.Start(t)
	hub.SetPublishHandler(withholdWaveformAcks)
	sent := newECGWaveform()
	for i := range int32(3 * maxSamplesPerEntry) {
		sent.Samples = append(sent.Samples, i)
	}
	cfg := Config{OutboxDir: t.TempDir()}
	c := openTestClient(t, hub, cfg)
	must.NoError(t, c.SendWaveforms(sent))
	must.NoError(t, c.Close())

	hub.SetPublishHandler(newConstantActionHandler(fakehub.ActionAck))
	var acked []Waveform
	cfg.OnWaveformAck = func(w []Waveform) { acked = append(acked, w...) }
	flushWaveformsOrFail(t, openTestClient(t, hub, cfg))
	must.Equal(t, slices.Concat(acked[0].Samples, acked[1].Samples, acked[2].Samples), sent.Samples)
	must.Equal(t, acked[1].Time.Sub(sent.Time), maxSamplesPerEntry*4*time.Millisecond)
}

func TestSendWaveforms_InvalidWaveformAddsNothing(t *testing.T) {
	c := openTestClient(t, fakehub.Start(t), Config{})
	for expected, edit := range map[string]func(*Waveform){
		"rate is 0":     func(w *Waveform) { w.Rate = 0 },
		"before 2020":   func(w *Waveform) { w.Time = time.Time{} },
		"Config.Behind": func(w *Waveform) { w.Device = "other" },
	} {
		invalid := newECGWaveform(1)
		edit(&invalid)
		must.ErrorContains(t, c.SendWaveforms(newECGWaveform(1), invalid), expected)
	}
	must.NoError(t, c.Close())
}
