import { findMeasure } from "@/lib/catalog";
import { getServerTime, HOUR, MINUTE, toMillis } from "@/lib/clock";
import type { LatestValue } from "@/lib/types";

const VIEWBOX_WIDTH = 100;
const VIEWBOX_HEIGHT = 30;
const MAX_POINT_COUNT = 30;
const SPOT_CHECK_SPAN_MS = 12 * HOUR;

/** Returns the minimum y-axis range of a measure's sparkline, so that noise does not look like a trend. */
function getMinRange(name: string): number {
  const { chart_range: [low = 0, high = 0] = [], min = 0, max = 1 } = findMeasure(name) ?? {};
  return (high - low) * 0.6 || (max - min) / 20;
}

/** Draws a measure's recent values up to the current time. The line breaks at null values and after stale ones. */
export function Sparkline({ name, value }: { name: string; value: LatestValue }) {
  const staleAfterMs = value.stale_at ? toMillis(value.stale_at) - toMillis(value.time) : Number.POSITIVE_INFINITY;
  // A value is stale after three reporting intervals, and the server sends at most one point a minute.
  const maxSpanMs = value.stale_at ? MAX_POINT_COUNT * Math.max(MINUTE, staleAfterMs / 3) : SPOT_CHECK_SPAN_MS;
  const end = getServerTime();
  const points = [...(value.spark ?? []), value]
    .map((point) => ({ at: toMillis(point.time), value: point.value }))
    .filter(({ at }) => at >= end - maxSpanMs);
  const start = Math.min(points[0]?.at ?? end, end - MAX_POINT_COUNT * MINUTE);

  const numbers = points.flatMap((point) => point.value ?? []);
  const low = Math.min(...numbers);
  const high = Math.max(...numbers);
  const range = Math.max(high - low, getMinRange(name));

  const pathCommands = points.map((point, i) => {
    if (point.value === null) return "";
    const x = ((point.at - start) / (end - start)) * VIEWBOX_WIDTH;
    const y = (0.5 - (point.value - (low + high) / 2) / range) * VIEWBOX_HEIGHT;
    const previousPoint = points[i - 1];
    const coordinates = `${x.toFixed(0)} ${y.toFixed(1)}`;
    const isConnected =
      previousPoint && previousPoint.value !== null && point.at - previousPoint.at <= staleAfterMs + MINUTE;
    return isConnected ? `L${coordinates}` : `M${coordinates}h0`; // a zero-length stroke renders as a dot
  });
  return (
    <svg
      class="sparkline"
      viewBox={`0 0 ${VIEWBOX_WIDTH} ${VIEWBOX_HEIGHT}`}
      preserveAspectRatio="none"
      aria-hidden="true"
    >
      <path d={pathCommands.join("")} />
    </svg>
  );
}
