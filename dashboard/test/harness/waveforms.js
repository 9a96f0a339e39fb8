// Synthetic waveforms, and a device that sends them in real time.
import { setTimeout as sleep } from "node:timers/promises";

/** The heart rate of every synthetic signal is 75 a minute. */
export const BEAT_INTERVAL_MS = 800;

/** Returns a bell curve that is 1 at peakMs after each beat's start. */
const computePeak = (time, peakMs, widthMs) => Math.exp(-((((time % BEAT_INTERVAL_MS) - peakMs) / widthMs) ** 2));

/** A signal's getSample returns its sample at a time in milliseconds, or null. */
export const createEcgSignal = (name) => ({
  name,
  rate: 250,
  unit: "mV",
  scale: 0.005,
  getSample: (time) =>
    25 * computePeak(time, 80, 25) + 200 * computePeak(time, 200, 10) + 50 * computePeak(time, 440, 50),
});

export const createPulseSignal = (name, unit) => ({
  name,
  rate: 125,
  unit,
  scale: 0.1,
  getSample: (time) => 700 + 500 * computePeak(time, 380, 90) + 180 * computePeak(time, 590, 80),
});

/** Returns a message with the samples of signals from one time to another, both multiples of 8 ms. */
export function buildWaveformMessage(signals, from, to) {
  const toMessageSignal = ({ getSample, ...signal }) => ({
    ...signal,
    samples: Array.from({ length: Math.round(((to - from) * signal.rate) / 1000) }, (_, i) => {
      const sample = getSample(from + (i * 1000) / signal.rate);
      return sample === null ? null : Math.round(sample);
    }),
  });
  return { time: from, signals: signals.map(toMessageSignal) };
}

/** Returns the current time, rounded down to a sample of every synthetic signal. */
export const getSampleAlignedTime = () => 8 * Math.floor(Date.now() / 8);

/** Sends device's new samples every intervalMs, starting historyMs ago. It returns an async function that stops it. */
export function startWaveformFeed(device, signals, { intervalMs = 250, historyMs = 0 } = {}) {
  let isStopped = false;
  const feed = (async () => {
    for (let from = getSampleAlignedTime() - historyMs; !isStopped; ) {
      await sleep(intervalMs);
      const to = getSampleAlignedTime();
      await device.publishWaveforms(buildWaveformMessage(signals, from, to));
      from = to;
    }
  })();
  return () => {
    isStopped = true;
    return feed;
  };
}
