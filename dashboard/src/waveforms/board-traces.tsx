// What a board needs besides the traces in its tiles: their stream, and the strips of its alerts.
import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { formatAlertTitle } from "@/lib/alerts";
import { Observable, useObservable } from "@/lib/observable";
import type { Alert, Tile } from "@/lib/types";
import { Button } from "@/ui";
import { AlertStripDialog, hasStrip } from "./alert-strip";
import { useLiveTraces } from "./live-store";
import { subscribeToTraces } from "./live-stream";

/** The alert whose strip is open. The dialog outlives the tile's footer, which goes when the alert ends. */
const selectedAlert = new Observable<Alert | undefined>(undefined);

/** Streams a ward's traces while it is mounted, and shows the strip that an AlertStripButton opens. */
export function BoardTraces(props: { wardId: string; tiles: Tile[]; areNamesHidden: boolean }) {
  const alert = useObservable(selectedAlert);
  const tile = props.tiles.find(({ patient }) => alert && patient?.id === alert.patient);
  const patient = props.areNamesHidden ? undefined : tile?.patient;
  const closeStrip = () => selectedAlert.set(undefined);
  useEffect(() => subscribeToTraces(props.wardId), [props.wardId]);
  useEffect(() => closeStrip, [props.wardId]);
  useEffect(() => {
    if (!patient) closeStrip(); // so that the dialog does not reopen when the patient or the names return
  }, [alert, patient]);
  // The key reloads the strip when a link changes, because its samples may then be another patient's.
  return alert && patient ? (
    <AlertStripDialog key={tile?.devices.join()} alert={alert} patient={patient} onClose={closeStrip} />
  ) : null;
}

/** Opens the strip of alert. It renders nothing for a technical alert, or for a bed that sends no waveforms. */
export function AlertStripButton({
  alert,
  tile,
  children,
}: {
  alert: Alert;
  tile: Tile;
  children?: ComponentChildren;
}) {
  const hasTraces = useLiveTraces(tile).length > 0;
  if (!hasTraces || !hasStrip(alert)) return null;
  return (
    <Button
      small
      icon="waveform"
      title="Strip"
      aria-label={`Strip of ${formatAlertTitle(alert)}`}
      data-strip
      onClick={() => selectedAlert.set(alert)}
    >
      {children}
    </Button>
  );
}
