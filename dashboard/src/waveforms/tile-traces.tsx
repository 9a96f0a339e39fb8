import "./waveforms.css";
import "./tile-traces.css";
import { useEffect } from "preact/hooks";
import { useObservable } from "@/lib/observable";
import type { Tile } from "@/lib/types";
import { useElementSize } from "./element-size";
import { LiveTraceRow } from "./live-row";
import { chosenLeads, type LiveTrace, useLiveTraces } from "./live-store";
import { requestSignals } from "./live-stream";
import { STANDARD_SPEED_MM_PER_SECOND } from "./scale";
import { getSignalStyle, selectSignals } from "./signals";

const MAX_TRACE_COUNT = 3;
const MIN_ROW_HEIGHT_PX = 28;
/** A tile's millimetre is sized so that the ECG's row is this high, unless that would show too few seconds. */
const ECG_ROW_HEIGHT_MM = 18;
const MIN_SWEEP_SECONDS = 4;

/** Shows as many of a bed's traces as fit its tile. It renders nothing for a bed that sends no waveforms. */
export function TileTraces({ tile }: { tile: Tile }) {
  const traces = useLiveTraces(tile);
  const chosenLead = useObservable(chosenLeads).get(tile.patient?.id ?? "");
  return traces.length > 0 ? <TraceStack traces={traces} chosenLead={chosenLead} /> : null;
}

function TraceStack({ traces, chosenLead }: { traces: LiveTrace[]; chosenLead?: string }) {
  const { ref, width, height } = useElementSize();
  const rowCount = Math.min(Math.max(1, Math.floor(height / MIN_ROW_HEIGHT_PX)), MAX_TRACE_COUNT);
  const shownTraces = width ? selectSignals(sortByPreference(traces, chosenLead), rowCount) : [];
  const names = shownTraces.map(({ name }) => name);
  useEffect(() => requestSignals(names), [names.join()]);
  const pixelsPerMm = Math.min(
    height / shownTraces.length / ECG_ROW_HEIGHT_MM,
    width / MIN_SWEEP_SECONDS / STANDARD_SPEED_MM_PER_SECOND,
  );
  return (
    <div class="trace-stack" ref={ref}>
      {shownTraces.map((trace) => (
        <LiveTraceRow
          key={trace}
          trace={trace}
          label={getSignalStyle(trace.name).label}
          pixelsPerMm={pixelsPerMm}
          speed={STANDARD_SPEED_MM_PER_SECOND}
          gain="auto"
        />
      ))}
    </div>
  );
}

/**
 * Orders traces so that each group starts with its best signal: an active one, and then chosenLead. The groups keep
 * their order, so an ECG that has stopped keeps its row and says so.
 */
function sortByPreference(traces: LiveTrace[], chosenLead?: string): LiveTrace[] {
  const groups = traces.map(({ name }) => getSignalStyle(name).group);
  const getGroupIndex = (trace: LiveTrace) => groups.indexOf(getSignalStyle(trace.name).group);
  const getScore = (trace: LiveTrace) => 2 * Number(trace.isActive) + Number(trace.name === chosenLead);
  return traces.toSorted((a, b) => getGroupIndex(a) - getGroupIndex(b) || getScore(b) - getScore(a));
}
