// Shows a score table in the form of its paper chart.
import { Fragment } from "preact";
import { MINUTE } from "@/lib/clock";
import { getParameterLabel } from "@/lib/findings";
import { formatDuration } from "@/lib/format";
import { RISK_LABELS } from "@/lib/score";
import {
  formatAgeRange,
  formatBand,
  includesAge,
  type ScoreBand,
  type ScoreRow,
  type ScoreScale,
  type ScoreTable,
  VARIANT_LABELS,
} from "@/lib/score-table";
import type { Score, Tile } from "@/lib/types";
import { getBandSeverity, getScoredValue } from "./score";
import { Table } from "./table";

interface ScoredPatient {
  tile: Tile;
  score: Score;
  ageYears: number;
}

const AMOUNT_MEASURES: Record<string, string> = { oxygen_percent: "fio2", oxygen_flow: "oxygen_flow" };

/** Returns the scales of row that score patient. */
function listPatientScales(row: ScoreRow, { score, ageYears }: ScoredPatient): ScoreScale[] {
  const scales = row.scales.filter((scale) => includesAge(scale, ageYears));
  const spo2Variant = score.on_oxygen ? "spo2_scale_2_oxygen" : "spo2_scale_2_air";
  const replacement = score.spo2_scale_2 && scales.find(({ variant }) => variant === spo2Variant);
  return replacement ? [replacement] : scales.filter(({ variant }) => !variant?.startsWith("spo2"));
}

/** Returns the band of scale that holds the patient's scored value, if there is one. */
function findCurrentBand(row: ScoreRow, scale: ScoreScale, { tile, score }: ScoredPatient): ScoreBand | undefined {
  const part = score.parts.find(({ parameter }) => parameter === row.parameter);
  if (!part) return undefined;
  if (scale.bands[0]?.category) return scale.bands.find(({ category }) => category === part.category);
  let value = getScoredValue(tile, part)?.value;
  if (scale.variant === "oxygen_percent" || scale.variant === "oxygen_flow") {
    const isTileValue = part.value === undefined && part.points > 0 && part.measure === AMOUNT_MEASURES[scale.variant];
    value = isTileValue ? value : part[scale.variant];
  }
  if (value == null) return undefined;
  const factor = 10 ** (scale.decimals ?? 0);
  const rounded = Math.round(value * factor) / factor;
  return scale.bands.find(({ max }) => max === undefined || rounded <= max);
}

function describeBandEffect({ points, trigger }: ScoreBand): string {
  if (!trigger) return String(points);
  return points ? `${points}, ${RISK_LABELS[trigger]}` : RISK_LABELS[trigger];
}

function ScaleBands({ row, scale, patient }: { row: ScoreRow; scale: ScoreScale; patient?: ScoredPatient }) {
  const currentBand = patient && findCurrentBand(row, scale, patient);
  const qualifiers = [
    row.parameter === "temperature" && "In °C",
    row.parameter === "capillary_refill" && "In seconds",
    formatAgeRange(scale),
    scale.variant && VARIANT_LABELS[scale.variant],
  ];
  return (
    <>
      <dt>
        {getParameterLabel(row.parameter)} <small>{qualifiers.filter(Boolean).join(" · ")}</small>
      </dt>
      <dd>
        {scale.bands.map((band, index) => (
          <span key={index} data-severity={getBandSeverity(band)} aria-current={band === currentBand}>
            {formatBand(row.parameter, band, scale.decimals)} <small>{describeBandEffect(band)}</small>
          </span>
        ))}
      </dd>
    </>
  );
}

/** The bands and levels of table. For a patient it shows only the scales that apply, and marks the current bands. */
export function ScoreChart({ table, patient }: { table: ScoreTable; patient?: ScoredPatient }) {
  return (
    <>
      <dl class="score-chart">
        {table.rows.map((row) => (
          <Fragment key={row.parameter}>
            {(patient ? listPatientScales(row, patient) : row.scales).map((scale, index) => (
              <ScaleBands key={index} row={row} scale={scale} patient={patient} />
            ))}
          </Fragment>
        ))}
      </dl>
      <Table
        label="Levels"
        rows={table.levels}
        getRowKey={(_, index) => index}
        emptyState={null}
        columns={[
          { title: "From a total of", renderCell: (level) => level.from_total ?? "A trigger alone" },
          { title: "Level", renderCell: (level) => RISK_LABELS[level.risk] },
          {
            title: "Observe within",
            renderCell: ({ interval_minutes: minutes }) =>
              minutes % 60 ? `${minutes} min` : formatDuration(minutes * MINUTE),
          },
        ]}
      />
      {table.source && <p class="muted">{table.source}</p>}
    </>
  );
}
