// Draws one trend chart. uPlot draws the axes, lines and cursor, and this file draws alerts, limits and value marks.
import uPlot from "uplot";
import { DAY, MINUTE, SECOND, toMillis } from "@/lib/clock";
import { formatDayMonth, formatTime, formatTimeWithSeconds } from "@/lib/format";
import { getMeasureStyle, toDisplayUnit } from "@/lib/measures";
import type { Alert } from "@/lib/types";
import { getLimit, LIMIT_BOUNDS } from "./limits";
import type { Limits, TimeSpan } from "./records";
import type { Bucket } from "./series";

export interface ChartSeries {
  name: string;
  segments: Bucket[][];
  manualPoints: { time: number; value: number }[];
}

/** The data that one chart draws. */
export interface ChartData {
  span: TimeSpan;
  lines: ChartSeries[];
  /** Values that the y axis always includes, so that small variations are not magnified. */
  baseRange: number[];
  limits: Limits;
  alerts: Alert[];
  linkChanges: { time: number; label: string }[];
}

export interface PlotHandlers {
  onHover(time?: number): void;
  onZoom(span: TimeSpan): void;
}

const PLOT_HEIGHT_PX = 150;
const AXIS_FONT = '12px "Wardwire Inter", sans-serif';

function formatTickLabels(_: uPlot, times: number[], _axis: number, _space: number, step: number): string[] {
  return times.map((tick) => {
    // A tick can be a fraction of a millisecond early. Without rounding, its label would show the previous minute.
    const time = Math.round(tick / SECOND) * SECOND;
    if (step >= DAY || formatTimeWithSeconds(time) === "00:00:00") return formatDayMonth(time);
    return step < MINUTE ? formatTimeWithSeconds(time) : formatTime(time);
  });
}

function computeValueRange({ lines, baseRange }: ChartData): [number, number] {
  const values = [
    ...baseRange,
    ...lines.flatMap((line) => line.segments.flat().flatMap((bucket) => [bucket.min, bucket.max])),
  ];
  const name = lines[0]?.name ?? "";
  const [low = 0, high = 1] = values.length
    ? [toDisplayUnit(name, Math.min(...values)), toDisplayUnit(name, Math.max(...values))]
    : [];
  const margin = (high - low || 1) / 10;
  return [low - margin, high + margin];
}

function toAlignedData({ lines, span }: ChartData): uPlot.AlignedData {
  const tables = lines.map(({ name, segments }): uPlot.AlignedData => {
    const points = segments.flatMap((segment) => [...segment, { time: (segment.at(-1)?.time ?? 0) + 1, mean: null }]);
    return [points.map((point) => point.time), points.map((point) => point.mean && toDisplayUnit(name, point.mean))];
  });
  return uPlot.join([...tables, [[span.from, span.to]]]);
}

/**
 * Creates a chart in element, in the active theme's colours. Data passed to setData must have initialData's measures.
 */
export function createPlot(element: HTMLElement, initialData: ChartData, handlers: PlotHandlers) {
  let chartData = initialData;
  const styles = getComputedStyle(element);
  const resolveColour = (token: string) => styles.getPropertyValue(token);
  const axisStyle = {
    stroke: resolveColour("--muted"),
    font: AXIS_FONT,
    ticks: { show: false },
    grid: { stroke: resolveColour("--line"), width: 1 },
  };
  const options: uPlot.Options = {
    width: element.clientWidth,
    height: PLOT_HEIGHT_PX,
    ms: 1,
    padding: [8, 14, 0, 0],
    legend: { show: false },
    scales: {
      x: { range: () => [chartData.span.from, chartData.span.to] },
      y: { range: () => computeValueRange(chartData) },
    },
    axes: [
      { ...axisStyle, size: 26, gap: 4, space: 72, values: formatTickLabels },
      { ...axisStyle, size: 40, gap: 4, space: 26 },
    ],
    series: [
      {},
      ...initialData.lines.map(({ name }) => ({
        stroke: resolveColour(getMeasureStyle(name).colourToken),
        width: 1.5,
        dash: getDashPattern(name),
        points: { show: false },
      })),
    ],
    cursor: {
      y: false,
      points: { show: false },
      drag: { setScale: false, dist: 6 },
      sync: { key: "patient" },
      bind: { dblclick: () => null },
    },
    hooks: {
      drawAxes: [(chart) => drawClipped(chart, resolveColour, (drawing) => drawBackgroundMarks(drawing, chartData))],
      draw: [(chart) => drawClipped(chart, resolveColour, (drawing) => drawValueMarks(drawing, chartData))],
      setCursor: [
        (chart) =>
          handlers.onHover((chart.cursor.left ?? -1) < 0 ? undefined : chart.posToVal(chart.cursor.left ?? 0, "x")),
      ],
      setSelect: [
        (chart) => {
          const { left, width } = chart.select;
          chart.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
          if (width > 0) handlers.onZoom({ from: chart.posToVal(left, "x"), to: chart.posToVal(left + width, "x") });
        },
      ],
    },
  };
  const plot = new uPlot(options, toAlignedData(initialData), element);
  const resizeObserver = new ResizeObserver(() => plot.setSize({ width: element.clientWidth, height: PLOT_HEIGHT_PX }));
  resizeObserver.observe(element);
  return {
    setData(nextData: ChartData) {
      chartData = nextData;
      plot.setData(toAlignedData(nextData));
    },
    destroy() {
      resizeObserver.disconnect();
      plot.destroy();
    },
  };
}

