import { describeLimitBasis } from "@/lib/age";
import { api, encodePath, withQuery } from "@/lib/api";
import { sortMeasureNames } from "@/lib/catalog";
import { getServerTime, HOUR, MINUTE, toMillis, useServerTime } from "@/lib/clock";
import { formatDateTime, formatTime } from "@/lib/format";
import { useLoad } from "@/lib/load";
import { formatValue, getDisplayUnit, getMeasureStyle } from "@/lib/measures";
import { describeScore } from "@/lib/score";
import { useSession } from "@/lib/session";
import type { Alert, Tile } from "@/lib/types";
import { AsyncContent, Button, DescriptionList, EmptyState, Table } from "@/ui";
import { getLimit, LIMIT_BOUNDS } from "./limits";
import { describeRound } from "./observations";
import { type AlertPolicy, type ObservationRound, type Patient, type Trend, toTimestamp } from "./records";
import { formatValueRange } from "./shared";
import { AlertTable } from "./tables";

const SHIFT_HOURS = 12;
/** The number of hours that one column of ValueRangeTable covers. */
const HOURS_PER_COLUMN = 2;

function describeStayLimits(policy: AlertPolicy): string {
  const limits = sortMeasureNames(Object.keys(policy.limits)).flatMap((name) =>
    LIMIT_BOUNDS.flatMap((bound) => {
      const limit = getLimit(policy.limits, name, bound);
      return limit === undefined
        ? []
        : `${getMeasureStyle(name).abbreviation} ${bound.title.toLowerCase()} ${formatValue(name, limit)}`;
    }),
  );
  const ownLimits = [...(policy.spo2_scale_2 ? ["SpO₂ scale 2"] : []), ...limits].join(", ") || "The ward's";
  return [policy.basis && describeLimitBasis({ ...policy.basis, own: false }), ownLimits].filter(Boolean).join(" · ");
}

/** A printable summary of the last SHIFT_HOURS hours. PatientPage adds the patient's identity and current values. */
export function HandoverSheet({ patient, tile, policy }: { patient: Patient; tile?: Tile; policy?: AlertPolicy }) {
  const { name: user } = useSession();
  const time = useServerTime();
  const shiftHistory = useLoad(
    patient.id,
    async (signal) => {
      const to = Math.ceil(getServerTime() / HOUR) * HOUR;
      const from = Math.floor(getServerTime() / HOUR) * HOUR - SHIFT_HOURS * HOUR;
      const buildRangeUrl = (resource: string, extraParameters = {}) =>
        withQuery(encodePath`/patients/${patient.id}/${resource}`, {
          from: toTimestamp(from),
          to: toTimestamp(to),
          ...extraParameters,
        });
      const [trend, alerts, rounds] = await Promise.all([
        api.get<Trend>(buildRangeUrl("trend", { points: SHIFT_HOURS + 1 }), signal),
        api.getAllPages<Alert>(buildRangeUrl("alerts"), signal),
        api.getAllPages<ObservationRound>(buildRangeUrl("observations"), signal),
      ]);
      return { from, trend, rounds, alerts: alerts.filter((alert) => alert.moved || alert.outcome !== "reassigned") };
    },
    MINUTE,
  );
  const admittedAt = patient.stays.at(-1)?.moves[0]?.at;
  return (
    <AsyncContent state={shiftHistory}>
      {({ from, trend, alerts, rounds }) => (
        <div class="stack patients-handover">
          <div class="card-head">
            <h2>Handover: since {formatDateTime(from)}</h2>
            <Button kind="primary" onClick={() => print()}>
              Print
            </Button>
          </div>
          <DescriptionList
            items={{
              Admitted: admittedAt && formatDateTime(admittedAt),
              Devices: tile && (tile.devices.join(", ") || "None"),
              Score: tile?.score && describeScore(tile.score),
              Limits: policy && describeStayLimits(policy),
              Prepared: `${formatDateTime(time)}, for ${user}`,
            }}
          />
          <ValueRangeTable from={from} trend={trend} />
          <h3>Alerts</h3>
          <AlertTable alerts={alerts} />
          <h3>Observations</h3>
          <Table
            label="Observations"
            rows={rounds}
            getRowKey={(round) => round.id}
            emptyState={<EmptyState title="No observations" />}
            columns={[
              { title: "Time", renderCell: (round) => formatTime(round.time) },
              { title: "Found", renderCell: describeRound },
              { title: "By", renderCell: (round) => round.by },
            ]}
          />
        </div>
      )}
    </AsyncContent>
  );
}

function ValueRangeTable({ from, trend }: { from: number; trend: Trend }) {
  function formatColumnRange(name: string, start: number) {
    const columnBuckets =
      trend.measures[name]?.filter(
        (bucket) => toMillis(bucket.time) >= start && toMillis(bucket.time) < start + HOURS_PER_COLUMN * HOUR,
      ) ?? [];
    return columnBuckets.length
      ? formatValueRange(
          name,
          Math.min(...columnBuckets.map((bucket) => bucket.min)),
          Math.max(...columnBuckets.map((bucket) => bucket.max)),
        )
      : "–";
  }
  const columnStartTimes = Array.from(
    { length: SHIFT_HOURS / HOURS_PER_COLUMN + 1 },
    (_, i) => from + i * HOURS_PER_COLUMN * HOUR,
  );
  return (
    <Table
      label="Lowest and highest values"
      rows={sortMeasureNames(Object.keys(trend.measures))}
      getRowKey={(name) => name}
      emptyState={<EmptyState title="No readings" />}
      columns={[
        {
          title: "Range from",
          renderCell: (name) => (
            <span class="nowrap">
              {getMeasureStyle(name).abbreviation} <span class="muted">{getDisplayUnit(name)}</span>
            </span>
          ),
        },
        ...columnStartTimes.map((start) => ({
          title: formatTime(start),
          kind: "number" as const,
          renderCell: (name: string) => formatColumnRange(name, start),
        })),
      ]}
    />
  );
}
