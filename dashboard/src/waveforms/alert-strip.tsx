import { useEffect, useMemo } from "preact/hooks";
import { formatAlertTitle } from "@/lib/alerts";
import { encodePath } from "@/lib/api";
import { getServerTime, SECOND, toMillis } from "@/lib/clock";
import { formatPatientName } from "@/lib/format";
import { useGet, useReloadOnChange } from "@/lib/load";
import type { Alert, Schemas } from "@/lib/types";
import { AsyncContent, Dialog, EmptyState, Notice } from "@/ui";
import type { PrintedIdentity } from "./print";
import { groupIntoTraces } from "./runs";
import { SaveStripButton } from "./save-strip";
import { FittedStripLines, PrintableStrip, selectStripSignals } from "./strip";

const RELOAD_INTERVAL_MS = 2 * SECOND;
/** Samples are normally readable within this time of their measurement. */
const STORAGE_DELAY_MS = 12 * SECOND;

export const hasStrip = (alert: Alert): boolean => alert.kind === "physiological";

/** Loads the strip of alert, and reloads it until its last samples have had time to be stored. */
function useAlertStrip(alert: Alert) {
  const state = useGet<Schemas["AlertStrip"]>(encodePath`/alerts/${alert.id}/strip`);
  const { data } = state;
  useReloadOnChange(state, alert.measured);
  useEffect(() => {
    if (!data || getServerTime() > toMillis(data.to) + STORAGE_DELAY_MS) return;
    const timer = setTimeout(state.reload, RELOAD_INTERVAL_MS);
    return () => clearTimeout(timer);
  }, [data]);
  const strip = useMemo(
    () =>
      data && {
        traces: groupIntoTraces(data.items),
        span: { from: toMillis(data.from), to: toMillis(data.to) },
        alertTime: toMillis(data.time),
        isReassigned: (data.patient ?? "") !== alert.patient,
      },
    [data, alert.patient],
  );
  return { ...state, data: strip };
}

const ReassignedNotice = () => (
  <Notice tone="caution">After a correction of the device's link, this strip is not this patient's.</Notice>
);

/** Shows the strip of alert within a page. It renders nothing if the alert has no waveforms. */
export function AlertStrip({ alert }: { alert: Alert }) {
  return hasStrip(alert) ? <InlineStrip alert={alert} /> : null;
}

function InlineStrip({ alert }: { alert: Alert }) {
  return (
    <AsyncContent state={useAlertStrip(alert)}>
      {({ traces, isReassigned, ...strip }) =>
        traces.length > 0 &&
        (isReassigned ? (
          <ReassignedNotice />
        ) : (
          <FittedStripLines traces={selectStripSignals(traces)} gain="auto" {...strip} />
        ))
      }
    </AsyncContent>
  );
}

export function AlertStripDialog(props: { alert: Alert; patient: PrintedIdentity; onClose(): void }) {
  const { alert, patient } = props;
  const title = formatAlertTitle(alert);
  return (
    <Dialog title={`${title} · ${formatPatientName(patient)}`} wide onClose={props.onClose}>
      <AsyncContent state={useAlertStrip(alert)}>
        {({ isReassigned, ...strip }) => {
          if (isReassigned) return <ReassignedNotice />;
          if (strip.traces.length === 0) return <EmptyState title="No waveforms are stored for this alert" />;
          const actions = <SaveStripButton patientId={alert.patient} span={strip.span} />;
          return <PrintableStrip {...strip} {...{ patient, title, actions }} />;
        }}
      </AsyncContent>
    </Dialog>
  );
}
