// Alarm tones. Each is one looping audio buffer, so timer throttling in a hidden tab does not affect it.
import { useLayoutEffect } from "preact/hooks";
import { Observable } from "./observable";
import type { Priority } from "./types";

/** The tone for an alert priority, or "lost" for a board that is not live. */
export type AlarmTone = Priority | "lost";

interface TonePattern {
  /** Each pulse's start time in seconds, and its frequency in hertz. */
  pulses: [at: number, hertz: number][];
  pulseSeconds: number;
  periodSeconds: number;
  volume: number;
}

const createPulses = (hertz: number, ...starts: number[]) => starts.map((start): [number, number] => [start, hertz]);

// Priorities differ in rhythm as well as pitch: ten pulses, three, and two.
const TONE_PATTERNS: Record<AlarmTone, TonePattern> = {
  high: {
    pulses: createPulses(880, 0, 0.2, 0.4, 0.8, 1, 1.8, 2, 2.2, 2.6, 2.8),
    pulseSeconds: 0.13,
    periodSeconds: 6,
    volume: 0.5,
  },
  medium: { pulses: createPulses(587, 0, 0.38, 0.76), pulseSeconds: 0.2, periodSeconds: 12, volume: 0.38 },
  low: { pulses: createPulses(440, 0, 0.42), pulseSeconds: 0.22, periodSeconds: 30, volume: 0.28 },
  lost: {
    pulses: [...createPulses(784, 0, 1), ...createPulses(523, 0.5, 1.5)],
    pulseSeconds: 0.45,
    periodSeconds: 5,
    volume: 0.45,
  },
};

declare global {
  interface Navigator {
    /** The W3C Audio Session API. */
    audioSession?: { type: string };
  }
}

/** The events that give a page user activation, which sound and a wake lock may need. */
export const USER_ACTIVATION_EVENTS = ["click", "keydown"];

const SAMPLE_RATE = 12_000;

/** True while the browser's autoplay policy blocks audio, which it does until user activation. */
export const isAudioBlocked = new Observable(false);

/** True while a tone would be audible. Unlike the inverse of isAudioBlocked, it is false until that is known. */
export const isAudioRunning = new Observable(false);

let audioContext: AudioContext | undefined;

function getAudioContext(): AudioContext {
  if (audioContext) return audioContext;
  // WebKit's default session for Web Audio is "ambient", which an iPad's silent mode mutes.
  if (navigator.audioSession) navigator.audioSession.type = "playback";
  const newContext = new AudioContext();
  const updateBlockedState = () => {
    isAudioRunning.set(newContext.state === "running");
    isAudioBlocked.set(!isAudioRunning.value);
  };
  newContext.onstatechange = updateBlockedState;
  setTimeout(updateBlockedState, 500); // a permitted context also starts as suspended
  for (const gesture of USER_ACTIVATION_EVENTS) addEventListener(gesture, () => newContext.resume(), true);
  audioContext = newContext;
  return newContext;
}

function synthesiseTone({ pulses, pulseSeconds, periodSeconds, volume }: TonePattern): AudioBuffer {
  const buffer = new AudioBuffer({ length: periodSeconds * SAMPLE_RATE, sampleRate: SAMPLE_RATE });
  for (const [start, hertz] of pulses) {
    const wave = Float32Array.from({ length: pulseSeconds * SAMPLE_RATE }, (_, i) => {
      const seconds = i / SAMPLE_RATE;
      const envelope = Math.min(1, seconds / 0.02, (pulseSeconds - seconds) / 0.03);
      // Harmonics make a tone easier to hear over noise, and easier to locate.
      const harmonicSum = [1, 2, 3, 4].reduce(
        (sum, harmonic) => sum + Math.sin(2 * Math.PI * hertz * harmonic * seconds) / harmonic,
        0,
      );
      return volume * envelope * harmonicSum;
    });
    buffer.copyToChannel(wave, 0, Math.round(start * SAMPLE_RATE));
  }
  return buffer;
}

/** Starts playing tone in a loop, and returns a function that stops it. */
function playTone(tone: AlarmTone): () => void {
  const source = new AudioBufferSourceNode(getAudioContext(), {
    buffer: synthesiseTone(TONE_PATTERNS[tone]),
    loop: true,
  });
  source.connect(getAudioContext().destination);
  source.start();
  return () => source.stop();
}

/** Plays tone, if defined, while the component is mounted. The tone restarts when restartKey changes. */
export function useAlarmTone(tone: AlarmTone | undefined, restartKey?: unknown): void {
  useLayoutEffect(() => tone && playTone(tone), [tone, restartKey]);
  // Sets isAudioBlocked even if no tone plays. Opening the audio device is slow, so it is deferred past the first
  // paint.
  useLayoutEffect(() => void setTimeout(getAudioContext, 1000), []);
}
