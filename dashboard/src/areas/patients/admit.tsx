// The admission page, and the dialogs that transfer, discharge and edit a patient.

import { useState } from "preact/hooks";
import { api, encodePath } from "@/lib/api";
import type { ResourceEditor } from "@/lib/edit";
import { formatPatientName } from "@/lib/format";
import { useLoad, useWards } from "@/lib/load";
import { lastWardId } from "@/lib/preferences";
import { navigateTo, type PageProps } from "@/lib/router";
import { canAccessWard } from "@/lib/session";
import type { BoardSnapshot, Ward } from "@/lib/types";
import {
  AsyncContent,
  Card,
  EmptyState,
  Field,
  Form,
  FormDialog,
  type FormValues,
  Notice,
  Page,
  PatientIdentifiers,
  Select,
  showToast,
} from "@/ui";
import type { BedLocation, Patient } from "./records";
import { usePatientMatches } from "./search";
import { describePatientLocation, PatientLink, toWardOptions } from "./shared";

export interface PatientDialogProps {
  patient: Patient;
  onDone(): void;
  onClose(): void;
}

/**
 * The value of "No bed yet". It trims to "", but passes `required`, so the user must choose it explicitly: a patient
 * with no bed loses the bed's fixed devices.
 */
const NO_BED_VALUE = " ";

function LocationFields({ wards, initialLocation }: { wards: Ward[]; initialLocation: BedLocation }) {
  const [wardId, setWardId] = useState(initialLocation.ward);
  const ward = wards.find((candidate) => candidate.id === wardId) ?? wards[0];
  // If the board fails to load, every bed is offered. The server still rejects an occupied one.
  const board = useLoad(ward?.id ?? "", async (signal) =>
    ward && canAccessWard(ward.id) ? api.get<BoardSnapshot>(encodePath`/wards/${ward.id}/board`, signal) : undefined,
  ).data;
  if (!ward)
    return (
      <EmptyState title="There is no ward to choose">An administrator creates wards, and gives them to you.</EmptyState>
    );
  const freeBeds = ward.beds?.filter((bed) => !board?.beds.some((tile) => tile.bed === bed && tile.patient));
  const bed = ward.id === initialLocation.ward ? initialLocation.bed : undefined;
  return (
    <div class="fields">
      <Select
        label="Ward"
        name="ward"
        value={ward.id}
        options={toWardOptions(wards)}
        onChange={(event) => setWardId(event.currentTarget.value)}
      />
      {freeBeds ? (
        <Select
          key={ward.id}
          label="Bed"
          name="bed"
          defaultValue={bed}
          required
          options={[
            ["", "Choose…"],
            [NO_BED_VALUE, "No bed yet"],
            ...freeBeds.map((label): [string, string] => [label, label]),
          ]}
        />
      ) : (
        <Field key={ward.id} label="Bed" name="bed" defaultValue={bed} />
      )}
    </div>
  );
}

const readLocation = (formValues: FormValues) => ({ ward: formValues.getText("ward"), bed: formValues.getText("bed") });

/**
 * Name and birth date fields. A new patient's family name is required, so that a barcode scanner's Enter after the
 * record number does not submit the form.
 */
function NameFields({ patient }: { patient?: Patient }) {
  return (
    <>
      <div class="fields">
        <Field label="Family name" name="family_name" required={!patient} defaultValue={patient?.family_name} />
        <Field label="Given name" name="given_name" defaultValue={patient?.given_name} />
      </div>
      <Field
        label="Date of birth"
        name="birth_date"
        type="date"
        defaultValue={patient?.birth_date}
        hint="The score and the alert limits depend on it."
      />
    </>
  );
}

const readPatientDetails = (formValues: FormValues) =>
  Object.fromEntries(
    ["mrn", "family_name", "given_name", "birth_date"].map((name) => [name, formValues.getText(name)]),
  );

