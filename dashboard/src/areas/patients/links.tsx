// The table and dialogs that link devices to a patient, and that end or correct those links.

import { useState } from "preact/hooks";
import { api, encodePath, type ListPage, withQuery } from "@/lib/api";
import { getServerTime, MINUTE, toMillis } from "@/lib/clock";
import { formatDateTime, formatPatientName } from "@/lib/format";
import { useLoad } from "@/lib/load";
import { hasPermission } from "@/lib/session";
import type { Schemas } from "@/lib/types";
import {
  Badge,
  Button,
  Checkbox,
  EmptyState,
  Field,
  FormDialog,
  type FormValues,
  PatientIdentifiers,
  SegmentedControl,
  showToast,
  Table,
} from "@/ui";
import type { PatientDialogProps } from "./admit";
import { type DeviceLink, formatSourceName, isManualSource, type Patient, type TimeSpan } from "./records";
import { PatientPicker } from "./search";
import { readPastPeriod, TimeField } from "./shared";

/** Form fields that confirm a patient's identity by wristband, name and birth date. Check them with verifyWristband. */
export function IdentityCheckFields({ patient }: { patient: Patient }) {
  return (
    <>
      <PatientIdentifiers patient={patient} />
      <Field
        label="Record number on the wristband"
        name="wristband"
        required
        hint="Scan it, or type it from the band."
      />
      <Checkbox label="The name and date of birth match too" required />
    </>
  );
}

/** Returns patient if the wristband field matches their record number or an alias, and throws otherwise. */
export function verifyWristband(patient: Patient | undefined, formValues: FormValues): Patient {
  if (!patient) throw new Error("Choose the patient from the list.");
  const wristbandNumber = formValues.getText("wristband").toUpperCase();
  if ([patient.mrn, ...(patient.aliases ?? [])].some((recordNumber) => recordNumber.toUpperCase() === wristbandNumber))
    return patient;
  throw new Error("That wristband is not this patient's. Nothing was changed.");
}

export function LinkDeviceDialog({ patient, onDone, onClose }: PatientDialogProps) {
  const unclaimedDevices = useLoad(patient.id, (signal) =>
    api.get<ListPage<Schemas["UnclaimedDevice"]>>(withQuery("/unclaimed", { ward: patient.ward }), signal),
  ).data?.items;
  async function linkDevice(formValues: FormValues) {
    const device = formValues.getText("device");
    await api.post(encodePath`/patients/${verifyWristband(patient, formValues).id}/links`, {
      device,
      ...readPastPeriod(formValues),
    });
    showToast(`Linked ${device} to ${formatPatientName(patient)}.`);
    onDone();
  }
  return (
    <FormDialog title="Link a device" submitLabel="Link" onSubmit={linkDevice} onClose={onClose}>
      <Field
        label="Device id"
        name="device"
        list="patients-nearby"
        required
        spellcheck={false}
        autocapitalize="off"
        hint="Scan its label, or type it."
      />
      <datalist id="patients-nearby">
        {unclaimedDevices?.map((candidate) => (
          <option key={candidate.device} value={candidate.device} label={candidate.label} />
        ))}
      </datalist>
      <IdentityCheckFields patient={patient} />
      <details>
        <summary>It has been on the patient since earlier</summary>
        <TimeField label="Since" name="from" hint="Its readings from then become the patient's." />
      </details>
    </FormDialog>
  );
}

