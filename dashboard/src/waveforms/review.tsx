// Review of a patient's stored waveforms, from days down to single samples.
import "./waveforms.css";
import { useState } from "preact/hooks";
import { API_BASE_PATH, encodePath, withQuery } from "@/lib/api";
import { DAY, getServerTime, HOUR, MINUTE, SECOND } from "@/lib/clock";
import { formatDate, formatTimeWithSeconds } from "@/lib/format";
import { AsyncContent, Button, EmptyState, LinkButton, SegmentedControl, Select } from "@/ui";
import { useElementSize } from "./element-size";
import { DISCLOSURE_LINE_COUNT, FullDisclosure, TWELVE_LEAD_DURATION_MS, TwelveLead } from "./layouts";
import { GainControl, PIXELS_PER_MM, TraceRows } from "./paper";
import { type PrintedIdentity, PrintSheet } from "./print";
import { formatSpanQuery, formatTraceKey, type Span } from "./runs";
import { SaveStripButton } from "./save-strip";
import type { Gain } from "./scale";
import { formatSignalLabel } from "./signals";
import { type StoredTraces, useStoredTraces } from "./stored-traces";
import { Calipers, ZoomSelection } from "./time-selection";

const MIN_DURATION_MS = 100;
const MAX_DURATION_MS = 7 * DAY;
/** A period longer than this is loaded as minima and maxima. */
const MAX_SAMPLED_DURATION_MS = 30 * SECOND;
const DETAIL_DURATION_MS = 10 * SECOND;
const DISCLOSURE_POINTS_PER_LINE = 1000;
/** The usual time from a sample's measurement until it can be read. */
const STORAGE_DELAY_MS = 4 * SECOND;

type Layout = "traces" | "disclosure" | "twelveLead";

const LAYOUT_OPTIONS: [Layout, string][] = [
  ["traces", "Traces"],
  ["disclosure", "Full disclosure"],
  ["twelveLead", "12-lead"],
];
const DURATION_OPTIONS: Record<Layout, [number, string][]> = {
  traces: [
    [DETAIL_DURATION_MS, "10 s"],
    [MINUTE, "1 min"],
    [15 * MINUTE, "15 min"],
    [HOUR, "1 h"],
    [DAY, "24 h"],
    [MAX_DURATION_MS, "7 d"],
  ],
  disclosure: [
    [DISCLOSURE_LINE_COUNT * 30 * SECOND, "30 s a line"],
    [DISCLOSURE_LINE_COUNT * MINUTE, "60 s a line"],
  ],
  twelveLead: [[TWELVE_LEAD_DURATION_MS, "10 s"]],
};
const DRAG_MODE_OPTIONS: ["zoom" | "measure", string][] = [
  ["zoom", "Zoom"],
  ["measure", "Calipers"],
];

/** Returns a span of about durationMs around middleTime, moved back if it would end after the newest stored samples. */
export function createReviewSpan(middleTime: number, durationMs: number): Span {
  const clampedMs = Math.round(Math.min(Math.max(durationMs, MIN_DURATION_MS), MAX_DURATION_MS));
  const to = Math.round(Math.min(middleTime + clampedMs / 2, getServerTime() - STORAGE_DELAY_MS));
  return { from: to - clampedMs, to };
}

export const createNewestSpan = (durationMs = DETAIL_DURATION_MS): Span =>
  createReviewSpan(getServerTime(), durationMs);

const getDurationMs = ({ from, to }: Span) => to - from;
const getMiddleTime = ({ from, to }: Span) => (from + to) / 2;
const formatDateAndSeconds = (time: number) => `${formatDate(time)}, ${formatTimeWithSeconds(time)}`;

interface ReviewProps {
  patient: PrintedIdentity & { id: string };
  span: Span;
  onSpanChange(span: Span): void;
}

