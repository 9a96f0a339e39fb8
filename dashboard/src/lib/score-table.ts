// Score tables: their types, and their parts in words.
import { getCategoryLabel } from "./findings";
import { useAllPages } from "./load";
import type { Schemas } from "./types";

export type ScoreTable = Schemas["ScoresTable"];
export type ScoreRow = Schemas["ScoresRow"];
export type ScoreScale = Schemas["ScoresScale"];
export type ScoreBand = Schemas["ScoresBand"];
export type ScoreLevel = Schemas["ScoresLevel"];

type AgeRange = Pick<ScoreScale, "from_age" | "under_age">;

export const useScoreTables = () => useAllPages<ScoreTable>("/score-tables");

export const VARIANT_LABELS: Record<NonNullable<ScoreScale["variant"]>, string> = {
  spo2_scale_2_air: "Scale 2, on air",
  spo2_scale_2_oxygen: "Scale 2, on oxygen",
  oxygen_percent: "In %",
  oxygen_flow: "In L/min",
};

export const includesAge = ({ from_age = 0, under_age }: AgeRange, years: number): boolean =>
  years >= from_age && (!under_age || years < under_age);

/** Formats a range of ages, or returns "" if it includes every age. */
export function formatAgeRange({ from_age, under_age }: AgeRange): string {
  if (from_age && under_age) return `Ages ${from_age} to ${under_age - 1}`;
  if (under_age) return `Under ${under_age}`;
  return from_age ? `${from_age} and over` : "";
}

const PREGNANCY_LABELS = { required: "In pregnancy", excluded: "Not in pregnancy" };

/** Says to which patients table applies. */
export const describePopulation = (table: ScoreTable): string =>
  [formatAgeRange(table), table.pregnancy && PREGNANCY_LABELS[table.pregnancy]].filter(Boolean).join(" · ") ||
  "Everyone";

/** Formats a band's values as "≤8", "9–11" or "≥25", or as its category. */
export function formatBand(parameter: string, { min, max, category }: ScoreBand, decimals = 0): string {
  if (category) return getCategoryLabel(parameter, category);
  if (min === undefined) return max === undefined ? "Any" : `≤${max.toFixed(decimals)}`;
  if (max === undefined) return `≥${min.toFixed(decimals)}`;
  return min === max ? min.toFixed(decimals) : `${min.toFixed(decimals)}–${max.toFixed(decimals)}`;
}
