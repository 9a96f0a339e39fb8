import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { api, encodePath, withQuery } from "@/lib/api";
import { CARDIAC_RATES, findMeasure, sortMeasureNames } from "@/lib/catalog";
import { getServerTime, MINUTE, SECOND, toMillis, useServerTime } from "@/lib/clock";
import { formatDayMonth, formatDuration, formatTimeWithSeconds } from "@/lib/format";
import { useLoad, useReloadOnChange } from "@/lib/load";
import { getDisplayUnit, getMeasureStyle } from "@/lib/measures";
import { Observable, useObservable } from "@/lib/observable";
import { activeTheme } from "@/lib/preferences";
import type { Alert } from "@/lib/types";
import { EmptyState, ErrorNotice } from "@/ui";
import type { PatientLiveState } from "./live-state";
import { type ChartData, createPlot } from "./plot";
import {
  type DeviceLink,
  isCoveredByLink,
  isManualSource,
  type Limits,
  type ObservationRound,
  type TimeSpan,
  type Trend,
  toTimestamp,
} from "./records";
import { mergeIntoBuckets, splitAtGaps } from "./series";
import { formatValueRange } from "./shared";
import { type TimeWindow, toTimeSpan, toTimeWindow } from "./time-window";

const TREND_POINT_COUNT = 750;
/** The usual delay between an event on the live stream and its storage by the writer service. */
export const STORAGE_DELAY_MS = 2 * SECOND;

/** Groups measureNames into charts: one for each pressure panel, one for both cardiac rates, and one for any other. */
function groupIntoCharts(measureNames: Iterable<string>) {
  const charts = new Map<string, { title: string; names: string[]; baseRange: number[] }>();
  for (const name of sortMeasureNames(measureNames)) {
    const key = (CARDIAC_RATES.includes(name) && CARDIAC_RATES[0]) || name;
    const { panel, chart_range = [] } = findMeasure(key) ?? {};
    const chart = charts.get(panel?.name ?? key) ?? {
      title: panel?.label ?? getMeasureStyle(key).label,
      names: [],
      baseRange: chart_range,
    };
    charts.set(panel?.name ?? key, { ...chart, names: [...chart.names, name] });
  }
  return [...charts.values()];
}

/** The time under the pointer, shared by all charts. It is undefined while the pointer is over none. */
const hoveredTime = new Observable<number | undefined>(undefined);

interface VitalsChartsProps {
  patientId: string;
  timeWindow: TimeWindow;
  onTimeWindowChange(timeWindow: TimeWindow): void;
  links: DeviceLink[];
  limits?: Limits;
  liveState: PatientLiveState;
}

