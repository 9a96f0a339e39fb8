// A strip: up to two minutes of traces at the standard speed, in lines that fit the screen or the paper.
import "./waveforms.css";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { SECOND } from "@/lib/clock";
import { formatDate } from "@/lib/format";
import { Button, Checkbox } from "@/ui";
import { useElementSize } from "./element-size";
import { GainControl, TraceRows } from "./paper";
import { PRINT_WIDTH_MM, type PrintedIdentity, PrintSheet } from "./print";
import type { Span, Trace } from "./runs";
import { describeSpan } from "./save-strip";
import { type Gain, STANDARD_SPEED_MM_PER_SECOND } from "./scale";
import { selectSignals } from "./signals";
import { Calipers, getSelectionStyle } from "./time-selection";

const DEFAULT_SIGNAL_COUNT = 2;
const MIN_PIXELS_PER_MM = 2.4;
const LINE_WIDTHS_MM = [PRINT_WIDTH_MM, PRINT_WIDTH_MM / 2];
const NARROW_LINE_WIDTH_MM = 75;

interface StripLinesProps {
  traces: Trace[];
  span: Span;
  /** The time of the alert, which is marked. */
  alertTime?: number;
}

/** Draws a strip in lines that fit the width of its container. */
export function FittedStripLines(props: StripLinesProps & { gain: Gain }) {
  const { ref, width } = useElementSize();
  const widthMm = LINE_WIDTHS_MM.find((candidate) => width / candidate >= MIN_PIXELS_PER_MM) ?? NARROW_LINE_WIDTH_MM;
  return <div ref={ref}>{width > 0 && <StripLines {...props} widthMm={widthMm} />}</div>;
}

function StripLines({ traces, span, alertTime, widthMm, gain }: StripLinesProps & { widthMm: number; gain: Gain }) {
  const lineDurationMs = (widthMm / STANDARD_SPEED_MM_PER_SECOND) * SECOND;
  const lines = Array.from({ length: Math.ceil((span.to - span.from) / lineDurationMs) }, (_, i) => ({
    from: span.from + i * lineDurationMs,
    to: span.from + (i + 1) * lineDurationMs,
  }));
  return lines.map((line) => (
    <Calipers key={line.from} span={line}>
      <TraceRows span={line} scaleSpan={span} {...{ traces, widthMm, gain }} />
      {alertTime !== undefined && alertTime >= line.from && alertTime < line.to && (
        <div class="waveform-alert-mark" style={getSelectionStyle({ from: alertTime, to: alertTime }, line)}>
          <span>Alert</span>
        </div>
      )}
    </Calipers>
  ));
}

export const selectStripSignals = (traces: Trace[]): Trace[] => selectSignals(traces, DEFAULT_SIGNAL_COUNT);

/** Shows a strip with its controls, and makes it what the browser prints. */
export function PrintableStrip(
  props: StripLinesProps & { patient: PrintedIdentity; title: string; note?: string; actions?: ComponentChildren },
) {
  const { span, alertTime, patient, title } = props;
  const [gain, setGain] = useState<Gain>("auto");
  const [showsAllSignals, setShowsAllSignals] = useState(false);
  const traces = showsAllSignals ? props.traces : selectStripSignals(props.traces);
  const note = props.note && <p class="waveform-note">{props.note}</p>;
  return (
    <div class="waveform-strip">
      <div class="waveform-controls">
        <Button small onClick={() => print()}>
          Print
        </Button>
        {props.actions}
        <GainControl gain={gain} onChange={setGain} />
        {props.traces.length > DEFAULT_SIGNAL_COUNT && (
          <Checkbox
            label="All signals"
            checked={showsAllSignals}
            onChange={(event) => setShowsAllSignals(event.currentTarget.checked)}
          />
        )}
        <span class="muted">{`${formatDate(span.from)}, ${describeSpan(span)}. Drag to measure.`}</span>
      </div>
      {note}
      <FittedStripLines {...{ traces, span, alertTime, gain }} />
      <PrintSheet {...{ patient, title, span }}>
        {note}
        <StripLines widthMm={PRINT_WIDTH_MM} {...{ traces, span, alertTime, gain }} />
      </PrintSheet>
    </div>
  );
}
