// A jitter buffer's clock: which sample time a live trace shows at each moment.
import { SECOND } from "@/lib/clock";
import type { Span } from "./runs";

/** The delay is estimated from the messages of this period. */
const ESTIMATION_WINDOW_MS = 15 * SECOND;
/** A message that is later than this leaves a gap until it arrives, instead of delaying the trace further. */
const MAX_JITTER_MS = SECOND;
const SAFETY_MARGIN_MS = 200;
/** The fraction by which the sweep may run fast or slow to reach a new delay. */
const MAX_SLEW_RATE = 0.1;
/** The clock jumps to a new delay that differs by more than this. */
const MAX_SLEW_DISTANCE_MS = 1.5 * SECOND;

/**
 * Maps performance.now() to one device's sample time. It runs behind the newest sample by the length of a message and
 * the recent jitter, so that the next message has arrived before its first sample is due.
 */
export class PlayoutClock {
  #arrivals: { arrivedAt: number; durationMs: number; endOffsetMs: number }[] = [];
  #targetOffsetMs = 0;
  #offsetMs = Number.POSITIVE_INFINITY;
  #lastReadAt = 0;

  /** Records that a message with the samples of span arrived at arrivedAt, a performance.now() time. */
  recordArrival(span: Span, arrivedAt: number): void {
    this.#arrivals = this.#arrivals.filter((arrival) => arrivedAt - arrival.arrivedAt < ESTIMATION_WINDOW_MS);
    this.#arrivals.push({ arrivedAt, durationMs: span.to - span.from, endOffsetMs: arrivedAt - span.to });
    const endOffsets = this.#arrivals.map((arrival) => arrival.endOffsetMs);
    const latestOffsetMs = Math.min(Math.max(...endOffsets), Math.min(...endOffsets) + MAX_JITTER_MS);
    // The longest message is ignored, since it may be a single catch-up after an outage.
    const durations = this.#arrivals.map((arrival) => arrival.durationMs).sort((a, b) => b - a);
    this.#targetOffsetMs = latestOffsetMs + (durations[1] ?? span.to - span.from) + SAFETY_MARGIN_MS;
  }

  /** Returns the sample time to show now. It advances whether or not samples arrive. */
  getSampleTime(): number {
    const now = performance.now();
    const errorMs = this.#targetOffsetMs - this.#offsetMs;
    const maxStepMs = MAX_SLEW_RATE * (now - this.#lastReadAt);
    if (Math.abs(errorMs) > MAX_SLEW_DISTANCE_MS) this.#offsetMs = this.#targetOffsetMs;
    else this.#offsetMs += Math.min(Math.max(errorMs, -maxStepMs), maxStepMs);
    this.#lastReadAt = now;
    return now - this.#offsetMs;
  }
}
