// The vertical scale of a trace. Lengths are in paper millimetres, so that a screen keeps the proportions of ECG paper.
import type { Trace, ValueRange } from "./runs";
import { isEcg } from "./signals";

export const STANDARD_SPEED_MM_PER_SECOND = 25;
export const STANDARD_GAIN_MM_PER_MV = 10;

/** The ECG's gain in mm/mV. "auto" is the standard gain, or a lower one if the trace would not fit. */
export type Gain = number | "auto";

export const GAIN_OPTIONS: [Gain, string][] = [
  ["auto", "Auto"],
  ...[2.5, 5, 10, 20, 40].map((gain): [Gain, string] => [gain, String(gain)]),
];

/** Automatic gain never exceeds the standard, since magnified noise in asystole would look like fibrillation. */
const AUTOMATIC_GAINS = [STANDARD_GAIN_MM_PER_MV, 5, 2.5];
const UNITS_PER_MILLIVOLT = new Map([
  ["V", 0.001],
  ["mV", 1],
  ["uV", 1000],
  ["µV", 1000],
  ["μV", 1000],
]);

/** Pressures have fixed scales from zero, so that a damped or falling trace looks smaller. */
const PRESSURE_SCALE_MAXIMA = [20, 30, 50, 80, 120, 160, 200, 240, 300];
const isPressure = ({ unit }: Trace) => /^mm\[?Hg\]?$/i.test(unit);

/** The values at the bottom and the top of a trace's row. */
export interface Scale extends ValueRange {
  /** In mm/mV. It is present only for an ECG whose unit is a voltage. */
  gain?: number;
}

/** Returns how many of the trace's units make a millivolt, or undefined unless it is an ECG with a voltage unit. */
export const getUnitsPerMillivolt = ({ name, unit }: Trace): number | undefined =>
  isEcg(name) ? UNITS_PER_MILLIVOLT.get(unit) : undefined;

/** Returns the scale that shows range, the extremes of trace, in a row of heightMm. */
export function computeScale(trace: Trace, range: ValueRange | undefined, heightMm: number, gain: Gain): Scale {
  const { low, high } = range ?? { low: 0, high: 0 };
  const unitsPerMillivolt = getUnitsPerMillivolt(trace);
  if (unitsPerMillivolt) {
    const fitsRow = (candidate: number) => ((high - low) / unitsPerMillivolt) * candidate <= heightMm;
    const chosenGain = gain === "auto" ? (AUTOMATIC_GAINS.find(fitsRow) ?? Math.min(...AUTOMATIC_GAINS)) : gain;
    const halfHeight = ((heightMm / chosenGain) * unitsPerMillivolt) / 2;
    return { low: (low + high) / 2 - halfHeight, high: (low + high) / 2 + halfHeight, gain: chosenGain };
  }
  if (isPressure(trace)) {
    return {
      low: Math.min(0, 10 * Math.floor(low / 10)),
      high: PRESSURE_SCALE_MAXIMA.find((maximum) => maximum > 1.05 * high) ?? Math.ceil(high),
    };
  }
  const margin = (high - low || 1) / 8;
  return { low: low - margin, high: high + margin };
}

/** Reports whether a live trace can keep its current scale. A trace that rescaled at each beat would be hard to read. */
export function canKeepScale(current: Scale, ideal: Scale, range: ValueRange): boolean {
  const currentHeight = current.high - current.low;
  // A fixed gain can be too high for the row, so only the part of range that the ideal scale shows must fit.
  const containsRange =
    Math.max(range.low, ideal.low) >= current.low && Math.min(range.high, ideal.high) <= current.high;
  const isNearIdeal = Math.abs(current.low - ideal.low) + Math.abs(current.high - ideal.high) < currentHeight / 10;
  const isLargeEnough = range.high - range.low > 0.4 * currentHeight || ideal.high - ideal.low > 0.99 * currentHeight;
  return isNearIdeal || (containsRange && isLargeEnough);
}

/** Describes scale, as in "10 mm/mV" or "0–160 mmHg". It returns "" for a signal with no meaningful scale. */
export function describeScale(trace: Trace, scale: Scale): string {
  if (scale.gain) return `${scale.gain} mm/mV`;
  return isPressure(trace) ? `${scale.low}–${scale.high} mmHg` : "";
}
