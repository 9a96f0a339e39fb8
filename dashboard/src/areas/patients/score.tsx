// The chart of the score that applies to a patient, and the choice of a score table.
import { getAgeInYears } from "@/lib/age";
import { encodePath } from "@/lib/api";
import { useGet } from "@/lib/load";
import { describeScore } from "@/lib/score";
import { describePopulation, type ScoreTable, useScoreTables } from "@/lib/score-table";
import { hasPermission } from "@/lib/session";
import type { Score, Tile } from "@/lib/types";
import { AsyncContent, Card, EmptyState, ScoreChart, Select } from "@/ui";

export function PatientScoreChart({ tile, isLive }: { tile?: Tile; isLive: boolean }) {
  if (!tile?.score) return <EmptyState title="There is no current score" />;
  if (tile.score.invalid) return <EmptyState title="No score applies">{describeScore(tile.score)}</EmptyState>;
  return <ScoreChartCard tile={tile} score={tile.score} isLive={isLive} />;
}

function ScoreChartCard({ tile, score, isLive }: { tile: Tile; score: Score; isLive: boolean }) {
  const table = useGet<ScoreTable>(encodePath`/score-tables/${score.table}`);
  const birthDate = tile.patient?.birth_date;
  const patient = {
    tile,
    score: isLive ? score : { ...score, parts: [] },
    ageYears: birthDate ? getAgeInYears(birthDate) : 0,
  };
  return (
    <Card title={`${score.name} chart`}>
      <p class="muted">Each band shows its points or its trigger. The band of each current value is outlined.</p>
      <AsyncContent state={table}>{(data) => <ScoreChart table={data} patient={patient} />}</AsyncContent>
    </Card>
  );
}

/** The form control named score_table. Until the tables have loaded, it offers only the current choice. */
export function ScoreTableSelect({ tableId = "", isForStay }: { tableId?: string; isForStay?: boolean }) {
  const tables = useScoreTables().data ?? [];
  const options = new Map([["", isForStay ? "As on the ward" : "NEWS2 for adults, PEWS under 16"]]);
  if (tableId) options.set(tableId, tableId);
  for (const table of tables) options.set(table.id, `${table.name} (${describePopulation(table)})`);
  return (
    <Select
      label="Score"
      name="score_table"
      hint={isForStay ? undefined : "A patient to whom the chosen score does not apply has NEWS2 or PEWS."}
      options={[...options]}
      defaultValue={tableId}
      disabled={!hasPermission("care")}
    />
  );
}
