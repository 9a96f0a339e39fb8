// Draws a live trace on a canvas. The trace stands still while a blank bar sweeps over it, so a frame paints only the
// few columns that the bar has passed.
import { SECOND } from "@/lib/clock";
import type { LiveTrace } from "./live-store";
import { findValueRange, traceLine } from "./runs";
import { canKeepScale, computeScale, type Gain, type Scale } from "./scale";
import { getSignalStyle } from "./signals";

/**
 * A frame is drawn each time the fastest sweep has advanced this far, within the two intervals. Without a GPU, each
 * frame costs a redraw of the screen, and the small tiles of a full board sweep slowly enough to need few.
 */
const FRAME_STEP_PX = 3;
const MIN_FRAME_INTERVAL_MS = 25;
const MAX_FRAME_INTERVAL_MS = 60;
const ERASE_BAR_WIDTH_MM = 3;

export interface SweepSettings {
  /** The size of a paper millimetre, in CSS pixels. */
  pixelsPerMm: number;
  /** The ECG's speed, in mm/s. */
  speed: number;
  gain: Gain;
}

/** Maps each sweep's drawing function to the frame interval that it needs, in milliseconds. */
const frameCallbacks = new Map<() => void, number>();
let isAnimating = false;

/** Draws every sweep in one frame. The timer lets the browser idle between frames, whatever the display's rate. */
function drawFrame(frameTime: number) {
  isAnimating = frameCallbacks.size > 0;
  if (!isAnimating) return;
  const intervalMs = Math.max(MIN_FRAME_INTERVAL_MS, Math.min(MAX_FRAME_INTERVAL_MS, ...frameCallbacks.values()));
  setTimeout(() => requestAnimationFrame(drawFrame), frameTime + intervalMs - performance.now());
  for (const callback of frameCallbacks.keys()) callback();
}

/**
 * Sweeps trace across canvas, which must have its final size, until the returned function is called. onScaleChange
 * receives the first scale and each later one.
 */
export function startSweep(
  canvas: HTMLCanvasElement,
  trace: LiveTrace,
  settings: SweepSettings,
  onScaleChange: (scale: Scale) => void,
): () => void {
  const { colourToken, speedFactor } = getSignalStyle(trace.name);
  const { width, height } = canvas;
  const pixelsPerMm = settings.pixelsPerMm * devicePixelRatio;
  const pixelsPerMs = (settings.speed * speedFactor * pixelsPerMm) / SECOND;
  const barWidth = Math.round(ERASE_BAR_WIDTH_MM * pixelsPerMm);
  const lineWidth = Math.max(1.3 * devicePixelRatio, 0.4 * pixelsPerMm);
  const styles = getComputedStyle(canvas);
  // willReadFrequently selects a plain bitmap, which costs less to update than a graphics buffer for each trace.
  const context = canvas.getContext("2d", { alpha: false, willReadFrequently: true }) as CanvasRenderingContext2D;
  Object.assign(context, {
    fillStyle: styles.getPropertyValue("--surface"),
    strokeStyle: styles.getPropertyValue(colourToken),
    lineWidth,
    lineJoin: "round",
  });

  // A column is a time multiplied by pixelsPerMs. It is drawn at that number modulo width.
  let nextColumn = Number.NEGATIVE_INFINITY;
  let scale: Scale | undefined;

  function updateScale() {
    const visibleFrom = trace.clock.getSampleTime() - width / pixelsPerMs;
    const range = findValueRange(trace.runs, { from: visibleFrom, to: Number.POSITIVE_INFINITY });
    if (!range) return;
    const idealScale = computeScale(trace, range, height / pixelsPerMm, settings.gain);
    if (scale && canKeepScale(scale, idealScale, range)) return;
    scale = idealScale;
    nextColumn = Number.NEGATIVE_INFINITY;
    onScaleChange(scale);
  }

  function strokeColumns(from: number, to: number, originColumn: number, { low, high }: Scale) {
    context.save();
    context.beginPath();
    context.rect(from - originColumn, 0, to - from, height);
    context.clip();
    context.beginPath();
    const span = { from: (from - lineWidth) / pixelsPerMs, to: (to + lineWidth) / pixelsPerMs };
    traceLine(trace.runs, span, (time, value, isJoined) => {
      const x = time * pixelsPerMs - originColumn;
      const y = ((high - value) / (high - low)) * height;
      if (isJoined) context.lineTo(x, y);
      else context.moveTo(x, y);
    });
    context.stroke();
    context.restore();
  }

  function drawNewColumns() {
    const barColumn = Math.floor(trace.clock.getSampleTime() * pixelsPerMs);
    if (barColumn === nextColumn) return;
    const endColumn = barColumn + barWidth;
    // After the clock has jumped backwards, nothing on the canvas is valid.
    let from = barColumn < nextColumn ? endColumn - width : Math.max(nextColumn, endColumn - width);
    while (from < endColumn) {
      const originColumn = Math.floor(from / width) * width;
      const to = Math.min(endColumn, originColumn + width);
      context.fillRect(from - originColumn, 0, to - from, height);
      if (scale && from < barColumn) strokeColumns(from, Math.min(to, barColumn), originColumn, scale);
      from = to;
    }
    nextColumn = barColumn;
  }

  const unsubscribe = trace.lastAddedRun.subscribe((run) => {
    if (run) nextColumn = Math.min(nextColumn, Math.floor(run.startTime * pixelsPerMs - lineWidth)); // a late run fills its gap
    updateScale();
  });
  drawNewColumns();
  frameCallbacks.set(drawNewColumns, (FRAME_STEP_PX * devicePixelRatio) / pixelsPerMs);
  if (!isAnimating) requestAnimationFrame(drawFrame);
  isAnimating = true;
  return () => {
    unsubscribe();
    frameCallbacks.delete(drawNewColumns);
  };
}
