import { formatNumber, MIN_BED_DAYS_FOR_RATE, PRIORITY_LABELS } from "@/lib/counts";
import { formatBirthDate } from "@/lib/format";
import type { Priority, Schemas } from "@/lib/types";
import { Badge, Card, DescriptionList, EmptyState, Notice, Table } from "@/ui";
import { ColumnChart, CountBar } from "./bar-chart";

export type AlarmReport = Schemas["AlarmloadReport"];
type AnswerTimes = AlarmReport["time_to_acknowledge"];
type Counts = Pick<AlarmReport, "total" | "escalated">;
type Rate = Pick<AlarmReport, "bed_days" | "per_bed_day">;

/** The most rows of a table of causes. The CSV file has them all. */
const MAX_CAUSE_ROWS = 20;
const MAX_DAY_AXIS_LABELS = 4;

const formatRate = (rate: Rate) => (rate.bed_days >= MIN_BED_DAYS_FOR_RATE ? formatNumber(rate.per_bed_day) : "–");

const formatSeconds = (seconds: number) =>
  seconds < 120 ? `${Math.round(seconds)} s` : `${formatNumber(seconds / 60)} min`;

const formatBucket = (answers: AnswerTimes, index: number) => {
  const bound = answers.buckets[index]?.within_seconds;
  return bound ? `≤ ${formatSeconds(bound)}` : `> ${formatSeconds(answers.buckets[index - 1]?.within_seconds ?? 0)}`;
};

/** Returns the bound within which fraction of the answered alerts were answered. */
function formatPercentile(answers: AnswerTimes, fraction: number): string {
  let cumulativeCount = 0;
  const index = answers.buckets.findIndex((bucket) => {
    cumulativeCount += bucket.total;
    return cumulativeCount >= fraction * answers.answered;
  });
  return answers.answered > 0 ? formatBucket(answers, index) : "–";
}

const numberColumn = <T,>(title: string, renderCell: (row: T) => string, hideOnPhone = false) => ({
  title,
  renderCell,
  hideOnPhone,
  kind: "number" as const,
});

function createBarColumn<T extends Counts>(title: string, rows: T[], field: keyof Counts = "total") {
  const maxCount = Math.max(...rows.map((row) => row[field]));
  return { title, renderCell: (row: T) => <CountBar count={row[field]} maxCount={maxCount} /> };
}

const PRIORITY_COLUMN = {
  title: "Priority",
  renderCell: ({ priority }: { priority: Priority }) => <Badge tone={priority}>{PRIORITY_LABELS[priority]}</Badge>,
};

function CauseTable(props: { title: string; causes: AlarmReport["by_cause"]; field: keyof Counts; emptyText: string }) {
  const { title, causes, field } = props;
  const sorted = causes.filter((cause) => cause[field] > 0).sort((a, b) => b[field] - a[field]);
  return (
    <Card title={title}>
      <Table<AlarmReport["by_cause"][number]>
        label={title}
        rows={sorted.slice(0, MAX_CAUSE_ROWS)}
        getRowKey={(_, index) => index}
        emptyState={<p class="muted">{props.emptyText}</p>}
        columns={[
          { title: "Cause", renderCell: (cause) => cause.message },
          PRIORITY_COLUMN,
          createBarColumn(field === "total" ? "Alerts" : "Escalated", sorted, field),
        ]}
      />
      {sorted.length > MAX_CAUSE_ROWS && (
        <p class="muted">{`These are the first ${MAX_CAUSE_ROWS} of ${sorted.length} causes. The CSV file has them all.`}</p>
      )}
    </Card>
  );
}

function LocationTable<T extends Counts & Rate>(props: { title: string; rows: T[]; formatLocation(row: T): string }) {
  return (
    <Card title={props.title}>
      <Table
        label={props.title}
        rows={props.rows}
        getRowKey={(_, index) => index}
        emptyState={<p class="muted">No alert came from a bed.</p>}
        columns={[
          { title: "Where", renderCell: props.formatLocation },
          createBarColumn("Alerts", props.rows),
          numberColumn<T>("A bed a day", formatRate),
        ]}
      />
    </Card>
  );
}

