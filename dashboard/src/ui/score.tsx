import { FINDING_STYLES, formatOxygenAmount, getCategoryLabel, getParameterLabel } from "@/lib/findings";
import { formatAge } from "@/lib/format";
import { formatValue, getDisplayUnit, getMeasureStyle } from "@/lib/measures";
import type { Score, ScorePart, Tile } from "@/lib/types";

/** Returns the value that part scored, and its time. A part omits them if they are the tile's. */
export const getScoredValue = (tile: Tile, part: ScorePart): { value?: number | null; time?: string } | undefined =>
  part.measure && !part.device ? tile.values[part.measure] : { value: part.value ?? 0, time: part.time };

/** Formats the value that part scored. The text names the source unless it is the tile's value of that parameter. */
function describePart(tile: Tile, part: ScorePart): string {
  const { parameter, measure, device, category } = part;
  const value = getScoredValue(tile, part)?.value;
  if (parameter === "capillary_refill") return `${value} s`;
  if (parameter === "oxygen" && measure && !device) return `${formatValue(measure, value)} ${getDisplayUnit(measure)}`;
  if (FINDING_STYLES[parameter]) {
    return [category ? getCategoryLabel(parameter, category) : "Not alert", formatOxygenAmount(part)]
      .filter(Boolean)
      .join(", ");
  }
  const sourceMeasure = measure && measure !== parameter && getMeasureStyle(measure).label.toLowerCase();
  const notes = [sourceMeasure, measure ? device : "by hand"].filter(Boolean).join(", ");
  return `${formatValue(parameter, value)}${notes && ` (${notes})`}`;
}

/** Returns the shading of a band or a part. */
export function getBandSeverity({ points, trigger }: Pick<ScorePart, "points" | "trigger">) {
  if (points >= 3 || trigger === "high" || trigger === "emergency") return "danger";
  return points > 0 || trigger ? "caution" : undefined;
}

/** A table of each parameter's scored value, age and points. An optional parameter with no value is left out. */
export function ScorePartsTable({ tile, score }: { tile: Tile; score: Score }) {
  const rows = score.parameters.map((name) => {
    const part = score.parts.find(({ parameter }) => parameter === name);
    if (!part && !score.missing.includes(name)) return null;
    const time = part && getScoredValue(tile, part)?.time;
    const isTriggerOnly = part?.trigger && !part.points;
    return (
      <tr key={name}>
        <th scope="row">
          {getParameterLabel(name)}
          {name === "spo2" && score.spo2_scale_2 && ", scale 2"}
        </th>
        <td>{part ? describePart(tile, part) : "Missing"}</td>
        <td class="muted">{time && formatAge(time)}</td>
        <td>
          <b data-severity={part && getBandSeverity(part)} title={isTriggerOnly ? "Trigger" : undefined}>
            {isTriggerOnly ? "!" : (part?.points ?? "?")}
          </b>
        </td>
      </tr>
    );
  });
  return (
    <table class="score-parts" aria-label={`${score.name}'s parts`}>
      <thead class="visually-hidden">
        <tr>
          {["Parameter", "Value", "Age", "Points"].map((title) => (
            <th key={title} scope="col">
              {title}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>{rows}</tbody>
    </table>
  );
}
