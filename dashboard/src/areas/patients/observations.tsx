import { useState } from "preact/hooks";
import { encodePath } from "@/lib/api";
import { toMillis } from "@/lib/clock";
import { describeFinding, FURTHER_FINDINGS, formatOxygenAmount, getCategoryLabel } from "@/lib/findings";
import { formatDateTime } from "@/lib/format";
import { usePagedList, useReloadOnChange } from "@/lib/load";
import { hasPermission } from "@/lib/session";
import { AsyncContent, Button, EmptyState, Pager, Table } from "@/ui";
import { CorrectLinkDialog } from "./links";
import { type DeviceLink, isCoveredByLink, type ObservationRound, type Patient } from "./records";
import { describeValues } from "./shared";

function describeOxygen(round: ObservationRound): string | undefined {
  const amount = formatOxygenAmount(round);
  if (round.oxygen === false) return "On air";
  if (!round.oxygen && !round.high_flow && !amount) return undefined;
  return [round.high_flow ? "On high flow" : "On oxygen", amount].filter(Boolean).join(", ");
}

export const describeRound = (round: ObservationRound): string =>
  [
    round.consciousness && getCategoryLabel("consciousness", round.consciousness),
    describeOxygen(round),
    round.capillary_refill !== undefined && `Capillary refill ${round.capillary_refill} s`,
    ...FURTHER_FINDINGS.map((name) => round[name] && describeFinding(name, round[name])),
    round.pregnant !== undefined && (round.pregnant ? "Pregnant" : "Not pregnant"),
    describeValues(round.values ?? {}),
    round.withdrawn && "Entry withdrawn",
  ]
    .filter(Boolean)
    .join(" · ");

export function ObservationsTable({
  patient,
  links,
  onDone,
}: {
  patient: Patient;
  links: DeviceLink[];
  onDone(): void;
}) {
  const rounds = usePagedList<ObservationRound>(encodePath`/patients/${patient.id}/observations`);
  const [entryToWithdraw, setEntryToWithdraw] = useState<{ link: DeviceLink; time: number }>();
  useReloadOnChange(rounds, links);
  function renderWithdrawButton(round: ObservationRound) {
    const time = toMillis(round.time);
    const link = links.find((candidate) => isCoveredByLink(candidate, round.device ?? "", time));
    if (!link || round.withdrawn || !hasPermission("changePatients")) return null;
    return (
      <Button small onClick={() => setEntryToWithdraw({ link, time })}>
        Withdraw values
      </Button>
    );
  }
  return (
    <>
      <AsyncContent state={rounds}>
        {(rows) => (
          <Table
            label="Observations"
            rows={rows}
            getRowKey={(round) => round.id}
            emptyState={<EmptyState title="No observations yet" />}
            columns={[
              { title: "Time", renderCell: (round) => formatDateTime(round.time) },
              { title: "Found", renderCell: describeRound },
              { title: "By", hideOnPhone: true, renderCell: (round) => round.by },
              { title: "Actions", kind: "actions", renderCell: renderWithdrawButton },
            ]}
          />
        )}
      </AsyncContent>
      <Pager list={rounds} />
      {entryToWithdraw && (
        <CorrectLinkDialog
          patient={patient}
          link={entryToWithdraw.link}
          span={{ from: entryToWithdraw.time, to: entryToWithdraw.time + 1 }}
          onDone={onDone}
          onClose={() => setEntryToWithdraw(undefined)}
        />
      )}
    </>
  );
}
