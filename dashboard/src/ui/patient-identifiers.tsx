import { formatBirthDateAndAge, formatPatientName } from "@/lib/format";
import type { PatientIdentity } from "@/lib/types";

/** Shows a patient's name, birth date and record number in a dialog, which covers the page's own heading. */
export function PatientIdentifiers({ patient }: { patient: PatientIdentity }) {
  return (
    <p class="patient-identifiers">
      <strong>{formatPatientName(patient)}</strong> <span>Born {formatBirthDateAndAge(patient)}</span>{" "}
      <span>Record {patient.mrn}</span>
    </p>
  );
}
