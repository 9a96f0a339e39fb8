// The time window of a patient's charts and readings table, and its controls.
import { DAY, getServerTime, HOUR, MINUTE, useServerTime } from "@/lib/clock";
import { formatDateTime, formatTime } from "@/lib/format";
import { Button, SegmentedControl } from "@/ui";
import type { TimeSpan } from "./records";

/** A period of durationMs that finishes at end. If end is undefined, the window tracks the current time. */
export interface TimeWindow {
  durationMs: number;
  end?: number;
}

const MIN_WINDOW_MS = MINUTE;
const MAX_WINDOW_MS = 730 * DAY;

const DURATION_OPTIONS: [number, string][] = [
  [15 * MINUTE, "15 min"],
  [HOUR, "1 h"],
  [6 * HOUR, "6 h"],
  [DAY, "24 h"],
  [7 * DAY, "7 d"],
  [30 * DAY, "30 d"],
  [90 * DAY, "90 d"],
];

export const toTimeSpan = ({ durationMs, end }: TimeWindow, time: number): TimeSpan => ({
  from: (end ?? time) - durationMs,
  to: end ?? time,
});

/** Converts a span to a window of a permitted duration. A span that reaches the current time gives a live window. */
export function toTimeWindow({ from, to }: TimeSpan): TimeWindow {
  const durationMs = Math.round(Math.min(Math.max(to - from, MIN_WINDOW_MS), MAX_WINDOW_MS));
  const end = Math.round((from + to + durationMs) / 2);
  return end >= getServerTime() - Math.min(durationMs / 100, MINUTE) ? { durationMs } : { durationMs, end };
}

export function TimeWindowControls({
  timeWindow,
  onTimeWindowChange,
}: {
  timeWindow: TimeWindow;
  onTimeWindowChange(timeWindow: TimeWindow): void;
}) {
  const { from, to } = toTimeSpan(timeWindow, useServerTime());
  const panWindow = (fraction: number) =>
    onTimeWindowChange(
      toTimeWindow({ from: from + fraction * timeWindow.durationMs, to: to + fraction * timeWindow.durationMs }),
    );
  function zoomWindow(factor: number) {
    const end = timeWindow.end ? to + ((factor - 1) * timeWindow.durationMs) / 2 : getServerTime();
    onTimeWindowChange(toTimeWindow({ from: end - factor * timeWindow.durationMs, to: end }));
  }
  return (
    <div class="patients-period">
      <SegmentedControl
        label="Period"
        value={timeWindow.durationMs}
        options={DURATION_OPTIONS}
        onChange={(durationMs) => onTimeWindowChange({ ...timeWindow, durationMs })}
      />
      <div class="row">
        <Button small aria-label="Earlier" onClick={() => panWindow(-0.5)}>
          ‹
        </Button>
        <Button small aria-label="Zoom out" onClick={() => zoomWindow(3)}>
          −
        </Button>
        <Button small aria-label="Zoom in" onClick={() => zoomWindow(1 / 3)}>
          +
        </Button>
        <Button small aria-label="Later" onClick={() => panWindow(0.5)}>
          ›
        </Button>
        <Button
          small
          kind={timeWindow.end ? "primary" : undefined}
          onClick={() => onTimeWindowChange({ durationMs: timeWindow.durationMs })}
        >
          Now
        </Button>
      </div>
      <span class="muted">
        {formatDateTime(from)} to{" "}
        {timeWindow.end ? (timeWindow.durationMs < DAY ? formatTime : formatDateTime)(to) : "now"}
      </span>
    </div>
  );
}
