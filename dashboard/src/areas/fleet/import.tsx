import { api, type ListPage, saveFile } from "@/lib/api";
import { formatCount, toSentence } from "@/lib/format";
import type { Schemas } from "@/lib/types";
import { Button, Card, Notice, Page, SpreadsheetImport, showToast, Table } from "@/ui";
import { downloadCaBundle, FleetTabs } from "./shared";

type ImportRow = Schemas["FleetRow"];

type ImportReport = Schemas["FleetImport"];

const MAX_VISIBLE_ERRORS = 200;
const MAX_VISIBLE_LABELS = 5;

export function DeviceImportPage() {
  return (
    <Page title="Import devices">
      <FleetTabs />
      <SpreadsheetImport<ImportReport>
        url="/fleet/import"
        label="Spreadsheet"
        hint="CSV or xlsx, with a column named id, and any of gateway, model, ward and label."
      >
        {(report, confirmImport) => <ImportResult report={report} confirmImport={confirmImport} />}
      </SpreadsheetImport>
    </Page>
  );
}

function ImportResult({ report, confirmImport }: { report: ImportReport; confirmImport?(): unknown }) {
  const filterRowsByStatus = (status: ImportRow["status"]) => report.rows.filter((row) => row.status === status);
  const addedRows = filterRowsByStatus("done");
  const failedRows = filterRowsByStatus("failed");
  const uncertifiedDeviceIds = report.rows
    .filter((row) => row.status !== "failed" && !row.certified)
    .map((row) => row.device);
  // Only labels with non-ASCII characters depend on the file's encoding.
  const nonAsciiLabels = report.rows.map((row) => row.label ?? "").filter((label) => /\P{ASCII}/u.test(label));
  const isImportPending = confirmImport && addedRows.length > 0;
  const importButton = isImportPending && (
    <Button kind="primary" onClick={confirmImport}>
      Add {formatCount(addedRows.length, "device")}
    </Button>
  );
  return (
    <>
      <Card title={confirmImport ? "Dry run" : "Imported"} actions={importButton}>
        <Notice tone={failedRows.length ? "caution" : "good"}>
          {confirmImport ? "To add" : "Added"}: {addedRows.length}. Already registered:{" "}
          {filterRowsByStatus("unchanged").length}. Rows with errors: {failedRows.length}.
        </Notice>
        {confirmImport && nonAsciiLabels.length > 0 && (
          <p>Check the spelling of labels: {nonAsciiLabels.slice(0, MAX_VISIBLE_LABELS).join(", ")}.</p>
        )}
        {report.ignored_columns && <p class="muted">Ignored columns: {report.ignored_columns.join(", ")}.</p>}
        {report.unknown_wards && <p class="muted">Wards that do not exist yet: {report.unknown_wards.join(", ")}.</p>}
        <Table
          label="Rows with errors"
          rows={failedRows.slice(0, MAX_VISIBLE_ERRORS)}
          getRowKey={(row) => row.line}
          emptyState={null}
          columns={[
            { title: "Row", renderCell: (row) => row.line },
            { title: "Error", renderCell: (row) => toSentence(row.error ?? "") },
          ]}
        />
        {failedRows.length > MAX_VISIBLE_ERRORS && <p class="muted">These are the first {MAX_VISIBLE_ERRORS}.</p>}
      </Card>
      {!isImportPending && uncertifiedDeviceIds.length > 0 && (
        <Card title="Credentials">
          <p>
            {formatCount(uncertifiedDeviceIds.length, "device")} can enrol, each with a token that works once within a
            day and cancels any earlier one. For keys and certificates instead, give this file to{" "}
            <code>wardwire device import</code>.
          </p>
          <div class="row">
            <Button kind="primary" onClick={() => downloadEnrolmentTokens(uncertifiedDeviceIds)}>
              Download enrolment tokens
            </Button>
            <Button onClick={downloadCaBundle}>Download ca.crt</Button>
          </div>
        </Card>
      )}
    </>
  );
}

async function downloadEnrolmentTokens(devices: string[]) {
  const { items } = await api.post<ListPage<Schemas["FleetTokenResult"]>>("/fleet/tokens", { devices });
  const issuedTokens = items.filter((item) => item.token);
  // Prevents CSV formula injection. A leading minus is the only formula prefix that a device id can contain.
  const lines = issuedTokens.map((item) => [item.device.replace(/^-/, "'-"), item.token, item.expires].join());
  saveFile("enrolment-tokens.csv", new Blob([["id,token,expires", ...lines, ""].join("\r\n")], { type: "text/csv" }));
  if (issuedTokens.length < items.length)
    showToast(
      `No token for ${formatCount(items.length - issuedTokens.length, "device")}: revoked, or certified meanwhile.`,
      "caution",
    );
}