export function VitalsCharts({
  patientId,
  timeWindow,
  onTimeWindowChange,
  links,
  limits = {},
  liveState,
}: VitalsChartsProps) {
  const { tile, recentReadings } = liveState;
  const time = useServerTime();
  const buildRangeUrl = (resource: string, span: TimeSpan, extraParameters = {}) =>
    withQuery(encodePath`/patients/${patientId}/` + resource, {
      from: toTimestamp(span.from),
      to: toTimestamp(span.to),
      ...extraParameters,
    });
  // Streamed readings extend a live chart. The reload each minute adds readings that arrived late.
  const storedHistory = useLoad(
    JSON.stringify(timeWindow),
    async (signal) => {
      const span = toTimeSpan(timeWindow, getServerTime() + SECOND);
      const [trend, rounds] = await Promise.all([
        api.get<Trend>(buildRangeUrl("trend", span, { points: TREND_POINT_COUNT }), signal),
        api.getAllPages<ObservationRound>(buildRangeUrl("observations", span), signal),
      ]);
      return { trend, rounds };
    },
    timeWindow.end ? undefined : MINUTE,
  );
  const pastAlerts = useLoad(patientId, (signal) =>
    api.getAllPages<Alert>(encodePath`/patients/${patientId}/alerts?limit=10000`, signal),
  );
  useReloadOnChange(storedHistory, links);
  useReloadOnChange(storedHistory, links, STORAGE_DELAY_MS);
  useReloadOnChange(storedHistory, Boolean(tile), STORAGE_DELAY_MS); // fetches readings that arrived before the stream opened
  useReloadOnChange(pastAlerts, links, STORAGE_DELAY_MS);
  useReloadOnChange(pastAlerts, liveState.alertChangeCount, STORAGE_DELAY_MS);

  // The previous data stays on screen while the next request is pending, so that zooming does not blank the page.
  const lastLoadedHistory = useRef(storedHistory.data);
  lastLoadedHistory.current = storedHistory.error
    ? storedHistory.data
    : (storedHistory.data ?? lastLoadedHistory.current);
  const data = lastLoadedHistory.current;
  const span = toTimeSpan(timeWindow, time);
  const buckets = useMemo(() => {
    const getAttributionTime = (record: (typeof recentReadings)[number]) =>
      Math.min(toMillis(record.time), toMillis(record.received));
    const readingsInWindow = recentReadings.filter(
      (record) => toMillis(record.time) >= span.from && (!timeWindow.end || toMillis(record.time) < timeWindow.end),
    );
    return (
      data &&
      mergeIntoBuckets(
        data.trend,
        readingsInWindow.filter((record) =>
          links.some((link) => isCoveredByLink(link, record.device, getAttributionTime(record))),
        ),
      )
    );
  }, [data, recentReadings, links, timeWindow]);
  if (!data || !buckets)
    return storedHistory.error ? (
      <ErrorNotice error={storedHistory.error} retry={storedHistory.reload} />
    ) : (
      <p class="loading">Loading…</p>
    );

  const openAlerts = tile?.alerts ?? [];
  const alerts = [
    ...(pastAlerts.data ?? []).filter(
      (a) => (a.moved || a.outcome !== "reassigned") && !openAlerts.some((openAlert) => openAlert.id === a.id),
    ),
    ...openAlerts,
  ];
  const linkChanges = listLinkChanges(links).filter((change) => change.time >= span.from && change.time <= span.to);
  const visiblePanels = groupIntoCharts(buckets.keys());
  const buildSeries = (name: string) => {
    const latestValue = tile?.values[name];
    const staleAfterMs = latestValue?.stale_at ? toMillis(latestValue.stale_at) - toMillis(latestValue.time) : 0;
    const manualPoints = data.rounds.flatMap((record) =>
      record.values?.[name] === undefined ? [] : [{ time: toMillis(record.time), value: record.values[name] }],
    );
    return {
      name,
      segments: splitAtGaps(name, buckets.get(name) ?? [], data.trend.step_ms, staleAfterMs),
      manualPoints,
    };
  };
  return (
    <div class="card patients-charts" aria-busy={!storedHistory.data}>
      <ErrorNotice
        error={storedHistory.error ?? pastAlerts.error}
        retry={storedHistory.error ? storedHistory.reload : pastAlerts.reload}
      />
      {visiblePanels.length === 0 && (
        <EmptyState title="No readings in this period">
          {links.length ? "Choose a longer one, or an earlier one." : "Link a device, or enter observations."}
        </EmptyState>
      )}
      {visiblePanels.map(({ title, names, baseRange }, i) => (
        <TrendChart
          key={names.join()}
          title={title}
          stepMs={data.trend.step_ms}
          onZoom={(selectedSpan) => onTimeWindowChange(toTimeWindow(selectedSpan))}
          chartData={{
            span,
            baseRange,
            limits,
            lines: names.map(buildSeries),
            alerts: alerts.filter((a) => !a.measure || names.includes(a.measure)),
            linkChanges: i === 0 ? linkChanges : linkChanges.map((change) => ({ ...change, label: "" })),
          }}
        />
      ))}
      {visiblePanels.length > 0 && (
        <p class="patients-key">
          <span data-key="range">Lowest to highest in each {formatDuration(data.trend.step_ms)}</span>
          <span data-key="hand">By hand</span>
          {tile && <span data-key="limit">Present limit</span>}
          <span data-key="alert">Alert</span>
          <span data-key="change">Device change</span>
          <span>Drag to zoom</span>
        </p>
      )}
    </div>
  );
}

