// The two review layouts that have a fixed shape: full disclosure and the 12-lead.
import { SECOND } from "@/lib/clock";
import { formatTimeWithSeconds } from "@/lib/format";
import { computeRowLayout, TimeAxis, TraceRow } from "./paper";
import { PRINT_WIDTH_MM } from "./print";
import { findValueRange, type Span, type Trace } from "./runs";
import { computeScale, type Gain, STANDARD_GAIN_MM_PER_MV } from "./scale";
import { formatSignalLabel, getSignalStyle } from "./signals";
import { Calipers } from "./time-selection";

export const DISCLOSURE_LINE_COUNT = 10;
const DISCLOSURE_LINE_HEIGHT_MM = 14;

/** Returns the part of span with this index, if span is divided into count equal parts. */
function getSpanPart({ from, to }: Span, index: number, count: number): Span {
  return { from: from + (index * (to - from)) / count, to: from + ((index + 1) * (to - from)) / count };
}

/** Shows every beat of trace in span, as lines of equal length. onSelect receives the time that the user presses. */
export function FullDisclosure(props: { trace: Trace; span: Span; widthMm: number; onSelect(time: number): void }) {
  const { trace, span, widthMm } = props;
  const layout = computeRowLayout(trace, span, "auto", DISCLOSURE_LINE_HEIGHT_MM);
  return Array.from({ length: DISCLOSURE_LINE_COUNT }, (_, i) => {
    const line = getSpanPart(span, i, DISCLOSURE_LINE_COUNT);
    function selectTime({ currentTarget, clientX, detail: clickCount }: MouseEvent) {
      const { left, width } = (currentTarget as Element).getBoundingClientRect();
      const fraction = clickCount === 0 ? 0.5 : (clientX - left) / width; // a key press has no position
      props.onSelect(line.from + fraction * (line.to - line.from));
    }
    return (
      <button key={line.from} type="button" class="waveform-disclosure-line" onClick={selectTime}>
        <TraceRow
          label={formatTimeWithSeconds(line.from)}
          span={line}
          isScaleHidden
          isGridHidden
          {...{ trace, widthMm }}
          {...layout}
        />
      </button>
    );
  });
}

export const TWELVE_LEAD_DURATION_MS = 10 * SECOND;
const TWELVE_LEAD_ROWS = [
  ["ecg_i", "ecg_avr", "ecg_v1", "ecg_v4"],
  ["ecg_ii", "ecg_avl", "ecg_v2", "ecg_v5"],
  ["ecg_iii", "ecg_avf", "ecg_v3", "ecg_v6"],
  ["ecg_ii"],
];
const TWELVE_LEAD_ROW_HEIGHT_MM = 35;

/**
 * The conventional layout: four columns of consecutive 2.5 s periods, above lead II for the whole of span. All leads
 * have one gain, so that their amplitudes can be compared, and come from one device.
 */
export function TwelveLead({ traces, span, gain }: { traces: Trace[]; span: Span; gain: Gain }) {
  const countLeads = (device: string) =>
    traces.filter((trace) => trace.device === device && TWELVE_LEAD_ROWS.flat().includes(trace.name)).length;
  const [device = ""] = traces.map((trace) => trace.device).sort((a, b) => countLeads(b) - countLeads(a));
  const rows = TWELVE_LEAD_ROWS.map((names) =>
    names.map((name, i) => {
      const trace = traces.find((t) => t.device === device && t.name === name) ?? { device, name, unit: "", runs: [] };
      const cellSpan = getSpanPart(span, i, names.length);
      return { trace, cellSpan, range: findValueRange(trace.runs, cellSpan) };
    }),
  );
  const commonGain = Math.min(
    ...rows
      .flat()
      .map(
        ({ trace, range }) =>
          computeScale(trace, range, TWELVE_LEAD_ROW_HEIGHT_MM, gain).gain ?? Number.POSITIVE_INFINITY,
      ),
    gain === "auto" ? STANDARD_GAIN_MM_PER_MV : gain,
  );
  return (
    <Calipers span={span}>
      {rows.map((cells) => (
        <div key={cells.map(({ trace }) => trace.name).join()} class="waveform-lead-row">
          {cells.map(({ trace, cellSpan, range }, i) => (
            <TraceRow
              key={trace.name}
              trace={trace}
              label={range ? formatSignalLabel(trace, []) : `${getSignalStyle(trace.name).label}: not recorded`}
              span={cellSpan}
              widthMm={PRINT_WIDTH_MM / cells.length}
              heightMm={TWELVE_LEAD_ROW_HEIGHT_MM}
              scale={computeScale(trace, range, TWELVE_LEAD_ROW_HEIGHT_MM, commonGain)}
              isScaleHidden={i > 0}
              gridOrigin={span.from}
            />
          ))}
        </div>
      ))}
      <TimeAxis span={span} widthMm={PRINT_WIDTH_MM} />
    </Calipers>
  );
}
