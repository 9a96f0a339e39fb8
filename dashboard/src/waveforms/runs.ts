// Runs of evenly spaced samples, and the line through them. Live traces, review and print all draw with traceLine.
import { SECOND, toMillis } from "@/lib/clock";
import type { Schemas } from "@/lib/types";
import { formatSignalKey, type SignalSource, sortSignals } from "./signals";

export type ApiRun = Schemas["WaveformRun"];

/** A period in milliseconds since the Unix epoch. */
export interface Span {
  from: number;
  to: number;
}

export interface Run {
  startTime: number;
  periodMs: number;
  /** The samples in the signal's unit. NaN is a missing sample. */
  values: Float64Array;
}

/** One signal of one device, with its runs oldest first. */
export interface Trace extends SignalSource {
  unit: string;
  runs: Run[];
}

export const getRunEndTime = (run: Run): number => run.startTime + run.values.length * run.periodMs;

export const formatSpanQuery = ({ from, to }: Span) => ({
  from: new Date(Math.floor(from)).toISOString(),
  to: new Date(Math.ceil(to)).toISOString(),
});

/** Converts a run of the API. Minima and maxima become alternating samples, whose line fills the range between them. */
export function parseRun(run: ApiRun): Run {
  const samples = run.minima ? run.minima.flatMap((minimum, i) => [minimum, run.maxima?.[i]]) : (run.samples ?? []);
  return {
    startTime: toMillis(run.time),
    periodMs: SECOND / run.rate / (run.minima ? 2 : 1),
    values: new Float64Array(samples.map((sample) => (sample == null ? Number.NaN : run.offset + run.scale * sample))),
  };
}

/** Groups apiRuns, which are oldest first, into traces in display order. A change of unit or of hold starts another trace. */
export function groupIntoTraces(apiRuns: ApiRun[]): Trace[] {
  const traces = new Map<string, Trace>();
  for (const apiRun of apiRuns) {
    const { device, name, unit, held: isHeld } = apiRun;
    const key = formatTraceKey({ device, name, unit, isHeld });
    const trace = traces.get(key) ?? { device, name, unit, isHeld, runs: [] };
    trace.runs.push(parseRun(apiRun));
    traces.set(key, trace);
  }
  return sortSignals([...traces.values()]);
}

export const formatTraceKey = (trace: Omit<Trace, "runs">): string =>
  [formatSignalKey(trace), trace.unit, trace.isHeld].join();

/** Calls visit for each sample of runs in span, and for marginCount more on each side. */
function visitSamples(
  runs: Run[],
  span: Span,
  marginCount: number,
  visit: (time: number, value: number, periodMs: number) => void,
) {
  for (const { startTime, periodMs, values } of runs) {
    const firstIndex = Math.max(0, Math.ceil((span.from - startTime) / periodMs) - marginCount);
    const endIndex = Math.min(values.length, Math.ceil((span.to - startTime) / periodMs) + marginCount);
    for (let i = firstIndex; i < endIndex; i++) {
      const value = values[i] as number;
      if (!Number.isNaN(value)) visit(startTime + i * periodMs, value, periodMs);
    }
  }
}

export interface ValueRange {
  low: number;
  high: number;
}

/** Returns the lowest and highest samples of runs in span, or undefined if there are none. */
export function findValueRange(runs: Run[], span: Span): ValueRange | undefined {
  const range = { low: Number.POSITIVE_INFINITY, high: Number.NEGATIVE_INFINITY };
  visitSamples(runs, span, 0, (_, value) => {
    range.low = Math.min(range.low, value);
    range.high = Math.max(range.high, value);
  });
  return range.low <= range.high ? range : undefined;
}

/** The API gives times in whole milliseconds, so adjacent runs can appear this much further apart than they are. */
const TIME_ROUNDING_MS = 1;

/** Calls addPoint for each point of the line through span. isJoined is false for the first point after a gap. */
export function traceLine(
  runs: Run[],
  span: Span,
  addPoint: (time: number, value: number, isJoined: boolean) => void,
): void {
  let previousTime = Number.NEGATIVE_INFINITY;
  visitSamples(runs, span, 1, (time, value, periodMs) => {
    addPoint(time, value, Math.abs(time - previousTime) <= 1.5 * periodMs + TIME_ROUNDING_MS);
    previousTime = time;
  });
}
