import { type ComponentChildren, createPortal } from "preact";
import { formatBirthDateAndAge, formatDate, formatPatientName } from "@/lib/format";
import type { PatientIdentity } from "@/lib/types";
import type { Span } from "./runs";
import { describeSpan } from "./save-strip";

/** Ten seconds at the standard speed, which fits A4 and Letter in landscape. waveforms.css has the same width. */
export const PRINT_WIDTH_MM = 250;

export type PrintedIdentity = Partial<PatientIdentity>;

/**
 * While this is mounted, printing gives its children, at their true size, in place of the page. It is a table, so that
 * the patient's identity repeats on each sheet.
 */
export function PrintSheet(props: {
  patient: PrintedIdentity;
  title: string;
  span: Span;
  children: ComponentChildren;
}) {
  const { patient, span } = props;
  return createPortal(
    <table class="waveform-print">
      <thead>
        <tr>
          <td>
            <strong>{formatPatientName(patient)}</strong>
            {patient.mrn && <span>{`Record ${patient.mrn}`}</span>}
            {patient.birth_date && <span>{`Born ${formatBirthDateAndAge(patient)}`}</span>}
            <strong>{props.title}</strong>
            <span>{`${formatDate(span.from)}, ${describeSpan(span)}`}</span>
            <span>25 mm/s</span>
          </td>
        </tr>
      </thead>
      <tbody>
        <tr>
          <td>{props.children}</td>
        </tr>
      </tbody>
    </table>,
    document.body,
  );
}
