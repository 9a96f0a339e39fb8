// The Waveforms tab of a patient's page. Its traces and its numeric charts show the same time.
import type { ComponentProps } from "preact";
import { useMemo, useState } from "preact/hooks";
import { getServerTime } from "@/lib/clock";
import { createNewestSpan, createReviewSpan, WaveformReview } from "@/waveforms/review";
import { StripList } from "@/waveforms/strip-list";
import { STORAGE_DELAY_MS, VitalsCharts } from "./charts";
import type { Patient, TimeSpan } from "./records";
import { type TimeWindow, toTimeSpan, toTimeWindow } from "./time-window";

function toReviewSpan(timeWindow: TimeWindow): TimeSpan {
  const { from, to } = toTimeSpan(timeWindow, getServerTime());
  return createReviewSpan((from + to) / 2, to - from);
}

/** Opens on the page's time window if that is in the past, and otherwise on the newest samples. */
export function WaveformsTab(props: Omit<ComponentProps<typeof VitalsCharts>, "patientId"> & { patient: Patient }) {
  const { patient, timeWindow, onTimeWindowChange, ...chartProps } = props;
  const [span, setSpan] = useState(() => (timeWindow.end ? toReviewSpan(timeWindow) : createNewestSpan()));
  const chartWindow = useMemo(
    () => ({ durationMs: toTimeWindow(span).durationMs, end: toTimeWindow(span).end ?? span.to }),
    [span],
  );
  function changeSpan(nextSpan: TimeSpan) {
    setSpan(nextSpan);
    onTimeWindowChange(toTimeWindow(nextSpan));
  }
  // A link correction changes whose samples and strips these are, so both are loaded again.
  const linksKey = JSON.stringify(props.links);
  return (
    <>
      <WaveformReview key={`review ${linksKey}`} patient={patient} span={span} onSpanChange={changeSpan} />
      <VitalsCharts
        {...chartProps}
        patientId={patient.id}
        timeWindow={chartWindow}
        onTimeWindowChange={(zoomedWindow) => changeSpan(toReviewSpan(zoomedWindow))}
      />
      <StripList
        key={`strips ${linksKey}`}
        patient={patient}
        alertChangeCount={props.liveState.alertChangeCount}
        storageDelayMs={STORAGE_DELAY_MS}
      />
    </>
  );
}