function PriorityTable({ rows }: { rows: AlarmReport["by_priority"] }) {
  type Row = (typeof rows)[number];
  return (
    <Card title="By priority">
      <Table
        label="By priority"
        rows={rows}
        getRowKey={(row) => row.priority}
        emptyState={null}
        columns={[
          PRIORITY_COLUMN,
          createBarColumn("Alerts", rows),
          numberColumn<Row>("Acknowledged", (row) => formatNumber(row.time_to_acknowledge.answered), true),
          numberColumn<Row>("Median time", (row) => formatPercentile(row.time_to_acknowledge, 0.5)),
          numberColumn<Row>("Nine in ten", (row) => formatPercentile(row.time_to_acknowledge, 0.9), true),
          numberColumn<Row>("Escalated", (row) => formatNumber(row.escalated), true),
        ]}
      />
    </Card>
  );
}

function TimeCharts({ report }: { report: AlarmReport }) {
  const answers = report.time_to_acknowledge;
  const dayLabelInterval = Math.ceil(report.by_day.length / MAX_DAY_AXIS_LABELS);
  const hourColumns = report.by_hour.map((count, hour) => {
    const label = `${String(hour).padStart(2, "0")}:00`;
    return { label, axisLabel: hour % 6 === 0 ? label : undefined, count };
  });
  const dayColumns = report.by_day.map(({ date, total }, index) => {
    const label = formatBirthDate(date); // a date with no zone
    return { label, axisLabel: index % dayLabelInterval === 0 ? label.slice(0, -5) : undefined, count: total };
  });
  const answerColumns = answers.buckets.map(({ total }, index) => {
    const label = formatBucket(answers, index);
    return { label, axisLabel: index % 2 === 0 ? label : undefined, count: total };
  });
  return (
    <div class="reports-grid reports-charts">
      <Card title="By hour">
        <ColumnChart label="Alerts by hour" columns={hourColumns} />
        <p class="muted">{`Hours and days are in the site's time zone, ${report.time_zone}.`}</p>
      </Card>
      <Card title="By day">
        <ColumnChart label="Alerts by day" columns={dayColumns} />
      </Card>
      <Card title="Time to acknowledge">
        <ColumnChart label="Alerts by time to acknowledge" columns={answerColumns} />
        <p class="muted">{`Acknowledged or accepted: ${formatNumber(answers.answered)} of ${formatNumber(report.total)}.`}</p>
      </Card>
    </div>
  );
}

export function ReportSections({ report, getWardName }: { report: AlarmReport; getWardName(id: string): string }) {
  const hasSeveralWards = report.by_ward.length > 1;
  return (
    <div class="stack reports-body">
      {report.incomplete && (
        <Notice tone="caution">
          Alerts from before the upgrade are still being counted, so these figures may be low.
        </Notice>
      )}
      <Card>
        <DescriptionList
          items={{
            "Alerts a bed a day": formatRate(report),
            Alerts: formatNumber(report.total),
            "Times sounded": formatNumber(report.soundings),
            "Bed-days": formatNumber(report.bed_days),
            "Median time to acknowledge": formatPercentile(report.time_to_acknowledge, 0.5),
            Escalated: formatNumber(report.escalated),
          }}
        />
      </Card>
      {report.total === 0 ? (
        <EmptyState title="No alerts in this period" />
      ) : (
        <>
          <PriorityTable rows={report.by_priority} />
          <TimeCharts report={report} />
          <div class="reports-grid">
            <CauseTable title="By cause" causes={report.by_cause} field="total" emptyText="There were no alerts." />
            <LocationTable
              title="Noisiest beds"
              rows={report.by_bed}
              formatLocation={(row) =>
                hasSeveralWards ? `${getWardName(row.ward)}, bed ${row.bed}` : `Bed ${row.bed}`
              }
            />
            <CauseTable
              title="What escalated"
              causes={report.by_cause}
              field="escalated"
              emptyText="No alert escalated."
            />
            {hasSeveralWards && (
              <LocationTable title="By ward" rows={report.by_ward} formatLocation={(row) => getWardName(row.ward)} />
            )}
          </div>
        </>
      )}
    </div>
  );
}
