import { useState } from "preact/hooks";
import { encodePath } from "@/lib/api";
import { SECOND, toMillis, useServerTime } from "@/lib/clock";
import { getParameterLabel } from "@/lib/findings";
import { formatAge, formatDuration, formatPatientName, formatTime } from "@/lib/format";
import { useAllPages } from "@/lib/load";
import { hasPermission } from "@/lib/session";
import type { Schemas } from "@/lib/types";
import { AsyncContent, Badge, Button, EmptyState, ObservationDialog, Table } from "@/ui";
import { ScoreBadge } from "./current-status";
import { PatientLink, WardScopedPage } from "./shared";

type DueRound = Schemas["DueRound"];

function DueTimeCell({ row: { score, overdue } }: { row: DueRound }) {
  const remainingMs = toMillis(score.due ?? 0) - useServerTime();
  if (score.due && remainingMs < 0) return <Badge tone="caution">Overdue by {formatAge(score.due)}</Badge>;
  if (overdue) return <Badge tone="caution">Due now</Badge>;
  if (!score.due) return <>–</>;
  return (
    <>
      {formatTime(score.due)}, <span class="nowrap">in {formatDuration(remainingMs)}</span>
    </>
  );
}

function DueObservationsTable({ ward }: { ward: string }) {
  const rows = useAllPages<DueRound>(encodePath`/wards/${ward}/rounds`, 30 * SECOND);
  const [rowToObserve, setRowToObserve] = useState<DueRound>();
  const renderObserveButton = (row: DueRound) => (
    <Button small aria-label={`Observe ${formatPatientName(row.patient)}`} onClick={() => setRowToObserve(row)}>
      Observe
    </Button>
  );
  return (
    <>
      <AsyncContent state={rows}>
        {(data) => (
          <Table
            label="Observations due"
            rows={data}
            getRowKey={(row) => row.patient.id}
            emptyState={<EmptyState title="No one is on this ward" />}
            columns={[
              { title: "Bed", renderCell: (row) => row.bed },
              { title: "Patient", renderCell: (row) => <PatientLink patient={row.patient} /> },
              { title: "Due", renderCell: (row) => <DueTimeCell row={row} /> },
              {
                title: "Score",
                hideOnPhone: true,
                renderCell: ({ score }) => (
                  <span class="nowrap">
                    {score.name} <ScoreBadge score={score} />
                  </span>
                ),
              },
              {
                title: "Missing",
                hideOnPhone: true,
                renderCell: (row) => row.score.missing.map(getParameterLabel).join(", "),
              },
              {
                title: "Actions",
                kind: "actions",
                renderCell: (row) => hasPermission("care") && renderObserveButton(row),
              },
            ]}
          />
        )}
      </AsyncContent>
      {rowToObserve && (
        <ObservationDialog
          patient={rowToObserve.patient}
          score={rowToObserve.score}
          onDone={rows.reload}
          onClose={() => setRowToObserve(undefined)}
        />
      )}
    </>
  );
}

export function DueObservationsPage() {
  return <WardScopedPage title="Observations due" view={DueObservationsTable} />;
}
