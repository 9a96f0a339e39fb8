// Vibration patterns that accompany the alarm tones on a phone.
import { useLayoutEffect } from "preact/hooks";
import { SECOND } from "./clock";
import type { AlarmTone } from "./sound";

/** Each tone's vibration pattern in milliseconds, and how often it repeats. */
const VIBRATIONS: Record<AlarmTone, { pattern: number[]; periodMs: number }> = {
  high: { pattern: [400, 100, 400, 100, 400], periodMs: 3 * SECOND },
  lost: { pattern: [1000], periodMs: 5 * SECOND },
  medium: { pattern: [300, 200, 300], periodMs: 12 * SECOND },
  low: { pattern: [200], periodMs: 30 * SECOND },
};

/** Vibrates for tone, if defined, while the component is mounted. The pattern restarts when restartKey changes. */
export function useVibration(tone: AlarmTone | undefined, restartKey?: unknown): void {
  useLayoutEffect(() => {
    if (!tone || !navigator.vibrate) return;
    const vibrate = () => navigator.vibrate(VIBRATIONS[tone].pattern);
    vibrate();
    const timer = setInterval(vibrate, VIBRATIONS[tone].periodMs);
    return () => {
      clearInterval(timer);
      navigator.vibrate(0);
    };
  }, [tone, restartKey]);
}
