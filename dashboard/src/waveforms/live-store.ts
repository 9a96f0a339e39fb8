// The recent samples of the patients on the open board.
import { getServerTime, MINUTE, SECOND } from "@/lib/clock";
import { Observable, useObservable } from "@/lib/observable";
import type { Schemas, Tile } from "@/lib/types";
import { PlayoutClock } from "./playout";
import { findValueRange, getRunEndTime, parseRun, type Run, type Trace } from "./runs";
import { sortSignals } from "./signals";

export type TraceEvent = Schemas["TraceEvent"];

const BUFFER_DURATION_MS = MINUTE;
/** A run that is this much newer than the last to arrive is from before a backward step of the clocks. */
const MAX_REORDERING_MS = 20 * SECOND;
/** A signal that has been silent for this long leaves the board. */
const SIGNAL_EXPIRY_MS = 5 * MINUTE;
/** A signal that has been silent for this long gives up its row on a tile to an active one. */
const SIGNAL_ACTIVITY_TIMEOUT_MS = 12 * SECOND;
/** A trace says that it has no signal after this long without a sample. */
const NO_SIGNAL_TIMEOUT_MS = SECOND;
/** A trace states its delay if that is longer than this. */
const MAX_UNLABELLED_DELAY_MS = 3 * SECOND;

/** "unavailable" means that the stream is down, and "crowded" that the browser has no connection to spare for it. */
export const traceFeedStatus = new Observable<"live" | "unavailable" | "crowded">("live");

/** One signal under one link. A change to the link discards it, with its samples. */
export class LiveTrace implements Trace {
  unit = "";
  runs: Run[] = [];
  /** The run that arrived last, which is not always the newest. */
  readonly lastAddedRun = new Observable<Run | undefined>(undefined);
  /** The performance.now() times of the last message that had the signal, and of the last one that was not live. */
  lastMessageAt = performance.now();
  lastLateMessageAt = Number.NEGATIVE_INFINITY;

  constructor(
    readonly linkKey: string,
    readonly device: string,
    readonly name: string,
    readonly clock: PlayoutClock,
  ) {}

  get isActive(): boolean {
    return performance.now() - this.lastMessageAt < SIGNAL_ACTIVITY_TIMEOUT_MS;
  }

  addRun(run: Run, unit: string): void {
    const isKept = (other: Run) =>
      unit === this.unit &&
      other.startTime !== run.startTime &&
      other.startTime < run.startTime + MAX_REORDERING_MS &&
      getRunEndTime(other) > run.startTime - BUFFER_DURATION_MS;
    this.runs = [...this.runs.filter(isKept), run].sort((a, b) => a.startTime - b.startTime);
    this.unit = unit;
    this.lastAddedRun.set(run);
  }

  /** Returns whether the sweep is drawing samples, and the notice to show beside it, if any. */
  getStatus(): { isFlowing: boolean; notice?: string } {
    const sampleTime = this.clock.getSampleTime();
    // The search includes buffered samples, so that a trace which is about to start is not reported as missing.
    if (findValueRange(this.runs, { from: sampleTime - NO_SIGNAL_TIMEOUT_MS, to: sampleTime + SECOND })) {
      const delayMs = getServerTime() - sampleTime;
      const notice = delayMs > MAX_UNLABELLED_DELAY_MS ? `Delayed ${Math.round(delayMs / SECOND)} s` : undefined;
      return { isFlowing: true, notice };
    }
    if (traceFeedStatus.value === "crowded") return { isFlowing: false, notice: "Not live: too many boards" };
    if (traceFeedStatus.value === "unavailable") return { isFlowing: false, notice: "Not live" };
    const isLate = performance.now() - this.lastLateMessageAt < SIGNAL_ACTIVITY_TIMEOUT_MS;
    return { isFlowing: false, notice: isLate ? "Not live: late data or wrong clock" : "No signal" };
  }
}

/** Each patient's traces in display order. The map is replaced when a trace is added or removed. */
const tracesByPatient = new Observable(new Map<string, LiveTrace[]>());

function getOrAddTrace({ patient, device, link }: TraceEvent, name: string): LiveTrace {
  const traces = tracesByPatient.value.get(patient) ?? [];
  const linkTraces = traces.filter((trace) => trace.linkKey === link);
  const existingTrace = linkTraces.find((trace) => trace.name === name);
  if (existingTrace) return existingTrace;
  const trace = new LiveTrace(link, device, name, linkTraces[0]?.clock ?? new PlayoutClock());
  tracesByPatient.set(new Map(tracesByPatient.value).set(patient, sortSignals([...traces, trace])));
  return trace;
}

export function applyTraceEvent(event: TraceEvent): void {
  const now = performance.now();
  for (const name of event.omitted_signals ?? []) {
    const trace = getOrAddTrace(event, name);
    trace.lastMessageAt = now;
    if (event.not_live) trace.lastLateMessageAt = now;
  }
  const span = { from: Number.POSITIVE_INFINITY, to: Number.NEGATIVE_INFINITY };
  let clock: PlayoutClock | undefined;
  for (const apiRun of event.runs ?? []) {
    const trace = getOrAddTrace(event, apiRun.name);
    const run = parseRun(apiRun);
    trace.lastMessageAt = now;
    trace.addRun(run, apiRun.unit);
    span.from = Math.min(span.from, run.startTime);
    span.to = Math.max(span.to, getRunEndTime(run));
    clock = trace.clock;
  }
  clock?.recordArrival(span, now - (event.replay_age_ms ?? 0));
}

function removeTraces(shouldRemove: (trace: LiveTrace) => boolean) {
  const entries = [...tracesByPatient.value];
  if (!entries.some(([, traces]) => traces.some(shouldRemove))) return;
  const remaining = entries.map(([patient, traces]) => [patient, traces.filter((t) => !shouldRemove(t))] as const);
  tracesByPatient.set(new Map(remaining.filter(([, traces]) => traces.length > 0)));
}

export const removeTracesOfOtherLinks = (linkKeys: string[]): void =>
  removeTraces((trace) => !linkKeys.includes(trace.linkKey));

export const removeExpiredTraces = (): void =>
  removeTraces((trace) => performance.now() - trace.lastMessageAt > SIGNAL_EXPIRY_MS);

/**
 * Returns the live traces of tile's patient. The api process and the monitor learn of a link change separately, so a
 * trace is shown only while both attribute its device to the patient, and the monitor does not doubt the attribution.
 */
export function useLiveTraces(tile: Tile): LiveTrace[] {
  const traces = useObservable(tracesByPatient).get(tile.patient?.id ?? "") ?? [];
  const isInDoubt = (device: string) =>
    tile.alerts.some((alert) => alert.condition === "patient_mismatch" && alert.device === device);
  return traces.filter(({ device }) => tile.devices.includes(device) && !isInDoubt(device));
}

/** The ECG lead that each patient's tile shows on this screen, by patient id, where a user has chosen one. */
export const chosenLeads = new Observable(new Map<string, string>());
