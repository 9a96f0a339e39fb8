// Stored traces on a grid. The SVG's unit is the paper millimetre, so the same rows print to scale.
import { useMemo } from "preact/hooks";
import { DAY, HOUR, MINUTE, SECOND } from "@/lib/clock";
import { formatDayMonth, formatTime, formatTimeWithSeconds } from "@/lib/format";
import { SegmentedControl } from "@/ui";
import { findValueRange, formatTraceKey, type Span, type Trace, traceLine } from "./runs";
import {
  computeScale,
  describeScale,
  GAIN_OPTIONS,
  type Gain,
  getUnitsPerMillivolt,
  type Scale,
  STANDARD_GAIN_MM_PER_MV,
} from "./scale";
import { formatSignalLabel, getSignalStyle } from "./signals";

/** The size of a paper millimetre on a screen, in CSS pixels. */
export const PIXELS_PER_MM = 4;

const LARGE_SQUARE = { durationMs: 200, heightMm: 5 };
const SMALL_SQUARES_PER_LARGE = 5;
/** Grid lines that would be closer than this are left out. */
const MIN_GRID_SPACING_MM = 0.7;
/** Samples that are at least this far apart are each marked with a dot. */
const MIN_DOT_SPACING_MM = 2;
const ROW_HEIGHTS_MM = { other: 15, minEcg: 20, maxEcg: 45 };

export function GainControl({ gain, onChange }: { gain: Gain; onChange(gain: Gain): void }) {
  return (
    <div class="row">
      <span class="muted">mm/mV</span>
      <SegmentedControl label="ECG gain in mm/mV" value={gain} options={GAIN_OPTIONS} onChange={onChange} />
    </div>
  );
}

export interface RowLayout {
  heightMm: number;
  scale: Scale;
}

/** Returns the height and scale that show trace over span. An ECG's row grows to keep its gain, up to maxHeightMm. */
export function computeRowLayout(trace: Trace, span: Span, gain: Gain, maxHeightMm = ROW_HEIGHTS_MM.maxEcg): RowLayout {
  const range = findValueRange(trace.runs, span);
  const unitsPerMillivolt = getUnitsPerMillivolt(trace);
  let heightMm = ROW_HEIGHTS_MM.other;
  if (unitsPerMillivolt) {
    const amplitudeMv = range ? (range.high - range.low) / unitsPerMillivolt : 0;
    const amplitudeMm = amplitudeMv * (gain === "auto" ? STANDARD_GAIN_MM_PER_MV : gain);
    const squareCount = Math.ceil(amplitudeMm / LARGE_SQUARE.heightMm) + 1;
    heightMm = Math.max(ROW_HEIGHTS_MM.minEcg, squareCount * LARGE_SQUARE.heightMm);
  }
  heightMm = Math.min(heightMm, maxHeightMm);
  return { heightMm, scale: computeScale(trace, range, heightMm, gain) };
}

/** Returns the path of a grid whose cells are 1/divisor of a large square, or "" if its lines would be too close. */
function buildGridPath(row: TraceRowProps, divisor: number): string {
  const { span, widthMm, heightMm, gridOrigin = span.from } = row;
  const columnWidthMm = (LARGE_SQUARE.durationMs / divisor / (span.to - span.from)) * widthMm;
  if (row.isGridHidden || columnWidthMm < MIN_GRID_SPACING_MM) return "";
  let path = "";
  const originMm = ((gridOrigin - span.from) / (span.to - span.from)) * widthMm;
  for (let x = originMm % columnWidthMm; x <= widthMm + 0.001; x += columnWidthMm)
    path += `M${x.toFixed(2)} 0V${heightMm}`;
  for (let y = 0; y <= heightMm; y += LARGE_SQUARE.heightMm / divisor) path += `M0 ${y}H${widthMm}`;
  return path;
}

function buildTracePaths({ trace, span, widthMm, heightMm, scale }: TraceRowProps) {
  const mmPerMs = widthMm / (span.to - span.from);
  const hasDots = trace.runs.every((run) => run.periodMs * mmPerMs >= MIN_DOT_SPACING_MM);
  const paths = { line: "", dots: "" };
  traceLine(trace.runs, span, (time, value, isJoined) => {
    const y = ((scale.high - value) / (scale.high - scale.low)) * heightMm;
    const point = `${((time - span.from) * mmPerMs).toFixed(2)} ${y.toFixed(2)}`;
    paths.line += isJoined ? `L${point}` : `M${point}h0`; // a line of no length draws an isolated sample as a dot
    if (hasDots) paths.dots += `M${point}h0`;
  });
  return paths;
}

