// The parts of a tile that say which score and which limits apply.
import { describeLimitBasis } from "@/lib/age";
import { describeScore, hasLostPoints, isScored } from "@/lib/score";
import type { Tile } from "@/lib/types";

/** Reports whether the patient has a score and the ward's limits for adults, which ScoreChip then says. */
const hasPlainAdultLimits = ({ score, limits }: Tile) =>
  !score?.invalid && limits?.age_band === "adult" && !limits.pregnancy && !limits.own;

export function ScoreChip({ tile }: { tile: Tile }) {
  const { score } = tile;
  if (!score || score.invalid) return null;
  const isPartial = isScored(score) && score.missing.length > 0;
  return (
    <span class="score" data-risk={score.last_known_risk} title={describeScore(score)}>
      <small>
        {score.name}
        {hasPlainAdultLimits(tile) && (
          <span class="score-limits" title="Adult limits">
            Adult
          </span>
        )}
      </small>
      {isPartial && <span class="visually-hidden"> at least </span>}
      {isPartial && <span aria-hidden="true">≥</span>}
      <b>{isScored(score) ? score.total : "–"}</b>
    </span>
  );
}

/** Says why there is no score, what the score was before data was lost, and which limits apply. */
export function ScoreAndLimitFlags({ tile }: { tile: Tile }) {
  const { score, limits } = tile;
  if (!score || !limits) return null;
  const text = [
    score.invalid === "unknown_age" && "No birth date: no NEWS2",
    score.invalid === "pregnant" && "No NEWS2: pregnant",
    hasLostPoints(score) && `${score.name} was ${score.last_known_total}`,
    !hasPlainAdultLimits(tile) && describeLimitBasis(limits),
  ]
    .filter(Boolean)
    .join(" · ");
  return text ? <span title={text}>{text}</span> : null;
}
