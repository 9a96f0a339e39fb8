// A patient's strips: those that users saved, and those of their physiological alerts.
import { useState } from "preact/hooks";
import { formatAlertTitle } from "@/lib/alerts";
import { api, encodePath } from "@/lib/api";
import { toMillis } from "@/lib/clock";
import { formatDateTime, formatPatientName } from "@/lib/format";
import { useAllPages, useReloadOnChange } from "@/lib/load";
import { useObservable } from "@/lib/observable";
import { hasPermission } from "@/lib/session";
import type { Alert, Schemas } from "@/lib/types";
import { AsyncContent, Button, Card, Dialog, EmptyState, FormDialog, PriorityMark, Table } from "@/ui";
import { AlertStripDialog, hasStrip } from "./alert-strip";
import type { PrintedIdentity } from "./print";
import { savedStripCount } from "./save-strip";
import { useStoredTraces } from "./stored-traces";
import { PrintableStrip } from "./strip";

type SavedStrip = Schemas["SavedStrip"];
type StripPatient = PrintedIdentity & { id: string };

const ROWS_PER_PAGE = 10;

/** Lists a patient's strips, newest first. It reloads the alerts when alertChangeCount changes. */
export function StripList(props: { patient: StripPatient; alertChangeCount: number; storageDelayMs: number }) {
  const { patient } = props;
  const savedStrips = useAllPages<SavedStrip>(encodePath`/patients/${patient.id}/strips`);
  const alerts = useAllPages<Alert>(encodePath`/patients/${patient.id}/alerts?limit=10000`);
  useReloadOnChange(savedStrips, useObservable(savedStripCount));
  useReloadOnChange(alerts, props.alertChangeCount, props.storageDelayMs);
  const [openItem, setOpenItem] = useState<SavedStrip | Alert | undefined>(undefined);
  const [stripToDelete, setStripToDelete] = useState<SavedStrip | undefined>(undefined);
  const [rowCount, setRowCount] = useState(ROWS_PER_PAGE);
  const closeItem = () => setOpenItem(undefined);

  const ownAlerts = alerts.data?.filter((alert) => hasStrip(alert) && (alert.moved || alert.outcome !== "reassigned"));
  const items = [...(savedStrips.data ?? []), ...(ownAlerts ?? [])].sort((a, b) => toMillis(b.from) - toMillis(a.from));
  const renderActions = (item: SavedStrip | Alert) => (
    <div class="row">
      <Button small onClick={() => setOpenItem(item)}>
        Open
      </Button>
      {"saved" in item && hasPermission("care") && (
        <Button small kind="quiet" onClick={() => setStripToDelete(item)}>
          Delete
        </Button>
      )}
    </div>
  );
  return (
    <Card title="Strips">
      <AsyncContent state={savedStrips.data ? alerts : { ...savedStrips, data: undefined }}>
        {() => (
          <Table
            label="Strips"
            rows={items.slice(0, rowCount)}
            getRowKey={(item) => item.id}
            emptyState={<EmptyState title="No strips" />}
            columns={[
              { title: "From", renderCell: (item) => formatDateTime(item.from) },
              { title: "Strip", renderCell: renderDescription },
              { title: "Actions", renderCell: renderActions },
            ]}
          />
        )}
      </AsyncContent>
      {items.length > rowCount && <Button onClick={() => setRowCount(3 * rowCount)}>Show older strips</Button>}
      {openItem &&
        ("saved" in openItem ? (
          <SavedStripDialog strip={openItem} patient={patient} onClose={closeItem} />
        ) : (
          <AlertStripDialog alert={openItem} patient={patient} onClose={closeItem} />
        ))}
      {stripToDelete && (
        <FormDialog
          title="Delete this strip?"
          submitLabel="Delete"
          danger
          onSubmit={() => api.delete(encodePath`/patients/${patient.id}/strips/${stripToDelete.id}`)}
          onDone={savedStrips.reload}
          onClose={() => setStripToDelete(undefined)}
        >
          <p>Its note is deleted, and its samples expire with the other waveforms.</p>
        </FormDialog>
      )}
    </Card>
  );
}

function renderDescription(item: SavedStrip | Alert) {
  return "saved" in item ? (
    <>
      <p class="waveform-note">{item.note}</p>
      <small class="muted">{`Saved by ${item.saved_by}`}</small>
    </>
  ) : (
    <span class="row">
      <PriorityMark priority={item.priority} />
      {formatAlertTitle(item)}
    </span>
  );
}

function SavedStripDialog({ strip, patient, onClose }: { strip: SavedStrip; patient: StripPatient; onClose(): void }) {
  const stored = useStoredTraces(patient.id, { from: toMillis(strip.from), to: toMillis(strip.to) });
  const title = `Strip saved by ${strip.saved_by}`;
  return (
    <Dialog title={`${title} · ${formatPatientName(patient)}`} wide onClose={onClose}>
      <AsyncContent state={stored}>
        {(data) => <PrintableStrip {...data} patient={patient} title={title} note={strip.note} />}
      </AsyncContent>
    </Dialog>
  );
}