export function AdmitPage({ query }: PageProps) {
  const [mrn, setMRN] = useState("");
  const wards = useWards();
  const matchesTypedMrn = (recordNumber: string) => recordNumber.toUpperCase() === mrn.trim().toUpperCase();
  const existingPatient = usePatientMatches(mrn).data?.find((patient) =>
    [patient.mrn, ...(patient.aliases ?? [])].some(matchesTypedMrn),
  );
  const admitPatient = (formValues: FormValues) =>
    existingPatient
      ? api.post<Patient>(encodePath`/patients/${existingPatient.id}/admit`, readLocation(formValues))
      : api.post<Patient>("/patients", { ...readPatientDetails(formValues), ...readLocation(formValues) });
  return (
    <Page title="Admit a patient" narrow>
      <AsyncContent state={wards}>
        {(allWards) => (
          <Card>
            <Form
              submitLabel={existingPatient?.stays.length ? "Readmit" : "Admit"}
              onSubmit={admitPatient}
              onDone={({ id }) => navigateTo(encodePath`/patients/${id}`)}
              onCancel={() => history.back()}
            >
              <Field
                label="Record number"
                name="mrn"
                required
                hint="Type it, or scan the wristband."
                onInput={(event) => setMRN(event.currentTarget.value)}
              />
              {existingPatient ? (
                <div class="stack">
                  <Notice tone={existingPatient.ward ? "caution" : "info"}>
                    That number is on record for <PatientLink patient={existingPatient} />.{" "}
                    {describePatientLocation(existingPatient, allWards)}.
                  </Notice>
                  <PatientIdentifiers patient={existingPatient} />
                </div>
              ) : (
                <NameFields />
              )}
              <LocationFields
                wards={allWards.filter((candidate) => canAccessWard(candidate.id))}
                initialLocation={{ ward: query.get("ward") ?? lastWardId.value, bed: query.get("bed") ?? undefined }}
              />
            </Form>
          </Card>
        )}
      </AsyncContent>
    </Page>
  );
}

/** Transfers a patient who is admitted, and admits one who is not. */
export function TransferOrAdmitDialog({ patient, onDone, onClose }: PatientDialogProps) {
  // The ward is captured on mount, so that a transfer fails if the patient is discharged meanwhile, instead of
  // readmitting them.
  const [sourceWard] = useState(patient.ward);
  const [actionLabel, action] = sourceWard ? ["Transfer", "transfer"] : ["Admit", "admit"];
  const wards = useWards();
  async function movePatient(formValues: FormValues) {
    const destination = readLocation(formValues);
    await api.post(encodePath`/patients/${patient.id}/${action}`, destination);
    const isHandedOver = !canAccessWard(destination.ward);
    if (isHandedOver) showToast(`${formatPatientName(patient)} has been handed to the other ward.`);
    else onDone();
    return isHandedOver;
  }
  if (!wards.data && !wards.error) return null;
  return (
    <FormDialog
      title={`${actionLabel} the patient`}
      submitLabel={actionLabel}
      onSubmit={movePatient}
      onDone={(isHandedOver) => isHandedOver && navigateTo("/patients")}
      onClose={onClose}
    >
      <PatientIdentifiers patient={patient} />
      <AsyncContent state={wards}>
        {(allWards) => (
          <LocationFields
            wards={allWards.filter((candidate) => sourceWard || canAccessWard(candidate.id))}
            initialLocation={{ ward: sourceWard ?? lastWardId.value, bed: patient.bed }}
          />
        )}
      </AsyncContent>
      {sourceWard && (
        <p class="muted">Alerts, limits and linked devices go with them. Devices fixed to the bed stay.</p>
      )}
    </FormDialog>
  );
}

export function DischargeDialog({ patient, onDone, onClose }: PatientDialogProps) {
  const dischargePatient = () => api.post(encodePath`/patients/${patient.id}/discharge`).then(onDone);
  return (
    <FormDialog
      title="Discharge the patient"
      submitLabel="Discharge"
      danger
      onSubmit={dischargePatient}
      onClose={onClose}
    >
      <PatientIdentifiers patient={patient} />
      <p>This frees the bed, unlinks every device, and ends the alerts and limits of this stay. The history is kept.</p>
    </FormDialog>
  );
}

export function PatientDetailsDialog({ patient, onDone, onClose }: PatientDialogProps) {
  const saveDetails = (formValues: FormValues, editor: ResourceEditor) =>
    editor.save(encodePath`/patients/${patient.id}`, readPatientDetails(formValues)).then(onDone);
  return (
    <FormDialog
      title="Correct the details"
      submitLabel="Save"
      original={patient}
      onSubmit={saveDetails}
      onClose={onClose}
    >
      <Field label="Record number" name="mrn" required defaultValue={patient.mrn} />
      <NameFields patient={patient} />
    </FormDialog>
  );
}