/** Reassigns a period of a link's readings. With isHeldPeriod, span covers held readings and may still be growing. */
export function CorrectLinkDialog(
  props: PatientDialogProps & { link: DeviceLink; span?: TimeSpan; isHeldPeriod?: boolean },
) {
  const { patient, link, span, isHeldPeriod, onDone, onClose } = props;
  const [recipientKind, setRecipientKind] = useState(span && !isHeldPeriod ? "nobody" : "another");
  const [recipient, setRecipient] = useState<Patient>();
  async function correctLink(formValues: FormValues) {
    await api.post(encodePath`/patients/${patient.id}/links/${link.id}/correct`, {
      ...readPastPeriod(formValues),
      patient: recipientKind === "another" ? verifyWristband(recipient, formValues).id : undefined,
      reason: formValues.getText("reason"),
    });
    showToast("The readings have been moved, with their alerts.");
    onDone();
  }
  return (
    <FormDialog
      title={`Correct the link: ${formatSourceName(link.device)}`}
      submitLabel="Move the readings"
      wide
      danger
      onSubmit={correctLink}
      onClose={onClose}
    >
      <p>
        The {isManualSource(link.device) ? "whole entries" : "readings"} of this period, and their alerts, are taken
        from:
      </p>
      <PatientIdentifiers patient={patient} />
      <div class="fields">
        <TimeField label="From" name="from" initialTime={span?.from ?? link.from} required />
        <TimeField
          label="Until"
          name="to"
          initialTime={span?.to ?? link.to}
          hint={link.to || (span && !isHeldPeriod) ? undefined : "Leave it empty to hand over the device too."}
        />
      </div>
      <div>
        <SegmentedControl
          label="Whose they are"
          value={recipientKind}
          onChange={(chosen: string) => setRecipientKind(chosen)}
          options={[
            ["another", "Another patient's"],
            ["nobody", "No one's"],
          ]}
        />
      </div>
      {recipientKind === "another" && (
        <RecipientPicker
          label="The right patient"
          excludedPatientId={patient.id}
          patient={recipient}
          onPick={setRecipient}
        />
      )}
      <Field label="Reason" name="reason" required maxLength={300} hint="It is kept in the audit log." />
    </FormDialog>
  );
}

/** Shows a patient search and, once a patient is picked, IdentityCheckFields for them. */
export function RecipientPicker(props: {
  label: string;
  excludedPatientId?: string;
  patient?: Patient;
  onPick(patient?: Patient): void;
}) {
  const [focusFirstInput] = useState(
    () => (container: HTMLElement | null) => container?.querySelector("input")?.focus(),
  );
  if (!props.patient) return <PatientPicker {...props} />;
  return (
    <div class="form" ref={focusFirstInput}>
      <IdentityCheckFields patient={props.patient} />
      <div>
        <Button small onClick={() => props.onPick()}>
          Choose someone else
        </Button>
      </div>
    </div>
  );
}

function renderLinkEnd(link: DeviceLink) {
  if (toMillis(link.from) > getServerTime() + MINUTE) return <Badge tone="caution">Not started</Badge>;
  return link.to ? formatDateTime(link.to) : <Badge tone="good">Linked</Badge>;
}

export function DeviceLinksTable({
  patient,
  links,
  onDone,
}: {
  patient: Patient;
  links: DeviceLink[];
  onDone(): void;
}) {
  const [openDialog, setOpenDialog] = useState<{ link: DeviceLink; isUnlinking?: boolean }>();
  const isLinkActive = (link: DeviceLink) => !link.to || toMillis(link.to) > getServerTime();
  const dialogProps = { patient, onDone, onClose: () => setOpenDialog(undefined) };
  const renderActions = (link: DeviceLink) => (
    <>
      {isLinkActive(link) && !isManualSource(link.device) && (
        <Button small aria-label={`Unlink ${link.device}`} onClick={() => setOpenDialog({ link, isUnlinking: true })}>
          Unlink
        </Button>
      )}
      <Button small aria-label={`Correct ${formatSourceName(link.device)}`} onClick={() => setOpenDialog({ link })}>
        Correct
      </Button>
    </>
  );
  return (
    <>
      <Table
        label="Links"
        rows={links.toReversed()}
        getRowKey={(link) => link.id}
        emptyState={<EmptyState title="No device has been linked" />}
        columns={[
          {
            title: "Device",
            renderCell: ({ device }) =>
              isManualSource(device) ? "By hand" : <a href={encodePath`#/devices/${device}`}>{device}</a>,
          },
          { title: "From", renderCell: (link) => formatDateTime(link.from) },
          { title: "Until", renderCell: renderLinkEnd },
          {
            title: "Actions",
            kind: "actions",
            renderCell: (link) => hasPermission("changePatients") && renderActions(link),
          },
        ]}
      />
      {openDialog && !openDialog.isUnlinking && <CorrectLinkDialog link={openDialog.link} {...dialogProps} />}
      {openDialog?.isUnlinking && (
        <FormDialog
          title={`Unlink ${openDialog.link.device}`}
          submitLabel="Unlink"
          danger
          onClose={dialogProps.onClose}
          onSubmit={() => api.post(encodePath`/patients/${patient.id}/links/${openDialog.link.id}/end`).then(onDone)}
        >
          <PatientIdentifiers patient={patient} />
          <p>Its readings so far stay with the patient. From now, it raises no alerts for them.</p>
        </FormDialog>
      )}
    </>
  );
}
