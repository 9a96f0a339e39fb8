// Tracks the server's clock as an offset from performance.now(). The browser's wall clock is never read, because it may
// be wrong.
import { Observable, useObservable } from "./observable";

/** An RFC 3339 time, as the API gives it. */
export type Timestamp = string;

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

let serverClockOffsetMs = 0;

/** Returns the server's time in milliseconds since the Unix epoch. Use it instead of Date.now. */
export const getServerTime = (): number => performance.now() + serverClockOffsetMs;

export const toMillis = (time: Timestamp | number): number => (typeof time === "number" ? time : Date.parse(time));

export const sleep = (durationMs: number) => new Promise((resolve) => setTimeout(resolve, durationMs));

/** A counter that increments once a second, for periodic checks and re-rendering. */
export const elapsedSeconds = new Observable(0);
setInterval(() => elapsedSeconds.set(elapsedSeconds.value + 1), SECOND);

export function syncServerClock(time: Timestamp): void {
  serverClockOffsetMs = toMillis(time) - performance.now();
}

/** Returns the server's time, and re-renders the component once a second. */
export function useServerTime(): number {
  useObservable(elapsedSeconds);
  return getServerTime();
}
