import { useState } from "preact/hooks";
import { api } from "@/lib/api";
import { toSentence } from "@/lib/format";
import type { Schemas } from "@/lib/types";
import { Dialog, Form, type FormValues, Notice, TextArea } from "@/ui";

type AuditReport = Schemas["AuditReport"];

export function VerifyAuditLogDialog({ onClose }: { onClose(): void }) {
  const [report, setReport] = useState<AuditReport>();
  async function verifyAuditLog(formValues: FormValues) {
    setReport(undefined);
    setReport(await api.post<AuditReport>("/audit/verify", { checkpoints: [formValues.getText("checkpoints")] }));
  }
  return (
    <Dialog title="Check the log" wide onClose={onClose}>
      <Form submitLabel="Check" onSubmit={verifyAuditLog} onCancel={onClose}>
        <TextArea
          label="Checkpoints that you kept"
          hint="Optional. The server's own are always used. A long log takes minutes."
          name="checkpoints"
        />
        {report?.intact && (
          <Notice tone="good">
            The log is intact up to entry {report.entries}. Checkpoints outside the database vouch for the first{" "}
            {report.vouched}.
          </Notice>
        )}
        {report?.checkpoint && (
          <>
            <p>Keep this somewhere safe, and give it next time.</p>
            <code class="admin-secret">{report.checkpoint}</code>
          </>
        )}
        {report?.problems && (
          <Notice tone="danger">The log is not intact. {report.problems.map(toSentence).join(" ")}</Notice>
        )}
      </Form>
    </Dialog>
  );
}
