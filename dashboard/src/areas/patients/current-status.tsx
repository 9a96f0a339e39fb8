// Components that show a patient's latest values and current score.

import { sortMeasureNames } from "@/lib/catalog";
import { getServerTime, toMillis, useServerTime } from "@/lib/clock";
import { formatAge, formatTimeOrDateTime } from "@/lib/format";
import { formatValue, getDisplayUnit, getMeasureStyle } from "@/lib/measures";
import { describeLostPoints, describeScore, hasLostPoints, isScored, RISK_LABELS } from "@/lib/score";
import { getActiveBreaches, isCurrent, isStale } from "@/lib/tile";
import type { Score, Tile } from "@/lib/types";
import { Badge, Card, ScorePartsTable, type StatusTone } from "@/ui";

export function LatestValues({ tile, isLive }: { tile: Tile; isLive: boolean }) {
  useServerTime();
  const score = tile.score;
  return (
    <dl class="patients-values" aria-label="Newest values">
      {sortMeasureNames(Object.keys(tile.values)).map((name) => {
        const value = tile.values[name];
        if (!value) return null;
        const isValueCurrent = isLive && isCurrent(value);
        const [breach] = getActiveBreaches(tile, [name]);
        const qualityLabel = value.doubtful ? "doubtful" : isStale(value) ? "stale" : !isLive && "not live";
        return (
          <div key={name}>
            <dt>{getMeasureStyle(name).label}</dt>
            <dd>
              <b
                class={isValueCurrent && breach ? `tone-${breach.priority}` : undefined}
                style={{ "--value-colour": `var(${isValueCurrent ? getMeasureStyle(name).colourToken : "--stale"})` }}
              >
                {value.doubtful ? "?" : formatValue(name, value.value)}
              </b>{" "}
              {getDisplayUnit(name)}
            </dd>
            <dd>
              {[`${formatAge(value.time)} ago`, value.by_hand && "by hand", qualityLabel].filter(Boolean).join(" · ")}
            </dd>
          </div>
        );
      })}
      {score && isScored(score) && (
        <div>
          <dt>{score.name}</dt>
          <dd>
            <b
              style={{ "--value-colour": `var(${isLive ? "--text" : "--stale"})` }}
            >{`${score.missing.length ? "≥" : ""}${score.total}`}</b>
          </dd>
          <dd>{score.missing.length ? `${score.missing.length} missing` : RISK_LABELS[score.risk ?? "low"]}</dd>
        </div>
      )}
    </dl>
  );
}

const RISK_TONES: Record<string, StatusTone> = {
  low: "neutral",
  "low-medium": "caution",
  medium: "caution",
  high: "danger",
  emergency: "danger",
};

export function ScoreBadge({ score }: { score: Score }) {
  if (hasLostPoints(score)) {
    const tone = RISK_TONES[score.last_known_risk ?? "low"];
    return <Badge tone={tone}>{`At least ${score.total}, was ${score.last_known_total}`}</Badge>;
  }
  if (score.last_known_risk !== score.risk) {
    const lastKnownRisk = score.last_known_risk ?? "low";
    return (
      <Badge tone={RISK_TONES[lastKnownRisk]}>{`At least ${score.total}, was ${RISK_LABELS[lastKnownRisk]}`}</Badge>
    );
  }
  if (!isScored(score)) return <Badge>{score.invalid ? "Does not apply" : "No score"}</Badge>;
  const isPartial = score.missing.length > 0;
  return (
    <Badge tone={RISK_TONES[score.risk ?? "low"]}>
      {isPartial && "At least "}
      {score.total}
      {!(isPartial && score.risk === "low") && `, ${RISK_LABELS[score.risk ?? "low"]}`}
    </Badge>
  );
}

export function ScoreCard({ tile, score, isLive }: { tile: Tile; score: Score; isLive: boolean }) {
  useServerTime();
  const isPastDue = score.due && toMillis(score.due) < getServerTime();
  return (
    <Card title={score.name} actions={isLive ? <ScoreBadge score={score} /> : <Badge>Not live</Badge>}>
      {score.invalid ? <p class="muted">{describeScore(score)}</p> : <ScorePartsTable tile={tile} score={score} />}
      {hasLostPoints(score) && <p>{describeLostPoints(score)}</p>}
      {!score.invalid && score.due && (
        <p class="muted">
          {isPastDue && <Badge tone="caution">Overdue</Badge>} Observations {isPastDue ? "were" : "are next"} due at{" "}
          {formatTimeOrDateTime(score.due)}.
        </p>
      )}
    </Card>
  );
}
