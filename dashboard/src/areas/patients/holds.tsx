// Notices and dialogs for readings that are held from export because they may belong to another patient.

import { useEffect, useState } from "preact/hooks";
import { api, encodePath, withQuery } from "@/lib/api";
import { SECOND, toMillis } from "@/lib/clock";
import { formatDateTime, formatPatientName } from "@/lib/format";
import { useAllPages, useGet, useReloadOnChange } from "@/lib/load";
import { hasPermission } from "@/lib/session";
import type { Alert, Schemas } from "@/lib/types";
import { Button, Field, FormDialog, type FormValues, LinkButton, Notice, showToast } from "@/ui";
import type { PatientDialogProps } from "./admit";
import { STORAGE_DELAY_MS } from "./charts";
import { CorrectLinkDialog, IdentityCheckFields, verifyWristband } from "./links";
import type { DeviceLink, Patient } from "./records";

const HOLD_CONDITIONS = ["patient_mismatch", "owner_uncertain"];
const POLL_INTERVAL_MS = 10 * SECOND;

/** One item of GET /patients/{id}/holds. */
type ReadingHold = Schemas["HoldConflict"];

const formatPeriod = ({ from, to }: ReadingHold): string => {
  const start = formatDateTime(from);
  const end = formatDateTime(to);
  return start === end ? `at ${start}` : `from ${start} to ${end}`;
};

/** Links to a patient by name and record number, or shows "another patient" if the user may not read the record. */
function PatientName({ id }: { id: string }) {
  const { data } = useGet<Patient>(encodePath`/patients/${id}`);
  if (!data) return <>another patient</>;
  return (
    <a href={encodePath`#/patients/${id}`}>
      {formatPatientName(data)} ({data.mrn})
    </a>
  );
}

function HoldCause({ hold }: { hold: ReadingHold }) {
  const likelyPatient = hold.likely_patient && <PatientName key={hold.likely_patient} id={hold.likely_patient} />;
  if (hold.reason === "patient_mismatch") return <>The device's messages named {likelyPatient}.</>;
  return <>A clock was wrong, so they may have been measured while it was on {likelyPatient || "someone else"}.</>;
}

function ConfirmHoldDialog({ patient, hold, onDone, onClose }: PatientDialogProps & { hold: ReadingHold }) {
  async function confirmReadings(formValues: FormValues) {
    const { device, from, to } = hold;
    const { id } = verifyWristband(patient, formValues);
    await api.post(encodePath`/patients/${id}/holds/confirm`, {
      device,
      from,
      to,
      reason: formValues.getText("reason"),
    });
    showToast("The readings have been released.");
    onDone();
  }
  return (
    <FormDialog
      title="Confirm held readings"
      submitLabel="Release the readings"
      onSubmit={confirmReadings}
      onClose={onClose}
    >
      <p>
        The readings of {hold.device} {formatPeriod(hold)} go to the health record of:
      </p>
      <IdentityCheckFields patient={patient} />
      <Field label="Reason" name="reason" required maxLength={300} hint="It is kept in the audit log." />
      {hold.reason === "patient_mismatch" && (
        <p class="muted">Correct the patient on the device too, or its next readings will be held.</p>
      )}
    </FormDialog>
  );
}

/** Shows a notice for each period of held readings. It polls only while a hold or a HOLD_CONDITIONS alert exists. */
export function HoldNotices(props: { patient: Patient; links: DeviceLink[]; alerts: Alert[]; onDone(): void }) {
  const { patient, links } = props;
  const [hasHolds, setHasHolds] = useState(false);
  const isAlerting = props.alerts.some((alert) => HOLD_CONDITIONS.includes(alert.condition));
  const holds = useAllPages<ReadingHold>(
    encodePath`/patients/${patient.id}/holds`,
    hasHolds || isAlerting ? POLL_INTERVAL_MS : undefined,
  );
  useEffect(() => setHasHolds(Boolean(holds.data?.length)), [holds.data]);
  useReloadOnChange(holds, isAlerting, STORAGE_DELAY_MS);
  useReloadOnChange(holds, links);
  const [dialog, setDialog] = useState<{ hold: ReadingHold; link?: DeviceLink }>();
  const dialogProps = { patient, onDone: props.onDone, onClose: () => setDialog(undefined) };

  function renderOwnHold(hold: ReadingHold) {
    const link = links.find(({ id }) => id === hold.link);
    const actions = hasPermission("changePatients") && (
      <div class="row screen-only">
        <Button small onClick={() => setDialog({ hold })}>
          They are this patient's
        </Button>
        <Button small disabled={!link} onClick={() => setDialog({ hold, link })}>
          Correct the link
        </Button>
      </div>
    );
    return (
      <Notice key={hold.link + hold.from + hold.likely_patient} tone="caution">
        <div class="stack">
          <p>
            <strong>These readings may be another patient's:</strong> {hold.device}, {formatPeriod(hold)}.{" "}
            <HoldCause hold={hold} /> They alert and are charted here, but are kept out of exports and the health
            record.
          </p>
          {actions}
        </div>
      </Notice>
    );
  }
  function renderOtherHold(hold: ReadingHold) {
    const action = (
      <LinkButton small href={withQuery(encodePath`#/patients/${hold.patient}`, { tab: "table" })}>
        Review them
      </LinkButton>
    );
    return (
      <Notice key={hold.link + hold.from} tone="caution" action={action}>
        <strong>These readings may be this patient's:</strong> {hold.device}, {formatPeriod(hold)}. They are linked to{" "}
        <PatientName id={hold.patient} />.
      </Notice>
    );
  }
  return (
    <>
      {holds.data?.map((hold) => (hold.patient === patient.id ? renderOwnHold(hold) : renderOtherHold(hold)))}
      {dialog?.link && (
        <CorrectLinkDialog
          link={dialog.link}
          span={{ from: toMillis(dialog.hold.from), to: toMillis(dialog.hold.to) }}
          isHeldPeriod
          {...dialogProps}
        />
      )}
      {dialog && !dialog.link && <ConfirmHoldDialog hold={dialog.hold} {...dialogProps} />}
    </>
  );
}
