// The notes and deliveries of an alert.
import { useState } from "preact/hooks";
import { formatAlertTitle } from "@/lib/alerts";
import { api, encodePath, withQuery } from "@/lib/api";
import { SECOND } from "@/lib/clock";
import { formatTimeOrDateTime, formatTimeWithSeconds } from "@/lib/format";
import { useAllPages } from "@/lib/load";
import { formatBedName } from "@/lib/tile";
import type { Alert, Schemas } from "@/lib/types";
import { Button } from "./controls";
import { Dialog, FormDialog } from "./dialog";
import { TextArea } from "./form";
import { AsyncContent, Badge, EmptyState } from "./status";
import { Table } from "./table";

type Delivery = Schemas["NotificationsDelivery"];

/** Acknowledges alert, as it was when the dialog opened, with a note for the history and the handover. */
export function AcknowledgeDialog({ alert, onClose, onDone }: { alert: Alert; onClose(): void; onDone?(): void }) {
  return (
    <FormDialog
      title={`${formatBedName(alert)}: ${formatAlertTitle(alert)}`}
      submitLabel="Acknowledge"
      onClose={onClose}
      onDone={onDone}
      onSubmit={(values) =>
        api.post(withQuery(encodePath`/alerts/${alert.id}/acknowledge`, { raised: alert.raised }), {
          note: values.getText("note"),
        })
      }
    >
      <TextArea label="Note" name="note" maxLength={500} hint="It goes in the patient's history and handover." />
    </FormDialog>
  );
}

export function AlertNotes({ alert }: { alert: Alert }) {
  return (
    <>
      {alert.notes?.map((note) => (
        <p key={note.time + note.by} class="alerts-note">
          <q>{note.text}</q> <small class="muted">{`${note.by}, ${formatTimeOrDateTime(note.time)}`}</small>
        </p>
      ))}
    </>
  );
}

const EVENT_LABELS = { raised: "", continued: "", acknowledged: "Acknowledgement", ended: "End of alert" };

function describeDeliveryOutcome({ state, reason, error, delivered, passed_on }: Delivery): string {
  if (passed_on) return `Passed on at ${formatTimeWithSeconds(passed_on)}`;
  if (delivered) return `At ${formatTimeWithSeconds(delivered)}`;
  if (state === "pending") return "";
  if (reason === "phone_not_live") return "The phone was not live";
  return reason === "cancelled" ? "It was no longer needed" : (error ?? "");
}

function DeliveryBadge({ delivery }: { delivery: Delivery }) {
  if (delivery.state === "delivered") return <Badge tone="good">Delivered</Badge>;
  if (delivery.state === "pending") return <Badge>Pending</Badge>;
  return <Badge tone="caution">{delivery.retrying ? "Failed, retrying" : "Not delivered"}</Badge>;
}

function DeliveriesDialog({ alert, onClose }: { alert: Alert; onClose(): void }) {
  const deliveries = useAllPages<Delivery>(encodePath`/alerts/${alert.id}/deliveries`, 5 * SECOND);
  return (
    <Dialog title={`Who was told: ${formatAlertTitle(alert)}`} wide onClose={onClose}>
      <AsyncContent state={deliveries}>
        {(rows) => (
          <Table
            label="Deliveries"
            rows={rows}
            getRowKey={(delivery) => delivery.id}
            emptyState={<EmptyState title="No phone or channel was sent this alert" />}
            columns={[
              { title: "Time", renderCell: (delivery) => formatTimeWithSeconds(delivery.time) },
              { title: "Step", renderCell: (delivery) => delivery.step ?? EVENT_LABELS[delivery.event] },
              { title: "To", renderCell: (delivery) => delivery.target.replace(/^\w+:/, "") },
              { title: "State", renderCell: (delivery) => <DeliveryBadge delivery={delivery} /> },
              { title: "Detail", renderCell: describeDeliveryOutcome },
            ]}
          />
        )}
      </AsyncContent>
    </Dialog>
  );
}

/** Opens the list of the phones and channels that were sent alert. */
export function DeliveriesButton({ alert }: { alert: Alert }) {
  const [isOpen, setIsOpen] = useState(false);
  return (
    <span class="screen-only alerts-deliveries">
      <Button small kind="quiet" onClick={() => setIsOpen(true)}>
        Who was told
      </Button>
      {isOpen && <DeliveriesDialog alert={alert} onClose={() => setIsOpen(false)} />}
    </span>
  );
}
