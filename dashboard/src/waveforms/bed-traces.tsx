import { useEffect, useState } from "preact/hooks";
import { formatAlertTitle } from "@/lib/alerts";
import { SECOND } from "@/lib/clock";
import { formatTimeWithSeconds } from "@/lib/format";
import { useObservable } from "@/lib/observable";
import type { Tile } from "@/lib/types";
import { Button, Notice, SegmentedControl, Select } from "@/ui";
import { AlertStripButton } from "./board-traces";
import { useElementSize } from "./element-size";
import { LiveTraceRow } from "./live-row";
import { chosenLeads, type LiveTrace, useLiveTraces } from "./live-store";
import { detailedPatientId } from "./live-stream";
import { GainControl, PIXELS_PER_MM, TraceRows } from "./paper";
import type { Run } from "./runs";
import { SaveStripButton } from "./save-strip";
import { type Gain, STANDARD_SPEED_MM_PER_SECOND } from "./scale";
import { formatSignalLabel, getSignalStyle, isEcg } from "./signals";
import { Calipers } from "./time-selection";

const SPEED_OPTIONS = [12.5, 25, 50].map((speed): [number, string] => [speed, String(speed)]);

/** The samples that were buffered when the view was frozen, and the time that the sweep had reached. */
interface FrozenView {
  time: number;
  runsByTrace: Map<LiveTrace, Run[]>;
}

/** Shows every live signal of a bed, with the controls for gain, speed, the tile's lead and freezing. */
export function BedTraces({ tile, patientId }: { tile: Tile; patientId: string }) {
  const traces = useLiveTraces(tile);
  return traces.length > 0 ? <BedTracePanel {...{ tile, traces, patientId }} /> : null;
}

function BedTracePanel({ tile, traces, patientId }: { tile: Tile; traces: LiveTrace[]; patientId: string }) {
  const { ref, width } = useElementSize<HTMLElement>();
  const [gain, setGain] = useState<Gain>("auto");
  const [speed, setSpeed] = useState(STANDARD_SPEED_MM_PER_SECOND);
  const [frozenView, setFrozenView] = useState<FrozenView | undefined>(undefined);
  useEffect(() => {
    detailedPatientId.set(patientId);
    return () => detailedPatientId.set(undefined);
  }, [patientId]);

  const freezeView = () =>
    setFrozenView({
      time: Math.max(...traces.map((trace) => trace.clock.getSampleTime())),
      runsByTrace: new Map(traces.map((trace) => [trace, trace.runs])),
    });
  return (
    <section class="waveform-bed" aria-label="Live traces" ref={ref}>
      <div class="waveform-controls">
        <Button small kind={frozenView && "primary"} onClick={frozenView ? () => setFrozenView(undefined) : freezeView}>
          {frozenView ? "Resume" : "Freeze"}
        </Button>
        <GainControl gain={gain} onChange={setGain} />
        <div class="row">
          <span class="muted">mm/s</span>
          <SegmentedControl
            label="Speed in mm/s"
            value={speed}
            options={SPEED_OPTIONS}
            onChange={(value) => setSpeed(value)}
          />
        </div>
        <LeadSelect traces={traces} patientId={patientId} />
        {tile.alerts.map((alert) => (
          <AlertStripButton key={alert.id} alert={alert} tile={tile}>
            {formatAlertTitle(alert)}
          </AlertStripButton>
        ))}
      </div>
      {frozenView ? (
        <FrozenTraces view={frozenView} {...{ traces, patientId, gain, speed, width }} />
      ) : (
        traces.map((trace) => (
          <LiveTraceRow
            key={trace}
            label={formatSignalLabel(trace, traces)}
            pixelsPerMm={PIXELS_PER_MM}
            {...{ trace, speed, gain }}
          />
        ))
      )}
    </section>
  );
}

function LeadSelect({ traces, patientId }: { traces: LiveTrace[]; patientId: string }) {
  const leads = [...new Set(traces.map(({ name }) => name).filter(isEcg))];
  const leadsByPatient = useObservable(chosenLeads);
  if (leads.length < 2) return null;
  return (
    <Select
      label="Lead on the tile"
      value={leadsByPatient.get(patientId) ?? leads[0]}
      options={leads.map((name) => [name, getSignalStyle(name).label])}
      onChange={(event) => chosenLeads.set(new Map(leadsByPatient).set(patientId, event.currentTarget.value))}
    />
  );
}

function FrozenTraces(props: {
  view: FrozenView;
  traces: LiveTrace[];
  patientId: string;
  gain: Gain;
  speed: number;
  width: number;
}) {
  const { view, patientId, gain } = props;
  const widthMm = props.width / PIXELS_PER_MM;
  const span = { from: view.time - (widthMm / props.speed) * SECOND, to: view.time };
  // Only the current traces are shown, so a link change removes frozen samples too.
  const traces = props.traces.map((trace) => ({ ...trace, runs: view.runsByTrace.get(trace) ?? [] }));
  return (
    <>
      <Notice
        tone="caution"
        action={<SaveStripButton patientId={patientId} span={{ from: view.time - 30 * SECOND, to: view.time }} />}
      >
        {`Frozen at ${formatTimeWithSeconds(view.time)}. These traces are not live.`}
      </Notice>
      <Calipers span={span}>
        <TraceRows {...{ traces, span, widthMm, gain }} />
      </Calipers>
    </>
  );
}
