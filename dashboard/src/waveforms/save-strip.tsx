import { useState } from "preact/hooks";
import { api, encodePath } from "@/lib/api";
import { MINUTE } from "@/lib/clock";
import { formatTimeWithSeconds } from "@/lib/format";
import { Observable } from "@/lib/observable";
import { hasPermission } from "@/lib/session";
import { Button, FormDialog, showToast, TextArea } from "@/ui";
import { formatSpanQuery, type Span } from "./runs";

/** This mirrors strips.MaxDuration. */
export const MAX_STRIP_DURATION_MS = 2 * MINUTE;

/** Counts the strips saved in this tab, so that a list of them can reload. */
export const savedStripCount = new Observable(0);

export const describeSpan = ({ from, to }: Span): string =>
  `${formatTimeWithSeconds(from)} to ${formatTimeWithSeconds(to)}`;

/** Saves span of a patient's waveforms as a strip, after asking for a note. */
export function SaveStripButton({ patientId, span }: { patientId: string; span: Span }) {
  const [isOpen, setIsOpen] = useState(false);
  if (!hasPermission("care")) return null;
  function handleSaved() {
    showToast("The strip is saved.");
    savedStripCount.set(savedStripCount.value + 1);
  }
  return (
    <>
      <Button small disabled={span.to - span.from > MAX_STRIP_DURATION_MS} onClick={() => setIsOpen(true)}>
        Save strip
      </Button>
      {isOpen && (
        <FormDialog
          title={`Save ${describeSpan(span)} as a strip`}
          submitLabel="Save"
          onSubmit={(form) =>
            api.post(encodePath`/patients/${patientId}/strips`, {
              ...formatSpanQuery(span),
              note: form.getText("note"),
            })
          }
          onDone={handleSaved}
          onClose={() => setIsOpen(false)}
        >
          <TextArea label="Note" name="note" maxLength={1000} />
        </FormDialog>
      )}
    </>
  );
}