/** Returns a dash pattern for pulse and mean pressure, which share a colour with another measure on their chart. */
const getDashPattern = (name: string) =>
  ["pulse", "mean_pressure"].includes(name) ? [3 * uPlot.pxRatio, 3 * uPlot.pxRatio] : undefined;

type DrawingContext = ReturnType<typeof createDrawingContext>;

function createDrawingContext(chart: uPlot, resolveColour: (token: string) => string) {
  const { ctx, bbox } = chart;
  return {
    ctx,
    ...bbox,
    pixelRatio: uPlot.pxRatio,
    x: (time: number) => chart.valToPos(time, "x", true),
    y: (name: string, value: number) => chart.valToPos(toDisplayUnit(name, value), "y", true),
    setColour(token: string, alpha = 1) {
      Object.assign(ctx, { fillStyle: resolveColour(token), strokeStyle: resolveColour(token), globalAlpha: alpha });
    },
  };
}

function drawClipped(chart: uPlot, resolveColour: (token: string) => string, draw: (drawing: DrawingContext) => void) {
  const drawing = createDrawingContext(chart, resolveColour);
  const { ctx, pixelRatio } = drawing;
  ctx.save();
  ctx.beginPath();
  ctx.rect(drawing.left, 0, drawing.width + 5 * pixelRatio, drawing.top + drawing.height);
  ctx.clip();
  ctx.setLineDash([]);
  Object.assign(ctx, {
    lineWidth: pixelRatio,
    font: AXIS_FONT.replace("12", String(11 * pixelRatio)),
    textAlign: "left",
    textBaseline: "top",
  });
  draw(drawing);
  ctx.restore();
}

/** Draws alert periods, limit lines and device link changes behind the series. */
function drawBackgroundMarks(
  { ctx, pixelRatio, left, top, width, height, x, y, setColour }: DrawingContext,
  chartData: ChartData,
) {
  for (const alert of chartData.alerts) {
    const from = x(toMillis(alert.from));
    const barWidth = Math.max(
      3 * pixelRatio,
      x(toMillis(alert.to ?? alert.recovered ?? alert.ended ?? chartData.span.to)) - from,
    );
    setColour(`--${alert.priority}`, 0.12);
    ctx.fillRect(from, top, barWidth, height);
    setColour(`--${alert.priority}`);
    ctx.fillRect(from, top - 6 * pixelRatio, barWidth, 5 * pixelRatio);
  }
  const drawnLimits = new Set<number>();
  for (const { name } of chartData.lines) {
    for (const bound of LIMIT_BOUNDS) {
      const limit = getLimit(chartData.limits, name, bound);
      if (limit === undefined || drawnLimits.has(limit) || y(name, limit) < top) continue;
      drawnLimits.add(limit);
      setColour(bound.priority === "high" ? "--danger" : "--caution", 0.75);
      // On a chart with several measures, each limit line is labelled with its measure.
      const label = chartData.lines.length > 1 ? `${getMeasureStyle(name).abbreviation} ` : "";
      ctx.fillText(label, left + 2 * pixelRatio, y(name, limit) - 5 * pixelRatio);
      for (
        let xPosition = left + ctx.measureText(label).width + 2 * pixelRatio;
        xPosition < left + width;
        xPosition += 10 * pixelRatio
      ) {
        ctx.fillRect(
          xPosition,
          Math.round(y(name, limit)),
          (bound.priority === "high" ? 8 : 4) * pixelRatio,
          pixelRatio,
        );
      }
    }
  }
  let nextFreeX = left;
  for (const { time, label } of chartData.linkChanges) {
    const xPosition = Math.round(x(time));
    setColour("--muted");
    ctx.fillRect(xPosition, top, pixelRatio, height);
    if (xPosition < nextFreeX || !label) continue;
    const labelWidth = ctx.measureText(label).width + 4 * pixelRatio;
    ctx.fillText(
      label,
      xPosition + labelWidth > left + width && xPosition - labelWidth > nextFreeX
        ? xPosition - labelWidth
        : xPosition + 4 * pixelRatio,
      top + height - 13 * pixelRatio,
    );
    nextFreeX = xPosition + labelWidth;
  }
}

/**
 * Draws each bucket's min-max bar, so that brief spikes stay visible, and marks isolated and manually entered values.
 */
function drawValueMarks({ ctx, pixelRatio, x, y, setColour }: DrawingContext, chartData: ChartData) {
  for (const { name, segments, manualPoints } of chartData.lines) {
    const token = getMeasureStyle(name).colourToken;
    const isSparse = segments.flat().length < 40;
    for (const segment of segments) {
      for (const bucket of segment) {
        setColour(token, 0.5);
        ctx.fillRect(
          x(bucket.time) - pixelRatio,
          y(name, bucket.max),
          2 * pixelRatio,
          y(name, bucket.min) - y(name, bucket.max),
        );
        if (segment.length > 1 && !isSparse) continue;
        setColour(token);
        ctx.beginPath();
        ctx.arc(x(bucket.time), y(name, bucket.mean), 2.5 * pixelRatio, 0, 2 * Math.PI);
        ctx.fill();
      }
    }
    for (const { time, value } of manualPoints) {
      const square = [
        x(time) - 4 * pixelRatio,
        y(name, value) - 4 * pixelRatio,
        8 * pixelRatio,
        8 * pixelRatio,
      ] as const;
      setColour("--surface");
      ctx.fillRect(...square);
      setColour(token);
      ctx.lineWidth = 2 * pixelRatio;
      ctx.strokeRect(...square);
    }
  }
}