interface TraceRowProps extends RowLayout {
  trace: Trace;
  span: Span;
  widthMm: number;
  label: string;
  /** Leaves out the scale's description and the 1 mV mark. */
  isScaleHidden?: boolean;
  isGridHidden?: boolean;
  /** A time on a line of the grid, for rows that share one. The default is the start of span. */
  gridOrigin?: number;
}

/** One trace over span. It fills the width of its container, and keeps its proportions. */
export function TraceRow(props: TraceRowProps) {
  const { trace, span, widthMm, heightMm, scale, label, isScaleHidden } = props;
  const paths = useMemo(
    () => buildTracePaths(props),
    [trace.runs, span.from, span.to, widthMm, heightMm, scale.low, scale.high],
  );
  const baselineMm = heightMm - 1;
  return (
    <svg
      class="waveform-row"
      viewBox={`0 0 ${widthMm} ${heightMm}`}
      role="img"
      aria-label={label}
      data-signal={trace.name}
      style={{ "--colour": `var(${getSignalStyle(trace.name).colourToken})` }}
    >
      <path class="waveform-grid-small" d={buildGridPath(props, SMALL_SQUARES_PER_LARGE)} />
      <path class="waveform-grid-large" d={buildGridPath(props, 1)} />
      {scale.gain && !isScaleHidden && (
        <path class="waveform-calibration" d={`M0 ${baselineMm}h1v${-scale.gain}h2v${scale.gain}h1`} />
      )}
      <path class="waveform-line" d={paths.line} />
      <path class="waveform-dots" d={paths.dots} />
      <text x={1} y={3.4}>
        {label} {!isScaleHidden && <tspan>{describeScale(trace, scale)}</tspan>}
      </text>
    </svg>
  );
}

/** Stacks traces over one time axis. Their scales fit scaleSpan, so that the lines of a strip can share them. */
export function TraceRows(props: { traces: Trace[]; span: Span; scaleSpan?: Span; widthMm: number; gain: Gain }) {
  const { traces, span, scaleSpan = span, widthMm, gain } = props;
  return (
    <>
      {traces.map((trace) => (
        <TraceRow
          key={formatTraceKey(trace)}
          label={formatSignalLabel(trace, traces)}
          {...{ trace, span, widthMm }}
          {...computeRowLayout(trace, scaleSpan, gain)}
        />
      ))}
      <TimeAxis span={span} widthMm={widthMm} />
    </>
  );
}

const TICK_INTERVALS_MS = [
  ...[10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 30].flatMap((count) => [count * SECOND, count * MINUTE]),
  ...[1, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7].map((count) => count * DAY),
].sort((a, b) => a - b);
const MIN_TICK_SPACING_MM = 24;

function formatTick(time: number, intervalMs: number): string {
  if (intervalMs < SECOND) return `${formatTimeWithSeconds(time)}.${String(time % SECOND).padStart(3, "0")}`;
  if (intervalMs < MINUTE) return formatTimeWithSeconds(time);
  return intervalMs < 3 * HOUR ? formatTime(time) : `${formatDayMonth(time)} ${formatTime(time)}`;
}

export function TimeAxis({ span, widthMm }: { span: Span; widthMm: number }) {
  const mmPerMs = widthMm / (span.to - span.from);
  const intervalMs = TICK_INTERVALS_MS.find((interval) => interval * mmPerMs >= MIN_TICK_SPACING_MM) ?? 30 * DAY;
  const lastTickTime = span.to - (0.7 * MIN_TICK_SPACING_MM) / mmPerMs; // a later label would be cut off
  const ticks = [];
  for (let time = Math.ceil(span.from / intervalMs) * intervalMs; time < lastTickTime; time += intervalMs) {
    const x = (time - span.from) * mmPerMs;
    ticks.push(
      <g key={time}>
        <path d={`M${x} 0v4`} />
        <text x={x + 0.8} y={3.6}>
          {formatTick(time, intervalMs)}
        </text>
      </g>,
    );
  }
  return (
    <svg class="waveform-axis" viewBox={`0 0 ${widthMm} 5`} aria-hidden="true">
      {ticks}
    </svg>
  );
}
