// Selecting a period by dragging across traces, to zoom or to measure.
import type { ComponentChildren, TargetedPointerEvent } from "preact";
import { useRef, useState } from "preact/hooks";
import { MINUTE } from "@/lib/clock";
import type { Span } from "./runs";

/** A shorter drag is a press. */
const MIN_DRAG_DISTANCE_PX = 3;
const KEY_STEP_MS = 4;

interface SelectionProps {
  /** The period that the children show, from their left edge to their right. */
  span: Span;
  children: ComponentChildren;
}

const sortEnds = ({ from, to }: Span): Span => ({ from: Math.min(from, to), to: Math.max(from, to) });

/** Returns the pointer handlers that report a drag. onChange receives undefined while the pointer has not moved. */
function useDragHandlers(span: Span, onChange: (selection?: Span) => void, onEnd?: (selection?: Span) => void) {
  const startX = useRef<number | undefined>(undefined);
  function getSelection({ currentTarget, clientX }: TargetedPointerEvent<HTMLElement>): Span | undefined {
    if (startX.current === undefined || Math.abs(clientX - startX.current) < MIN_DRAG_DISTANCE_PX) return undefined;
    const { left, width } = currentTarget.getBoundingClientRect();
    const toTime = (x: number) => span.from + Math.min(Math.max((x - left) / width, 0), 1) * (span.to - span.from);
    return sortEnds({ from: toTime(startX.current), to: toTime(clientX) });
  }
  return {
    onPointerDown(event: TargetedPointerEvent<HTMLElement>) {
      if (event.button !== 0) return;
      startX.current = event.clientX;
      event.currentTarget.setPointerCapture(event.pointerId);
      onChange(undefined);
    },
    onPointerMove(event: TargetedPointerEvent<HTMLElement>) {
      if (startX.current !== undefined) onChange(getSelection(event));
    },
    onPointerUp(event: TargetedPointerEvent<HTMLElement>) {
      onEnd?.(getSelection(event));
      startX.current = undefined;
    },
    onPointerCancel() {
      startX.current = undefined;
      onChange(undefined);
    },
  };
}

/** Returns the CSS position of selection within an element that shows span. */
export function getSelectionStyle(selection: Span, span: Span) {
  const toPercentage = (durationMs: number) => `${(100 * durationMs) / (span.to - span.from)}%`;
  return { left: toPercentage(selection.from - span.from), width: toPercentage(selection.to - selection.from) };
}

/** Calls onZoom with the period that the user drags across. */
export function ZoomSelection({ span, children, onZoom }: SelectionProps & { onZoom(span: Span): void }) {
  const [selection, setSelection] = useState<Span | undefined>(undefined);
  const handlers = useDragHandlers(span, setSelection, (selected) => {
    setSelection(undefined);
    if (selected) onZoom(selected);
  });
  return (
    <div class="waveform-selectable" {...handlers}>
      {children}
      {selection && <div class="waveform-selection" style={getSelectionStyle(selection, span)} />}
    </div>
  );
}

/** Measures the period that the user drags across. The arrow keys move its end, and with Shift both of its ends. */
export function Calipers({ span, children }: SelectionProps) {
  const [selection, setSelection] = useState<Span | undefined>(undefined);
  const handlers = useDragHandlers(span, setSelection);
  function moveCalipers(event: KeyboardEvent) {
    if (event.key !== "ArrowLeft" && event.key !== "ArrowRight") return;
    event.preventDefault();
    const stepMs = event.key === "ArrowLeft" ? -KEY_STEP_MS : KEY_STEP_MS;
    const middle = (span.from + span.to) / 2;
    const { from, to } = selection ?? { from: middle, to: middle + (span.to - span.from) / 10 };
    setSelection({ from: event.shiftKey ? from + stepMs : from, to: Math.max(to + stepMs, from + KEY_STEP_MS) });
  }
  const durationMs = selection ? selection.to - selection.from : 0;
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the calipers are moved with the arrow keys
    <figure class="waveform-selectable" aria-label="Calipers" tabIndex={0} onKeyDown={moveCalipers} {...handlers}>
      {children}
      {selection && durationMs > 0 && (
        <div
          class="waveform-selection waveform-calipers"
          data-side={selection.from - span.from > span.to - selection.to ? "left" : "right"}
          style={getSelectionStyle(selection, span)}
        >
          <output>{`${Math.round(durationMs)} ms · ${Math.round(MINUTE / durationMs)}/min`}</output>
        </div>
      )}
    </figure>
  );
}
