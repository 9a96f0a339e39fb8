// Predicates and text descriptions for early-warning scores.
import { getServerTime, toMillis } from "./clock";
import { describeFinding, getParameterLabel } from "./findings";
import { formatTimeOrDateTime } from "./format";
import type { Score } from "./types";

export type Risk = NonNullable<Score["risk"]>;

export const RISK_LABELS: Record<Risk, string> = {
  low: "low risk",
  "low-medium": "low-medium risk",
  medium: "medium risk",
  high: "high risk",
  emergency: "emergency",
};

const getRiskRank = (risk?: Risk) => Object.keys(RISK_LABELS).indexOf(risk ?? "");

const isPast = (time?: string) => Boolean(time && toMillis(time) < getServerTime());

/** Reports whether observations are past due or an input was never observed. The server uses the same rule. */
export const isOverdue = (score?: Score): boolean => isPast(score?.due) || Boolean(score?.unobserved?.length);

/** Reports whether a table applies and has at least one input. A score with no inputs must not be shown as 0. */
export const isScored = (score: Score) => !score.invalid && score.parts.length > 0;

/** Reports whether the last known risk is medium or higher. */
export const isElevated = (score?: Score): boolean => getRiskRank(score?.last_known_risk) >= getRiskRank("medium");

/** Whether an input that is now missing scored points when it was last known. */
export const hasLostPoints = (score: Score): boolean => score.last_known_total > score.total;

export const describeLostPoints = (score: Score): string =>
  `With the missing inputs at their last values it is ${score.last_known_total}.`;

/** Describes the last recorded level of consciousness unless it was alert, and each other finding that is a trigger. */
export const listUrgentFindings = ({ not_alert, triggers = [] }: Score): string[] => [
  ...(not_alert ? [describeFinding("consciousness", not_alert)] : []),
  ...triggers
    .filter(({ parameter }) => parameter !== "consciousness")
    .map(({ parameter, category }) => describeFinding(parameter, category)),
];

function describeTotal(score: Score): string {
  if (score.invalid === "pregnant") return "There is no NEWS2 in pregnancy.";
  if (score.invalid) return "There is no NEWS2 with no birth date.";
  if (!isScored(score)) return `${score.name} has nothing current to score.`;
  const risk = RISK_LABELS[score.risk ?? "low"];
  const scaleSuffix = score.spo2_scale_2 ? ", on SpO₂ scale 2" : "";
  if (!score.missing.length) return `${score.name} is ${score.total}: ${risk}${scaleSuffix}.`;
  const isHighestRisk = score.risk === (score.table === "news2" ? "high" : "emergency");
  return isHighestRisk
    ? `${score.name} is at least ${score.total}: ${risk}${scaleSuffix}.`
    : `${score.name} is at least ${score.total}: ${risk} or worse${scaleSuffix}.`;
}

export function describeScore(score: Score): string {
  const missing = score.missing.map((name) => (name === "spo2" ? "SpO₂" : getParameterLabel(name).toLowerCase()));
  return [
    describeTotal(score),
    ...listUrgentFindings(score).map((finding) => `${finding}.`),
    score.on_oxygen && "On oxygen.",
    missing.length && `Missing: ${missing.join(", ")}.`,
    hasLostPoints(score) && describeLostPoints(score),
    isOverdue(score)
      ? "Observations are overdue."
      : score.due && `Observations are due at ${formatTimeOrDateTime(score.due)}.`,
  ]
    .filter(Boolean)
    .join(" ");
}