function listLinkChanges(links: DeviceLink[]) {
  return links
    .filter((link) => !isManualSource(link.device))
    .flatMap(({ device, from, to: resource }) => [
      { time: toMillis(from), label: `${device} on` },
      ...(resource ? [{ time: toMillis(resource), label: `${device} off` }] : []),
    ])
    .sort((a, b) => a.time - b.time);
}

function TrendChart({
  title,
  chartData,
  stepMs,
  onZoom,
}: {
  title: string;
  chartData: ChartData;
  stepMs: number;
  onZoom(span: TimeSpan): void;
}) {
  const containerRef = useRef<HTMLDivElement>(null);
  const plot = useRef<ReturnType<typeof createPlot>>(undefined);
  useLayoutEffect(() => {
    if (containerRef.current)
      plot.current = createPlot(containerRef.current, chartData, { onHover: (time) => hoveredTime.set(time), onZoom });
    return () => plot.current?.destroy();
  }, [useObservable(activeTheme)]);
  useLayoutEffect(() => plot.current?.setData(chartData), [chartData]);
  const primaryMeasure = chartData.lines[0]?.name ?? "";
  const gapCount = Math.max(...chartData.lines.map((line) => line.segments.length - 1));
  return (
    <figure class="patients-chart" aria-label={title}>
      <figcaption>
        <strong style={{ color: `var(${getMeasureStyle(primaryMeasure).colourToken})` }}>{title}</strong>
        <span class="muted">{getDisplayUnit(primaryMeasure)}</span>
        <ChartReadout chartData={chartData} stepMs={stepMs} />
        <span class="visually-hidden">Gaps: {gapCount}. The table view has every reading.</span>
      </figcaption>
      <div ref={containerRef} />
    </figure>
  );
}

/** Shows the values nearest to the pointer, or the range of the whole time span if no chart is hovered. */
function ChartReadout({ chartData, stepMs }: { chartData: ChartData; stepMs: number }) {
  const pointerTime = useObservable(hoveredTime);
  const snapDistanceMs = Math.max(stepMs, (chartData.span.to - chartData.span.from) / 100);
  let nearestTime: number | undefined;
  const parts = chartData.lines.flatMap(({ name, segments }) => {
    let buckets = segments.flat().filter((b) => b.time + stepMs > chartData.span.from && b.time <= chartData.span.to);
    if (pointerTime !== undefined) {
      const getDistanceMs = (b: { time: number }) => Math.abs(b.time - pointerTime);
      buckets = buckets
        .filter((b) => getDistanceMs(b) <= snapDistanceMs)
        .sort((a, b) => getDistanceMs(a) - getDistanceMs(b))
        .slice(0, 1);
      nearestTime ??= buckets[0]?.time;
    }
    if (buckets.length === 0) return [];
    const range = formatValueRange(
      name,
      Math.min(...buckets.map((b) => b.min)),
      Math.max(...buckets.map((b) => b.max)),
    );
    return chartData.lines.length > 1 || name === "pulse" ? `${getMeasureStyle(name).abbreviation} ${range}` : range;
  });
  return (
    <span class="patients-readout">
      <span class="muted">
        {pointerTime === undefined
          ? "Range"
          : `${formatDayMonth(nearestTime ?? pointerTime)}, ${formatTimeWithSeconds(nearestTime ?? pointerTime)}`}
      </span>{" "}
      <b>{parts.join(" · ") || "no reading"}</b>
    </span>
  );
}
