import { formatBirthDate, formatCount, formatPatientName, toSentence } from "@/lib/format";
import { useWards } from "@/lib/load";
import type { Schemas } from "@/lib/types";
import { Badge, Button, Notice, SpreadsheetImport, Table } from "@/ui";
import { formatLocation, PatientsLayout } from "./shared";

const MAX_VISIBLE_ROWS = 200;

type ImportReport = Schemas["PatientlistReport"];

export function PatientImportPage() {
  return (
    <PatientsLayout title="Import patients">
      <SpreadsheetImport<ImportReport>
        url="/patients/import"
        label="A list of patients, as CSV or xlsx"
        hint="Columns: record number, and any of family name, given name, birth date, ward and bed."
      >
        {(report, confirmImport) => <ImportResult report={report} confirmImport={confirmImport} />}
      </SpreadsheetImport>
    </PatientsLayout>
  );
}

function ImportResult({ report, confirmImport }: { report: ImportReport; confirmImport?(): unknown }) {
  const wards = useWards().data;
  const statusBadges = {
    added: <Badge tone="good">{confirmImport ? "To add" : "Added"}</Badge>,
    existing: <Badge>On record</Badge>,
    failed: <Badge tone="danger">Error</Badge>,
  };
  const importButton = confirmImport && report.added > 0 && (
    <Button kind="primary" onClick={confirmImport}>
      Import {formatCount(report.added, "patient")}
    </Button>
  );
  return (
    <>
      <Notice tone={report.failed ? "caution" : "good"} action={importButton}>
        {formatCount(report.added, "patient")} {confirmImport ? "to add" : "added"}, {report.existing} already on
        record, and {formatCount(report.failed, "row")} with errors.
        {report.ignored_columns && ` Ignored columns: ${report.ignored_columns.join(", ")}.`}
        {report.rows.length > MAX_VISIBLE_ROWS && ` ${MAX_VISIBLE_ROWS} rows are shown, errors first.`}
      </Notice>
      <Table
        label="Rows"
        rows={report.rows.toSorted((a, b) => Number(!a.note) - Number(!b.note)).slice(0, MAX_VISIBLE_ROWS)}
        getRowKey={(row) => row.line}
        emptyState={null}
        columns={[
          { title: "Row", renderCell: (row) => row.line },
          { title: "Record", hideOnPhone: true, renderCell: (row) => row.mrn },
          { title: "Name", renderCell: formatPatientName },
          { title: "Born", hideOnPhone: true, renderCell: (row) => row.birth_date && formatBirthDate(row.birth_date) },
          { title: "Where", hideOnPhone: true, renderCell: (row) => row.ward && formatLocation(row, wards) },
          { title: "Result", renderCell: (row) => [statusBadges[row.status], " ", row.note && toSentence(row.note)] },
        ]}
      />
    </>
  );
}
