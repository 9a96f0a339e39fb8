import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { api, withQuery } from "@/lib/api";
import { useAsyncAction } from "@/lib/load";
import { Field, Select } from "./form";
import { Card } from "./layout";
import { ErrorNotice, Notice } from "./status";

/**
 * WHATWG encoding labels and their names. With "", the server uses the byte order mark, UTF-8 or the site's default.
 */
const ENCODINGS: [string, string][] = [
  ["", "UTF-8, or the site's default"],
  ["windows-1252", "Western European (Windows-1252)"],
  ["macintosh", "Western European (Mac)"],
  ["windows-1250", "Central European (Windows-1250)"],
  ["windows-1257", "Baltic (Windows-1257)"],
  ["windows-1251", "Cyrillic (Windows-1251)"],
  ["windows-1253", "Greek (Windows-1253)"],
  ["windows-1254", "Turkish (Windows-1254)"],
  ["windows-1255", "Hebrew (Windows-1255)"],
  ["windows-1256", "Arabic (Windows-1256)"],
  ["windows-874", "Thai (Windows-874)"],
  ["windows-1258", "Vietnamese (Windows-1258)"],
  ["gb18030", "Simplified Chinese (GBK, GB18030)"],
  ["big5", "Traditional Chinese (Big5)"],
  ["shift_jis", "Japanese (Shift JIS)"],
  ["euc-kr", "Korean (EUC-KR)"],
];

interface Upload {
  file: Blob;
  encoding: string;
}

interface SpreadsheetImportProps<Report> {
  /** The API path to which the file is posted. */
  url: string;
  label: string;
  hint: string;
  /** Renders an import report. confirm is defined only after a dry run, and performs the real import. */
  children(report: Report, confirm?: () => unknown): ComponentChildren;
}

/** A file picker that uploads a spreadsheet as a dry run, and imports it once the user confirms. */
export function SpreadsheetImport<Report>({ url, label, hint, children }: SpreadsheetImportProps<Report>) {
  const [upload, setUpload] = useState<Upload>();
  const [result, setResult] = useState<{ sentUpload: Upload; report: Report; isDryRun: boolean }>();
  const { run, isBusy, error } = useAsyncAction();
  async function sendUpload(sentUpload: Upload, isDryRun: boolean) {
    setUpload(sentUpload);
    const report = await api.post<Report>(
      withQuery(url, { dry_run: isDryRun, encoding: sentUpload.encoding }),
      sentUpload.file,
    );
    setResult({ sentUpload, isDryRun, report });
  }
  function startDryRun(file?: File) {
    setResult(undefined);
    setUpload(undefined);
    // The file is copied into memory, so that the import sends the same bytes as the dry run. The encoding is reset.
    if (file) run(async () => sendUpload({ file: new Blob([await file.arrayBuffer()]), encoding: "" }, true));
  }
  function repeatDryRunWithEncoding(file: Blob, encoding: string) {
    setResult(undefined);
    run(() => sendUpload({ file, encoding }, true));
  }
  return (
    <>
      <Card>
        <Field
          label={label}
          type="file"
          accept=".csv,.tsv,.txt,.xlsx"
          hint={`${hint} The file is checked first, and nothing changes until you import it.`}
          // Clearing the value makes the change event fire when the same file is chosen again after editing.
          onClick={(event) => (isBusy ? event.preventDefault() : Object.assign(event.currentTarget, { value: "" }))}
          onChange={(event) => startDryRun(event.currentTarget.files?.[0])}
        />
        {upload && result?.isDryRun !== false && (
          <Select
            label="Encoding"
            hint="For CSV only. Check that the preview spells names correctly before you import."
            options={ENCODINGS}
            value={upload.encoding}
            disabled={isBusy}
            onChange={(event) => repeatDryRunWithEncoding(upload.file, event.currentTarget.value)}
          />
        )}
      </Card>
      {isBusy && <Notice>Working…</Notice>}
      <ErrorNotice error={error} />
      {result &&
        children(result.report, result.isDryRun ? () => run(() => sendUpload(result.sentUpload, false)) : undefined)}
    </>
  );
}