export function WaveformReview({ patient, span, onSpanChange }: ReviewProps) {
  const { ref, width } = useElementSize<HTMLElement>();
  const [chosenLayout, setChosenLayout] = useState<Layout>("traces");
  const [gain, setGain] = useState<Gain>("auto");
  const [dragMode, setDragMode] = useState<"zoom" | "measure">("zoom");
  const [disclosedKey, setDisclosedKey] = useState("");
  const durationMs = getDurationMs(span);
  // A fixed layout gives way to the traces when the period is changed from outside, as by zooming a chart.
  const layout = DURATION_OPTIONS[chosenLayout].some(([option]) => option === durationMs) ? chosenLayout : "traces";
  const pointCount = layout === "disclosure" ? DISCLOSURE_LINE_COUNT * DISCLOSURE_POINTS_PER_LINE : 1500;
  const stored = useStoredTraces(patient.id, span, durationMs > MAX_SAMPLED_DURATION_MS ? pointCount : undefined);
  const widthMm = width / PIXELS_PER_MM;

  function showLayout(nextLayout: Layout, middleTime = getMiddleTime(span)) {
    setChosenLayout(nextLayout);
    onSpanChange(createReviewSpan(middleTime, DURATION_OPTIONS[nextLayout][0]?.[0] ?? durationMs));
  }
  function renderTraces({ traces, span: loadedSpan }: StoredTraces) {
    const disclosedTrace = traces.find((trace) => formatTraceKey(trace) === disclosedKey) ?? traces[0];
    if (!disclosedTrace)
      return <EmptyState title="No waveforms in this period">Choose a longer one, or an earlier one.</EmptyState>;
    // While a new layout loads, the previous samples would be drawn at the wrong speed.
    if (layout !== "traces" && getDurationMs(loadedSpan) !== durationMs) return <p class="loading">Loading…</p>;
    if (layout === "twelveLead") {
      const sheet = <TwelveLead traces={traces} span={loadedSpan} gain={gain} />;
      return (
        <>
          {sheet}
          <PrintSheet patient={patient} title="12-lead ECG" span={loadedSpan}>
            {sheet}
          </PrintSheet>
        </>
      );
    }
    if (layout === "disclosure") {
      return (
        <div>
          <div class="waveform-controls">
            <Select
              label="Signal"
              value={formatTraceKey(disclosedTrace)}
              options={traces.map((trace) => [formatTraceKey(trace), formatSignalLabel(trace, traces)])}
              onChange={(event) => setDisclosedKey(event.currentTarget.value)}
            />
            <span class="muted">Press a beat to see it in detail.</span>
          </div>
          <FullDisclosure
            trace={disclosedTrace}
            span={loadedSpan}
            widthMm={widthMm}
            onSelect={(time) => showLayout("traces", time)}
          />
        </div>
      );
    }
    const Selection = dragMode === "zoom" ? ZoomSelection : Calipers;
    const zoomToSpan = (selected: Span) =>
      onSpanChange(createReviewSpan(getMiddleTime(selected), getDurationMs(selected)));
    return (
      <Selection span={loadedSpan} onZoom={zoomToSpan}>
        <TraceRows span={loadedSpan} {...{ traces, widthMm, gain }} />
      </Selection>
    );
  }

  const getExportUrl = (format: string) =>
    withQuery(API_BASE_PATH + encodePath`/patients/${patient.id}/waveforms/export`, {
      ...formatSpanQuery(span),
      format,
    });
  return (
    <section class="card waveform-review" aria-label="Waveforms" aria-busy={stored.data?.span.to !== span.to} ref={ref}>
      <div class="waveform-controls">
        <SegmentedControl label="Layout" value={layout} options={LAYOUT_OPTIONS} onChange={showLayout} />
        <PeriodControls {...{ layout, span, onSpanChange }} />
      </div>
      <div class="waveform-controls">
        {layout === "traces" && (
          <SegmentedControl
            label="Dragging"
            value={dragMode}
            options={DRAG_MODE_OPTIONS}
            onChange={(mode) => setDragMode(mode)}
          />
        )}
        {layout !== "disclosure" && <GainControl gain={gain} onChange={setGain} />}
        <div class="row">
          <SaveStripButton patientId={patient.id} span={span} />
          {layout === "twelveLead" && (
            <Button small onClick={() => print()}>
              Print
            </Button>
          )}
          <LinkButton small icon="download" href={getExportUrl("edf")} download="">
            EDF+
          </LinkButton>
          <LinkButton small icon="download" href={getExportUrl("wfdb")} download="">
            WFDB
          </LinkButton>
        </div>
      </div>
      <p class="muted waveform-period">{`${formatDateAndSeconds(span.from)} to ${formatDateAndSeconds(span.to)}`}</p>
      {width > 0 && <AsyncContent state={stored}>{renderTraces}</AsyncContent>}
    </section>
  );
}

function PeriodControls({ layout, span, onSpanChange }: Omit<ReviewProps, "patient"> & { layout: Layout }) {
  const durationMs = getDurationMs(span);
  const resizeSpan = (nextDurationMs: number) => onSpanChange(createReviewSpan(getMiddleTime(span), nextDurationMs));
  const panFraction = layout === "traces" ? 0.5 : 1;
  const panSpan = (direction: number) =>
    onSpanChange(createReviewSpan(getMiddleTime(span) + direction * panFraction * durationMs, durationMs));
  return (
    <>
      <SegmentedControl label="Length" value={durationMs} options={DURATION_OPTIONS[layout]} onChange={resizeSpan} />
      <div class="row">
        <Button small aria-label="Earlier" onClick={() => panSpan(-1)}>
          ‹
        </Button>
        <Button small aria-label="Zoom out" disabled={layout !== "traces"} onClick={() => resizeSpan(durationMs * 4)}>
          −
        </Button>
        <Button small aria-label="Zoom in" disabled={layout !== "traces"} onClick={() => resizeSpan(durationMs / 4)}>
          +
        </Button>
        <Button small aria-label="Later" onClick={() => panSpan(1)}>
          ›
        </Button>
        <Button small onClick={() => onSpanChange(createNewestSpan(durationMs))}>
          Now
        </Button>
      </div>
    </>
  );
}
